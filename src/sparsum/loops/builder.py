"""Writes loop IR from ordinary Python: each call appends to the body that is being traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from sparsum.errors import SparsumError
from sparsum.loops import statements as st
from sparsum.loops.expressions import (
    FALSE,
    TRUE,
    Address,
    Const,
    Expr,
    Load,
    Memory,
    Value,
    Var,
    cast,
    const,
    expr,
)
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import INDEX, DType
from sparsum.scalar.operators import Operator

_body: ContextVar[list[st.Stmt]] = ContextVar("body")


@contextmanager
def trace() -> Iterator[list[st.Stmt]]:
    """Collects the statements written inside the block."""
    body: list[st.Stmt] = []
    token = _body.set(body)
    try:
        yield body
    finally:
        _body.reset(token)


def emit(*statements: st.Stmt) -> None:
    _body.get().extend(statements)


def word(name: str) -> Var:
    """A new index variable, for a parameter or a loop to define."""
    return Var(INDEX, 1, (), name)


def let(name: str, value: Value) -> Expr:
    """Evaluates `value` here, once."""
    value = expr(value)
    if isinstance(value, Const) or (isinstance(value, Var) and not value.mutable):
        return value
    bound = Var(value.dtype, value.lanes, (), name)
    emit(st.Let(bound, value))
    return bound


def var(name: str, value: Value) -> Var:
    """A variable that `assign` and `update` can change."""
    value = expr(value)
    declared = Var(value.dtype, value.lanes, (), name, mutable=True)
    emit(st.Let(declared, value))
    return declared


def assign(target: Var, value: Value, mask: Expr = TRUE) -> None:
    emit(st.Assign(target, cast(value, target.dtype), mask, None))


def update(target: Var, value: Value, op: Operator = ops.ADD) -> None:
    """Folds `value` into `target`. In this form the vectorizer sees a reduction."""
    if op.expand:
        assign(target, op.expand(let("old", target), let("term", value)))
    else:
        emit(st.Assign(target, cast(value, target.dtype), TRUE, op))


class Buffer:
    """A memory from some offset on, with subscripts that load and store."""

    def __init__(self, memory: Memory, offset: Value = 0, length: Expr | None = None) -> None:
        self.memory = memory
        self.dtype = memory.dtype
        self.offset = offset
        self._length = length

    @property
    def length(self) -> Expr:
        assert self._length is not None, "only whole arrays have a length"
        return self._length

    def load(self, index: Value, mask: Expr = TRUE) -> Expr:
        """The element, in the stored type."""
        return Load(self.dtype, 1, (self._at(index), mask), self.memory)

    def __getitem__(self, index: Value) -> Expr:
        """The element, widened if it is an integer, so that index arithmetic never wraps."""
        return cast(self.load(index), INDEX if self.dtype.kind in "iu" else self.dtype)

    def __setitem__(self, index: Value, value: Value) -> None:
        self.update(index, value, None)

    def update(self, index: Value, value: Value, op: Operator | None = ops.ADD) -> None:
        if op and op.expand:
            value, op = op.expand(let("old", self.load(index)), let("term", value)), None
        emit(st.Store(self.memory, self._at(index), cast(value, self.dtype), TRUE, op))

    def address(self, index: Value = 0) -> Expr:
        return Address(INDEX, 1, (self._at(index),), self.memory)

    def after(self, offset: Value) -> Buffer:
        return Buffer(self.memory, let(f"{self.memory.name}_start", self._at(offset)))

    def pinned(self, offset: Value, forgiving: bool = False) -> Buffer:
        """As `after`, for a busy loop: one register holds both the base and the offset."""
        memory = Memory(self.memory.name, self.dtype, forgiving=forgiving)
        emit(st.View(memory, self.address(offset)))
        return Buffer(memory)

    def _at(self, index: Value) -> Expr:
        return self.offset + cast(index, INDEX)


def allocate(name: str, dtype: DType, count: Value, zeroed: Expr | bool = False) -> Buffer:
    memory, length = Memory(name, dtype), let("length", count)
    emit(st.Allocate(memory, length, expr(zeroed)))
    return Buffer(memory, length=length)


def local(name: str, dtype: DType, count: int) -> Buffer:
    memory = Memory(name, dtype)
    emit(st.Local(memory, count))
    return Buffer(memory)


def external(name: str, dtype: DType) -> Buffer:
    memory = Memory(name, dtype)
    emit(st.External(memory))
    return Buffer(memory)


def view(
    name: str, dtype: DType, address: Expr, axes: Sequence[tuple[Expr, Expr]] | None = None
) -> Buffer:
    memory = Memory(name, dtype, axes=axes)
    emit(st.View(memory, address))
    return Buffer(memory)


@contextmanager
def loop(
    name: str,
    start: Value,
    stop: Value,
    *,
    step: int = 1,
    lanes: int = 1,
    aligned: bool = False,
    unroll: int = 1,
    overlaps: bool = False,
    least: int = 0,
) -> Iterator[Var]:
    counter = word(name)
    with trace() as body:
        yield counter
    hints = aligned, unroll, overlaps, least
    emit(st.For(counter, expr(start), expr(stop), step, lanes, tuple(body), *hints))


@contextmanager
def when(condition: Expr, *, unpredictable: bool = False, likely: bool = False) -> Iterator[None]:
    """Runs the block if `condition` holds."""
    with trace() as body:
        yield
    if condition is TRUE:
        emit(*body)
    elif condition is not FALSE:
        emit(st.If(condition, unpredictable, tuple(body), (), likely))


@contextmanager
def otherwise() -> Iterator[None]:
    """The other arm of the `when` just before it, whose condition must not be a constant."""
    branch = _body.get().pop()
    assert isinstance(branch, st.If)
    with trace() as body:
        yield
    emit(replace(branch, otherwise=tuple(body)))


@contextmanager
def block(
    name: str, *, repeats: bool = False, usually: Expr | None = None
) -> Iterator[Callable[[Expr], None]]:
    """A block, and a function that leaves it if a condition holds."""
    label = st.Label(name)

    def leave_if(condition: Expr) -> None:
        with when(condition):
            emit(st.Leave(label))

    with trace() as body:
        yield leave_if
    emit(st.Block(label, repeats, tuple(body), usually))


@contextmanager
def while_(condition: Expr) -> Iterator[None]:
    """Repeats the block while `condition`, evaluated afresh each time, holds."""
    with block("while", repeats=True) as leave_if:
        leave_if(~condition)
        yield


@contextmanager
def parallel(parts: Value, workers: Value) -> Iterator[tuple[Var, Var]]:
    part, worker = word("part"), word("worker")
    with trace() as body:
        yield part, worker
    emit(st.Parallel(part, worker, expr(parts), expr(workers), tuple(body)))


def require(condition: Expr, error: type[SparsumError], message: str) -> None:
    """Makes the kernel raise `error(message)` unless `condition` holds."""
    with when(~condition):
        emit(st.Fail(error, message))


def prefetch(address: Expr) -> None:
    emit(st.Prefetch(address))


def call(callee: str | Expr, *args: Value) -> Expr:
    result = word("result")
    emit(st.Call(result, callee, tuple(cast(arg, INDEX) for arg in args)))
    return result


def atomic(kind: str, address: Expr, value: Value = 0, expected: int = 0) -> Expr:
    result = word("old")
    emit(st.Atomic(result, kind, address, expr(value), const(expected)))
    return result


def return_(value: Value) -> None:
    emit(st.Return(expr(value)))


def masked(value: Expr, mask: Expr) -> Expr:
    """`value`, reading no memory unless `mask` holds."""
    if mask is TRUE or not value.args:
        return value
    args = [masked(arg, mask) for arg in value.args]
    if isinstance(value, Load):
        args[1] = args[1] & mask
    return replace(value, args=tuple(args))


def provided(condition: Expr, compute: Callable[[], Value], fallback: Value) -> Expr:
    """`compute()` if `condition` holds, else `fallback`, with nothing read in vain."""
    if condition is TRUE:
        return expr(compute())
    result = var("provided", fallback)
    with when(condition, unpredictable=True):
        assign(result, compute())
    return result
