"""Finds out how a body folds terms into its accumulator, if in any way that can be reordered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, Block, Operation

from sparsum import loops as ir
from sparsum.graph.nodes import Carried
from sparsum.mlir import scalars
from sparsum.mlir.kernels import terms
from sparsum.mlir.kernels.terms import ARITHMETIC, Term
from sparsum.scalar import operators as ops
from sparsum.scalar.operators import Operator

# An accumulator is looked for under at most so many operations.
_DEEPEST = 100


class Monoid(NamedTuple):
    """An associative and commutative operation, for the graph and on terms."""

    op: Operator
    identity: Any
    combine: Callable[[Term, Term], Term]


def _least(width: int) -> int:
    return -(1 << (width - 1))


def _greatest(width: int) -> int:
    return (1 << (width - 1)) - 1


# For each: the graph's operator if it has one, and the identity, which may depend on the width.
_MONOIDS: dict[str, tuple[Operator | None, Any]] = {
    **{name: (op, op.identity) for name, op in ARITHMETIC.items() if op.identity is not None},
    "arith.ori": (ops.OR, 0),
    "arith.xori": (ops.XOR, 0),
    "arith.andi": (ops.AND, -1),
    "arith.minsi": (ops.MINIMUM, _greatest),
    "arith.maxsi": (ops.MAXIMUM, _least),
    "arith.minui": (None, -1),
    "arith.maxui": (None, 0),
    "arith.minimumf": (ops.MINIMUM, np.inf),
    "arith.maximumf": (ops.MAXIMUM, -np.inf),
    "arith.minnumf": (None, np.nan),
    "arith.maxnumf": (None, np.nan),
}


def _monoid(name: str, type: Attribute, combine: Callable[[Term, Term], Term], own: bool) -> Monoid:
    """`own` says that `combine` is that very operation, and does not merely act like it."""
    (op, identity), dtype = _MONOIDS[name], scalars.dtype_of(type)
    identity = identity(scalars.width_of(type)) if callable(identity) else identity
    identity = np.asarray(identity).astype(dtype)[()]
    if op is not None and own and terms.is_native(type):
        return Monoid(op, identity, combine)
    leaves = [terms.leaf(Carried(dtype, (), number)) for number in range(2)]
    combined = combine(*leaves)

    def expand(*values: ir.Expr) -> ir.Expr:
        points = (terms.Point(value, ir.TRUE) for value in values)
        return terms.trace(combined, dict(zip(leaves, points, strict=True))).value

    traced = replace(op or Operator(name), symbol=None, identity=identity, expand=expand)
    return Monoid(traced, identity, combine)


def _of_operation(name: str, type: Attribute) -> Monoid:
    op = scalars.operation_on(type, name)
    return _monoid(name, type, lambda x, y: terms.apply(op, (x, y)), True)


def split(step: Term, old: Term, type: Attribute) -> tuple[Monoid, Term] | None:
    """`step` as a monoid's operation on `old` and on a term that does not depend on it."""
    if (found := _sum_without(step, old)) and found[0] > 0:
        name = {"f": "arith.addf", "c": "complex.add"}.get(step.dtype.kind, "arith.addi")
        return _of_operation(name, type), found[1] or terms.literal(0, step.dtype)
    if step.op is not None and step.op.name in _MONOIDS:
        rest = _chain_without(step, old, step.op.name)
        return None if rest is None else (_of_operation(step.op.name, type), rest)
    return None


def _dependent_side(term: Term, old: Term) -> tuple[int, Term] | None:
    """The one argument that depends on `old`, with its place."""
    sides = [(n, arg) for n, arg in enumerate(terms.operands(term)) if old in arg.parts]
    return sides[0] if len(sides) == 1 else None


def _sum_without(term: Term, old: Term, depth: int = 0) -> tuple[int, Term | None] | None:
    """The sign with which a sum has `old`, and the rest of it."""
    if term is old:
        return 1, None
    op = ARITHMETIC.get(term.op.name) if term.op else None
    if (
        op in (None, ops.MULTIPLY)
        or depth > _DEEPEST
        or (side := _dependent_side(term, old)) is None
    ):
        return None
    place, dependent = side
    if (inner := _sum_without(dependent, old, depth + 1)) is None:
        return None
    assert term.op is not None
    (sign, rest), args = inner, list(terms.operands(term))
    is_minuend = op is ops.SUBTRACT and place == 0
    if op is not ops.ADD and not is_minuend:
        sign = -sign
    if rest is None and not is_minuend:
        return sign, None if op is ops.NEGATIVE else args[1 - place]
    args[place] = rest or terms.literal(0, term.dtype)
    return sign, terms.apply(term.op, args)


def _chain_without(term: Term, old: Term, name: str, depth: int = 0) -> Term | None:
    if term.op is None or term.op.name != name or (side := _dependent_side(term, old)) is None:
        return None
    place, dependent = side
    other = terms.operands(term)[1 - place]
    if dependent is old:
        return other
    rest = None if depth > _DEEPEST else _chain_without(dependent, old, name, depth + 1)
    return None if rest is None else terms.apply(term.op, (rest, other))


def negates(step: Term, old: Term) -> bool:
    found = _sum_without(step, old)
    return found is not None and found[0] < 0


def of_region(block: Block, combine: Callable[[Term, Term], Term]) -> Monoid | None:
    """The monoid that a region is, if it is one operation or picks the lesser or the greater."""
    *inner, end = block.ops
    args, type = {*block.args}, block.args[0].type
    if not inner or end.operands[0].owner is not inner[-1] or {*inner[-1].operands[-2:]} != args:
        return None
    if len(inner) == 1 and inner[0].name in _MONOIDS:
        return _monoid(inner[0].name, type, combine, True)
    name = _extremum(*inner) if len(inner) == 2 and {*inner[0].operands} == args else None
    return None if name is None else _monoid(name, type, combine, name.endswith("i"))


def _extremum(compare: Operation, select: Operation) -> str | None:
    if select.name != "arith.select" or select.operands[0].owner is not compare:
        return None
    predicate = scalars.predicate(compare) if compare.name in ("arith.cmpf", "arith.cmpi") else ""
    if predicate[1:] not in ("lt", "le", "gt", "ge"):
        return None
    least = (predicate[1] == "l") == (select.operands[1] is compare.operands[0])
    kind = "imumf" if compare.name == "arith.cmpf" else f"{predicate[0]}i"
    return f"arith.{'min' if least else 'max'}{kind}"
