"""The operators of the graph that are not single instructions, in terms of those that are."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sparsum.errors import UnsupportedTypeError
from sparsum.loops import expressions as ir
from sparsum.scalar import operators as ops
from sparsum.scalar import ufuncs
from sparsum.scalar.operators import Operator


def _sign(x: ir.Expr) -> ir.Expr:
    sign = ir.cast(x > 0, x.dtype) - ir.cast(x < 0, x.dtype)
    return ir.select(x == x, sign, x)


def _floor_divide(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The machine truncates, and traps on the least integer over -1."""
    if a.dtype.kind == "u":
        return ir.select(b == 0, 0, a // b)
    safe = ir.select(b == -1, 1, b)
    floor = a // safe - ir.cast((a % safe != 0) & ((a < 0) != (b < 0)), a.dtype)
    return ir.select(b == 0, 0, ir.select(b == -1, -a, floor))


def _modulo(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """With the sign of `b`."""
    if a.dtype.kind != "f":
        return ir.select(b == 0, 0, a - _floor_divide(a, b) * b)
    left = call_ufunc(np.fmod, [a, b])
    moved = ir.select((left < 0) != (b < 0), left + b, left)
    return ir.select(left == 0, call_ufunc(np.copysign, [0.0, b]), moved)


def _shift(op: Operator) -> Callable[[ir.Expr, ir.Expr], ir.Expr]:
    def shift(a: ir.Expr, count: ir.Expr) -> ir.Expr:
        last = 8 * a.dtype.itemsize - 1
        sign = a >> last if op is ops.RIGHT_SHIFT and a.dtype.kind == "i" else 0
        return ir.select((count >= 0) & (count <= last), ir.apply(op, a, count & last), sign)

    return shift


_EXPANSIONS: dict[Operator, Callable[..., ir.Expr]] = {
    ops.FIRST: lambda first, *_: first,
    ops.WHERE: ir.select,
    ops.SQUARE: lambda x: x * x,
    ops.ABSOLUTE: abs,
    ops.SIGN: _sign,
    ops.GREATER: lambda a, b: a > b,
    ops.GREATER_EQUAL: lambda a, b: a >= b,
    ops.FLOOR_DIVIDE: _floor_divide,
    ops.MODULO: _modulo,
    ops.SHIFT_UP: _shift(ops.LEFT_SHIFT),
    ops.SHIFT_DOWN: _shift(ops.RIGHT_SHIFT),
    ops.POSITIVE: lambda x: x,
    ops.IS_INF: lambda x: abs(x) == float("inf"),
    ops.IS_NAN: lambda x: x != x,
    ops.IS_FINITE: lambda x: abs(x) < float("inf"),
}


def call(op: Operator, args: list[ir.Expr]) -> ir.Expr:
    """A binary operator folds over any number of arguments."""
    if expand := op.expand or _EXPANSIONS.get(op):
        return ir.expr(expand(*args))
    return ir.apply(op, *args) if len(args) == 1 else reduce(lambda a, b: ir.apply(op, a, b), args)


def call_ufunc(ufunc: np.ufunc, values: Sequence[Any]) -> ir.Expr:
    if ufunc in ufuncs.LOGICAL:
        return call_ufunc(ufuncs.LOGICAL[ufunc], [ir.cast(value, bool) for value in values])
    *taken, _ = ufunc.resolve_dtypes((*(getattr(v, "dtype", type(v)) for v in values), None))
    if (op := ufuncs.native(ufunc, taken)) is None:
        raise UnsupportedTypeError(f"a kernel cannot compute {ufunc.__name__} of {taken[0]}")
    return call(op, list(map(ir.cast, values, taken)))
