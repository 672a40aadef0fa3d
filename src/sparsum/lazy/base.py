"""An array expression, and whether it joins its reader's kernel or is computed first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeAlias

import numpy as np

from sparsum.eager import conversions, dispatch, operations
from sparsum.eager.operands import Content, base_of, broadcast, is_on_gpu, is_sparse
from sparsum.elements.element import ElementType, compute_type
from sparsum.elements.registry import as_element
from sparsum.formats.format import Format
from sparsum.formats.splat import Steps
from sparsum.graph.nodes import Index, Node
from sparsum.lazy import derivable, tape
from sparsum.lazy.kernel import Kernel
from sparsum.scalar.dtypes import Array, DType

Shape: TypeAlias = tuple[int, ...]
Indices: TypeAlias = tuple[Index, ...]

# Past this many operations an expression is computed, so that reuse cannot blow a kernel up.
_HEAVIEST = 200
_DEEPEST = 48
# The effort, in plain operations, of storing an entry and reading it again.
COSTLY = 8
# A tensor with so few elements is quickest visited in full, which is also exact.
SMALL = 2**16


class Lazy:
    """`fill` is the value where nothing is stored, or None if everything is.

    Fills are worked out as the expression is built, so eager and fused runs agree on patterns.
    `spread` has the axes that sparse operands index, and `has_vector` says that one of them has
    only one. Those two decide whether a reduction is dense.
    """

    is_sparse_sum = False
    joins_sums = False  # As a factor, it is left for the planner to compute first or not.
    is_entrywise = False  # Each of its entries follows from the same entry of its arguments.
    reads_values = True  # Of its arguments, and not only their patterns.
    effort = 0  # Of its own operation on one entry.
    is_frozen = False  # It reads no array that a user could change.
    parts: Any = None  # Its entries apart from its background, once they have been worked out.
    labels: Indices = ()  # Names for its indices, if a user gave them.

    def __init__(self, shape: Shape, dtype: DType, fill: Any, args: Sequence[Lazy] = ()) -> None:
        self.shape, self.ndim, self.dtype, self.args = shape, len(shape), dtype, tuple(args)
        self.fill = None if fill is None else positive_zero(dtype.type(fill))
        self.spread: frozenset[int] = frozenset()
        self.has_vector = self.has_sparse = self.on_gpu = False
        for arg in args:
            self.has_vector |= arg.has_vector
            self.has_sparse |= arg.has_sparse
            self.on_gpu |= arg.on_gpu
        self._leaf: Leaf | None = None
        self._measure()
        derivable.made(self, args)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"parts": None}

    def _measure(self) -> None:
        """`weight` counts operations, and `read` the dense elements that it starts from.

        A broadcast is light, so that what is computed to cut a heavy expression is the small array.
        """
        self.size = math.prod(self.shape)
        self.weight, self.read, self.depth, self.readers = 1, 0, 1, 0
        for arg in self.args:
            self.weight += arg.weight if arg.size >= self.size else min(arg.weight, _HEAVIEST // 16)
            self.read += min(arg.read, arg.size)
            self.depth = max(self.depth, arg.depth + 1)
        for arg in {*self.args}:
            arg.readers += self.reads_values

    @property
    def is_sparse(self) -> bool:
        return self.fill is not None

    @property
    def computes_in(self) -> DType:
        return compute_type(as_element(self.dtype))

    def node(self, kernel: Kernel, indices: Indices, as_factor: bool = False) -> Node:
        """The expression in a kernel: inlined, or computed beforehand and read.

        `as_factor` says that nothing but products and a sum lie between it and the result.
        """
        # A narrow type is rounded only when it is stored.
        narrow = isinstance(as_element(self.dtype), ElementType)
        apart = self.weight > _HEAVIEST or (not kernel.schedule and self.is_worth_keeping)
        if self._leaf or narrow or apart or not self.fuses(kernel, as_factor):
            return self.evaluated().inline(kernel, indices, as_factor)
        return self.inline(kernel, indices, as_factor)

    def stretched(self, reader: Lazy, kernel: Kernel, as_factor: bool) -> Lazy:
        """This, for a `reader` that may repeat it: work on a small array is then done only once."""
        repeated = 0 < self.size < reader.size and self.size <= self.read and not self.has_sparse
        planned = as_factor and self.joins_sums and self.ndim
        # BLAS needs a converted copy, but a sparse kernel does better to convert what it loads.
        planned = planned or (kernel.body.has_sparse and self.only_converts)
        return self.evaluated() if repeated and self.does_work and not planned else self

    @property
    def does_work(self) -> bool:
        return self._leaf is None and bool(self.args)

    @property
    def only_converts(self) -> bool:
        return False

    @property
    def is_worth_keeping(self) -> bool:
        """Whether computing it again for each reader would cost more than storing it."""
        return self.readers > 1 and (self.effort_per_entry() or 0) * (self.readers - 1) >= COSTLY

    def effort_per_entry(self) -> int | None:
        """None if it may be larger than the tensors that it is made from."""
        if not self.args:
            return 0
        alike = [arg for arg in self.args if arg.is_sparse == self.is_sparse]
        if self.is_sparse:
            fits = all(arg.shape == self.shape for arg in alike)
            efforts = [arg.effort_per_entry() for arg in alike if fits and self.is_entrywise]
            known = efforts and None not in efforts
            return self.effort + sum(filter(None, efforts)) if known else None
        if self.has_sparse or self.size > self.read:
            return None
        return self.effort + sum(a.effort_per_entry() or 0 for a in alike if a.size == self.size)

    def shallow(self) -> Self:
        """Computes the end of a long chain, such as a loop makes, before it outgrows the stack."""
        is_small = self.size <= self.read and not self.has_sparse
        if self.depth > (_DEEPEST if is_small else 2 * _DEEPEST):
            with derivable.unseen():
                self.evaluated()
        return self

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        return True

    def is_whole_along(self, axis: int) -> bool:
        """Whether a slice of it cannot be had from the same slices of its arguments."""
        return False

    def axis_in(self, arg: Lazy, axis: int) -> int | None:
        """The axis of an argument that runs along one of this expression's, if any does."""
        own = axis - self.ndim + arg.ndim
        return own if own >= 0 and arg.shape[own] == self.shape[axis] else None

    def on(self, args: Sequence[Lazy], shape: Shape) -> Self:
        """The same operation on other arguments, which are sparse where its own are."""
        other = copy(self)
        other.args, other.shape, other._leaf, other.parts = tuple(args), shape, None, None
        other.is_frozen = False
        other._measure()
        return other

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        raise NotImplementedError

    def evaluated(self) -> Leaf:
        derivable.looked_at(self)
        if self._leaf is None:
            with derivable.unseen():
                self._leaf = Leaf(self.compute(), self.fill)
            # Temporaries that nothing else needs are freed here, for reuse.
            self.args, self.weight, self.depth = (), 1, 1
        return self._leaf

    def stand_alone(self) -> None:
        """Makes a reduction treat it as the stored tensor that an eager call would have given."""
        self.spread = frozenset(range(self.ndim if self.is_sparse else 0))
        self.has_vector = self.is_sparse and self.ndim == 1

    def scalar(self) -> Any:
        return self.evaluated().to_numpy()[()]

    def compute_as(self, format: Format) -> Content:
        """The result, in `format` if a kernel can write that directly."""
        return self.evaluated().content if self._leaf or self.fill else self.compute(format)

    def compute(self, format: Format | None = None) -> Content:
        kernel = Kernel(self, self)
        return kernel.run(self.inline(kernel, kernel.indices, True), format)


