"""Operations that rearrange or select elements, and conversions that respect a fill."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sparsum.eager import conversions, dispatch, entries, operations, rows, values
from sparsum.eager.operands import Content, broadcast, element_of, is_sparse
from sparsum.elements.element import Element
from sparsum.elements.registry import as_element
from sparsum.errors import ShapeError
from sparsum.formats.format import Format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.graph.nodes import PINNED, Node
from sparsum.lazy import derivable, tape
from sparsum.lazy.base import SMALL, Constant, Indices, Lazy, Leaf, same_value
from sparsum.lazy.elementwise import apply, cast, is_pointwise, where
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.patterns import Everywhere, Pattern, filtered
from sparsum.lazy.views import view
from sparsum.runtime import memory
from sparsum.scalar.dtypes import BOOL, Array


def transpose(arg: Lazy, order: Sequence[int]) -> Lazy:
    shape = tuple(arg.shape[axis] for axis in order)
    return view(arg, shape, [order.index(axis) for axis in range(arg.ndim)])


def with_new_axes(arg: Lazy, new: Sequence[int]) -> Lazy:
    axes = [axis for axis in range(arg.ndim + len(new)) if axis not in new]
    shape = tuple(arg.shape[axes.index(a)] if a in axes else 1 for a in range(len(axes) + len(new)))
    return view(arg, shape, axes)


def broadcast_to(arg: Lazy, shape: tuple[int, ...]) -> Lazy:
    stand_in = broadcast(broadcast(np.zeros(()), arg.shape), shape)  # Raises if they do not fit.
    offset = stand_in.ndim - arg.ndim
    return view(
        arg,
        shape,
        [offset + d if n == shape[offset + d] else None for d, n in enumerate(arg.shape)],
    )


class Strided(Lazy):
    """Elements `start + step * n` along an axis, and with a `window`, so many after each of them
    along a new last axis."""

    def __init__(
        self, arg: Lazy, axis: int, start: int, step: int, length: int, window: int | None
    ) -> None:
        self.axis, self.start, self.step = axis, start, step
        shape = (
            *arg.shape[:axis],
            length,
            *arg.shape[axis + 1 :],
            *([] if window is None else [window]),
        )
        super().__init__(shape, arg.dtype, arg.fill, [arg])
        self.spread = (
            arg.spread | {*range(arg.ndim, self.ndim)} if axis in arg.spread else arg.spread
        )

    def is_whole_along(self, axis: int) -> bool:
        return axis == self.axis or self.ndim > self.args[0].ndim

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        """Levels cannot be merged through a link, so a union of slices would visit every index."""
        is_slice = self.ndim == self.args[0].ndim
        return as_factor or bool(kernel.schedule) or not (self.is_sparse and is_slice)

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        (arg,), axis = self.args, self.axis
        window = indices[-1] if self.ndim > arg.ndim else PINNED
        source = kernel.link(arg.shape[axis], self.start, self.step, indices[axis], window)
        return arg.node(kernel, (*indices[:axis], source, *indices[axis + 1 : arg.ndim]), as_factor)

    def compute(self, format: Format | None = None) -> Content:
        """Whole rows of a matrix are runs of its buffers."""
        (arg,), axis, start, step = self.args, self.axis, self.start, self.step
        is_stored = isinstance(arg, Leaf) and not arg.name and self.ndim == arg.ndim
        if (
            format
            or self.on_gpu
            or not is_stored
            or rows.outer_axis(arg.evaluated().content) != axis
        ):
            return super().compute(format)
        picked = range(start, start + step * self.shape[axis], step)
        return on_rows(partial(rows.take, axis=axis, picked=picked), arg).evaluated().content


@derivable.step
def strided(
    arg: Lazy, axis: int, start: int, step: int, length: int, window: int | None = None
) -> Lazy:
    """As `Strided`, which an array does not need: it has strides of its own. One with a name
    must stay whole, for a schedule or for C to mention."""
    lazy = Strided(arg, axis, start, step, length, window)
    if isinstance(arg, Constant):
        return Constant(arg.value, lazy.shape)
    if is_pointwise(arg) and window is None and lazy.size > SMALL:
        return pushed_down(arg, axis, length, lambda x, own: strided(x, own, start, step, length))
    if not (isinstance(arg, Leaf) and isinstance(array := arg.content, np.ndarray)) or arg.name:
        return lazy
    shape = lazy.shape

    def restrided(array: Array) -> Array:
        first = array[(slice(None),) * axis + (slice(start, None),)]
        strides = [*array.strides, array.strides[axis]][: len(shape)]
        strides[axis] *= step if length > 1 else 1
        # This goes through the array interface, which cannot spell every narrow type.
        raw = first.view(f"V{array.itemsize}")
        return as_strided(raw, shape, strides, writeable=False).view(array.dtype)

    return Leaf(tape.call(restrided, array))


def pushed_down(value: Lazy, axis: int, length: int, pick: Callable[[Lazy, int], Lazy]) -> Lazy:
    """Picks `length` slices along an axis from the tensors that a large dense `value` is made of,
    so that it is still not built."""

    @cache
    def picked(value: Lazy, axis: int) -> Lazy:
        shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
        if isinstance(value, Constant):
            return Constant(value.value, shape, value.weak)
        is_large = value.args and not value.has_sparse and value.size > value.read
        if not (is_pointwise(value) or is_large) or value.is_whole_along(axis):
            return pick(value.evaluated(), axis)
        axes = ((arg, value.axis_in(arg, axis)) for arg in value.args)
        return value.on([arg if own is None else picked(arg, own) for arg, own in axes], shape)

    return picked(value, axis)


def windows(arg: Lazy, sizes: Sequence[int], axes: Sequence[int]) -> Lazy:
    if len(sizes) != len(axes):
        raise ShapeError(f"there are {len(sizes)} window sizes for {len(axes)} axes")
    for size, axis in zip(sizes, axes, strict=True):
        if not 0 <= size <= arg.shape[axis]:
            raise ShapeError(f"a window of {size} does not fit an axis of {arg.shape[axis]}")
        arg = strided(arg, axis, 0, 1, arg.shape[axis] - size + 1, size)
    return arg


def sliced(arg: Lazy, items: Sequence[int | range | None]) -> Lazy:
    """An item for each axis, in bounds: a range of it, or one element, which drops it. `None` adds
    an axis."""
    shape: list[int] = []
    axes: list[int | None] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        picked = item if isinstance(item, range) else range(item, item + 1)
        if picked != range(arg.shape[len(axes)]):
            start, step = max(picked.start, 0), picked.step if len(picked) > 1 else 1
            arg = strided(arg, len(axes), start, step, len(picked))
        axes.append(len(shape) if isinstance(item, range) else None)
        shape += [len(picked)] * isinstance(item, range)
    return view(arg, tuple(shape), axes)


def along(arg: Lazy, axis: int, key: int | slice) -> Lazy:
    return sliced(arg, [range(n)[key] if a == axis else range(n) for a, n in enumerate(arg.shape)])


def moved(arg: Lazy, sources: Sequence[int], targets: Sequence[int]) -> Lazy:
    if [*sources] == [*targets]:
        return arg
    order = [axis for axis in range(arg.ndim) if axis not in sources]
    for target, source in sorted(zip(targets, sources, strict=True)):
        order.insert(target, source)
    return transpose(arg, order)


def applied(function: Callable[..., Content], *args: Lazy) -> Lazy:
    """A function of whole tensors, which no kernel can fuse with. It keeps the first one's fill."""
    return Leaf(tape.call(function, *(arg.evaluated().content for arg in args)), args[0].fill or 0)


