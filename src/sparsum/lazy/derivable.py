"""Notes the steps by which values follow from the arguments of a function being differentiated.

A step is noted as it was asked for, before fills and fusion rewrite it. Whatever else touches a
noted value has no derivative, and says so rather than count as a constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from sparsum.errors import TracingError

P = ParamSpec("P")
T = TypeVar("T")


class Step(NamedTuple):
    """`function` is None if the derivative is not known."""

    function: Callable[..., Any] | None
    args: Sequence[Any]
    result: Any


class History:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._varying: dict[int, Any] = {}

    def watch(self, value: T) -> T:
        self._varying[id(value)] = value
        return value

    def varies(self, value: Any) -> bool:
        return id(value) in self._varying

    def note(self, function: Callable[..., Any] | None, args: Sequence[Any], result: Any) -> None:
        is_continuous = result.computes_in.kind in "fc"
        if is_continuous and not self.varies(result) and any(map(self.varies, args)):
            self.steps.append(Step(function, args, self.watch(result)))


_history: ContextVar[History | None] = ContextVar("history", default=None)


@contextmanager
def noting(history: History | None) -> Iterator[None]:
    if history and _history.get():
        raise TracingError("the gradient of a gradient is not supported")
    token = _history.set(history)
    try:
        yield
    finally:
        _history.reset(token)


def unseen() -> AbstractContextManager[None]:
    return noting(None)


def step(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function of expressions that `lazy.gradients` has a rule for."""

    @wraps(function)
    def noted(*args: P.args, **options: P.kwargs) -> T:
        if (history := _history.get()) is None:
            return function(*args, **options)
        with unseen():
            result = function(*args, **options)
        history.note(noted, (*args, *options.values()), result)
        return result

    return noted


def made(value: Any, args: Sequence[Any]) -> None:
    if history := _history.get():
        history.note(None, args, value)


def is_followed(value: Any) -> bool:
    """If so, a shortcut through its storage must give way to steps that have derivatives."""
    return (history := _history.get()) is not None and history.varies(value)


def looked_at(value: Any) -> None:
    if is_followed(value):
        raise TracingError(
            "this operation reads a tensor's storage, so grad cannot follow it: "
            "apply it to the arguments before the call"
        )
