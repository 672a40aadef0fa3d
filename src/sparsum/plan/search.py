"""Searches loop orders, conversions and layouts for the cheapest plan.

An operand whose levels conflict with an order is either converted first or searched in place,
whichever is estimated to cost less. The search cannot fail: any tensor can be copied in the order
in which it is stored, and once all operands are plain, every order is legal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import permutations
from typing import NamedTuple

from sparsum.errors import ScheduleError
from sparsum.formats.format import Format
from sparsum.formats.maps import Variable, renamed
from sparsum.formats.spelling import Layout
from sparsum.formats.types import Arrangement, DenseType, OperandType, SparseType
from sparsum.graph.nodes import PINNED, Access, Definition, Nonzero, access
from sparsum.plan import cost, demands
from sparsum.plan.bases import bases
from sparsum.plan.lanes import with_lanes, with_streams, with_unrolling
from sparsum.plan.nests import nests_for, with_leader
from sparsum.plan.problem import Operand, Problem, rounded
from sparsum.plan.runs import without_runs
from sparsum.plan.sorting import canonicalize, list_for, sort_and_pack
from sparsum.plan.splitting import ONE, Part, splits
from sparsum.plan.steps import Plan, Relayout, Step
from sparsum.plan.writes import refined
from sparsum.scalar.operators import ADD
from sparsum.schedule.nest import Nest, Write

Order = tuple[Variable, ...]

_EXHAUSTIVE_LOOPS = 4
_SEARCHED_LOOPS = 10  # The search takes too long past this, so a stored order is kept.
# With so few points in all, a long search takes more time than the worst plan.
_TINY = 2**18
_SPLIT_ABOVE = 8
_LARGEST_TEMPORARY = 8


class Candidate(NamedTuple):
    cost: float
    steps: Plan
    written: float = 0.0  # The values that the last step writes.
    refusal: ScheduleError | None = None

    @property
    def slot(self) -> int:
        """The operand whose place the result takes."""
        return self.steps[-1].operands[0]

    def then(self, other: Candidate) -> Candidate:
        return Candidate(
            self.cost + other.cost,
            self.steps + other.steps,
            other.written,
            self.refusal or other.refusal,
        )


_NOTHING = Candidate(0.0, ())
_IMPOSSIBLE = Candidate(math.inf, ())


def plan(problem: Problem) -> Plan:
    return _best(problem).steps


def work(problem: Problem) -> float:
    """Roughly the loop iterations that the plan takes."""
    return _best(problem).cost + cost.SORT * problem.entries / 8


@lru_cache(maxsize=4096)
def _best(problem: Problem) -> Candidate:
    first, indices = problem.operands[0].type, problem.definition.indices
    if isinstance(first, SparseType) and first.arrangement is Arrangement.ANY:
        if problem.format.is_plain:
            return Candidate(0.0, canonicalize(problem, first))
        return _through(problem, problem.plain_format(indices, problem.format.order), _best)
    fused = _cheapest(iter([_direct(problem), *_detours(problem)]))
    # A nest that costs little more than reading its operands has nothing to gain by a split.
    if fused.cost == math.inf:
        raise fused.refusal or ScheduleError(
            "no loops can be made in this order: a sum that covers only part of the expression "
            "must lie inside the loops over the result and over the other sums"
        )
    whole = problem.schedule or problem.definition.links
    worth_splitting = not whole and fused.cost > _SPLIT_ABOVE * problem.volume
    return _cheapest(iter([fused, _split(problem)])) if worth_splitting else fused


def _split(problem: Problem) -> Candidate:
    """Computes the cheapest sum first, into a temporary no larger than a few of the operands."""
    options = [(_best(split.first.problem), split) for split in splits(problem)]
    options = [
        (first, split)
        for first, split in options
        if _entries(split.first.problem, first) <= _LARGEST_TEMPORARY * problem.volume
    ]
    if not options:
        return _IMPOSSIBLE
    first, split = min(options, key=lambda option: option[0].cost)
    made, first = split.first.problem, _on(split.first, first)
    temporary = _temporary(made, first, made.definition.indices, _entries(made, first))
    rest = split.rest(temporary, first.slot)
    return first.then(_on(rest, _best(rest.problem)))


def _entries(problem: Problem, plan: Candidate) -> int:
    size = math.prod(map(problem.size, problem.definition.indices))
    return size if problem.format.is_dense else rounded(int(min(size, plan.written)))


def _on(part: Part, plan: Candidate) -> Candidate:
    """A part's plan, on the operands of the whole."""
    steps = (
        Step(job, tuple(part.numbers[number] for number in operands), ((ONE, PINNED), *renames))
        for job, operands, renames in plan.steps
    )
    return plan._replace(steps=tuple(steps))


