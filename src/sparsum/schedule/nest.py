"""Loop nests over index variables, and the other kinds of kernel that a plan can hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TypeAlias

from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import PINNED, Access, Index, Node, operand_name


@dataclass(frozen=True)
class Loop:
    """Visits, in rising order, the values of `index` at which its body can be stored."""

    index: Index
    lanes: int = 1

    def __str__(self) -> str:
        return self.index + f" in {self.lanes} lanes" * (self.lanes > 1)


@dataclass(frozen=True)
class Fold(Node):
    """A sum over one loop, kept in a register."""

    loop: Loop

    def __str__(self) -> str:
        return f"sum({self.loop}: {self.args[0]})"


class Write(Enum):
    """How values reach the result."""

    OVERWRITE = "dense, each element once"
    UPDATE = "dense, over zeros"
    SHARE = "on the pattern of an operand"
    APPEND = "in order"
    UNION = "in order, counted by marking each operand's coordinates"
    SCATTER = "scattered to parents, in order under each"
    DENSE_WORKSPACE = "through a dense workspace"
    LIST_WORKSPACE = "through a sorted list"


@dataclass(frozen=True)
class Nest:
    """`result[indices] += value` inside `loops`, of which the first is split among threads.

    Any loop order is legal. A level whose index is bound before the levels above it are is
    searched when its turn comes, so order affects only speed.

    `tables` names levels that are looked up rather than merged: each parent's children are first
    scattered into an array indexed by coordinate. `leader` is the operand by whose entries the
    threads' shares are balanced. `prefetched` are dense operands to fetch ahead of their use.
    """

    operands: tuple[OperandType, ...]
    result: OperandType
    indices: tuple[Index, ...]
    loops: tuple[Loop, ...]
    value: Node
    write: Write
    tables: tuple[tuple[Access, int], ...] = ()
    leader: Access | None = None
    prefetched: tuple[Access, ...] = ()

    @cached_property
    def all_indices(self) -> tuple[Index, ...]:
        """The indices whose extents the kernel is given, in that order."""
        mentioned = (index for access in self.value.accesses for index in access.indices)
        return tuple(dict.fromkeys((*self.indices, *mentioned)))

    @cached_property
    def sparse(self) -> dict[Access, SparseType]:
        types = {access: self.operands[access.operand] for access in self.value.accesses}
        return {access: type for access, type in types.items() if isinstance(type, SparseType)}

    @cached_property
    def level_indices(self) -> dict[Access, tuple[Index, ...]]:
        return {access: type.by_level(access.indices) for access, type in self.sparse.items()}

    @property
    def accumulates(self) -> bool:
        """Whether one element of the result can be reached more than once."""
        return any(loop.index not in self.indices for loop in self.loops)

    @property
    def assembles(self) -> bool:
        """Whether the result gets index arrays of its own."""
        return isinstance(self.result, SparseType) and self.write is not Write.SHARE

    @cached_property
    def in_order(self) -> int:
        """How many of a sparse result's levels are also the outermost loops."""
        assert isinstance(self.result, SparseType)
        pairs = zip(self.result.by_level(self.indices), self.loops, strict=False)
        return next((n for n, (a, b) in enumerate(pairs) if a != b.index), len(self.indices))

    def depth(self, access: Access, bound: Collection[Index]) -> int:
        """How many levels of a sparse access can be descended once these indices are bound."""
        indices = self.level_indices[access]
        waiting = (n for n, index in enumerate(indices) if index != PINNED and index not in bound)
        return next(waiting, len(indices))

    def merged(self, index: Index, node: Node, bound: Collection[Index]) -> dict[Access, int]:
        """The levels of `node`'s operands that a loop over `index` steps through."""
        depths = {a: self.depth(a, bound) for a in node.accesses if a in self.sparse}
        return {
            access: depth
            for access, depth in depths.items()
            if self.level_indices[access][depth : depth + 1] == (index,)
            and not self.sparse[access].format.levels[depth].full
            and (access, depth) not in self.tables
        }

    def sites(self) -> Iterator[tuple[Loop, Node, tuple[Index, ...]]]:
        """Each loop, outermost first, with what it computes and the indices bound around it."""
        bound: tuple[Index, ...] = ()
        for loop in self.loops:
            yield loop, self.value, bound
            bound += (loop.index,)
        yield from _fold_sites(self.value, bound)

    def __str__(self) -> str:
        used = sorted({access.operand for access in self.value.accesses})
        lines = [f"{operand_name(number)}: {self.operands[number]}" for number in used]
        lines.append(f"out: {self.result}, written {self.write.value}")
        for access, level in self.tables:
            lines.append(f"look up {self.level_indices[access][level]} of {access} in a table")
        lines += [f"prefetch {access}" for access in self.prefetched]
        for depth, loop in enumerate(self.loops):
            balance = f", threads balanced by {self.leader}" if self.leader and not depth else ""
            lines.append(f"{'  ' * depth}for {loop}{balance}:")
        target = f"out({','.join(self.indices)}) {'+' * self.accumulates}="
        return "\n".join([*lines, f"{'  ' * len(self.loops)}{target} {self.value}"])


def _fold_sites(
    node: Node, bound: tuple[Index, ...]
) -> Iterator[tuple[Loop, Node, tuple[Index, ...]]]:
    if isinstance(node, Fold):
        yield node.loop, node.args[0], bound
        bound += (node.loop.index,)
    for arg in node.args:
        yield from _fold_sites(arg, bound)


@dataclass(frozen=True)
class Sort:
    """Sorts a list of entries, keeping duplicates in the order in which they came."""

    source: SparseType
    result: SparseType

    def __str__(self) -> str:
        return f"A: {self.source}\nout: {self.result}\nout = sort(A)"


@dataclass(frozen=True)
class Validate:
    """Checks buffers from outside, reading nothing out of bounds."""

    source: SparseType


@dataclass(frozen=True)
class FindDuplicates:
    """Tells whether sorted entries are already canonical."""

    source: SparseType


Job: TypeAlias = Nest | Sort | Validate | FindDuplicates
