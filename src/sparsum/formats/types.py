"""What a kernel is compiled for: everything about an operand except its sizes and contents."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from itertools import count
from typing import Any, TypeAlias, TypeVar

import numpy as np

from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.level import Holds
from sparsum.scalar.dtypes import INT32, INT64, Array, DType

T = TypeVar("T")

# The largest index that is stored in 32 bits when the format leaves the width open.
NARROW_LIMIT = 2**31 - 1

_tokens: dict[Hashable, int] = {}
_numbers = count()


class PositionsOverflow(FormatError):
    """A result has too many entries for 32-bit positions, and must be computed with wider ones."""


class Arrangement(Enum):
    """The order of stored entries. Every tensor that users see is canonical."""

    CANONICAL = "sorted, without duplicates"
    SORTED = "sorted, with duplicates"
    ANY = "unsorted"


@dataclass(frozen=True)
class SparseType:
    format: Format
    dtype: DType
    positions: DType
    coordinates: DType
    arrangement: Arrangement = Arrangement.CANONICAL
    # A number that equal types share, which is far quicker to hash than they are.
    token: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        key = (self.format.key, self.dtype, self.positions, self.coordinates, self.arrangement)
        object.__setattr__(self, "token", _tokens.setdefault(key, next(_numbers)))

    def __hash__(self) -> int:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseType, (
            self.format,
            self.dtype,
            self.positions,
            self.coordinates,
            self.arrangement,
        )

    @classmethod
    def fitting(
        cls, format: Format, dtype: DType, shape: Sequence[int], entries: int
    ) -> SparseType:
        """The type with the format's own widths, or else the narrowest that are enough."""
        listed = [
            shape[d] for d, level in zip(format.order, format.levels, strict=True) if not level.full
        ]
        positions = _index_type(format.pos_width, entries)
        return cls(format, dtype, positions, _index_type(format.crd_width, max(listed, default=0)))

    @cache  # noqa: B019 (types are never freed anyway)
    def transposed(self, axes: tuple[int, ...]) -> SparseType:
        return replace(self, format=self.format.transposed(axes))

    def index_type(self, holds: Holds) -> DType:
        return self.positions if holds == "positions" else self.coordinates

    def arrays(self) -> dict[str, DType]:
        return {name: self.index_type(holds) for name, holds in self.format.arrays().items()}

    def by_level(self, by_dimension: Sequence[T]) -> tuple[T, ...]:
        return tuple(by_dimension[dimension] for dimension in self.format.order)

    def has_runs(self, level: int) -> bool:
        """Whether neighbouring slots can hold one coordinate, and must be read as one entry."""
        if self.arrangement is Arrangement.ANY:
            return False
        if any(level in group[:-1] for group in self.format.groups):
            return True
        return self.arrangement is Arrangement.SORTED and level == len(self.format.levels) - 1

    def __str__(self) -> str:
        note = "" if self.arrangement is Arrangement.CANONICAL else f", {self.arrangement.value}"
        return f"{self.dtype} {self.format}{note}"


@dataclass(frozen=True)
class DenseType:
    """An array with any strides. Elements are adjacent along `unit_axis`, if there is one."""

    dtype: DType
    ndim: int
    unit_axis: int | None

    @classmethod
    def of(cls, array: Array) -> DenseType:
        # An axis of one element has no stride to speak of, so it is the last choice.
        axes = sorted(range(array.ndim), key=lambda axis: (array.shape[axis] <= 1, -axis))
        adjacent = (a for a in axes if array.strides[a] == array.itemsize or array.shape[a] <= 1)
        return cls(array.dtype, array.ndim, next(adjacent, None))

    def __str__(self) -> str:
        return f"{self.dtype} dense"


OperandType: TypeAlias = SparseType | DenseType


@cache
def list_type(dtype: DType, coordinates: DType, order: tuple[int, ...]) -> SparseType:
    """The type of a plain list of entries, in any order and with duplicates."""
    levels = ["compressed(nonunique)", *["singleton(nonunique)"] * (len(order) - 1)]
    return SparseType(Format(levels, order=order), dtype, INT64, coordinates, Arrangement.ANY)


def _index_type(fixed_bits: int | None, largest: int) -> DType:
    if fixed_bits is not None:
        return np.dtype(f"uint{fixed_bits}")
    return INT32 if largest <= NARROW_LIMIT else INT64
