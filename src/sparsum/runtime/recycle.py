"""Reuses the memory of buffers that have been freed.

`malloc` hands large blocks back to the system, and each page of the next one then costs a fault,
which can take longer than the kernel that fills it. So the blocks last handed out are remembered
here. Every view of a block refers to it, so its reference count shows it idle.
"""

import os
import sys
import threading
from typing import NamedTuple

import numpy as np

from sparsum.loops.statements import LINE_BYTES
from sparsum.scalar.dtypes import Array, DType

SIZES = range(32 << 10, 128 << 20)
_MOST_BYTES = 256 << 20
_MOST_BLOCKS = 32


class _Block(NamedTuple):
    memory: Array
    size: int
    start: int  # Of the first cache line. A vector that straddles two is twice the work to store.


def _references(block: _Block) -> int:
    return sys.getrefcount(block.memory)


_IDLE = _references(_Block(np.empty(0), 0, 0))
_blocks: list[_Block] = []  # The last used comes last.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def empty(shape: int | tuple[int, ...], dtype: DType, size: int) -> Array:
    """An array of `size` bytes, which holds on to at most a sixteenth more."""
    step = 1 << (size.bit_length() - 5)
    size = -(-size // step) * step
    with _lock:
        for number in range(len(_blocks) - 1, -1, -1):
            if (block := _blocks[number]).size == size and _references(block) == _IDLE:
                del _blocks[number]
                break
        else:
            block = _new(size)
        _blocks.append(block)
        return np.ndarray(shape, dtype, block.memory, block.start)


def aligned(array: Array) -> Array:
    """The array, or a copy of it, starting at a cache line."""
    if array.ctypes.data % LINE_BYTES == 0:
        return array
    copy = empty(array.shape, array.dtype, array.nbytes)
    copy[...] = array
    return copy


def forget() -> None:
    """Frees the idle blocks."""
    with _lock:
        _blocks.clear()


def _new(size: int) -> _Block:
    while len(_blocks) >= _MOST_BLOCKS or size + sum(b.size for b in _blocks) > _MOST_BYTES:
        del _blocks[0]
    memory = np.empty(size + LINE_BYTES, np.uint8)
    return _Block(memory, size, -memory.ctypes.data % LINE_BYTES)
