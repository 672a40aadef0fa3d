"""Searches loop orders, transposes and layouts for the cheapest plan.

Every order is legal, so the search cannot fail. An operand whose levels conflict with an order
is either transposed first or searched in place, whichever is estimated to cost less.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import permutations
from typing import NamedTuple

from sparsum.formats.format import Format
from sparsum.formats.types import Arrangement, DenseType, OperandType, SparseType
from sparsum.graph.nodes import PINNED, Access, Definition, Index, access
from sparsum.plan import cost
from sparsum.plan.lanes import with_lanes
from sparsum.plan.nests import nest_for, with_leader, with_tables
from sparsum.plan.problem import Operand, Problem
from sparsum.plan.sorting import canonicalize, list_for, sort_and_pack
from sparsum.plan.steps import Plan, Relayout, Step
from sparsum.schedule.nest import Nest, Write

Order = tuple[Index, ...]

_EXHAUSTIVE_INDICES = 4


class Candidate(NamedTuple):
    cost: float
    steps: Plan

    def then(self, other: Candidate) -> Candidate:
        return Candidate(self.cost + other.cost, self.steps + other.steps)


_NOTHING = Candidate(0.0, ())
_IMPOSSIBLE = Candidate(math.inf, ())


def plan(problem: Problem) -> Plan:
    return _best(problem).steps


@lru_cache(maxsize=4096)
def _best(problem: Problem) -> Candidate:
    first = problem.operands[0].type
    if isinstance(first, SparseType) and first.arrangement is Arrangement.ANY:
        return Candidate(0.0, canonicalize(problem, first))
    return _cheapest(
        copies.then(_best_order(relaid, result)) for copies, relaid, result in _layouts(problem)
    )


def _cheapest(candidates: Iterator[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.cost, default=_IMPOSSIBLE)


def _layouts(problem: Problem) -> Iterator[tuple[Candidate, Problem, OperandType]]:
    """The operands as they are, then with each dense-only index made the contiguous one."""
    indices, value = problem.definition.indices, problem.definition.value
    result: OperandType = DenseType(
        value.dtype, len(indices), len(indices) - 1 if indices else None
    )
    if not problem.format.is_dense:
        result = problem.sparse_type(problem.format, value.dtype, indices)
    yield _NOTHING, problem, result

    sparse = problem.sparse_indices
    for index in (i for i, extent in problem.extents if extent > 1 and i not in sparse):
        copies, relaid, wanted = _NOTHING, problem, result
        for a in (a for a in value.accesses if a.indices.count(index) == 1):
            type, axis = problem.operands[a.operand].type, a.indices.index(index)
            if isinstance(type, DenseType) and type.unit_axis != axis:
                size = math.prod(map(problem.span, a.indices))
                copies = copies.then(Candidate(2 * size, (Step(Relayout(axis), (a.operand,)),)))
                relaid = relaid.with_operand(a.operand, Operand(replace(type, unit_axis=axis)))
        if isinstance(result, DenseType) and index in indices:
            wanted = replace(result, unit_axis=indices.index(index))
        if copies.steps or wanted != result:
            yield copies, relaid, wanted


def _sparse_accesses(problem: Problem) -> dict[Access, Order]:
    """Each sparse access, with its indices in level order."""
    types = {a: problem.operands[a.operand].type for a in problem.definition.value.accesses}
    return {a: t.by_level(a.indices) for a, t in types.items() if isinstance(t, SparseType)}


def _best_order(problem: Problem, result: OperandType) -> Candidate:
    outer = problem.definition.indices
    if isinstance(result, SparseType):
        outer = result.by_level(outer)
    indices = [index for index, _ in problem.extents if index != PINNED]

    @cache
    def try_order(order: Order) -> Candidate:
        return _cheapest(_candidates(problem, order, result))

    def starting_with(first: Sequence[Index]) -> Order:
        return tuple(dict.fromkeys(i for i in (*first, *indices) if i != PINNED))

    if len(indices) <= _EXHAUSTIVE_INDICES:
        return _cheapest(map(try_order, permutations(starting_with(outer))))
    starts = map(starting_with, (outer, *_sparse_accesses(problem).values()))
    return _improve(min(starts, key=lambda order: try_order(order).cost), try_order)


def _improve(order: Order, try_order: Callable[[Order], Candidate]) -> Candidate:
    """Moves each index in turn to its best place among the others."""
    for index in order:
        rest = tuple(other for other in order if other != index)
        moves = [(*rest[:place], index, *rest[place:]) for place in range(len(order))]
        order = min([order, *moves], key=lambda order: try_order(order).cost)
    return try_order(order)


def _candidates(problem: Problem, order: Order, result: OperandType) -> Iterator[Candidate]:
    place = {index: number for number, index in enumerate((PINNED, *order))}.__getitem__
    levels = _sparse_accesses(problem)
    conflicts = [a for a, indices in levels.items() if list(indices) != sorted(indices, key=place)]
    choices: list[list[Access]] = [[]]
    # A transpose is itself planned as a copy, so a copy must not ask for one.
    if conflicts and not isinstance(problem.definition.value, Access):
        choices.append(conflicts)
        choices += [[a for a in conflicts if a != kept] for kept in conflicts if len(conflicts) > 1]
    for choice in choices:
        transposes, transposed = _NOTHING, problem
        for a in choice:
            dimensions = sorted(range(len(a.indices)), key=lambda d: place(a.indices[d]))
            steps, operand = _transpose(problem, a, dimensions)
            transposes, transposed = (
                transposes.then(steps),
                transposed.with_operand(a.operand, operand),
            )
        yield transposes.then(_compute(transposed, order, result))


def _compute(problem: Problem, order: Order, result: OperandType) -> Candidate:
    nest = nest_for(problem, order, result)
    if nest is None:
        return _IMPOSSIBLE
    if nest.write is Write.LIST_WORKSPACE and not nest.in_order:
        return _through_one_list(problem, order)
    return _tuned(problem, nest)[0]


def _tuned(problem: Problem, nest: Nest) -> tuple[Candidate, float]:
    """The nest with tables if they pay, lanes and a leader; and the values that it writes."""
    nests = [with_lanes(problem, n) for n in dict.fromkeys((nest, with_tables(problem, nest)))]
    (time, written), best = min(
        ((cost.estimate(problem, n), n) for n in nests), key=lambda pair: pair[0]
    )
    step = Step(with_leader(problem, best), tuple(range(len(problem.operands))))
    return Candidate(time, (step,)), written


def _through_one_list(problem: Problem, order: Order) -> Candidate:
    """Lists every term, sorts the list in parallel, and packs it."""
    listed = list_for(problem)
    nest = nest_for(problem, order, listed)
    assert nest is not None
    listing, terms = _tuned(problem, nest)
    # With sums, the list is larger than the result. Almost any other plan is to be preferred.
    sorting = cost.SORT * terms * (8 if nest.accumulates else 1)
    return listing.then(Candidate(sorting, sort_and_pack(problem, listed)))


def _transpose(problem: Problem, a: Access, dimensions: Sequence[int]) -> tuple[Candidate, Operand]:
    """The steps that store an operand with its dimensions in another order, and what they give."""
    operand = problem.operands[a.operand]
    # Fresh indices keep a diagonal or a broadcast from happening during the copy.
    renames = tuple((f"d{dimension}", index) for dimension, index in enumerate(a.indices))
    fresh = tuple(name for name, _ in renames)
    is_short = len(fresh) == 2 and problem.affordable(a.indices[dimensions[0]])
    format = Format("csr" if is_short else "csf", order=dimensions)
    extents = tuple((name, problem.extent[index]) for name, index in renames)
    copy = Definition(fresh, access(0, fresh, a.dtype))
    copying = replace(problem, definition=copy, operands=(operand,), extents=extents, format=format)
    found = _best(copying)
    steps = tuple(Step(step.job, (a.operand,), renames) for step in found.steps)

    sizes = [problem.extent[a.indices[dimension]] for dimension in dimensions]
    counts = tuple(min(math.prod(sizes[: n + 1]), operand.counts[-1]) for n in range(len(sizes)))
    last = steps[-1].job
    assert isinstance(last, Nest)
    return Candidate(found.cost, steps), Operand(last.result, counts)
