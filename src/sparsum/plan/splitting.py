"""Takes one sum out of a product, to be computed first and only once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsum.formats.format import Format
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Definition, Index, Map, Node, Reduce
from sparsum.plan.problem import Operand, Problem
from sparsum.scalar.operators import ADD, MULTIPLY

# The index of a temporary that is one value. As a sparse vector, it can still be absent.
ONE: Index = "one"


class Part(NamedTuple):
    """A problem over some of another's operands, which `numbers` names."""

    problem: Problem
    numbers: tuple[int, ...]


class Split(NamedTuple):
    whole: Problem
    first: Part
    others: tuple[Node, ...]
    summed: tuple[Index, ...]

    def rest(self, temporary: Operand, slot: int) -> Part:
        """What remains, once the temporary has replaced `slot`, an operand that went into it."""
        made = self.first.problem.definition
        indices = [PINNED if index == ONE else index for index in made.indices]
        factors = (nodes.access(slot, indices, made.value.dtype), *self.others)
        whole = self.whole.with_operand(slot, temporary)
        own = whole.definition
        return _part(whole, own.indices, factors, self.summed, whole.format, own.kept)


def splits(problem: Problem) -> Iterator[Split]:
    """For each summed index, the factors that have it, if they are not all of them."""
    value, indices = problem.definition.value, problem.definition.indices
    if not (isinstance(value, Reduce) and isinstance(product := value.args[0], Map)):
        return
    if value.op is not ADD or not product.is_product:
        return
    if any(isinstance(node, Reduce) for node in product.walk()):
        return
    groups = (tuple(f for f in product.args if index in _indices([f])) for index in value.indices)
    for inside in dict.fromkeys(groups):
        others = tuple(factor for factor in product.args if factor not in inside)
        # The temporary takes an operand's place, so the other factors must not need that one.
        mine, theirs = ({a.operand for f in side for a in f.accesses} for side in (inside, others))
        if not inside or not others or mine & theirs:
            continue
        needed = {*indices, *_indices(others)}
        free = tuple(index for index in _indices(inside) if index in needed)
        summed = [index for index in _indices(inside) if index not in needed]
        format = _temporary_format(problem, inside, free)
        first = _part(problem, free if free or format.is_dense else (ONE,), inside, summed, format)
        yield Split(problem, first, others, tuple(i for i in value.indices if i not in summed))


def _temporary_format(
    problem: Problem, factors: Sequence[Node], indices: Sequence[Index]
) -> Format:
    """Dense only where that adds nothing to the pattern of a sparse result."""
    sparse = [a for factor in factors for a in factor.accesses if a in problem.sparse]
    spread = [index for index in indices if any(index in access.indices for access in sparse)]
    fills = problem.format.is_dense and len(spread) <= 1 and all(map(problem.affordable, spread))
    if fills or (not sparse and 0 not in problem.extent.values()):
        return Format("dense").for_rank(len(indices))
    return problem.plain_format(indices or (PINNED,), range(max(len(indices), 1)))


def _indices(factors: Sequence[Node]) -> list[Index]:
    mentioned = (index for f in factors for access in f.accesses for index in access.indices)
    return [index for index in dict.fromkeys(mentioned) if index != PINNED]


def _part(
    whole: Problem,
    indices: tuple[Index, ...],
    factors: Sequence[Node],
    summed: Sequence[Index],
    format: Format,
    kept: Index | None = None,
) -> Part:
    numbers = tuple(dict.fromkeys(a.operand for factor in factors for a in factor.accesses))
    value = nodes.total(nodes.renumbered(nodes.combine(MULTIPLY, factors), numbers), summed)
    used = dict.fromkeys((*indices, *_indices(factors), *summed, *filter(None, [kept])))
    problem = replace(
        whole,
        definition=Definition(indices, value, kept=kept),
        operands=tuple(whole.operands[number] for number in numbers),
        extents=tuple((index, whole.extent.get(index, 1)) for index in used),
        format=format,
    )
    return Part(problem, numbers)
