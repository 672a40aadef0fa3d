"""Loop nests over index variables, and the other kinds of kernel that a plan can hold."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

from sparsum.elements.element import Element
from sparsum.formats.level import Level
from sparsum.formats.maps import Digit, Link, Variable, dimensions_of
from sparsum.formats.traits import Traits
from sparsum.formats.types import Arrangement, OperandType, SparseType
from sparsum.graph.nodes import Access, Index, Node, operand_name, reduction_name, survives
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import ADD, Operator
from sparsum.schedule.space import Space, is_tile_of


@dataclass(frozen=True)
class Loop:
    """Visits the values of `index` at which its body can be stored.

    The index may be a digit or a difference of the definition's indices.
    """

    index: Variable
    lanes: int = 1
    unroll: int = 1
    least: int = 0  # With fewer iterations than this, it does without its lanes.

    def __str__(self) -> str:
        return (
            f"{self.index}"
            + f" in {self.lanes} lanes" * (self.lanes > 1)
            + f" from {self.least} entries" * (self.lanes > 1 and self.least > 0)
            + f" unrolled {self.unroll} times" * (self.unroll > 1)
        )


@dataclass(frozen=True)
class Fold(Node):
    """A reduction over one loop, kept in a register."""

    loop: Loop
    op: Operator = ADD

    def __str__(self) -> str:
        return f"{reduction_name(self.op)}({self.loop}: {self.args[0]})"


Site: TypeAlias = tuple[Loop, Node, tuple[Variable, ...]]


class Write(Enum):
    """How values reach the result."""

    OVERWRITE = "dense, each element once"
    UPDATE = "dense, over zeros"
    SHARE = "on the pattern of an operand"
    APPEND = "in order"
    UNION = "in order, counted by marking each operand's coordinates"
    SCATTER = "scattered to parents, in order under each"
    DENSE_WORKSPACE = "through a dense workspace"
    FLAGGED_WORKSPACE = "through a dense workspace with flags"
    BOX_WORKSPACE = "through a dense workspace over several indices"
    LIST_WORKSPACE = "through a sorted list"


@dataclass(frozen=True)
class Nest:
    """`result[indices] op= value` inside `loops`, of which the first is split among threads.

    A level whose index is bound before the levels above it are is searched when its turn comes,
    so for most levels any loop order is legal, and affects only speed.

    `lookups` names levels that no loop steps through. One that cannot `locate` has each parent's
    children scattered into a table first. `ragged` has the indices, with block sizes, whose last
    block is partial. `leader` is the operand by whose entries the threads' shares are balanced.
    `prefetched` are operands to fetch ahead of their use. A `staged` result's entries are
    kept as they are counted, so that they need not be computed again. A `distant` one is scattered
    over more memory than the cache holds, so its places are fetched ahead too. So are the
    entries of `streamed` operands, which are large and read in order. Entries that are taken
    `one_by_one` are not first grouped into runs with the same leading coordinates.
    """

    operands: tuple[OperandType, ...]
    result: OperandType
    indices: tuple[Index, ...]
    loops: tuple[Loop, ...]
    value: Node
    write: Write
    space: Space = field(compare=False)
    ragged: frozenset[tuple[Index, int]] = frozenset()
    op: Operator = ADD
    lookups: tuple[tuple[Access, int], ...] = ()
    leader: Access | None = None
    prefetched: tuple[Access, ...] = ()
    links: tuple[Link, ...] = ()
    fixed: tuple[tuple[Index, int], ...] = ()  # Extents that are part of the code.
    staged: bool = False
    distant: bool = False
    streamed: tuple[Access, ...] = ()
    one_by_one: bool = False
    kept: Index | None = None  # As in a definition.
    share: int | None = None  # The work in each part, if a schedule says.

    @cached_property
    def all_indices(self) -> tuple[Index, ...]:
        """The indices whose extents the kernel is given, in that order."""
        mentioned = (index for access in self.value.accesses for index in access.indices)
        looped = (index for loop, _, _ in self.sites for index in dimensions_of(loop.index))
        linked = (index for link in self.links for index in (*link.members, link.offset))
        kept = [self.kept] if self.kept else []
        return tuple(dict.fromkeys((*self.indices, *mentioned, *looped, *linked, *kept)))

    @cached_property
    def sparse(self) -> dict[Access, SparseType]:
        types = {access: self.operands[access.operand] for access in self.value.accesses}
        return {access: type for access, type in types.items() if isinstance(type, SparseType)}

    @cached_property
    def level_indices(self) -> dict[Access, tuple[Variable, ...]]:
        return {access: type.by_level(access.indices) for access, type in self.sparse.items()}

    @property
    def result_levels(self) -> tuple[Variable, ...]:
        assert isinstance(self.result, SparseType)
        return self.result.by_level(self.indices)

    def level(self, access: Access, number: int) -> Level:
        return self.sparse[access].format.levels[number]

    def traits(self, access: Access, number: int) -> Traits:
        return self.sparse[access].format.traits[number]

    def has_runs(self, access: Access, number: int) -> bool:
        return self.sparse[access].has_runs(number) and not self.one_by_one

    @property
    def tables(self) -> list[tuple[Access, int]]:
        return [key for key in self.lookups if not self.traits(*key).locates]

    @cached_property
    def order(self) -> tuple[Variable, ...]:
        """The indices of the outer loops."""
        return tuple(loop.index for loop in self.loops)

    @property
    def accumulates(self) -> bool:
        """Whether one element of the result can be reached more than once."""
        if self.one_by_one and len(self.loops) < max(map(len, self.level_indices.values())):
            return True
        return not self.space.known(self.indices).issuperset(self.order)

    @property
    def identity(self) -> Any:
        """What an element of the result is before any value reaches it."""
        return self.op.identity_in(self.value.dtype)

    @property
    def assembles(self) -> bool:
        """Whether the result gets index arrays of its own."""
        return isinstance(self.result, SparseType) and self.write is not Write.SHARE

    @cached_property
    def unordered(self) -> set[Variable]:
        """The indices of outer loops that do not visit their coordinates in rising order."""
        return {
            index
            for depth, index in enumerate(self.order)
            for key in self.merged(index, self.value, self.order[:depth]).items()
            if not self.level(*key).ordered
        }

    @cached_property
    def entered(self) -> dict[Variable, Variable]:
        """The first levels of a sparse result that the outermost loops visit in order, each by
        the index of the loop that completes it."""
        unsorted = any(type.arrangement is Arrangement.ANY for type in self.sparse.values())
        if unsorted or not isinstance(self.result, SparseType):
            return {}
        entered, done, levels = {}, 0, self.result.format.levels
        for number, index in enumerate(self.result_levels):
            count = self.space.rises(index, self.order[done:], self.order[:done])
            any_order_will_do = all(level.full for level in levels[: number + 1])
            if not count or (
                self.unordered & {*self.order[done : done + count]} and not any_order_will_do
            ):
                break
            done += count
            entered[self.order[done - 1]] = index
        return entered

    def depth(self, access: Access, bound: Collection[Variable]) -> int:
        """How many levels of a sparse access can be descended once these indices are bound."""
        return self.space.depth(self.level_indices[access], bound)

    def merged(self, index: Variable, node: Node, bound: Collection[Variable]) -> dict[Access, int]:
        """The levels of `node`'s operands that a loop over `index` steps through."""
        levels = self.level_indices
        depths = {a: self.depth(a, bound) for a in node.accesses if index in levels.get(a, ())}
        return {
            access: depth
            for access, depth in depths.items()
            if self.level_indices[access][depth : depth + 1] == (index,)
            and not (self.level(access, depth).full and self.level(access, depth).ordered)
            and (access, depth) not in self.lookups
        }

    def driver(self, index: Variable, node: Node, bound: Collection[Variable]) -> Access | None:
        """The operand whose coordinates are exactly what the loop must visit, if there is one."""
        merged = list(self.merged(index, node, bound))
        return merged[0] if len(merged) == 1 and not survives(node, merged[0].__eq__) else None

    def tile_around(self, index: Variable, bound: Collection[Variable]) -> Digit | None:
        """The innermost bound tile that confines a loop over `index`, or over finer tiles."""
        whole, unit = (index.of, index.divisor) if isinstance(index, Digit) else (index, 0)
        if isinstance(index, Digit) and index.modulus:
            return None
        tiles = (
            t for t in bound if isinstance(t, Digit) and is_tile_of(t, whole) and t.divisor > unit
        )
        return min(tiles, key=lambda tile: tile.divisor, default=None)

    def is_tile(self, index: Variable) -> bool:
        return any(is_tile_of(index, loop.index) for loop, _, _ in self.sites)

    @cached_property
    def sites(self) -> list[Site]:
        """Each loop, outermost first, with what it computes and the indices bound around it."""
        outer = ((loop, self.value, self.order[:n]) for n, loop in enumerate(self.loops))
        return [*outer, *_fold_sites(self.value, self.order)]

    def __str__(self) -> str:
        used = sorted({access.operand for access in self.value.accesses})
        lines = [f"{operand_name(number)}: {self.operands[number]}" for number in used]
        lines.append(f"out: {self.result}, written {self.write.value}" + ", staged" * self.staged)
        lines += [f"keep the largest along {self.indices[-1]}"] if self.kept else []
        lines += ["take entries one by one"] if self.one_by_one else []
        for access, level in self.lookups:
            how = " in a table" * ((access, level) in self.tables)
            lines.append(f"look up {self.level_indices[access][level]} of {access}{how}")
        lines += [
            f"prefetch {name}"
            for name in (*self.prefetched, *self.streamed, *["out"] * self.distant)
        ]
        for depth, loop in enumerate(self.loops):
            balance = f", threads balanced by {self.leader}" if self.leader and not depth else ""
            lines.append(f"{'  ' * depth}for {loop}{balance}:")
        target = (
            f"out({','.join(self.indices)}) {(self.op.symbol or self.op.name) * self.accumulates}="
        )
        return "\n".join([*lines, f"{'  ' * len(self.loops)}{target} {self.value}"])


