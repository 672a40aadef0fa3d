"""Selects and joins the rows of CSR, and so the columns of CSC, as runs of their buffers."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sparsum.compiler import executable
from sparsum.eager import pieces, values
from sparsum.eager.operands import Content
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage, pack
from sparsum.formats.types import NARROW_LIMIT, SparseType
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INT32, INT64, Array, DType
from sparsum.schedule.nest import CopyRuns

_PIECES = 64


def index_type(size: int) -> DType:
    return INT32 if size <= NARROW_LIMIT else INT64


def outer_axis(content: Content) -> int | None:
    """0 for CSR and 1 for CSC, with values that NumPy can hold."""
    return _outer_axis(content.type) if isinstance(content, Storage) else None


@lru_cache(4096)
def _outer_axis(type: SparseType) -> int | None:
    names = (n for n, name in enumerate(("csr", "csc")) if type.format == name)
    return next(names, None) if isinstance(type.element, np.dtype) else None


@lru_cache(4096)
def _type(
    name: str, rank: int, dtype: DType, positions: DType, coordinates: DType, uniform: bool
) -> SparseType:
    return SparseType(
        as_format(name).for_rank(rank), dtype, positions, coordinates, uniform=uniform
    )


def matrix(positions: Array, columns: Array, plain: Array, width: int) -> Storage:
    """CSR on these buffers, which must be valid."""
    count, height = len(columns), len(positions) - 1
    uniform = count > 0 and not plain.strides[0]
    type = _type("csr", 2, plain.dtype, positions.dtype, columns.dtype, uniform)
    return Storage(type, (height, width), (positions, columns), plain, (height, count))


def take(source: Storage, axis: int, picked: range | Array) -> Storage:
    """A selection, in bounds, along the `outer_axis`."""
    if axis:
        return take(source.T, 0, picked).T
    if not isinstance(picked, range):
        return _gather(source, picked)
    if picked.step == 1:
        return _between(source, picked.start, picked.stop)
    return _gather(source, np.arange(picked.start, picked.stop, picked.step))


def row(source: Storage, number: int) -> Storage:
    """One vector along the `outer_axis`, on the source's buffers."""
    (positions, columns), size = source.arrays, source.shape[source.type.format.order[1]]
    start, stop = positions[number : number + 2].tolist()
    type = _type(
        "csf", 1, source.dtype, positions.dtype, columns.dtype, source.type.uniform and start < stop
    )
    arrays = np.array([0, stop - start], positions.dtype), columns[start:stop]
    return Storage(type, (size,), arrays, source.values[start:stop], [stop - start])


def with_element(source: Storage, axis: int, point: Sequence[int], new: Array) -> Storage:
    """The entry at a point replaced by `new`, which is one value or none."""
    if axis:
        return with_element(source.T, 0, point[::-1], new).T
    (positions, columns), (i, j) = source.arrays, point
    first, last = positions[i : i + 2].tolist()
    start, stop = (first + int(columns[first:last].searchsorted(n)) for n in (j, j + 1))
    if growth := len(new) - (stop - start):
        wide = np.promote_types(positions.dtype, index_type(len(columns) + growth))
        positions = positions.astype(wide)
        positions[i + 1 :] += growth
        column = np.full(len(new), j, columns.dtype)
        columns = np.concatenate([columns[:start], column, columns[stop:]])
    plain = np.concatenate([source.values[:start], new, source.values[stop:]])
    return matrix(positions, columns, plain, source.shape[1])


def _between(source: Storage, start: int, stop: int) -> Storage:
    """Adjacent rows, which share the source's coordinates and values."""
    positions, columns = source.arrays
    part = slice(first := positions[start], positions[stop])
    return matrix(
        positions[start : stop + 1] - first, columns[part], source.values[part], source.shape[1]
    )


def _gather(source: Storage, rows: Array) -> Storage:
    positions, columns = source.arrays
    starts, bounds = positions.take(rows), np.zeros(len(rows) + 1, INT64)
    np.cumsum(positions[1:].take(rows) - starts, out=bounds[1:])
    count = int(bounds[-1])
    bounds = bounds.astype(np.promote_types(positions.dtype, index_type(count)), copy=False)
    old = [columns] if source.type.uniform else [columns, source.values]
    new = [memory.buffer(count, a.dtype, False, "a selection of rows", "entries") for a in old]
    _copy_runs(bounds, starts, bounds, old, new, 0)
    plain = np.broadcast_to(source.values[:1], count) if source.type.uniform else new[1]
    return matrix(bounds, new[0], plain, source.shape[1])


