"""NumPy's reductions and selections, on tensors that are stored or being traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from sparsum.eager import arithmetic, importing
from sparsum.elements.element import compute_type, numpy_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError, AxisError, SparsumError, UnsupportedTypeError
from sparsum.lazy import moments, reductions, searching, structure
from sparsum.lazy.base import Constant, Lazy, same_value
from sparsum.lazy.elementwise import apply, cast, where
from sparsum.lazy.patterns import Everywhere, filtered
from sparsum.scalar.dtypes import BOOL, FLOAT64, DType
from sparsum.scalar.ufuncs import LOGICAL

Axes: TypeAlias = int | Sequence[int] | None


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (axis_of(axes, ndim),)
    with own_errors():
        return normalize_axis_tuple(axes, ndim)


def axis_of(axis: Any, ndim: int) -> int:
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    with own_errors():
        return normalize_axis_index(axis, ndim)


def whole_numbers(given: Any, name: str) -> tuple[int, ...]:
    """One integer or several."""
    try:
        return tuple(map(operator.index, given if np.iterable(given) else (given,)))
    except TypeError:
        raise UnsupportedTypeError(f"{name} must be integers, not {given!r}") from None


@contextmanager
def own_errors() -> Iterator[None]:
    """What NumPy raises for bad arguments becomes Sparsum's error of that type."""
    try:
        yield
    except SparsumError:
        raise
    except np.exceptions.AxisError as error:
        raise AxisError(str(error)) from None
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    except TypeError as error:
        raise UnsupportedTypeError(str(error)) from None


def inexact_type(dtype: DType) -> DType:
    return FLOAT64 if compute_type(as_element(dtype)).kind in "biu" else dtype


def real_type(dtype: DType) -> DType:
    """The type of a norm or a variance."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else inexact_type(dtype)


def reduce(
    ufunc: np.ufunc,
    x: Lazy,
    axis: Axes,
    dtype: ElementLike | None,
    keepdims: bool,
    initial: Any = None,
    mask: Lazy | None = None,
) -> Lazy:
    if ufunc in LOGICAL:
        ufunc, dtype = LOGICAL[ufunc], BOOL
    if dtype is None and ufunc in (np.minimum, np.maximum):  # They widen 4-bit integers.
        dtype = ufunc.resolve_dtypes((x.dtype, x.dtype, None))[-1]
    if dtype is None:
        dtype = arithmetic.sum_type(x.dtype) if ufunc in (np.add, np.multiply) else x.dtype
    axes = axes_of(axis, x.ndim)
    x = cast(x, numpy_type(as_element(dtype)))
    if mask is not None:
        x = _masked(x, mask, _neutral(ufunc, x.dtype, initial))
    if initial is None:
        result = reductions.reduce(ufunc, x, axes)
    else:
        kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        result = Constant(importing.dense_array(initial, x.dtype)[()], kept)
        result = apply(ufunc, result, reductions.reduce(ufunc, x, axes)) if x.size else result
    return structure.with_new_axes(result, axes) if keepdims else result


def _neutral(ufunc: np.ufunc, dtype: DType, initial: Any) -> Any:
    """A value that changes nothing. For an extreme, that is the one with which it starts."""
    if ufunc.identity is not None:
        return np.asarray(ufunc.identity).astype(dtype)[()]
    if initial is None:
        raise ArgumentError(f"{ufunc.__name__} has no identity, so where= needs initial= too")
    return importing.dense_array(initial, dtype)[()]


def _masked(x: Lazy, mask: Lazy, neutral: Any) -> Lazy:
    if mask.dtype != BOOL:
        raise UnsupportedTypeError(f"where= must be a mask, not an array of {mask.dtype}")
    mask = structure.broadcast_to(mask, x.shape)
    if x.is_sparse and not mask.is_sparse and same_value(x.fill, neutral):
        return filtered(x, Everywhere(mask), x.fill)  # Only the entries need be looked at.
    return where(mask, x, Constant(neutral))


def mean(
    x: Lazy, axis: Axes, dtype: ElementLike | None, keepdims: bool, mask: Lazy | None = None
) -> Lazy:
    element = as_element(inexact_type(x.dtype) if dtype is None else dtype)
    total = reduce(np.add, x, axis, compute_type(element), keepdims, None, mask)
    count: Lazy = moments.number(math.prod(x.shape[a] for a in axes_of(axis, x.ndim)))
    if mask is not None:
        count = reduce(np.add, structure.broadcast_to(mask, x.shape), axis, FLOAT64, keepdims)
    return cast(moments.quotient(total, count), numpy_type(element))


def position(ufunc: np.ufunc, x: Lazy, axis: int | None, keepdims: bool) -> Lazy:
    axes = axes_of(axis, x.ndim)
    result = searching.position(ufunc, x, None if axis is None else axes[0])
    return structure.with_new_axes(result, axes) if keepdims else result


REDUCING = (np.add, np.multiply, np.minimum, np.maximum, *LOGICAL, *LOGICAL.values())
