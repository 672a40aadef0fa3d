"""Runs the iterations of one loop side by side, one in each lane.

The loop need not be innermost. Control flow that is the same in every lane stays as it is, and
the variables inside it widen. That is how a row of a sparse-dense product stays in registers
while the loop over the sparse row runs beneath it.
"""

from collections.abc import Mapping
from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INT32
from sparsum.scalar.operators import Operator
from sparsum.vectorize.predicate import predicate
from sparsum.vectorize.unroll import unroll

_AHEAD_BYTES = 2048


def spread_over_lanes(scalar: st.For, masked_tail: bool) -> st.Body:
    """The vector form of a loop, or its scalar form if the lanes would have to diverge."""
    first = ir.word("first")
    loop = _within_vector(scalar, first) if scalar.aligned else scalar
    # What is assigned under a branch that varies, varies too. Masks make that plain to see.
    varying = _varying(loop.map_bodies(lambda body: predicate(body, lambda _: True)))
    loop = loop.map_bodies(lambda body: _split_branches(body, varying))
    varying |= _varying(loop)
    reductions = _reductions(loop, varying)
    if reductions is None or _diverges(loop, varying):
        return (replace(scalar, lanes=1),)

    lanes = loop.lanes
    with ir.trace() as body:
        if ex.same(loop.start, ir.const(0)) and ex.same(loop.stop, ir.const(lanes)):
            everywhere = ex.splat(ir.TRUE, lanes)
            _Widener(
                loop, varying, dict.fromkeys(reductions), {first: loop.start}, everywhere
            ).emit(loop.body)
            return tuple(body)
        partial = {
            total: ir.var(
                total.name, ex.splat(ir.const(op.identity_in(total.dtype), total.dtype), lanes)
            )
            for total, op in reductions.items()
        }
        start, stop = ir.let("start", loop.start), ir.let("stop", loop.stop)
        # A sum can end with a whole vector that reaches back, with the lanes that it has had
        # already masked out. A short one then has no branch that depends on its length.
        overlaps = loop.overlaps and _only_reduces(loop, reductions)
        tail = ir.let("tail", start + (ir.maximum(stop - start - overlaps, 0) & -lanes))
        if overlaps:
            loop = replace(loop, body=(*_fetch_ahead(loop), *loop.body))
        everywhere, rest = ex.splat(ir.TRUE, lanes), replace(scalar, start=tail, stop=stop, lanes=1)
        with (
            ir.trace() as whole,
            ir.loop(loop.var.name, start, tail, step=lanes, unroll=loop.unroll) as at,
        ):
            _Widener(loop, varying, partial, {first: at}, everywhere).emit(loop.body)
        ir.emit(*(s for counted in whole if isinstance(counted, st.For) for s in unroll(counted)))
        if overlaps:
            with ir.when(stop >= lanes):
                fresh = ir.let("active", ~_first_lanes(lanes - (stop - tail), lanes))
                last = {first: ir.let("last", stop - lanes)}
                _Widener(loop, varying, partial, last, fresh, loads_all=True).emit(loop.body)
            with ir.otherwise():
                ir.emit(rest)
        elif masked_tail and _masks_well(loop):
            with ir.when(tail < stop):
                active = ir.let("active", _first_lanes(stop - tail, lanes))
                _Widener(loop, varying, partial, {first: tail}, active).emit(loop.body)
        elif (tail < stop) is not ir.FALSE:
            ir.emit(rest)
        for total, op in reductions.items():
            ir.update(total, ex.Across(total.dtype, 1, (partial[total],), op), op)
    return tuple(body)


def _reduced(vector: ir.Expr, mask: ir.Expr, op: Operator) -> ir.Expr:
    if not ex.is_true(mask):
        identity = ir.const(op.identity_in(vector.dtype), vector.dtype)
        vector = ir.select(mask, vector, ex.splat(identity, vector.lanes))
    match vector:
        case ex.Apply(op=ops.LEFT_SHIFT, args=(ex.Cast(args=(flags,)), ex.Ramp(args=(first,)))):
            if op is ops.OR and flags.dtype == BOOL:
                return ex.Bits(vector.dtype, 1, (flags,)) << first
    return ex.Across(vector.dtype, 1, (vector,), op)


def _first_lanes(count: ir.Expr, lanes: int) -> ir.Expr:
    # 32-bit lanes halve the work of the comparison, and `count` is small.
    numbers = ex.Ramp(INT32, lanes, (ir.const(0, INT32),))
    return numbers < ex.splat(ir.cast(count, INT32), lanes)


def _varies(statement: st.Stmt, varying: set[ir.Var]) -> bool:
    if isinstance(statement, st.If) and isinstance(statement.condition, ex.Across):
        return False
    return any(name in varying for name in statement.uses())


