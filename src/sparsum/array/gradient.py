"""`grad`: the gradient of a NumPy function, as a jitted function."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from sparsum.array.jit import Jitted
from sparsum.array.tensor import Tensor, expression_of, lazy_of
from sparsum.errors import ArgumentError, ShapeError, UnsupportedTypeError
from sparsum.lazy import derivable
from sparsum.lazy.base import Constant, Lazy, View
from sparsum.lazy.gradients import gradients


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of `fn`, which returns a real scalar, by its arguments at `argnums`.

    The gradient of a sparse argument has that argument's pattern.
    """
    return _differentiated(fn, argnums, with_value=False)


def value_and_grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """As `grad`, but the function returns the value of `fn` and then the gradient."""
    return _differentiated(fn, argnums, with_value=True)


def stop_gradient(x: Any, /) -> Any:
    """The same value, which `grad` takes for a constant."""
    if not (isinstance(x, Tensor) and x.is_traced):
        return x
    value = expression_of(x)
    with derivable.unseen():
        same = View(value, value.shape, range(value.ndim)) if value.args else copy(value)
    return Tensor(same)


def _differentiated(
    fn: Callable[..., Any], argnums: int | Sequence[int], with_value: bool
) -> Jitted:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    def differentiate(*args: Any, **kwargs: Any) -> Any:
        value, found = pull_back(lambda *given: fn(*given, **kwargs), args, numbers)
        result = found[0] if isinstance(argnums, int) else tuple(found)
        return (value, result) if with_value else result

    return Jitted(differentiate, None, like=fn)


def pull_back(
    function: Callable[..., Any], args: Sequence[Any], numbers: Sequence[int], seed: Any = None
) -> tuple[Tensor, list[Tensor]]:
    """The traced result, and how its product with `seed` changes with each numbered argument."""
    args, sources = list(args), {}
    with derivable.noting(history := derivable.History()):
        for number in numbers:
            if not isinstance(number, int) or not -len(args) <= number < len(args):
                raise ArgumentError(f"argnums names argument {number!r}, but there are {len(args)}")
            if (place := number % len(args)) not in sources:
                sources[place] = history.watch(_source(args[place], number))
                args[place] = Tensor(sources[place])
        returned = function(*args)
        if isinstance(returned, tuple | list | dict | None):
            raise UnsupportedTypeError("the function to differentiate must return one tensor")
        result = expression_of(returned)
    if seed is None and (result.ndim or result.dtype.kind == "c"):
        raise ShapeError(
            f"a gradient needs a real scalar result, not {result.dtype} of shape {result.shape}"
        )
    pull = Constant(result.dtype.type(1)) if seed is None else lazy_of(seed)
    found = gradients(history, result, pull, [sources[number % len(args)] for number in numbers])
    return Tensor(result), list(map(Tensor, found))


def _source(arg: Any, number: int) -> Lazy:
    """A node of its own, even if the same tensor is also given as another argument."""
    value = lazy_of(arg)
    if value.computes_in.kind != "f":
        raise UnsupportedTypeError(
            f"argument {number} must be real floating point, not {value.dtype}"
        )
    return (
        Constant(value.value, value.shape)
        if isinstance(value, Constant)
        else copy(value.evaluated())
    )
