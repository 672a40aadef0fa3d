"""NumPy's functions as the `sparsum` namespace has them. `np.*` calls on tensors come here too."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.array import functions
from sparsum.array.methods import implements
from sparsum.array.numpy_like import axes_of
from sparsum.array.results import compute, deliver
from sparsum.array.tensor import Result, Tensor, as_fill
from sparsum.array.ufuncs import array_ufunc
from sparsum.lazy import elementwise, structure


@implements(operator.getitem)
def getitem(x: Tensor, key: Any) -> Result:
    return compute(lambda x: structure.subscript(x, key), [x])


@implements("pattern")
def pattern(x: Any, /) -> Result:
    """True where an entry is stored."""
    return compute(structure.pattern, [x])


@implements("with_fill")
def with_fill(x: Any, /, value: Any) -> Result:
    """The same entries, with another value everywhere else."""
    fill = as_fill(value, x.dtype)
    return compute(lambda x: elementwise.Refilled(x, fill) if x.is_sparse else x, [x])


@implements("prune")
def prune(x: Any, /) -> Result:
    """The tensor without the entries that equal its fill."""
    return compute(lambda x: structure.without(x, x.fill) if x.is_sparse else x, [x])


def where(condition: Any, x: Any, y: Any, /) -> Result:
    """As `numpy.where` with three arguments."""
    return compute(elementwise.where, (condition, x, y))


def tril(x: Any, /, k: int = 0) -> Result:
    """As `numpy.tril`. A sparse tensor loses its entries above the diagonal."""
    return compute(lambda lazy: structure.triangle(lazy, k, lower=True), [x])


def triu(x: Any, /, k: int = 0) -> Result:
    return compute(lambda lazy: structure.triangle(lazy, k, lower=False), [x])


def expand_dims(x: Any, /, axis: Any = 0) -> Result:
    axes = axes_of(axis, np.ndim(x) + np.size(axis))
    return compute(lambda lazy: structure.with_new_axes(lazy, axes), [x])


def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Result:
    """As NumPy's. A contraction over the new axes is a convolution, with no window ever built."""
    sizes, ndim = np.atleast_1d(window_shape).tolist(), np.ndim(x)
    axes = (
        range(ndim) if axis is None else [axes_of(a, ndim)[0] for a in np.atleast_1d(axis).tolist()]
    )
    return compute(lambda lazy: structure.windows(lazy, sizes, axes), [x])


def clip(x: Any, /, min: Any = None, max: Any = None) -> Result:
    x = _as_tensor(x)
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Result:
    return (_as_tensor(x) != 0).sum(axis, keepdims=keepdims)


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else functions.asarray(x)


def _method(name: str) -> Callable[..., Result]:
    def function(x: Any, /, *args: Any, **options: Any) -> Result:
        result = getattr(_as_tensor(x), name)(*args, **options)
        wrapped = isinstance(x, np.ndarray) and isinstance(result, Tensor) and "out" not in options
        return deliver(result, [x]) if wrapped else result

    function.__name__, function.__doc__ = name, f"As `numpy.{name}`."
    return function


transpose, astype = map(_method, ("transpose", "astype"))


def ufunc(name: str) -> Callable[..., Result]:
    """One of NumPy's ufuncs, which here takes SciPy's sparse arrays too."""
    wrapped = getattr(np, name)

    def function(*args: Any, out: Any = None) -> Result:
        return array_ufunc(wrapped, "__call__", *args, out=(out,))

    function.__name__, function.__doc__ = name, f"As `numpy.{name}`."
    return function


_OWN = (where, tril, triu, expand_dims, clip, count_nonzero, functions.broadcast_to)
_METHODS = (transpose, astype)
Tensor.functions.update({getattr(np, f.__name__): f for f in (*_OWN, *_METHODS)})
Tensor.functions.update(
    {
        np.lib.stride_tricks.sliding_window_view: sliding_window_view,
        np.einsum: functions.einsum,
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        np.size: lambda x: x.size,
    }
)
