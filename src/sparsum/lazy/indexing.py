"""Subscripts as NumPy has them, for reading and for assignment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sparsum.eager import conversions, importing, operations, rows
from sparsum.eager.entries import Entries
from sparsum.eager.operands import Content, base_of
from sparsum.errors import ArgumentError, IndexingError
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.graph.nodes import Map
from sparsum.lazy import derivable, structure, tape
from sparsum.lazy.base import SMALL, Constant, Lazy, Leaf, Shape, same_value
from sparsum.lazy.elementwise import apply, cast, is_pointwise, where
from sparsum.lazy.joining import concatenate, reshape
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.patterns import Everywhere, Filtered, Pattern
from sparsum.lazy.searching import entries_of, nonzero
from sparsum.lazy.structure import applied, in_numpy, moved, on_rows, sliced
from sparsum.lazy.views import view
from sparsum.scalar.dtypes import BOOL, INT64, Array
from sparsum.scalar.operators import FIRST

_INTEGERS = frozenset({int, np.int32, np.int64})


class Key(NamedTuple):
    """A subscript in two steps, both in bounds. First the `items` slice. Then the `arrays`, which
    are broadcast to `block`, replace the `axes` of that slice by the block's, at `position`."""

    items: list[int | range | None]
    axes: list[int]
    arrays: list[Array]
    block: Shape
    position: int

    @property
    def points(self) -> list[Array]:
        whole = (
            a if a.shape == self.block else np.broadcast_to(a, self.block) for a in self.arrays
        )
        return [array.ravel() for array in whole]

    def shape(self, block: Shape) -> Shape:
        """The result's, with `block` in place of its own."""
        kept = (item for item in self.items if not isinstance(item, int))
        sizes = [1 if r is None else len(r) for a, r in enumerate(kept) if a not in self.axes]
        return (*sizes[: self.position], *block, *sizes[self.position :])


def parse(key: Any, shape: Shape) -> Key:
    """A tensor in the key is given as a `Lazy`."""
    given = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, given))
    dots = sum(item is Ellipsis for item in given)
    rank = spare + sum(item is None or isinstance(item, slice) for item in given)
    if spare < 0 or dots > 1 or rank > importing.MAX_RANK:
        raise IndexingError(f"too many subscripts for a tensor of shape {shape}")
    items: list[int | range | None] = []
    arrays: dict[int, Array] = {}
    advanced: dict[int, int] = {}  # For each item but slices, the axes that come before it.
    axis = kept = 0
    for number, item in enumerate(given if dots else [*given, Ellipsis]):
        used = spare if item is Ellipsis else _axes_used(item)
        sizes, axis = shape[axis : axis + used], axis + used
        if isinstance(item, int | Lazy):
            advanced[number] = kept
        if isinstance(item, Lazy):
            arrays.update(enumerate(_coordinates(item, sizes), kept))
        if isinstance(item, int | slice):
            items.append(_picked(item, sizes[0]))
        else:
            items += [None] if item is not Ellipsis and not sizes else map(range, sizes)
        kept = sum(not isinstance(item, int) for item in items)
    if not arrays:
        return Key(items, [], [], (), 0)
    try:
        block = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError as error:
        raise IndexingError(f"the arrays in a subscript do not fit each other: {error}") from None
    together = max(advanced) - min(advanced) < len(advanced)
    return Key(items, [*arrays], [*arrays.values()], block, min(advanced.values()) * together)


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if not isinstance(item, Lazy):
        array = np.asarray(item)
        array = array.astype(INT64) if not array.size and isinstance(item, Sequence) else array
        item = Leaf(array) if array.dtype.kind in "biu" else item
    if not isinstance(item, Lazy) or item.dtype.kind not in "biu":
        what = f"a tensor of {item.dtype}" if isinstance(item, Lazy) else repr(item)
        raise IndexingError(f"a subscript is a slice, None, ..., integers or a mask, not {what}")
    return item if item.ndim or item.dtype == BOOL else int(item.scalar())


def _axes_used(item: Any) -> int:
    if isinstance(item, Lazy) and item.dtype == BOOL:
        return item.ndim
    return item is not None and item is not Ellipsis


def _picked(item: int | slice, size: int) -> int | range:
    if isinstance(item, slice) and item.step is not None and item.step == 0:
        raise ArgumentError("a slice's step cannot be zero")
    try:
        return range(size)[item]
    except (IndexError, TypeError, ValueError) as error:
        raise IndexingError(f"{item} cannot subscript an axis of {size}: {error}") from None


