"""The thread count, and the state that the pool's threads share."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np

from sparsum.errors import ArgumentError
from sparsum.runtime.state import MAX_THREADS, WORDS, Field
from sparsum.scalar.dtypes import INDEX

# Loop iterations that repay one more thread. Handing work to a spinning one takes a microsecond.
GRAIN = 8192

# Generated code holds this address, and workers outlive the interpreter, so it is never freed.
state = np.zeros(WORDS, INDEX)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))


def get_num_threads() -> int:
    """The most threads that a kernel uses."""
    if not state[Field.THREADS]:  # Not on import, so that a bad setting is an ordinary error.
        set_num_threads(_default_count())
    return int(state[Field.THREADS])


def set_num_threads(count: int) -> None:
    """Sets the most threads that a kernel uses, for the whole process."""
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise ArgumentError(f"the thread count must be from 1 to {MAX_THREADS}, not {count!r}")
    state[Field.THREADS] = count


@contextmanager
def forced(count: int) -> Iterator[None]:
    """Splits even the smallest job among `count` threads, for tests."""
    before = get_num_threads()
    set_num_threads(count)
    state[Field.GRAIN] = 1
    try:
        yield
    finally:
        set_num_threads(before)
        state[Field.GRAIN] = GRAIN


def _default_count() -> int:
    if text := os.environ.get("SPARSUM_NUM_THREADS", "").strip():
        if not text.isdecimal() or not int(text):
            raise ArgumentError(f"SPARSUM_NUM_THREADS must be a number from 1 up, not {text!r}")
        return min(int(text), MAX_THREADS)
    # OpenMP's has a count for each depth of nesting. If it is malformed, that is not our affair.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return min(int(outermost), MAX_THREADS)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_THREADS)


def _forget_workers() -> None:
    """A forked child has none of its parent's threads, and starts its own when it needs them."""
    state[Field.STARTED :] = 0
    state[Field.MAIN_THREAD] = threading.get_ident()


state[Field.GRAIN], state[Field.MAIN_THREAD] = GRAIN, threading.main_thread().ident
os.register_at_fork(after_in_child=_forget_workers)
