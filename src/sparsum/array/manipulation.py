"""Functions that move elements about."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsum.array.functions import asarray, broadcast_to
from sparsum.array.methods import implements
from sparsum.array.numpy_like import Axes, axes_of, axis_of, own_errors, whole_numbers
from sparsum.array.repeats import replayed
from sparsum.array.results import compute
from sparsum.array.tensor import Result, Tensor, as_fill, lazy_of
from sparsum.eager import importing, rows, subscripts
from sparsum.errors import ArgumentError, ShapeError
from sparsum.formats.format import FormatLike
from sparsum.lazy import derivable, indexing, joining, structure
from sparsum.lazy.base import Constant, Lazy, Shape, computed
from sparsum.lazy.structure import along, with_new_axes
from sparsum.runtime import memory

_FEW_COPIES = 64  # So many are joined sooner than their entries could be listed.


@implements()
@replayed
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Result:
    """As `numpy.reshape`. Tensors are values, so `copy` matters only for a borrowed array."""
    if order not in ("C", "F"):
        raise ArgumentError(f"order is 'C' or 'F', not {order!r}")

    def build(x: Lazy) -> Lazy:
        sizes = _resolved(whole_numbers(shape, "a shape"), x.size)
        if order == "C":
            return joining.reshape(x, sizes)
        return _reversed(joining.reshape(_reversed(x), sizes[::-1]))

    result = compute(build, [x])
    return result._detached() if copy and isinstance(result, Tensor) else result


def _resolved(sizes: Shape, size: int) -> Shape:
    known = math.prod(n for n in sizes if n != -1)
    shape = tuple(size // known if n == -1 and known else n for n in sizes)
    if sizes.count(-1) > 1 or math.prod(shape) != size:
        raise ShapeError(f"{size} elements cannot take shape {sizes}")
    return importing.checked_shape(shape)


def _reversed(x: Lazy) -> Lazy:
    return structure.transpose(x, range(x.ndim)[::-1])


def flat(x: Lazy) -> Lazy:
    return joining.reshape(x, importing.checked_shape(x.size))


def flat_unless(x: Lazy, axis: int | None) -> tuple[Lazy, int]:
    """Without an axis, NumPy works along the flattened array."""
    return (flat(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


@implements()
def ravel(x: Any, /, order: str = "C") -> Result:
    """As `numpy.ravel`."""
    return reshape(x, -1, order)


@implements()
@replayed
def squeeze(x: Any, /, axis: Axes = None) -> Result:
    """As `numpy.squeeze`."""

    def build(x: Lazy) -> Lazy:
        axes = [a for a in axes_of(axis, x.ndim) if axis is not None or x.shape[a] == 1]
        if any(x.shape[a] != 1 for a in axes):
            raise ShapeError(f"axes {axis} of shape {x.shape} do not each have one element")
        return joining.reshape(x, tuple(n for a, n in enumerate(x.shape) if a not in axes))

    return compute(build, [x])


@implements()
@replayed
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> Result:
    """As `numpy.expand_dims`."""
    return compute(lambda x: with_new_axes(x, axes_of(axis, x.ndim + np.size(axis))), [x])


@implements()
@replayed
def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Result:
    """As `numpy.transpose`. The result is on the same buffers."""

    def build(x: Lazy) -> Lazy:
        if len(order := axes_of(axes, x.ndim)) != x.ndim:
            raise ArgumentError(f"axes {axes} must name each of {x.ndim} dimensions once")
        return _reversed(x) if axes is None else structure.transpose(x, order)

    return compute(build, [x])


@implements()
@replayed
def moveaxis(x: Any, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Result:
    """As `numpy.moveaxis`."""
    if np.size(source) != np.size(destination):
        raise ArgumentError(f"axes {source} cannot move to {destination}")
    return compute(
        lambda x: structure.moved(x, axes_of(source, x.ndim), axes_of(destination, x.ndim)), [x]
    )


@implements()
@replayed
def swapaxes(x: Any, /, axis1: int, axis2: int) -> Result:
    """As `numpy.swapaxes`."""
    pair = [*{axis_of(axis, np.ndim(x)) for axis in (axis1, axis2)}]
    return moveaxis(x, pair, pair[::-1])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Result:
    """Swaps the last two axes."""
    return swapaxes(x, -1, -2)


@implements()
@replayed
def flip(x: Any, /, axis: Axes = None) -> Result:
    """As `numpy.flip`."""

    def build(x: Lazy) -> Lazy:
        for each in axes_of(axis, x.ndim):
            x = along(x, each, slice(None, None, -1))
        return x

    return compute(build, [x])


def broadcast_shapes(*shapes: Any) -> Shape:
    """As `numpy.broadcast_shapes`, with no limit on the number of elements."""
    labels = subscripts.broadcast([(), *map(importing.checked_shape, shapes)])
    return tuple(labels.extents[index] for index in labels.result)


@implements()
def broadcast_arrays(*arrays: Any) -> tuple[Result, ...]:
    """As `numpy.broadcast_arrays`."""
    shape = broadcast_shapes(*map(np.shape, arrays))
    return tuple(broadcast_to(array, shape) for array in arrays)


def _in(format: FormatLike | None, result: Result) -> Result:
    """For the functions whose namesakes in SciPy take a format."""
    return result if format is None else asarray(result, format=format)


def _joined(build: Any, arrays: Any, dtype: Any = None) -> Result:
    if not (parts := list(arrays)):
        raise ArgumentError("there must be at least one tensor to join")
    if dtype is not None:
        parts = [_same_kind(part, dtype) for part in parts]
    return compute(lambda *lazies: build(lazies), parts)


def _same_kind(x: Any, dtype: Any) -> Any:
    with own_errors():
        return (x if hasattr(x, "astype") else np.asarray(x)).astype(dtype, casting="same_kind")


def _concatenated(parts: Sequence[Lazy], axis: int) -> Lazy:
    return joining.concatenate(parts, axis_of(axis, parts[0].ndim))


def _at_least(x: Lazy, ndim: int) -> Lazy:
    return with_new_axes(x, range(ndim - x.ndim))


@implements()
@replayed
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Result:
    """As `numpy.concatenate`. The result is sparse if any part is, with the largest one's fill."""
    if axis is None:
        return _joined(lambda parts: _concatenated([*map(flat, parts)], 0), arrays, dtype)
    return _joined(lambda parts: _concatenated(parts, axis), arrays, dtype)


