"""What the planner is asked, with sizes rounded so that similar inputs share one plan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sparsum.formats.format import Format
from sparsum.formats.maps import Variable, extent_of
from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import PINNED, Access, Definition, Index
from sparsum.scalar.dtypes import DType
from sparsum.schedule.commands import Schedule
from sparsum.schedule.space import Space, space_of

# Smaller sparse dimensions are planned as if they were this large. Any plan is quick on a tiny
# input, and the plan for a large one has probably been compiled already.
_SMALLEST_EXTENT = 64


def rounded(size: int) -> int:
    """The largest number with as many bits."""
    return (1 << size.bit_length()) - 1


class Operand(NamedTuple):
    """`counts` has the rounded number of positions in each level of a sparse operand."""

    type: OperandType
    counts: tuple[int, ...] = ()


class Vectors(NamedTuple):
    """The target's vector registers. With `warps`, it is a GPU, whose lanes are threads: far too
    many for each to have a table or a workspace."""

    bytes: int
    masked: bool
    warps: bool = False


@dataclass(frozen=True)
class Problem:
    """`format` is the result's. `wide` asks for 64-bit positions wherever the width is open.

    Extents are rounded up to powers of two, and `ragged` has the indices whose true extents are
    not multiples of a block size, with that size. `is_step` marks a conversion within a plan.
    With a `schedule`, even an empty one, dense layouts stay as they are and no sum is split off.
    """

    definition: Definition
    operands: tuple[Operand, ...]
    extents: tuple[tuple[Index, int], ...]
    format: Format
    vectors: Vectors
    ragged: frozenset[tuple[Index, int]] = frozenset()
    wide: bool = False
    is_step: bool = False
    stages: bool = False  # Whether a result may be staged, at the risk of proving too large.
    schedule: Schedule | None = None
    exact: frozenset[Index] = frozenset()  # Those whose extents may be part of the code.

    @cached_property
    def extent(self) -> Mapping[Index, int]:
        return {PINNED: 1, **dict(self.extents)}

    @cached_property
    def entries(self) -> int:
        """The stored entries of all sparse operands."""
        return sum(operand.counts[-1] for operand in self.operands if operand.counts)

    @cached_property
    def volume(self) -> float:
        """The entries of all operands, and of the result if it is dense."""
        dense = [a.indices for a in self.definition.value.accesses if a not in self.sparse]
        dense += [self.definition.indices] * self.format.is_dense
        sizes = (math.prod(map(self.span, indices)) for indices in dense)
        return self.entries + sum(sizes) + _SMALLEST_EXTENT**2

    @cached_property
    def sparse(self) -> dict[Access, SparseType]:
        types = {a: self.operands[a.operand].type for a in self.definition.value.accesses}
        return {access: type for access, type in types.items() if isinstance(type, SparseType)}

    @cached_property
    def level_indices(self) -> dict[Access, tuple[Variable, ...]]:
        return {access: type.by_level(access.indices) for access, type in self.sparse.items()}

    @cached_property
    def sparse_indices(self) -> set[Index]:
        return {index for access in self.sparse for index in access.indices} - {PINNED}

    def space(self, loops: Sequence[Variable], result: OperandType) -> Space:
        levels = [*self.level_indices.values(), loops]
        if isinstance(result, SparseType):
            levels.append(result.by_level(self.definition.indices))
        derived = {variable for group in levels for variable in group} - self.extent.keys()
        return space_of((*self.extent, *sorted(derived, key=repr)), self.definition.links)

    def size(self, variable: Variable) -> int:
        size: int = extent_of(variable, self.extent.__getitem__)
        return size

    def span(self, variable: Variable) -> float:
        """The extent that costs are reckoned with."""

        def floored(index: Index) -> int:
            return max(self.extent[index], _SMALLEST_EXTENT if index in self.sparse_indices else 1)

        return float(extent_of(variable, floored))

    def affordable(self, variable: Variable, each: float = 1) -> bool:
        """Whether an array over this variable is in proportion to the operands."""
        return self.size(variable) * each <= min(4 * self.entries + 2**16, 2**30)

    def fanouts(self, access: Access) -> list[float]:
        """For each level of a sparse access, the distinct children of an average parent."""
        levels, counts = self.sparse[access].format.levels, self.operands[access.operand].counts
        parents, fanouts = 1.0, []
        for level, index, count in zip(levels, self.level_indices[access], counts, strict=True):
            span = self.span(index)
            fanouts.append(span if level.full else min(span, max(count / parents, 2.0)))
            parents *= fanouts[-1]
        return fanouts

    def sparse_type(self, format: Format, dtype: DType, indices: Sequence[Index]) -> SparseType:
        shape = [self.extent[index] for index in indices]
        return SparseType.fitting(format, dtype, shape, 2**62 * self.wide)

    def plain_format(self, indices: Sequence[Index], order: Sequence[int]) -> Format:
        """The format of a temporary."""
        is_short = len(indices) == 2 and self.affordable(indices[order[0]])
        return Format("csr" if is_short else "csf", order=order)

    def with_operand(self, number: int, operand: Operand) -> Problem:
        operands = (*self.operands[:number], operand, *self.operands[number + 1 :])
        return replace(self, operands=operands)
