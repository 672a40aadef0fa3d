"""Variances, and reductions that skip NaNs."""

import math
from collections.abc import Sequence

import numpy as np

from sparsum.lazy import derivable
from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.elementwise import apply, cast, made, where
from sparsum.lazy.patterns import Everywhere, Refilled
from sparsum.lazy.reductions import count_absent, reduce
from sparsum.lazy.structure import with_new_axes
from sparsum.scalar.dtypes import FLOAT64
from sparsum.scalar.operators import SUBTRACT


def number(value: float) -> Constant:
    return Constant(np.float64(value), weak=float)


def replacing_nan(x: Lazy, value: float, of: Lazy | None = None) -> Lazy:
    """`x`, but `value` wherever it is NaN, or wherever `of` is."""
    of = x if of is None else of
    return where(apply(np.isnan, of), number(value), x) if of.dtype.kind not in "biu" else x


def count(x: Lazy, axes: Sequence[int], skip_nan: bool) -> Lazy:
    if not skip_nan or x.dtype.kind in "biu":
        return number(math.prod(x.shape[axis] for axis in axes))
    return reduce(np.add, cast(apply(np.equal, x, x), FLOAT64), axes)


def widened(x: Lazy) -> Lazy:
    """A running sum is as accurate as NumPy's pairwise one only in double precision."""
    return cast(x, np.promote_types(x.computes_in, FLOAT64))


def mean(x: Lazy, axes: Sequence[int], skip_nan: bool) -> Lazy:
    total = reduce(np.add, widened(replacing_nan(x, 0) if skip_nan else x), axes)
    return quotient(total, count(x, axes, skip_nan))


def quotient(total: Lazy, count: Lazy) -> Lazy:
    """An absent total does not absorb, since the mean of nothing is NaN."""
    is_empty = apply(np.equal, count, number(0))
    result = apply(np.divide, total, count)
    return where(is_empty, number(np.nan), result) if total.is_sparse and count.args else result


@derivable.step
def variance(x: Lazy, axes: Sequence[int], correction: float, skip_nan: bool) -> Lazy:
    """Two passes. Stored entries are centred one by one, so that a large mean cannot cancel, and
    the absent ones all at once."""
    wide, centre = widened(x), mean(x, axes, skip_nan)
    centre = centre if isinstance(centre, Constant) else centre.evaluated()
    centres = with_new_axes(centre, axes)
    if x.is_sparse:
        everywhere = Everywhere(centres) if centres.is_sparse else centres
        deviations = made(
            np.subtract, SUBTRACT, [Refilled(wide, 0), everywhere], wide.dtype, {0: 0}
        )
    else:
        deviations = apply(np.subtract, wide, centres)
    squares = squared(deviations)
    total = reduce(np.add, replacing_nan(squares, 0, of=x) if skip_nan else squares, axes)
    if x.is_sparse and not (skip_nan and x.fill != x.fill):
        absent = count_absent(x, axes)
        each = squared(apply(np.subtract, Constant(wide.fill), centre))
        total = apply(np.add, total, where(absent, apply(np.multiply, absent, each), number(0)))
    freedom = apply(np.subtract, count(x, axes, skip_nan), number(correction))
    result = apply(np.divide, total, apply(np.maximum, freedom, number(0)))
    return (
        where(apply(np.greater, freedom, number(0)), result, number(np.nan)) if skip_nan else result
    )


def squared(x: Lazy) -> Lazy:
    """The square of the magnitude."""
    return apply(np.square, apply(np.absolute, x) if x.dtype.kind == "c" else x)


def extreme(ufunc: np.ufunc, x: Lazy, axes: Sequence[int]) -> Lazy:
    """The least or greatest element that is not NaN."""
    if x.dtype.kind in "biu":
        return reduce(ufunc, x, axes)
    best = reduce(ufunc, replacing_nan(x, np.inf if ufunc is np.minimum else -np.inf), axes)
    return where(reduce(np.bitwise_or, apply(np.equal, x, x), axes), best, number(np.nan))