def placed(
    parts: Sequence[Storage], corners: Sequence[Sequence[int]], shape: tuple[int, ...]
) -> Storage:
    """Matrices of one dtype, each moved to its corner of a larger one. Those that share rows must
    come from left to right."""
    (height, width), count = shape, sum(part.counts[1] for part in parts)
    purpose = "a concatenation"
    positions = memory.buffer(height + 1, index_type(count), False, purpose, "positions")
    is_stack = _add_up_rows(parts, [top for top, _ in corners], positions)
    dtypes = (index_type(width), parts[0].dtype)
    new = [memory.buffer(count, dtype, False, purpose, "entries") for dtype in dtypes]
    cursors = positions if is_stack else positions.copy()
    for part, (top, left) in zip(parts, corners, strict=True):
        bounds, own = part.arrays[0], cursors[top : top + part.shape[0]]
        old = [values.cast(part.arrays[1], dtypes[0]), np.ascontiguousarray(part.values)]
        if positions[top + len(own)] - positions[top] == part.counts[1]:
            # Nothing else is in these rows, so they are one long run, cut up for the threads.
            cuts = np.arange(_PIECES + 1) * part.counts[1] // _PIECES
            _copy_runs(cuts, cuts, cuts + positions[top], old, new, left)
        else:
            _copy_runs(bounds, bounds, own, old, new, left)
            own += bounds[1:] - bounds[:-1]
    result = values.stored_once(matrix(positions, new[0], new[1], width))
    assert isinstance(result, Storage)
    return result


def _add_up_rows(parts: Sequence[Storage], tops: Sequence[int], positions: Array) -> bool:
    """Writes the positions of the whole, and tells whether each part is below the one before."""
    bottoms = [top + part.shape[0] for part, top in zip(parts, tops, strict=True)]
    if is_stack := all(map(operator.le, bottoms, tops[1:])):
        row = total = 0
        for part, top, bottom in zip(parts, tops, bottoms, strict=True):
            positions[row:top] = total
            np.add(part.arrays[0][:-1], positions.dtype.type(total), out=positions[top:bottom])
            row, total = bottom, total + part.counts[1]
        positions[row:] = total
    else:
        positions.fill(0)
        for part, top, bottom in zip(parts, tops, bottoms, strict=True):
            positions[top + 1 : bottom + 1] += part.arrays[0][1:] - part.arrays[0][:-1]
        np.cumsum(positions, out=positions)
    return is_stack


def renumbered(source: Storage, axis: int, numbers: Array, size: int) -> Storage:
    """Along the inner `axis`, each coordinate replaced by its item of `numbers`, which increase."""
    if not axis:
        return renumbered(source.T, 1, numbers, size).T
    positions, columns = source.arrays
    return matrix(positions, numbers.astype(index_type(size)).take(columns), source.values, size)


def repeated(source: Storage, axis: int, times: int) -> Storage:
    """Along the inner `axis`, each entry a few times in a row."""
    if not axis:
        return repeated(source.T, 1, times).T
    (positions, columns), width = source.arrays, source.shape[1] * times
    count, dtypes = len(columns) * times, (index_type(width), source.dtype)
    new = [memory.buffer(count, dtype, False, "a repetition", "entries") for dtype in dtypes]

    def spread(piece: slice) -> None:
        firsts = np.multiply(columns[piece], times, dtype=dtypes[0])
        for n in range(times):
            np.add(firsts, n, out=new[0][n::times][piece])
            new[1][n::times][piece] = source.values[piece]

    pieces.for_each(spread, len(columns))
    return matrix(np.multiply(positions, times, dtype=index_type(count)), new[0], new[1], width)


def _copy_runs(
    bounds: Array, sources: Array, targets: Array, old: list[Array], new: list[Array], shift: int
) -> None:
    dtype = np.result_type(bounds, targets)
    runs = (array.astype(dtype, copy=False) for array in (bounds, sources, targets))
    job = CopyRuns(dtype, tuple(array.dtype for array in new))
    executable(job, len(new[0]) + len(bounds))((pack(shift), *runs, *old, *new), "a copy")


def element(content: Storage, point: Sequence[Any]) -> Array:
    """The value at a point as an array of one element, or of none if it is absent. The format must
    be `searchable`."""
    format, arrays = content.type.format, iter(content.arrays)
    start, stop = 0, 1
    for level, axis in zip(format.levels, format.order, strict=True):
        if level.full:
            start, stop = point[axis], point[axis] + 1
            continue
        if level.branches:
            positions = next(arrays)
            start, stop = positions[start], positions[stop]
        own = next(arrays)[start:stop]
        key = own.dtype.type(point[axis])  # Or else NumPy would widen all the coordinates.
        start, stop = start + own.searchsorted(key), start + own.searchsorted(key, "right")
    return content.values[start:stop]


@lru_cache(4096)
def searchable(type: SparseType) -> bool:
    names = ["csf", "coo", *["csr"] * (type.format.rank == 2)]
    known = (Format(name, order=type.format.order) for name in names)
    return isinstance(type.element, np.dtype) and type.format in known
