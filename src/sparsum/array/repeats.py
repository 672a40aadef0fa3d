"""Replays an eager call that has been made before. On a small tensor, building the expression
takes many times as long as its kernels do."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from sparsum.array.replay import key_of
from sparsum.array.tensor import Tensor
from sparsum.eager.operands import Broadcast
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.lazy import tape
from sparsum.scalar.ufuncs import is_numpys

P = ParamSpec("P")
T = TypeVar("T")

_REMEMBERED, _LONGEST = 256, 8
_EXACT = frozenset({int, bool, str, type, type(None), type(...)})  # Equal only if they are alike.
_UNSEEN, _SEEN_ONCE = object(), object()


def replayed(function: Callable[P, T], arrays: bool = False) -> Callable[P, T]:
    """`function` must depend on its arguments alone, and change none but by returning it.

    `arrays` says that any NumPy array among them is an operand, and not, say, a list of axes.
    """
    players: dict[Hashable, Any] = {}

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> Any:
        outline: list[Any] = [*options]
        leaves: list[Any] = []
        _sort_out((*args, *options.values()), outline, leaves)
        key, operands = key_of(leaves)
        if (
            key is None
            or tape.is_recording()
            or (len(operands) > 1 and len({*map(id, operands)}) < len(operands))
            or (not arrays and np.ndarray in map(type, leaves))
        ):
            return function(*args, **options)
        play = players.get(key := (key, *outline), _UNSEEN)
        if play is _UNSEEN:  # Most calls that are made once are never made again.
            if len(players) >= _REMEMBERED:
                players.clear()
            players[key] = _SEEN_ONCE
        elif play is _SEEN_ONCE:
            with tape.recording(operands) as steps:
                result = function(*args, **options)
            players[key] = _player(steps, result, leaves, operands)
            return result
        elif play is not None:
            return play(operands)
        return function(*args, **options)

    return call


def _sort_out(items: Iterable[Any], outline: list[Any], leaves: list[Any]) -> None:
    """Parts the arguments into what `key_of` is to judge, and an outline of all the rest."""
    for item in items:
        kind = type(item)
        if kind in _EXACT:
            outline += (kind, item)
        elif kind is slice or ((kind is tuple or kind is list) and len(item) <= _LONGEST):
            parts = (item.start, item.stop, item.step) if kind is slice else item
            outline += (kind, len(parts))
            _sort_out(parts, outline, leaves)
        elif kind is Format:
            outline += (kind, item.key)
        elif kind is not Tensor and (isinstance(item, np.dtype) or is_numpys(item)):
            outline += (kind, item)
        else:
            outline.append(None)
            leaves.append(item)


def _player(
    steps: tape.Tape, result: Any, given: Sequence[Any], operands: Sequence[Any]
) -> Callable[..., Tensor] | None:
    if type(result) is not Tensor or not isinstance(result._data, Storage | Broadcast | np.ndarray):
        return None
    if any(result is arg for arg in given) or (play := steps.player([result._data])) is None:
        return None
    dense_format, fill = result._dense_format, result._fill
    if run := steps.shortcut(operands, result._data):
        return lambda operands: Tensor(run(*operands), dense_format, fill)
    return lambda operands: Tensor(play(*operands)[0], dense_format, fill)
