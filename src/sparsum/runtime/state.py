"""Where things are in the words that the runtime's threads share, and in those of one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from sparsum import loops as ir
from sparsum.scalar.dtypes import INDEX

MAX_THREADS = 256
SYMBOL = "sparsum_state"

_LINE = 16  # Words that different threads write are this far apart, so they share no cache line.


class Field(IntEnum):
    """A word of the shared state. From `SEATS` on, each worker has a line."""

    THREADS = 0
    GRAIN = 1
    WORKER_ENTRY = 2
    WATCHER_ENTRY = 3
    HANDLER_ENTRY = 4
    STARTED = 5
    CALLERS = 6  # The threads inside kernels. The GIL guards its writes.
    MAIN_THREAD = 7
    MAIN_GUARD = 8
    MAIN_CALL = 9
    LOOK_DUE = 10
    BUSY = _LINE
    OPEN = 2 * _LINE
    CONTEXT = OPEN + 1
    TASK = OPEN + 2
    WORDS = OPEN + 3
    PARTS = OPEN + 4
    WORKERS = OPEN + 5
    STATUS = OPEN + 6
    JOINED = OPEN + 7
    SEATS = 3 * _LINE


WORDS = Field.SEATS + MAX_THREADS * _LINE


class Seat(IntEnum):
    """A word of a worker's line."""

    MODE = 0
    LOCK = 1
    NUMBER = 2
    NEXT_PART = 3
    LAST_PART = 4
    THREAD = 5
    GUARD = 6


class Context(IntEnum):
    """A word of what the threads of one call share."""

    ALLOCATOR = 0
    THREAD_STATE = 1
    RAISED = 2  # By a signal's handler, so all must abandon the call.


def shared() -> ir.Buffer:
    return ir.external(SYMBOL, INDEX)


def seat_of(number: ir.Expr) -> ir.Buffer:
    return shared().after(number * _LINE + Field.SEATS.value)


@contextmanager
def holding_gil(context: ir.Buffer) -> Iterator[None]:
    """Takes back the GIL that the call gave up."""
    ir.call("PyEval_RestoreThread", context[Context.THREAD_STATE])
    yield
    ir.call("PyEval_SaveThread")
