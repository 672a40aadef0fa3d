"""The map from dimensions to levels, and the way back.

A level's coordinate is a dimension's, a digit of one (for blocks), or the difference of two (for
diagonals). A format writes these over the numbers of its dimensions. A loop nest writes the same
over its indices, and may then loop over any set of them from which all the others follow.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from sparsum import loops as ir

Dimension: TypeAlias = int | str


@dataclass(frozen=True)
class Digit:
    """`of // divisor % modulus`. The leading digit has no modulus."""

    of: Dimension
    divisor: int
    modulus: int | None

    def __str__(self) -> str:
        return (
            f"{self.of}"
            + f"/{self.divisor}" * (self.divisor > 1)
            + f"%{self.modulus}" * bool(self.modulus)
        )


@dataclass(frozen=True)
class Difference:
    """`plus - minus`, counted from its least value so that no coordinate is negative."""

    plus: Dimension
    minus: Dimension

    def __str__(self) -> str:
        return f"{self.plus}-{self.minus}"


Variable: TypeAlias = Dimension | Digit | Difference


def dimensions_of(variable: Variable) -> tuple[Any, ...]:
    if isinstance(variable, Difference):
        return variable.plus, variable.minus
    return (variable.of if isinstance(variable, Digit) else variable,)


def renamed(variable: Variable, names: Sequence[Dimension]) -> Any:
    """A format's `variable`, with each dimension's number replaced by its item of `names`."""
    new = [names[dimension] for dimension in dimensions_of(variable)]
    if isinstance(variable, Digit):
        return Digit(new[0], variable.divisor, variable.modulus)
    return Difference(*new) if isinstance(variable, Difference) else new[0]


def extent_of(variable: Variable, extent: Callable[[Any], Any]) -> Any:
    """How many values `variable` takes. Extents may be numbers or traced."""
    if isinstance(variable, Digit):
        whole = extent(variable.of)  # Rounded up in a way that cannot overflow.
        return variable.modulus or whole // variable.divisor + (whole % variable.divisor > 0)
    if isinstance(variable, Difference):
        rows, columns = extent(variable.minus), extent(variable.plus)
        return (rows + columns - 1) * (rows > 0) * (columns > 0)
    return extent(variable)


@dataclass(frozen=True)
class Link:
    """`source = offset + step * index + window`, for a slice or a sliding window.

    `offset` names a number that the kernel is given along with the extents.
    """

    source: str
    index: str
    step: int
    window: str
    offset: str
    clipped: bool = False  # Whether `source` can leave its extent. Such points are skipped.

    @property
    def members(self) -> tuple[str, str, str]:
        return self.source, self.index, self.window

    def solve(self, unknown: Variable, known: Mapping[Any, ir.Expr], offset: ir.Expr) -> ir.Expr:
        """The third member from the other two, or -1 if it falls between two steps."""
        if unknown == self.source:
            return offset + known[self.index] * self.step + known[self.window]
        if unknown == self.window:
            return known[self.source] - offset - known[self.index] * self.step
        distance = known[self.source] - offset - known[self.window]
        return (
            distance
            if self.step == 1
            else ir.select(distance % self.step == 0, distance // self.step, -1)
        )

    def __str__(self) -> str:
        return f"{self.source} = {self.offset} + {self.step} * {self.index} + {self.window}"


class Deduction(NamedTuple):
    """`variable` follows from `sources`: its dimensions, its digits, or a difference and its other
    dimension."""

    variable: Variable
    sources: tuple[Variable, ...]
    link: Link | None = None

    def value(self, known: Mapping[Any, ir.Expr], extents: Mapping[Any, ir.Expr]) -> ir.Expr:
        variable, first = self.variable, self.sources[0]
        if self.link:
            return self.link.solve(variable, known, extents[self.link.offset])
        if isinstance(variable, Digit):
            quotient = known[first] // variable.divisor
            return quotient % variable.modulus if variable.modulus else quotient
        if isinstance(variable, Difference):
            return known[variable.plus] - known[variable.minus] + (extents[variable.minus] - 1)
        if isinstance(first, Difference):
            offset = known[first] - (extents[first.minus] - 1)
            return (
                known[first.minus] + offset
                if variable == first.plus
                else known[first.plus] - offset
            )
        digits = (digit for digit in self.sources if isinstance(digit, Digit))
        return sum((known[digit] * digit.divisor for digit in digits), ir.const(0))


def deduce(
    known: Iterable[Variable], wanted: Collection[Variable], links: Sequence[Link] = ()
) -> Iterator[Deduction]:
    """Each of the `wanted` variables that follows from the `known` ones, in a workable order."""
    have, progress = dict.fromkeys(known), True
    while progress:
        progress = False
        for variable in wanted:
            if variable not in have and (sources := _sources(variable, have)):
                have[variable], progress = None, True
                yield Deduction(variable, sources)
        for link in links:
            if len(missing := [member for member in link.members if member not in have]) == 1:
                have[missing[0]], progress = None, True
                yield Deduction(
                    missing[0], tuple(m for m in link.members if m not in missing), link
                )


def _sources(variable: Variable, known: Collection[Variable]) -> tuple[Variable, ...]:
    if isinstance(variable, Digit | Difference):
        dimensions = dimensions_of(variable)
        return dimensions if all(dimension in known for dimension in dimensions) else ()
    for other in known:
        if isinstance(other, Difference) and variable in (other.plus, other.minus):
            partner = other.minus if variable == other.plus else other.plus
            if partner in known:
                return other, partner
    digits = [d for d in known if isinstance(d, Digit) and d.of == variable]
    # From the leading digit down, each must count up to the unit of the one before.
    digits.sort(key=lambda digit: (digit.divisor, digit.modulus is None), reverse=True)
    units = [None, *(digit.divisor for digit in digits)]
    spans = [digit.modulus and digit.modulus * digit.divisor for digit in digits]
    return tuple(digits) if len(digits) > 1 and units == [*spans, 1] else ()
