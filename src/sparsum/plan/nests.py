"""Builds the loop nests for one loop order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparsum.formats.maps import Digit, Variable, dimensions_of
from sparsum.formats.types import OperandType
from sparsum.graph.nodes import Access, Map, Node, Reduce, combine, survives
from sparsum.plan.problem import Problem
from sparsum.plan.writes import with_write
from sparsum.scalar.operators import ADD, Operator
from sparsum.schedule.nest import Fold, Loop, Nest, Write
from sparsum.schedule.space import is_tile_of

Needs = Mapping[Variable, set[Variable]]


def nests_for(problem: Problem, order: Sequence[Variable], result: OperandType) -> Iterator[Nest]:
    """The legal nests with loops in this order: with the fewest look-ups, and with more."""
    if (bare := _bare_nest(problem, order, result)) is None:
        return
    for nest in dict.fromkeys(
        (bare, _with_lookups(problem, bare, False), _with_lookups(problem, bare, True))
    ):
        if _is_legal(nest):
            yield with_write(problem, nest)


def _bare_nest(problem: Problem, order: Sequence[Variable], result: OperandType) -> Nest | None:
    """None if the order would take a sum out of its scope.

    Sums after the result's last index stay in registers. Those before it accumulate in the result.
    """
    indices, value = problem.definition.indices, problem.definition.value
    space = problem.space(order, result)
    needs = space.needs(order)
    top = value if isinstance(value, Reduce) else Reduce(value.dtype, (value,), ())
    summed, body, op = top.indices, top.args[0], top.op
    hoistable = [
        v for v in order if any(v in needs[i] or is_tile_of(v, i) for i in (*indices, *summed))
    ]
    body = _fold_sums(body, order, needs)
    count = next(n for n in range(len(order) + 1) if space.known(order[:n]).issuperset(indices))
    outer = order[:count]
    if not indices and op.reorderable and isinstance(_fold(body, hoistable, needs, op), Fold):
        outer = hoistable[:1]  # For threads to share.
    if not {*outer} <= {*hoistable}:
        return None
    if not op.reorderable and not space.known(indices).issuperset(outer):
        return None
    inner = _fold(body, [variable for variable in hoistable if variable not in outer], needs, op)
    types = tuple(operand.type for operand in problem.operands)
    blocks = {(v.of, v.divisor) for v in order if isinstance(v, Digit)}
    loops = tuple(map(Loop, outer))
    ragged, links = problem.ragged & blocks, problem.definition.links
    nest = Nest(types, result, indices, loops, inner, Write.APPEND, space, ragged, op, links=links)
    return replace(nest, kept=problem.definition.kept)


def _fold_sums(node: Node, order: Sequence[Variable], needs: Needs) -> Node:
    node = replace(node, args=tuple(_fold_sums(arg, order, needs) for arg in node.args))
    if not isinstance(node, Reduce):
        return node
    own = [variable for variable in order if dimensions_of(variable)[0] in node.indices]
    return _fold(node.args[0], own, needs, node.op)


def _fold(body: Node, loops: Sequence[Variable], needs: Needs, op: Operator) -> Node:
    """`body` reduced over `loops`, each around only the factors that depend on it."""
    if not (isinstance(body, Map) and body.is_product and op is ADD):
        for loop in reversed(loops):
            body = Fold(body.dtype, (body,), Loop(loop), op)
        return body
    factors = list(body.args)
    for loop in reversed(loops):
        inside = [factor for factor in factors if _depends(factor, loop, needs)] or factors
        factors = [factor for factor in factors if factor not in inside]
        factors.append(Fold(body.dtype, (combine(body.op, inside),), Loop(loop)))
    return combine(body.op, factors)


def _depends(node: Node, loop: Variable, needs: Needs) -> bool:
    indices = (index for access in node.accesses for index in access.indices)
    return any(loop in needs[index] or is_tile_of(loop, index) for index in indices)


def _is_legal(nest: Nest) -> bool:
    """Whether every level is only asked to do what it can."""
    if nest.kept and len(nest.entered) < len(nest.indices) - 1:
        return False  # The largest are picked under one parent at a time.
    stepped: set[tuple[Access, int]] = set()
    for loop, node, bound in nest.sites:
        merged = nest.merged(loop.index, node, bound)
        stepped |= merged.items()
        alone = nest.driver(loop.index, node, bound) and not nest.tile_around(loop.index, bound)
        if not alone and not all(nest.traits(*key).mergeable for key in merged.items()):
            return False
    return all(
        (access, number) in stepped or traits.locates or traits.mergeable
        for access, type in nest.sparse.items()
        for number, traits in enumerate(type.format.traits)
    )


def _with_lookups(problem: Problem, nest: Nest, everywhere: bool) -> Nest:
    """Where operands intersect, lets one drive the loop and looks the others up.

    The driver is the one whose parent changes most often, since the others' tables then last.
    With `everywhere`, levels that can locate do so even if no driver is left.
    """
    for loop, node, bound in nest.sites:
        merged = nest.merged(loop.index, node, bound)
        fitness = {a: _fitness(problem, nest, a, level, bound) for a, level in merged.items()}
        for access in sorted(merged, key=fitness.__getitem__):
            level, traits = merged[access], nest.traits(access, merged[access])
            others = nest.merged(loop.index, node, bound).keys() - {access}
            tabled = (
                traits.flat
                and traits.mergeable
                and (nest.level(access, level).branches or nest.has_runs(access, level - 1))
                and not nest.sparse[access].has_runs(level)
                and problem.affordable(loop.index)
                and not problem.vectors.warps
            )
            driven = not survives(node, others.__contains__)
            if (traits.locates and (driven or everywhere)) or (tabled and driven):
                nest = replace(nest, lookups=(*nest.lookups, (access, level)))
    return nest


def _fitness(
    problem: Problem, nest: Nest, access: Access, level: int, bound: Sequence[Variable]
) -> tuple[bool, int, float]:
    """Greater for a better driver: one that cannot locate, then fresher, then shorter."""
    changes = (n for n in range(len(bound) + 1) if nest.depth(access, bound[:n]) >= level)
    return not nest.traits(access, level).locates, next(changes), -problem.fanouts(access)[level]


def with_leader(problem: Problem, nest: Nest) -> Nest:
    """Names the operand that best predicts the work under each point of the outermost loop."""
    if not nest.loops:
        return nest
    index = nest.order[0]
    dense = {a: 0 for a in nest.sparse if nest.level(a, 0).full and nest.level(a, 0).ordered}
    entries = {
        access: problem.operands[access.operand].counts[-1]
        for access in nest.merged(index, nest.value, ()) or dense
        if nest.level_indices[access][0] == index
    }
    # The first that is nearly the largest, so that a small change of size keeps the kernel.
    large = (access for access, count in entries.items() if 4 * count >= max(entries.values()))
    return replace(nest, leader=next(large, None))
