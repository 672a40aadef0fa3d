"""Reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.array import numpy_like
from sparsum.array.methods import as_numpy, implements
from sparsum.array.numpy_like import Axes, axes_of
from sparsum.array.results import assign, compute, deliver
from sparsum.array.tensor import Result, Tensor, are_plain, data_of, lazy_of
from sparsum.eager import arithmetic
from sparsum.eager.operands import Broadcast, Content
from sparsum.elements.registry import ElementLike, as_element


@implements()
def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Result:
    """As `numpy.sum`."""
    element = None if dtype is None else as_element(dtype)
    if element is None and isinstance(out, Tensor | np.ndarray):
        element = as_element(np.promote_types(out.dtype, lazy_of(x).dtype))
    if initial is not None or not are_plain([x]) or _is_splat(content := data_of(x)):
        return compute(
            lambda x: numpy_like.reduce(np.add, x, axis, element, keepdims, initial), [x], out
        )
    format = out.format if isinstance(out, Tensor) else None
    total = arithmetic.total(content, axes_of(axis, content.ndim), element, keepdims, format)
    return deliver(Tensor(total), [x]) if out is None else assign(out, Tensor(total), "unsafe")


def _is_splat(content: Content) -> bool:
    return isinstance(content, Broadcast) and not content.axes


@implements()
def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Result:
    """As `numpy.prod`."""
    return compute(
        lambda x: numpy_like.reduce(np.multiply, x, axis, dtype, keepdims, initial), [x], out
    )


@implements()
def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: ElementLike | None = None,
    out: Any = None,
    keepdims: bool = False,
) -> Result:
    """As `numpy.mean`."""
    return compute(lambda x: numpy_like.mean(x, axis, dtype, keepdims), [x], out)


def _reduction(name: str, ufunc: np.ufunc) -> Callable[..., Result]:
    def function(
        x: Any, /, axis: Axes = None, out: Any = None, keepdims: bool = False, initial: Any = None
    ) -> Result:
        return compute(
            lambda x: numpy_like.reduce(ufunc, x, axis, None, keepdims, initial), [x], out
        )

    return as_numpy(name, function)


def _position(name: str, ufunc: np.ufunc) -> Callable[..., Result]:
    def function(
        x: Any, /, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Result:
        return compute(lambda x: numpy_like.position(ufunc, x, axis, keepdims), [x], out)

    return as_numpy(name, function)


min = implements(np.amin)(_reduction("min", np.minimum))
max = implements(np.amax)(_reduction("max", np.maximum))
all, any = _reduction("all", np.logical_and), _reduction("any", np.logical_or)
argmin, argmax = _position("argmin", np.minimum), _position("argmax", np.maximum)
