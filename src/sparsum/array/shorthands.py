"""NumPy's functions that the array API standard leaves out, since each is a line or two of others.
They are not in the namespace, and are reached by calling NumPy's on a tensor that is no array."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from sparsum.array.numpy_like import Axes, axis_of, own_errors, whole_numbers
from sparsum.array.tensor import Result, Tensor
from sparsum.errors import ArgumentError, IndexingError, ShapeError
from sparsum.runtime import memory

SHORTHANDS: dict[Callable[..., Any], Callable[..., Result]] = {
    np.fliplr: lambda m: np.flip(m, 1),
    np.flipud: lambda m: np.flip(m, 0),
    np.atleast_1d: lambda x: x if x.ndim else x[None],
    np.atleast_2d: lambda x: x if x.ndim > 1 else x.reshape(1, x.size),
    np.hsplit: lambda x, indices_or_sections: np.split(x, indices_or_sections, int(x.ndim > 1)),
    np.vsplit: lambda x, indices_or_sections: np.split(x, indices_or_sections, 0),
    np.append: lambda x, values, axis=None: np.concatenate([x, values], axis),
    np.vdot: lambda a, b: np.dot(np.ravel(a).conj(), np.ravel(b)),
    np.linalg.multi_dot: lambda arrays: reduce(np.dot, arrays),
}


def _shorthand(function: Callable[..., Result]) -> Callable[..., Result]:
    SHORTHANDS[getattr(np, function.__name__)] = function
    return function


@_shorthand
def ptp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Result:
    return np.max(x, axis, keepdims=keepdims) - np.min(x, axis, keepdims=keepdims)


@_shorthand
def average(x: Any, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Result:
    if weights is None:
        return np.mean(x, axis, keepdims=keepdims)
    if np.shape(weights) != np.shape(x):
        own = axis_of(axis, np.ndim(x))
        if np.shape(weights) != (np.shape(x)[own],):
            raise ShapeError(f"weights of shape {np.shape(weights)} do not fit {np.shape(x)}")
        weights = np.expand_dims(weights, [a for a in range(np.ndim(x)) if a != own])
    weights = weights if isinstance(weights, Tensor) else np.asarray(weights)
    weights = weights.astype(np.result_type(x, weights, 1.0))
    return np.sum(x * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@_shorthand
def column_stack(tup: Sequence[Any]) -> Result:
    return np.concatenate([x if np.ndim(x) > 1 else np.reshape(x, (-1, 1)) for x in tup], 1)


@_shorthand
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> Result:
    if np.ndim(indices_or_sections):
        return np.split(x, indices_or_sections, axis)
    (parts,) = whole_numbers(indices_or_sections, "a number of parts")
    if parts < 1:
        raise ArgumentError(f"nothing can be split into {parts} parts")
    each, extra = divmod(x.shape[axis_of(axis, x.ndim)], parts)
    return np.split(x, list(accumulate(each + (n < extra) for n in range(parts - 1))), axis)


@_shorthand
def compress(condition: Any, x: Any, axis: int | None = None) -> Result:
    if np.ndim(condition) != 1:
        raise ShapeError(f"the condition must be a vector, not of shape {np.shape(condition)}")
    return np.take(x, np.flatnonzero(condition), axis)


@_shorthand
def delete(x: Any, obj: Any, axis: int | None = None) -> Result:
    size = x.size if axis is None else x.shape[axis_of(axis, x.ndim)]
    memory.ensure_room(16 * size, "a deletion")
    try:
        with own_errors():
            return np.take(x, np.delete(np.arange(size), obj), axis)
    except IndexError as error:
        raise IndexingError(str(error)) from None


@_shorthand
def fill_diagonal(x: Any, val: Any) -> None:
    if x.ndim < 2 or (x.ndim > 2 and len({*x.shape}) > 1):
        raise ShapeError(f"shape {x.shape} has no main diagonal")
    memory.ensure_room(16 * (count := min(x.shape)), "a diagonal")
    x[(np.arange(count),) * x.ndim] = np.resize(val, count) if np.ndim(val) else val
