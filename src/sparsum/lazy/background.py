"""Takes an expression apart into its entries on a pattern, and its background everywhere else.

The background is what a fill becomes beside a broadcast array. For `(X - mean) / std` it is the
row `-mean / std`. In general it is a short sum of products of small arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import TypeAlias

import numpy as np

from sparsum.eager import conversions
from sparsum.eager.operands import Broadcast
from sparsum.lazy.base import SMALL, Constant, Lazy, Leaf
from sparsum.lazy.elementwise import (
    Elementwise,
    apply,
    cast,
    factors_of,
    is_pointwise,
    made,
    product_of,
    sampled,
    sum_of,
    where,
)
from sparsum.lazy.patterns import Pattern
from sparsum.lazy.stored import Stored
from sparsum.lazy.structure import broadcast_to, without
from sparsum.lazy.views import View, view, without_axes
from sparsum.scalar.dtypes import BOOL, FLOAT64, Array
from sparsum.scalar.operators import ADD

# A sum of products. Each factor has the rank of the whole, and one element along most axes.
Terms: TypeAlias = list[list[Lazy]]

_MOST_TERMS = 16
# What is added and taken off again may be so many times larger than what remains.
LOSS = 256


class Parts:
    """`entries` is sparse, with a fill of zero. `terms` add up to the other elements."""

    def __init__(self, entries: Lazy, terms: Terms) -> None:
        self.entries, self.terms = entries, terms

    @cached_property
    def summands(self) -> Terms | None:
        """Terms whose sum is every element: a sparse excess, and a background everywhere.

        That loses little if the background is not far larger than the elements themselves, along
        each line on which it is constant. A column whose mean is far above its deviation has few
        absent elements, so it is stored in full, with no background.
        """
        entries, terms, mask = self.entries, self.terms, self.entries
        if entries.dtype.kind in "fc":
            terms, room = [], conversions.count_entries(entries.evaluated().content)
            for term in self.terms:
                if (found := self._large_lines(term)) is None:
                    return None
                large, absent = found
                if (room := room - absent) < 0:
                    return None
                if absent:
                    lines = broadcast_to(without(Leaf(large), np.False_).evaluated(), mask.shape)
                    mask = apply(np.bitwise_or, Pattern(mask, BOOL), lines)
                if large.any():
                    zero = Constant(entries.dtype.type(0))
                    term = [
                        where(Leaf(large), zero, f).evaluated() if f.shape == large.shape else f
                        for f in term
                    ]
                terms.append(term)
        if mask is not entries:
            entries = where(Pattern(entries, BOOL), entries, _sum(self.terms))
        return [[sampled(apply(np.subtract, entries, _sum(terms)), mask).evaluated()], *terms]

    def _large_lines(self, term: list[Lazy]) -> tuple[Array, int] | None:
        """The lines on which a term dwarfs the elements, and how many of theirs are absent."""
        varying = [factor for factor in term if factor.size > 1]
        if not varying:  # A plain fill promises each element of a product its own accuracy.
            return None
        shape, pattern = self.entries.shape, Pattern(self.entries, self.entries.dtype)
        along = [axis for axis in range(len(shape)) if varying[0].shape[axis] == 1]
        whole = sum(map(is_low_rank, term))
        if whole > 1 or not (along or whole):  # Ranks multiply, and more so in the squares.
            return None
        along = [len(shape) - 1] if whole else along
        squares = partial(_squares, along, shape)
        on_entries, everywhere = squares([self.entries]), squares(term)
        with np.errstate(all="ignore"):
            own = on_entries + everywhere - squares([pattern, *term])
            large = ~(np.isfinite(everywhere) & (everywhere <= LOSS * own))
        if whole and large.any():
            return None
        stored = squares([pattern])[large] if large.any() else np.zeros(0)
        absent = math.prod(shape[axis] for axis in along) * len(stored) - int(stored.sum())
        return np.expand_dims(large, along), absent

    def viewed(self, through: View) -> Parts:
        return _Viewed(self, through)


class _Viewed(Parts):
    def __init__(self, parts: Parts, through: View) -> None:
        self.parts, self.through = parts, through
        super().__init__(_compact_view(parts.entries, through), self._viewed(parts.terms))

    @cached_property
    def summands(self) -> Terms | None:
        return self.parts.summands and self._viewed(self.parts.summands)

    def _viewed(self, terms: Terms) -> Terms:
        return [[_compact_view(factor, self.through) for factor in term] for term in terms]


def _squares(axes: Sequence[int], shape: tuple[int, ...], factors: list[Lazy]) -> Array:
    squared = [
        apply(np.multiply, wide(f), _mapped(wide(f), _conjugate))
        if is_low_rank(f)
        else apply(np.square, cast(apply(np.absolute, f), FLOAT64))
        for f in factors
    ]
    return broadcast_sum(squared, axes, shape).evaluated().to_numpy().real


def is_low_rank(value: Lazy) -> bool:
    """Whether it is a product of arrays, such as `U @ V.T`, that is larger than they are."""
    if isinstance(value, View) and value.args:
        return is_low_rank(value.args[0])
    is_sum = isinstance(value, Stored) and value.op is ADD and not value.is_sparse
    return is_sum and value.does_work and value.size > value.read


def wide(value: Lazy) -> Lazy:
    """In double precision, and still a factor that a sum can be moved into."""
    if value.dtype.kind in "iu":
        return value
    return _mapped(value, partial(cast, dtype=np.promote_types(value.computes_in, FLOAT64)))


def _conjugate(value: Lazy) -> Lazy:
    return apply(np.conjugate, value) if value.dtype.kind == "c" else value


def _mapped(value: Lazy, function: Callable[[Lazy], Lazy]) -> Lazy:
    """`function`, which commutes with sums and products, on the arrays that `value` is made of."""
    if isinstance(value, View) and value.args:
        return view(_mapped(value.args[0], function), value.shape, value.axes)
    if not (isinstance(value, Stored) and is_low_rank(value)):
        return function(value)
    factors = [_mapped(factor, function) for factor in factors_of(value.args[0])]
    return Stored(ADD, product_of(factors), value.axes)


def broadcast_sum(factors: Sequence[Lazy], axes: Sequence[int], shape: tuple[int, ...]) -> Lazy:
    """The sum of a product, as if it had `shape` along `axes`. No repeat is visited.

    The factors have the rank of `shape`, and the sparse ones a fill of zero.
    """
    varies = [f.is_sparse or any(f.shape[axis] > 1 for axis in axes) for f in factors]
    inside = [factor for factor, flag in zip(factors, varies, strict=True) if flag]
    outside = [without_axes(f, axes) for f, flag in zip(factors, varies, strict=True) if not flag]
    product = product_of(inside) if inside else None
    repeats = math.prod(shape[a] for a in axes if product is None or product.shape[a] == 1)
    total = [Stored(ADD, product, axes)] if product else []
    scale = [Constant(np.float64(repeats).astype(factors[0].dtype))] * (repeats != 1)
    return product_of([*total, *outside, *scale])


def _sum(terms: Terms) -> Lazy:
    return sum_of(list(map(product_of, terms)))


def is_small(value: Lazy) -> bool:
    """Whether it has not many more elements than the arrays that it is made from."""
    return value.size <= SMALL + 8 * value.read


def split(value: Lazy) -> Parts | None:
    """Its parts, if it is large and mostly a background that is not zero."""
    if isinstance(value, View) and value.args:
        parts = split(value.args[0])
        return parts and parts.viewed(value)
    if value.parts is None:
        value.parts = _parts(value) or False
    return value.parts or None


def _parts(value: Lazy) -> Parts | None:
    if value.size <= SMALL or (value.is_sparse and value.fill == 0):
        return None
    if not (sparse := sparse_parts(value)) or (not value.is_sparse and is_small(value)):
        return None
    masks: list[Lazy] = [
        Pattern(broadcast_to(part.evaluated(), value.shape), BOOL) for part in sparse
    ]
    mask = reduce(partial(apply, np.bitwise_or), masks)
    if (terms := _terms(_background(value), value.ndim)) is None:
        return None
    stored = sum(
        conversions.count_entries(p.evaluated().content) * value.size // p.size for p in sparse
    )
    if value.is_sparse and value.size <= SMALL + 8 * stored:
        return None
    return Parts(sampled(value, mask).evaluated(), terms)


def sparse_parts(value: Lazy) -> list[Lazy]:
    """The sparse tensors, in its own axes, outside whose patterns it is only background."""
    if value.is_sparse:
        return [value]
    found = [p for arg in value.args for p in sparse_parts(arg)] if is_pointwise(value) else []
    if isinstance(value, View):
        return [view(broadcast_to(p, value.args[0].shape), value.shape, value.axes) for p in found]
    return list({id(part): part for part in found}.values())


def _background(value: Lazy) -> Lazy:
    if value.is_sparse:
        return Constant(value.fill)
    if not is_pointwise(value):
        return compact(value)
    args = list(map(_background, value.args))
    if isinstance(value, View):
        return _compact_view(args[0], value)
    if isinstance(value, Elementwise):
        return made(value.function, value.op, args, value.dtype, {})
    return cast(args[0], value.dtype)


def _terms(value: Lazy, ndim: int) -> Terms | None:
    """None if it is large and is no short sum of products, as `exp(u * v.T)` is not."""
    if isinstance(value, Constant) or (value.size > SMALL and is_low_rank(value)):
        return [[with_rank(value, ndim)]]
    if value.size <= SMALL or value.size <= value.read:
        return [[with_rank(value.evaluated(), ndim)]]
    if isinstance(value, View) and value.args:
        inner = _terms(value.args[0], value.args[0].ndim)
        return inner and [[with_rank(_compact_view(f, value), ndim) for f in t] for t in inner]
    if not isinstance(value, Elementwise) or not value.args:
        return None
    args = [_terms(arg, ndim) for arg in value.args]
    minus = with_rank(Constant(np.array(-1).astype(value.dtype)[()]), ndim)
    terms: Terms | None = None
    match value.function, args:
        case np.add, [[*left], [*right]]:
            terms = _without_zeros(left) + _without_zeros(right)
        case np.subtract, [[*left], [*right]]:
            terms = _without_zeros(left) + [[*term, minus] for term in _without_zeros(right)]
        case np.negative, [[*only]]:
            terms = [[*term, minus] for term in only]
        case (np.multiply, [[*left], [*right]]) | (np.square, [[*left] as right]):
            terms = [a + b for a in left for b in right]
        case np.divide, [[*left], [[divisor]]]:
            terms = [[*term, apply(np.reciprocal, divisor)] for term in left]
    return terms if terms and len(terms) <= _MOST_TERMS else None


def _without_zeros(terms: Terms) -> Terms:
    return [t for t in terms if not all(isinstance(f, Constant) and not f.value for f in t)]


def compact(value: Lazy) -> Lazy:
    """A dense `value` with one element along each axis that it is only broadcast along."""
    if isinstance(value, Constant):
        return Constant(value.value, (1,) * value.ndim)
    if isinstance(value, Leaf) and isinstance(value.content, Broadcast) and not value.is_sparse:
        return Leaf(conversions.unrepeated(value.content))
    if isinstance(value, View) and value.args and not value.is_sparse:
        return _compact_view(compact(value.args[0]), value)
    return value


def _compact_view(arg: Lazy, through: View) -> Lazy:
    arg, shape = with_rank(arg, len(through.axes)), [1] * through.ndim
    axes = [axis if size > 1 else None for axis, size in zip(through.axes, arg.shape, strict=True)]
    for axis, size in zip(axes, arg.shape, strict=True):
        if axis is not None:
            shape[axis] = size
    return view(arg, tuple(shape), axes)


def with_rank(value: Lazy, ndim: int) -> Lazy:
    return broadcast_to(value, (1,) * (ndim - value.ndim) + value.shape)
