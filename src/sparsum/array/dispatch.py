"""Finds the compiled program for an operation, at the cost of one dictionary look-up."""

import operator
from collections.abc import Callable, Hashable, Sequence

from sparsum.array.operations import Request
from sparsum.backend.target import Target
from sparsum.compiler import Program
from sparsum.formats.storage import Data, Storage, readable
from sparsum.runtime.calls import Runner

Operation = Callable[..., Request]

_REMEMBERED = 4096
_runners: dict[Hashable, Runner] = {}


def run(operation: Operation, operands: Sequence[Data], *options: Hashable) -> Data:
    """Computes `operation(operands, *options)`."""
    key: list[Hashable] = [operation, options]
    for data in operands:
        key += (
            data.signature if isinstance(data, Storage) else (data.dtype, data.shape, data.strides)
        )
    if (runner := _runners.get(tuple(key))) is not None:
        return runner(*operands)
    usable = list(map(readable, operands))
    if any(map(operator.is_not, usable, operands)):
        return run(operation, usable, *options)
    if len(_runners) >= _REMEMBERED:
        _runners.clear()  # Plans and kernels are cached too, so little is lost.
    runner = _runners[tuple(key)] = program(operation(operands, *options), operands).compile()
    return runner(*operands)


def program(request: Request, operands: Sequence[Data], target: Target | None = None) -> Program:
    format = request.format.for_rank(len(request.definition.indices))
    return Program(request.definition, request.extents, operands, format, request.purpose, target)
