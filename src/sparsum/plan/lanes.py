"""Chooses the loops that run in vector lanes, and the operands worth prefetching."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sparsum.formats.maps import Digit, Variable
from sparsum.formats.types import DenseType, OperandType
from sparsum.graph.nodes import Index, Node
from sparsum.plan.problem import Problem
from sparsum.schedule.nest import Fold, Loop, Nest, Site, Write

_MOST_REGISTERS = 4
_MOST_LANES = 64
_GATHER_LANES = 4
_CACHE_BYTES = 1 << 20

# Branch prediction learns the fibers of a small operand, and short ones are then quicker scalar.
SMALL_OPERAND, _SHORT_FIBER = 1 << 16, 8


def with_lanes(problem: Problem, nest: Nest) -> Nest:
    """Lanes go along a dense index; or across the parents of a sliced level; or along sums."""
    sites = list(nest.sites())
    for site in reversed(sites):
        if (
            not is_unrolled(site[0])
            and problem.size(site[0].index) > 1
            and _is_contiguous(nest, site)
        ):
            return _with_dense_lanes(problem, nest, site[0].index)
    if lanes := _lanes_across_parents(nest):
        return _assign(nest, {nest.order[0]: lanes})
    return _assign(
        nest, {s[0].index: _GATHER_LANES for s in sites if _gathers_well(problem, nest, s)}
    )


def is_unrolled(loop: Loop) -> bool:
    """Whether the loop runs over the side of a small block."""
    return isinstance(loop.index, Digit) and (loop.index.modulus or math.inf) < 16


def _with_dense_lanes(problem: Problem, nest: Nest, index: Variable) -> Nest:
    in_register = problem.vectors.bytes // max(node.dtype.itemsize for node in nest.value.walk())
    # Without masks, the lanes must not outnumber the least extent that rounds to this one.
    wanted = 1 << (problem.size(index) - 1).bit_length() - (not problem.vectors.masked)
    lanes = min(max(wanted, in_register, 2), _MOST_REGISTERS * in_register, _MOST_LANES)
    large = [
        access
        for access in nest.value.accesses
        if access not in nest.sparse
        and len(access.indices) == 2
        and index in access.indices
        and math.prod(map(problem.size, access.indices)) * access.dtype.itemsize > _CACHE_BYTES
    ]
    return replace(_assign(nest, {index: lanes}), prefetched=tuple(large))


def _is_contiguous(nest: Nest, site: Site) -> bool:
    """Whether consecutive values of the loop are consecutive in every operand that they move."""
    loop, node, bound = site
    if nest.merged(loop.index, node, bound):
        return False
    order = list(dict.fromkeys(other.index for other, _, _ in nest.sites()))
    moved = {v for v, loops in nest.space.needs(order).items() if loop.index in loops}
    stepping = nest.space.steps_with(loop.index, order)

    def is_adjacent(type: OperandType, indices: tuple[Index, ...]) -> bool:
        axes = [axis for axis, index in enumerate(indices) if index in moved]
        return not axes or (
            isinstance(type, DenseType)
            and axes == [type.unit_axis]
            and indices[axes[0]] in stepping
        )

    stores = loop in nest.loops and nest.indices and nest.write is not Write.SHARE
    if stores and not (moved & {*nest.indices} and is_adjacent(nest.result, nest.indices)):
        return False
    for access in node.accesses:
        if access not in nest.sparse:
            if not is_adjacent(nest.operands[access.operand], access.indices):
                return False
        elif levels := [n for n, index in enumerate(nest.level_indices[access]) if index in moved]:
            last = len(nest.level_indices[access]) - 1
            direct = nest.traits(access, last).locates_directly and nest.level(access, last).ordered
            if levels != [last] or not direct or nest.level_indices[access][last] not in stepping:
                return False
    # A level that a loop inside steps through would have to differ from lane to lane.
    inner = (nest.merged(other.index, n, b) for other, n, b in nest.sites() if loop.index in b)
    return not any(
        nest.level_indices[a][level] in moved for merged in inner for a, level in merged.items()
    )


def _lanes_across_parents(nest: Nest) -> int:
    """The lanes that the only sparse operand's second level asks for, if it can have them."""
    if len(nest.sparse) != 1 or len(nest.loops) != 1 or nest.write is not Write.OVERWRITE:
        return 0
    driver = nest.driver(nest.order[0], nest.value, ())
    levels = () if driver is None else nest.sparse[driver].format.levels
    return levels[1].lanes * (levels[1].lanes > 1) if len(levels) == 2 and levels[0].full else 0


def _gathers_well(problem: Problem, nest: Nest, site: Site) -> bool:
    """Whether the loop is an innermost sum in registers over the slots of one long level."""
    loop, node, bound = site
    if any(isinstance(inner, Fold) for inner in node.walk()):
        return False
    if loop in nest.loops and (nest.indices or loop != nest.loops[-1]):
        return False
    if (driver := nest.driver(loop.index, node, bound)) is None:
        return False
    level = nest.depth(driver, bound)
    small = problem.operands[driver.operand].counts[-1] < SMALL_OPERAND
    descending = [
        a
        for a in node.accesses
        if a in nest.sparse and nest.depth(a, bound) < len(nest.level_indices[a])
    ]
    return (
        descending == [driver]
        and level == len(nest.level_indices[driver]) - 1
        and not nest.sparse[driver].has_runs(level)
        and nest.traits(driver, level).mergeable
        and not (small and problem.fanouts(driver)[level] <= _SHORT_FIBER + 1)
    )


def _assign(nest: Nest, lanes: Mapping[Variable, int]) -> Nest:
    def widened(loop: Loop) -> Loop:
        return Loop(loop.index, lanes.get(loop.index, 1))

    def rewrite(node: Node) -> Node:
        node = replace(node, args=tuple(map(rewrite, node.args)))
        return replace(node, loop=widened(node.loop)) if isinstance(node, Fold) else node

    return replace(nest, loops=tuple(map(widened, nest.loops)), value=rewrite(nest.value))
