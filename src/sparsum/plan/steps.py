"""A plan: kernels to run one after another."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import Index
from sparsum.schedule.nest import Nest, Sort


@dataclass(frozen=True)
class Relayout:
    """Copies a dense operand so that its elements are adjacent along `axis`."""

    axis: int

    def __str__(self) -> str:
        return f"out = A, copied to be contiguous along axis {self.axis}"


@dataclass(frozen=True)
class Settle:
    """Sorts the entries of a temporary under each parent, and if some repeat, calls `merge`."""

    source: SparseType
    merge: Nest

    @property
    def result(self) -> OperandType:
        return self.merge.result

    def __str__(self) -> str:
        return f"out = A, sorted under each parent; if it has duplicates,\n{self.merge}"


class Step(NamedTuple):
    """Runs a job on some of the operands. What it gives replaces the first of them.

    `renames` gives, for each index of the job that the definition lacks, one of equal extent.
    """

    job: Nest | Sort | Settle | Relayout
    operands: tuple[int, ...]
    renames: tuple[tuple[Index, Index], ...] = ()


# The result of the last step is the result of the plan.
Plan: TypeAlias = tuple[Step, ...]
