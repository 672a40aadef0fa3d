"""Storage as MLIR lays it out, which differs from Sparsum's in three ways.

Each batch has buffers of its own, in a row of each array. A structured level lists plain
coordinates. And a loose level's positions have one more at the end.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from sparsum.eager import buffers as buffers_of
from sparsum.eager import dispatch, importing, operations, values
from sparsum.eager.buffers import read_only
from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.level import Level
from sparsum.formats.levels.compressed import Compressed
from sparsum.formats.levels.dense import Batch, Dense
from sparsum.formats.levels.interleaved import (
    InterleavedHead,
    InterleavedTail,
    Interleaving,
    LooseInterleavedHead,
)
from sparsum.formats.levels.loose import LooseCompressed
from sparsum.formats.levels.singleton import Singleton
from sparsum.formats.levels.structured import Structured
from sparsum.formats.maps import Digit, Variable, dimensions_of
from sparsum.formats.spelling import Layout
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INDEX, Array

F = TypeVar("F", bound=Callable[..., Any])

# Subclasses are left out, since a user's may read its arrays in another way.
_WALKABLE = (
    Dense,
    Batch,
    Compressed,
    LooseCompressed,
    Singleton,
    InterleavedHead,
    LooseInterleavedHead,
    InterleavedTail,
)


class Field(NamedTuple):
    level: int
    name: str  # "positions" or "coordinates", or else a user's name for it.
    array: Array


def remembered(query: F) -> F:
    """Keeps the answers for a `Storage` for as long as it lives."""
    answers: WeakKeyDictionary[Storage, dict[Hashable, Any]] = WeakKeyDictionary()

    @wraps(query)
    def ask(tensor: Result, *options: Hashable) -> Any:
        known = answers.setdefault(tensor, {}) if isinstance(tensor, Storage) else {}
        if options not in known:
            known[options] = query(tensor, *options)
        return known[options]

    return cast(F, ask)


def is_standard(format: Format) -> bool:
    return all(type(level) in (*_WALKABLE, Structured) for level in format.levels)


def to_levels(map: Sequence[Variable], indices: Sequence[Any]) -> list[Any]:
    """Level coordinates for those of the dimensions, which may be numbers, arrays or traced."""
    return [_digit(variable, indices[dimensions_of(variable)[0]]) for variable in map]


def _digit(digit: Variable, index: Any) -> Any:
    if not isinstance(digit, Digit):
        return index
    return index // digit.divisor % digit.modulus if digit.modulus else index // digit.divisor


def to_dimensions(map: Sequence[Variable], coordinates: Sequence[Any]) -> list[Any]:
    indices: dict[int, Any] = {}
    for variable, coordinate in zip(map, coordinates, strict=True):
        (dimension,) = dimensions_of(variable)
        step = variable.divisor if isinstance(variable, Digit) else 1
        indices[dimension] = indices.get(dimension, 0) + coordinate * step
    return [indices[dimension] for dimension in sorted(indices)]


def _width(level: Level, size: int) -> int:
    """The children of each parent, in a level without positions."""
    if isinstance(level, Structured):
        return level.n
    return size if level.full else 1


def _columns(level: Level) -> int:
    return level.columns if isinstance(level, Interleaving) else 1


def batch_shape(format: Format, shape: Sequence[int]) -> tuple[int, ...]:
    leading = takewhile(lambda level: isinstance(level, Batch), format.levels)
    return tuple(size for _, size in zip(leading, format.sizes(shape), strict=False))


def empty(format: Format, element: Element, shape: tuple[int, ...]) -> Result:
    """A tensor of a standard format with no entries, for which no kernel is worth compiling."""
    dtype = compute_type(element)
    type, arrays, counts = SparseType.fitting(format, dtype, shape, 0), list[Array](), [1]
    for level, size in zip(format.levels, format.sizes(shape), strict=True):
        parents, holds = counts[-1], level.arrays()
        counts.append(0 if "positions" in holds else parents * _width(level, size))
        positions = 2 * parents if isinstance(level, LooseCompressed) else parents + 1
        for name, kind in holds.items():
            length = positions if name == "positions" else counts[-1]
            arrays.append(memory.allocate((length,), type.index_type(kind), True, "a tensor"))
    if counts[-1] and any(isinstance(level, Singleton) for level in format.levels):
        raise FormatError("a singleton level holds exactly one entry under each parent")
    zeros = memory.allocate((counts[-1],), dtype, True, "a tensor")
    return values.recode(Storage(type, shape, arrays, zeros, counts[1:]), element)


# From storage to MLIR's buffers


def _values(tensor: Result, format: Format) -> Array:
    if not isinstance(tensor, Storage):
        return tensor.transpose(format.order).ravel()
    stored, element = tensor.values, tensor.type.element
    if isinstance(element, ElementType):
        stored = values.decode(stored, element, tensor.counts[-1]).astype(tensor.dtype)
    return stored


def _whole(tensor: Result, format: Format) -> list[Field]:
    """The fields of all batches together."""
    arrays, listed = iter(getattr(tensor, "arrays", ())), _values(tensor, format)
    fields = []
    for number, level in enumerate(format.levels):
        if isinstance(level, Structured):  # An unused slot shows as a zero at coordinate 0.
            marks = next(arrays)
            fields.append(Field(number, "coordinates", np.maximum(marks, 1) - 1))
            if number + 1 == len(format.levels):
                listed = np.where(marks, listed, listed.dtype.type(0))
        else:
            fields += [Field(number, name, next(arrays)) for name in level.arrays()]
    return [*fields, Field(len(format.levels), "values", listed)]


def _cut(format: Format, shape: Sequence[int], arrays: Sequence[Array], batch: int) -> list[Array]:
    """What one batch reaches of each array, with its positions counted from zero."""
    rest, cuts = iter(arrays), list[Array]()

    def part(name: str, start: int, stop: int) -> Array:
        array = next(rest)
        if not start <= stop <= len(array):
            raise FormatError(
                f"invalid buffers: the entries need {name} {start} to {stop}, of {len(array)}"
            )
        return array[start:stop]

    low, high = batch, batch + 1
    for level, size in zip(format.levels, format.sizes(shape), strict=True):
        if isinstance(level, LooseCompressed):
            cuts.append(ends := part("positions", 2 * low, 2 * high))
            low, high = (int(ends.min()), int(ends.max())) if len(ends) else (0, 0)
        elif isinstance(level, Compressed):
            cuts.append(ends := part("positions", low, high + 1))
            low, high = int(ends[0]), int(ends[-1])
        elif not isinstance(level, Batch):
            low, high = low * _width(level, size), high * _width(level, size)
        if low and "positions" in level.arrays():
            cuts[-1] = cuts[-1].astype(INDEX) - low
        if level.arrays():
            cuts.append(part("coordinates", low * _columns(level), high * _columns(level)))
    return [*cuts, part("values", low, high)]


@remembered
def fields(tensor: Result, format: Format) -> list[Field]:
    """The index arrays, and then the values. Batches that hold less than others are padded."""
    whole, batches = _whole(tensor, format), batch_shape(format, tensor.shape)
    if not batches or not is_standard(format):
        return whole
    arrays = [field.array for field in whole]
    cuts = [_cut(format, tensor.shape, arrays, batch) for batch in range(math.prod(batches))]
    for number, field in enumerate(whole):
        longest = max((len(cut[number]) for cut in cuts), default=0)
        stacked = memory.allocate((len(cuts), longest), field.array.dtype, True, "the batches")
        for row, cut in zip(stacked, cuts, strict=True):
            row[: len(cut[number])] = cut[number]
        whole[number] = field._replace(array=stacked.reshape(*batches, longest))
    return whole


def _column(format: Format, listed: Sequence[Field], number: int, name: str) -> Array | None:
    """A level's array, which for the coordinates of interleaved levels is a strided view."""
    head = number
    while name == "coordinates" and isinstance(format.levels[head], InterleavedTail):
        head -= 1
    step = _columns(format.levels[head]) if name == "coordinates" else 1
    found = (f.array[..., number - head :: step] for f in listed if f[:2] == (head, name))
    return next(found, None)


