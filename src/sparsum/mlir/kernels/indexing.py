"""The loops of a structured operation, and its affine maps as indices and links."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.ir.affine import AffineBinaryOpKind as Kind

from sparsum.eager import subscripts
from sparsum.formats.maps import Link
from sparsum.graph.nodes import PINNED, Index
from sparsum.mlir.syntax import error_at

Structured: TypeAlias = LinalgStructuredOperation

# The shape of each operand of the operation, in numbers or in traced values.
Shapes: TypeAlias = Sequence[Sequence[Any]]


class Digit(NamedTuple):
    """The quotient, or else the remainder, of a loop plus `shift` over `divisor`."""

    loop: int
    shift: int
    divisor: int
    is_remainder: bool


class Linear(NamedTuple):
    """`constant` plus each loop or digit times its item of `steps`."""

    steps: dict[Any, int]
    constant: int

    @property
    def has_digits(self) -> bool:
        return any(isinstance(term, Digit) for term in self.steps)

    def span(self, extents: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value, if it has no digits."""
        ends = [step * (extents[loop] - 1) for loop, step in self.steps.items()]
        least, most = (sum(pick(end, 0) for end in ends) for pick in (min, max))
        return self.constant + least, self.constant + most


def linear(expr: AffineExpr) -> Linear | None:
    if isinstance(expr, AffineDimExpr):
        return Linear({expr.position: 1}, 0)
    if isinstance(expr, AffineConstantExpr):
        return Linear({}, expr.value)
    assert isinstance(expr, AffineBinaryOpExpr)
    a, b = linear(expr.lhs), linear(expr.rhs)
    if a is None or b is None:
        return None
    if expr.kind is Kind.Add:
        steps = {loop: a.steps.get(loop, 0) + b.steps.get(loop, 0) for loop in a.steps | b.steps}
        return Linear(steps, a.constant + b.constant)
    if expr.kind is not Kind.Mul:
        return None if b.steps else _digit(a, expr.kind, b.constant)
    if a.steps and b.steps:
        return None
    steps, factor = (a.steps, b.constant) if a.steps else (b.steps, a.constant)
    return Linear({loop: step * factor for loop, step in steps.items()}, a.constant * b.constant)


def _digit(form: Linear, kind: Kind, divisor: int) -> Linear | None:
    if [*form.steps.values()] != [1] or form.has_digits or divisor < 1:
        return None
    rounding = divisor - 1 if kind is Kind.CeilDiv else 0
    whole, shift = divmod(form.constant + rounding, divisor)
    digit = Digit(next(iter(form.steps)), shift, divisor, kind is Kind.Mod)
    return Linear({digit: 1}, 0 if digit.is_remainder else whole)


def maps_of(op: Structured) -> list[AffineMap]:
    return [attribute.data for attribute in op.get_indexing_maps()]


