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
        return variable.modulus or (extent(variable.of) + variable.divisor - 1) // variable.divisor
    if isinstance(variable, Difference):
        rows, columns = extent(variable.minus), extent(variable.plus)
        return (rows + columns - 1) * (rows > 0) * (columns > 0)
    return extent(variable)


class Deduction(NamedTuple):
    """`variable` follows from `sources`: its dimensions, its digits, or a difference and its other
    dimension."""

    variable: Variable
    sources: tuple[Variable, ...]

    def value(self, known: Mapping[Any, ir.Expr], extents: Mapping[Any, ir.Expr]) -> ir.Expr:
        variable, first = self.variable, self.sources[0]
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


def deduce(known: Iterable[Variable], wanted: Collection[Variable]) -> Iterator[Deduction]:
    """Each of the `wanted` variables that follows from the `known` ones, in a workable order."""
    have, progress = dict.fromkeys(known), True
    while progress:
        progress = False
        for variable in wanted:
            if variable not in have and (sources := _sources(variable, have)):
                have[variable], progress = None, True
                yield Deduction(variable, sources)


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