@implements()
@replayed
def stack(arrays: Any, /, axis: int = 0, *, dtype: Any = None) -> Result:
    """As `numpy.stack`."""

    def build(parts: Sequence[Lazy]) -> Lazy:
        first, alike = parts[0], len({part.shape for part in parts}) == 1
        if axis == 0 and alike and first.is_sparse and indexing.has_rows_along(first, 0):
            return joining.reshape(_concatenated(parts, 0), (len(parts), *first.shape))
        return _concatenated([with_new_axes(p, axes_of(axis, p.ndim + 1)) for p in parts], axis)

    return _joined(build, arrays, dtype)


@implements()
@replayed
def vstack(arrays: Any, /, *, dtype: Any = None, format: FormatLike | None = None) -> Result:
    """As `numpy.vstack`."""

    def build(parts: Sequence[Lazy]) -> Lazy:
        return _concatenated([_at_least(part, 2) for part in parts], 0)

    return _in(format, _joined(build, arrays, dtype))


@implements()
@replayed
def hstack(arrays: Any, /, *, dtype: Any = None, format: FormatLike | None = None) -> Result:
    """As `numpy.hstack`."""

    def build(parts: Sequence[Lazy]) -> Lazy:
        return _concatenated([_at_least(part, 1) for part in parts], int(parts[0].ndim > 1))

    return _in(format, _joined(build, arrays, dtype))


@implements()
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Result, ...]:
    """As `numpy.unstack`."""
    axis = axis_of(axis, np.ndim(x))
    return tuple(_parts(x, axis, range(np.shape(x)[axis])))


def _parts(x: Any, axis: int, keys: Any) -> Iterator[Result]:
    return (Tensor.functions[operator.getitem](x, (*[slice(None)] * axis, key)) for key in keys)


