"""Decides how a nest's values reach its result."""

import math
from dataclasses import replace

from sparsum.formats.maps import Digit, Variable
from sparsum.formats.types import STAGE_LIMIT, Arrangement, DenseType, SparseType
from sparsum.graph.nodes import Nonzero, support, survives
from sparsum.plan.problem import Problem
from sparsum.schedule.nest import Fold, Nest, Write

_LARGEST_BLOCK = 1024
_CACHED_ENTRIES = 1 << 19
# With fewer terms than this under a parent, sorting a list of them is quicker than scanning flags.
_TERMS_PER_SCAN = 24


def with_write(problem: Problem, nest: Nest) -> Nest:
    result = nest.result
    if isinstance(result, DenseType):
        return replace(
            nest, write=Write.OVERWRITE if _reaches_every_element(nest) else Write.UPDATE
        )
    if nest.kept or not _keeps_pattern(problem, nest, result):
        write = _assembly(problem, nest, result)
        return replace(
            nest, write=write, distant=write is Write.SCATTER and problem.entries > _CACHED_ENTRIES
        )
    (source,) = nest.sparse.values()  # Shared arrays come with their widths.
    result = replace(result, positions=source.positions, coordinates=source.coordinates)
    return replace(nest, write=Write.SHARE, result=result)


def _assembly(problem: Problem, nest: Nest, result: SparseType) -> Write:
    unsorted = nest.result_levels[len(nest.entered) :]
    if problem.vectors.warps:
        return Write.LIST_WORKSPACE if unsorted else Write.APPEND
    if not unsorted:
        return Write.UNION if not nest.kept and _ends_in_union(problem, nest) else Write.APPEND
    if scatters_in_order(nest, result):
        return Write.SCATTER
    if result.arrangement is Arrangement.ANY:
        return Write.APPEND
    index, *block = unsorted
    levels = result.format.levels[len(nest.entered) :]
    sides = [
        _side(variable) if level.full else math.inf
        for variable, level in zip(block, levels[1:], strict=True)
    ]
    if math.prod(sides) <= _LARGEST_BLOCK and problem.affordable(index, math.prod(sides)):
        return Write.DENSE_WORKSPACE
    points = math.prod(map(problem.size, nest.result_levels))
    if nest.accumulates and not nest.kept and points <= min(problem.entries, _CACHED_ENTRIES):
        return Write.BOX_WORKSPACE
    return Write.LIST_WORKSPACE


def _side(variable: Variable) -> float:
    return (isinstance(variable, Digit) and variable.modulus) or math.inf


def scatters_in_order(nest: Nest, result: SparseType) -> bool:
    """Whether the last level is the only sparse one, and each parent gets rising coordinates."""
    *upper, last = result.format.levels
    if not upper or not all(level.full for level in upper) or last.full or nest.accumulates:
        return False
    *parents, index = nest.result_levels
    free: list[Variable] = []
    for loop in nest.order:
        free += [loop] * (loop not in nest.space.known((*parents, *free)))
    rising = nest.space.rises(index, free, parents) == len(free) and not nest.unordered & {*free}
    return (rising or result.arrangement is Arrangement.ANY) and result.format.traits[-1].shareable


def _reaches_every_element(nest: Nest) -> bool:
    return not nest.accumulates and all(
        level.full
        for access, type in nest.sparse.items()
        for level in type.format.levels[: nest.depth(access, nest.order)]
    )


def _ends_in_union(problem: Problem, nest: Nest) -> bool:
    """Whether the last of several loops visits just the coordinates that any operand has."""
    *outer, last = nest.order
    accesses, merged = nest.value.accesses, nest.merged(last, nest.value, outer)
    return (
        len(nest.entered) > 1
        and last == nest.result_levels[-1]
        and len(merged) == len(accesses) > 1
        and all(level == len(nest.level_indices[a]) - 1 for a, level in merged.items())
        and all(survives(nest.value, access.__ne__) for access in accesses)
        and not any(isinstance(node, Fold | Nonzero) for node in nest.value.walk())
        and problem.affordable(last)
    )


def _keeps_pattern(problem: Problem, nest: Nest, result: SparseType) -> bool:
    """Whether the result is stored exactly where its only sparse operand is, and in its way."""
    if len(nest.sparse) != 1 or nest.accumulates or 0 in problem.extent.values():
        return False
    ((access, type),) = nest.sparse.items()
    mine, theirs = type.format, result.format
    return (
        (mine.levels, mine.pos_width, mine.crd_width)
        == (theirs.levels, theirs.pos_width, theirs.crd_width)
        and type.arrangement is result.arrangement is Arrangement.CANONICAL
        and nest.level_indices[access] == nest.result_levels
        and not survives(nest.value, access.__eq__)
        and not any(isinstance(node, Nonzero) for node in nest.value.walk())
    )


def refined(problem: Problem, nest: Nest, written: float) -> Nest:
    """Quicker forms of the chosen write, which only pay at some sizes."""
    if not isinstance(result := nest.result, SparseType):
        return nest
    *outer, last = nest.result_levels
    if nest.write is Write.DENSE_WORKSPACE and len(nest.entered) == len(outer):
        terms = written / math.prod(problem.span(index) for index in outer)
        if terms >= _TERMS_PER_SCAN * (1 + problem.size(last) / 2**18):
            nest = replace(nest, write=Write.FLAGGED_WORKSPACE)
    return replace(nest, staged=problem.stages and _can_stage(problem, nest, result))


def _can_stage(problem: Problem, nest: Nest, result: SparseType) -> bool:
    """A plain copy is counted more quickly than it is staged."""
    counts = {a: problem.operands[a.operand].counts[-1] for a in nest.sparse}
    last = result.format.groups[-1].start
    return (
        nest.write in (Write.APPEND, Write.UNION, Write.DENSE_WORKSPACE, Write.FLAGGED_WORKSPACE)
        and len(counts) > 1
        and all(traits.by_number for traits in result.format.traits[last:])
        # The stage is copied as it is, so parents must lie in the order of their visits.
        and all(traits.compact for traits in result.format.traits[:last])
        and not (nest.unordered or nest.kept)
        and support(nest.value, lambda a: counts.get(a, math.inf), min, max) < STAGE_LIMIT
    )
