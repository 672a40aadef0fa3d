"""Rearranges sparse tensors of any format and rank, by way of lists of their entries."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from sparsum.eager import conversions, importing, operations, pieces, values
from sparsum.eager.operands import Content, element_of
from sparsum.eager.rows import index_type, matrix, outer_axis
from sparsum.elements.element import Element, compute_type
from sparsum.errors import ShapeError
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage
from sparsum.formats.types import NARROW_LIMIT, SparseType
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INT32, Array


class Entries(NamedTuple):
    coordinates: Sequence[Array]
    values: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, content: Content) -> "Entries":
        """In lexicographic order."""
        return cls(*conversions.entries_of(content), content.shape)

    def stored(self, format: Format, element: Element, ordered: bool) -> Content:
        """The entries must be distinct and in bounds. If `ordered`, their arrays may be kept."""
        if not ordered:
            return importing.from_entries(*self, format, element)
        count, listed = len(self.values), as_format("coo").for_rank(len(self.shape))
        type = SparseType.fitting(listed, self.values.dtype, self.shape, count)
        rows = [np.ascontiguousarray(row, type.coordinates) for row in self.coordinates]
        plain = np.ascontiguousarray(self.values)
        # Where rows are long, bisecting for each is quicker than a kernel's pass over the entries.
        if format == "csr" and self.shape[0] < min(count // 16, NARROW_LIMIT):
            starts = rows[0].searchsorted(np.arange(self.shape[0] + 1, dtype=type.coordinates))
            storage = matrix(starts.astype(type.positions), rows[1], plain, self.shape[1])
        else:
            arrays = [np.array([0, count], type.positions), *rows]
            storage = Storage(type, self.shape, arrays, plain, [count] * len(rows))
        return conversions.convert(values.stored_once(storage), format, element)

    def like(self, model: Content | None, ordered: bool) -> Content:
        """Stored as `model` is, if there is one and that suits them."""
        format = operations.format_like(model, self.shape, len(self.values))
        return self.stored(
            format, self.values.dtype if model is None else element_of(model), ordered
        )

    def only(self, keep: Array) -> "Entries":
        return Entries([row[keep] for row in self.coordinates], self.values[keep], self.shape)


def values_of(content: Content) -> Array:
    """The value of each entry, in any order."""
    if isinstance(content, Storage) and content.type.format.is_compact:
        return values.decode(content.values, content.type.element, content.counts[-1])
    return Entries.of(content).values


def empty(shape: tuple[int, ...], element: Element, format: Format | None = None) -> Content:
    format, none = format or operations.default_format(shape, 0), np.zeros(0, compute_type(element))
    if format != "csr":
        return Entries([np.zeros(0, INT32)] * len(shape), none, shape).stored(format, element, True)
    positions = memory.allocate((shape[0] + 1,), INT32, True, "an empty matrix")
    columns = np.zeros(0, index_type(shape[1]))
    return values.recode(matrix(positions, columns, none, shape[1]), element)


def reshape(content: Content, shape: tuple[int, ...]) -> Content:
    if outer_axis(content) == 0 and len(shape) > 2 and shape[-1] == content.shape[1] > 0:
        return _with_rows_split(cast(Storage, content), shape)
    return reshaped(Entries.of(content), shape).like(content, ordered=True)


def reshaped(old: Entries, shape: tuple[int, ...]) -> Entries:
    if not len(old.values):
        return Entries([np.zeros(0, INT32)] * len(shape), old.values, shape)
    count, groups = len(old.values), list(_groups(old.shape, shape))
    width = index_type(max(shape, default=0))
    new = [memory.buffer(count, width, False, "a reshape", "coordinates") for _ in shape]

    def renumber(piece: slice) -> None:
        own = [row[piece] for row in old.coordinates]
        for before, after in groups:
            offsets = raveled(own[before], old.shape[before], len(own[0]))
            for row, found in zip(new[after], unraveled(offsets, shape[after]), strict=True):
                row[piece] = found

    pieces.for_each(renumber, count)
    return Entries(new, old.values, shape)


def _with_rows_split(source: Storage, shape: tuple[int, ...]) -> Storage:
    """CSF whose last level is that of a CSR matrix, less the empty rows."""
    (positions, columns), csf = source.arrays, as_format("csf")
    used = np.flatnonzero(positions[1:] != positions[:-1])
    marks = Entries(unraveled(used, shape[:-1]), np.ones(len(used), bool), shape[:-1])
    upper = cast(Storage, marks.stored(csf, marks.values.dtype, ordered=True))
    type = SparseType.fitting(csf.for_rank(len(shape)), source.dtype, shape, len(columns))
    given = (*upper.arrays, np.append(positions[used], positions[-1]), columns)
    arrays = list(map(values.cast, given, type.arrays().values()))
    type = replace(type, uniform=source.type.uniform)
    return Storage(type, shape, arrays, source.values, (*upper.counts, len(columns)))


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that have as many elements in each shape."""
    i = j = 0
    while i < len(old) or j < len(new):
        m, n = min(i + 1, len(old)), min(j + 1, len(new))
        while (before := math.prod(old[i:m])) != (after := math.prod(new[j:n])):
            m, n = (m + 1, n) if before < after else (m, n + 1)
        yield slice(i, m), slice(j, n)
        i, j = m, n


