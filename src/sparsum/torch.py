"""Sparsum functions as operations of `torch.autograd`. Importing this needs torch."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

from sparsum.array.functions import asarray
from sparsum.array.gradient import pull_back
from sparsum.array.jit import Jitted
from sparsum.array.tensor import Tensor, data_of, expression_of
from sparsum.eager import foreign
from sparsum.errors import UnsupportedTypeError
from sparsum.lazy.elementwise import Elementwise
from sparsum.lazy.stored import Stored


def wrap(fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    """`fn`, a NumPy function with one result, as a differentiable function of torch's tensors.

    Other arguments, such as a `sparsum.Tensor`, are passed as they are. The backward pass keeps
    only the arguments, and computes again what it needs of the forward one.
    """

    def single(*args: Any) -> Tensor:
        if isinstance(result := fn(*args), tuple | list | dict | None):
            raise UnsupportedTypeError("a function for torch must return one tensor")
        value = expression_of(result)
        is_fresh = isinstance(value, Stored | Elementwise) and value.does_work
        return Tensor(value) if is_fresh else Tensor(value) * value.dtype.type(1)

    forward = Jitted(single, None, like=fn)

    @cache
    def backward(numbers: tuple[int, ...]) -> Jitted:
        def pull(seed: Any, *args: Any) -> tuple[Tensor, ...]:
            return tuple(pull_back(fn, args, numbers, seed)[1])

        return Jitted(pull, None, like=fn)

    class Operation(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, *args: Any) -> torch.Tensor:
            context.others = [None if torch.is_tensor(arg) else arg for arg in args]
            context.save_for_backward(*(arg if torch.is_tensor(arg) else None for arg in args))
            return _to_torch(forward(*map(_from_torch, args)))

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
        def backward(context: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            pairs = zip(context.saved_tensors, context.others, strict=True)
            args = [other if saved is None else _from_torch(saved) for saved, other in pairs]
            numbers = tuple(n for n, needed in enumerate(context.needs_input_grad) if needed)
            found = dict(zip(numbers, backward(numbers)(_from_torch(seed), *args), strict=True))
            return tuple(_to_torch(found[n]) if n in found else None for n in range(len(args)))

    @wraps(fn)
    def call(*args: Any) -> torch.Tensor:
        result: torch.Tensor = Operation.apply(*args)
        return result

    return call


def _from_torch(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    value = value.detach()
    in_numpy = value.layout is torch.strided and not value.is_cuda
    return value.numpy() if in_numpy else asarray(value, copy=False)


def _to_torch(result: Any) -> torch.Tensor:
    """The result's values are its own, so torch can have them. A scalar may be a constant."""
    if isinstance(result, Tensor) and result.device == "cuda":
        return torch.from_dlpack(result) if result.format.is_dense else result.to_torch()
    tensor: torch.Tensor = foreign.to_torch(data_of(result), copy=not result.ndim)
    return tensor
