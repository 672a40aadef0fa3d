"""Constructors: constant tensors, diagonals, blocks and random entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from sparsum.array.functions import asarray, chosen_format, full, on_device
from sparsum.array.linalg import diagonal_along
from sparsum.array.manipulation import broadcast_arrays, reshape
from sparsum.array.methods import as_numpy, implements
from sparsum.array.numpy_like import own_errors, whole_numbers
from sparsum.array.repeats import replayed
from sparsum.array.results import compute
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.eager import devices, entries, importing, operations, rows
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


def _constant(name: str, value: int) -> Any:
    def function(
        shape: int | Sequence[int],
        dtype: ElementLike | None = None,
        *,
        format: FormatLike | None = None,
        device: Any = None,
    ) -> Tensor:
        dtype = FLOAT64 if dtype is None else dtype
        return full(shape, value, dtype=dtype, format=chosen_format(format), device=device)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.{name}`: a splat, or in a sparse format, all fill."
    return function


zeros, ones, empty = _constant("zeros", 0), _constant("ones", 1), _constant("empty", 0)


@implements()
@replayed
def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: ElementLike | None = None,
    *,
    shape: Any = None,
    format: FormatLike | None = None,
    device: Any = None,
    order: Any = None,
) -> Tensor:
    """As `numpy.full_like`, but `order` is ignored. A sparse `x` gives a sparse result."""
    lazy = lazy_of(x)
    shape = lazy.shape if shape is None else importing.checked_shape(shape)
    if format is None and lazy.is_sparse and shape:
        model = lazy.content if isinstance(lazy, Leaf) else None
        format = operations.format_like(model, shape, 0)
    dtype = lazy.dtype if dtype is None else dtype
    device = device or ("cuda" if lazy.on_gpu else None)
    made = full(shape, fill_value, dtype=dtype, format=format, device=device)
    return Tensor(lazy_of(made)) if isinstance(x, Tensor) and x.is_traced else made


def _like(name: str, value: int) -> Any:
    def function(
        x: Any,
        /,
        dtype: ElementLike | None = None,
        *,
        shape: Any = None,
        format: FormatLike | None = None,
        device: Any = None,
        order: Any = None,
    ) -> Tensor:
        return full_like(x, value, dtype, shape=shape, format=format, device=device)

    return as_numpy(name, replayed(function))


zeros_like, ones_like = _like("zeros_like", 0), _like("ones_like", 1)
empty_like = _like("empty_like", 0)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """As `numpy.linspace`."""
    memory.ensure_room(16 * num, "linspace")
    with own_errors():
        return asarray(np.linspace(start, stop, num, endpoint, dtype=dtype), device=device)


@implements()
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Result, ...]:
    """As `numpy.meshgrid`. Nothing is stored for the repeats."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2] if indexing == "ij" else axes[:2][::-1]
    shapes = ([-1 if a == axis else 1 for a in range(len(axes))] for axis in axes)
    return broadcast_arrays(*map(reshape, arrays, shapes))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A dense tensor on the memory of any array that speaks DLPack."""
    if isinstance(x, Tensor) or devices.is_gpu_array(x):
        return asarray(x, copy=copy, device=device)
    return asarray(np.from_dlpack(x, copy=copy), format="dense", device=device)


def _finished(content: Any, format: FormatLike | None, device: Any = None) -> Tensor:
    tensor = content if isinstance(content, Tensor) else Tensor(content)
    return on_device(tensor if format is None else tensor.asformat(format), device)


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
    return _finished(Tensor(_one_diagonal(ones, k, height, width)).astype(element), format, device)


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


def _matrices(parts: Sequence[Lazy]) -> list[Lazy]:
    if not parts or any(part.ndim > 2 for part in parts):
        raise ShapeError("there must be at least one block, and each must be a matrix")
    return [structure.with_new_axes(part, range(2 - part.ndim)) for part in parts]


def block_diag(blocks: Sequence[Any], /, *, format: FormatLike | None = None) -> Tensor:
    """A sparse matrix with these along its diagonal, as `scipy.sparse.block_diag`."""

    def build(*given: Lazy) -> Lazy:
        parts = _matrices(given)
        edges = (accumulate([part.shape[axis] for part in parts], initial=0) for axis in (0, 1))
        *corners, shape = zip(*edges, strict=True)
        return joining.placed(parts, corners, shape, fill=0)

    return _finished(compute(build, list(blocks)), format)


def block(blocks: Sequence[Sequence[Any]], /, *, format: FormatLike | None = None) -> Tensor:
    """A sparse matrix from rows of blocks, as `scipy.sparse.block_array`. `None` is all zeros."""
    if not all(isinstance(row, list | tuple) and len(row) == len(blocks[0]) for row in blocks):
        raise ShapeError("the blocks must be a list of equally long lists")
    given = {(i, j): b for i, row in enumerate(blocks) for j, b in enumerate(row) if b is not None}

    def build(*lazies: Lazy) -> Lazy:
        parts, edges = _matrices(lazies), []
        for axis, count in enumerate((len(blocks), len(blocks[0]))):
            pairs = {(place[axis], p.shape[axis]) for place, p in zip(given, parts, strict=True)}
            if len(sizes := dict(pairs)) < len(pairs):
                raise ShapeError(f"blocks in one {('row', 'column')[axis]} differ in size")
            edges.append([0, *accumulate(sizes.get(n, 0) for n in range(count))])
        corners = [(edges[0][i], edges[1][j]) for i, j in given]
        return joining.placed(parts, corners, (edges[0][-1], edges[1][-1]), fill=0)

    return _finished(compute(build, list(given.values())), format)


def random(
    shape: int | Sequence[int],
    density: float = 0.01,
    *,
    format: FormatLike | None = None,
    dtype: ElementLike | None = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> Tensor:
    """A tensor with `round(density * size)` entries, at places that are all equally likely.

    `data_sampler(size=n)` gives their values, which are otherwise uniform from 0 to 1, or for
    integers, from 1 to 100. `rng` is a seed or a NumPy generator.
    """
    sizes, generator = importing.checked_shape(shape), np.random.default_rng(rng)
    if not 0 <= density <= 1 or not sizes:
        raise ArgumentError("random needs a dimension, and a density from 0 to 1")
    element, count = (
        as_element(FLOAT64 if dtype is None else dtype),
        round(density * math.prod(sizes)),
    )
    memory.ensure_room(count * 8 * (len(sizes) + 3), "a random tensor")
    coordinates = _distinct_points(generator, sizes, count)
    plain = compute_type(element)
    if data_sampler is not None:
        values = np.array(data_sampler(size=count), plain)
    elif plain.kind in "fc":
        values = generator.random(count * (1 + (plain.kind == "c")), np.finfo(plain).dtype).view(
            plain
        )
    else:
        values = generator.integers(1, 100, count, endpoint=True).astype(plain)
    if values.shape != (count,):
        raise ShapeError(f"data_sampler gave shape {values.shape} for {count} values")
    made = Entries(coordinates, values, sizes).like(None, ordered=True)
    return _finished(Tensor(made).astype(element), format)


def _distinct_points(generator: np.random.Generator, shape: tuple[int, ...], count: int) -> Any:
    """In order. Any that are drawn twice are drawn again."""
    size = math.prod(shape)
    if size >= 2**63:
        points = np.zeros((len(shape), 0), INT64)
        while missing := count - points.shape[1]:
            drawn = generator.integers(0, shape, (missing, len(shape))).T
            points = np.unique(np.hstack([points, drawn]), axis=1)
        return points
    if count > size // 8:
        chosen = np.sort(generator.choice(size, count, replace=False, shuffle=False))
        return entries.unraveled(chosen, shape)
    chosen = np.zeros(0, INT64)
    while missing := count - len(chosen):
        drawn = np.sort(generator.integers(size, size=missing))
        chosen = np.sort(np.concatenate([chosen, drawn]), stable=True) if len(chosen) else drawn
        chosen = chosen[np.concatenate([[True], chosen[1:] != chosen[:-1]])]
    return entries.unraveled(chosen, shape)
