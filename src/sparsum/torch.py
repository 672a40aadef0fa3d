"""Sparsum functions as operations of `torch.autograd`. Importing this needs torch."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

import numpy as np
import torch

from sparsum.array import trees
from sparsum.array.functions import asarray
from sparsum.array.gradient import followed, only_result
from sparsum.array.jit import Jitted
from sparsum.array.tensor import Tensor, data_of
from sparsum.eager import buffers, foreign
from sparsum.lazy.elementwise import Elementwise
from sparsum.lazy.stored import Stored


def wrap(fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    """`fn`, a NumPy function with one result, as a differentiable function of torch's tensors.

    Other arguments, such as a `sparsum.Tensor`, are constants.
    """
    forward = Jitted(lambda *args, **kwargs: _fresh(fn(*args, **kwargs)), None, like=fn)

    @wraps(fn)
    def call(*args: Any, **kwargs: Any) -> torch.Tensor:
        leaves = trees.leaves((args, kwargs))
        if not (torch.is_grad_enabled() and any(map(_needs_gradient, leaves))):
            args, kwargs = trees.mapped(_from_torch, (args, kwargs))
            return _to_torch(forward(*args, **kwargs))

        def of_leaves(*given: Any) -> Any:
            others = iter(given)
            own, named = trees.mapped(lambda _: next(others), (args, kwargs))
            return fn(*own, **named)

        result: torch.Tensor = _Operation.apply(of_leaves, *leaves)
        return result

    return call


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    """The backward pass follows the forward one's trace. To run the function again would be wrong
    if it draws random numbers, or reads a variable that has changed since."""

    @staticmethod
    def forward(context: Any, function: Callable[..., Any], *args: Any) -> torch.Tensor:
        numbers = [n for n, needed in enumerate(context.needs_input_grad[1:]) if needed]

        def traced(*given: Any) -> Tensor:
            result, context.pull_back = followed(function, given, numbers)
            return _fresh(result)

        context.save_for_backward(*filter(torch.is_tensor, args))
        given = (arg.copy("K") if isinstance(arg, np.ndarray) else _from_torch(arg) for arg in args)
        return _to_torch(Jitted(traced, None)(*given))

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = context.saved_tensors  # The trace reads their memory. This raises if any has changed.
        found = map(_to_torch, Jitted(context.pull_back, None)(_from_torch(seed)))
        return tuple(next(found) if needed else None for needed in context.needs_input_grad)


def _needs_gradient(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.requires_grad)


def _fresh(returned: Any) -> Tensor:
    """The result on values of its own, which neither an argument nor the trace keeps."""
    value = only_result(returned)
    if isinstance(value, Stored | Elementwise) and value.does_work:
        return Tensor(copy(value))
    product: Tensor = Tensor(value) * value.dtype.type(1)
    return product


def _from_torch(value: Any) -> Any:
    """An array is read-only, since torch would not notice a write to it."""
    if not torch.is_tensor(value):
        return value
    tensor = asarray(value.detach(), copy=False)
    in_numpy = value.layout is torch.strided and not value.is_cuda
    return buffers.read_only(np.asarray(data_of(tensor))) if in_numpy else tensor


def _to_torch(result: Any) -> torch.Tensor:
    """The result's values are its own, so torch can have them. A scalar may be a constant."""
    if isinstance(result, Tensor) and result.device == "cuda":
        return torch.from_dlpack(result) if result.format.is_dense else result.to_torch()
    tensor: torch.Tensor = foreign.to_torch(data_of(result), copy=not result.ndim)
    return tensor