def _fold_sites(node: Node, bound: tuple[Variable, ...]) -> Iterator[Site]:
    if isinstance(node, Fold):
        yield node.loop, node.args[0], bound
        bound += (node.loop.index,)
    for arg in node.args:
        yield from _fold_sites(arg, bound)


@dataclass(frozen=True)
class Sort:
    """Sorts a list of entries, keeping duplicates in the order in which they came.

    For a result that is not sorted, it only groups them by their first coordinate's leading bits.
    """

    source: SparseType
    result: SparseType

    def __str__(self) -> str:
        return f"A: {self.source}\nout: {self.result}\nout = sort(A)"


@dataclass(frozen=True)
class Validate:
    """Checks buffers from outside, reading nothing out of bounds."""

    source: SparseType


@dataclass(frozen=True)
class SortFibers:
    """Sorts the last level's entries under each parent, in place, and counts the duplicates."""

    source: SparseType


@dataclass(frozen=True)
class Recode:
    """Converts a buffer of values from one element type to another."""

    source: Element
    target: Element


@dataclass(frozen=True)
class CopyRuns:
    """Copies runs of entries between two lists, each with a buffer of each of these types."""

    positions: DType
    columns: tuple[DType, ...]


Job: TypeAlias = Nest | Sort | Validate | SortFibers | Recode | CopyRuns
