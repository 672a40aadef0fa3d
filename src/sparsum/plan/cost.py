"""Estimates the time of a nest, in units of one iteration of a simple loop.

The constants only need to rank plans. What matters is that every term grows as the work does.
"""

import math
import operator
from collections.abc import Collection

from sparsum.formats.maps import Variable, dimensions_of
from sparsum.formats.types import DenseType
from sparsum.graph.nodes import Access, Index, support
from sparsum.plan.lanes import is_unrolled
from sparsum.plan.problem import Problem
from sparsum.schedule.nest import Nest, Site, Write

_LOOP_START = 6.0
_MERGE_STEP = 2.0  # For each operand.
_SEARCH_STEP = 3.0
_STRIDED = 1.0
_UNROLLED_STEP = 0.5
_THREADS, _WARPS = 8, 1024
_LAST_CACHE_BYTES = 1 << 24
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
    Write.FLAGGED_WORKSPACE: (4.0, 2),
    Write.BOX_WORKSPACE: (4.0, 2),
    Write.LIST_WORKSPACE: (2 * SORT, 3),
}


def estimate(problem: Problem, nest: Nest) -> tuple[float, float]:
    """The time of the nest, and the number of values that it writes."""
    visits: dict[tuple[Variable, ...], float] = {(): 1.0}
    time = 0.0
    for site in nest.sites:
        loop, node, bound = site
        steps, matches = _loop(problem, nest, site)
        inside = visits[(*bound, loop.index)] = visits[bound] * matches
        time += visits[bound] * steps
        time += inside * sum(_descent(problem, nest, access, site) for access in node.accesses)
    written = visits[nest.order]
    each, sweeps = _WRITES[nest.write]
    if isinstance(nest.result, DenseType) and nest.loops:
        each += _stride(nest.result, nest.indices, nest.order[-1], nest)
        each *= _registers(problem, nest)
        if nest.order[0] not in nest.space.known(nest.indices):  # Threads need copies of it.
            size = math.prod(map(problem.size, nest.indices))
            time += size / 2
            if size * nest.value.dtype.itemsize > _LAST_CACHE_BYTES:
                each *= 2
    time += sum(_table(problem, nest, *key) for key in nest.tables)
    # Threads share the outermost loop, so one with few iterations leaves them idle.
    shares, threads = visits[nest.order[:1]], _WARPS if problem.vectors.warps else _THREADS
    if nest.write is Write.BOX_WORKSPACE and not nest.entered:
        shares = _THREADS  # One thread fills it, but the sort that it saves is bound by memory.
    return (sweeps * time + each * written) * (1 + threads / (shares + 1)), written


def _loop(problem: Problem, nest: Nest, site: Site) -> tuple[float, float]:
    """The cost of stepping through one run of a loop, and how often its body runs."""
    loop, node, bound = site
    if nest.is_tile(loop.index):  # The loop inside is reckoned over all tiles.
        return problem.span(loop.index), 1.0
    span, merged = problem.span(loop.index), nest.merged(loop.index, node, bound)
    looked_up = {
        access: level
        for access, level in nest.lookups
        if access in node.accesses and nest.level_indices[access][level] == loop.index
    }
    lengths = {a: problem.fanouts(a)[level] for a, level in (merged | looked_up).items()}

    def coordinates(among: Collection[Access]) -> float:
        known = {access: lengths[access] for access in among}
        return min(span, support(node, lambda a: known.get(a, span), min, operator.add))

    driven, matches = coordinates(merged), coordinates(lengths)
    if not merged and is_unrolled(loop):
        return span * _UNROLLED_STEP, matches
    if loop.lanes > 1 and all(nest.level(*key).full for key in merged.items()):
        vectors = math.ceil(span / loop.lanes)
        return _LOOP_START + vectors * _registers(problem, nest), vectors
    step = 1.0
    if merged and nest.driver(loop.index, node, bound) is None:
        skips = sum(math.log2(max(lengths[access] / driven, 1)) for access in merged)
        skipping = driven < min(span, sum(lengths[access] for access in merged))
        step = _MERGE_STEP * len(merged) * (1 + 2 * skipping) + _SEARCH_STEP * skips
    return _LOOP_START + driven * (step + len(looked_up)), matches


def _descent(problem: Problem, nest: Nest, access: Access, site: Site) -> float:
    """The cost of what an access does when a loop binds its index."""
    loop, _, outside = site
    inside = (*outside, loop.index)
    if access not in nest.sparse:
        type = nest.operands[access.operand]
        assert isinstance(type, DenseType)
        before, after = (nest.space.known(b).issuperset(access.indices) for b in (outside, inside))
        return (after and not before) * _stride(type, access.indices, loop.index, nest)
    start, stop = nest.depth(access, outside), nest.depth(access, inside)
    if start == stop:
        return 0.0
    fanouts = problem.fanouts(access)
    time = fanouts[stop] if (access, stop) in nest.tables else 0.0
    for level in range(start + (access in nest.merged(loop.index, access, outside)), stop):
        traits = nest.traits(access, level)
        if traits.locates:
            time += 0.0 if traits.locates_directly else 2 * _SEARCH_STEP
        elif (access, level) not in nest.lookups:
            time += _SEARCH_STEP * (2 + math.log2(fanouts[level]))
    return time


def _stride(type: DenseType, indices: tuple[Index, ...], index: Variable, nest: Nest) -> float:
    """The cost of touching a new cache line, unless the loop or the lanes move along one."""
    along = None if type.unit_axis is None else indices[type.unit_axis]
    moving = [index, *(loop.index for loop, _, _ in nest.sites if loop.lanes > 1)]
    return 0.0 if any(along in dimensions_of(variable) for variable in moving) else _STRIDED


def _registers(problem: Problem, nest: Nest) -> float:
    """How many registers the widest value fills."""
    lanes = max(loop.lanes for loop, _, _ in nest.sites)
    return max(1.0, lanes * nest.value.dtype.itemsize / problem.vectors.bytes)


def _table(problem: Problem, nest: Nest, access: Access, level: int) -> float:
    filled_once = 0.0 if level else problem.fanouts(access)[0]
    return filled_once + problem.size(nest.level_indices[access][level]) / 16