def _coordinates(item: Lazy, sizes: Shape) -> Sequence[Array]:
    if item.dtype != BOOL:
        return [in_bounds(item.evaluated().to_numpy(), sizes[0])]
    if not item.ndim:
        return [np.zeros(int(item.scalar()), INT64)]
    if any(own not in (size, 0) for own, size in zip(item.shape, sizes, strict=True)):
        raise IndexingError(f"a mask of shape {item.shape} does not fit axes of sizes {sizes}")
    return nonzero(item)


def in_bounds(indices: Array, size: int) -> Array:
    """The indices checked, and counted from the start."""
    least, most = (int(indices.min()), int(indices.max())) if indices.size else (0, -1)
    if least < -size or most >= size:
        raise IndexingError(f"{most if most >= size else least} is outside an axis of {size}")
    indices = indices.astype(INT64, copy=False)
    return np.where(indices < 0, indices + size, indices) if least < 0 else indices


def subscript(x: Lazy, given: Any) -> Lazy:
    if _is_whole_mask(given, x) and x.ndim > 1 and given.is_sparse and not given.fill:
        return Leaf(np.array(entries_of(Filtered(Everywhere(x), given, 0)).values, x.dtype))
    key = parse(given, x.shape)
    return picked(sliced(x, key.items), key) if key.axes else sliced(x, key.items)


@derivable.step
def picked(x: Lazy, key: Key) -> Lazy:
    """The second step of a subscript."""
    shape = key.shape(key.block)
    if isinstance(x, Constant):
        return Constant(x.value, shape)
    if is_pointwise(x) and _is_outer(key) and math.prod(shape) > SMALL:
        for axis, array in zip(key.axes, key.arrays, strict=True):
            x = structure.pushed_down(x, axis, array.size, partial(take, indices=array.ravel()))
        return moved(x, key.axes, range(key.position, key.position + len(key.axes)))
    if is_pointwise(x):
        return reshape(_gathered(x, key.axes, key.points, key.position), shape)
    if not x.is_sparse:
        x = moved(x, key.axes, range(len(key.axes)))
        taken = in_numpy(lambda array: array[tuple(key.arrays)], math.prod(shape), x)
        return _with_block_at(taken, key)
    if not _is_outer(key):
        return reshape(_gathered(x, key.axes, key.points, key.position), shape)
    for axis, array in zip(key.axes, key.arrays, strict=True):
        x = take(x, axis, array.ravel())
    return moved(x, key.axes, range(key.position, key.position + len(key.axes)))


def _is_whole_mask(key: Any, x: Lazy) -> bool:
    return isinstance(key, Lazy) and key.dtype == BOOL and key.shape == x.shape


def at_once(content: Storage, fill: Any, key: Any) -> Content | None:
    """One element of a common format, or rows of CSR, sooner than an expression could be built."""
    has_rows = rows.outer_axis(content) == 0
    if has_rows and type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind in "iu":
        return rows.take(content, 0, in_bounds(key, content.shape[0]))
    point = key if type(key) is tuple else (key,)
    if not _INTEGERS.issuperset(map(type, point)):
        return None
    numbers: list[Any] = list(map(_picked, point, content.shape))
    if len(point) == content.ndim and rows.searchable(content.type):
        found = rows.element(content, numbers)
        return np.asarray(found[0] if len(found) else fill, content.dtype)
    return rows.row(content, *numbers) if has_rows and len(point) == 1 else None


def _with_block_at(taken: Lazy, key: Key) -> Lazy:
    count = len(key.block)
    return moved(taken, range(count), range(key.position, key.position + count))


def _is_outer(key: Key) -> bool:
    """Whether each array runs along an axis of its own, as those of `np.ix_` do."""
    rank = len(key.block)
    shapes = [(1,) * (rank - array.ndim) + array.shape for array in key.arrays]
    return shapes == [
        tuple(size if a == axis else 1 for a, size in enumerate(key.block)) for axis in range(rank)
    ]