def on_rows(function: Callable[[Storage], Content], arg: Lazy) -> Lazy:
    """A function of CSR or CSC. On a replay, an earlier step may have found too few entries for
    that format, and chosen another."""
    own = conversions.format_of(arg.evaluated().content)

    def call(given: Content) -> Content:
        stored = conversions.convert(given, own, given.dtype)
        assert isinstance(stored, Storage)
        return function(stored)

    return applied(call, arg)


def in_numpy(function: Callable[..., Any], size: int, *args: Lazy) -> Lazy:
    """A function of dense tensors, whose result has `size` elements."""

    def call(*contents: Content) -> Array:
        memory.ensure_room(size * args[0].dtype.itemsize, "a dense result")
        return np.asarray(function(*(conversions.dense(c, c.dtype) for c in contents)))

    return applied(call, *args)


@derivable.step
def running_sum(arg: Lazy, axis: int) -> Lazy:
    elements = Everywhere(arg) if arg.is_sparse else arg
    return in_numpy(partial(np.cumsum, axis=axis, dtype=arg.dtype), arg.size, elements)


@derivable.step
def listed(values: Lazy, points: Sequence[Array], make: Callable[[Array], Lazy]) -> Lazy:
    """The tensor in which `make` adds each value to the element at its point."""
    return make(values.evaluated().to_numpy())


