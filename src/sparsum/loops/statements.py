"""Statements and functions of the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias

from sparsum.errors import SparsumError
from sparsum.loops.expressions import Address, Expr, Load, Memory, Var
from sparsum.scalar.operators import Operator

Body: TypeAlias = "tuple[Stmt, ...]"

LINE_BYTES = 64  # Of a cache line, which is what one `Prefetch` brings.


@dataclass(eq=False, repr=False)
class Stmt:
    """A statement. `reads` and `nests` name its fields, so that passes need not list classes."""

    reads: ClassVar[tuple[str, ...]] = ()
    nests: ClassVar[tuple[str, ...]] = ()

    def expressions(self) -> list[Expr]:
        return [getattr(self, name) for name in self.reads]

    def bodies(self) -> list[Body]:
        return [getattr(self, name) for name in self.nests]

    def map_expressions(self, rewrite: Callable[[Expr], Expr]) -> Self:
        return replace(self, **{name: rewrite(getattr(self, name)) for name in self.reads})

    def map_bodies(self, rewrite: Callable[[Body], Body]) -> Self:
        if not self.nests:
            return self
        return replace(self, **{name: rewrite(getattr(self, name)) for name in self.nests})

    def defines(self) -> tuple[Var | Memory, ...]:
        return ()

    def uses(self) -> Iterator[Var | Memory]:
        """What this statement itself mentions, leaving out its bodies."""
        for expression in self.expressions():
            for node in expression.walk():
                if isinstance(node, Var):
                    yield node
                elif isinstance(node, Load | Address) and node.memory.constant is None:
                    yield node.memory


@dataclass(eq=False, repr=False)
class Let(Stmt):
    """Defines a variable for the rest of the enclosing body."""

    var: Var
    value: Expr
    reads = ("value",)

    def defines(self) -> tuple[Var]:
        return (self.var,)


@dataclass(eq=False, repr=False)
class Assign(Stmt):
    """`var = value` where `mask` holds; with an `op`, `var = op(var, value)`."""

    var: Var
    value: Expr
    mask: Expr
    op: Operator | None
    reads = ("value", "mask")


@dataclass(eq=False, repr=False)
class Store(Stmt):
    """`memory[index] = value` where `mask` holds; an `op` combines as in `Assign`."""

    memory: Memory
    index: Expr
    value: Expr
    mask: Expr
    op: Operator | None
    reads = ("index", "value", "mask")

    def uses(self) -> Iterator[Var | Memory]:
        yield self.memory
        yield from super().uses()


@dataclass(eq=False, repr=False)
class Prefetch(Stmt):
    address: Expr
    reads = ("address",)


@dataclass(eq=False, repr=False)
class Pause(Stmt):
    """Tells the processor that this thread is only waiting, so its core's other thread can run."""


@dataclass(eq=False, repr=False)
class For(Stmt):
    """A counted loop. `lanes` above one promises that iterations may run side by side, and
    `aligned` that `start` is a multiple of `lanes`. If it `overlaps`, the body can safely read
    whatever it would for any number from zero to `start`.
    A run of fewer than `least` iterations stays scalar."""

    var: Var
    start: Expr
    stop: Expr
    step: int
    lanes: int
    body: Body
    aligned: bool = False
    unroll: int = 1
    overlaps: bool = False
    least: int = 0
    reads = ("start", "stop")
    nests = ("body",)

    def defines(self) -> tuple[Var]:
        return (self.var,)


@dataclass(eq=False, repr=False)
class If(Stmt):
    """A branch. An `unpredictable` one becomes masks where its body allows."""

    condition: Expr
    unpredictable: bool
    body: Body
    otherwise: Body
    likely: bool = False  # It often holds in all lanes at once.
    reads = ("condition",)
    nests = ("body", "otherwise")


@dataclass(eq=False, repr=False)
class Label:
    name: str


@dataclass(eq=False, repr=False)
class Block(Stmt):
    """Runs its body once, or over and over if it `repeats`, until a `Leave` names its label.

    `usually` is a flag that nearly always holds, and that is worth a copy of the block of its own.
    """

    label: Label
    repeats: bool
    body: Body
    usually: Expr | None = None
    nests = ("body",)


@dataclass(eq=False, repr=False)
class Leave(Stmt):
    label: Label


@dataclass(eq=False, repr=False)
class Parallel(Stmt):
    """Runs `body` for each `part` below `parts`, in any order, on up to `workers` threads.

    No two parts that run at the same time have the same `worker`, which is below `workers`.
    The body may read outer variables but not assign them.
    """

    part: Var
    worker: Var
    parts: Expr
    workers: Expr
    body: Body
    reads = ("parts", "workers")
    nests = ("body",)

    def defines(self) -> tuple[Var, Var]:
        return (self.part, self.worker)


@dataclass(eq=False, repr=False)
class Definition(Stmt):
    """A statement that brings a memory into being."""

    memory: Memory

    def defines(self) -> tuple[Memory]:
        return (self.memory,)


@dataclass(eq=False, repr=False)
class Allocate(Definition):
    """Memory from the caller's allocator. Not allowed inside `Parallel`."""

    count: Expr
    zeroed: Expr
    reads = ("count", "zeroed")


@dataclass(eq=False, repr=False)
class Local(Definition):
    """Uninitialised memory on the stack."""

    count: int


@dataclass(eq=False, repr=False)
class External(Definition):
    """Memory that the linker finds by its name."""


@dataclass(eq=False, repr=False)
class View(Definition):
    """Memory at a known address."""

    address: Expr
    reads = ("address",)


@dataclass(eq=False, repr=False)
class Fail(Stmt):
    """Abandons the kernel, whose caller raises `error(message)`."""

    error: type[SparsumError]
    message: str


@dataclass(eq=False, repr=False)
class Call(Stmt):
    """Calls the C function with this name, or at this address. Every argument is one word."""

    result: Var
    callee: str | Expr
    args: tuple[Expr, ...]

    def expressions(self) -> list[Expr]:
        return [*self.args] if isinstance(self.callee, str) else [self.callee, *self.args]

    def defines(self) -> tuple[Var]:
        return (self.result,)


@dataclass(eq=False, repr=False)
class Atomic(Stmt):
    """One sequentially consistent access to a word, which gives the value that was there.

    `kind` is `load`, `add`, `exchange`, or `replace`, which writes only over `expected`.
    """

    result: Var
    kind: str
    address: Expr
    value: Expr
    expected: Expr
    reads = ("address", "value", "expected")

    def defines(self) -> tuple[Var]:
        return (self.result,)


@dataclass(eq=False, repr=False)
class Return(Stmt):
    value: Expr
    reads = ("value",)


@dataclass(eq=False, repr=False)
class Function:
    """A function from words to a word, which is zero unless it returns something else."""

    name: str
    params: tuple[Var | Memory, ...]
    body: Body


@dataclass(eq=False, repr=False)
class Kernel:
    """A function that Python calls. `results` are the allocations that it hands back."""

    params: tuple[Var | Memory, ...]
    body: Body
    results: tuple[Memory, ...]


def walk(body: Body) -> Iterator[Stmt]:
    """Every statement in `body`, however deeply nested, in program order."""
    for statement in body:
        yield statement
        for nested in statement.bodies():
            yield from walk(nested)


def free_names(body: Body) -> list[Var | Memory]:
    """What `body` uses without defining it, in order of first use."""
    statements = list(walk(body))
    defined = {name for statement in statements for name in statement.defines()}
    used = dict.fromkeys(name for statement in statements for name in statement.uses())
    return [name for name in used if name not in defined]
