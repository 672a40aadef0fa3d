"""Searching, sorting and sets."""

from typing import Any, NamedTuple

import numpy as np

from sparsum.array.elementwise import on_values
from sparsum.array.manipulation import flat, flat_unless
from sparsum.array.methods import implements
from sparsum.array.repeats import replayed
from sparsum.array.results import compute, deliver
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.eager import pieces
from sparsum.eager.values import cast
from sparsum.errors import ArgumentError
from sparsum.lazy import elementwise, indexing, searching
from sparsum.lazy.base import Lazy
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INT64


class UniqueAll(NamedTuple):
    values: Result
    indices: Result
    inverse_indices: Result
    counts: Result


class UniqueCounts(NamedTuple):
    values: Result
    counts: Result


class UniqueInverse(NamedTuple):
    values: Result
    inverse_indices: Result


def _dense(array: Any, x: Any) -> Result:
    return deliver(Tensor(np.asarray(array)), [x])


@implements()
@replayed
def where(condition: Any, x: Any = None, y: Any = None, /) -> Result:
    """As `numpy.where`."""
    if (x is None) != (y is None):
        raise ArgumentError("where takes a condition, and both choices or neither")
    return nonzero(condition) if x is None else compute(elementwise.where, (condition, x, y))


@implements()
def nonzero(x: Any, /) -> tuple[Result, ...]:
    """As `numpy.nonzero`. Stored zeros are left out."""
    return tuple(_dense(cast(row, INT64, copy=True), x) for row in searching.nonzero(lazy_of(x)))


@implements()
def argwhere(x: Any, /) -> Result:
    """As `numpy.argwhere`."""
    rows = searching.nonzero(lazy_of(x))
    by_axis = memory.buffer(len(rows) * len(rows[0]), INT64, False, "argwhere", "coordinates")
    by_axis = by_axis.reshape(len(rows), len(rows[0]))  # NumPy's is a transpose too.
    pieces.for_each(lambda s: np.stack([r[s] for r in rows], out=by_axis[:, s]), len(rows[0]))
    return _dense(by_axis.T, x)


@implements()
def flatnonzero(x: Any, /) -> Result:
    """As `numpy.flatnonzero`."""
    return _dense(searching.nonzero(flat(lazy_of(x)))[0].astype(INT64), x)


@implements()
@replayed
def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Result:
    """As `numpy.sort`. A sparse tensor stays sparse."""
    return compute(lambda x: searching.sort(*flat_unless(x, axis), descending), [x])


@implements()
def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Result:
    """As `numpy.argsort`, and always stable. A permutation is dense."""
    lazy, own = flat_unless(lazy_of(x), axis)
    memory.ensure_room(lazy.size * (8 + lazy.dtype.itemsize), "argsort")
    array = lazy.evaluated().to_numpy()
    if not descending:
        return _dense(np.argsort(array, own, stable=True), x)
    backwards = np.argsort(np.flip(array, own), own, stable=True)
    return _dense(array.shape[own] - 1 - np.flip(backwards, own), x)


@implements()
def searchsorted(x1: Any, x2: Any, /, side: Any = "left", sorter: Any = None) -> Result:
    """As `numpy.searchsorted`."""
    if np.ndim(x1) != 1 or side not in ("left", "right"):
        raise ArgumentError("searchsorted needs a vector, and a side of 'left' or 'right'")
    lazy = lazy_of(x1)
    if sorter is not None:
        lazy = indexing.subscript(lazy, lazy_of(sorter))
    stored = searching.entries_of(lazy).values if lazy.is_sparse else lazy.evaluated().to_numpy()
    absent, fill = lazy.size - len(stored), np.array([lazy.fill] * lazy.is_sparse, lazy.dtype)

    def places(values: Any) -> Any:
        return stored.searchsorted(values, side) + absent * fill.searchsorted(values, side)

    return on_values(places, x2)


@implements()
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Result:
    """As `numpy.isin`."""
    values, _ = searching.distinct(lazy_of(x2), equal_nan=True, counted=False)
    return on_values(lambda array: np.isin(array, values, invert=invert), x1)


def _unique(x: Any, equal_nan: bool, index: bool, inverse: bool, counts: bool) -> list[Result]:
    lazy = lazy_of(x)
    # Each NaN is a value of its own unless they count as equal, so their numbers are all distinct.
    if (index or inverse) and (not lazy.is_sparse or (not equal_nan and _has_nan(lazy))):
        found = np.unique(lazy.evaluated().to_numpy(), index, inverse, counts, equal_nan=equal_nan)  # type: ignore[call-overload]
        return [_dense(array, x) for array in found]
    values, numbers = searching.distinct(lazy, equal_nan, counts)
    results = [_dense(values, x)]
    if index:
        results.append(_dense(searching.first_places(lazy), x))
    if inverse:
        results.append(on_values(values.searchsorted, x))
    return [*results, _dense(numbers, x)] if counts else results


def _has_nan(x: Lazy) -> bool:
    return bool(np.isnan(searching.distinct(x, equal_nan=True, counted=False)[0]).any())


@implements()
def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Result:
    """As `numpy.unique`, over all axes."""
    results = _unique(x, equal_nan, return_index, return_inverse, return_counts)
    return tuple(results) if len(results) > 1 else results[0]


@implements()
def unique_values(x: Any, /) -> Result:
    """The values that occur, in order."""
    return unique(x, equal_nan=False)


@implements()
def unique_counts(x: Any, /) -> UniqueCounts:
    """As `numpy.unique_counts`."""
    return UniqueCounts(*_unique(x, False, index=False, inverse=False, counts=True))


@implements()
def unique_inverse(x: Any, /) -> UniqueInverse:
    """As `numpy.unique_inverse`. The inverse of a sparse tensor without NaNs is sparse."""
    return UniqueInverse(*_unique(x, False, index=False, inverse=True, counts=False))


@implements()
def unique_all(x: Any, /) -> UniqueAll:
    """As `numpy.unique_all`."""
    return UniqueAll(*_unique(x, False, index=True, inverse=True, counts=True))
