"""Reuses the memory of buffers that have just been freed.

`malloc` hands blocks of middling size back to the system, and each page of the next one then
costs a fault, which can take longer than the kernel that fills it. So a few are kept here.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from sparsum.scalar.dtypes import Array, DType

SIZES = range(64 << 10, 32 << 20)
_MOST_IDLE_BYTES = 64 << 20
_MOST_IDLE_BLOCKS = 32


class _Block:
    """Compares by identity, as an array would not."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory


# Oldest first. A finalizer can run at any moment, so each access is one atomic call, with no lock.
_idle: deque[_Block] = deque(maxlen=_MOST_IDLE_BLOCKS)


def empty(count: int, dtype: DType) -> Array:
    block = _take(_size_class(count * dtype.itemsize))
    # Behind a memoryview, this array rather than `block` is the base that all its views keep alive.
    array = np.frombuffer(block.memory.data, dtype, count)
    weakref.finalize(array, _give_back, block).atexit = False
    return array


def _size_class(size: int) -> int:
    """At most a sixteenth more than `size`."""
    step = 1 << (size.bit_length() - 5)
    return -(-size // step) * step


def _take(size: int) -> _Block:
    for block in reversed(_idle.copy()):
        if block.memory.size == size:
            with suppress(ValueError):  # Another thread was quicker.
                _idle.remove(block)
                return block
    return _Block(np.empty(size, np.uint8))


def _give_back(block: _Block) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(block.memory.size for block in _idle.copy()) > _MOST_IDLE_BYTES:
            _idle.popleft()
