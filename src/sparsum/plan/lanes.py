"""Chooses the loops that run in vector lanes, and the operands worth prefetching."""

from collections.abc import Mapping
from dataclasses import replace

from sparsum.formats.types import DenseType, OperandType
from sparsum.graph.nodes import Index, Node, survives
from sparsum.plan.problem import Problem
from sparsum.schedule.nest import Fold, Loop, Nest, Write

_MOST_REGISTERS = 4
_MOST_LANES = 64

_GATHER_LANES = 4

# Branch prediction learns the fibers of a small operand, and short ones are then quicker scalar.
SMALL_OPERAND, _SHORT_FIBER = 1 << 16, 8
_CACHE_BYTES = 1 << 20


def with_lanes(problem: Problem, nest: Nest) -> Nest:
    """Lanes go along a dense index if there is one, and otherwise along sparse sums."""
    sites = list(nest.sites())
    for loop, node, bound in reversed(sites):
        if problem.extent[loop.index] > 1 and _is_contiguous(nest, loop, node, bound):
            return _with_dense_lanes(problem, nest, loop.index)
    summed = [site for site in sites if site[0].index not in nest.indices]
    gathers = [
        loop.index
        for loop, node, bound in summed
        if _gathers_well(problem, nest, loop, node, bound)
    ]
    return _assign(nest, dict.fromkeys(gathers, _GATHER_LANES))


def _with_dense_lanes(problem: Problem, nest: Nest, index: Index) -> Nest:
    in_register = problem.vectors.bytes // max(node.dtype.itemsize for node in nest.value.walk())
    # Without masks, the lanes must not outnumber the least extent that rounds to this one.
    wanted = problem.extent[index] // (1 if problem.vectors.masked else 2)
    lanes = min(max(wanted, in_register, 2), _MOST_REGISTERS * in_register, _MOST_LANES)
    rows = [
        access
        for access in nest.value.accesses
        if access not in nest.sparse and len(access.indices) == 2 and index in access.indices
    ]
    large = [
        access
        for access in rows
        if problem.extent[access.indices[0]]
        * problem.extent[access.indices[1]]
        * access.dtype.itemsize
        > _CACHE_BYTES
    ]
    return replace(_assign(nest, {index: lanes}), prefetched=tuple(large))


def _is_contiguous(nest: Nest, loop: Loop, node: Node, bound: tuple[Index, ...]) -> bool:
    """Whether consecutive values of the index are consecutive in every operand that has it."""
    index = loop.index
    if index in nest.indices:
        if nest.write is not Write.SHARE and not _is_adjacent(nest.result, nest.indices, index):
            return False
    elif loop in nest.loops and nest.indices:
        return False
    for access in (access for access in node.accesses if index in access.indices):
        if access not in nest.sparse:
            if not _is_adjacent(nest.operands[access.operand], access.indices, index):
                return False
        elif not (
            nest.level_indices[access][nest.depth(access, bound) :] == (index,)
            and nest.sparse[access].format.levels[-1].full
        ):
            return False
    return True


def _is_adjacent(type: OperandType, indices: tuple[Index, ...], index: Index) -> bool:
    axes = [axis for axis, name in enumerate(indices) if name == index]
    return isinstance(type, DenseType) and axes == [type.unit_axis]


def _gathers_well(
    problem: Problem, nest: Nest, loop: Loop, node: Node, bound: tuple[Index, ...]
) -> bool:
    """Whether the loop is an innermost sum in registers over the slots of one long level."""
    if any(isinstance(inner, Fold) for inner in node.walk()):
        return False
    if loop in nest.loops and (nest.indices or loop != nest.loops[-1]):
        return False
    merged = nest.merged(loop.index, node, bound)
    sparse = [a for a in node.accesses if a in nest.sparse and loop.index in a.indices]
    if len(merged) != 1 or len(sparse) != 1:
        return False
    ((access, level),) = merged.items()
    small = problem.operands[access.operand].counts[-1] < SMALL_OPERAND
    if small and problem.fanouts(access)[level] <= _SHORT_FIBER + 1:
        return False
    is_last = level == len(access.indices) - 1
    return is_last and not nest.sparse[access].has_runs(level) and not survives(node, access.__eq__)


def _assign(nest: Nest, lanes: Mapping[Index, int]) -> Nest:
    def widened(loop: Loop) -> Loop:
        return Loop(loop.index, lanes.get(loop.index, 1))

    def rewrite(node: Node) -> Node:
        node = replace(node, args=tuple(map(rewrite, node.args)))
        return replace(node, loop=widened(node.loop)) if isinstance(node, Fold) else node

    return replace(nest, loops=tuple(map(widened, nest.loops)), value=rewrite(nest.value))
