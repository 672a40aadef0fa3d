"""Takes an expression apart into its entries on a pattern, and its background everywhere else.

The background is what a fill becomes beside a broadcast array. For `(X - mean) / std` it is the
row `-mean / std`. In general it is a short sum of products of small arrays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from typing import TypeAlias

import numpy as np

from sparsum.eager import conversions
from sparsum.eager.operands import Broadcast
from sparsum.lazy.base import Constant, Lazy, Leaf, View, view, without_axes
from sparsum.lazy.elementwise import (
    Cast,
    Elementwise,
    Pattern,
    apply,
    cast,
    made,
    product_of,
    sampled,
    sum_of,
    where,
)
from sparsum.lazy.stored import Stored
from sparsum.lazy.structure import broadcast_to, without
from sparsum.scalar.dtypes import BOOL, FLOAT64, Array
from sparsum.scalar.operators import ADD, FIRST

# A sum of products. Each factor has the rank of the whole, and one element along most axes.
Terms: TypeAlias = list[list[Lazy]]

_MOST_TERMS = 16
# A tensor with so few elements is quickest visited in full, which is also exact.
_SMALL = 2**16
# Adding the background everywhere, and taking it off the entries, may lose so many bits.
_SPARE_BITS = 4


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
                if large.any():
                    lines = broadcast_to(without(Leaf(large), np.False_).evaluated(), mask.shape)
                    mask = apply(np.bitwise_or, Pattern(mask, BOOL), lines)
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
        if not along:
            return None
        squares = partial(_squares, along, shape)
        on_entries, everywhere = squares([self.entries]), squares(term)
        with np.errstate(all="ignore"):
            own = on_entries + everywhere - squares([pattern, *term])
            large = ~(np.isfinite(everywhere) & (everywhere <= 4**_SPARE_BITS * own))
        stored = squares([pattern])[large] if large.any() else np.zeros(0)
        absent = math.prod(shape[axis] for axis in along) * len(stored) - int(stored.sum())
        return np.expand_dims(large, along), absent

    def viewed(self, through: View) -> Parts:
        return _Viewed(self, through)


class _Viewed(Parts):
    def __init__(self, parts: Parts, through: View) -> None:
        self.parts, self.through = parts, through
        (entries,), *terms = self._viewed([[parts.entries], *parts.terms])
        super().__init__(entries, terms)

    @cached_property
    def summands(self) -> Terms | None:
        return self.parts.summands and self._viewed(self.parts.summands)

    def _viewed(self, terms: Terms) -> Terms:
        (sparse,), *others = terms
        moved = view(sparse, self.through.shape, self.through.axes)
        return [[moved], *([_compact_view(f, self.through) for f in term] for term in others)]


def _squares(axes: Sequence[int], shape: tuple[int, ...], factors: list[Lazy]) -> Array:
    squared = [apply(np.square, cast(apply(np.absolute, f), FLOAT64)) for f in factors]
    return broadcast_sum(squared, axes, shape).evaluated().to_numpy()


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
    return value.size <= _SMALL + 8 * value.read


def split(value: Lazy) -> Parts | None:
    """Its parts, if it is large and mostly a background that is not zero."""
    if isinstance(value, View) and value.args:
        parts = split(value.args[0])
        return parts and parts.viewed(value)
    if value.parts is None:
        value.parts = _parts(value) or False
    return value.parts or None


def _parts(value: Lazy) -> Parts | None:
    if value.size <= _SMALL or value.dtype == BOOL or (value.is_sparse and value.fill == 0):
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
    if value.is_sparse and value.size <= _SMALL + 8 * stored:
        return None
    return Parts(sampled(value, mask).evaluated(), terms)


def is_pointwise(value: Lazy) -> bool:
    """Whether it is a dense function, not yet computed, of some sparse tensor's elements."""
    plain = isinstance(value, Cast) or (isinstance(value, Elementwise) and value.op is not FIRST)
    return (
        (plain or isinstance(value, View))
        and bool(value.args)
        and not value.is_sparse
        and value.has_sparse
    )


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
    if value.size <= _SMALL or value.size <= value.read or isinstance(value, Stored):
        whole = isinstance(value, Constant) or (
            isinstance(value, Stored) and value.size > value.read
        )
        factor = value if whole else value.evaluated()
        return [[with_rank(factor, ndim)]]
    if not isinstance(value, Elementwise) or not value.args:
        return None
    args = [_terms(arg, ndim) for arg in value.args]
    minus = with_rank(Constant(np.array(-1).astype(value.dtype)[()]), ndim)
    terms: Terms | None = None
    match value.function, args:
        case np.add, [[*left], [*right]]:
            terms = left + right
        case np.subtract, [[*left], [*right]]:
            terms = left + [[*term, minus] for term in right]
        case np.negative, [[*only]]:
            terms = [[*term, minus] for term in only]
        case (np.multiply, [[*left], [*right]]) | (np.square, [[*left] as right]):
            terms = [a + b for a in left for b in right]
        case np.divide, [[*left], [[divisor]]]:
            terms = [[*term, apply(np.reciprocal, divisor)] for term in left]
    return terms if terms and len(terms) <= _MOST_TERMS else None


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
