"""Elementwise functions, and the patterns and fills that follow from their arguments'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from sparsum.eager import arithmetic, conversions, importing, pieces, subscripts, values
from sparsum.eager.operands import Content
from sparsum.elements.element import compute_type, numpy_type
from sparsum.elements.registry import as_element
from sparsum.errors import ScalarOverflowError, UnsupportedTypeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Map, Node
from sparsum.lazy import derivable, tape
from sparsum.lazy.base import COSTLY, Constant, Indices, Lazy, Leaf, Shape, same_value
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.patterns import Everywhere, Pattern, Refilled, filled, on_pattern
from sparsum.lazy.views import View
from sparsum.scalar import operators as ops
from sparsum.scalar import ufuncs
from sparsum.scalar.dtypes import BOOL, DType
from sparsum.scalar.operators import Operator


class Elementwise(Lazy):
    """`function` of `args`, which already have the types that it takes.

    `op` is the same function in a kernel, if it has one. `absorbing` gives, for each argument
    whose fill decides the result, what it then is.
    """

    is_entrywise = True

    def __init__(
        self,
        function: Callable[..., Any],
        op: Operator | None,
        args: Sequence[Lazy],
        dtype: DType,
        absorbing: dict[int, Any],
    ) -> None:
        self.function, self.op, self.absorbing = function, op, absorbing
        self.effort = COSTLY if op is None or op.library else 1
        dense = [
            n for n, arg in enumerate(args) if not arg.is_sparse and not isinstance(arg, Constant)
        ]
        fill = next(iter(absorbing.values()), None) if dense else _of_fills(function, args)
        deciding = [n for n, value in absorbing.items() if same_value(value, fill)]
        # The result is stored where all deciding arguments are, or else where any argument is.
        self.intersects = bool(deciding)
        self.leads = tuple(
            deciding or (n for n, a in enumerate(args) if not isinstance(a, Constant))
        )
        shape = _broadcast_shape(args)
        super().__init__(shape, dtype, fill, args)
        self.spread = frozenset(axis + len(shape) - arg.ndim for arg in args for axis in arg.spread)

    @property
    def is_product(self) -> bool:
        """Whether it multiplies tensors whose absent elements are zero."""
        zeros = all(not arg.is_sparse or arg.fill == 0 for arg in self.args)
        return self.op is ops.MULTIPLY and zeros and (self.intersects or not self.is_sparse)

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        # A product that masks a sparse sum can only do so in a kernel of its own.
        apart = self.is_product and not as_factor and not kernel.schedule and _masks_a_sum(self)
        return self.op is not None and not apart

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        assert self.op is not None
        dtype = self.computes_in
        if self.is_product:
            factors = self._arg_nodes(kernel, indices, as_factor)
            return nodes.combine(ops.MULTIPLY, [f for factor in factors for f in _factors(factor)])
        args = self._arg_nodes(kernel, indices, False)
        value: Node = Map(dtype, self._filled(kernel, args), self.op, self.leads, self.intersects)
        if self.intersects or len(self.leads) == 1:
            return value
        # The result is stored here for another argument's sake, but an absent one still absorbs.
        for number, absorbed in self.absorbing.items():
            value = filled(
                kernel, on_pattern(value, [args[number]], True), self.dtype.type(absorbed)
            )
        return on_pattern(value, [args[n] for n in self.leads], False) if self.absorbing else value

    def _arg_nodes(self, kernel: Kernel, indices: Indices, as_factor: bool) -> list[Node]:
        def own(arg: Lazy) -> Indices:
            pairs = zip(arg.shape[::-1], self.shape[::-1], indices[::-1], strict=False)
            return tuple(index if size == whole else PINNED for size, whole, index in pairs)[::-1]

        args = (
            self.args
            if kernel.schedule
            else [arg.stretched(self, kernel, as_factor) for arg in self.args]
        )
        return [arg.node(kernel, own(arg), as_factor) for arg in args]

    def _filled(self, kernel: Kernel, args: Sequence[Node]) -> tuple[Node, ...]:
        """The arguments, with their fills where they are absent and the result is not."""
        needed = self.leads if self.intersects or len(self.leads) == 1 else ()
        return tuple(
            filled(kernel, node, arg.fill)
            if arg.is_sparse and arg.fill != 0 and n not in needed
            else node
            for n, (node, arg) in enumerate(zip(args, self.args, strict=True))
        )

    def compute(self, format: Format | None = None) -> Content:
        """NumPy is quicker for one function of stored arrays, has vector forms of the C library's
        functions, and has those that kernels lack."""
        ready = not self.on_gpu and all(isinstance(arg, Leaf | Constant) for arg in self.args)
        if self.op is not None and self.is_sparse:
            alone = len(self.args) == 1 and format is None and not self.on_gpu
            in_numpy = bool(self.op.library) and (ready or alone)
        else:
            in_numpy = self.op is None or (ready and not self.has_sparse)
        if not in_numpy:
            return super().compute(format)
        return self._sparse_in_numpy() if self.is_sparse else self._dense_in_numpy()

    def _dense_in_numpy(self) -> Content:
        leaves = (arg.evaluated() for arg in self.args)
        contents = [leaf.to_numpy() if leaf.is_sparse else leaf.content for leaf in leaves]
        return tape.call(
            partial(arithmetic.in_numpy, self.function, self.shape, self.dtype), *contents
        )

    def _sparse_in_numpy(self) -> Content:
        """Puts each argument on the result's pattern, and calls the function on their values."""
        aligned: list[Storage] = []
        for number, arg in enumerate(self.args):
            if not isinstance(arg, Constant):
                aligned.append(self._aligned(number, aligned[0].type.format if aligned else None))
        given = [arg.value if isinstance(arg, Constant) else arg.dtype for arg in self.args]
        return tape.call(partial(_on_values, self.function, given, self.dtype), *aligned)

    def _aligned(self, number: int, format: Format | None) -> Storage:
        arg = self.args[number]
        content = arg.content if isinstance(arg, Leaf) else None
        alone = sum(not isinstance(other, Constant) for other in self.args) == 1
        if not (alone and isinstance(content, Storage) and arg.shape == self.shape):
            kernel = Kernel(self, self, arg.dtype)
            args = self._arg_nodes(kernel, kernel.indices, False)
            value = self._filled(kernel, args)[number]
            # Where another argument is absent and absorbs, any finite value gives that result.
            for other in () if self.intersects else self.absorbing.keys() - {number}:
                value = filled(kernel, on_pattern(value, [args[other]], True), arg.dtype.type(1))
            value = on_pattern(value, [args[n] for n in self.leads], self.intersects)
            content = kernel.run(value, format)
        assert isinstance(content, Storage)
        return content


