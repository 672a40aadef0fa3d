"""Repeats a call of a jitted function from its tape, without running the function."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sparsum.array.tensor import Tensor
from sparsum.eager import dispatch
from sparsum.formats.storage import Storage
from sparsum.lazy.base import Leaf
from sparsum.lazy.tape import Tape
from sparsum.scalar.dtypes import Array


def key_of(args: Sequence[Any], any_reals: bool = False) -> tuple[Hashable | None, list[Any]]:
    """All that tracing can tell of the arguments, if that is sure, and their data.

    With `any_reals`, real scalars are data too, and their values are no part of the key.
    """
    key: tuple[Any, ...] = (dispatch.mode(),)
    if key[0] is None:
        return None, []
    operands = []
    for arg in args:
        kind = type(arg)
        data = arg._data if kind is Tensor else arg
        if type(data) is ndarray and data.ndim:
            key += (kind, data.dtype, data.shape, data.strides)
        elif type(data) is Storage or (kind is Tensor and getattr(data, "device", "") == "cuda"):
            key += (data.signature, arg._fill)
        elif any_reals and is_real(arg):
            data = np.array(data)
            key += (kind, data.dtype)
        elif type(data) is np.ndarray and data.dtype.kind in "biufc":
            key += (kind, data.dtype, data.tobytes())
            continue
        elif kind in (int, bool, float, complex, str, type(None)) or isinstance(arg, np.number):
            key += (kind, repr(arg))  # Equal numbers may differ, as 0.0 and -0.0 do.
            continue
        else:
            return None, []
        operands.append(data)
    return key, operands


def is_real(arg: Any) -> bool:
    data = arg._data if type(arg) is Tensor else arg
    is_scalar = isinstance(data, np.floating) or (type(data) is np.ndarray and not data.ndim)
    return type(data) is float or (is_scalar and data.dtype.char in "fd")


def unknown(arg: Any, data: Array) -> Tensor:
    """A stand-in for a real scalar. Whatever needs its value spoils the tape."""
    return Tensor(Number(data, weak=float if type(arg) is float else None))


class Number(Leaf):
    def __init__(self, content: Array, weak: type | None) -> None:
        super().__init__(content)
        self.weak = weak


def player(
    tape: Tape, results: Any, args: Sequence[Any], operands: Sequence[Any]
) -> Callable[..., Any] | None:
    """A function that gives results like these, which are one tensor or a tuple of them."""
    several = type(results) is tuple
    given = results if several else (results,)
    if not given or not all(isinstance(r, Tensor) and _is_stored(r._data) for r in given):
        return None
    play = tape.player([result._data for result in given])
    if play is None:
        return None
    wrappers = [_wrapper(result, args) for result in given]
    if several:
        return lambda *operands: tuple(map(operator.call, wrappers, play(*operands)))
    (wrap,) = wrappers
    if run := tape.shortcut(operands, results._data):
        return run if wrap is np.asarray else lambda *operands: wrap(run(*operands))
    return lambda *operands: wrap(play(*operands)[0])


def _is_stored(data: Any) -> bool:
    return isinstance(data, Storage | np.ndarray) or getattr(data, "device", "") == "cuda"


def _wrapper(result: Tensor, args: Sequence[Any]) -> Callable[[Any], Any]:
    if isinstance(result._data, np.ndarray) and any(isinstance(a, np.ndarray) for a in args):
        return np.asarray if result.ndim else operator.itemgetter(())
    dense_format, fill = result._dense_format, result._fill
    return lambda data: Tensor(data, dense_format, fill)
