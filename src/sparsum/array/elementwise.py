"""Elementwise functions that are not ufuncs, and those that change only a pattern or a fill."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.array.functions import asarray
from sparsum.array.methods import implements
from sparsum.array.repeats import replayed
from sparsum.array.results import compute, deliver
from sparsum.array.tensor import Result, Tensor, as_fill
from sparsum.array.ufuncs import in_numpy
from sparsum.eager import values
from sparsum.elements.registry import ElementLike
from sparsum.errors import UnsupportedTypeError
from sparsum.lazy import patterns, selecting, structure
from sparsum.lazy.base import Lazy
from sparsum.lazy.elementwise import apply
from sparsum.scalar.dtypes import Array, DType


def on_values(function: Callable[..., Any], *operands: Any) -> Result:
    """Any elementwise function of arrays, applied to the stored values and to the fills."""
    return compute(lambda *lazies: in_numpy(function, lazies), operands)


@implements("pattern")
@replayed
def pattern(x: Any, /) -> Result:
    """True where an entry is stored."""
    return compute(structure.pattern, [x])


@implements("with_fill")
def with_fill(x: Any, /, value: Any) -> Result:
    """The same entries, with another value everywhere else."""
    fill = as_fill(value, x.dtype)
    return compute(lambda x: patterns.with_fill(x, fill), [x])


@implements("prune")
@replayed
def prune(x: Any, /) -> Result:
    """The tensor without the entries that equal its fill."""
    return compute(selecting.pruned, [x])


@implements("topk")
def topk(x: Any, /, k: int) -> Result:
    """A sparse tensor of the `k` largest stored entries along the last axis.

    Ties go to the lowest coordinate. Under `jit`, a product inside it is never built whole.
    """
    return compute(lambda x: selecting.largest(x, k), [x])


@implements()
def astype(x: Any, dtype: ElementLike, /, *, copy: bool = True, device: Any = None) -> Result:
    """As `numpy.astype`, to any element type."""
    result = (x if isinstance(x, Tensor) else asarray(x)).astype(dtype, copy=copy)
    result = result if device is None else result.to_device(device)
    return deliver(result, [x]) if isinstance(x, np.ndarray) else result


@implements()
@replayed
def clip(x: Any, /, min: Any = None, max: Any = None, out: Any = None, **bounds: Any) -> Result:
    """As `numpy.clip`."""
    given = {np.maximum: bounds.pop("a_min", min), np.minimum: bounds.pop("a_max", max)}
    if bounds:
        raise UnsupportedTypeError(f"clip has no argument {next(iter(bounds))!r}")
    limits = {ufunc: bound for ufunc, bound in given.items() if bound is not None}

    def build(x: Lazy, *bounds: Lazy) -> Lazy:
        for ufunc, bound in zip(limits, bounds, strict=True):
            x = apply(ufunc, x, bound) if _binds(ufunc, limits[ufunc], x.dtype) else x
        return x

    return compute(build, [x, *limits.values()], out)


def _binds(ufunc: np.ufunc, bound: Any, dtype: DType) -> bool:
    """A Python integer beyond the type's range is no bound at all."""
    if type(bound) is not int or dtype.kind not in "iu":
        return True
    return bound > np.iinfo(dtype).min if ufunc is np.maximum else bound < np.iinfo(dtype).max


@implements()
@replayed
def real(x: Any, /) -> Result:
    """As `numpy.real`."""
    return compute(lambda x: in_numpy(_real, [x]) if x.dtype.kind == "c" else x, [x])


@implements()
@replayed
def imag(x: Any, /) -> Result:
    """As `numpy.imag`."""
    return on_values(lambda array: _adjacent(np.imag(array)), x)


@implements(np.conjugate)
def conjugate(x: Any, /) -> Result:
    """Unlike the ufunc, this keeps a bool as it is."""
    return compute(lambda x: apply(np.conjugate, x) if x.dtype.kind == "c" else x, [x])


def _real(array: Array) -> Array:
    return _adjacent(np.real(array))


def _adjacent(part: Array) -> Array:
    """Kernels need values with nothing between them."""
    return values.cast(part, part.dtype, copy=True)


@implements()
def angle(x: Any, /, deg: bool = False) -> Result:
    """As `numpy.angle`."""
    return on_values(lambda array: np.angle(array, deg), x)


@implements(np.round, np.around)
@replayed
def round(x: Any, /, decimals: int = 0, out: Any = None) -> Result:
    """As `numpy.round`."""

    def build(x: Lazy) -> Lazy:
        if x.dtype.kind == "f" and not decimals:
            return apply(np.rint, x)
        return in_numpy(lambda array: np.round(array, decimals), [x])

    return compute(build, [x], out)


@implements()
def nan_to_num(
    x: Any, /, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Result:
    """As `numpy.nan_to_num`."""

    def build(x: Lazy) -> Lazy:
        return in_numpy(lambda array: np.nan_to_num(array, True, nan, posinf, neginf), [x])

    return compute(build, [x], None if copy else x)


def _register_unary(function: Callable[..., Any]) -> None:
    implements(function)(lambda x: on_values(function, x))


for _function in (np.isposinf, np.isneginf, np.isreal, np.iscomplex, np.sinc):
    _register_unary(_function)


@implements()
def isclose(
    a: Any, b: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Result:
    """As `numpy.isclose`."""
    return on_values(lambda a, b: np.isclose(a, b, rtol, atol, equal_nan), a, b)


@implements()
def allclose(
    a: Any, b: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """As `numpy.allclose`."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@implements()
def array_equal(a: Any, b: Any, /, equal_nan: bool = False) -> bool:
    """As `numpy.array_equal`."""
    if np.shape(a) != np.shape(b):
        return False
    return bool(on_values(lambda a, b: (a == b) | (equal_nan & (a != a) & (b != b)), a, b).all())
