"""Stands in for `scipy.sparse`. Its functions take tensors, and give them for sparse arrays."""

from typing import Any

from sparsum.array.tensor import Tensor
from sparsum.eager.scipy_arrays import is_scipy
from sparsum.interop.scipy_functions import attributes_of
from sparsum.scipy import csgraph as csgraph
from sparsum.scipy import linalg as linalg

__getattr__ = attributes_of("scipy.sparse")


def issparse(x: Any) -> bool:
    """Whether it is a sparse tensor, or one of SciPy's sparse arrays or matrices."""
    return not x.format.is_dense if isinstance(x, Tensor) else is_scipy(x)
