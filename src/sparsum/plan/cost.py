"""Estimates the time of a nest, in units of one iteration of a simple loop.

The constants only need to rank plans. What matters is that every term grows as the work does.
"""

import math
import operator
from collections.abc import Collection

from sparsum.formats.types import DenseType
from sparsum.graph.nodes import PINNED, Access, Index, Node, support
from sparsum.plan.problem import Problem
from sparsum.schedule.nest import Loop, Nest, Write

_LOOP_START = 6.0
_MERGE_STEP = 2.0  # For each operand.
_SEARCH_STEP = 3.0
_STRIDED = 1.0
_THREADS = 8
SORT = 25.0  # For each entry.

# For each value written: the cost itself, and how many sweeps of the nest it takes.
_WRITES = {
    Write.OVERWRITE: (0.5, 1),
    Write.UPDATE: (1.0, 1),
    Write.SHARE: (0.5, 1),
    Write.APPEND: (1.0, 2),
    Write.UNION: (1.0, 2),
    Write.SCATTER: (4.0, 2),
    Write.DENSE_WORKSPACE: (4.0, 2),
    Write.LIST_WORKSPACE: (2 * SORT, 3),
}


def estimate(problem: Problem, nest: Nest) -> tuple[float, float]:
    """The time of the nest, and the number of values that it writes."""
    visits: dict[tuple[Index, ...], float] = {(): 1.0}
    time = 0.0
    for loop, node, bound in nest.sites():
        steps, matches = _loop(problem, nest, loop, node, bound)
        inside = (*bound, loop.index)
        visits[inside] = visits[bound] * matches
        time += visits[bound] * (_LOOP_START + steps)
        time += visits[inside] * sum(
            _descent(problem, nest, a, bound, inside) for a in node.accesses
        )
    written = visits[tuple(loop.index for loop in nest.loops)]
    each, sweeps = _WRITES[nest.write]
    if isinstance(nest.result, DenseType) and nest.loops:
        each += _stride(nest.result, nest.indices, nest.loops[-1].index, nest)
        each *= _registers(problem, nest)
        if nest.loops[0].index not in nest.indices:  # Threads need copies of the result.
            time += math.prod(problem.extent[index] for index in nest.indices) / 2
    time += sum(_table(problem, nest, *key) for key in nest.tables)
    # Threads share the outermost loop, so one with few iterations leaves them idle.
    shares = visits[(nest.loops[0].index,)] if nest.loops else 1.0
    return (sweeps * time + each * written) * (1 + _THREADS / (shares + 1)), written


def _loop(
    problem: Problem, nest: Nest, loop: Loop, node: Node, bound: tuple[Index, ...]
) -> tuple[float, float]:
    """The cost of stepping through one run of a loop, and how often its body runs."""
    span = problem.span(loop.index)
    merged = nest.merged(loop.index, node, bound)
    tabled = {
        a: n
        for a, n in nest.tables
        if a in node.accesses and nest.level_indices[a][n] == loop.index
    }
    lengths = {a: problem.fanouts(a)[level] for a, level in (merged | tabled).items()}

    def coordinates(among: Collection[Access]) -> float:
        known = {access: lengths[access] for access in among}
        return min(span, support(node, lambda a: known.get(a, span), min, operator.add))

    driven, matches = coordinates(merged), coordinates(lengths)
    if not merged and loop.lanes > 1:
        vectors = math.ceil(span / loop.lanes)
        return vectors * _registers(problem, nest), vectors
    if (len(merged) < 2 and driven < span) or not merged:
        return driven * (1 + len(tabled)), matches
    skips = sum(math.log2(max(lengths[access] / driven, 1)) for access in merged)
    skipping = driven < sum(lengths[access] for access in merged) and driven < span
    step = _MERGE_STEP * len(merged) * (1 + 2 * skipping) + _SEARCH_STEP * skips
    return driven * (step + len(tabled)), matches


def _descent(
    problem: Problem,
    nest: Nest,
    access: Access,
    outside: tuple[Index, ...],
    inside: tuple[Index, ...],
) -> float:
    """The cost of what an access does when one more index is bound."""
    index = inside[-1]
    if index not in access.indices:
        return 0.0
    if access not in nest.sparse:
        type = nest.operands[access.operand]
        assert isinstance(type, DenseType)
        loads = all(name in inside or name == PINNED for name in access.indices)
        return loads * _stride(type, access.indices, index, nest)
    start, stop = nest.depth(access, outside), nest.depth(access, inside)
    fanouts, levels = problem.fanouts(access), nest.sparse[access].format.levels
    searched = [n for n in range(start + 1, stop) if not levels[n].full]
    filled = fanouts[stop] if stop > start and (access, stop) in nest.tables else 0.0
    return filled + sum(_SEARCH_STEP * (2 + math.log2(fanouts[level])) for level in searched)


def _stride(type: DenseType, indices: tuple[Index, ...], index: Index, nest: Nest) -> float:
    """The cost of touching a new cache line, unless the index or the lanes move along one."""
    along = None if type.unit_axis is None else indices[type.unit_axis]
    in_lanes = any(loop.index == along and loop.lanes > 1 for loop, _, _ in nest.sites())
    return 0.0 if along == index or in_lanes else _STRIDED


def _registers(problem: Problem, nest: Nest) -> float:
    """How many registers the widest value fills."""
    lanes = max(loop.lanes for loop, _, _ in nest.sites())
    return max(1.0, lanes * nest.value.dtype.itemsize / problem.vectors.bytes)


def _table(problem: Problem, nest: Nest, access: Access, level: int) -> float:
    filled_once = 0.0 if level else problem.fanouts(access)[0]
    return filled_once + problem.extent[nest.level_indices[access][level]] / 16
