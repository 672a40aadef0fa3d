"""What the array API standard lets a program ask about types and about the library."""

from typing import Any, NamedTuple

import numpy as np

from sparsum.array.functions import broadcast_to, einsum
from sparsum.array.methods import implements
from sparsum.array.numpy_like import own_errors
from sparsum.array.tensor import Tensor
from sparsum.eager import devices
from sparsum.eager.importing import MAX_RANK
from sparsum.elements.element import ElementType
from sparsum.scalar.dtypes import FLOAT64, INT64, DType

Tensor.functions.update(
    {
        np.broadcast_to: broadcast_to,
        np.einsum: einsum,
        np.copy: Tensor.copy,
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
        np.iscomplexobj: lambda x: x.dtype.kind == "c",
        np.isrealobj: lambda x: x.dtype.kind != "c",
    }
)


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(obj: Any) -> Any:
    return obj.dtype if isinstance(obj, Tensor | ElementType | np.ndarray) else obj


@implements()
def result_type(*arrays_and_dtypes: Any) -> DType:
    """As `numpy.result_type`."""
    with own_errors():
        return np.result_type(*map(_dtype_of, arrays_and_dtypes))


@implements()
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """As `numpy.can_cast`."""
    with own_errors():
        return np.can_cast(_dtype_of(from_), _dtype_of(to), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """As `numpy.isdtype`."""
    with own_errors():
        return np.isdtype(_dtype_of(dtype), kind)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating type, or of a tensor's, as Python numbers."""
    with own_errors():
        info = np.finfo(_dtype_of(type))
    limits = (info.eps, info.max, info.min, info.smallest_normal)
    return FloatInfo(info.bits, *map(float, limits), info.dtype)  # type: ignore[call-arg, arg-type]


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of a tensor's."""
    with own_errors():
        return np.iinfo(_dtype_of(type))


class Info:
    """The standard's inspection namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return devices.available()

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        floats = {"real floating": FLOAT64, "complex floating": np.dtype(complex)}
        return floats | {"integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        known = map(np.dtype, "?bhilBHILfdFD")
        return {dtype.name: dtype for dtype in known if kind is None or isdtype(dtype, kind)}
