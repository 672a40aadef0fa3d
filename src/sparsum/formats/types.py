"""What a kernel is compiled for: everything about an operand except its sizes and contents."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.level import Holds
from sparsum.formats.maps import Variable, renamed
from sparsum.formats.spelling import Layout, read_levels
from sparsum.scalar.dtypes import INT32, INT64, Array, DType

# The largest index that is stored in 32 bits when the format leaves the width open.
NARROW_LIMIT = 2**31 - 1
# The most entries that a thread holds before the result is allocated.
STAGE_LIMIT = 2**20

_numbers = count()


class PositionsOverflow(FormatError):
    """A result has too many entries for 32-bit positions, and must be computed with wider ones."""


class StageOverflow(FormatError):
    """A result is too large to be staged, and must be counted before it is computed."""


class Arrangement(Enum):
    """The order of stored entries. Every tensor that users see is canonical."""

    CANONICAL = "sorted, without duplicates"
    SORTED = "sorted, with duplicates"
    ANY = "unsorted"


@dataclass(frozen=True, eq=False)
class SparseType:
    """With `uniform`, every value is the same, and is stored once."""

    format: Format
    element: Element
    positions: DType
    coordinates: DType
    arrangement: Arrangement = Arrangement.CANONICAL
    uniform: bool = False
    # A number that no other type has. Equal types share it, unless thousands came between them.
    token: int = field(init=False, repr=False)
    _key: Hashable = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # A dtype will try to compare itself with anything, so the kind of element comes first.
        key = (self.format.key, type(self.element), *self._parts)
        token, hashed = _identify(key)
        vars(self).update(token=token, _key=key, _hash=hashed)

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self.element, self.positions, self.coordinates, self.arrangement, self.uniform

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseType) and (
            self.token == other.token or (self._hash == other._hash and self._key == other._key)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseType, (self.format, *self._parts)

    @classmethod
    def fitting(
        cls, format: Format, element: Element, shape: Sequence[int], entries: int
    ) -> SparseType:
        """The type with the format's own widths, or else the narrowest that are enough."""
        sizes = zip(format.sizes(shape), format.levels, strict=True)
        largest = max(
            (size - 1 for size, level in sizes if not level.full or level.arrays()), default=0
        )
        positions = _index_type(format.pos_width, entries)
        return cls(format, element, positions, _index_type(format.crd_width, largest))

    @property
    def dtype(self) -> DType:
        """The type of a value once it is loaded."""
        return compute_type(self.element)

    @lru_cache(4096)  # noqa: B019 (types are small)
    def transposed(self, axes: tuple[int, ...]) -> SparseType:
        return replace(self, format=self.format.transposed(axes))

    def index_type(self, holds: Holds) -> DType:
        widths = {"positions": self.positions, "coordinates": self.coordinates}
        return widths[holds] if holds in widths else np.dtype(holds)

    def arrays(self) -> dict[str, DType]:
        return {name: self.index_type(holds) for name, holds in self.format.arrays().items()}

    def by_level(self, indices: Sequence[str]) -> tuple[Variable, ...]:
        """What each level's coordinate is, when the dimensions have these indices."""
        return tuple(renamed(variable, indices) for variable in self.format.map)

    def has_runs(self, level: int) -> bool:
        """Whether neighbouring slots can hold one coordinate, and must be read as one entry."""
        if self.arrangement is Arrangement.ANY:
            return False
        if any(level in group[:-1] for group in self.format.groups):
            return True
        return self.arrangement is Arrangement.SORTED and level == len(self.format.levels) - 1

    def __str__(self) -> str:
        note = "" if self.arrangement is Arrangement.CANONICAL else f", {self.arrangement.value}"
        return f"{self.element} {self.format}{note}" + ", one value" * self.uniform


@dataclass(frozen=True)
class DenseType:
    """An array with any strides. Elements are adjacent along `unit_axis`, if there is one.

    A `stepped` vector is given as its first element and the step to each next one.
    """

    element: Element
    ndim: int
    unit_axis: int | None
    stepped: bool = False

    @property
    def dtype(self) -> DType:
        return compute_type(self.element)

    @property
    def itemsize(self) -> int:
        return (
            self.element.unit if isinstance(self.element, ElementType) else self.element
        ).itemsize

    @classmethod
    def of(cls, array: Array) -> DenseType:
        # An axis of one element has no stride to speak of, so it is the last choice.
        axes = sorted(range(array.ndim), key=lambda axis: (array.shape[axis] <= 1, -axis))
        adjacent = (a for a in axes if array.strides[a] == array.itemsize or array.shape[a] <= 1)
        return cls(as_element(array.dtype), array.ndim, next(adjacent, None))

    def __str__(self) -> str:
        return f"{self.element} {'stepped' if self.stepped else 'dense'}"


OperandType: TypeAlias = SparseType | DenseType


@lru_cache(4096)
def list_type(dtype: DType, coordinates: DType, map: tuple[Variable, ...]) -> SparseType:
    """The type of a plain list of entries, in any order and with duplicates."""
    levels = read_levels(["compressed(nonunique)", *["singleton(nonunique)"] * (len(map) - 1)])
    return SparseType(Format(Layout(levels, map)), dtype, INT64, coordinates, Arrangement.ANY)


@lru_cache(4096)
def _identify(key: Hashable) -> tuple[int, int]:
    return next(_numbers), hash(key)


def _index_type(fixed_bits: int | None, largest: int) -> DType:
    if fixed_bits is not None:
        return np.dtype(f"uint{fixed_bits}")
    return INT32 if largest <= NARROW_LIMIT else INT64
