"""Decides when a list's entries are taken one by one, rather than a run of them at a time.

Finding where a run of equal coordinates ends costs a mispredicted branch. Only a long run that is
summed in a register, or written in one piece, repays it.
"""

from dataclasses import replace

from sparsum.formats.types import Arrangement, SparseType
from sparsum.graph.nodes import survives
from sparsum.plan import lanes
from sparsum.plan.problem import Problem
from sparsum.plan.writes import scatters_in_order
from sparsum.schedule.nest import Fold, Nest, Write

_SHORT_RUN = 8


def without_runs(problem: Problem, nest: Nest) -> Nest:
    if len(nest.sparse) != 1 or problem.vectors.warps or problem.schedule or nest.kept:
        return nest
    ((access, type),) = nest.sparse.items()
    levels = nest.level_indices[access]
    loops = tuple(loop.index for loop, _, _ in nest.sites)
    if (
        not type.has_runs(0)
        or type.arrangement is not Arrangement.CANONICAL
        or loops[: len(levels)] != levels
        or survives(nest.value, access.__eq__)
    ):
        return nest
    short = problem.entries >= lanes.SMALL_OPERAND and problem.fanouts(access)[-1] <= _SHORT_RUN
    if nest.write is Write.SHARE:
        return replace(nest, one_by_one=short or len(loops) == len(levels))
    if isinstance(nest.result, SparseType):
        scatters = nest.write is Write.SCATTER or (nest.write is Write.APPEND and short)
        if scatters and nest.order == levels and scatters_in_order(nest, nest.result):
            return replace(nest, write=Write.SCATTER, one_by_one=True)
    elif nest.indices and _only_adds_up(nest, len(levels) - len(nest.loops)):
        scatters = len(nest.loops) >= len(levels) and levels[0] not in nest.indices
        return replace(nest, one_by_one=scatters or short)
    return nest


def _only_adds_up(nest: Nest, folds: int) -> bool:
    """Whether the terms of the outermost `folds` sums could each go straight to the result."""
    node = nest.value
    for _ in range(folds):
        if not isinstance(node, Fold) or node.op is not nest.op:
            return False
        (node,) = node.args
    return nest.write is Write.UPDATE and nest.op.reorderable