def _on_values(
    function: Callable[..., Any], given: Sequence[Any], dtype: DType, *tensors: Storage
) -> Content:
    """The tensors have one pattern. In `given`, a dtype stands for the next one's values."""
    plain = (values.decode(t.values, t.type.element, t.counts[-1]) for t in tensors)
    args = [values.cast(next(plain), arg) if isinstance(arg, np.dtype) else arg for arg in given]
    element = as_element(dtype)
    is_plain = isinstance(element, np.dtype)
    if tensors[0].counts[-1] > pieces.LENGTH and ufuncs.is_numpys(function) and is_plain:
        results = pieces.mapped(function, args, dtype, "an elementwise function")
    else:
        with np.errstate(all="ignore"):
            results = np.asarray(function(*args)).astype(compute_type(element), copy=False)
    return values.recode(
        values.stored_once(tensors[0].with_values(results, results.dtype)), element
    )


class Cast(Lazy):
    is_entrywise = True

    def __init__(self, arg: Lazy, dtype: DType) -> None:
        with np.errstate(all="ignore"):
            fill = None if arg.fill is None else np.asarray(arg.fill).astype(dtype)[()]
        super().__init__(arg.shape, dtype, fill, [arg])
        self.spread = arg.spread

    @property
    def only_converts(self) -> bool:
        return self.does_work and not self.args[0].does_work

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        return nodes.convert(self.args[0].node(kernel, indices), self.computes_in)

    def compute(self, format: Format | None = None) -> Content:
        if isinstance(arg := self.args[0], Leaf):
            return tape.call(
                partial(conversions.astype, element=as_element(self.dtype)), arg.content
            )
        return super().compute(format)


def is_pointwise(value: Lazy) -> bool:
    """Whether it is a dense function, not yet computed, of some sparse tensor's elements."""
    plain = isinstance(value, Cast | View) or (
        isinstance(value, Elementwise) and value.op is not ops.FIRST
    )
    return plain and bool(value.args) and not value.is_sparse and value.has_sparse


def factors_of(value: Lazy) -> list[Lazy]:
    if isinstance(value, Elementwise) and value.op is ops.MULTIPLY and value.does_work:
        return [factor for arg in value.args for factor in factors_of(arg)]
    return [value]


def product_of(factors: Sequence[Lazy]) -> Lazy:
    return reduce(partial(apply, np.multiply), factors)


def sum_of(terms: Sequence[Lazy]) -> Lazy:
    return reduce(partial(apply, np.add), terms)


def _factors(node: Node) -> tuple[Node, ...]:
    return node.args if isinstance(node, Map) and node.is_product else (node,)


def _masks_a_sum(product: Lazy) -> bool:
    return product.is_sparse and any(
        arg.is_sparse_sum or (isinstance(arg, Elementwise) and arg.is_product and _masks_a_sum(arg))
        for arg in product.args
    )


