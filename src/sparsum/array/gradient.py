"""`grad`: the gradient of a NumPy function, as a jitted function."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from sparsum.array import trees
from sparsum.array.jit import Jitted
from sparsum.array.numpy_like import whole_numbers
from sparsum.array.tensor import Tensor, expression_of, lazy_of
from sparsum.errors import ArgumentError, ShapeError, UnsupportedTypeError
from sparsum.lazy import derivable
from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.gradients import gradients
from sparsum.lazy.views import View


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of `fn`, which returns a real scalar, by its arguments at `argnums`.

    The gradient of a sparse argument has that argument's pattern. That of a tuple, list or dict of
    tensors is nested in the same way.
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
    if not callable(fn):
        raise UnsupportedTypeError(f"only a function has a gradient, not {type(fn).__name__}")
    numbers = whole_numbers(argnums, "argnums")

    def differentiate(*args: Any, **kwargs: Any) -> Any:
        value, pull_back = followed(lambda *given: fn(*given, **kwargs), args, numbers)
        if value.ndim or value.dtype.kind == "c":
            raise ShapeError(
                f"a gradient needs a real scalar result, not {value.dtype} of shape {value.shape}"
            )
        found = pull_back(value.dtype.type(1))
        result = found if np.ndim(argnums) else found[0]
        return (value, result) if with_value else result

    return Jitted(differentiate, None, like=fn)


def followed(
    function: Callable[..., Any], args: Sequence[Any], numbers: Sequence[int]
) -> tuple[Tensor, Callable[[Any], tuple[Any, ...]]]:
    """The traced result, and a function that tells how its product with a seed changes with each
    numbered argument."""
    for number in numbers:
        if not -len(args) <= number < len(args):
            raise ArgumentError(f"argnums names argument {number}, but there are {len(args)}")
    places = [number % len(args) for number in numbers]
    with derivable.noting(history := derivable.History()):
        sources = {n: trees.mapped(partial(_source, number=n), args[n]) for n in places}
        given = trees.mapped(lambda source: Tensor(history.watch(source)), sources)
        result = only_result(function(*(given.get(n, arg) for n, arg in enumerate(args))))

    def pull_back(seed: Any) -> Any:
        wanted = tuple(sources[place] for place in places)
        found = gradients(history, result, lazy_of(seed), trees.leaves(wanted))
        return trees.rebuilt(wanted, map(Tensor, found))

    return Tensor(result), pull_back


def only_result(returned: Any) -> Lazy:
    if isinstance(returned, tuple | list | dict | None):
        raise UnsupportedTypeError("the function to differentiate must return one tensor")
    return expression_of(returned)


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
