"""Expressions over tensors in index notation.

Each has a value and a *pattern*, the points where it is stored. Elsewhere it is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TypeAlias, TypeVar

from sparsum.formats.maps import Link
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import ADD, Operator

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

    def leading(self) -> tuple[tuple[int, ...], bool]:
        """The arguments that decide where it is stored, and whether it needs all of them."""
        return (0,), False

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """The distinct accesses, from left to right."""
        return tuple(dict.fromkeys(node for node in self.walk() if isinstance(node, Access)))


@dataclass(frozen=True)
class Access(Node):
    """An element of the operand with this number. An index may appear more than once."""

    operand: int
    indices: tuple[Index, ...]

    def __hash__(self) -> int:
        return self.operand  # Accesses are keys throughout planning, so this is worth being quick.

    def __str__(self) -> str:
        return f"{operand_name(self.operand)}({','.join(self.indices)})"


@dataclass(frozen=True)
class Map(Node):
    """`op` of the arguments. A binary operator folds over any number of them, from the left.

    It is stored where all the arguments numbered in `leads` are if it `intersects`, and otherwise
    where any of them is. Without `leads`, all arguments count, and the operator says how.
    """

    op: Operator
    leads: tuple[int, ...] | None = None
    intersects: bool = False

    @property
    def is_product(self) -> bool:
        """Whether its factors can move in and out of sums."""
        return self.leads is None and self.op.distributes_over is ADD

    def leading(self) -> tuple[tuple[int, ...], bool]:
        if self.leads is None:
            return tuple(range(len(self.args))), self.op.zero_absorbs
        return self.leads, self.intersects

    def __str__(self) -> str:
        if self.op.symbol is None:
            return f"{self.op}({', '.join(map(str, self.args))})"
        args = [
            f"({arg})" if isinstance(arg, Map) and arg.op.symbol else str(arg) for arg in self.args
        ]
        return f"{self.op.symbol}{args[0]}" if len(args) == 1 else f" {self.op.symbol} ".join(args)


@dataclass(frozen=True)
class Fill(Node):
    """Its first argument, which to a `Map` around it counts as the second where it is absent."""

    def __str__(self) -> str:
        return f"({self.args[0]} else {self.args[1]})"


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
class Reduce(Node):
    """`op` over the stored values of its argument along `indices`. It is stored if any is."""

    indices: tuple[Index, ...]
    op: Operator = ADD

    def __str__(self) -> str:
        return f"{reduction_name(self.op)}({','.join(self.indices)}: {self.args[0]})"


@dataclass(frozen=True)
class Gather(Node):
    """An element of the dense operand that its first argument accesses, at the coordinates that
    the others compute. Outside the operand it is zero."""

    def __str__(self) -> str:
        return f"{operand_name(self.accesses[0].operand)}[{', '.join(map(str, self.args[1:]))}]"


@dataclass(frozen=True)
class Carried(Node):
    """The value so far of one variable of the `Recurrence` around it."""

    number: int

    def __str__(self) -> str:
        return f"carried{self.number}"


@dataclass(frozen=True)
class Advance(Node):
    """Where its first argument is stored, the others become the carried values. It is then true."""

    def __str__(self) -> str:
        return f"(carry {', '.join(map(str, self.args[1:]))} at {self.args[0]})"


@dataclass(frozen=True)
class Recurrence(Node):
    """A reduction with no algebra, whose value is that of the first of some variables.

    They start as the later arguments. The first, an `Advance` inside one `Reduce` for each index,
    updates them.
    """

    def __str__(self) -> str:
        return f"(from {', '.join(map(str, self.args[1:]))}: {self.args[0]})"


@dataclass(frozen=True)
class Definition:
    """The tensor whose element at `indices` is `value`.

    `links` tie indices together. `names` numbers the operands that a schedule can mention. With
    `kept`, only the largest entries along the last index are stored, as many as its extent.
    """

    indices: tuple[Index, ...]
    value: Node
    links: tuple[Link, ...] = ()
    names: tuple[tuple[str, int], ...] = ()
    kept: Index | None = None

    def __str__(self) -> str:
        value = f"largest({self.indices[-1]}: {self.value})" if self.kept else self.value
        return ", ".join([f"out({','.join(self.indices)}) = {value}", *map(str, self.links)])


def reduction_name(op: Operator) -> str:
    return "sum" if op is ADD else op.name


def operand_name(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else f"T{number}"


def access(operand: int, indices: Sequence[Index], dtype: DType) -> Access:
    return Access(dtype, (), operand, tuple(indices))


def convert(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else Convert(dtype, (node,))


def combine(op: Operator, args: Sequence[Node]) -> Node:
    """A binary operator over one or more nodes of the same type."""
    return args[0] if len(args) == 1 else Map(args[0].dtype, tuple(args), op)


def total(node: Node, indices: Sequence[Index], op: Operator = ADD) -> Node:
    return Reduce(node.dtype, (node,), tuple(indices), op) if indices else node


def renumbered(node: Node, numbers: Sequence[int]) -> Node:
    """`node` with each operand numbered by its place in `numbers`."""
    if isinstance(node, Access):
        return replace(node, operand=numbers.index(node.operand))
    return replace(node, args=tuple(renumbered(arg, numbers) for arg in node.args))


def support(
    node: Node, leaf: Callable[[Access], T], both: Callable[[T, T], T], either: Callable[[T, T], T]
) -> T:
    """Evaluates the and/or formula that bounds where `node` is stored.

    The formula is as large as the expression. Read over flags it says whether a point can be
    stored; over coordinates, where the next such point is; over densities, how many there are.
    """
    if isinstance(node, Access):
        return leaf(node)
    leads, intersects = node.leading()
    parts = [support(node.args[number], leaf, both, either) for number in leads]
    return reduce(both if intersects else either, parts)


def survives(node: Node, absent: Callable[[Access], bool]) -> bool:
    """Whether `node` can be stored at a point where the `absent` accesses are not."""
    return support(node, lambda access: not absent(access), bool.__and__, bool.__or__)
