"""A sparse tensor compiler: einsum over any storage format, as vectorized, threaded native code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as _np

from sparsum import loops as ir
from sparsum import mlir
from sparsum.array import namespace as _namespace
from sparsum.array.custom import operator
from sparsum.array.functions import (
    arange,
    asarray,
    broadcast_to,
    einsum,
    from_buffers,
    from_coords,
    full,
    source,
)
from sparsum.array.jit import jit
from sparsum.array.namespace import (
    astype,
    clip,
    count_nonzero,
    expand_dims,
    sliding_window_view,
    transpose,
    tril,
    triu,
    where,
)
from sparsum.array.statistics import all, any, argmax, argmin, max, mean, min, prod, sum
from sparsum.array.tensor import Tensor
from sparsum.array.ufuncs import matmul
from sparsum.elements.codebook import Codebook
from sparsum.elements.element import ElementType
from sparsum.elements.floats import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float16
from sparsum.elements.integers import int4, packed_bool, uint4
from sparsum.errors import SparsumError
from sparsum.formats.format import Format
from sparsum.formats.level import Entry, IndexArray, Level
from sparsum.interop import registration as _registration  # noqa: F401
from sparsum.interop.solvers import aslinearoperator
from sparsum.interop.storing import load, save
from sparsum.runtime.threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from sparsum import testing
    from sparsum.array.tuning import tune
    from sparsum.notation.kernel import kernel

# Few programs need these, so they are imported on first use.
_LATE = {"kernel": "notation.kernel", "tune": "array.tuning"}

__version__ = "0.1.0"

__all__ = [
    "Codebook",
    "ElementType",
    "Entry",
    "Format",
    "IndexArray",
    "Level",
    "SparsumError",
    "Tensor",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "aslinearoperator",
    "astype",
    "bfloat16",
    "broadcast_to",
    "clip",
    "count_nonzero",
    "einsum",
    "expand_dims",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "from_buffers",
    "from_coords",
    "full",
    "get_num_threads",
    "int4",
    "ir",
    "jit",
    "kernel",
    "load",
    "matmul",
    "max",
    "mean",
    "min",
    "mlir",
    "operator",
    "packed_bool",
    "prod",
    "save",
    "set_num_threads",
    "sliding_window_view",
    "source",
    "sum",
    "testing",
    "transpose",
    "tril",
    "triu",
    "tune",
    "uint4",
    "where",
]


def __getattr__(name: str) -> Any:
    """Each of NumPy's elementwise functions is here under the same name."""
    if name == "testing":
        return import_module("sparsum.testing")
    if name in _LATE:
        return getattr(import_module(f"sparsum.{_LATE[name]}"), name)
    if isinstance(found := vars(_np).get(name), _np.ufunc) and found.nout == 1:
        return _namespace.ufunc(name)
    raise AttributeError(f"module 'sparsum' has no attribute {name!r}")
