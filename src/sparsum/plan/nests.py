"""Builds the loop nest for one loop order."""

from collections.abc import Sequence
from dataclasses import replace

from sparsum.formats.types import Arrangement, DenseType, OperandType, SparseType
from sparsum.graph.nodes import Access, Index, Map, Node, Nonzero, Sum, combine, survives, total
from sparsum.plan.problem import Problem
from sparsum.scalar.operators import ADD
from sparsum.schedule.nest import Fold, Loop, Nest, Write


def nest_for(problem: Problem, order: Sequence[Index], result: OperandType) -> Nest | None:
    """The nest with loops in this order, or None if they would take a sum out of its scope.

    Sums after the result's last index stay in registers. Those before it accumulate in the result.
    """
    indices, value = problem.definition.indices, problem.definition.value
    summed, body = (value.indices, value.args[0]) if isinstance(value, Sum) else ((), value)
    outer = order[: max((order.index(index) + 1 for index in indices), default=0)]
    if not indices and isinstance(_fold(value, order), Fold):
        outer = [index for index in order if index in summed][:1]  # For threads to share.
    if not {*outer} <= {*indices, *summed}:
        return None
    inner = _fold(total(body, [index for index in summed if index not in outer]), order)
    types = tuple(operand.type for operand in problem.operands)
    nest = Nest(types, result, indices, tuple(map(Loop, outer)), inner, Write.APPEND)
    nest = replace(nest, write=_write(problem, nest))
    if nest.write is Write.SHARE and isinstance(
        result, SparseType
    ):  # Shared arrays come with their widths.
        (source,) = nest.sparse.values()
        result = replace(result, positions=source.positions, coordinates=source.coordinates)
    return replace(nest, result=result)


def _fold(node: Node, order: Sequence[Index]) -> Node:
    """`node` with its sums as loops, each around only the factors that depend on its index."""
    node = replace(node, args=tuple(_fold(arg, order) for arg in node.args))
    if not isinstance(node, Sum):
        return node
    (body,) = node.args
    if not (isinstance(body, Map) and body.op.distributes_over is ADD):
        for index in sorted(node.indices, key=order.index, reverse=True):
            body = Fold(node.dtype, (body,), Loop(index))
        return body
    factors = list(body.args)
    for index in sorted(node.indices, key=order.index, reverse=True):
        inside = combine(body.op, [factor for factor in factors if factor.mentions(index)])
        factors = [factor for factor in factors if not factor.mentions(index)]
        factors.append(Fold(node.dtype, (inside,), Loop(index)))
    return combine(body.op, factors)


def _write(problem: Problem, nest: Nest) -> Write:
    result = nest.result
    if isinstance(result, DenseType):
        return Write.OVERWRITE if _reaches_every_element(nest) else Write.UPDATE
    indices = result.by_level(nest.indices)
    unsorted = indices[nest.in_order :]
    *upper, last = result.format.levels
    if not unsorted:
        if _keeps_pattern(problem, nest, result):
            return Write.SHARE
        return Write.UNION if _ends_in_union(problem, nest) else Write.APPEND
    if upper and all(level.full for level in upper) and not last.full and not nest.accumulates:
        return Write.SCATTER
    if result.arrangement is Arrangement.ANY:
        return Write.APPEND
    if len(unsorted) == 1 and problem.affordable(*unsorted):
        return Write.DENSE_WORKSPACE
    return Write.LIST_WORKSPACE


def _reaches_every_element(nest: Nest) -> bool:
    bound = [loop.index for loop in nest.loops]
    return not nest.accumulates and all(
        level.full
        for access, type in nest.sparse.items()
        for level in type.format.levels[: nest.depth(access, bound)]
    )


def _ends_in_union(problem: Problem, nest: Nest) -> bool:
    """Whether the last of several loops visits just the coordinates that any operand has."""
    *outer, last = (loop.index for loop in nest.loops)
    accesses, merged = nest.value.accesses, nest.merged(last, nest.value, outer)
    return (
        len(outer) > 0
        and len(merged) == len(accesses) > 1
        and all(level == len(access.indices) - 1 for access, level in merged.items())
        and all(survives(nest.value, access.__ne__) for access in accesses)
        and not any(isinstance(node, Fold | Nonzero) for node in nest.value.walk())
        and problem.affordable(last)
    )


def _keeps_pattern(problem: Problem, nest: Nest, result: SparseType) -> bool:
    """Whether the result is stored exactly where its only sparse operand is, and in its way."""
    if len(nest.sparse) != 1 or 0 in problem.extent.values():
        return False
    ((access, type),) = nest.sparse.items()
    same_levels = type.format.transposed(type.format.order) == result.format.transposed(
        result.format.order
    )
    return (
        same_levels
        and type.arrangement is result.arrangement is Arrangement.CANONICAL
        and nest.level_indices[access] == result.by_level(nest.indices)
        and not survives(nest.value, access.__eq__)
        and not any(isinstance(node, Nonzero) for node in nest.value.walk())
    )


def with_tables(problem: Problem, nest: Nest) -> Nest:
    """Where operands intersect, lets one drive the loop and looks the others up in tables.

    The driver is the one whose parent changes most often, since the others' tables then last.
    """
    for loop, node, bound in nest.sites():
        merged = nest.merged(loop.index, node, bound)
        freshness = {a: _freshness(problem, nest, a, level, bound) for a, level in merged.items()}
        for access in sorted(merged, key=freshness.__getitem__):
            type, level = nest.sparse[access], merged[access]
            others = nest.merged(loop.index, node, bound).keys() - {access}
            if (
                problem.affordable(loop.index)
                and type.format.levels[level].branches
                and not type.has_runs(level)
                and not survives(node, others.__contains__)
            ):
                nest = replace(nest, tables=(*nest.tables, (access, level)))
    return nest


def _freshness(
    problem: Problem, nest: Nest, access: Access, level: int, bound: Sequence[Index]
) -> tuple[int, float]:
    """Greater for a level whose parent is found in a deeper loop; then for a shorter one."""
    above = nest.level_indices[access][:level]
    deepest = max((bound.index(index) for index in above if index in bound), default=-1)
    return deepest, -problem.fanouts(access)[level]


def with_leader(problem: Problem, nest: Nest) -> Nest:
    """Names the operand that best predicts the work under each point of the outermost loop."""
    if not nest.loops:
        return nest
    index = nest.loops[0].index
    stepped = nest.merged(index, nest.value, ()) or {
        access: 0 for access, type in nest.sparse.items() if type.format.levels[0].full
    }
    entries = {
        access: problem.operands[access.operand].counts[-1]
        for access in stepped
        if nest.level_indices[access][0] == index
    }
    # The first that is nearly the largest, so that a small change of size keeps the kernel.
    large = (access for access, count in entries.items() if 4 * count >= max(entries.values()))
    return replace(nest, leader=next(large, None))
