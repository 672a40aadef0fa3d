"""The thread count, and the state that the pool's threads share."""

import ctypes
import operator
import os

import numpy as np

from sparsum.errors import ArgumentError
from sparsum.runtime.pool import MAX_THREADS, STATE_WORDS, Field
from sparsum.scalar.dtypes import INDEX

# Loop iterations that repay one more thread. Handing work to a spinning one takes a microsecond.
GRAIN = 8192

# Generated code holds this address, and workers outlive the interpreter, so it is never freed.
state = np.zeros(STATE_WORDS, INDEX)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))


def get_num_threads() -> int:
    """The most threads that a kernel uses."""
    return int(state[Field.THREADS])


def set_num_threads(count: int) -> None:
    """Sets the most threads that a kernel uses, for the whole process."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ArgumentError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    state[Field.THREADS] = count


def set_grain(iterations: int) -> None:
    """Sets the work that repays a thread. Tests lower it so that small inputs use threads."""
    state[Field.GRAIN] = iterations


def _default_count() -> int:
    if text := os.environ.get("SPARSUM_NUM_THREADS", "").strip():
        if not text.isdecimal():
            raise ArgumentError(f"SPARSUM_NUM_THREADS must be a whole number, not {text!r}")
        return int(text)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_THREADS)


def _forget_workers() -> None:
    """A forked child has none of its parent's threads, and starts its own when it needs them."""
    state[Field.STARTED :] = 0


set_num_threads(_default_count())
set_grain(GRAIN)
os.register_at_fork(after_in_child=_forget_workers)
