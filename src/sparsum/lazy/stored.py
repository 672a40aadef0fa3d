"""A reduction over stored elements alone, and the kernels that it may join."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from sparsum.eager.operands import Content
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.graph import nodes
from sparsum.graph.nodes import Node
from sparsum.lazy.base import COSTLY, Indices, Lazy, Leaf, Shape
from sparsum.lazy.elementwise import factors_of
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.patterns import everywhere
from sparsum.lazy.views import View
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
        self.is_sparse_sum, self.over_sparse = sparse and op is ADD, arg.has_sparse
        self.joins_sums = self.over_sparse and op is ADD
        if self.over_sparse and not sparse:  # To what reads it, it is as good as an array.
            self.has_sparse, self.read = False, self.size

    def on(self, args: Sequence[Lazy], shape: Shape) -> Self:
        other = super().on(args, shape)
        other.read = other.size if self.over_sparse and not self.is_sparse else other.read
        return other

    def effort_per_entry(self) -> int | None:
        return COSTLY if self.over_sparse and not self.is_sparse else super().effort_per_entry()

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        if not self.args[0].size or not self.op.reorderable:
            return False
        if self.op is not ADD and self.over_sparse:
            return False
        if kernel.schedule:
            return True
        if not self.ndim:
            return False
        if self.over_sparse:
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

    def axis_in(self, arg: Lazy, axis: int) -> int | None:
        return self.kept[axis]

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
        is_dense_sum = self.over_sparse and not self.is_sparse
        # Joining the kernel's sum must not take stored zeros from a sparse result's pattern.
        keeps_zeros = is_dense_sum and kernel.result.is_sparse
        as_factor = as_factor and (self.op is ADD or kernel.result is self) and not keeps_zeros
        summed = kernel.new_indices([arg.shape[axis] for axis in self.axes], self.names)
        by_axis = dict(zip((*self.kept, *self.axes), (*indices, *summed), strict=True))
        body = arg.node(
            kernel, tuple(by_axis[axis] for axis in range(arg.ndim)), as_factor and self.op is ADD
        )
        if not as_factor:
            total = nodes.total(body, summed, self.op)
            # A dense sum of no terms is a zero like any other, to the function around it.
            return everywhere(kernel, total) if is_dense_sum else total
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
