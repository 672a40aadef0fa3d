"""Buffers on the GPU, in the place of NumPy's arrays. NumPy cannot read them by accident."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sparsum.elements.element import numpy_type
from sparsum.elements.registry import as_element
from sparsum.errors import DeviceError
from sparsum.formats.storage import Storage
from sparsum.gpu import driver
from sparsum.gpu.mapping import WIDEST_LOAD
from sparsum.scalar.dtypes import Array, DType


class DeviceArray(NDArrayOperatorsMixin):
    """A strided view of the memory of `owner`, a CuPy array. It can have types that CuPy lacks."""

    device = "cuda"
    longest: int | None = None  # For the positions of a matrix, the most entries in one row.

    def __init__(
        self,
        owner: driver.CuPyArray,
        shape: Sequence[int],
        dtype: DType,
        strides: Sequence[int] | None = None,
    ) -> None:
        self.owner, self.shape, self.dtype = owner, tuple(shape), dtype
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.strides = _strides(shape, dtype, -1) if strides is None else tuple(strides)
        self.address: int = owner.data.ptr
        self.words = (self.address, *self.shape, *self.strides)

    @classmethod
    def empty(
        cls, shape: Sequence[int], dtype: DType, zeroed: bool, purpose: str, unit_axis: int = -1
    ) -> DeviceArray:
        owner = driver.allocate(math.prod(shape) * dtype.itemsize, zeroed, purpose)
        return cls(owner, shape, dtype, _strides(shape, dtype, unit_axis))

    @classmethod
    def upload(cls, array: Array) -> DeviceArray:
        array = np.asarray(array, numpy_type(as_element(array.dtype)), order="C")
        return cls(driver.upload(array, "an array"), array.shape, array.dtype)

    @classmethod
    def of(cls, array: driver.CuPyArray) -> DeviceArray:
        return cls(array, array.shape, array.dtype, array.strides)

    @classmethod
    def borrow(cls, obj: Any) -> DeviceArray:
        """Another library's array. Its producer makes the current stream wait for it."""
        if (number := obj.__dlpack_device__()[1]) != driver.device_number():
            raise DeviceError(f"an array is on GPU {number}, not {driver.device_number()}")
        cupy = driver.cupy()
        array = cls.of(obj if isinstance(obj, cupy.ndarray) else cupy.from_dlpack(obj))
        if any(word % array.itemsize for word in (array.address, *array.strides)):
            raise DeviceError("an array on the GPU must be aligned to its elements")
        return array

    def as_cupy(self, dtype: DType | None = None) -> driver.CuPyArray:
        dtype = dtype or self.dtype
        if dtype.type.__module__ != "numpy":
            refuse(f"an export of {dtype}")
        return driver.view(self.owner, self.shape, self.strides, dtype)

    @property
    def bits(self) -> driver.CuPyArray:
        """The elements in some type that CuPy can move."""
        return self.as_cupy(np.dtype(f"u{self.itemsize}" if self.itemsize < 16 else complex))

    def download(self) -> Array:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        array: Array = self.bits.get().view(self.dtype)
        return array

    def copy(self, unit_axis: int = -1, purpose: str = "a copy") -> DeviceArray:
        copy = DeviceArray.empty(self.shape, self.dtype, False, purpose, unit_axis)
        if self.size:
            driver.cupy().copyto(copy.bits, self.bits)
        return copy

    def __deepcopy__(self, _: Any) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceArray.upload, (self.download(),)

    def laid_out(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> DeviceArray:
        return DeviceArray(self.owner, shape, self.dtype, strides)

    def transpose(self, order: Sequence[int]) -> DeviceArray:
        return self.laid_out([self.shape[a] for a in order], [self.strides[a] for a in order])

    @property
    def T(self) -> DeviceArray:
        return self.transpose(range(self.ndim)[::-1])

    def flattened(self) -> DeviceArray:
        contiguous = self.strides == _strides(self.shape, self.dtype, -1)
        return (self if contiguous else self.copy()).laid_out([self.size])

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def aligned(self) -> bool:
        """Whether each row starts where a wide load can."""
        steps = [step for step, n in zip(self.strides, self.shape, strict=True) if n > 1]
        uneven = [step for step in steps if step % WIDEST_LOAD]
        return self.address % WIDEST_LOAD == 0 and uneven in ([], [self.itemsize])

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        return self.device, self.dtype, self.shape, self.strides, self.aligned

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("an operation that needs NumPy")

    def __array_ufunc__(self, ufunc: np.ufunc, *_: Any, **__: Any) -> NoReturn:
        refuse(ufunc.__name__)

    def __array_function__(self, function: Any, *_: Any, **__: Any) -> NoReturn:
        refuse(function.__name__)

    __getitem__ = __setitem__ = __bool__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        """Refuses NumPy's attributes, and the `arguments` that a kernel for the CPU asks for."""
        if name.startswith("_") or not (name == "arguments" or hasattr(np.ndarray, name)):
            raise AttributeError(name)
        self.__array__()


def refuse(what: str) -> NoReturn:
    raise DeviceError(f"{what} cannot be done on the GPU: call to_device('cpu') first")


def _strides(shape: Sequence[int], dtype: DType, unit_axis: int) -> tuple[int, ...]:
    """Those of a contiguous array that is in C's order but for `unit_axis`."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in sorted(range(len(shape)), key=lambda axis: (axis != unit_axis, -axis)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


class DeviceStorage(Storage):
    """A sparse tensor whose buffers are device arrays."""

    device = "cuda"

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        self.signature += b"cuda"
        del self.arguments  # A kernel for the CPU would read them as arrays.

    def __getattr__(self, name: str) -> NoReturn:
        if name != "arguments":
            raise AttributeError(name)
        refuse("an operation that needs the CPU")

    @cached_property
    def words(self) -> tuple[int, ...]:
        arrays: Any = (*self.arrays, self.values)
        return (*self.shape, *self.counts, *(word for array in arrays for word in array.words))

    @property
    def nbytes(self) -> int:
        values = self.values.itemsize if self.type.uniform else self.values.nbytes
        return sum(array.nbytes for array in self.arrays) + values

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (download(self),)

    def __deepcopy__(self, _: Any) -> DeviceStorage:
        return _moved(self, DeviceStorage, DeviceArray.copy)  # type: ignore[no-any-return]


def upload(data: Storage | Array) -> Any:
    if isinstance(data, Storage):
        return _moved(data, DeviceStorage, DeviceArray.upload)
    return DeviceArray.upload(data)


def download(data: Any) -> Any:
    if isinstance(data, Storage):
        return _moved(data, Storage, DeviceArray.download)
    return data.download()


def _moved(data: Storage, kind: type[Storage], move: Any) -> Any:
    values = data.values
    if data.type.uniform:
        values = restrided(move(restrided(values, min(len(values), 1))), len(values))
    else:
        values = move(values)
    return kind(data.type, data.shape, list(map(move, data.arrays)), values, data.counts)


def restrided(values: Any, count: int) -> Any:
    """The first of the values, repeated `count` times without a copy."""
    if isinstance(values, DeviceArray):
        return values.laid_out([count], [0])
    return np.broadcast_to(values[:1], count)