@derivable.step
def take(x: Lazy, axis: int, indices: Array) -> Lazy:
    """`indices` has one dimension, and is in bounds."""
    if not x.is_sparse:
        size = math.prod(x.shape[:axis]) * len(indices) * math.prod(x.shape[axis + 1 :])
        return in_numpy(lambda array: array.take(indices, axis), size, x)
    if has_rows_along(x, axis):
        return on_rows(partial(rows.take, axis=axis, picked=indices), x)
    in_order = x.ndim == 2 and len(indices) * 16 > x.shape[axis] and (np.diff(indices) > 0).all()
    if not (in_order and has_rows_along(x, 1 - axis)):
        return _gathered(x, [axis], [indices], axis)
    # Entries keep their order, so they need only be filtered and given new coordinates.
    wanted = np.zeros(x.shape[axis], bool)
    wanted[indices] = True
    kept = Filtered(x, view(Leaf(tape.constant(wanted)), x.shape, [axis]), x.fill)
    stored = Leaf(kept.compute(as_format(("csc", "csr")[axis])), x.fill)
    numbers = np.cumsum(wanted) - 1
    return applied(partial(rows.renumbered, axis=axis, numbers=numbers, size=len(indices)), stored)


def has_rows_along(x: Lazy, axis: int) -> bool:
    return not derivable.is_followed(x) and rows.outer_axis(x.evaluated().content) == axis


def _gathered(x: Lazy, axes: Sequence[int], points: Sequence[Array], position: int) -> Lazy:
    """The slices of a sparse or unevaluated `x` at some points, along a new axis. It is a
    contraction with a tensor that has one entry for each point, so the planner picks the search.

    Elements picked by all their coordinates take no more room than those, and so are dense.
    """
    sizes, count = tuple(x.shape[axis] for axis in axes), len(points[0])
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape.insert(position, count)
    result = Lazy(tuple(shape), x.dtype, x.fill)
    kernel = Kernel(result, result)
    kernel.summed += kernel.new_indices(sizes)
    others = iter(index for axis, index in enumerate(kernel.indices) if axis != position)
    summed = dict(zip(axes, kernel.summed, strict=True))
    value = x.node(kernel, tuple(summed.get(axis) or next(others) for axis in range(x.ndim)))
    chosen = kernel.access(_selector(points, sizes), (kernel.indices[position], *kernel.summed))
    found = Map(value.dtype, (value, chosen), FIRST, (0, 1), True)
    is_dense = len(shape) == 1 < len(axes)
    if not x.is_sparse or (is_dense and x.fill == 0):
        return Leaf(kernel.run(found, operations.DENSE))
    model = kernel.operands[0]
    stored = base.counts[-1] if isinstance(base := base_of(model), Storage) else 0
    format = operations.format_like(model, shape, max(stored, count))
    taken = Leaf(kernel.run(found, format), x.fill)
    return Leaf(taken.to_numpy()) if is_dense else taken


def _selector(points: Sequence[Array], sizes: Shape) -> Storage:
    count, shape = len(points[0]), (len(points[0]), *sizes)
    width, format = rows.index_type(max(sizes)), _one_each(len(sizes))
    type = SparseType(format, BOOL, width, width, uniform=True)
    arrays = [np.array(row, width) for row in points]
    ones = np.broadcast_to(np.True_, count)
    return tape.constant(Storage(type, shape, arrays, ones, [count] * len(shape)))


@cache
def _one_each(rank: int) -> Format:
    return Format(["dense", *["singleton"] * rank])


def assigned(x: Lazy, given: Any, value: Lazy) -> Lazy:
    """`x` after `x[given] = value`."""
    value = cast(value, x.dtype)
    if _is_whole_mask(given, x) and not value.ndim and given.is_sparse == x.is_sparse:
        # A stored False must not give `x` an entry.
        is_listed = given.is_sparse and not given.fill
        return where(structure.without(given, given.fill) if is_listed else given, value, x)
    key = parse(given, x.shape)
    shape = key.shape(key.block)
    if value.ndim > len(shape) and math.prod(value.shape[: value.ndim - len(shape)]) == 1:
        value = reshape(value, value.shape[value.ndim - len(shape) :])
    value = structure.broadcast_to(value, shape)
    if not value.size:
        return x
    if not x.is_sparse:
        return _assigned_dense(
            x, key, Leaf(value.evaluated().to_numpy()) if value.is_sparse else value
        )
    axis = rows.outer_axis(x.evaluated().content)
    if axis is not None and not shape and isinstance(value, Constant) and _is_plain(x):
        point = [item for item in key.items if isinstance(item, int)]
        stored = np.array([] if same_value(value.value, x.fill) else [value.value], x.dtype)
        return on_rows(partial(rows.with_element, axis=axis, point=point, new=stored), x)
    flat = reshape(value, key.shape((math.prod(key.block),)))
    listed = entries_of(structure.with_fill_of(flat, x.fill))
    new = _scattered(x, key, listed)
    if axis is not None and not key.axes:
        items = [item for item in key.items if item is not None]
        run = _ascending(items[axis])
        if items[1 - axis] == range(x.shape[1 - axis]) and run.step == 1:
            cuts = np.s_[: run.start, run.start : run.stop, run.stop :]
            parts = map(structure.along, (x.evaluated(), new, x.evaluated()), [axis] * 3, cuts)
            return concatenate(list(parts), axis)
    if len(listed.values) == value.size:  # Each old entry in the region has a new one over it.
        return where(Pattern(new, BOOL), new, x)
    outside = apply(np.logical_not, _region(key, x.shape))
    if isinstance(outside, Constant):
        return new
    kept = Filtered(x, structure.broadcast_to(Everywhere(outside), x.shape), x.fill)
    return where(Pattern(new, BOOL), new, kept)