def _cheapest(candidates: Iterator[Candidate]) -> Candidate:
    return min(candidates, key=lambda c: (c.cost, c.refusal is None), default=_IMPOSSIBLE)


def _direct(problem: Problem) -> Candidate:
    return _cheapest(
        copies.then(_best_order(relaid, basis, result))
        for copies, relaid, result in _layouts(problem)
        for basis in bases(relaid, result)
    )


def _detours(problem: Problem) -> Iterator[Candidate]:
    """Ways to an unusual format through one that more nests can write."""
    format, indices = problem.format, problem.definition.indices
    if format.is_plain:
        return
    plain, source = problem.plain_format(indices, format.order), problem.operands[0].type
    if not (_is_copy(problem) and isinstance(source, SparseType) and source.format == plain):
        yield _through(problem, plain, _best)
    if len(format.levels) == 2 and not format.is_permutation:
        rows = Format(Layout(Format("csr").levels, format.map))
        if rows != format and problem.affordable(renamed(format.map[0], indices)):
            yield _through(problem, rows, _direct)


def _through(problem: Problem, format: Format, search: Callable[[Problem], Candidate]) -> Candidate:
    """Computes the entries in another format, and copies them from there."""
    indices, dtype = problem.definition.indices, problem.definition.value.dtype
    computing = search(replace(problem, format=format))
    levels = [renamed(variable, indices) for variable in format.map]
    entries = rounded(int(computing.written)) or problem.entries
    copying = replace(
        problem,
        definition=Definition(indices, access(0, indices, dtype)),
        operands=(_temporary(problem, computing, levels, entries),),
        extents=tuple((index, problem.extent[index]) for index in indices),
        is_step=True,
        schedule=None,
    )
    return computing.then(_on(Part(copying, (computing.slot,)), _direct(copying)))


def _is_copy(problem: Problem) -> bool:
    """Whether the definition only moves the entries of one tensor."""
    nodes = list(problem.definition.value.walk())
    return len(problem.operands) == 1 and all(isinstance(node, Access | Nonzero) for node in nodes)


def _result(problem: Problem) -> OperandType:
    indices, dtype = problem.definition.indices, problem.definition.value.dtype
    if problem.format.is_dense:
        return DenseType(dtype, len(indices), len(indices) - 1 if indices else None)
    return problem.sparse_type(problem.format, dtype, indices)


def _layouts(problem: Problem) -> Iterator[tuple[Candidate, Problem, OperandType]]:
    """The operands as they are, then with each dense-only index made the contiguous one."""
    indices, value, result = problem.definition.indices, problem.definition.value, _result(problem)
    if problem.schedule and isinstance(result, DenseType) and indices:
        result = replace(result, unit_axis=problem.format.order[-1])
    yield _NOTHING, problem, result
    if problem.schedule:
        return

    for index in (
        i for i, extent in problem.extents if extent > 1 and i not in problem.sparse_indices
    ):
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


def _best_order(problem: Problem, basis: Order, result: OperandType) -> Candidate:
    indices = problem.definition.indices
    outer = result.by_level(indices) if isinstance(result, SparseType) else indices
    needs = problem.space(basis, result).needs(basis)

    @cache
    def try_order(order: Order) -> Candidate:
        return _cheapest(_candidates(problem, order, result))

    if problem.schedule and problem.schedule.ordered:
        return try_order(basis)

    def starting_with(first: Sequence[Variable]) -> Order:
        leading = (loop for variable in first for loop in basis if loop in needs[variable])
        return tuple(dict.fromkeys((*leading, *basis)))

    is_tiny = len(basis) > 3 and math.prod(map(problem.size, basis)) <= _TINY
    if is_tiny or len(basis) > _EXHAUSTIVE_LOOPS:
        starts = [starting_with(first) for first in (outer, *problem.level_indices.values())]
        start = min(starts, key=lambda order: try_order(order).cost)
        if (is_tiny or len(basis) > _SEARCHED_LOOPS) and try_order(start).cost < math.inf:
            return try_order(start)
        if len(basis) > _EXHAUSTIVE_LOOPS:
            return _improve(start, try_order)
    return _cheapest(map(try_order, permutations(starting_with(outer))))


