"""The functions of the `sparsum` namespace that make tensors and compute with them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsum.array.repeats import replayed
from sparsum.array.results import compute, deliver
from sparsum.array.tensor import (
    Result,
    Tensor,
    are_plain,
    as_fill,
    converted,
    data_of,
    lazy_of,
    wrap,
)
from sparsum.eager import (
    arithmetic,
    dispatch,
    entries,
    foreign,
    importing,
    operations,
    scipy_arrays,
)
from sparsum.eager.buffers import Buffers, build
from sparsum.eager.operands import broadcast
from sparsum.eager.subscripts import parse
from sparsum.elements.element import Element, compute_type, numpy_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.splat import Steps
from sparsum.lazy import reductions, structure, tape
from sparsum.lazy.base import Lazy, same_value
from sparsum.lazy.elementwise import cast


def asarray(
    obj: Any,
    *,
    dtype: ElementLike | None = None,
    format: FormatLike | None = None,
    fill_value: Any = None,
    copy: bool | None = None,
    device: Any = None,
) -> Tensor:
    """A tensor from a NumPy array, nested lists, SciPy, pydata/sparse, PyTorch or a tensor.

    It keeps the source's format unless one is given. A sparse source is copied unless `copy` is
    false, which is a promise to leave its buffers alone. A dense array is not copied unless
    `copy` is true. `fill_value` is the value that a sparse format leaves out of a dense source.
    """
    if device is not None:
        made = asarray(obj, dtype=dtype, format=format, fill_value=fill_value, copy=copy)
        return made.to_device(device)
    element, format = _element(dtype), _optional(format)
    if scipy_arrays.is_scipy(obj):
        source = wrap(scipy_arrays.from_scipy(obj, element, format, copy is not False), format)
        copy = False
    elif isinstance(obj, Tensor):
        source = obj
    elif foreign.is_foreign(obj):
        content, own_fill = foreign.from_foreign(obj, copy is not False)
        source, copy = Tensor(content, fill=own_fill), copy and isinstance(content, np.ndarray)
    else:
        format = chosen_format(format)
        source = Tensor(importing.dense_array(obj, element))
    if source.is_traced:
        if format is None and fill_value is None:
            return source if element is None else source.astype(element)
        if element is None and fill_value is None:
            return source.asformat(format)
        stored = Tensor(source._stored, fill=source._fill)
        return Tensor(lazy_of(asarray(stored, dtype=element, format=format, fill_value=fill_value)))
    element = source.element_type if element is None else element
    fill = as_fill(
        source._fill or 0 if fill_value is None else fill_value,
        element if source._fill is not None or fill_value is not None else source.dtype,
    )
    if (
        fill_value is not None
        and not source.format.is_dense
        and not same_value(fill, as_fill(source.fill_value, element))
    ):
        raise ArgumentError(f"the source's fill is {source.fill_value}: with_fill() changes a fill")
    tensor = (
        source._recoded(element) if format is None else converted(source, format, element, fill)
    )
    return tensor.copy() if copy and tensor._data is source._data else tensor


def from_coords(
    coords: ArrayLike,
    values: ArrayLike,
    shape: Sequence[int],
    *,
    format: FormatLike | None = None,
    dtype: ElementLike | None = None,
    fill_value: Any = 0,
) -> Tensor:
    """A tensor from coordinates of shape `(ndim, n)`, in any order. Duplicates add."""
    shape, element = importing.checked_shape(shape), _element(dtype)
    if not np.iterable(coords):
        raise ShapeError(f"coords must have one row for each dimension, not {coords!r}")
    rows = [importing.integers(row, "coordinates") for row in coords]
    if len(rows) != len(shape) or any(row.ndim != 1 for row in rows):
        raise ShapeError(f"coords must have shape ({len(shape)}, n), one row for each dimension")
    if isinstance(values, Tensor) and values.is_traced and values.ndim == 1:

        def make(array: Any) -> Lazy:
            return lazy_of(
                from_coords(rows, array, shape, format=format, dtype=dtype, fill_value=fill_value)
            )

        return Tensor(structure.listed(lazy_of(values), rows, make))
    given = importing.dense_array(values, element)
    if not given.ndim:
        given = np.broadcast_to(given, rows[0].shape if rows else (1,))
    format = _optional(format) or operations.default_format(shape, given.size)
    element = as_element(given.dtype) if element is None else element
    if np.ndim(fill_value) == 0 and fill_value == 0:
        return wrap(importing.from_entries(rows, given, shape, format, element), format)
    listed = importing.from_entries(rows, given, shape, as_format("csf"), element)
    return Tensor(listed, fill=as_fill(fill_value, element)).asformat(format)


def from_buffers(
    format: FormatLike,
    shape: Sequence[int],
    buffers: Buffers,
    *,
    dtype: ElementLike | None = None,
    fill_value: Any = 0,
) -> Tensor:
    """The inverse of `Tensor.buffers`, which may also be given as a sequence in that order.

    The buffers are copied and checked. Entries out of order are sorted, and duplicates add.
    """
    shape = importing.checked_shape(shape)
    format = as_format(format).for_rank(len(shape))
    content = build(format, shape, buffers, _element(dtype))
    return wrap(content, format, as_fill(fill_value, content.dtype))


@replayed
def full(
    shape: int | Sequence[int],
    fill_value: Any,
    *,
    dtype: ElementLike | None = None,
    format: FormatLike | None = None,
    device: Any = None,
) -> Tensor:
    """A tensor of one value, which is stored once: as a splat, or as a sparse format's fill."""
    shape, format = importing.checked_shape(shape), _optional(format)
    if format is None or format.is_dense or not shape or np.ndim(fill_value):
        splat = broadcast_to(asarray(fill_value, dtype=dtype, format="dense", copy=True), shape)
        if not np.ndim(fill_value):
            tape.constant(splat._data)
        is_splat = format is None or format.for_rank(len(shape)).is_dense
        return on_device(splat if is_splat else splat.asformat(format), device)
    element = as_element(importing.dense_array(fill_value).dtype if dtype is None else dtype)
    format, fill = format.for_rank(len(shape)), as_fill(fill_value, element)
    if format.holds_any_pattern:
        return on_device(
            Tensor(tape.constant(entries.empty(shape, element, format)), fill=fill), device
        )
    return on_device(Tensor(entries.empty(shape, element), fill=fill).asformat(format), device)