def _is_plain(x: Lazy) -> bool:
    """Whether it is on the host, and its coordinates are wide enough for any element."""
    return not x.on_gpu and conversions.format_of(x.evaluated().content).crd_width is None


def _assigned_dense(x: Lazy, key: Key, value: Lazy) -> Lazy:
    slices: Any = (
        *(_as_slice(item) if isinstance(item, range) else item for item in key.items),
        ...,
    )
    count = len(key.block)

    def assign(old: Array, new: Array) -> Array:
        part = (result := old.copy())[slices]
        new = np.moveaxis(new, range(key.position, key.position + count), range(count))
        np.moveaxis(part, key.axes, range(len(key.axes)))[(*key.arrays, ...)] = new
        return result

    return in_numpy(assign, x.size, x, value)


def _as_slice(picked: range) -> slice:
    return slice(picked.start, picked.stop if picked.stop >= 0 else None, picked.step)


def _scattered(x: Lazy, key: Key, listed: Entries) -> Lazy:
    """A value's entries, whose block is one axis, at their places in a tensor like `x`."""
    points = key.points
    if points:
        listed = listed.only(_is_last(points)[listed.coordinates[key.position]])
    own = [row.astype(INT64) for row in listed.coordinates]
    numbers = own.pop(key.position)
    for axis, row in zip(key.axes, points, strict=True):
        own.insert(axis, row[numbers])
    coordinates = []
    for item in key.items:
        row = np.full(len(numbers), item) if isinstance(item, int) else own.pop(0)
        if isinstance(item, range):
            row = item.start + row * (item.step if len(item) > 1 else 1)
        coordinates += [] if item is None else [row]
    stored = Entries(coordinates, listed.values, x.shape)
    return Leaf(stored.like(x.evaluated().content, ordered=False), x.fill)


def _is_last(points: Sequence[Array]) -> Array:
    """Of several assignments to one point, the last counts."""
    order = np.lexsort(points)
    is_last = np.ones(len(order), bool)
    is_last[order[:-1]] = np.any([np.diff(row[order]) != 0 for row in points], axis=0)
    return is_last


def _region(key: Key, shape: Shape) -> Lazy:
    """True at the elements that the key picks."""
    terms: list[Lazy] = [Constant(np.True_)]
    listed: dict[int, Array] = {}
    arrays, axis, kept = dict(zip(key.axes, key.points, strict=True)), 0, 0
    for item in key.items:
        if item is not None and not isinstance(item, int) and kept in arrays:
            listed[axis] = arrays[kept]
        elif item is not None and item != range(shape[axis]):
            within = _within(_ascending(item), shape[axis])
            terms.append(structure.with_new_axes(within, range(1, len(shape) - axis)))
        axis, kept = axis + (item is not None), kept + (not isinstance(item, int))
    if listed:
        sizes, ones = tuple(shape[axis] for axis in listed), np.ones(math.prod(key.block), bool)
        format = operations.default_format(sizes, len(ones))
        marked = importing.from_entries([*listed.values()], ones, sizes, format, BOOL)
        terms.append(view(Leaf(marked), shape, [*listed]))
    return reduce(partial(apply, np.logical_and), terms)


def _ascending(item: int | range) -> range:
    if isinstance(item, int):
        return range(item, item + 1)
    return item if item.step > 0 else item[::-1]


def _within(picked: range, size: int) -> Lazy:
    offsets = structure.numbers(-picked.start, size)
    zero, last = Constant(np.int64(0)), Constant(np.int64(picked[-1] - picked.start))
    inside = apply(np.equal, offsets, apply(np.minimum, apply(np.maximum, offsets, zero), last))
    if picked.step == 1 or len(picked) == 1:
        return inside
    gaps = apply(np.remainder, offsets, Constant(np.int64(picked.step)))
    return apply(np.logical_and, inside, apply(np.equal, gaps, zero))
