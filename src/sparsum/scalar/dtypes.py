"""The element types that kernels compute in."""

import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sparsum.errors import UnsupportedTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT64: DType = np.dtype(np.float64)

# The type of all index arithmetic, however narrowly indices are stored.
INDEX = INT64

_SUPPORTED = {
    code: np.dtype(code)
    for code in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")
}


def native_type(dtype: DTypeLike) -> DType:
    """The native-endian form of `dtype`, if kernels can compute in it."""
    try:
        given = np.dtype(dtype)
        return _SUPPORTED[f"{given.kind}{given.itemsize}"]
    except (KeyError, TypeError):
        raise UnsupportedTypeError(
            f"unsupported dtype {dtype}: use bool, an integer type, float32, float64, "
            "complex64, complex128, or an ElementType"
        ) from None


def named_type(name: str) -> DType:
    """A dtype of NumPy's or of ml_dtypes, which is slow to import and so is left until needed."""
    module = np if hasattr(np, name) else importlib.import_module("ml_dtypes")
    dtype: DType = np.dtype(getattr(module, name))
    return dtype