def numbers(start: int, count: int) -> Lazy:
    return Leaf(tape.constant(broadcast(Steps(np.array([start, 1]), count), (count,))))


def triangle(arg: Lazy, diagonal: int, lower: bool) -> Lazy:
    if arg.ndim < 2:
        raise ShapeError("a triangle needs a tensor with at least two dimensions")
    diagonal = min(max(diagonal, -arg.shape[-2]), arg.shape[-1])  # Or else a sum could wrap.
    edges, columns = numbers(diagonal, arg.shape[-2]), numbers(0, arg.shape[-1])
    inside = apply(np.less_equal if lower else np.greater_equal, columns, with_new_axes(edges, [1]))
    if arg.is_sparse and arg.fill == 0:
        return filtered(arg, broadcast_to(inside, arg.shape), 0)
    return where(inside, arg, Constant(arg.dtype.type(0)))


@derivable.step
def pattern(arg: Lazy) -> Lazy:
    return Pattern(arg, BOOL) if arg.is_sparse else Constant(np.True_, arg.shape)


def without(arg: Lazy, fill: Any) -> Lazy:
    """Only the entries that differ from `fill`, which is the result's."""
    differs = (
        apply(np.not_equal, arg, Constant(fill)) if fill == fill else apply(np.equal, arg, arg)
    )
    return filtered(arg, differs, fill)


def with_fill_of(arg: Lazy, fill: Any) -> Lazy:
    """The same elements, as a sparse tensor with this fill."""
    if arg.is_sparse and same_value(arg.fill, fill):
        return arg
    derivable.looked_at(arg)
    if isinstance(arg, Constant) and same_value(arg.value, fill):
        return Leaf(tape.constant(entries.empty(arg.shape, as_element(arg.dtype))), fill)
    if arg.is_sparse or isinstance(arg, Constant):
        arg = Leaf(arg.evaluated().to_numpy())
    format = operations.default_format(arg.shape, arg.size)
    if isinstance(arg, Leaf) and fill == 0:  # A conversion drops zeros, and needs no expression.
        drop = partial(conversions.convert, format=format, element=as_element(arg.dtype))
        return applied(drop, arg)
    return Leaf(without(arg, fill).compute(format), fill)


@derivable.step
def reformatted(arg: Lazy, format: Format) -> Lazy:
    leaf = arg.evaluated()
    if leaf.fill:
        return Leaf(convert(leaf, format, element_of(leaf.content), leaf.fill), leaf.fill)
    return applied(lambda given: conversions.convert(given, format, element_of(given)), leaf)


def convert(source: Leaf, format: Format, element: Element, fill: Any) -> Content:
    """As `conversions.convert`, but it is `fill` that is dropped, and that pads."""
    format, content = format.for_rank(source.ndim), source.content
    if fill == 0:
        return conversions.convert(content, format, element)
    if format.is_dense:
        on_gpu = source.on_gpu and source.is_sparse
        elements = Everywhere(source).compute() if on_gpu else source.to_numpy()
        return conversions.convert(elements, format, element)
    if format == conversions.format_of(content):
        return conversions.astype(content, element)
    if not is_sparse(content) or conversions.format_of(content).pads:
        content = without(cast(source, fill.dtype), fill).compute(Format("csf"))
    stored = dispatch.run(operations.copy, [content], format, False)
    assert isinstance(stored, Storage)
    if format.pads:
        given = dispatch.run(operations.pattern, [content], format)
        assert isinstance(given, Storage)
        padded = np.where(given.values, stored.values, fill).astype(stored.dtype)
        stored = stored.with_values(padded, stored.dtype)
    return values.recode(stored, element)
