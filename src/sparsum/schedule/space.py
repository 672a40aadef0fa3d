"""The indices of a nest, and how they follow from the variables that it loops over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

from sparsum.formats.maps import Deduction, Difference, Digit, Link, Variable, deduce
from sparsum.graph.nodes import PINNED


class Space:
    """`variables` are the indices, and the digits and differences that formats make of them."""

    def __init__(self, variables: tuple[Variable, ...], links: tuple[Link, ...] = ()) -> None:
        self.variables, self.links = variables, links
        self._known: dict[frozenset[Variable], frozenset[Variable]] = {}

    def deductions(self, bound: Iterable[Variable]) -> list[Deduction]:
        return list(deduce((PINNED, *bound), self.variables, self.links))

    def known(self, bound: Iterable[Variable]) -> frozenset[Variable]:
        """The bound variables, and all that follow from them."""
        given = frozenset(bound)
        if given not in self._known:
            self._known[given] = given | {PINNED, *(d.variable for d in self.deductions(given))}
        return self._known[given]

    def depth(self, levels: Sequence[Variable], bound: Iterable[Variable]) -> int:
        """How many of the first levels are known."""
        known = self.known(bound)
        for number, level in enumerate(levels):
            if level not in known:
                return number
        return len(levels)

    def needs(self, loops: Sequence[Variable]) -> dict[Variable, set[Variable]]:
        """For each variable, the loops on which it depends."""
        needs: dict[Variable, set[Variable]] = {PINNED: set()} | {loop: {loop} for loop in loops}
        for variable, sources, _ in self.deductions(loops):
            needs[variable] = set().union(*(needs[source] for source in sources))
        return needs

    def rises(
        self, variable: Variable, loops: Sequence[Variable], bound: Iterable[Variable]
    ) -> int:
        """How many of the first loops together visit just `variable`, in rising order; or 0."""
        known = self.known(bound)
        tiles = list(takewhile(lambda loop: is_tile_of(loop, variable), loops))
        if tiles and variable in loops[len(tiles) : len(tiles) + 1]:
            return len(tiles) + 1
        for link in self.links:
            if loops and (loops[0], variable) == link.members[:2] and link.window in known:
                return int(link.step > 0)
        match loops[0] if loops else None:
            case first if first == variable:
                return 1
            case Difference(plus, minus):
                return int(plus == variable and minus in known)
            case str(first) if isinstance(variable, str):  # Along a diagonal, both indices rise.
                return int(bool({Difference(first, variable), Difference(variable, first)} & known))
        divisor = None
        for count, digit in enumerate(loops, 1):
            if not isinstance(digit, Digit) or digit.of != variable:
                break
            if divisor != (digit.modulus and digit.modulus * digit.divisor):
                break
            if (divisor := digit.divisor) == 1 and variable in self.known((*known, *loops[:count])):
                return count
        return 0

    def steps_with(self, loop: Variable, loops: Sequence[Variable]) -> set[Variable]:
        """The variables that go up by one when `loop` does."""
        stepping = {loop}
        for variable, sources, link in self.deductions(loops):
            match sources:
                case _ if link:
                    steps = variable == link.source and (
                        link.window in stepping or (link.index in stepping and link.step == 1)
                    )
                case (Difference() as difference, partner):
                    steps = partner in stepping or (
                        difference in stepping and variable == difference.plus
                    )
                case (Digit(), *_):
                    steps = sources[-1] in stepping
                case _:
                    steps = False
            if steps:
                stepping.add(variable)
        return stepping


def is_tile_of(loop: Variable, index: Variable) -> bool:
    """Whether `loop`, if a loop over `index` itself lies inside it, picks a range for that one."""
    return isinstance(loop, Digit) and loop.of == index and loop.modulus is None


space_of = lru_cache(1024)(Space)
