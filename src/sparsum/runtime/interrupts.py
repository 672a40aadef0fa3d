"""Lets Ctrl-C, or any signal whose Python handler raises, end a kernel.

Checks in the loops would slow sparse kernels by up to a tenth, so they have none. Instead a
*watcher* thread signals the main thread whenever one call has lasted for a whole tick. Generated
code holds no lock and owns no memory, so anything may run on top of it, and it may be left at any
instruction. The C handler therefore runs Python's handlers on the spot, and jumps out if one
raises. The pool then sends the workers the same signal.

A thread's *guard* is the address of the place to jump to, or zero outside generated code.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.runtime.state import Context, Field, Seat, holding_gil, seat_of, shared
from sparsum.scalar.dtypes import INDEX, INT32

WATCHER, HANDLER = "sparsum_watcher", "sparsum_handler"

_SIGNAL = int(signal.SIGURG)  # It is ignored by default, by debuggers too.
_TICK_MICROSECONDS = 200_000  # Taking the GIL from a busy thread costs 5,000.
_IDLE_TICKS = 50  # After these the watcher ends, and the next call starts another.
_OPAQUE_WORDS = 64  # Room for a `jmp_buf` or a `sigset_t`

# What the watcher knows of the main thread's call.
_UNWATCHED, _NONE, _NEW, _OLD = range(4)


def functions() -> list[ir.Function]:
    return [_watcher(), _handler()]


def on_main_thread() -> ir.Expr:
    return ir.call("PyThread_get_thread_ident") == shared()[Field.MAIN_THREAD]


def callers_guard() -> ir.Buffer:
    """Python runs handlers only on the main thread, so no other caller's guard is ever read."""
    own, main = ir.local("guard", INDEX, 1), shared().address(Field.MAIN_GUARD)
    own[0] = 0
    return ir.view("guard", INDEX, ir.select(on_main_thread(), main, own.address()))


def guarded_call(guard: ir.Buffer, context: ir.Buffer, task: ir.Expr, *args: ir.Value) -> ir.Expr:
    """The task's status, which is -1 if it was abandoned."""
    landing, status = ir.local("landing", INDEX, 1 + _OPAQUE_WORDS), ir.var("status", -1)
    landing[0] = context.address()
    with ir.when(ir.cast(ir.call("_setjmp", landing.address(1)), INT32) == 0):
        guard[0] = landing.address()
        ir.assign(status, ir.call(task, context.address(), *args))
        guard[0] = 0
    return status


@contextmanager
def unguarded() -> Iterator[ir.Buffer]:
    """For what a kernel calls that must not be left halfway. Gives the caller's guard."""
    guard = callers_guard()
    landing = ir.atomic("exchange", guard.address(), 0)
    yield guard
    ir.atomic("exchange", guard.address(), landing)


@contextmanager
def watched() -> Iterator[None]:
    """Tells the watcher of a call, which may be inside another."""
    state, outer = shared(), ir.var("outer", _UNWATCHED)
    with ir.when(is_main := on_main_thread()):
        ir.assign(outer, ir.atomic("exchange", state.address(Field.MAIN_CALL), _NEW))
        with ir.when(outer == _UNWATCHED):
            ir.call("PyThread_start_new_thread", state[Field.WATCHER_ENTRY], 0)
    yield
    with ir.when(is_main):
        state[Field.MAIN_CALL] = ir.maximum(outer, _NONE)


def while_waiting(context: ir.Buffer) -> None:
    """What a caller does between looks at its workers."""
    state = shared()
    with ir.when((ir.atomic("load", state.address(Field.LOOK_DUE)) != 0) & on_main_thread()):
        _run_handlers(context)
    with ir.when(has_raised(context)), ir.loop("number", 1, state[Field.STARTED] + 1) as number:
        ir.call("pthread_kill", seat_of(number)[Seat.THREAD], _SIGNAL)


def has_raised(context: ir.Buffer) -> ir.Expr:
    return ir.atomic("load", context.address(Context.RAISED)) != 0


def _run_handlers(context: ir.Buffer) -> None:
    shared()[Field.LOOK_DUE] = 0
    with ir.when(~has_raised(context)), holding_gil(context):
        ir.atomic("exchange", context.address(Context.RAISED), ir.call("PyErr_CheckSignals") & 1)


def _watcher() -> ir.Function:
    with ir.trace() as body:
        state, idle = shared(), ir.var("idle", 0)
        call, handler = state.address(Field.MAIN_CALL), state[Field.HANDLER_ENTRY]
        with ir.block("watching", repeats=True) as leave_if:
            ir.call("usleep", _TICK_MICROSECONDS)
            seen = ir.atomic("replace", call, _OLD, expected=_NEW)
            ir.assign(idle, ir.select(seen == _NONE, idle + 1, 0))
            with ir.when(idle >= _IDLE_TICKS):
                leave_if(ir.atomic("replace", call, _UNWATCHED, expected=_NONE) == _NONE)
            with ir.when(seen == _OLD):
                # A program that has its own use for the signal keeps it.
                with ir.when(ir.call("PyOS_getsig", _SIGNAL) == int(signal.SIG_DFL)):
                    ir.call("signal", _SIGNAL, handler)
                with ir.when(ir.call("PyOS_getsig", _SIGNAL) == handler):
                    state[Field.LOOK_DUE] = 1
                    ir.call("pthread_kill", state[Field.MAIN_THREAD], _SIGNAL)
    return ir.Function(WATCHER, (ir.word("unused"),), tuple(body))


def _handler() -> ir.Function:
    with ir.trace() as body:
        state, thread = shared(), ir.call("PyThread_get_thread_ident")
        address = ir.var("address", callers_guard().address())
        with ir.loop("number", 1, state[Field.STARTED] + 1) as number:
            seat = seat_of(number)
            ir.assign(address, seat.address(Seat.GUARD), seat[Seat.THREAD] == thread)
        with ir.when((place := ir.atomic("exchange", address, 0)) != 0):
            landing = ir.view("landing", INDEX, place)
            context = ir.view("context", INDEX, landing[0])
            with ir.when(on_main_thread()):
                _run_handlers(context)
            with ir.when(has_raised(context)):
                _unblock()
                ir.call("_longjmp", landing.address(1), 1)
            ir.atomic("exchange", address, place)
    return ir.Function(HANDLER, (ir.word("signal"),), tuple(body))


def _unblock() -> None:
    """The signal is blocked until its handler returns, which this one will not."""
    signals = ir.local("signals", INDEX, _OPAQUE_WORDS).address()
    ir.call("sigemptyset", signals)
    ir.call("sigaddset", signals, _SIGNAL)
    ir.call("pthread_sigmask", int(signal.SIG_UNBLOCK), signals, 0)
