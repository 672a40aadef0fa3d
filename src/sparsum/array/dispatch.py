"""Finds the compiled program for an operation, at the cost of one dictionary look-up."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from sparsum.array import values
from sparsum.array.operands import Broadcast, Content, base_of
from sparsum.array.operations import Request
from sparsum.backend.target import Target
from sparsum.compiler import Program, checks_bounds
from sparsum.formats.storage import Storage, readable
from sparsum.graph.nodes import Nonzero, Sum, survives
from sparsum.runtime import memory
from sparsum.runtime.calls import Result, Runner

Operation = Callable[..., Request]

_REMEMBERED = 4096
_runners: dict[Hashable, Runner] = {}


def run(operation: Operation, operands: Sequence[Content], *options: Hashable) -> Result:
    """Computes `operation(operands, *options)`."""
    key: list[Hashable] = [operation, options, checks_bounds.get()]
    for data in operands:  # `operands.signature`, without the call.
        key += (
            (data.dtype, data.shape, data.strides)
            if isinstance(data, np.ndarray)
            else data.signature
        )
    if (runner := _runners.get(tuple(key))) is not None:
        return runner(*operands)
    usable = list(map(readable, operands))
    if any(map(operator.is_not, usable, operands)):
        return run(operation, usable, *options)
    if len(_runners) >= _REMEMBERED:
        _runners.clear()  # Plans and kernels are cached too, so little is lost.
    runner = _runners[tuple(key)] = _runner(operation(operands, *options), operands)
    return runner(*operands)


def program(request: Request, operands: Sequence[Content], target: Target | None = None) -> Program:
    format = request.format.for_rank(len(request.definition.indices))
    data = [*(readable(base_of(operand)) for operand in operands), *request.constants]
    return Program(request.definition, request.extents, data, format, request.purpose, target)


def _runner(request: Request, operands: Sequence[Content]) -> Runner:
    dtype, element = request.definition.value.dtype, request.element
    memory.ensure_room(_fewest_entries(request, operands) * dtype.itemsize, request.purpose)
    compute = program(request, operands).compile()
    converts = element is not None and not (isinstance(element, np.dtype) and element == dtype)
    if (
        request.format.is_dense
        and not converts
        and not any(isinstance(o, Broadcast) for o in operands)
    ):
        return compute

    def finish(*operands: Content) -> Result:
        result = compute(*map(base_of, operands), *request.constants)
        return values.stored_once(
            values.recode(result, element) if converts and element is not None else result
        )

    return finish


def _fewest_entries(request: Request, operands: Sequence[Content]) -> int:
    """A lower bound from operands that are broadcast into a union. Counting could take years."""
    value, fewest = request.definition.value, 0
    if any(isinstance(node, Sum | Nonzero) for node in value.walk()):
        return 0
    for access in value.accesses:
        base = base_of([*operands, *request.constants][access.operand])
        if (
            isinstance(base, Storage)
            and base.type.format.is_compact
            and survives(value, access.__ne__)
        ):
            repeats = math.prod(n for i, n in request.extents.items() if i not in access.indices)
            fewest = max(fewest, base.counts[-1] * repeats * (repeats > 1))
    return fewest
