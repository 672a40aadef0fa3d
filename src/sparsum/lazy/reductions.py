"""Reductions and contractions, which take time in proportion to the stored entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce as fold

import numpy as np

from sparsum.eager import arithmetic, conversions
from sparsum.eager.operands import Content
from sparsum.eager.subscripts import Labels
from sparsum.errors import ShapeError
from sparsum.formats.format import Format
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Node
from sparsum.lazy.base import Constant, Indices, Kernel, Lazy, Leaf, same_value, view
from sparsum.lazy.elementwise import Pattern, Refilled, apply, cast, promoted, where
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
        if self.op is not ADD or not self.args[0].size:
            return False
        if kernel.schedule:
            return True
        if self.has_sparse:
            # Joining the kernel's sum must not take stored zeros from a sparse result's pattern.
            return as_factor and (self.is_sparse or not kernel.result.is_sparse)
        # A dense product larger than its factors is worth computing only where it is needed.
        return kernel.body.is_sparse and self.size > self.read

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        (arg,) = self.args
        summed = kernel.new_indices([arg.shape[axis] for axis in self.axes], self.names)
        by_axis = dict(zip((*self.kept, *self.axes), (*indices, *summed), strict=True))
        body = arg.node(
            kernel, tuple(by_axis[axis] for axis in range(arg.ndim)), as_factor and self.op is ADD
        )
        if not as_factor:
            return nodes.total(body, summed)
        kernel.summed += summed
        return body

    def compute(self, format: Format | None = None) -> Content:
        kernel = Kernel(self, self.args[0])
        return kernel.run(self.inline(kernel, kernel.indices, True), format, self.op)


class DenseContraction(Stored):
    """One that, unless it is fused, is a job for BLAS."""

    def __init__(
        self, product: Lazy, axes: Sequence[int], factors: Sequence[Lazy], text: str
    ) -> None:
        super().__init__(ADD, product, axes)
        self.factors, self.text = factors, text

    def compute(self, format: Format | None = None) -> Content:
        contents = [factor.evaluated().content for factor in self.factors]
        self.factors = ()
        return arithmetic.einsum(self.text, contents, None, None)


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
    product = fold(lambda a, b: apply(np.multiply, a, b), spread)
    if (
        axes
        and not product.has_sparse
        and PINNED not in sum(labels.operands, ())
        and len(order) <= 26
    ):
        letters = {index: chr(ord("a") + number) for number, index in enumerate(order)}
        terms = (
            "".join(map(letters.__getitem__, term)) for term in (*labels.operands, labels.result)
        )
        return DenseContraction(product, axes, factors, "->".join(",".join(terms).rsplit(",", 1)))
    number = next((n for n, factor in enumerate(factors) if _is_worth_separating(factor)), None)
    if not axes or product.is_sparse or number is None:
        return reduce(np.add, product, axes)

    def with_factor(factor: Lazy) -> Lazy:
        return contract(labels, [*factors[:number], factor, *factors[number + 1 :]])

    # The stored entries' terms, plus the fill times what all the other terms would add up to.
    factor, one = factors[number], Constant(dtype.type(1), factors[number].shape)
    elsewhere = apply(np.subtract, with_factor(one), with_factor(Pattern(factor, dtype)))
    return apply(
        np.add,
        with_factor(Refilled(factor, 0)),
        apply(np.multiply, elsewhere, Constant(factor.fill)),
    )


def _is_worth_separating(factor: Lazy) -> bool:
    """Whether a factor is mostly a fill that is not zero. The subtraction that skips it can cancel,
    so a tensor that is small or mostly stored is visited in full."""
    if (
        not factor.is_sparse
        or factor.fill == 0
        or factor.dtype == BOOL
        or not np.isfinite(factor.dtype.type(factor.fill))
    ):
        return False
    return factor.size > 2**16 + 8 * conversions.count_entries(factor.evaluated().content)
