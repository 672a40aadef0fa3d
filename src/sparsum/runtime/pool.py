"""The thread pool, written in the loop IR and compiled like a kernel.

One job runs at a time, and its caller works too. Each thread starts on its own run of parts, which
is still in its cache if the job is a repeat, and then helps with the others'. A
caller that finds the pool busy runs all its parts itself, which gives the same result. The caller
waits only for workers that joined, so one that is slow to wake costs nothing.

Workers are plain CPython threads that never take the GIL. There is no OpenMP runtime to hang
after `fork` or to clash with another library's.
"""

from collections.abc import Callable
from enum import IntEnum

from sparsum import loops as ir
from sparsum.backend.llvm import PARALLEL
from sparsum.loops.statements import Pause
from sparsum.runtime.entry import CONTEXT_POOL, POOL_CALLERS, holding_gil
from sparsum.scalar.dtypes import INDEX

MAX_THREADS = 256
WORKER = "sparsum_worker"

_LINE = 16  # Words that different threads write are this far apart, so they share no cache line.
_SPINS, _YIELDS = 128, 100  # A worker waits a few hundred microseconds before it sleeps.


class Field(IntEnum):
    """Where each word of the pool's state is. From `SEATS` on, each worker has a line."""

    THREADS = 0
    GRAIN = 1
    WORKER_ENTRY = 2
    STARTED = 3
    CALLERS = POOL_CALLERS
    BUSY = _LINE
    OPEN = 2 * _LINE
    TASK = OPEN + 1
    WORDS = OPEN + 2
    PARTS = OPEN + 3
    WORKERS = OPEN + 4
    STATUS = OPEN + 5
    JOINED = OPEN + 6
    SEATS = 3 * _LINE


STATE_WORDS = Field.SEATS + MAX_THREADS * _LINE

# The words of a worker's seat, and the values of the first.
_MODE, _LOCK, _NUMBER, _POOL, _NEXT_PART, _LAST_PART = range(6)
_SPINNING, _CALLED, _ASLEEP = range(3)


def functions() -> list[ir.Function]:
    return [_parallel(), _worker()]


def _parallel() -> ir.Function:
    params = tuple(map(ir.word, ("context", "task", "words", "parts", "workers")))
    context, task, words, parts, wanted = params
    with ir.trace() as body:
        pool = ir.view("pool", INDEX, ir.view("context", INDEX, context)[CONTEXT_POOL])
        # Other callers, such as Dask's threads, each have a core already.
        others = ir.atomic("load", pool.address(Field.CALLERS)) - 1
        workers = ir.let("workers", ir.minimum(wanted, parts, pool[Field.THREADS] - others))
        with ir.when(workers > 1):
            with ir.when(ir.atomic("exchange", pool.address(Field.BUSY), 1) == 0):
                _start_workers(pool, context, workers)
                ir.return_(_run_job(pool, task, words, parts, workers))
        with ir.loop("part", 0, parts) as part:
            status = ir.call(task, 0, words, part, 0)
            with ir.when(status != 0):
                ir.return_(status)
    return ir.Function(PARALLEL, params, tuple(body))


def _seat(pool: ir.Buffer, number: ir.Expr) -> ir.Buffer:
    return pool.after(number * _LINE + Field.SEATS.value)


def _start_workers(pool: ir.Buffer, context: ir.Expr, workers: ir.Expr) -> None:
    """Starts those that are missing. If the system refuses one, the job makes do with fewer."""
    with ir.when(pool[Field.STARTED] + 1 < workers), holding_gil(context):
        with ir.block("starting") as give_up_if:
            with ir.loop("number", pool[Field.STARTED] + 1, workers) as number:
                seat = _seat(pool, number)
                seat[_NUMBER], seat[_POOL] = number, pool.address()
                seat[_LOCK] = ir.call("PyThread_allocate_lock")
                give_up_if(seat[_LOCK] == 0)
                ir.call("PyThread_acquire_lock", seat[_LOCK], 1)
                entry = pool[Field.WORKER_ENTRY]
                give_up_if(ir.call("PyThread_start_new_thread", entry, seat.address()) == -1)
                pool[Field.STARTED] = number


