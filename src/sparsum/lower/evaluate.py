"""The value of an expression at one point, and whether it is stored there."""

import operator
from functools import reduce
from typing import NamedTuple

from sparsum import loops as ir
from sparsum.graph.nodes import Access, Convert, Map, Node, Nonzero, Pattern
from sparsum.lower.iterate import iterate
from sparsum.lower.scope import Scope
from sparsum.schedule.nest import Fold


class Term(NamedTuple):
    """Where it is not `present`, `value` means nothing unless it is `zeroed`."""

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
    return Term(term.value, ir.TRUE, True)


def _evaluate(node: Node, scope: Scope) -> Term:
    if isinstance(node, Access):
        return Term(scope.values[node], scope.present(node), True)
    if isinstance(node, Fold):
        return _fold(node, scope)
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
        case Map(op=op) if len(terms) == 1:
            return Term(ir.apply(op, first.value), first.present, False)
        case Map(op=op):
            # An absent factor makes the product absent, even beside an inf or a NaN.
            values = [term.value if op.zero_absorbs else term.or_zero() for term in terms]
            joins = operator.and_ if op.zero_absorbs else operator.or_
            present = ir.let("present", reduce(joins, [term.present for term in terms]))
            value = reduce(lambda a, b: ir.apply(op, a, b), values)
            return Term(value, present, not op.zero_absorbs)
    raise NotImplementedError(node)


def _fold(fold: Fold, scope: Scope) -> Term:
    (body,) = fold.args
    total, any_term = ir.var("sum", ir.const(0, fold.dtype)), ir.var("any", ir.FALSE)
    with scope.guard(body) as guarded, iterate(fold.loop, body, guarded) as inner:
        term = evaluate(body, inner)
        with ir.when(term.present, unpredictable=True):
            ir.update(total, term.value)
            ir.assign(any_term, ir.TRUE)
    return Term(total, any_term, True)