@implements()
def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Result]:
    """As `numpy.split`."""
    size = np.shape(x)[axis := axis_of(axis, np.ndim(x))]
    cuts = whole_numbers(indices_or_sections, "the places to split at")
    if not np.ndim(indices_or_sections):
        if cuts[0] < 1 or size % cuts[0]:
            raise ShapeError(f"an axis of {size} cannot be split into {cuts[0]} equal parts")
        cuts = tuple(size // cuts[0] * n for n in range(1, cuts[0]))
    return list(_parts(x, axis, map(slice, (0, *cuts), (*cuts, size))))


@implements()
@replayed
def roll(x: Any, /, shift: Any, axis: Axes = None) -> Result:
    """As `numpy.roll`."""

    def rolled(x: Lazy, shift: int, axis: int) -> Lazy:
        if not x.size or not (cut := -shift % x.shape[axis]):
            return x
        return _concatenated([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis)

    def build(x: Lazy) -> Lazy:
        result = flat(x) if axis is None else x
        with own_errors():
            pairs = np.broadcast(whole_numbers(shift, "shifts"), 0 if axis is None else axis)
        for own_shift, own_axis in pairs:
            result = rolled(result, int(own_shift), axis_of(own_axis, result.ndim))
        return joining.reshape(result, x.shape)

    return compute(build, [x])


def _repeated(x: Lazy, axis: int, times: int, each: bool) -> Lazy:
    """An axis repeated as a whole, or element by element."""
    if times < 0:
        raise ArgumentError(f"nothing can be repeated {times} times")
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = importing.checked_shape((*before, size * times, *after))
    if times == 1:
        return x
    if x.is_sparse and not each and 0 < times <= _FEW_COPIES:
        return joining.concatenate([computed(x)] * times, axis)
    if x.is_sparse and each and indexing.has_rows_along(x, axis):
        memory.ensure_room(8 * shape[axis], "a repetition")
        return indexing.take(x, axis, np.arange(size).repeat(times))
    is_few = x.is_sparse and 0 < times <= _FEW_COPIES and not x.on_gpu
    if is_few and x.ndim == 2 and indexing.has_rows_along(x, 1 - axis):
        return structure.on_rows(partial(rows.repeated, axis=axis, times=times), x)
    spread = (*before, *((size, times) if each else (times, size)), *after)
    return joining.reshape(structure.broadcast_to(with_new_axes(x, [axis + each]), spread), shape)


@implements()
@replayed
def tile(x: Any, /, reps: Any) -> Result:
    """As `numpy.tile`."""
    counts = whole_numbers(reps, "repetitions")

    def build(x: Lazy) -> Lazy:
        x = _at_least(x, len(counts))
        for axis, times in zip(range(x.ndim)[::-1], counts[::-1], strict=False):
            x = _repeated(x, axis, times, each=False)
        return x

    return compute(build, [x])


@implements()
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Result:
    """As `numpy.repeat`."""
    counts = importing.integers(lazy_of(repeats).evaluated().to_numpy(), "repeats").astype(int)

    def build(x: Lazy) -> Lazy:
        x, own = flat_unless(x, axis)
        if counts.size == 1 and counts.ndim < 2:
            return _repeated(x, own, counts.item(), each=True)
        memory.ensure_room(8 * int(counts.sum(dtype=float)), "a repetition")
        with own_errors():
            return indexing.take(x, own, np.arange(x.shape[own]).repeat(counts))

    return compute(build, [x])


@implements()
def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Result:
    """As `numpy.pad`, in the modes constant, edge, wrap, reflect and symmetric."""
    ndim, given = np.ndim(x), importing.integers(pad_width, "widths")
    with own_errors():
        widths = np.broadcast_to(given, (ndim, 2)).tolist()
        constants = np.broadcast_to(lazy_of(constant_values).evaluated().to_numpy(), (ndim, 2))
    if (given < 0).any():
        raise ArgumentError(f"widths cannot be negative, as in {pad_width}")

    def with_constants(x: Lazy) -> Lazy:
        at_once = x.is_sparse and not derivable.is_followed(x)
        if at_once and np.array_equal(constants, np.full((ndim, 2), x.fill), equal_nan=True):
            shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
            return joining.placed([x], [[before for before, _ in widths]], shape)
        for axis in range(ndim):
            before, after = (
                Constant(as_fill(value, x.dtype), (*x.shape[:axis], n, *x.shape[axis + 1 :]))
                for value, n in zip(constants[axis], widths[axis], strict=True)
            )
            x = joining.concatenate([before, x, after], axis)
        return x

    def with_elements(x: Lazy) -> Lazy:
        if mode not in ("edge", "wrap", "reflect", "symmetric"):
            if x.is_sparse:
                raise ArgumentError(f"a sparse tensor cannot be padded in mode {mode!r}")
            return structure.in_numpy(lambda array: np.pad(array, widths, mode), x.size, x)  # type: ignore[call-overload]
        for axis, pair in enumerate(widths):
            memory.ensure_room(16 * (x.shape[axis] + sum(pair)), "padding")
            with own_errors():
                sources = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = indexing.take(x, axis, sources) if any(pair) else x
        return x

    return compute(with_constants if mode == "constant" else with_elements, [x])


@implements()
def kron(a: Any, b: Any, /, format: FormatLike | None = None) -> Result:
    """As `numpy.kron`."""
    return _in(format, compute(joining.kron, (a, b)))


@implements()
@replayed
def tril(x: Any, /, k: int = 0, format: FormatLike | None = None) -> Result:
    """As `numpy.tril`. A sparse tensor loses its entries above the diagonal."""
    return _in(format, compute(lambda lazy: structure.triangle(lazy, k, lower=True), [x]))


@implements()
@replayed
def triu(x: Any, /, k: int = 0, format: FormatLike | None = None) -> Result:
    """As `numpy.triu`."""
    return _in(format, compute(lambda lazy: structure.triangle(lazy, k, lower=False), [x]))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Result:
    """As NumPy's. A contraction over the new axes is a convolution, with no window ever built."""
    sizes, ndim = np.atleast_1d(window_shape).tolist(), np.ndim(x)
    axes = range(ndim) if axis is None else [axis_of(a, ndim) for a in np.atleast_1d(axis).tolist()]
    return compute(lambda lazy: structure.windows(lazy, sizes, axes), [x])


concat, permute_dims = concatenate, transpose
