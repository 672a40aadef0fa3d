"""Finds, sorts and counts elements, in time that depends on the stored entries alone."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsum.eager import entries
from sparsum.eager.conversions import count_entries
from sparsum.eager.entries import Entries
from sparsum.errors import ShapeError
from sparsum.lazy import blocks, derivable, tape
from sparsum.lazy.background import split
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.elementwise import apply, product_of, where
from sparsum.lazy.joining import reshape
from sparsum.lazy.patterns import Filtered
from sparsum.lazy.reductions import reduce
from sparsum.lazy.stored import Stored
from sparsum.lazy.structure import (
    along,
    applied,
    broadcast_to,
    in_numpy,
    moved,
    numbers,
    pattern,
    with_new_axes,
)
from sparsum.lazy.views import without_axes
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INT64, Array
from sparsum.scalar.operators import MINIMUM


@derivable.step
def position(ufunc: np.ufunc, x: Lazy, axis: int | None) -> Lazy:
    """The first place of what `ufunc`, a minimum or maximum, picks. A NaN is picked first."""
    if not (x.size if axis is None else x.shape[axis]):
        raise ShapeError(f"there is no {ufunc.__name__} of no elements")
    if blocks.is_large_and_unbuilt(x) and not x.on_gpu:
        return _in_best_row(ufunc, x) if axis is None else _position_unbuilt(ufunc, x, axis)
    if not (x.is_sparse or x.on_gpu):
        return Leaf(_in_numpy(ufunc, x, axis))
    x = x.evaluated()
    if axis is None:
        return _flat_position(ufunc, x)
    best = reduce(ufunc, x, [axis]).evaluated()
    return _first_of(best, x, axis, Constant(x.fill) if x.is_sparse else None)


def _in_numpy(ufunc: np.ufunc, x: Lazy, axis: int | None) -> Array:
    find = np.argmin if ufunc is np.minimum else np.argmax
    return np.asarray(find(x.evaluated().to_numpy(), axis))


def _position_unbuilt(ufunc: np.ufunc, x: Lazy, axis: int) -> Lazy:
    """Among the entries if the absent elements are alike along the axis, and else by blocks."""
    parts = split(x)
    if parts and len(parts.terms) == 1 and (fills := product_of(parts.terms[0])).shape[axis] == 1:
        best = reduce(ufunc, x, [axis]).evaluated()
        stored = broadcast_to(parts.entries, x.shape)
        return _first_of(best, stored, axis, without_axes(fills, [axis]))
    last = moved(x, [axis], [x.ndim - 1])
    return Leaf(blocks.by_blocks(last, partial(_in_numpy, ufunc, axis=-1)))


def _flat_position(ufunc: np.ufunc, x: Lazy) -> Lazy:
    if x.ndim == 1:
        return position(ufunc, x, 0)
    if not x.on_gpu and x.size < 2**63 and x.shape[0] > count_entries(x.evaluated().content):
        return position(ufunc, reshape(x, (x.size,)), 0)  # The best of each row might not fit.
    return _in_best_row(ufunc, x)


def _in_best_row(ufunc: np.ufunc, x: Lazy) -> Lazy:
    first = position(ufunc, reduce(ufunc, x, range(1, x.ndim)), 0).scalar()
    within = position(ufunc, along(x, 0, int(first)), None).scalar()
    return Constant(np.int64(int(first) * math.prod(x.shape[1:]) + int(within)))


def _first_of(best: Lazy, x: Lazy, axis: int, fills: Lazy | None) -> Lazy:
    """Where each line along the axis first has its `best`. Its absent elements are its `fills`."""
    size, stored = x.shape[axis], pattern(x)
    part = partial(along, stored, axis)

    def first(where_true: Lazy, start: int) -> Lazy:
        others = [n for n in range(x.ndim) if n != axis]
        places = with_new_axes(numbers(start, where_true.shape[axis]), others)
        return Stored(
            MINIMUM, Filtered(broadcast_to(places, where_true.shape), where_true, 0), [axis]
        )

    hits = apply(np.logical_and, stored, _is_best(x, with_new_axes(best, [axis])))
    if fills is None:
        return first(hits, 0)
    # The first absent element is at the start, or just after a stored one.
    gaps = apply(np.logical_and, part(slice(-1)), apply(np.logical_not, part(slice(1, None))))
    absent = where(part(0), first(gaps, 1), Constant(np.int64(0)))
    past_the_end = Constant(np.int64(size))
    return apply(np.minimum, first(hits, 0), where(_is_best(fills, best), absent, past_the_end))


def _is_best(values: Lazy, best: Lazy) -> Lazy:
    return apply(np.logical_or, apply(np.equal, values, best), apply(np.not_equal, values, values))


def entries_of(x: Lazy) -> Entries:
    """What a sparse `x` stores, to be looked at."""
    tape.spoil()
    return Entries.of(x.evaluated().content)


def nonzero(x: Lazy) -> Sequence[Array]:
    if not x.ndim:
        raise ShapeError("a tensor without dimensions has no coordinates")
    if not x.is_sparse or x.fill != 0:
        return np.nonzero(x.evaluated().to_numpy())
    listed = entries_of(x)
    return (listed if listed.values.all() else listed.only(listed.values != 0)).coordinates


def sort(x: Lazy, axis: int, descending: bool) -> Lazy:
    if isinstance(x, Constant):
        return x
    last = moved(x, [axis], [x.ndim - 1])
    if x.is_sparse:
        ordered = applied(partial(entries.sort, fill=x.fill, descending=descending), last)
    else:
        step = -1 if descending else 1
        ordered = in_numpy(
            lambda a: np.sort(a[..., ::step], stable=True)[..., ::step], x.size, last
        )
    return moved(ordered, [x.ndim - 1], [axis])


def distinct(x: Lazy, equal_nan: bool, counted: bool) -> tuple[Array, Array | None]:
    """The sorted values that occur in `x`, and if they are `counted`, how often."""
    derivable.looked_at(x)
    fill: Any
    if x.is_sparse:
        tape.spoil()
        stored, fill = entries.values_of(x.evaluated().content), x.fill
    elif isinstance(x, Constant):
        stored, fill = np.zeros(0, x.dtype), x.value
    else:
        stored, fill = x.evaluated().to_numpy().ravel(), None
    absent = x.size - len(stored)
    copies = absent if fill != fill and not equal_nan else min(absent, 1)
    memory.ensure_room(copies * x.dtype.itemsize, "a list of distinct NaNs")
    elements = np.concatenate([stored, np.full(copies, fill, x.dtype)]) if copies else stored
    if not counted:
        return np.unique(elements, equal_nan=equal_nan), None
    values, counts = np.unique(elements, return_counts=True, equal_nan=equal_nan)
    if absent > copies:
        if x.size >= 2**63:
            raise ShapeError(f"the elements of shape {x.shape} cannot be counted in 64 bits")
        counts[min(int(values.searchsorted(fill)), len(values) - 1)] += absent - copies
    return values, counts


def first_places(x: Lazy) -> Array:
    """Where in the flattened `x`, which is sparse, each `distinct` value first occurs."""
    listed = entries_of(x)
    elements = listed.values
    places = entries.raveled(listed.coordinates, x.shape, len(elements)).astype(INT64)
    if len(places) < x.size:
        gap = int(np.searchsorted(places - np.arange(len(places)), 1))
        places, elements = np.insert(places, gap, gap), np.insert(elements, gap, np.asarray(x.fill))
    return places[np.unique(elements, return_index=True)[1]]