class Loops:
    """`indices` has one for each loop. `extents` has those and all that are made on the way, each
    as a function of the shapes."""

    def __init__(self, op: Structured) -> None:
        self.op, self.maps = op, maps_of(op)
        self.indices = subscripts.names(self.maps[0].num_dims)
        self.extents: dict[Index, Callable[[Shapes], Any]] = {PINNED: lambda _: 1}
        self.links: dict[Index, Link] = {}
        if any(map.num_symbols for map in self.maps):
            raise error_at(op, "an indexing map cannot have symbols")
        self.dimensions = [
            (number, axis, expr)
            for number, map in enumerate(self.maps)
            for axis, expr in enumerate(map.results)
        ]
        for loop, index in enumerate(self.indices):
            bounds = [(n, axis) for n, axis, e in self.dimensions if e == AffineDimExpr(loop)]
            if not bounds:
                raise error_at(op, f"no operand has a dimension that gives the extent of d{loop}")
            self.along(index, *bounds[0])

    def along(self, index: Index, number: int, axis: int) -> Index:
        """Makes `index` as long as a dimension of an operand."""
        self.extents[index] = lambda shapes: shapes[number][axis]
        return index

    def subscripts(self, number: int) -> tuple[tuple[Index, ...], list[Index]] | None:
        """The indices of an operand, or None if links cannot express its map. With them come the
        remainders of its digits, which only loops of their own can find."""
        forms = [linear(expr) for expr in self.maps[number].results]
        usable = [f for f in forms if f and sum(step < 0 for step in f.steps.values()) < 2]
        terms = {term for form in usable for term in form.steps}
        cuts = {term._replace(is_remainder=True) for term in terms if isinstance(term, Digit)}
        loops = [*(cut.loop for cut in cuts), *(term for term in terms if isinstance(term, int))]
        if len(usable) < len(forms) or len(set(loops)) < len(loops):
            return None  # Each loop has to be whole, or else cut in just one way.
        remainders = [self._index(cut) for cut in sorted(cuts)]
        indices = tuple(self._linked(form, number, axis) for axis, form in enumerate(usable))
        return indices, remainders

    def _index(self, term: int | Digit) -> Index:
        if not isinstance(term, Digit):
            return self.indices[term]
        whole, (_, shift, divisor, _) = self.indices[term.loop], term
        quotient, remainder = (f"{whole}_{shift}{word}{divisor}" for word in ("div", "mod"))
        count = self.extents[whole]
        self.extents[quotient] = lambda shapes: (count(shapes) + shift + divisor - 1) // divisor
        self.extents[remainder] = lambda _: divisor
        link = Link(whole, quotient, divisor, remainder, f"{quotient}_start", clipped=True)
        self.links[quotient] = self.links[remainder] = link
        self.extents[link.offset] = lambda _: -shift
        return remainder if term.is_remainder else quotient

    def _linked(self, form: Linear, number: int, axis: int) -> Index:
        """A link adds one scaled index to another, so a longer sum takes a chain of them."""
        terms = [(step, self._index(term)) for term, step in form.steps.items() if step]
        terms.sort(key=lambda term: (term[0] < 0, term[0]))
        if [step for step, _ in terms] == [1] and not (form.constant or form.has_digits):
            return terms[0][1]
        window = terms.pop(0)[1] if len(terms) > 1 and terms[0][0] == 1 else PINNED
        *inner, (step, index) = terms or [(1, PINNED)]
        for inner_step, inner_index in inner:
            window = self._partial_sum(inner_step, inner_index, window)
        source = self.along(f"at{number}_{axis}", number, axis)
        return self._link(source, form.constant, step, index, window, form.has_digits)

    def _partial_sum(self, step: int, index: Index, window: Index) -> Index:
        source = f"{window}_{step}{index}"
        count, width = self.extents[index], self.extents[window]
        self.extents[source] = lambda shapes: step * (count(shapes) - 1) + width(shapes)
        return self._link(source, 0, step, index, window)

    def _link(
        self,
        source: Index,
        start: int,
        step: int,
        index: Index,
        window: Index,
        clipped: bool = False,
    ) -> Index:
        self.links[source] = link = Link(source, index, step, window, f"{source}_start", clipped)
        self.extents[link.offset] = lambda _: start
        return source

    def links_of(self, indices: Sequence[Index]) -> tuple[Link, ...]:
        """The links on which these indices depend."""
        found: dict[Link, None] = {}

        def visit(index: Index) -> None:
            if link := self.links.get(index):
                if index == link.source:
                    visit(link.index)
                    visit(link.window)
                found[link] = None

        for index in indices:
            visit(index)
        return tuple(found)

    def check(self, shapes: Shapes) -> bool:
        """Whether the loops run at all. It raises if they would leave an operand."""
        extents = [self.extents[index](shapes) for index in self.indices]
        for number, axis, expr in self.dimensions:
            size, place = shapes[number][axis], f"dimension {axis} of operand {number}"
            if isinstance(expr, AffineDimExpr) and size != extents[expr.position]:
                extent = extents[expr.position]
                raise error_at(self.op, f"{place} has size {size}, but {expr} goes to {extent}")
            if all(extents) and (form := linear(expr)) and not form.has_digits:
                least, most = form.span(extents)
                if least < 0 or most >= size:
                    reach = f"{expr} reaches {least if least < 0 else most}"
                    raise error_at(self.op, f"{place} has size {size}, but {reach}")
        return all(extents)
