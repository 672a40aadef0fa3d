"""Reductions and contractions, which take time in proportion to the stored entries."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce as fold

import numpy as np

from sparsum.eager import conversions
from sparsum.eager.operands import Content
from sparsum.eager.subscripts import Labels
from sparsum.errors import ShapeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Node
from sparsum.lazy.base import Constant, Indices, Kernel, Lazy, Leaf, Shape, View, same_value, view
from sparsum.lazy.elementwise import (
    Pattern,
    Refilled,
    apply,
    cast,
    everywhere,
    factors_of,
    promoted,
    where,
)
from sparsum.lazy.structure import broadcast_to
from sparsum.scalar import ufuncs
from sparsum.scalar.dtypes import BOOL, FLOAT64, INT64
from sparsum.scalar.operators import ADD, Operator


class Stored(Lazy):
    """`op` over only the stored elements along some axes."""

    def __init__(
        self, op: Operator, arg: Lazy, axes: Sequence[int], names: Sequence[str] = ()
    ) -> None:
        self.op, self.axes, self.names = op, tuple(axes), names
        self.kept = [axis for axis in range(arg.ndim) if axis not in axes]
        spread = frozenset(n for n, axis in enumerate(self.kept) if axis in arg.spread)
        sparse = arg.is_sparse and bool(self.kept) and (len(spread) > 1 or arg.has_vector)
        shape = tuple(arg.shape[axis] for axis in self.kept)
        super().__init__(
            shape, arg.dtype, op.identity_in(arg.computes_in) if sparse else None, [arg]
        )
        self.spread, self.has_vector = spread if sparse else frozenset(), sparse and self.ndim == 1
        self.is_sparse_sum = sparse and op is ADD

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        if not self.args[0].size or not self.op.reorderable:
            return False
        if self.op is not ADD and self.has_sparse:
            return False
        if kernel.schedule:
            return True
        if self.has_sparse:
            # Joining the kernel's sum must not take stored zeros from a sparse result's pattern.
            if as_factor:
                return self.is_sparse or not kernel.result.is_sparse
            return not self.is_sparse and self._is_row_by_row(kernel)
        # A dense result larger than its inputs is worth computing only where it is needed, or
        # not at all if the sum around it can be taken first.
        if kernel.body.is_sparse:
            return self.size > self.read
        return (
            as_factor and self.op is ADD and self.size > max(kernel.body.read, kernel.result.size)
        )

    def _is_row_by_row(self, kernel: Kernel) -> bool:
        """Whether each element is needed once, and is summed in one go as its terms are stored."""
        if kernel.body is not kernel.result or kernel.result.is_sparse or self.ndim != 1:
            return False
        if kernel.result.shape != self.shape or len(self.axes) != 1:
            return False
        factors = [f for f in factors_of(self.args[0]) if f.has_sparse]
        return len(factors) == 1 and _first_axis(factors[0]) == self.kept[0]

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        (arg,) = self.args
        summed = kernel.new_indices([arg.shape[axis] for axis in self.axes], self.names)
        by_axis = dict(zip((*self.kept, *self.axes), (*indices, *summed), strict=True))
        body = arg.node(
            kernel, tuple(by_axis[axis] for axis in range(arg.ndim)), as_factor and self.op is ADD
        )
        if not (as_factor and (self.op is ADD or kernel.result is self)):
            total = nodes.total(body, summed, self.op)
            # A dense sum of no terms is a zero like any other, to the function around it.
            return everywhere(kernel, total) if self.has_sparse and not self.is_sparse else total
        kernel.summed += summed
        return body

    def compute(self, format: Format | None = None) -> Content:
        kernel = Kernel(self, self.args[0])
        return kernel.run(self.inline(kernel, kernel.indices, True), format, self.op)


def _first_axis(value: Lazy) -> int | None:
    """The axis along which the first level of a stored matrix runs, if that level is full."""
    if isinstance(value, View) and value.args:
        axis = _first_axis(value.args[0])
        return None if axis is None else value.axes[axis]
    if not (isinstance(value, Leaf) and isinstance(value.content, Storage)):
        return None
    format = value.content.type.format
    return format.order[0] if format.is_permutation and format.levels[0].full else None


def reduce(ufunc: np.ufunc, arg: Lazy, axes: Sequence[int], names: Sequence[str] = ()) -> Lazy:
    """Absent elements are counted, and folded in all at once."""
    count = math.prod(arg.shape[axis] for axis in axes)
    if not count and ufunc.identity is None:
        raise ShapeError(f"there is no {ufunc.__name__} of no elements")
    if not axes:
        return arg
    if (op := ufuncs.native(ufunc, [arg.computes_in])) is None:
        return Leaf(np.asarray(ufunc.reduce(arg.evaluated().to_numpy(), tuple(axes))))
    if isinstance(arg, Constant) and count:
        shape = tuple(size for axis, size in enumerate(arg.shape) if axis not in axes)
        return _repeated(ufunc, Constant(arg.value, shape), _count(arg, axes))
    if ufunc is np.add and (separated := _without_fill(arg, axes)):
        return separated
    stored = Stored(op, arg, axes, names)
    if not arg.is_sparse or not count or same_value(arg.fill, op.identity_in(arg.computes_in)):
        return stored
    absent = count_absent(arg, axes)
    fills = _repeated(ufunc, Constant(arg.fill), absent)
    absorbs = ufuncs.absorbed(ufunc, 0, arg.fill) is not None
    return where(absent, Constant(arg.fill) if absorbs else apply(ufunc, stored, fills), stored)


def _count(arg: Lazy, axes: Sequence[int]) -> Constant:
    count = math.prod(arg.shape[axis] for axis in axes)
    return Constant((INT64 if count < 2**63 else FLOAT64).type(count))


def count_absent(arg: Lazy, axes: Sequence[int]) -> Lazy:
    everything = _count(arg, axes)
    return apply(np.subtract, everything, Stored(ADD, Pattern(arg, everything.dtype), axes))


def _repeated(ufunc: np.ufunc, value: Constant, times: Lazy) -> Lazy:
    """`ufunc` over a run of equal values, if the run is not empty."""
    if ufunc is np.bitwise_xor:
        odd = apply(np.remainder, times, Constant(times.dtype.type(2)))
        return where(odd, value, Constant(value.dtype.type(0)))
    if ufunc not in (np.add, np.multiply) or value.dtype == BOOL:
        return value
    wide = np.promote_types(value.dtype, FLOAT64) if value.dtype.kind in "fc" else INT64
    run = apply(np.multiply if ufunc is np.add else np.power, cast(value, wide), cast(times, wide))
    return cast(run, value.dtype)


def contract(labels: Labels, factors: Sequence[Lazy]) -> Lazy:
    dtype = promoted([Constant(f.value) if isinstance(f, Constant) else f for f in factors])
    factors = [cast(factor, dtype) for factor in factors]
    order = [*labels.result, *(index for index in labels.extents if index not in labels.result)]
    shape, axes = (
        tuple(labels.extents[index] for index in order),
        range(len(labels.result), len(order)),
    )
    spread = [
        view(factor, shape, [None if index == PINNED else order.index(index) for index in indices])
        for factor, indices in zip(factors, labels.operands, strict=True)
    ]
    return reduce(np.add, _product(spread), axes)


def _product(factors: Sequence[Lazy]) -> Lazy:
    return fold(lambda a, b: apply(np.multiply, a, b), factors)


def _without_fill(product: Lazy, axes: Sequence[int]) -> Lazy | None:
    """A sum of products of which one factor is mostly a fill, without visiting that fill.

    The absent elements' share is the other factors' whole sum, less their sum on the pattern.
    """
    factors = [] if product.is_sparse else factors_of(product)
    number = next((n for n, factor in enumerate(factors) if _is_worth_separating(factor)), None)
    if number is None:
        return None
    factor = factors.pop(number)
    rest, shape = _product(factors), product.shape
    compact = _unrepeated(rest)
    if not compact.is_sparse and compact.size > 2**16 + 8 * rest.read:
        return None

    def total(*terms: Lazy) -> Lazy:
        return reduce(np.add, broadcast_to(_product(terms), shape), axes)

    elsewhere: Lazy = Constant(product.dtype.type(0))
    for piece in _exactly_summable(compact, math.prod(shape[axis] for axis in axes)):
        on_pattern = total(Pattern(factor, piece.dtype), piece)
        share = apply(np.subtract, _broadcast_total(piece, shape, axes), on_pattern)
        elsewhere = apply(np.add, elsewhere, share.evaluated())
    absent = cast(apply(np.multiply, elsewhere, Constant(factor.fill)), product.dtype)
    return apply(np.add, total(Refilled(factor, 0), rest), absent)


def _unrepeated(value: Lazy) -> Lazy:
    """`value` with one element along each axis that it is only broadcast along."""
    if len(factors := factors_of(value)) > 1:
        return _product(list(map(_unrepeated, factors)))
    if not isinstance(value, View) or not value.args:
        return value
    shape = tuple(size if axis in value.axes else 1 for axis, size in enumerate(value.shape))
    return view(value.args[0], shape, value.axes)


def _broadcast_total(value: Lazy, shape: Shape, axes: Sequence[int]) -> Lazy:
    """The sum of `value` as if it had `shape`, not itself broadcast along the other axes."""
    own = (1,) * (len(shape) - value.ndim) + value.shape
    summed = tuple(shape[axis] if axis in axes else size for axis, size in enumerate(own))
    return reduce(np.add, broadcast_to(value, summed), axes).evaluated()


def _exactly_summable(value: Lazy, count: int) -> Iterator[Lazy]:
    """Pieces that add up to `value`, in each of which any `count` elements sum without rounding.

    A difference of two such sums cannot cancel. Adding and removing a large power of two leaves
    just the leading bits, as in Rump, Ogita and Oishi's accurate summation.
    """
    if value.dtype.kind not in "fc":
        yield value
        return
    rest = cast(value, np.promote_types(value.computes_in, FLOAT64)).evaluated()
    while largest := reduce(np.maximum, apply(np.absolute, rest), range(rest.ndim)).scalar():
        exponent = math.frexp(largest)[1] + count.bit_length() + 1
        if not np.isfinite(largest) or exponent > 1023 or count >= 2**48:
            yield rest
            return
        unit = 1 + 1j if rest.dtype.kind == "c" else 1
        shift = Constant(rest.dtype.type(unit * 2.0**exponent))
        leading = apply(np.subtract, apply(np.add, rest, shift), shift).evaluated()
        yield leading
        rest = apply(np.subtract, rest, leading).evaluated()


def _is_worth_separating(factor: Lazy) -> bool:
    """Whether a factor is large, and mostly a fill that is not zero."""
    if (
        not factor.is_sparse
        or factor.fill == 0
        or factor.dtype == BOOL
        or not np.isfinite(factor.dtype.type(factor.fill))
    ):
        return False
    return factor.size > 2**16 + 8 * conversions.count_entries(factor.evaluated().content)
