"""What the planner is asked, with sizes rounded so that similar inputs share one plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sparsum.formats.format import Format
from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import PINNED, Access, Definition, Index
from sparsum.scalar.dtypes import DType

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
    """The target's vector registers."""

    bytes: int
    masked: bool


@dataclass(frozen=True)
class Problem:
    """`format` is the result's. `wide` asks for 64-bit positions wherever the width is open.

    Extents are rounded up to powers of two.
    """

    definition: Definition
    operands: tuple[Operand, ...]
    extents: tuple[tuple[Index, int], ...]
    format: Format
    vectors: Vectors
    wide: bool = False

    @cached_property
    def extent(self) -> Mapping[Index, int]:
        return dict(self.extents)

    @cached_property
    def entries(self) -> int:
        """The stored entries of all sparse operands."""
        return sum(operand.counts[-1] for operand in self.operands if operand.counts)

    @cached_property
    def sparse_indices(self) -> set[Index]:
        accesses = self.definition.value.accesses
        return {index for a in accesses if self.operands[a.operand].counts for index in a.indices}

    def span(self, index: Index) -> float:
        """The extent that costs are reckoned with."""
        stretches = index != PINNED and index in self.sparse_indices
        return max(self.extent[index], _SMALLEST_EXTENT if stretches else 1)

    def affordable(self, index: Index) -> bool:
        """Whether an array over this index is in proportion to the operands."""
        return self.extent[index] <= min(4 * self.entries + 2**16, 2**30)

    def fanouts(self, access: Access) -> list[float]:
        """For each level of a sparse access, the distinct children of an average parent."""
        type, counts = self.operands[access.operand]
        assert isinstance(type, SparseType)
        parents, fanouts = 1.0, []
        for level, index, count in zip(
            type.format.levels, type.by_level(access.indices), counts, strict=True
        ):
            span = self.span(index)
            fanouts.append(span if level.full else min(span, max(count / parents, 2.0)))
            parents *= fanouts[-1]
        return fanouts

    def sparse_type(self, format: Format, dtype: DType, indices: Sequence[Index]) -> SparseType:
        largest = [self.extent[index] - 1 for index in indices]
        return SparseType.fitting(format, dtype, largest, 2**62 * self.wide)

    def with_operand(self, number: int, operand: Operand) -> Problem:
        operands = (*self.operands[:number], operand, *self.operands[number + 1 :])
        return replace(self, operands=operands)
