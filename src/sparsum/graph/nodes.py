"""Expressions over tensors in index notation.

Each has a value and a *pattern*, the points where it is stored. Elsewhere it is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias, TypeVar

from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import Operator

T = TypeVar("T")
Index: TypeAlias = str

# The index of a dimension of extent one that is broadcast. It is always bound, to zero.
PINNED: Index = "0"


@dataclass(frozen=True)
class Node:
    dtype: DType
    args: tuple[Node, ...]

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """The distinct accesses, from left to right."""
        return tuple(dict.fromkeys(node for node in self.walk() if isinstance(node, Access)))


@dataclass(frozen=True)
class Access(Node):
    """An element of the operand with this number. An index may appear more than once."""

    operand: int
    indices: tuple[Index, ...]

    def __str__(self) -> str:
        return f"{operand_name(self.operand)}({','.join(self.indices)})"


@dataclass(frozen=True)
class Map(Node):
    """`op` folded over the arguments from the left, or applied to the only one."""

    op: Operator

    def __str__(self) -> str:
        args = [f"({arg})" if isinstance(arg, Map) else str(arg) for arg in self.args]
        return f"{self.op.symbol}{args[0]}" if len(args) == 1 else f" {self.op.symbol} ".join(args)


@dataclass(frozen=True)
class Convert(Node):
    def __str__(self) -> str:
        return f"{self.dtype}({self.args[0]})"


@dataclass(frozen=True)
class Nonzero(Node):
    """Its argument, stored only where that is not zero."""

    def __str__(self) -> str:
        return f"nonzero({self.args[0]})"


@dataclass(frozen=True)
class Pattern(Node):
    """One wherever its argument is stored."""

    def __str__(self) -> str:
        return f"pattern({self.args[0]})"


@dataclass(frozen=True)
class Sum(Node):
    """Its argument added up over `indices`. It is stored where any term is."""

    indices: tuple[Index, ...]

    def __str__(self) -> str:
        return f"sum({','.join(self.indices)}: {self.args[0]})"


@dataclass(frozen=True)
class Definition:
    """The tensor whose element at `indices` is `value`."""

    indices: tuple[Index, ...]
    value: Node

    def __str__(self) -> str:
        return f"out({','.join(self.indices)}) = {self.value}"


def operand_name(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else f"T{number}"


def access(operand: int, indices: Sequence[Index], dtype: DType) -> Access:
    return Access(dtype, (), operand, tuple(indices))


def convert(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else Convert(dtype, (node,))


def combine(op: Operator, args: Sequence[Node]) -> Node:
    """A binary operator over one or more nodes of the same type."""
    return args[0] if len(args) == 1 else Map(args[0].dtype, tuple(args), op)


def total(node: Node, indices: Sequence[Index]) -> Node:
    return Sum(node.dtype, (node,), tuple(indices)) if indices else node


def support(
    node: Node, leaf: Callable[[Access], T], both: Callable[[T, T], T], either: Callable[[T, T], T]
) -> T:
    """Evaluates the and/or formula that bounds where `node` is stored.

    The formula is as large as the expression. Read over flags it says whether a point can be
    stored; over coordinates, where the next such point is; over densities, how many there are.
    """
    if isinstance(node, Access):
        return leaf(node)
    joins = both if isinstance(node, Map) and node.op.zero_absorbs else either
    return reduce(joins, [support(arg, leaf, both, either) for arg in node.args])


def survives(node: Node, absent: Callable[[Access], bool]) -> bool:
    """Whether `node` can be stored at a point where the `absent` accesses are not."""
    return support(node, lambda access: not absent(access), bool.__and__, bool.__or__)
