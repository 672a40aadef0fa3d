"""Runs NumPy over long arrays a piece at a time. Temporaries then stay in cache, and since NumPy
lets go of the GIL, threads can share the pieces."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsum.runtime import memory, threads
from sparsum.runtime.state import MAX_THREADS
from sparsum.scalar.dtypes import Array, DType

# The length of a piece. It does not depend on the threads, so neither do any bits.
LENGTH = 1 << 17
_FOR_A_THREAD = 2


def for_each(work: Callable[[slice], object], count: int) -> None:
    """Calls `work` on slices that cover `range(count)`, in any order."""
    starts = range(0, count, LENGTH)
    workers = min(threads.get_num_threads(), len(starts) // _FOR_A_THREAD)
    # Other callers, such as Dask's threads, each have a core already.
    main = threading.main_thread()  # Once it has ended, as in `atexit`, no helper can start.
    workers = workers if threading.current_thread() is main and main.is_alive() else 1
    waiting = iter(starts)  # The GIL gives each to one thread, and none waits for a late starter.

    def share() -> None:
        with np.errstate(all="ignore"):
            for start in waiting:
                work(slice(start, start + LENGTH))

    others = [_helpers().submit(share) for _ in range(1, workers)]
    share()
    for other in others:
        if not other.cancel():
            other.result()


def mapped(function: Callable[..., Any], args: Sequence[Any], dtype: DType, purpose: str) -> Array:
    """`function(*args, out=...)`, where each argument is a scalar or a vector of one length."""
    count = max(len(arg) for arg in args if np.ndim(arg))
    out = memory.buffer(count, dtype, False, purpose, "values")
    for_each(lambda s: function(*[a[s] if np.ndim(a) else a for a in args], out=out[s]), count)
    return out


def copied(array: Array, dtype: DType) -> Array:
    return mapped(lambda part, out: np.copyto(out, part, "unsafe"), [array], dtype, "a copy")


def shortened(ufunc: np.ufunc, array: Array) -> Array:
    """An array that `ufunc` reduces to the same: for a long one, the reduction of each piece."""
    if len(array) <= LENGTH:
        return array
    parts = np.zeros(-(-len(array) // LENGTH), array.dtype)
    for_each(lambda s: parts.put(s.start // LENGTH, ufunc.reduce(array[s])), len(array))
    return parts


def are_alike(rows: Array) -> bool:
    alike: list[bool] = []
    for_each(lambda s: alike.append((rows[s] == rows[0]).all()), len(rows))
    return all(alike)


@cache
def _helpers() -> Any:
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

    return ThreadPoolExecutor(MAX_THREADS, "sparsum")


os.register_at_fork(after_in_child=_helpers.cache_clear)
