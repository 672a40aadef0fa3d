"""Writes a loop's body with vectors in place of the values that differ from lane to lane."""

from collections.abc import Mapping
from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL
from sparsum.scalar.operators import Operator
from sparsum.vectorize.stream import fetches_for


class Widener:
    """Writes one copy of a loop's body for the iterations that are `active`.

    `first` maps the name of the first of them to its value. `partial` has a vector to gather each
    reduction in, or None if this is the only copy and can reduce at once.
    """

    def __init__(
        self,
        loop: st.For,
        varying: set[ir.Var],
        partial: Mapping[ir.Var, ir.Var | None],
        first: dict[ir.Expr, ir.Expr],
        active: ir.Expr,
        loads_all: bool = False,
    ) -> None:
        self.loads_all = loads_all  # Idle lanes can be read too.
        self.lanes = loop.lanes
        self.varying = varying
        self.active = active
        self.partial = partial
        self.renamed: dict[ir.Expr, ir.Expr] = {**first, loop.var: self.ramp(*first.values())}

    def emit(self, body: st.Body) -> None:
        for statement in body:
            match statement:
                case st.Let(var, value):
                    self.define(var, self.widen(value))
                case st.Assign():
                    self.assign(statement)
                case st.Store():
                    wide = statement.map_expressions(self.vector)
                    ir.emit(replace(wide, mask=self.and_active(wide.mask)))
                case st.Prefetch(address):
                    ir.prefetch(self.first_address(address))
                case _:
                    ir.emit(statement.map_expressions(self.widen).map_bodies(self.traced))

    def traced(self, body: st.Body) -> st.Body:
        with ir.trace() as widened:
            self.emit(body)
        return tuple(widened)

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        ir.emit(*fetches_for(value))
        if var.mutable:
            lanes = self.lanes if var in self.varying else 1
            self.renamed[var] = ir.var(var.name, ex.splat(value, lanes))
        elif isinstance(value, ex.Ramp):
            self.renamed[var] = self.ramp(ir.let(var.name, value.args[0]))
        else:
            self.renamed[var] = ir.let(var.name, value)

    def assign(self, statement: st.Assign) -> None:
        target = self.partial.get(statement.var, self.renamed.get(statement.var, statement.var))
        if target is None:
            assert statement.op is not None
            wide = statement.map_expressions(self.vector)
            ir.update(statement.var, reduced(wide.value, wide.mask, statement.op), statement.op)
            return
        assert isinstance(target, ir.Var)
        wide = statement.map_expressions(self.vector if target.lanes > 1 else self.widen)
        # Idle lanes may hold anything, so long as they stay out of memory and of reductions.
        mask = self.and_active(wide.mask) if statement.var in self.partial else wide.mask
        ir.emit(replace(wide, var=target, mask=mask))

    def first_address(self, address: ir.Expr) -> ir.Expr:
        index = self.widen(address.args[0])
        return address.with_args(index.args[0] if isinstance(index, ex.Ramp) else index)

    def ramp(self, first: ir.Expr) -> ir.Expr:
        return ex.Ramp(first.dtype, self.lanes, (first,))

    def and_active(self, mask: ir.Expr) -> ir.Expr:
        if ex.is_true(mask):
            return self.active
        return mask if ex.is_true(self.active) else mask & self.active

    def vector(self, value: ir.Expr) -> ir.Expr:
        return ex.splat(self.widen(value), self.lanes)

    def widen(self, value: ir.Expr) -> ir.Expr:
        """`value` as a vector, or as a scalar if it is the same in every lane."""
        if not value.args:
            return self.renamed.get(value, value)
        args = [self.widen(arg) for arg in value.args]
        vectors = [arg for arg in args if arg.lanes > 1]
        if isinstance(value, ex.Across):
            return _in_all_lanes(args[0])
        if not vectors:
            return value.with_args(*args)
        if isinstance(value, ex.Apply) and len(vectors) == 1 and isinstance(vectors[0], ex.Ramp):
            scalars = (arg.args[0] if arg is vectors[0] else arg for arg in args)
            if value.op is ops.ADD or (value.op is ops.SUBTRACT and args[0] is vectors[0]):
                return self.ramp(ir.apply(value.op, *scalars))
        args = [ex.splat(arg, self.lanes) for arg in args]
        if isinstance(value, ex.Load) and not self.loads_all:
            args[1] = self.and_active(args[1])
        return value.with_args(*args)


def reduced(vector: ir.Expr, mask: ir.Expr, op: Operator) -> ir.Expr:
    if not ex.is_true(mask):
        vector = ir.select(mask, vector, ex.splat(identity(op, vector), vector.lanes))
    match vector:
        case ex.Apply(op=ops.LEFT_SHIFT, args=(ex.Cast(args=(flags,)), ex.Ramp(args=(first,)))):
            if op is ops.OR and flags.dtype == BOOL:
                return ex.Bits(vector.dtype, 1, (flags,)) << first
    return ex.Across(vector.dtype, 1, (vector,), op)


def identity(op: Operator, like: ir.Expr) -> ir.Expr:
    return ir.const(op.identity_in(like.dtype), like.dtype)


def _in_all_lanes(mask: ir.Expr) -> ir.Expr:
    """A bound on consecutive numbers holds for all of them if it holds at both ends."""
    match mask:
        case ex.Apply(
            op=ops.LESS, args=(ex.Cast(args=(ex.Ramp() as ramp,)), ex.Splat(args=(bound,)))
        ):
            first, last = (
                ir.cast(ramp.args[0] + lane, bound.dtype) for lane in (0, ramp.lanes - 1)
            )
            return (first <= last) & (last < bound)
    return ex.Across(BOOL, 1, (mask,), ops.AND) if mask.lanes > 1 else mask