def raveled(coordinates: Sequence[Array], shape: Sequence[int], count: int) -> Array:
    if len(coordinates) < 2:
        return coordinates[0] if coordinates else np.zeros(count, INT32)
    if (size := math.prod(shape)) >= 2**63:
        raise ShapeError(f"axes of sizes {tuple(shape)} have too many elements to be merged")
    offsets = coordinates[0].astype(index_type(size))
    for row, extent in zip(coordinates[1:], shape[1:], strict=True):
        offsets *= extent
        offsets += row
    return offsets


def unraveled(offsets: Array, shape: Sequence[int]) -> list[Array]:
    rows: list[Array] = []
    offsets = offsets.astype(
        np.promote_types(offsets.dtype, index_type(math.prod(shape))), copy=False
    )
    for extent in shape[:0:-1]:
        # NumPy divides by a constant in vectors, but takes remainders one at a time.
        quotients = offsets // extent
        remainders = quotients * extent
        rows.append(np.subtract(offsets, remainders, out=remainders))
        offsets = quotients
    return [offsets, *rows[::-1]] if shape else []


def placed(
    parts: Sequence[Content],
    corners: Sequence[Sequence[int]],
    shape: tuple[int, ...],
    model: Content,
) -> Content:
    """Tensors of one type, each moved to its corner of a larger one. They must not overlap."""
    ends = [corner[0] + part.shape[0] for part, corner in zip(parts, corners, strict=True)]
    ordered = all(end <= corner[0] for end, corner in zip(ends, corners[1:], strict=False))
    if not all(values.same_element(element_of(part), element_of(model)) for part in parts):
        model = conversions.astype(model, model.dtype)  # Its codes might not hold the others.
    return joined(list(map(Entries.of, parts)), corners, shape).like(model, ordered)


def joined(
    lists: Sequence[Entries], corners: Sequence[Sequence[int]], shape: tuple[int, ...]
) -> Entries:
    width = index_type(max(shape))
    coordinates = [
        np.concatenate(
            [
                np.add(part.coordinates[axis], corner[axis], dtype=width)
                for part, corner in zip(lists, corners, strict=True)
            ]
        )
        for axis in range(len(shape))
    ]
    return Entries(coordinates, np.concatenate([part.values for part in lists]), shape)


def sort(content: Content, fill: Any, descending: bool) -> Content:
    """Sorts along the last axis. The absent elements end up together, among the stored ones."""
    (*outer, _), plain, shape = Entries.of(content)
    count, is_first = len(plain), np.zeros(len(plain), bool)
    is_first[:1] = True
    for row in outer:
        is_first[1:] |= row[1:] != row[:-1]
    lengths = np.diff(np.flatnonzero(is_first), append=count)
    plain = _sorted_runs(plain, lengths, descending)
    leads = ((plain < fill) if fill == fill else (plain == plain)) != descending
    starts = np.cumsum(lengths) - lengths
    places = np.arange(count) - np.repeat(starts, lengths)
    places += np.repeat(shape[-1] - lengths, lengths) * ~leads
    return Entries([*outer, places], plain, shape).like(content, ordered=True)


def _sorted_runs(plain: Array, lengths: Array, descending: bool) -> Array:
    """Runs of one length are sorted together, as the rows of an array. With `n` entries there are
    fewer than the square root of `2n` lengths."""
    starts, order = np.cumsum(lengths) - lengths, np.argsort(lengths)
    result = np.empty(len(plain), plain.dtype)
    for runs in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        places = starts[runs, None] + np.arange(lengths[runs[0]])
        result[places] = np.sort(plain[places])[:, :: -1 if descending else 1]
    return result
