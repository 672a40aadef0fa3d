"""The value of an expression at one point, and whether it is stored there."""

import operator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from sparsum import loops as ir
from sparsum.graph.nodes import (
    Access,
    Advance,
    Carried,
    Convert,
    Fill,
    Gather,
    Map,
    Node,
    Nonzero,
    Pattern,
    Recurrence,
)
from sparsum.loops import functions
from sparsum.lower.iterate import iterate
from sparsum.lower.scope import Scope
from sparsum.scalar.operators import OR
from sparsum.schedule.nest import Fold


class Term(NamedTuple):
    """Where it is not `present`, `value` means nothing unless it is `zeroed`: then it is the
    zero, fill or identity that stands for absence."""

    value: ir.Expr
    present: ir.Expr
    zeroed: bool

    def or_zero(self) -> ir.Expr:
        if self.zeroed:
            return self.value
        return ir.select(self.present, self.value, ir.const(0, self.value.dtype))


def evaluate(node: Node, scope: Scope) -> Term:
    """Evaluates `node` inside the loops that were guarded for it."""
    term = _evaluate(node, scope)
    # Those guards tested the operands' flags. Only these nodes can be absent in spite of them.
    if any(isinstance(inner, Fold | Nonzero) for inner in node.walk()):
        return term
    return term._replace(present=ir.TRUE, zeroed=True)


def _evaluate(node: Node, scope: Scope) -> Term:
    if isinstance(node, Access):
        return Term(scope.values[node], scope.present(node), True)
    if isinstance(node, Fold):
        return _fold(node, scope)
    if isinstance(node, Carried):
        return Term(scope.carried[node.number], ir.TRUE, True)
    if isinstance(node, Recurrence):
        seeds = (_evaluate(seed, scope).or_zero() for seed in node.args[1:])
        carried = [ir.var("carried", seed) for seed in seeds]
        steps = _evaluate(node.args[0], replace(scope, carried=carried))
        return Term(carried[0], steps.present, True)
    terms = [_evaluate(arg, scope) for arg in node.args]
    first = terms[0]
    match node:
        case Convert():
            return first._replace(value=ir.cast(first.value, node.dtype))
        case Pattern():
            return Term(ir.const(1, node.dtype), first.present, False)
        case Nonzero():
            nonzero = first.value != ir.const(0, node.dtype)
            return Term(first.value, ir.let("nonzero", first.present & nonzero), False)
        case Fill():
            return Term(ir.select(first.present, first.value, terms[1].value), first.present, True)
        case Gather():
            element = _gather(node.accesses[0], [term.or_zero() for term in terms[1:]], scope)
            return Term(element, ir.TRUE, True)
        case Advance():
            values = [ir.let("next", term.or_zero()) for term in terms[1:]]
            for variable, value in zip(scope.carried, values, strict=True):
                ir.assign(variable, value, first.present)
            return Term(ir.TRUE, first.present, False)
        case Map(op=op):
            leads, intersects = node.leading()
            # What must be present needs no zero. An absent factor makes a product absent, even
            # beside an inf or a NaN.
            needed = leads if intersects or len(leads) == 1 else ()
            values = [t.value if n in needed else t.or_zero() for n, t in enumerate(terms)]
            values = values if op.symbol else [ir.let("x", value) for value in values]
            joins = operator.and_ if intersects else operator.or_
            present = ir.let("present", reduce(joins, [terms[number].present for number in leads]))
            return Term(
                ir.cast(functions.call(op, values), node.dtype),
                present,
                node.leads is None and not needed,
            )
    raise NotImplementedError(node)


def _gather(access: Access, coordinates: list[ir.Expr], scope: Scope) -> ir.Expr:
    array, coordinates = scope.dense[access], [ir.let("at", at) for at in coordinates]
    inside = ((at >= 0) & (at < size) for at, size in zip(coordinates, array.shape, strict=True))
    zero = ir.const(0, access.dtype)
    return ir.provided(
        reduce(operator.and_, inside, ir.TRUE), lambda: array.load(coordinates), zero
    )


def _fold(fold: Fold, scope: Scope) -> Term:
    (body,) = fold.args
    total, any_term = (
        ir.var("sum", ir.const(fold.op.identity_in(fold.dtype), fold.dtype)),
        ir.var("any", ir.FALSE),
    )
    with scope.guard(body) as guarded, iterate(fold.loop, body, guarded) as inner:
        term = evaluate(body, inner)
        with ir.when(term.present, unpredictable=True):
            ir.update(total, term.value, fold.op)
            ir.update(any_term, ir.TRUE, OR)
    return Term(total, any_term, True)
