"""What the loop IR needs for a GPU: functions that a grid of threads runs, and how they meet."""

from collections.abc import Iterator
from dataclasses import dataclass

from sparsum.loops import statements as st
from sparsum.loops.expressions import Expr, Memory, Var
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import Operator

WARP = 32


@dataclass(eq=False)
class GridFunction(st.Function):
    """Run by blocks of `threads` threads, each of which knows its `block` and its `thread`."""

    block: Var
    thread: Var
    threads: int


@dataclass(eq=False)
class Shuffle(st.Stmt):
    """Gives the `value` of the lane whose number differs from this one's in the bits `distance`.

    The lanes of the warp that are set in `members` must all reach it.
    """

    result: Var
    value: Expr
    members: Expr
    distance: Expr
    reads = ("value", "members", "distance")

    def defines(self) -> tuple[Var]:
        return (self.result,)


@dataclass(eq=False)
class AtomicStore(st.Store):
    """A store with an `op`, which other threads may be making to the same element."""


@dataclass(eq=False)
class Scan(st.Stmt):
    """Replaces `count` words, and one after them, each by the sum of those before it."""

    memory: Memory
    count: Expr
    reads = ("count",)

    def uses(self) -> Iterator[Var | Memory]:
        yield self.memory
        yield from super().uses()


def has_atomic(op: Operator, dtype: DType) -> bool:
    """The parts of a complex sum can be added one by one. Anything else must fit in a word."""
    return op.expand is None and (dtype.itemsize <= 8 or op is ops.ADD)
