"""The scalars of a kernel's body, each with where it is stored and what it is elsewhere.

A body is a graph in which values are shared, and the tensor graph is a tree. So only its sums and
products become nodes, for the planner to rearrange. The rest is traced as one operator.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Attribute, Operation

from sparsum import loops as ir
from sparsum.graph import nodes
from sparsum.graph.nodes import Map, Node
from sparsum.mlir import scalars
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, DType
from sparsum.scalar.operators import Operator

# Where a term can be stored: everywhere, nowhere, or where a node is.
Support: TypeAlias = bool | Node

# Larger trees than this are not handed to the planner.
_LARGEST_TREE = 96

ARITHMETIC = {
    **dict.fromkeys(("arith.addf", "arith.addi", "complex.add"), ops.ADD),
    **dict.fromkeys(("arith.subf", "arith.subi", "complex.sub"), ops.SUBTRACT),
    **dict.fromkeys(("arith.mulf", "arith.muli", "complex.mul"), ops.MULTIPLY),
    **dict.fromkeys(("arith.negf", "complex.neg"), ops.NEGATIVE),
}

# An absent argument in any place, or in the first, makes these absent whatever the other is.
_PRODUCTS = {"arith.mulf", "arith.muli", "arith.andi", "complex.mul"}
_SHIFTS = {"arith.shli", "arith.shrsi", "arith.shrui"}
_DIVISIONS = {"complex.div"} | {
    f"arith.{name}"
    for name in "divf divsi divui floordivsi ceildivsi ceildivui remf remsi remui".split()  # noqa: SIM905
}


class Point(NamedTuple):
    """A term at one point of the loops. Where it is not `present`, `value` is its fill."""

    value: ir.Expr
    present: ir.Expr


@dataclass(eq=False)
class Term:
    """`fill` is the value where it is absent, or None if it never is. It is present on all of its
    `support` if that is `exact`. A leaf has a `node`; a literal is all fill."""

    dtype: DType
    args: Sequence[Term] = ()
    compute: Callable[..., Point] | None = None
    fill: Any = None
    support: Support = True
    exact: bool = True
    node: Node | None = None
    op: Operation | None = None
    number: int = field(default_factory=count().__next__)

    def __post_init__(self) -> None:
        self.weight: int = min(1 + sum(arg.weight for arg in self.args), _LARGEST_TREE)

    @property
    def is_literal(self) -> bool:
        return self.support is False and not self.args

    @property
    def is_sparse(self) -> bool:
        """Whether it can be absent, and is zero there."""
        return not self.is_literal and self.fill is not None and bool(self.fill == 0)

    @cached_property
    def parts(self) -> list[Term]:
        """It and all that it is made of, each after its arguments."""
        found, pending = {self}, [self]
        while pending:
            new = {*pending.pop().args} - found
            found |= new
            pending += new
        return sorted(found, key=lambda term: term.number)


def leaf(node: Node, sparse: bool = False) -> Term:
    if sparse:
        return Term(node.dtype, fill=0, support=node, node=node)
    return Term(node.dtype, node=node)


def literal(value: Any, dtype: DType) -> Term:
    fill = np.asarray(value).astype(dtype)[()]
    return Term(dtype, (), lambda: Point(ir.const(fill, dtype), ir.FALSE), fill, support=False)


def formula(dtype: DType, function: Callable[..., ir.Expr], *args: Term) -> Term:
    """A function of values, which is stored everywhere."""
    return Term(dtype, args, lambda *points: Point(function(*(p.value for p in points)), ir.TRUE))


def everywhere(term: Term) -> Term:
    return term if term.fill is None else formula(term.dtype, lambda value: value, term)


def stored(term: Term) -> Term:
    """`term` as a tensor would hold it: with a fill of zero, or else everywhere."""
    is_zero = term.is_sparse or (term.is_literal and not any(term.fill.tobytes()))
    return term if is_zero else everywhere(term)


def presence(term: Term) -> Term:
    return Term(BOOL, (term,), lambda point: Point(point.present, ir.TRUE))


def restricted(value: Term, leads: Sequence[Term], intersects: bool, fill: Any = 0) -> Term:
    """`value` where all of the `leads` are present, or where any is; `fill` elsewhere."""
    join = operator.and_ if intersects else operator.or_
    fill = value.dtype.type(0 if fill == 0 else fill)  # An absent element is never -0.

    def compute(point: Point, *others: Point) -> Point:
        present = ir.let("present", reduce(join, (other.present for other in others)))
        return Point(ir.select(present, point.value, ir.const(fill, value.dtype)), present)

    support, exact = _joined([lead.support for lead in leads], intersects)
    exact &= all(lead.exact for lead in leads)
    if support is True and exact:
        return everywhere(value)
    return Term(value.dtype, (value, *leads), compute, fill, support, exact)


def filtered(term: Term, condition: Term) -> Term:
    """`term` where it is present and `condition` holds."""
    holds = Term(BOOL, (condition,), lambda c: Point(c.value, c.value), fill=False, exact=False)
    return restricted(term, (term, holds), intersects=True)


def nonzero(term: Term) -> Term:
    """`term` where it is not zero."""
    if term.is_literal:
        return stored(term if term.fill != 0 else literal(0, term.dtype))
    return filtered(term, formula(BOOL, lambda value: value != 0, term))


def _joined(supports: Sequence[Support], intersects: bool) -> tuple[Support, bool]:
    """Their intersection or union, and whether it is that rather than a simpler bound."""
    if any(support is (not intersects) for support in supports):
        return not intersects, True
    parts = [*dict.fromkeys(support for support in supports if isinstance(support, Node))]
    if len(parts) < 2:
        return parts[0] if parts else intersects, True
    joined = Map(parts[0].dtype, tuple(parts), ops.FIRST, tuple(range(len(parts))), intersects)
    most = _LARGEST_TREE + 2 * len(joined.accesses)
    if len(list(islice(joined.walk(), most + 1))) <= most:
        return joined, True
    union, _ = _joined(joined.accesses, intersects=False)
    return union, False


def apply(op: Operation, args: Sequence[Term], which: int = 0) -> Term:
    """One result of a scalar operation."""
    dtype, fills = scalars.dtype_of(op.result_types[which]), [arg.fill for arg in args]
    if op.name == "arith.select":
        return select(*args)
    if all(arg.is_literal for arg in args):
        return literal(scalars.evaluate(op, fills)[which], dtype)
    value = formula(dtype, lambda *values: scalars.trace(op, values)[which], *args)
    if absorbing := [arg for arg in _absorbing(op.name, args) if arg.is_sparse]:
        term = restricted(value, absorbing, intersects=True)
    elif all(fill is not None for fill in fills):
        term = restricted(value, args, intersects=False, fill=scalars.evaluate(op, fills)[which])
    else:
        term = value
    term.op = op
    return term


def operands(term: Term) -> Sequence[Term]:
    """The arguments that `apply` was given."""
    return term.args if term.fill is None else term.args[0].args


def _absorbing(name: str, args: Sequence[Term]) -> Sequence[Term]:
    if name in _PRODUCTS:
        return args
    divides = name in _DIVISIONS and (args[1].fill is None or args[1].fill != 0)
    return args[:1] if divides or name in _SHIFTS else ()


def select(condition: Term, yes: Term, no: Term) -> Term:
    if condition.is_literal:
        return yes if condition.fill else no
    value = formula(yes.dtype, ir.select, condition, yes, no)
    if condition.fill is not None and (picked := yes if condition.fill else no).fill is not None:
        return restricted(value, (condition, picked), intersects=False, fill=picked.fill)
    if yes.fill is not None and yes.fill == no.fill and not (yes.is_literal and no.is_literal):
        return restricted(value, (yes, no), intersects=False, fill=yes.fill)
    return value


def is_native(type: Attribute) -> bool:
    """Whether the machine's arithmetic on this type needs no rounding or wrapping afterwards."""
    dtype = scalars.dtype_of(type)
    return dtype.kind == "c" or scalars.width_of(type) == 8 * dtype.itemsize


