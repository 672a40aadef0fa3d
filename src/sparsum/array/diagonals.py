"""Sparse matrices from their diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsum.array.creation import finished
from sparsum.array.linalg import diagonal_along
from sparsum.array.methods import implements
from sparsum.array.numpy_like import whole_numbers
from sparsum.array.results import compute
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.eager import entries, importing, operations, rows
from sparsum.eager.entries import Entries
from sparsum.eager.operands import Content
from sparsum.eager.scipy_arrays import on_diagonals
from sparsum.elements.element import compute_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError, ShapeError
from sparsum.formats.format import FormatLike
from sparsum.lazy import derivable, joining, searching, structure
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.elementwise import apply, cast
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64, INT64, Array, DType

_MOST_PADDING = 8  # Slots for each entry, in the DIA matrix that `diags` starts from.


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: ElementLike | None = None,
    *,
    format: FormatLike | None = None,
    device: Any = None,
) -> Tensor:
    """As `numpy.eye`, but sparse."""
    height, width = importing.checked_shape((n_rows, n_rows if n_cols is None else n_cols))
    element = as_element(FLOAT64 if dtype is None else dtype)
    *_, count = _extent(k, height, width)
    memory.ensure_room(8 * count, "a diagonal")
    ones = np.broadcast_to(compute_type(element).type(1), count)
    return finished(Tensor(_one_diagonal(ones, k, height, width)).astype(element), format, device)


def _one_diagonal(plain: Array, offset: int, height: int, width: int) -> Content:
    """All of the diagonal is stored, and the array is kept."""
    top, left, count = _extent(offset, height, width)
    columns = np.arange(left, left + count, dtype=rows.index_type(width))
    if operations.default_format((height, width), count) != "csr":
        listed = Entries([np.arange(top, top + count), columns], plain, (height, width))
        return listed.like(None, ordered=True)
    positions = np.arange(-top, height + 1 - top, dtype=rows.index_type(height))
    positions[:top], positions[top + count :] = 0, count
    return rows.matrix(positions, columns, plain, width)


def _extent(offset: int, height: int, width: int) -> tuple[int, int, int]:
    """The row and column where a diagonal starts, and its length."""
    (offset,) = whole_numbers(offset, "an offset")
    top, left = min(max(-offset, 0), height), min(max(offset, 0), width)
    return top, left, min(height - top, width - left)


def diags(
    diagonals: Any,
    /,
    offsets: Any = 0,
    shape: Sequence[int] | None = None,
    *,
    format: FormatLike | None = None,
    dtype: ElementLike | None = None,
) -> Tensor:
    """A sparse matrix from its diagonals, as `scipy.sparse.diags_array`. One value fills a whole
    diagonal, and zeros are left out."""
    given = [diagonals] if not np.ndim(offsets) else list(diagonals)
    arrays = [np.atleast_1d(lazy_of(d).evaluated().to_numpy()) for d in given]
    steps = whole_numbers(offsets, "offsets")
    if not arrays or not len(arrays) == len(steps) == len({*steps}):
        raise ArgumentError("there must be one distinct offset for each diagonal")
    sizes = importing.checked_shape(
        [len(arrays[0]) + abs(steps[0])] * 2 if shape is None else shape
    )
    if len(sizes) != 2:
        raise ShapeError(f"a matrix has two dimensions, not shape {sizes}")
    element = as_element(np.result_type(*arrays) if dtype is None else dtype)
    runs = {}
    for offset, array in sorted(zip(steps, arrays, strict=True)):
        *_, count = _extent(offset, *sizes)
        if array.ndim != 1 or 1 != len(array) < count:
            raise ShapeError(f"diagonal {offset} has {count} elements, not shape {array.shape}")
        if count:
            runs[offset] = np.broadcast_to(array[:count], count)
    total, dtype = sum(map(len, runs.values())), compute_type(element)
    usual = operations.default_format(sizes, total)
    is_banded = usual == "csr" and 0 < len(runs) * sizes[1] <= _MOST_PADDING * total
    made = (_banded if is_banded else _listed)(runs, sizes, dtype)
    return Tensor(made).asformat(format or usual).astype(element)


def _banded(runs: dict[int, Array], shape: tuple[int, ...], dtype: DType) -> Content:
    plain = memory.buffer(len(runs) * shape[1], dtype, False, "diagonals", "values")
    for (offset, run), row in zip(runs.items(), plain.reshape(len(runs), -1), strict=True):
        start, stop = max(offset, 0), max(offset, 0) + len(run)
        row[:start], row[start:stop], row[stop:] = 0, run, 0
    if len(runs) == 1 and (plain[start:stop] != 0).all():
        return _one_diagonal(plain[start:stop], offset, *shape)
    return on_diagonals(np.array([*runs]), plain, shape)


def _listed(runs: dict[int, Array], shape: tuple[int, ...], dtype: DType) -> Content:
    """For diagonals that are far shorter than the matrix."""
    if not runs:
        return entries.empty(shape, dtype)
    memory.ensure_room(48 * sum(map(len, runs.values())), "diagonals")
    parts = [Entries([np.arange(len(r))] * 2, r.astype(dtype), shape) for r in runs.values()]
    listed = entries.joined(parts, [_extent(offset, *shape)[:2] for offset in runs], shape)
    return listed.only(listed.values != 0).like(None, ordered=False)


@implements()
def diag(x: Any, /, k: int = 0) -> Result:
    """As `numpy.diag`. A matrix that it makes is sparse."""
    if np.ndim(x) == 2:
        return diagonal_along(x, k)
    if np.ndim(x) != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not shape {np.shape(x)}")

    def build(x: Lazy) -> Lazy:
        if derivable.is_followed(x):  # Zeros are stored too, since they may change.
            whole = joining.concatenate([x, Constant(x.dtype.type(0), (abs(k),))], 0) if k else x
            ones = lazy_of(eye(whole.size, k=k, dtype=x.dtype))
            return apply(np.multiply, ones, structure.with_new_axes(whole, [int(k >= 0)]))
        if not x.is_sparse and not x.on_gpu:
            return lazy_of(diags(x.evaluated().to_numpy(), k))
        (places,), values, (size,) = searching.entries_of(
            structure.with_fill_of(x, x.dtype.type(0))
        )
        top, left, _ = _extent(k, size + abs(k), size + abs(k))
        coordinates = [places.astype(INT64) + top, places.astype(INT64) + left]
        made = Entries(coordinates, values, (size + abs(k),) * 2).like(None, ordered=True)
        return cast(Leaf(made), x.dtype)

    return compute(build, [x])
