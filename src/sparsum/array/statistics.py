"""Reductions, and running sums and differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.array import numpy_like
from sparsum.array.methods import as_numpy, implements
from sparsum.array.numpy_like import Axes, axes_of, axis_of, inexact_type, own_errors, real_type
from sparsum.array.repeats import replayed
from sparsum.array.results import assign, compute, deliver
from sparsum.array.tensor import Result, Tensor, are_plain, data_of, lazy_of
from sparsum.eager import arithmetic, entries, pieces
from sparsum.eager.operands import Broadcast, Content, is_on_gpu
from sparsum.elements.element import numpy_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError
from sparsum.formats.storage import Storage
from sparsum.lazy import joining, moments, structure
from sparsum.lazy.base import Lazy, Leaf, computed
from sparsum.lazy.elementwise import apply, cast
from sparsum.runtime import memory
from sparsum.scalar.dtypes import BOOL, DType


def reduced(
    ufunc: np.ufunc,
    x: Any,
    axis: Axes = 0,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Result:
    """As `ufunc.reduce`."""

    def build(x: Lazy, *mask: Lazy) -> Lazy:
        return numpy_like.reduce(ufunc, x, axis, dtype, keepdims, initial, *mask)

    return compute(build, [x] if where is True else [x, where], out)


@implements()
def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Result:
    """As `numpy.sum`."""
    element = None if dtype is None else as_element(dtype)
    if element is None and isinstance(out, Tensor | np.ndarray):
        element = as_element(np.promote_types(out.dtype, lazy_of(x).dtype))
    is_usual = initial is None and where is True and are_plain([x])
    if not is_usual or _is_splat(content := data_of(x)):
        return reduced(np.add, x, axis, element, out, keepdims, initial, where)
    is_whole = axis is None and not keepdims and content.dtype.char in "dD"
    if is_whole and isinstance(content, Storage) and not is_on_gpu(content):
        content = entries.values_of(content)  # Where they are does not matter.
        content = pieces.shortened(np.add, content) if element is None else content
    format = out.format if isinstance(out, Tensor) else None
    total = arithmetic.total(content, axes_of(axis, content.ndim), element, keepdims, format)
    return deliver(Tensor(total), [x]) if out is None else assign(out, Tensor(total), "unsafe")


def _is_splat(content: Content) -> bool:
    return isinstance(content, Broadcast) and not content.axes


@implements()
@replayed
def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Result:
    """As `numpy.prod`."""
    return reduced(np.multiply, x, axis, dtype, out, keepdims, initial, where)


@implements()
@replayed
def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Result:
    """As `numpy.mean`."""

    def build(x: Lazy, *mask: Lazy) -> Lazy:
        return numpy_like.mean(x, axis, dtype, keepdims, *mask)

    return compute(build, [x] if where is True else [x, where], out)


def _reduction(name: str, ufunc: np.ufunc) -> Callable[..., Result]:
    def function(
        x: Any,
        /,
        axis: Axes = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Result:
        return reduced(ufunc, x, axis, None, out, keepdims, initial, where)

    return as_numpy(name, replayed(function))


def _position(name: str, ufunc: np.ufunc) -> Callable[..., Result]:
    def function(
        x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Result:
        return compute(lambda x: numpy_like.position(ufunc, x, axis, keepdims), [x], out)

    return as_numpy(name, replayed(function))


min = implements(np.amin)(_reduction("min", np.minimum))
max = implements(np.amax)(_reduction("max", np.maximum))
all, any = _reduction("all", np.logical_and), _reduction("any", np.logical_or)
argmin, argmax = _position("argmin", np.minimum), _position("argmax", np.maximum)


@implements()
@replayed
def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Result:
    """As `numpy.count_nonzero`."""
    return compute(lambda x: numpy_like.reduce(np.add, cast(x, BOOL), axis, None, keepdims), [x])


def _over(
    reduction: Callable[[Lazy, tuple[int, ...]], Lazy], x: Any, axis: Axes, out: Any, keepdims: bool
) -> Result:
    def build(x: Lazy) -> Lazy:
        result = reduction(x, axes := axes_of(axis, x.ndim))
        return structure.with_new_axes(result, axes) if keepdims else result

    return compute(build, [x], out)


def _as_type(x: Lazy, dtype: ElementLike | None, default: DType) -> Lazy:
    return cast(x, default if dtype is None else numpy_type(as_element(dtype)))


def _spread(name: str) -> Callable[..., Result]:
    def function(
        x: Any,
        /,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
    ) -> Result:
        if ddof and correction:
            raise ArgumentError("ddof and correction are two names for one argument")

        def reduction(x: Lazy, axes: tuple[int, ...]) -> Lazy:
            variance = moments.variance(x, axes, ddof or correction, name.startswith("nan"))
            result = apply(np.sqrt, variance) if name.endswith("std") else variance
            return _as_type(result, dtype, real_type(x.dtype))

        return _over(reduction, x, axis, out, keepdims)

    return as_numpy(name, replayed(function))


var, std, nanvar, nanstd = map(_spread, ("var", "std", "nanvar", "nanstd"))


def _skipping_nan(name: str, ufunc: np.ufunc | None) -> Callable[..., Result]:
    def function(
        x: Any,
        /,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        def reduction(x: Lazy, axes: tuple[int, ...]) -> Lazy:
            if ufunc is None:
                return _as_type(moments.mean(x, axes, True), dtype, inexact_type(x.dtype))
            terms = moments.replacing_nan(x, ufunc.identity)
            return numpy_like.reduce(ufunc, terms, axes, dtype, False)

        return _over(reduction, x, axis, out, keepdims)

    return as_numpy(name, replayed(function))


def _extreme(name: str, ufunc: np.ufunc) -> Callable[..., Result]:
    def function(x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Result:
        return _over(lambda x, axes: moments.extreme(ufunc, x, axes), x, axis, out, keepdims)

    return as_numpy(name, replayed(function))


nansum, nanprod = _skipping_nan("nansum", np.add), _skipping_nan("nanprod", np.multiply)
nanmean = _skipping_nan("nanmean", None)
nanmin, nanmax = _extreme("nanmin", np.minimum), _extreme("nanmax", np.maximum)


def _running(name: str) -> Callable[..., Result]:
    """An absent element does not stop a running total, so the result is dense."""

    def function(
        x: Any,
        /,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        *,
        include_initial: bool = False,
    ) -> Result:
        def build(x: Lazy) -> Lazy:
            is_real_sum = "sum" in name and x.dtype.char in "fd" and dtype is None
            if is_real_sum and not include_initial and (axis is not None or x.ndim == 1):
                return structure.running_sum(x, axis_of(axis or 0, x.ndim))
            memory.ensure_room(x.size * (8 + x.dtype.itemsize), name)
            array = x.evaluated().to_numpy()
            options = {"include_initial": True} if include_initial else {}
            with own_errors(), np.errstate(all="ignore"):
                return Leaf(getattr(np, name)(array, axis=axis, dtype=dtype, **options))

        return compute(build, [x], out)

    return as_numpy(name, function)


cumsum, cumulative_sum = map(_running, ("cumsum", "cumulative_sum"))
cumprod, cumulative_prod = map(_running, ("cumprod", "cumulative_prod"))


@implements()
@replayed
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Result:
    """As `numpy.diff`."""
    if n < 0:
        raise ArgumentError(f"there is no difference of order {n}")
    own, shape = axis_of(axis, np.ndim(x)), list(np.shape(x))
    shape[own] = 1

    def build(*parts: Lazy) -> Lazy:
        ends = [part if part.ndim else structure.broadcast_to(part, tuple(shape)) for part in parts]
        x = joining.concatenate(ends, own) if len(parts) > 1 else parts[0]
        for _ in range(n):
            later, earlier = (structure.along(computed(x), own, s) for s in np.s_[1:, :-1])
            x = apply(np.not_equal if x.dtype == BOOL else np.subtract, later, earlier)
        return x

    return compute(build, [part for part in (prepend, x, append) if part is not None] if n else [x])
