"""Sparsum functions as operations of `torch.autograd`. Importing this needs torch."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, cached_property, wraps
from typing import Any, TypeAlias

import numpy as np
import torch

from sparsum.array import purity, replay, trees
from sparsum.array.functions import asarray
from sparsum.array.gradient import followed, only_result
from sparsum.array.jit import Jitted
from sparsum.array.tensor import Tensor, data_of
from sparsum.eager import buffers, foreign
from sparsum.errors import TracingError
from sparsum.lazy.elementwise import Elementwise
from sparsum.lazy.stored import Stored

# From the gradient of a result to those of the arguments that need one.
Pull: TypeAlias = Callable[[Any], Sequence[Any]]


def wrap(fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    """`fn`, a NumPy function with one result, as a differentiable function of torch's tensors.

    Other arguments, such as a `sparsum.Tensor`, are constants.
    """
    passes = _Passes(fn)

    @wraps(fn)
    def call(*args: Any, **kwargs: Any) -> torch.Tensor:
        leaves = trees.leaves((args, kwargs))
        if torch.is_grad_enabled() and any(map(_needs_gradient, leaves)):
            result: torch.Tensor = _Operation.apply(passes, (args, kwargs), *leaves)
            return result
        args, kwargs = trees.mapped(_from_torch, (args, kwargs))
        return _to_torch(passes.forward(*args, **kwargs))

    return call


class _Passes:
    """Makes a forward pass, and gives the backward one that belongs to it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.backward = fn, cache(self._backward)
        self.forward = Jitted(lambda *args, **kwargs: _fresh(fn(*args, **kwargs)), None, like=fn)

    def run(self, nesting: Any, leaves: list[Any], numbers: tuple[int, ...]) -> tuple[Any, Pull]:
        """Both passes are replayed, which is far quicker than tracing, if the function is sure to
        do the same again. It is not if it draws random numbers, or reads a variable."""
        args, kwargs = trees.rebuilt(nesting, leaves)
        if kwargs or replay.key_of(args)[0] is None or not self._reads_only_code():
            return self._traced(nesting, leaves, numbers)

        def pull_back(seed: Any) -> Any:
            if not self._reads_only_code():
                raise TracingError("a function was redefined between the forward and backward pass")
            return self.backward(numbers)(seed, *args)

        return self.forward(*args), pull_back

    def _traced(self, nesting: Any, leaves: list[Any], numbers: Sequence[int]) -> tuple[Any, Pull]:
        pulls = []

        def of_leaves(*given: Any) -> Any:
            args, kwargs = trees.rebuilt(nesting, given)
            return self.fn(*args, **kwargs)

        def forward(*given: Any) -> Tensor:
            result, pull_back = followed(of_leaves, given, numbers)
            pulls.append(Jitted(pull_back, None))
            return _fresh(result)

        return Jitted(forward, None)(*leaves), pulls[0]

    def _backward(self, numbers: tuple[int, ...]) -> Jitted:
        return Jitted(lambda seed, *args: followed(self.fn, args, numbers)[1](seed), None, self.fn)

    @cached_property
    def _bindings(self) -> list[purity.Binding] | None:
        return purity.bindings(self.fn)

    def _reads_only_code(self) -> bool:
        found = self._bindings
        return found is not None and all(b.is_code and b.read() is b.value for b in found)


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, passes: _Passes, nesting: Any, *leaves: Any) -> torch.Tensor:
        numbers = tuple(n for n, needed in enumerate(context.needs_input_grad[2:]) if needed)
        context.save_for_backward(*filter(torch.is_tensor, leaves))
        # torch does not watch these for changes. A tensor's copy is only another handle.
        given = [copy(x) if isinstance(x, np.ndarray | Tensor) else _from_torch(x) for x in leaves]
        result, context.pull_back = passes.run(nesting, given, numbers)
        return _to_torch(result)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = context.saved_tensors  # Their memory is read again. This raises if any has changed.
        found = map(_to_torch, context.pull_back(_from_torch(seed)))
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
