"""`jit`: runs a NumPy function on stand-ins, and computes its results in as few kernels as pay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from sparsum.array import purity, replay, trees
from sparsum.array.results import deliver, tensor_of
from sparsum.array.tensor import Tensor, expression_of, lazy_of
from sparsum.eager import devices, dispatch, explain, scipy_arrays
from sparsum.errors import OutOfMemoryError, TracingError
from sparsum.formats.format import FormatLike, as_format
from sparsum.lazy import tape

_REMEMBERED = 256


class Explained(ABC):
    """Something that can be called, and can show the kernels of a call."""

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels of one call: their loops, formats, memory, and what they visit densely.

        It makes the call, since each kernel is planned for the true sizes of those before it.
        """
        with dispatch.recording() as launches:
            try:
                self(*args, **kwargs)
            except OutOfMemoryError as error:
                return f"{explain.describe(launches)}\n\nrefused: {error}"
        return explain.describe(launches)

    def source(self, /, *args: Any, stage: str = "loops", **kwargs: Any) -> str:
        """One stage of each kernel of a call, as text. It makes the call."""
        with dispatch.recording() as launches:
            self(*args, **kwargs)
        return "\n\n".join(launch.program.source(stage) for launch in launches)


class Jitted(Explained):
    """The function runs on each call, so it may read globals and branch on Python values, unless
    it is sure to take the steps that it took before. Scalars reach kernels as arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        format: FormatLike | None,
        like: Callable[..., Any] | None = None,
    ) -> None:
        """`like` is the user's own function, if `function` does nothing else that could vary."""
        self._like = like or function
        self._function, self._format = function, None if format is None else as_format(format)
        self._replays: dict[Hashable, Callable[..., Any] | None] = {}
        # Calls that were repeatable, by their key without the values of real scalars.
        self._promising: set[Hashable] = set()
        self._bindings: list[purity.Binding] | None = []
        update_wrapper(self, self._like, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key, operands = replay.key_of(args)
        for read, value in self._bindings or ():
            if read() is not value:
                self._replays, self._promising = {}, set()
        if not kwargs and (play := self._replays.get(key)):
            return play(*operands)
        return self._run(args, kwargs, None if kwargs or self._bindings is None else key, operands)

    def _run(self, args: Any, kwargs: Any, key: Hashable | None, operands: list[Any]) -> Any:
        """Runs the function, unless only scalars are new, and keeps its tape for `key`."""
        if key is not None and key not in self._replays:
            general, data = replay.key_of(args, any_reals=True)
            if general in self._promising:
                self._promising.remove(general)
                self._replays[general] = self._for_any_reals(args, data)
            if play := self._replays.get(general):
                return play(*data)
        leaves = trees.leaves((args, kwargs))
        if any(map(_is_traced, leaves)):
            return self._function(*args, **kwargs)  # Inside another, it is simply part of that.
        with tape.recording(operands) as steps:
            made, changes = self._trace(args, kwargs, leaves)
        for tensor, value in changes:
            deliver(value, (), out=tensor)
        if key is not None and key not in self._replays:
            if not self._replays or len(self._replays) >= _REMEMBERED:
                self._replays, self._promising = {}, set()
                self._bindings = purity.bindings(self._like)
            play = None if self._bindings is None else replay.player(steps, made, args, operands)
            self._replays[key] = play
            if play and general not in self._replays:
                self._promising.add(general)
        return trees.mapped(lambda r: deliver(r, leaves) if isinstance(r, Tensor) else r, made)

    def _for_any_reals(self, args: Any, data: list[Any]) -> Callable[..., Any] | None:
        """Tries the function, which is pure, without telling it the values of real scalars."""
        scalars = (own for own in data if not own.shape)
        hidden = [replay.unknown(a, next(scalars)) if replay.is_real(a) else a for a in args]
        try:
            with tape.recording(data) as steps:
                made, _ = self._trace(hidden, {}, hidden)
        except Exception:  # It needs a true number. Any fault of its own will be raised again.
            return None
        return replay.player(steps, made, args, data)

    def _trace(self, args: Any, kwargs: Any, leaves: list[Any]) -> tuple[Any, list[Any]]:
        """The results as tensors, and the new value of each argument that is to change."""
        tensors = {id(leaf): leaf for leaf in leaves if _is_tensor(leaf)}
        given = {key: expression_of(leaf) for key, leaf in tensors.items()}
        stand_ins = {key: Tensor(lazy) for key, lazy in given.items()}
        args, kwargs = trees.mapped(lambda leaf: stand_ins.get(id(leaf), leaf), (args, kwargs))
        held = [*leaves]

        def computed(value: Any) -> Any:
            if isinstance(value, Tensor) and isinstance(value._data, np.ndarray):
                return value.copy()  # It was made outside, and may be handed over as an array.
            if not _is_traced(value):
                return value
            # A result that the caller may write to shares no memory with another.
            held.append(tensor_of(value._data, held, self._format if value.ndim else None))
            return held[-1]

        returned = self._function(*args, **kwargs)
        changed = {key: t for key, t in stand_ins.items() if t._data is not given[key]}
        for key in changed:
            _check_unshared(tensors[key], tensors.values())
        for result in filter(_is_traced, trees.leaves((returned, changed))):
            result._data.readers += 1
        made = trees.mapped(computed, returned)
        if changed:
            tape.spoil()
        return made, [(tensors[key], tensor_of(lazy_of(t), leaves)) for key, t in changed.items()]

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        return self if instance is None else partial(self, instance)


def jit(function: Callable[..., Any] | None = None, /, *, format: FormatLike | None = None) -> Any:
    """Fuses the `np.*` and `ss.*` calls in a function. `format` is that of its results."""
    return partial(jit, format=format) if function is None else Jitted(function, format)


def _check_unshared(changed: Any, arguments: Iterable[Any]) -> None:
    others = (a for a in arguments if isinstance(a, np.ndarray) and a is not changed)
    if isinstance(changed, np.ndarray) and any(np.shares_memory(changed, a) for a in others):
        raise TracingError(
            "inside jit, an argument cannot be changed in place if another shares its memory"
        )


def _is_tensor(value: Any) -> bool:
    return (
        isinstance(value, Tensor | np.ndarray)
        or scipy_arrays.is_scipy(value)
        or devices.is_gpu_array(value)
    )


def _is_traced(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_traced
