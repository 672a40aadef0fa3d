"""Allocates buffers, and refuses those that cannot fit before asking the system for them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from sparsum.errors import OutOfMemoryError
from sparsum.runtime import recycle
from sparsum.scalar.dtypes import Array, DType

# Asking how much memory is left takes about as long as touching one megabyte.
UNCHECKED_BYTES = 32 << 20
_limit = ContextVar("limit", default=2**63)
_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def allocate(shape: tuple[int, ...], dtype: DType, zeroed: bool, purpose: str) -> Array:
    ensure_room(math.prod(shape) * dtype.itemsize, purpose)
    try:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise OutOfMemoryError(f"{purpose} cannot be allocated: {error}") from None


def buffer(count: int, dtype: DType, zeroed: bool, purpose: str, name: str) -> Array:
    """An array of one dimension for a kernel's own use."""
    size = count * dtype.itemsize
    if size < recycle.SIZES.start:
        return np.zeros(count, dtype) if zeroed else np.empty(count, dtype)
    if size not in recycle.SIZES or (zeroed and size > UNCHECKED_BYTES):
        return allocate((count,), dtype, zeroed, f"{purpose} ({name})")
    ensure_room(size, f"{purpose} ({name})")
    array = recycle.empty(count, dtype, size)
    if zeroed:
        array.view(np.uint8).fill(0)
    return array


def ensure_room(size: int, purpose: str) -> None:
    if size <= UNCHECKED_BYTES or size <= min(available_bytes(), _limit.get()):
        return
    recycle.forget()
    if size > (room := min(available_bytes(), _limit.get())):
        raise OutOfMemoryError(
            f"{purpose} needs {_gibibytes(size)}, but only {_gibibytes(room)} is available"
        )


@contextmanager
def limited(size: int) -> Iterator[None]:
    """Also refuses any one large buffer of more than `size` bytes."""
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)


def available_bytes() -> int:
    """What the machine has free, or less in a container or a batch job with a memory limit."""
    import psutil

    free: int = psutil.virtual_memory().available
    for group in _control_groups():
        with suppress(OSError, ValueError):  # It has no limit, or the limit is "max".
            limit = int((group / "memory.max").read_text())
            usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            free = min(free, limit - int(usage["anon"]))
    return free


def _control_groups() -> Iterator[Path]:
    """This process's own, and each one around it."""
    with suppress(OSError):
        own = Path(_MEMBERSHIP.read_text().partition("0::/")[2].partition("\n")[0])
        yield from (_CGROUP / group for group in (own, *own.parents))


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size < 2**70 else f"over 2^{size.bit_length() - 1} bytes"