class Leaf(Lazy):
    """A tensor that exists."""

    name: str | None = None  # For a schedule to mention.

    def __init__(self, content: Content, fill: Any = 0) -> None:
        super().__init__(
            content.shape, content.dtype.newbyteorder("="), fill if is_sparse(content) else None
        )
        self.content, self.on_gpu = content, is_on_gpu(content)
        if self.is_sparse:
            self.spread, self.has_vector, self.has_sparse = (
                frozenset(range(self.ndim)),
                self.ndim == 1,
                True,
            )
        elif not isinstance(base := base_of(content), Steps):
            self.read = math.prod(base.shape)

    def evaluated(self) -> Leaf:
        derivable.looked_at(self)
        return self

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        access = kernel.access(self.content, indices)
        if self.name and kernel.schedule:
            kernel.names[self.name] = access.operand
        return access

    def to_numpy(self) -> Array:
        return elements_of(self.content, self.fill)


def elements_of(content: Content, fill: Any) -> Array:
    """As an array, which for a dense tensor may be the tensor's own."""
    tape.spoil()
    dense = conversions.dense(content, content.dtype.newbyteorder("="))
    if fill is not None and fill != 0:
        stored = dispatch.run(operations.pattern, [content], operations.DENSE)
        np.copyto(dense, dense.dtype.type(fill), where=~np.asarray(stored))
    return dense


class Constant(Lazy):
    """A scalar or a splat. It is all fill, so it neither adds to a pattern nor takes from one."""

    def __init__(self, value: Any, shape: Shape = (), weak: type | None = None) -> None:
        super().__init__(shape, value.dtype, None)
        self.value, self.weak = value, weak

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        return kernel.constant(self.value)

    def compute(self, format: Format | None = None) -> Content:
        scalar = np.asarray(self.value)
        return tape.constant(broadcast(scalar, self.shape) if self.shape else scalar)


@derivable.step
def computed(value: Lazy) -> Leaf:
    """As `evaluated`, for a caller that goes on to use it only in other steps."""
    return value.evaluated()


@derivable.step
def as_constant(scalar: Lazy) -> Constant:
    """A scalar is all fill, so patterns depend on its value."""
    return scalar if isinstance(scalar, Constant) else Constant(scalar.scalar())


def positive_zero(value: Any) -> Any:
    return value.dtype.type(0) if value == 0 else value


def same_value(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))