def _of_fills(function: Callable[..., Any], args: Sequence[Lazy]) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(
            function(*(a.value if isinstance(a, Constant) else a.fill for a in args))
        )[()]


def _broadcast_shape(args: Sequence[Lazy]) -> Shape:
    if len(shapes := {arg.shape for arg in args} - {()}) < 2:
        return next(iter(shapes), ())
    labels = subscripts.broadcast([arg.shape for arg in args])
    return tuple(labels.extents[index] for index in labels.result)


@derivable.step
def cast(arg: Lazy, dtype: DType) -> Lazy:
    if isinstance(arg, Constant):
        value = arg.weak(arg.value) if arg.weak else np.asarray(arg.value).astype(dtype)
        return Constant(importing.dense_array(value, dtype)[()], arg.shape)
    return arg if arg.dtype == dtype else Cast(arg, dtype)


@derivable.step
def apply(ufunc: np.ufunc, *args: Lazy) -> Lazy:
    """A ufunc with one result, with NumPy's types."""
    if ufunc in ufuncs.LOGICAL:
        return apply(ufuncs.LOGICAL[ufunc], *(cast(arg, BOOL) for arg in args))
    if (
        ufunc is np.power
        and getattr(args[1], "weak", None) is int
        and _of_fills(int, args[1:]) == 2
        and args[0].dtype != BOOL
    ):
        return apply(np.square, args[0])
    try:
        *taken, dtype = ufunc.resolve_dtypes(
            (*(getattr(a, "weak", None) or a.dtype for a in args), None)
        )
        element, typed = as_element(dtype), list(map(cast, args, taken))
    except ScalarOverflowError:
        if dtype != BOOL:
            raise
        # An integer can be compared with a type that does not hold it.
        return apply(
            ufunc, *(Constant(a.value, a.shape) if isinstance(a, Constant) else a for a in args)
        )
    except TypeError as error:
        raise UnsupportedTypeError(str(error)) from None
    absorbed = {n: ufuncs.absorbed(ufunc, n, a.fill) for n, a in enumerate(typed) if a.is_sparse}
    absorbing = {number: value for number, value in absorbed.items() if value is not None}
    op = ufuncs.native(ufunc, [compute_type(as_element(own)) for own in taken])
    return made(ufunc, op, typed, numpy_type(element), absorbing)


@derivable.step
def where(condition: Lazy, if_true: Lazy, if_false: Lazy) -> Lazy:
    """Where the condition's fill picks a constant, the result is only as full as the condition."""
    # Beside a narrow type, this widens a Python scalar where `result_type` would round it.
    dtype = np.where(True, _like(if_true), _like(if_false)).dtype
    args = [cast(condition, BOOL), cast(if_true, dtype), cast(if_false, dtype)]
    picked = args[1 if args[0].fill else 2]
    absorbing = {0: picked.value} if args[0].is_sparse and isinstance(picked, Constant) else {}
    return made(np.where, ops.WHERE, args, dtype, absorbing)


def promoted(args: Sequence[Lazy]) -> DType:
    return np.result_type(*map(_like, args))


def _like(arg: Lazy) -> Any:
    """Something that NumPy promotes in the same way."""
    return arg.weak(0) if isinstance(arg, Constant) and arg.weak else np.zeros((), arg.dtype)


def made(
    function: Callable[..., Any],
    op: Operator | None,
    args: Sequence[Lazy],
    dtype: DType,
    absorbing: dict[int, Any],
) -> Lazy:
    if all(isinstance(arg, Constant) for arg in args):
        return Constant(_of_fills(function, args), _broadcast_shape(args))
    shape = _broadcast_shape(args)
    if mask := next((args[n] for n in absorbing if args[n].shape == shape), None):
        args = [Everywhere(sampled(a, mask)) if _needs_sampling(a) else a for a in args]
    return Elementwise(function, op, args, dtype, absorbing)


def _needs_sampling(value: Lazy) -> bool:
    """Whether NumPy would have to compute part of it in full, from far fewer elements."""
    if value.is_sparse or not value.does_work or value.size <= value.read:
        return False
    return isinstance(value, Elementwise) and (
        value.op is None or any(map(_needs_sampling, value.args))
    )


def _nothing(*_: Any) -> int:
    return 0


def sampled(value: Lazy, mask: Lazy) -> Lazy:
    """`value` only where `mask` is stored, with each function applied only there."""
    if not (isinstance(value, Elementwise) and _needs_sampling(value)):
        picked = [value, Pattern(mask, BOOL)]
        return Elementwise(_nothing, ops.FIRST, picked, value.dtype, {1: 0})
    args = [arg if isinstance(arg, Constant) else sampled(arg, mask) for arg in value.args]
    return Refilled(Elementwise(value.function, value.op, args, value.dtype, {}), 0)