def _improve(order: Order, try_order: Callable[[Order], Candidate]) -> Candidate:
    """Moves each index in turn to its best place among the others."""
    for index in order:
        rest = tuple(other for other in order if other != index)
        moves = [(*rest[:place], index, *rest[place:]) for place in range(len(order))]
        order = min([order, *moves], key=lambda order: try_order(order).cost)
    return try_order(order)


def _candidates(problem: Problem, order: Order, result: OperandType) -> Iterator[Candidate]:
    space = problem.space(order, result)

    def place(variable: Variable) -> int:
        return next(n for n in range(len(order) + 1) if variable in space.known(order[:n]))

    conflicts = [
        a
        for a, levels in problem.level_indices.items()
        if list(levels) != sorted(levels, key=place)
        or not problem.sparse[a].format.is_plain
        # Finding a run again for each point of an outer loop takes a search.
        or (problem.sparse[a].has_runs(0) and place(levels[0]) > 1)
    ]
    choices: list[list[Access]] = [[]]
    # A conversion is planned by this same search, and must not ask for another.
    if conflicts and not problem.is_step:
        choices.append(conflicts)
        choices += [[a for a in conflicts if a != kept] for kept in conflicts if len(conflicts) > 1]
    for choice in choices:
        conversions, converted = _NOTHING, problem
        for a in choice:
            dimensions = sorted(range(len(a.indices)), key=[*map(place, a.indices)].__getitem__)
            steps, operand = _convert(problem, a, dimensions)
            conversions, converted = (
                conversions.then(steps),
                converted.with_operand(a.operand, operand),
            )
        for nest in nests_for(converted, order, result):
            yield conversions.then(_compute(converted, nest))


def _compute(problem: Problem, nest: Nest) -> Candidate:
    by_parent = (nest.entered or nest.kept) and not problem.vectors.warps
    if nest.write is not Write.LIST_WORKSPACE or by_parent or nest.op is not ADD:
        return _tuned(problem, nest)
    # No outer loop is in order: list every term, sort the list in parallel, and pack it.
    listed = list_for(problem)
    listing = _tuned(problem, replace(nest, result=listed, write=Write.APPEND))
    # With sums, the list is larger than the result. Almost any other plan is to be preferred.
    sorting = cost.SORT * listing.written * (8 if nest.accumulates else 1)
    return listing.then(Candidate(sorting, sort_and_pack(problem, listed), listing.written))


def _tuned(problem: Problem, nest: Nest) -> Candidate:
    for tune in (without_runs, with_lanes, with_unrolling, with_leader, with_streams):
        nest = tune(problem, nest)
    try:
        nest = demands.meet(problem, nest, problem.schedule) if problem.schedule else nest
    except ScheduleError as refusal:
        return _IMPOSSIBLE._replace(refusal=refusal)
    time, written = cost.estimate(problem, nest)
    nest = refined(problem, nest, written)
    return Candidate(time, (Step(nest, tuple(range(len(problem.operands)))),), written)


def _convert(problem: Problem, a: Access, dimensions: Sequence[int]) -> tuple[Candidate, Operand]:
    """The steps that store an operand plainly, in this order, and what they give."""
    operand = problem.operands[a.operand]
    # Fresh indices keep a diagonal or a broadcast from happening during the copy.
    renames = tuple((f"d{dimension}", index) for dimension, index in enumerate(a.indices))
    fresh = tuple(name for name, _ in renames)
    copying = Problem(
        Definition(fresh, access(0, fresh, a.dtype)),
        (operand,),
        tuple((name, problem.extent[index]) for name, index in renames),
        problem.plain_format(a.indices, dimensions),
        problem.vectors,
        frozenset(
            (name, size) for name, index in renames for i, size in problem.ragged if i == index
        ),
        problem.wide,
        is_step=True,
    )
    found = _best(copying)
    steps = tuple(Step(step.job, (a.operand,), renames) for step in found.steps)
    ordered = [a.indices[dimension] for dimension in dimensions]
    return Candidate(found.cost, steps), _temporary(problem, found, ordered, operand.counts[-1])


def _temporary(
    problem: Problem, made: Candidate, indices: Sequence[Variable], entries: int
) -> Operand:
    """What some steps give, if it has these entries and its levels have these indices."""
    job = made.steps[-1].job
    assert not isinstance(job, Relayout)
    if isinstance(job.result, DenseType):
        return Operand(job.result)
    sizes = list(map(problem.size, indices))
    return Operand(
        job.result, tuple(min(math.prod(sizes[: n + 1]), entries) for n in range(len(sizes)))
    )