@remembered
def query(tensor: Result, format: Format, level: int, name: str, dtype: Any) -> Array:
    """A read-only array for a memref. `name` is that of the operation that asks for it."""
    listed = fields(tensor, format)
    if name == "values":
        array = np.ascontiguousarray(listed[-1].array)  # Equal values may be stored once.
    elif name == "coordinates_buffer":
        head = next(n for n, level in enumerate(format.levels) if level.nonunique)
        columns = [query(tensor, format, n, "coordinates", dtype) for n in range(head, level)]
        array = np.stack(columns, -1).reshape(*columns[0].shape[:-1], -1)
    elif (array := _column(format, listed, level, name)) is None:  # type: ignore[assignment]
        array = np.zeros((*batch_shape(format, tensor.shape), 0), dtype)
    elif name == "positions":
        array = _shown_positions(format.levels[level], array)
    return read_only(values.cast(array, dtype))


def printed(tensor: Result, format: Format) -> list[Field]:
    """The fields, without the unused slots of a structured level, which MLIR never lists."""
    listed = list(fields(tensor, format))
    for number, (level, name, array) in enumerate(listed):
        if name == "positions":
            listed[number] = Field(level, name, _shown_positions(format.levels[level], array))
    if isinstance(format.levels[-1], Structured) and listed[-1].array.ndim == 1:
        assert isinstance(tensor, Storage)
        listed[-2:] = [f._replace(array=f.array[tensor.arrays[-1] > 0]) for f in listed[-2:]]
    return listed


