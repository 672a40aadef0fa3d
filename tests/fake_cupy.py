"""A stand-in for the calls into CuPy that Sparsum makes, with their signatures in CuPy 14.

As on a GPU, NumPy cannot read its arrays. Its modules run in the executor.
"""

from pathlib import Path
from types import SimpleNamespace

import executor
import numpy as np

sources = {}  # The LLVM text that each piece of PTX was made from.


class MemoryPointer:
    def __init__(self, array):
        self.array, self.ptr = array, array.ctypes.data


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype = np.dtype(dtype)
        assert dtype.char in "?bhilqBHILQefdFD", "CuPy has no such type"
        if memptr is None:
            memptr = MemoryPointer(executor.memory.allocate(int(np.prod(shape)) * dtype.itemsize))
        layout = {"shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
        interface = SimpleNamespace(__array_interface__=layout | {"data": (memptr.ptr, False)})
        interface.owner = memptr.array
        self._hold(np.asarray(interface))

    def _hold(self, array):
        self._array, self.data = array, MemoryPointer(array)
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        return self

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        return SimpleNamespace(array=self._array, stream=stream)

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        return self._array.copy()

    def astype(self, dtype, copy=True):
        return asarray(self._array.astype(dtype))

    def take(self, indices):
        return asarray(self._array.take(indices._array))

    def __getitem__(self, key):
        return _view(self._array[key])

    def __setitem__(self, key, value):
        self._array[key] = getattr(value, "_array", value)

    def __imul__(self, number):
        self._array *= number
        return self

    def __iadd__(self, other):
        self._array += other._array
        return self


def _view(array):
    return ndarray.__new__(ndarray)._hold(array)


def empty(shape, dtype=float):
    return ndarray(shape if np.iterable(shape) else (shape,), dtype)


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    array[...] = 0
    return array


def asarray(a, *, blocking=False):
    array = empty(a.shape, a.dtype)
    array[...] = a
    return array


def from_dlpack(array, *, copy=None):
    return _view(array.__dlpack__(stream=1, max_version=(1, 0), copy=copy).array)


def copyto(dst, src):
    np.copyto(dst._array, src._array)


def stack(tup):
    return asarray(np.stack([array._array for array in tup]))


def cumsum(a):
    return asarray(np.cumsum(a._array))


def argsort(a):
    return asarray(np.argsort(a._array, kind="stable"))


def lexsort(keys):
    return asarray(np.lexsort(keys._array))


def einsum(subscripts, *operands, optimize=False):
    return asarray(np.einsum(subscripts, *(array._array for array in operands)))


class RawModule:
    def __init__(self, *, path):
        self.get_function = executor.load(sources[Path(path).read_text()]).__getitem__


cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1, getDevice=lambda: 0, CUDARuntimeError=RuntimeError
    )
)