def _run_job(
    pool: ir.Buffer, task: ir.Expr, words: ir.Expr, parts: ir.Expr, workers: ir.Expr
) -> ir.Expr:
    pool[Field.TASK], pool[Field.WORDS] = task, words
    pool[Field.PARTS], pool[Field.WORKERS] = parts, workers
    pool[Field.STATUS] = 0
    with ir.loop("number", 0, workers) as number:
        seat = _seat(pool, number)
        seat[_NEXT_PART] = parts * number // workers
        seat[_LAST_PART] = parts * (number + 1) // workers
    ir.atomic("exchange", pool.address(Field.OPEN), 1)
    with ir.loop("number", 1, ir.minimum(workers, pool[Field.STARTED] + 1)) as number:
        seat = _seat(pool, number)
        with ir.when(ir.atomic("exchange", seat.address(_MODE), _CALLED) == _ASLEEP):
            ir.call("PyThread_release_lock", seat[_LOCK])
    _claim_parts(pool, ir.const(0))
    ir.atomic("exchange", pool.address(Field.OPEN), 0)
    with ir.block("waiting", repeats=True) as leave_if:
        _spin(pool.address(Field.JOINED), 0, leave_if)
    status = ir.let("status", pool[Field.STATUS])
    ir.atomic("exchange", pool.address(Field.BUSY), 0)
    return status


def _claim_parts(pool: ir.Buffer, worker: ir.Expr) -> None:
    workers = ir.let("workers", pool[Field.WORKERS])
    task, words = ir.let("task", pool[Field.TASK]), ir.let("words", pool[Field.WORDS])
    with ir.block("working") as stop_if, ir.loop("other", 0, workers) as other:
        seat = _seat(pool, (worker + other) % workers)
        with ir.block("claiming", repeats=True) as leave_if:
            leave_if(ir.atomic("load", seat.address(_NEXT_PART)) >= seat[_LAST_PART])
            part = ir.atomic("add", seat.address(_NEXT_PART), 1)
            leave_if(part >= seat[_LAST_PART])
            status = ir.call(task, 0, words, part, worker)
            with ir.when(status != 0):
                ir.atomic("exchange", pool.address(Field.STATUS), status)
            stop_if(status != 0)


def _worker() -> ir.Function:
    address = ir.word("seat")
    with ir.trace() as body:
        seat = ir.view("seat", INDEX, address)
        pool = ir.view("pool", INDEX, seat[_POOL])
        with ir.block("serving", repeats=True):
            _await_call(seat)
            # Joining comes before looking, so the job cannot end between the look and the work.
            ir.atomic("add", pool.address(Field.JOINED), 1)
            with ir.when(ir.atomic("load", pool.address(Field.OPEN)) != 0):
                with ir.when(seat[_NUMBER] < pool[Field.WORKERS]):
                    _claim_parts(pool, seat[_NUMBER])
            ir.atomic("add", pool.address(Field.JOINED), -1)
    return ir.Function(WORKER, (address,), tuple(body))


def _await_call(seat: ir.Buffer) -> None:
    mode = seat.address(_MODE)
    with ir.block("waiting") as leave_if:
        with ir.loop("round", 0, _YIELDS):
            _spin(mode, _CALLED, leave_if)
        leave_if(ir.atomic("replace", mode, _ASLEEP, expected=_SPINNING) == _CALLED)
        ir.call("PyThread_acquire_lock", seat[_LOCK], 1)
    ir.atomic("exchange", mode, _SPINNING)


def _spin(address: ir.Expr, awaited: int, leave_if: Callable[[ir.Expr], None]) -> None:
    """Watches a word for some microseconds, then offers the core to any thread that needs it."""
    with ir.loop("spin", 0, _SPINS):
        leave_if(ir.atomic("load", address) == awaited)
        ir.emit(Pause())
    ir.call("sched_yield")
