"""Sums of products in which some factors are mostly background, in time with their entries.

Such a factor is its excess plus its background everywhere, and the sum is multiplied out. Where
that would cancel, the factor is instead its entries plus its background off the pattern. A sum off
a pattern is a whole sum less a sum on it, and those two are then taken without rounding. If
the background is itself a product, they are taken in double precision, and the result is checked.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from sparsum.lazy.background import (
    LOSS,
    Parts,
    broadcast_sum,
    compact,
    is_small,
    sparse_parts,
    split,
    wide,
    with_rank,
)
from sparsum.lazy.base import Constant, Lazy, Shape
from sparsum.lazy.elementwise import apply, cast, factors_of, product_of, sum_of, where
from sparsum.lazy.patterns import Everywhere, Pattern
from sparsum.lazy.stored import Stored
from sparsum.lazy.structure import broadcast_to
from sparsum.lazy.views import View, view, without_axes
from sparsum.scalar.dtypes import BOOL
from sparsum.scalar.operators import MAXIMUM

_MOST_SPLIT = 3


class _TooLarge(Exception):
    """The exact form would need a temporary out of proportion to the operands."""


def total(value: Lazy, axes: Sequence[int]) -> Lazy | None:
    """The sum along `axes`, or None if it is no better taken this way."""
    if not value.has_sparse or value.is_sparse or value.dtype == BOOL:
        return None
    # What is built from one tensor's elements is kept whole, so no square is multiplied out.
    factors = factors_of(value)
    if (
        all(not isinstance(factor, View) for factor in factors)
        and _is_rooted(factors)
        and split(value)
    ):
        factors = [value]
    pairs = [(f, split(with_rank(f, value.ndim))) for f in factors]
    splits = [parts for _, parts in pairs if parts]
    plain = [with_rank(compact(f), value.ndim) for f, parts in pairs if not parts]
    if not 0 < len(splits) <= _MOST_SPLIT or any(f.is_sparse for f in plain):
        return None
    try:
        quick = len(factors) > 1 and all(parts.summands for parts in splits)
        terms = list((_multiplied_out if quick else _exactly)(splits, plain, axes, value.shape))
    except _TooLarge:
        if (rounded := _if_little_cancels(splits, plain, axes, value)) is None:
            return None
        terms = [rounded]
    kept = tuple(size for axis, size in enumerate(value.shape) if axis not in axes)
    result = cast(sum_of(terms), value.dtype)
    return broadcast_to(Everywhere(result) if result.is_sparse else result, kept)


def _is_rooted(factors: list[Lazy]) -> bool:
    """Whether several of them have sparse parts."""
    return sum(bool(sparse_parts(factor)) for factor in factors) > 1


def _multiplied_out(
    splits: list[Parts], plain: list[Lazy], axes: Sequence[int], shape: Shape
) -> Iterator[Lazy]:
    for choice in product(*(parts.summands or () for parts in splits)):
        yield broadcast_sum([*(f for term in choice for f in term), *plain], axes, shape)


def _exactly(
    splits: list[Parts], plain: list[Lazy], axes: Sequence[int], shape: Shape
) -> Iterator[Lazy]:
    for factors, avoided in _cases(splits, plain):
        yield (
            _off_patterns(avoided, factors, axes, shape)
            if avoided
            else broadcast_sum(factors, axes, shape)
        )


def _cases(splits: list[Parts], plain: list[Lazy]) -> Iterator[tuple[list[Lazy], list[Lazy]]]:
    """With each split factor on or off its pattern: all the factors, and the patterns to avoid."""
    for choice in product(*([None, *parts.terms] for parts in splits)):
        pairs = list(zip(splits, choice, strict=True))
        chosen = [f for parts, term in pairs for f in term or [parts.entries]]
        factors = list(map(wide, plain + chosen))
        yield factors, [Pattern(parts.entries, factors[0].dtype) for parts, term in pairs if term]


def _inclusion_and_exclusion(
    patterns: Sequence[Lazy], factors: list[Lazy], axes: Sequence[int], shape: Shape
) -> Iterator[Lazy]:
    """Terms that add up to the sum of the product where none of the patterns is stored."""
    for size in range(len(patterns) + 1):
        for some in combinations(patterns, size):
            term = broadcast_sum([*some, *factors], axes, shape)
            yield apply(np.negative, term) if size % 2 else term


def _if_little_cancels(
    splits: list[Parts], plain: list[Lazy], axes: Sequence[int], value: Lazy
) -> Lazy | None:
    """A background that is too large to sum exactly is summed with rounding, and then checked."""
    terms = [
        term.evaluated()
        for factors, avoided in _cases(splits, plain)
        for term in _inclusion_and_exclusion(avoided, factors, axes, value.shape)
    ]
    total = sum_of(terms).evaluated()
    if value.dtype.kind not in "fc":
        return total
    spare = LOSS * np.finfo(value.computes_in).eps / np.finfo(float).eps
    # The first term is that of the entries alone, which the written form adds up too.
    sizes = [_largest(term) for term in (total, *terms)]
    return total if max(sizes) / spare <= max(sizes[:2]) and math.isfinite(sizes[0]) else None


def _largest(value: Lazy) -> float:
    """Zero if it has no entries."""
    return max(float(Stored(MAXIMUM, apply(np.absolute, value), range(value.ndim)).scalar()), 0.0)


def _off_patterns(
    patterns: Sequence[Lazy], factors: list[Lazy], axes: Sequence[int], shape: Shape
) -> Lazy:
    """The sum of the product where none of the patterns is stored, without cancelling."""
    # An infinite fill is no common factor: beside terms of both signs it gives NaN.
    varying = [f for f in factors if any(f.shape[axis] > 1 for axis in axes) or _is_unbounded(f)]
    outside = [without_axes(f, axes) for f in factors if not any(f is v for v in varying)]
    one = Constant(factors[0].dtype.type(1), (1,) * len(shape))
    inside, count = product_of(varying or [one]), math.prod(shape[axis] for axis in axes)
    if not inside.is_sparse and not is_small(inside):
        raise _TooLarge
    total: Lazy = Constant(zero := inside.dtype.type(0))
    for piece, worth in _exactly_summable(inside, count << len(patterns)):
        share = sum_of(list(_inclusion_and_exclusion(patterns, [piece], axes, shape)))
        if worth is not None:
            some_left = apply(np.not_equal, share, Constant(zero))
            share = where(some_left, Constant(inside.dtype.type(worth)), Constant(zero))
        total = apply(np.add, total, share.evaluated())
    # With nothing off the patterns, even a background that is not finite adds nothing.
    nothing = Constant(total.dtype.type(0))
    return where(apply(np.not_equal, total, nothing), product_of([total, *outside]), nothing)


def _is_unbounded(value: Lazy) -> bool:
    return isinstance(value, Constant) and not np.isfinite(value.value)


def _exactly_summable(value: Lazy, count: int) -> Iterator[tuple[Lazy, float | None]]:
    """Pieces that add up to `value`, in each of which any `count` elements sum without rounding.

    Adding and removing a large power of two leaves just the leading bits, as in Rump, Ogita and
    Oishi's accurate summation. An infinity or NaN cannot be taken off a sum again, so its piece
    has ones where it is, and comes with the value that they stand for.
    """
    if isinstance(value, Constant) and _is_unbounded(value):
        yield Constant(value.dtype.type(1), value.shape), value.value
        return
    if value.dtype.kind not in "fc" or isinstance(value, Constant):
        yield value, None
        return
    if isinstance(value, View) and value.args:  # The pieces of what it repeats are far smaller.
        for piece, worth in _exactly_summable(value.args[0], count):
            yield view(piece, value.shape, value.axes), worth
        return
    rest = value.evaluated()
    while largest := _largest(rest):
        if not math.isfinite(largest) and rest.dtype.kind == "f":
            for worth in (math.inf, -math.inf):
                yield cast(apply(np.equal, rest, Constant(np.float64(worth))), rest.dtype), worth
            yield cast(apply(np.isnan, rest), rest.dtype), math.nan
            rest = where(apply(np.isfinite, rest), rest, Constant(rest.dtype.type(0))).evaluated()
            continue
        exponent = math.frexp(largest)[1] + count.bit_length() + 1
        if not 0 < largest < 2.0**900 or count >= 2**48:
            yield rest, None
            return
        shift = Constant(rest.dtype.type(2.0**exponent * (1 + 1j if rest.dtype.kind == "c" else 1)))
        leading = apply(np.subtract, apply(np.add, rest, shift), shift).evaluated()
        yield leading, None
        rest = apply(np.subtract, rest, leading).evaluated()