def _shown_positions(level: Level, positions: Array) -> Array:
    if not isinstance(level, LooseCompressed):
        return positions
    return np.concatenate([positions, positions.max(-1, keepdims=True, initial=0)], -1)


# From MLIR's buffers to storage


def assemble(
    format: Format, element: Element, shape: tuple[int, ...], buffers: Sequence[Array]
) -> Result:
    """Buffers may be longer than the positions reach. What they do reach is checked."""
    *indices, listed = buffers
    arrays = [array.view(f"u{array.itemsize}") for array in indices]
    arrays.append(values.rounded(listed, element))
    if len(indices) != len(format.arrays()):
        raise FormatError(f"{format} takes {len(format.arrays())} buffers before its values")
    arrays = _joined(format, shape, arrays) if is_standard(format) else [a.ravel() for a in arrays]
    for number, name in enumerate(format.arrays()):
        if name.startswith("marks") and is_standard(format):
            arrays[number] = np.minimum(arrays[number], 254) + 1
    *indices, listed = arrays
    if format.is_dense:
        return buffers_of.build(format, shape, [listed], element)
    built = importing.from_arrays(format, shape, indices, listed, copy=True, spare=len(listed))
    return values.recode(built, element)


def _joined(format: Format, shape: tuple[int, ...], arrays: Sequence[Array]) -> list[Array]:
    """The buffers of all batches, one after another."""
    if not (batches := batch_shape(format, shape)):
        return _cut(format, shape, [array.ravel() for array in arrays], 0)
    if any(array.shape[: len(batches)] != batches for array in arrays):
        raise FormatError(f"invalid buffers: each must begin with the batch shape {batches}")
    cuts = [_cut(format, shape, [a[at].ravel() for a in arrays], 0) for at in np.ndindex(*batches)]
    owners = [(level, name) for level in format.levels for name in level.arrays()]
    joined = []
    for number, array in enumerate(arrays):
        parts = [cut[number] for cut in cuts]
        if number < len(owners) and owners[number][1] == "positions":
            parts = _continued(parts, isinstance(owners[number][0], LooseCompressed))
        joined.append(np.concatenate(parts) if parts else array.ravel())
    return joined


def _continued(batches: Sequence[Array], loose: bool) -> list[Array]:
    """The positions of each batch, counted on from where those of the one before end."""
    starts = np.cumsum([0, *(int(positions.max(initial=0)) for positions in batches)])
    moved = [positions.astype(INDEX) + n for positions, n in zip(batches, starts, strict=False)]
    # In a compressed level, the end of one batch is also the start of the next.
    return moved if loose else [np.zeros(1, INDEX), *(positions[1:] for positions in moved)]


# Levels for loops to walk


class PlainLevel(NamedTuple):
    """A level as plain arrays. Without `starts` and `stops`, each parent has `width` children.
    Without `coordinates`, those count from zero."""

    width: int
    starts: Array | None
    stops: Array | None
    coordinates: Array | None
    unique: bool


class Tree(NamedTuple):
    levels: tuple[PlainLevel, ...]
    values: Array


@remembered
def tree(tensor: Result, format: Format) -> Tree:
    """A tensor with other levels is first copied to compressed ones, in the same order."""
    if not all(type(level) in _WALKABLE for level in format.levels):
        levels = tuple(Dense() if level.full else Compressed() for level in format.levels)
        format = Format(Layout(levels, format.map))
        tensor = dispatch.run(operations.copy, [tensor], format, False)
    listed, sizes, plain = _whole(tensor, format), format.sizes(tensor.shape), []
    for number, (level, size) in enumerate(zip(format.levels, sizes, strict=True)):
        starts = stops = _column(format, listed, number, "positions")
        if starts is not None:
            loose = isinstance(level, LooseCompressed)
            starts, stops = (starts[::2], starts[1::2]) if loose else (starts[:-1], starts[1:])
        coordinates = _column(format, listed, number, "coordinates")
        plain.append(
            PlainLevel(_width(level, size), starts, stops, coordinates, not level.nonunique)
        )
    return Tree(tuple(plain), listed[-1].array)
