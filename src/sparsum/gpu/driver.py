"""Every call into CuPy, which provides memory, the stream, module loading, scans and sorts.

All work goes to CuPy's current stream, in order.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sparsum.errors import DeviceError, OutOfMemoryError
from sparsum.scalar.dtypes import INT64, Array, DType

CuPyArray = Any


@cache
def _connection() -> tuple[Any, int]:
    try:
        import cupy
    except ImportError:
        raise DeviceError("a GPU needs CuPy: pip install 'sparsum[gpu]'") from None
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            raise DeviceError("there is no NVIDIA GPU")
        return cupy, cupy.cuda.runtime.getDevice()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"there is no NVIDIA GPU that can be used: {error}") from None


def cupy() -> Any:
    """The module, on the GPU that was current when it was first needed."""
    module, number = _connection()
    if (current := module.cuda.runtime.getDevice()) != number:
        raise DeviceError(f"tensors are on GPU {number}, but CuPy's current device is {current}")
    return module


def device_number() -> int:
    return _connection()[1]


def allocate(size: int, zeroed: bool, purpose: str) -> CuPyArray:
    """Bytes from CuPy's pool, in whole words, since an atomic operation touches all of one."""
    cp = cupy()
    try:
        if size < 2**62:
            return (cp.zeros if zeroed else cp.empty)(size + -size % 4, np.uint8)
    except MemoryError:
        pass
    raise OutOfMemoryError(f"{purpose} needs {size:,} bytes, which the GPU does not have free")


@contextmanager
def refusing(purpose: str) -> Iterator[None]:
    """For calls in which CuPy allocates."""
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryError(f"{purpose} does not fit on the GPU: {error}") from None


def upload(array: Array, purpose: str) -> CuPyArray:
    """The bytes of a contiguous array."""
    with refusing(purpose):
        return cupy().asarray(array.reshape(-1).view(np.uint8), blocking=True)


def view(owner: CuPyArray, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> CuPyArray:
    return cupy().ndarray(tuple(shape), dtype, owner.data, tuple(strides))


def load(ptx: str, names: Sequence[str]) -> list[Callable[..., None]]:
    """Kernels that take the grid, the block and the arguments."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.ptx")).write_text(ptx)
        module = cupy().RawModule(path=str(path))
        return [module.get_function(name) for name in names]


def scan(words: CuPyArray, purpose: str) -> None:
    """Replaces each word by the sum of those before it."""
    with refusing(purpose):
        words[1:] = cupy().cumsum(words[:-1])
    words[:1] = 0


def sorting_order(keys: Sequence[CuPyArray], sizes: Sequence[int]) -> CuPyArray:
    """A stable order by the first key, then the next. One radix sort does if they fit in a word."""
    cp = cupy()
    if math.prod(sizes) >= 2**63:
        return cp.lexsort(cp.stack(keys[::-1]))
    joined = keys[0].astype(INT64)
    for key, size in zip(keys[1:], sizes[1:], strict=True):
        joined *= size
        joined += key.astype(INT64, copy=False)
    return cp.argsort(joined)