def trace(term: Term, leaves: dict[Term, Point]) -> Point:
    points = dict(leaves)
    for part in term.parts:
        if part.compute is not None:
            value, present = part.compute(*(points[arg] for arg in part.args))
            points[part] = Point(ir.let("x", value), present)
    return points[term]


def to_node(term: Term, constant: Callable[[Any], Node], in_sum: bool = False) -> Node:
    """`constant` makes an operand of a number. `in_sum` lets nested products become one."""
    term = stored(term)
    if term.node is not None:
        return term.node
    if (op := _arithmetic(term)) is None:
        return _traced(term, constant)
    in_sum &= op is ops.MULTIPLY
    args: list[Node] = []
    for arg in operands(term):
        node = constant(arg.fill) if arg.is_literal else to_node(arg, constant, in_sum)
        args += node.args if in_sum and isinstance(node, Map) and node.is_product else [node]
    # With explicit leads, the negation of an absent element is not computed, and so is not -0.
    return Map(term.dtype, tuple(args), op, (0,) if op is ops.NEGATIVE else None)


def _arithmetic(term: Term) -> Operator | None:
    """The graph's own operator for the term, if that gives it the same pattern."""
    if term.op is None or term.weight >= _LARGEST_TREE or not is_native(term.op.result_types[0]):
        return None
    op = ARITHMETIC.get(term.op.name)
    any_pattern = op is ops.MULTIPLY or term.fill is None
    return op if any_pattern or all(arg.is_sparse for arg in operands(term)) else None


def _traced(term: Term, constant: Callable[[Any], Node]) -> Node:
    leaves = {part: part.node for part in term.parts if part.node is not None}
    flags = {part: nodes.Pattern(BOOL, (node,)) for part, node in leaves.items() if part.is_sparse}
    inputs = (*leaves.values(), *flags.values())

    def point(*values: ir.Expr) -> Point:
        present = dict(zip(flags, values[len(leaves) :], strict=False))
        pairs = zip(leaves, values, strict=False)
        return trace(term, {part: Point(x, present.get(part, ir.TRUE)) for part, x in pairs})

    def on(lead: Node, dtype: DType, name: str, expand: Callable[..., ir.Expr]) -> Node:
        return Map(dtype, (*inputs, lead), Operator(name, expand=expand), (len(inputs),))

    lead = term.support if isinstance(term.support, Node) else constant(np.bool_(term.support))
    if term.support is False:
        lead = nodes.Nonzero(BOOL, (lead,))
    elif not term.exact:
        lead = nodes.Nonzero(BOOL, (on(lead, BOOL, "kept", lambda *xs: point(*xs).present),))
    return on(lead, term.dtype, "body", lambda *xs: point(*xs).value)
