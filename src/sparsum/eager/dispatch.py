"""Finds the compiled program for an operation, at the cost of one dictionary look-up."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray  # On the paths of small calls, `np.` would cost a twentieth.

from sparsum.backend.target import Target
from sparsum.compiler import Program
from sparsum.eager import values
from sparsum.eager.operands import Broadcast, Content, base_of, is_on_gpu, signature
from sparsum.eager.operations import Request
from sparsum.errors import DeviceError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage, readable
from sparsum.graph.nodes import Nonzero, Reduce, survives
from sparsum.runtime import memory
from sparsum.runtime.calls import Result, Runner
from sparsum.runtime.checks import checks

Operation = Callable[..., Request]

_REMEMBERED = 4096
_runners: dict[Hashable, Runner] = {}


class Launch(NamedTuple):
    program: Program
    operands: Sequence[Content]
    result: Result | None  # None if it was refused.


_recorder: ContextVar[Callable[[Request, Sequence[Content]], Result] | None] = ContextVar(
    "recorder", default=None
)


@contextmanager
def recording(run: bool = True) -> Iterator[list[Launch]]:
    """Collects the programs that the block launches. Unless they `run`, they are only planned, and
    their results are stand-ins that nothing may read."""
    launches: list[Launch] = []

    def record(request: Request, operands: Sequence[Content]) -> Result:
        planned = program(request, operands, stages=run)
        result = None
        try:
            result = _runner(request, operands)(*operands) if run else planned.stand_in()
        finally:
            launches.append(Launch(planned, operands, result))
        return result

    token = _recorder.set(record)
    try:
        yield launches
    finally:
        _recorder.reset(token)


def run(operation: Operation, operands: Sequence[Content], *options: Hashable) -> Result:
    """Computes `operation(operands, *options)`."""
    return prepared(operation, *options)(*operands)


def prepared(operation: Operation, *options: Hashable) -> Runner:
    """The operation as a function of its operands alone, for a caller that will use it again."""
    # Formats that are equal may still differ, if only one of them has a rank.
    key = (operation, *[o.key if type(o) is Format else o for o in options])
    return _runners.get(key) or _remember(key, _prepare(operation, options))


def mode() -> Hashable | None:
    """What decides a runner besides its operands, or None if launches are being recorded."""
    return None if _recorder.get() else checks.get()


def resolved(function: Runner, operands: Sequence[Any]) -> Runner:
    """A function that was `prepared` and has run, for just such operands and the present `mode`."""
    key: tuple[Hashable, ...] = (function, None, checks.get())
    for data in operands:
        key += signature(data) if type(data) is ndarray else (getattr(data, "signature", None),)
    return _runners.get(key, function)


def _remember(key: Hashable, runner: Runner) -> Runner:
    if len(_runners) >= _REMEMBERED:
        _runners.clear()  # Plans and kernels are cached too, so little is lost.
    return _runners.setdefault(key, runner)


def _prepare(operation: Operation, options: tuple[Hashable, ...]) -> Runner:

    def call(*operands: Any) -> Result:
        key: tuple[Hashable, ...] = (call, _recorder.get(), checks.get())
        for data in operands:  # `operands.signature`, without the call.
            if type(data) is ndarray:
                key += (data.dtype, data.shape, data.strides)
            else:
                key += (data.signature,)
        return (_runners.get(key) or first_time(key, operands))(*operands)

    def first_time(key: Hashable, operands: Sequence[Content]) -> Runner:
        usable = list(map(readable, operands))
        if any(map(operator.is_not, usable, operands)):
            return lambda *_: call(*usable)
        request = operation(operands, *options)
        if (record := _recorder.get()) is not None:
            return lambda *_: record(request, operands)
        _check_device(request, operands)
        return _remember(key, _runner(request, operands))

    return call


def _check_device(request: Request, operands: Sequence[Content]) -> None:
    """Only to show its code does a schedule for a GPU run anywhere else."""
    if request.schedule and request.schedule.grid and not any(map(is_on_gpu, operands)):
        raise DeviceError("the schedule is for a GPU, but no operand is: use to_device('cuda')")


def program(
    request: Request, operands: Sequence[Content], target: Target | None = None, stages: bool = True
) -> Program:
    format = request.format.for_rank(len(request.definition.indices))
    data = [*(readable(base_of(operand)) for operand in operands), *request.constants]
    return Program(
        request.definition,
        request.extents,
        data,
        format,
        request.purpose,
        target,
        request.schedule,
        stages,
    )


def _runner(request: Request, operands: Sequence[Content]) -> Runner:
    dtype, element = request.definition.value.dtype, request.element
    memory.ensure_room(_fewest_entries(request, operands) * dtype.itemsize, request.purpose)
    compute = program(request, operands).compile()
    converts = element is not None and not (isinstance(element, np.dtype) and element == dtype)
    spread = any(isinstance(operand, Broadcast) for operand in operands)
    if request.format.is_dense and not converts and not spread:
        return compute

    def finish(*operands: Content) -> Result:
        result = compute(*(map(base_of, operands) if spread else operands), *request.constants)
        return values.stored_once(
            values.recode(result, element) if converts and element is not None else result
        )

    return finish


def _fewest_entries(request: Request, operands: Sequence[Content]) -> int:
    """A lower bound from operands that are broadcast into a union. Counting could take years."""
    value, fewest = request.definition.value, 0
    if request.definition.links or any(isinstance(n, Reduce | Nonzero) for n in value.walk()):
        return 0
    bases = [base_of(operand) for operand in (*operands, *request.constants)]
    sparse = {a: base for a in value.accesses if isinstance(base := bases[a.operand], Storage)}
    for access, base in sparse.items():
        if base.type.format.is_compact and survives(value, (sparse.keys() - {access}).__contains__):
            repeats = math.prod(n for i, n in request.extents.items() if i not in access.indices)
            fewest = max(fewest, base.counts[-1] * repeats * (repeats > 1))
    return fewest
