"""One module for each library, all with the same names.

`VERSION` is the library's version, and `set_threads(n)` is called once before any kernel.

A function named after a kernel takes that kernel's operands as NumPy and SciPy arrays, converts
them, and returns its `Paths`: the ways that the library can compute the result, of which the
fastest counts. Only the paths are timed. Each allocates a complete, sorted result, which is freed
when dropped, and keeps nothing for the next call. A library that lacks a kernel omits the function.

`export(result)` gives a path's result as a NumPy or SciPy array, in the order it was stored.
"""

from collections.abc import Callable
from typing import Any

Paths = dict[str, Callable[[], Any]]

OURS = "sparsum"
BASELINE = "scipy"
LIBRARIES = (OURS, BASELINE, "mkl", "graphblas", "torch", "mlir")