def _split_branches(body: st.Body, varying: set[ir.Var]) -> st.Body:
    """Puts masks for each branch on which lanes may disagree. One that they are likely all to take
    also keeps a plain arm for that."""

    def split(statement: st.Stmt) -> st.Body:
        plain = statement.map_bodies(lambda nested: _split_branches(nested, varying))
        if not (isinstance(plain, st.If) and _varies(plain, varying)) or plain.otherwise:
            return (plain,)
        masked = predicate((statement,), lambda _: True)
        if not plain.likely:
            return masked
        return (st.If(ex.Across(BOOL, 1, (plain.condition,), ops.AND), False, plain.body, masked),)

    return tuple(s for statement in body for s in split(statement))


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


def _masks_well(loop: st.For) -> bool:
    """Few processors mask elements of less than four bytes, so short loops over them end scalar."""
    statements = list(st.walk(loop.body))
    nodes = (node for s in statements for value in s.expressions() for node in value.walk())
    narrow = any(isinstance(node, ex.Load) and node.dtype.itemsize < 4 for node in nodes)
    return not narrow or any(isinstance(statement, st.For) for statement in statements)


def _only_reduces(loop: st.For, reductions: Mapping[ir.Var, Operator]) -> bool:
    return not isinstance(loop.stop, ex.Const) and all(
        isinstance(s, st.Let) or (isinstance(s, st.Assign) and s.var in reductions)
        for s in loop.body
    )


def _fetch_ahead(loop: st.For) -> list[st.Stmt]:
    """A loop that only streams through one array outruns the processor's own prefetcher."""
    nodes = (node for s in loop.body for value in s.expressions() for node in value.walk())
    match [node for node in nodes if isinstance(node, ex.Load)]:
        case [load] if load.args[0] is loop.var:
            ahead = loop.var + _AHEAD_BYTES // load.dtype.itemsize
            return [st.Prefetch(ir.Buffer(load.memory).address(ahead))]
    return []


def _varying(loop: st.For) -> set[ir.Var]:
    """The variables that may differ from lane to lane."""
    varying = {loop.var}
    writes = [s for s in st.walk(loop.body) if isinstance(s, st.Let | st.Assign)]
    while more := {s.var for s in writes if s.var not in varying and _varies(s, varying)}:
        varying |= more
    return varying


def _reductions(loop: st.For, varying: set[ir.Var]) -> dict[ir.Var, Operator] | None:
    """The outer variables that the loop folds into, or None if one is carried in another way."""
    statements = list(st.walk(loop.body))
    inner = {name for statement in statements for name in statement.defines()}
    read = {name for statement in statements for name in statement.uses()}
    reductions: dict[ir.Var, Operator] = {}
    for statement in statements:
        if not isinstance(statement, st.Assign) or statement.var in inner:
            continue
        total, op = statement.var, statement.op
        if total in read:
            return None
        if op is None and total not in varying:
            continue  # Every lane sets it to the same value.
        if (
            op is None
            or op.identity_in(total.dtype) is None
            or reductions.setdefault(total, op) is not op
        ):
            return None
    return reductions


def _diverges(loop: st.For, varying: set[ir.Var]) -> bool:
    """Whether lanes would branch apart, or all write to one place."""
    for statement in st.walk(loop.body):
        if any(node.lanes > 1 for value in statement.expressions() for node in value.walk()):
            return True
        match statement:
            case st.Store(_, index):
                if not any(node in varying for node in index.walk()):
                    return True
            case st.For() | st.If() | st.Block() | st.Leave():
                if _varies(statement, varying):
                    return True
            case st.Let() | st.Assign() | st.Prefetch():
                pass
            case _:
                return True
    return False


def _within_vector(loop: st.For, first: ir.Var) -> st.For:
    """The body of an aligned loop, knowing that `counter // n` is the same in every lane."""

    def rule(value: ir.Expr) -> ir.Expr | None:
        match value:
            case ex.Apply(op=ops.QUOTIENT | ops.REMAINDER, args=(counter, ex.Const() as n)):
                if counter is loop.var and n.value % loop.lanes == 0:
                    return first // n if value.op is ops.QUOTIENT else counter - first // n * n
        return None

    def rewrite(body: st.Body) -> st.Body:
        simplified = (s.map_expressions(lambda value: ex.rewrite(value, rule)) for s in body)
        return tuple(statement.map_bodies(rewrite) for statement in simplified)

    return loop.map_bodies(rewrite)


class _Widener:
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
            ir.update(statement.var, _reduced(wide.value, wide.mask, statement.op), statement.op)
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