def chosen_format(format: FormatLike | None) -> Format | None:
    return _optional(format or os.environ.get("SPARSUM_DEFAULT_FORMAT") or None)


def on_device(tensor: Tensor, device: Any) -> Tensor:
    return tensor if device is None else tensor.to_device(device)


def broadcast_to(x: Any, /, shape: int | Sequence[int]) -> Tensor:
    """As `numpy.broadcast_to`. Nothing is stored for the repeats, and a sparse `x` stays sparse."""
    shape = importing.checked_shape(shape)
    source = (
        x
        if isinstance(x, Tensor)
        else asarray(x, format=None if scipy_arrays.is_scipy(x) else "dense")
    )
    if source.is_traced:
        return Tensor(structure.broadcast_to(lazy_of(source), shape))
    return Tensor(broadcast(source._stored, shape), fill=source._fill)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: ElementLike | None = None,
    device: Any = None,
) -> Tensor:
    """As `numpy.arange`, stored as its first element and its step."""
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = importing.dense_array([start, stop, step])
    if bounds.dtype.kind == "c" or not step or not np.isfinite(bounds).all():
        raise ArgumentError("a range needs finite real bounds, and a step that is not zero")
    whole = bounds.dtype.kind != "f"
    length = -((int(start) - int(stop)) // int(step)) if whole else math.ceil((stop - start) / step)
    element = bounds.dtype if dtype is None else as_element(dtype)
    # As in NumPy, the step is the difference of the first two elements in their own type.
    two = np.array([start, start + step]).astype(compute_type(element))
    steps = Steps(
        np.concatenate([two[:1], np.diff(two)]), importing.checked_shape(max(length, 0))[0]
    )
    return on_device(Tensor(broadcast(steps, steps.shape)).astype(element), device)


def einsum(
    subscripts: str,
    *operands: Any,
    format: FormatLike | None = None,
    out: Any = None,
    dtype: ElementLike | None = None,
    optimize: Any = None,
) -> Result:
    """As `numpy.einsum`, on tensors, NumPy arrays and SciPy sparse arrays, in one fused kernel.

    The planner always picks the order, so `optimize` changes nothing.
    """
    _check_subscripts(subscripts)
    if (element := _element(dtype)) is not None:
        operands = tuple(compute(partial(_widened, numpy_type(element)), [o]) for o in operands)
    if not are_plain(operands):
        return compute(partial(_contract, subscripts), operands, out, _optional(format))
    format = out.format if format is None and isinstance(out, Tensor) else _optional(format)
    at_least = out.dtype if isinstance(out, Tensor | np.ndarray) else None
    result = arithmetic.einsum(subscripts, list(map(data_of, operands)), format, at_least)
    return deliver(wrap(result, format), operands, out)


def _widened(dtype: np.dtype[Any], operand: Lazy) -> Lazy:
    if not np.can_cast(operand.dtype, dtype):
        raise UnsupportedTypeError(
            f"an operand of {operand.dtype} cannot be cast to {dtype} safely"
        )
    return cast(operand, dtype)


def _contract(text: str, *factors: Lazy) -> Lazy:
    return reductions.contract(parse(text, [factor.shape for factor in factors]), factors)


def source(
    subscripts: str, *operands: Any, format: FormatLike | None = None, stage: str = "loops"
) -> str:
    """What an `einsum` compiles to, as text.

    `stage` is one of `graph`, `nest`, `loops`, `vector`, `c`, `llvm` and `asm`; or for a GPU,
    `grid` and `ptx`. With only arrays for operands, `einsum` calls NumPy in place of this code.
    """
    _check_subscripts(subscripts)
    data = [data_of(operand) for operand in operands]
    request = operations.einsum(data, subscripts, _optional(format))
    return dispatch.program(request, data).source(stage)


def _element(dtype: ElementLike | None) -> Element | None:
    return None if dtype is None else as_element(dtype)


def _optional(format: FormatLike | None) -> Format | None:
    return None if format is None else as_format(format)


def _check_subscripts(subscripts: object) -> None:
    if not isinstance(subscripts, str):
        raise UnsupportedTypeError("the first argument must be subscripts, such as 'ij,j->i'")
