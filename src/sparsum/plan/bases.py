"""The sets of variables that a nest can loop over.

Besides the indices themselves, these are the digits and differences in which operands are stored.
A loop over blocks or diagonals follows such an operand as it lies in memory.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product

from sparsum.formats.maps import Difference, Digit, Variable, deduce, dimensions_of
from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import PINNED, Index, Node, Reduce
from sparsum.plan.problem import Problem
from sparsum.schedule.commands import Schedule

Basis = tuple[Variable, ...]

_MOST_CHOICES = 27
_FEW_LOOPS, _FEW_POINTS = 4, 2**17


def bases(problem: Problem, result: OperandType) -> list[Basis]:
    """Each basis gives every combination of the indices exactly once."""
    if problem.schedule and problem.schedule.loops:
        return [scheduled_loops(problem, problem.schedule)]
    return [
        basis for indices in _independent(problem) for basis in _stored_as(problem, result, indices)
    ]


def scheduled_loops(problem: Problem, schedule: Schedule) -> Basis:
    """The loops of a schedule, less those that a precomputed temporary has taken with it."""
    indices = next(_independent(problem))
    named = tuple(loop for loop in schedule.loops if dimensions_of(loop)[0] in indices)
    return named + tuple(index for index in indices if index not in named)


def _independent(problem: Problem) -> Iterator[Basis]:
    """The indices, less one of those that each link ties. The first has no link's source."""
    links = problem.definition.links
    numbers = {PINNED, problem.definition.kept, *(link.offset for link in links)}
    indices = [index for index, _ in problem.extents if index not in numbers]
    for dropped in islice(_unlooped(problem), _MOST_CHOICES):
        kept = tuple(index for index in indices if index not in dropped)
        known = {*kept, *(d.variable for d in deduce((PINNED, *kept), (), links))}
        if len(kept) + len(links) == len(indices) and known >= {*indices}:
            yield kept


def _unlooped(problem: Problem) -> Iterator[tuple[Index, ...]]:
    """Ways to pick the member of each link that follows from the other two.

    A loop over a source pays only if it steps through a sparse operand. The windows of one
    convolution are treated alike, since trying all their mixtures takes seconds.
    """
    links, stepped = problem.definition.links, {*problem.sparse_indices}
    for link in (*links, *reversed(links)):  # One link can lead to another.
        stepped |= {*link.members} if link.source in stepped else set()
    if _needs_own_loops(problem.definition.value) or _is_not_worth_a_search(problem):
        stepped = set()
    windows = [link for link in links if link.source in stepped and PINNED not in link.members]
    for alike in range(3 if windows else 1):
        choices = (
            [link.members[alike]]
            if link in windows
            else [m for m in link.members[: 3 if link.source in stepped else 1] if m != PINNED]
            for link in links
        )
        yield from (dropped for dropped in product(*choices) if len({*dropped}) == len(links))


def _is_not_worth_a_search(problem: Problem) -> bool:
    """Whether there are many loops to order, and yet visiting all of their points is quick."""
    made = {index for link in problem.definition.links for index in (link.source, link.offset)}
    extents = [extent for index, extent in problem.extents if index not in {PINNED, *made}]
    return len(extents) > _FEW_LOOPS and math.prod(extents) <= _FEW_POINTS


def _needs_own_loops(value: Node) -> bool:
    """Whether a reduction has to loop over its very indices: it is inner, or it is in order."""
    reductions = (node for node in value.walk() if isinstance(node, Reduce))
    return any(node is not value or not node.op.reorderable for node in reductions)


def _stored_as(problem: Problem, result: OperandType, indices: Basis) -> list[Basis]:
    if _needs_own_loops(problem.definition.value):
        return [indices]
    stored = [(a.indices, levels) for a, levels in problem.level_indices.items()]
    if isinstance(result, SparseType):
        stored.append((problem.definition.indices, result.by_level(problem.definition.indices)))
    maps = [
        levels
        for names, levels in stored
        if not {*levels} <= {*names} and {*names} <= {*indices} and len({*names}) == len(names)
    ]
    found: dict[frozenset[Variable], Basis] = {frozenset(indices): indices}
    for first in maps:
        for variant in _variants(first):
            basis = _completed(variant, maps, indices)
            found.setdefault(frozenset(basis), basis)
    return list(found.values())


def _variants(levels: Basis) -> Iterator[Basis]:
    """The levels; only the first one's blocks; a diagonal followed along its other dimension."""
    yield levels
    if isinstance(levels[0], Digit):
        others = (d for variable in levels for d in dimensions_of(variable) if d != levels[0].of)
        own = (v for v in levels if isinstance(v, Digit) and v.of == levels[0].of)
        yield (*own, *dict.fromkeys(others))
    differences = [variable for variable in levels if isinstance(variable, Difference)]
    if len(differences) == 1:
        plus, minus = dimensions_of(differences[0])
        yield tuple({plus: minus, minus: plus}.get(variable, variable) for variable in levels)


def _completed(basis: Basis, maps: Iterable[Basis], indices: Sequence[Variable]) -> Basis:
    """`basis` with the other indices: in the blocks of some operand, or else as they are."""
    for levels in (*maps, tuple(indices)):
        taken = {index for variable in basis for index in dimensions_of(variable)}
        free = [
            v for v in levels if not isinstance(v, Difference) and not taken & {*dimensions_of(v)}
        ]
        whole = {*free, *(deduction.variable for deduction in deduce(free, indices))}
        basis += tuple(variable for variable in free if dimensions_of(variable)[0] in whole)
    return basis
