"""Records the steps that compute an expression, so that they can be taken again on other operands.

A step that reads anything but the operands, constants and earlier results spoils the tape, as does
any look at the data, since the steps might then have been different.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from sparsum.eager import dispatch

T = TypeVar("T")

_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


class _Step(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...]
    output: int


class Tape:
    """Each value has a slot, the operands first. Only constants are kept alive."""

    def __init__(self, operands: Sequence[Any]) -> None:
        self.spoiled = len({*map(id, operands)}) < len(operands)
        self._slots: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._values: list[Any] = []
        self._steps: list[_Step] = []
        self._operands = len(operands)
        for operand in operands:
            self.add(operand)

    def add(self, value: Any, is_constant: bool = False) -> int:
        self._slots[id(value)] = weakref.ref(value), len(self._values)
        self._values.append(value if is_constant else None)
        return len(self._values) - 1

    def slot(self, value: Any) -> int:
        reference, slot = self._slots.get(id(value), (None, 0))
        self.spoiled |= reference is None or reference() is not value
        return slot

    def note(self, function: Callable[..., Any], inputs: Sequence[Any], output: Any) -> None:
        self._steps.append(_Step(function, tuple(map(self.slot, inputs)), self.add(output)))

    def player(self, results: Sequence[Any]) -> Callable[..., Sequence[Any]] | None:
        """A function from new operands to new `results`, unless the tape is spoiled."""
        wanted, rest = list(map(self.slot, results)), self._values[self._operands :]
        if self.spoiled or min(wanted, default=0) < self._operands:
            return None
        last_use = {
            slot: step for step in self._steps for slot in step.inputs if slot not in wanted
        }
        steps = [
            (
                step.function,
                _picker(step.inputs),
                step.output,
                [
                    s
                    for s in last_use
                    if last_use[s] is step and s >= self._operands and self._values[s] is None
                ],
            )
            for step in self._steps
        ]
        pick_results = _picker(wanted)

        def play(*operands: Any) -> Sequence[Any]:
            values = [*operands, *rest]
            for function, pick, output, dead in steps:
                values[output] = function(*pick(values))
                for slot in dead:
                    values[slot] = None
            return pick_results(values)

        return play

    def shortcut(self, operands: Sequence[Any], result: Any) -> Callable[..., Any] | None:
        """If one kernel gives the result, a function of like operands that goes straight to it."""
        if [step.output for step in self._steps] != [self.slot(result)] or self.spoiled:
            return None
        (step,), rest = self._steps, tuple(self._values[self._operands :])
        pick = _picker(step.inputs)
        run = dispatch.resolved(step.function, pick((*operands, *rest)))
        return lambda *operands: run(*pick(operands + rest))


def _picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))


@contextmanager
def recording(operands: Sequence[Any]) -> Iterator[Tape]:
    token = _tape.set(tape := Tape(operands))
    try:
        yield tape
    finally:
        _tape.reset(token)


def call(function: Callable[..., T], *inputs: Any) -> T:
    """`function(*inputs)`, where the function depends on nothing else that could change."""
    output = function(*inputs)
    if tape := _tape.get():
        tape.note(function, inputs, output)
    return output


def constant(value: T) -> T:
    if tape := _tape.get():
        tape.add(value, is_constant=True)
    return value


def is_recording() -> bool:
    return _tape.get() is not None


def spoil() -> None:
    if tape := _tape.get():
        tape.spoiled = True
