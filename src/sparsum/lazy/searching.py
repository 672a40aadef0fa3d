"""Where the least or greatest element is, in time proportional to the stored entries."""

import math

import numpy as np

from sparsum.errors import ShapeError
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.elementwise import Filtered, apply, where
from sparsum.lazy.reductions import Stored, reduce
from sparsum.lazy.structure import broadcast_to, numbers, pattern, subscript, with_new_axes
from sparsum.scalar.operators import MINIMUM


def position(ufunc: np.ufunc, x: Lazy, axis: int | None) -> Lazy:
    """The first place of what `ufunc`, a minimum or maximum, picks. A NaN is picked first."""
    if not (x.size if axis is None else x.shape[axis]):
        raise ShapeError(f"there is no {ufunc.__name__} of no elements")
    if not x.is_sparse:
        find = np.argmin if ufunc is np.minimum else np.argmax
        return Leaf(np.asarray(find(x.evaluated().to_numpy(), axis)))
    x = x.evaluated()
    return _flat_position(ufunc, x) if axis is None else _position_along(ufunc, x, axis)


def _flat_position(ufunc: np.ufunc, x: Lazy) -> Lazy:
    if x.ndim == 1:
        return position(ufunc, x, 0)
    first = position(ufunc, reduce(ufunc, x, range(1, x.ndim)), 0).scalar()
    within = position(ufunc, subscript(x, int(first)), None).scalar()
    return Constant(np.int64(int(first) * math.prod(x.shape[1:]) + int(within)))


def _position_along(ufunc: np.ufunc, x: Lazy, axis: int) -> Lazy:
    size, stored = x.shape[axis], pattern(x)
    best = reduce(ufunc, x, [axis]).evaluated()

    def along(key: slice | int) -> Lazy:
        return subscript(stored, (slice(None),) * axis + (key,))

    def first(where_true: Lazy, start: int) -> Lazy:
        others = [n for n in range(x.ndim) if n != axis]
        places = with_new_axes(numbers(start, where_true.shape[axis]), others)
        return Stored(
            MINIMUM, Filtered(broadcast_to(places, where_true.shape), where_true, 0), [axis]
        )

    hits = apply(np.logical_and, stored, _is_best(x, with_new_axes(best, [axis])))
    # The first absent element is at the start, or just after a stored one.
    gaps = apply(np.logical_and, along(slice(-1)), apply(np.logical_not, along(slice(1, None))))
    absent = where(along(0), first(gaps, 1), Constant(np.int64(0)))
    past_the_end = Constant(np.int64(size))
    return apply(
        np.minimum, first(hits, 0), where(_is_best(Constant(x.fill), best), absent, past_the_end)
    )


def _is_best(values: Lazy, best: Lazy) -> Lazy:
    return apply(np.logical_or, apply(np.equal, values, best), apply(np.not_equal, values, values))
