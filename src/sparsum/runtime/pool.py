"""The thread pool, written in the loop IR and compiled like a kernel.

One job runs at a time, and its caller works too. Each thread starts on its own run of parts, which
is still in its cache if the job is a repeat, and then helps with the others'. A caller that finds
the pool busy runs all its parts itself, which gives the same result. The caller waits only for
workers that joined, so one that is slow to wake costs nothing.

Workers are plain CPython threads that never take the GIL. There is no OpenMP runtime to hang
after `fork` or to clash with another library's.
"""

from collections.abc import Callable

from sparsum import loops as ir
from sparsum.backend.llvm import PARALLEL
from sparsum.loops.statements import Pause
from sparsum.runtime import interrupts
from sparsum.runtime.state import Field, Seat, holding_gil, seat_of, shared
from sparsum.scalar.dtypes import INDEX

WORKER = "sparsum_worker"

_SPINS, _YIELDS = 128, 100  # A worker waits a few hundred microseconds before it sleeps.

# The modes of a worker.
_SPINNING, _CALLED, _ASLEEP = range(3)


def functions() -> list[ir.Function]:
    return [_parallel(), _worker()]


def _parallel() -> ir.Function:
    params = tuple(map(ir.word, ("context", "task", "words", "parts", "workers")))
    address, task, words, parts, wanted = params
    with ir.trace() as body:
        pool, context = shared(), ir.view("context", INDEX, address)
        # Other callers, such as Dask's threads, each have a core already.
        others = ir.atomic("load", pool.address(Field.CALLERS)) - 1
        workers = ir.let("workers", ir.minimum(wanted, parts, pool[Field.THREADS] - others))
        with ir.when(workers > 1):
            outcome = ir.var("outcome", 0)
            with interrupts.unguarded() as guard:
                is_free = ir.atomic("exchange", pool.address(Field.BUSY), 1) == 0
                with ir.when(is_free):
                    _start_workers(pool, context, workers)
                    pool[Field.CONTEXT], pool[Field.TASK], pool[Field.WORDS] = address, task, words
                    ir.assign(outcome, _run_job(pool, context, guard, parts, workers))
            with ir.when(is_free):
                ir.return_(outcome)
        with ir.loop("part", 0, parts) as part:
            status = ir.call(task, address, words, part, 0)
            with ir.when(status != 0):
                ir.return_(status)
    return ir.Function(PARALLEL, params, tuple(body))


def _start_workers(pool: ir.Buffer, context: ir.Buffer, workers: ir.Expr) -> None:
    """Starts those that are missing. If the system refuses one, the job makes do with fewer."""
    with ir.when(pool[Field.STARTED] + 1 < workers), holding_gil(context):
        with ir.block("starting") as give_up_if:
            with ir.loop("number", pool[Field.STARTED] + 1, workers) as number:
                seat = seat_of(number)
                seat[Seat.NUMBER] = number
                seat[Seat.LOCK] = ir.call("PyThread_allocate_lock")
                give_up_if(seat[Seat.LOCK] == 0)
                ir.call("PyThread_acquire_lock", seat[Seat.LOCK], 1)
                entry = pool[Field.WORKER_ENTRY]
                seat[Seat.THREAD] = ir.call("PyThread_start_new_thread", entry, seat.address())
                give_up_if(seat[Seat.THREAD] == -1)
                pool[Field.STARTED] = number


def _run_job(
    pool: ir.Buffer, context: ir.Buffer, guard: ir.Buffer, parts: ir.Expr, workers: ir.Expr
) -> ir.Expr:
    pool[Field.PARTS], pool[Field.WORKERS] = parts, workers
    pool[Field.STATUS] = 0
    with ir.loop("number", 0, workers) as number:
        seat = seat_of(number)
        seat[Seat.NEXT_PART] = parts * number // workers
        seat[Seat.LAST_PART] = parts * (number + 1) // workers
    ir.atomic("exchange", pool.address(Field.OPEN), 1)
    with ir.loop("number", 1, ir.minimum(workers, pool[Field.STARTED] + 1)) as number:
        seat = seat_of(number)
        with ir.when(ir.atomic("exchange", seat.address(Seat.MODE), _CALLED) == _ASLEEP):
            ir.call("PyThread_release_lock", seat[Seat.LOCK])
    _claim_parts(pool, ir.const(0), guard)
    ir.atomic("exchange", pool.address(Field.OPEN), 0)
    with ir.block("waiting", repeats=True) as leave_if:
        _spin(pool.address(Field.JOINED), 0, leave_if)
        interrupts.while_waiting(context)
    status = ir.let("status", ir.select(interrupts.has_raised(context), -1, pool[Field.STATUS]))
    ir.atomic("exchange", pool.address(Field.BUSY), 0)
    return status


def _claim_parts(pool: ir.Buffer, worker: ir.Expr, guard: ir.Buffer) -> None:
    context = ir.view("context", INDEX, pool[Field.CONTEXT])
    workers = ir.let("workers", pool[Field.WORKERS])
    task, words = ir.let("task", pool[Field.TASK]), ir.let("words", pool[Field.WORDS])
    with ir.block("working") as stop_if, ir.loop("other", 0, workers) as other:
        seat = seat_of((worker + other) % workers)
        with ir.block("claiming", repeats=True) as leave_if:
            leave_if(ir.atomic("load", seat.address(Seat.NEXT_PART)) >= seat[Seat.LAST_PART])
            part = ir.atomic("add", seat.address(Seat.NEXT_PART), 1)
            leave_if(part >= seat[Seat.LAST_PART])
            status = interrupts.guarded_call(guard, context, task, words, part, worker)
            with ir.when(status != 0):
                ir.atomic("exchange", pool.address(Field.STATUS), status)
            stop_if(status != 0)


def _worker() -> ir.Function:
    address = ir.word("seat")
    with ir.trace() as body:
        pool, seat = shared(), ir.view("seat", INDEX, address)
        with ir.block("serving", repeats=True):
            _await_call(seat)
            # Joining comes before looking, so the job cannot end between the look and the work.
            ir.atomic("add", pool.address(Field.JOINED), 1)
            with ir.when(ir.atomic("load", pool.address(Field.OPEN)) != 0):
                with ir.when(seat[Seat.NUMBER] < pool[Field.WORKERS]):
                    _claim_parts(pool, seat[Seat.NUMBER], seat.after(Seat.GUARD.value))
            ir.atomic("add", pool.address(Field.JOINED), -1)
    return ir.Function(WORKER, (address,), tuple(body))


def _await_call(seat: ir.Buffer) -> None:
    mode = seat.address(Seat.MODE)
    with ir.block("waiting") as leave_if:
        with ir.loop("round", 0, _YIELDS):
            _spin(mode, _CALLED, leave_if)
        leave_if(ir.atomic("replace", mode, _ASLEEP, expected=_SPINNING) == _CALLED)
        ir.call("PyThread_acquire_lock", seat[Seat.LOCK], 1)
    ir.atomic("exchange", mode, _SPINNING)


def _spin(address: ir.Expr, awaited: int, leave_if: Callable[[ir.Expr], None]) -> None:
    """Watches a word for some microseconds, then offers the core to any thread that needs it."""
    with ir.loop("spin", 0, _SPINS):
        leave_if(ir.atomic("load", address) == awaited)
        ir.emit(Pause())
    ir.call("sched_yield")
