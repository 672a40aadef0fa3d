"""Runs the iterations of one loop side by side, one in each lane.

The loop need not be innermost. Control flow that is the same in every lane stays as it is, and
the variables inside it widen. That is how a row of a sparse-dense product stays in registers
while the loop over the sparse row runs beneath it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INT32
from sparsum.scalar.operators import Operator
from sparsum.vectorize.predicate import predicate
from sparsum.vectorize.unroll import unroll
from sparsum.vectorize.widen import Widener, identity, reduced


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
    is_one_vector = ex.same(loop.start, ir.const(0)) and ex.same(loop.stop, ir.const(lanes))
    with ir.trace() as body:
        partial = {
            total: None
            if is_one_vector
            else ir.var(total.name, ex.splat(identity(op, total), lanes))
            for total, op in reductions.items()
        }

        def emit(at: ir.Expr, active: ir.Expr = ir.TRUE, loads_all: bool = False) -> None:
            mask = ex.splat(active, lanes)
            Widener(loop, varying, partial, {first: at}, mask, loads_all).emit(loop.body)

        if is_one_vector:
            emit(loop.start)
        elif loop.overlaps and _only_reduces(loop, reductions):
            _reaching_back(scalar, emit)
        else:
            _with_tail(scalar, emit, masked_tail and _masks_well(loop))
        for total, vector in partial.items():
            if vector is not None:
                ir.update(total, reduced(vector, ir.TRUE, reductions[total]), reductions[total])
    if scalar.least:
        is_short = scalar.stop < scalar.start + scalar.least
        return (st.If(is_short, False, (replace(scalar, lanes=1),), tuple(body)),)
    return tuple(body)


def _with_tail(loop: st.For, emit: Callable[..., None], masked: bool) -> None:
    lanes, start, stop = loop.lanes, ir.let("start", loop.start), ir.let("stop", loop.stop)
    tail = ir.let("tail", start + (ir.maximum(stop - start, 0) & -lanes))
    with (
        ir.trace() as whole,
        ir.loop(loop.var.name, start, tail, step=lanes, unroll=loop.unroll) as at,
    ):
        emit(at)
    ir.emit(*(s for counted in whole if isinstance(counted, st.For) for s in unroll(counted)))
    if masked:
        with ir.when(tail < stop):
            emit(tail, ir.let("active", _first_lanes(stop - tail, lanes)))
    elif (tail < stop) is not ir.FALSE:
        ir.emit(replace(loop, start=tail, stop=stop, lanes=1))


def _reaching_back(loop: st.For, emit: Callable[..., None]) -> None:
    """Ends a sum with a whole vector, less the lanes that it has had or that come before it.

    No load needs a mask, and a short sum has no branch that depends on its length.
    """
    lanes, start, stop = loop.lanes, ir.let("start", loop.start), ir.let("stop", loop.stop)
    last, done = ir.let("last", stop - lanes), ir.var("done", start)
    with ir.when(last >= 0):
        with ir.loop(loop.var.name, start, last, step=lanes, unroll=loop.unroll) as at:
            emit(at)
            ir.assign(done, at + lanes)
        emit(last, ir.let("active", ~_first_lanes(done - last, lanes)), loads_all=True)
    with ir.otherwise():
        ir.emit(replace(loop, start=start, stop=stop, lanes=1))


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


def _masks_well(loop: st.For) -> bool:
    """Few processors mask elements of less than four bytes, so short loops over them end scalar.
    So do those that update a few elements, since a later load would wait for a masked store."""
    statements = list(st.walk(loop.body))
    if loop.lanes <= 8 and any(isinstance(s, st.Store) and s.op for s in statements):
        return False
    nodes = (node for s in statements for value in s.expressions() for node in value.walk())
    narrow = any(isinstance(node, ex.Load) and node.dtype.itemsize < 4 for node in nodes)
    return not narrow or any(isinstance(statement, st.For) for statement in statements)


def _only_reduces(loop: st.For, reductions: Mapping[ir.Var, Operator]) -> bool:
    return not isinstance(loop.stop, ex.Const) and all(
        isinstance(s, st.Let) or (isinstance(s, st.Assign) and s.var in reductions)
        for s in loop.body
    )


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
