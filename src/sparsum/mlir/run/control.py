"""Calls, branches and counted loops: func, cf and scf."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import mul

from xdsl.ir import Attribute, Operation

from sparsum.mlir import scalars
from sparsum.mlir.run import runner
from sparsum.mlir.run.attributes import attribute, setting, split
from sparsum.mlir.run.machine import Jump, Machine, Value, Values, callee_of, handles, symbol


@handles(
    "func.return",
    "scf.yield",
    "scf.condition",
    "scf.reduce",
    "scf.reduce.return",
    "tensor.yield",
    "sparse_tensor.yield",
    "memref.alloca_scope.return",
    traceable=True,
)
def _leave(m: Machine, op: Operation, *values: Value) -> Values:
    return values


@handles("func.call", traceable=True)
def _call(m: Machine, op: Operation, *args: Value) -> Values:
    function = m.program.note(callee_of, op)
    return list(m.call(function, args) if function.regions[0].blocks else runner.call(op, args))


@handles("func.constant")
def _function(m: Machine, op: Operation) -> Operation:
    return symbol(op, setting(op, "value"))


@handles("func.call_indirect")
def _call_indirect(m: Machine, op: Operation, function: Operation, *args: Value) -> Values:
    m.require(function.regions[0].blocks, "only a function with a body can be called by value")
    return list(m.call(function, args))


@handles("cf.br")
def _jump(m: Machine, op: Operation, *args: Value) -> Jump:
    return Jump(op.successors[0], args)


@handles("cf.cond_br")
def _jump_if(m: Machine, op: Operation, condition: Value, *args: Value) -> Jump:
    taken = 0 if condition else 1
    return Jump(op.successors[taken], split(args, len(op.successors[0].args))[taken])


@handles("cf.switch")
def _jump_to_case(m: Machine, op: Operation, flag: Value, *args: Value) -> Jump:
    cases = setting(op, "case_values", [])
    taken = cases.index(flag) + 1 if flag in cases else 0
    return Jump(op.successors[taken], split(args, *(len(b.args) for b in op.successors))[taken])


@handles("cf.assert", traceable=True)
def _assert(m: Machine, op: Operation, condition: Value) -> None:
    m.require(condition, f"the assertion failed: {setting(op, 'msg')}")


@handles("scf.execute_region", "memref.alloca_scope", traceable=True)
def _region(m: Machine, op: Operation) -> Values:
    return list(m.run(op.regions[0]))


@handles("scf.if", traceable=True)
def _if(m: Machine, op: Operation, condition: Value) -> Values:
    then, otherwise = (partial(m.run, region) for region in op.regions)
    return list(m.branch(condition, then, otherwise))


@handles("scf.index_switch", traceable=True)
def _switch(m: Machine, op: Operation, index: Value) -> Values:
    choose, *cases = (partial(m.run, region) for region in op.regions)
    for number, case in zip(setting(op, "cases"), cases, strict=True):
        choose = partial(m.branch, index == number, case, choose)
    return list(choose())


def _trips(m: Machine, start: Value, stop: Value, step: Value) -> Value:
    m.require(step > 0, "a loop's step must be positive")
    trips = (stop - start - 1) // m.select(step > 0, step, 1) + 1
    m.require((start >= stop) | (stop - start > 0), "a loop's bounds are over 2^63 apart")
    return m.select(start < stop, trips, m.convert(0))


def _bounds(m: Machine, op: Operation, args: Values) -> Sequence[Value]:
    """The start, the stop and the step as indices."""
    bounds = [m.convert(bound) for bound in args[:3]]
    width = scalars.width_of(op.operand_types[0])
    if attribute(op, "unsignedCmp") is not None and width < 64:
        return [bound & (2**width - 1) for bound in bounds]
    return bounds


@handles("scf.for", traceable=True)
def _for(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_for, args, _trips(m, *_bounds(m, op, args)))


def _run_for(m: Machine, op: Operation, *args: Value) -> Values:
    start, stop, step = _bounds(m, op, args)
    type: Attribute = op.operand_types[0]

    def body(trip: Value, carried: Values) -> Values:
        return m.run(op.regions[0], [m.convert(start + trip * step, type), *carried])

    return m.count(0, _trips(m, start, stop, step), args[3:], body)


@handles("scf.while", traceable=True)
def _while(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_while, args, None)


def _run_while(m: Machine, op: Operation, *carried: Value) -> Values:
    def test(carried: Values) -> tuple[Value, Values]:
        goes_on, *passed = m.run(op.regions[0], carried)
        return goes_on, passed

    return m.repeat(carried, test, partial(m.run, op.regions[1]))


def _box(m: Machine, op: Operation, args: Values) -> tuple[Values, Values, Values, Values]:
    """The starts, the steps, the trip counts and the initial values of a parallel loop."""
    rank = len(op.regions[0].block.args)
    starts, stops, steps, initial = split(args, rank, rank, rank)
    return starts, steps, list(map(partial(_trips, m), starts, stops, steps)), initial


@handles("scf.parallel", traceable=True)
def _parallel(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_parallel, args, reduce(mul, _box(m, op, args)[2]))


def _run_parallel(m: Machine, op: Operation, *args: Value) -> Values:
    """One thread runs the iterations in order, which is among the orders allowed."""
    starts, steps, trips, initial = _box(m, op, args)
    reduction = op.regions[0].block.last_op
    assert reduction is not None

    def body(point: Values, totals: Values) -> Values:
        indices = [a + n * step for a, n, step in zip(starts, point, steps, strict=True)]
        pairs = zip(totals, m.run(op.regions[0], indices), strict=True)
        return [
            m.run(region, pair)[0] for region, pair in zip(reduction.regions, pairs, strict=True)
        ]

    return m.nest(trips, initial, body)
