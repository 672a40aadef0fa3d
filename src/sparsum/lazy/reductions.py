"""Reductions and contractions, which take time in proportion to the stored entries."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sparsum.eager import operations
from sparsum.eager.subscripts import Labels
from sparsum.elements.element import compute_type, numpy_type
from sparsum.errors import ShapeError
from sparsum.graph.nodes import PINNED
from sparsum.lazy import derivable, separated
from sparsum.lazy.background import split
from sparsum.lazy.base import Constant, Lazy, Leaf, same_value
from sparsum.lazy.elementwise import apply, cast, product_of, where
from sparsum.lazy.patterns import Pattern, Refilled
from sparsum.lazy.stored import Stored
from sparsum.lazy.structure import broadcast_to
from sparsum.lazy.views import view, without_axes
from sparsum.scalar import ufuncs
from sparsum.scalar.dtypes import BOOL, FLOAT64, INT64
from sparsum.scalar.operators import ADD, Operator


@derivable.step
def reduce(ufunc: np.ufunc, arg: Lazy, axes: Sequence[int], names: Sequence[str] = ()) -> Lazy:
    """Absent elements are counted, and folded in all at once."""
    count = math.prod(arg.shape[axis] for axis in axes)
    if not count and ufunc.identity is None:
        raise ShapeError(f"there is no {ufunc.__name__} of no elements")
    if not axes:
        return arg
    if (op := ufuncs.native(ufunc, [arg.computes_in])) is None:
        return Leaf(np.asarray(ufunc.reduce(arg.evaluated().to_numpy(), tuple(axes))))
    if ufunc is not np.add and arg.dtype != arg.computes_in:  # A narrow type may lack the identity.
        return cast(reduce(ufunc, cast(arg, arg.computes_in), axes, names), arg.dtype)
    if isinstance(arg, Constant) and count:
        shape = tuple(size for axis, size in enumerate(arg.shape) if axis not in axes)
        return _repeated(ufunc, Constant(arg.value, shape), _count(arg, axes))
    if ufunc is np.add and (total := separated.total(arg, axes)):
        return total
    if ufunc is not np.add and (staged := _over_background(ufunc, op, arg, axes)):
        return staged
    stored = Stored(op, arg, axes, names)
    if not arg.is_sparse or not count or same_value(arg.fill, op.identity_in(arg.computes_in)):
        return stored
    absent = count_absent(arg, axes)
    fills = _repeated(ufunc, Constant(arg.fill), absent)
    absorbs = ufuncs.absorbed(ufunc, 0, arg.fill) is not None
    return where(absent, Constant(arg.fill) if absorbs else apply(ufunc, stored, fills), stored)


def _over_background(ufunc: np.ufunc, op: Operator, arg: Lazy, axes: Sequence[int]) -> Lazy | None:
    """First along the axes on which the absent elements are all alike, if there are any."""
    if arg.is_sparse or (parts := split(arg)) is None or len(parts.terms) != 1:
        return None
    background = product_of(parts.terms[0])
    if not (level := [axis for axis in axes if background.shape[axis] == 1]):
        return None
    entries = Refilled(broadcast_to(parts.entries, arg.shape), op.identity_in(arg.computes_in))
    stored, absent = Stored(op, entries, level), count_absent(entries, level)
    fills = _repeated(ufunc, without_axes(background, level), absent)
    left = [axis - sum(other < axis for other in level) for axis in axes if axis not in level]
    return reduce(ufunc, where(absent, apply(ufunc, stored, fills), stored), left)


def _count(arg: Lazy, axes: Sequence[int]) -> Constant:
    count = math.prod(arg.shape[axis] for axis in axes)
    return Constant((INT64 if count < 2**63 else FLOAT64).type(count))


def count_absent(arg: Lazy, axes: Sequence[int]) -> Lazy:
    everything = _count(arg, axes)
    return apply(np.subtract, everything, Stored(ADD, Pattern(arg, everything.dtype), axes))


def _repeated(ufunc: np.ufunc, value: Lazy, times: Lazy) -> Lazy:
    """`ufunc` over a run of equal values, if the run is not empty."""
    if ufunc is np.bitwise_xor:
        odd = apply(np.remainder, times, Constant(times.dtype.type(2)))
        return where(odd, value, Constant(value.dtype.type(0)))
    if ufunc not in (np.add, np.multiply) or value.dtype == BOOL:
        return value
    own = value.computes_in  # A narrow float's own dtype does not say that it is one.
    wide = np.promote_types(own, FLOAT64) if own.kind in "fc" else INT64
    run = apply(np.multiply if ufunc is np.add else np.power, cast(value, wide), cast(times, wide))
    return cast(run, value.dtype)


def contract(labels: Labels, factors: Sequence[Lazy]) -> Lazy:
    """A narrow type is rounded once, at the end."""
    element = operations.common_element([factor.dtype for factor in factors])
    factors = [cast(factor, compute_type(element)) for factor in factors]
    order = [*labels.result, *(index for index in labels.extents if index not in labels.result)]
    shape, axes = (
        tuple(labels.extents[index] for index in order),
        range(len(labels.result), len(order)),
    )
    spread = [
        view(factor, shape, [None if index == PINNED else order.index(index) for index in indices])
        for factor, indices in zip(factors, labels.operands, strict=True)
    ]
    return cast(reduce(np.add, product_of(spread), axes), numpy_type(element))
