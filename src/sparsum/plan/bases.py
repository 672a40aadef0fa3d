"""The sets of variables that a nest can loop over.

Besides the indices themselves, these are the digits and differences in which operands are stored.
A loop over blocks or diagonals follows such an operand as it lies in memory.
"""

from collections.abc import Iterable, Iterator, Sequence

from sparsum.formats.maps import Difference, Digit, Variable, deduce, dimensions_of
from sparsum.formats.types import OperandType, SparseType
from sparsum.graph.nodes import PINNED, Sum
from sparsum.plan.problem import Problem

Basis = tuple[Variable, ...]


def bases(problem: Problem, result: OperandType) -> list[Basis]:
    """Each basis gives every combination of the indices exactly once."""
    indices = tuple(index for index, _ in problem.extents if index != PINNED)
    value = problem.definition.value
    if any(isinstance(node, Sum) for arg in value.args for node in arg.walk()):
        return [indices]  # An inner sum needs a loop over its own index.
    stored = [(a.indices, levels) for a, levels in problem.level_indices.items()]
    if isinstance(result, SparseType):
        stored.append((problem.definition.indices, result.by_level(problem.definition.indices)))
    maps = [
        levels
        for names, levels in stored
        if not {*levels} <= {*names} and PINNED not in names and len({*names}) == len(names)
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
