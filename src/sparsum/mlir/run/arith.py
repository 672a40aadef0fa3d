"""Constants, the operations of arith, math and complex, and affine expressions."""

from functools import reduce

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation

from sparsum.mlir import scalars, types
from sparsum.mlir.run import sparse
from sparsum.mlir.run.attributes import attribute, is_tensor, setting, split
from sparsum.mlir.run.machine import Machine, Value, Values, handles, unsupported
from sparsum.scalar.dtypes import Array


@handles("arith", "math", "complex", traceable=True)
def _scalar(m: Machine, op: Operation, *args: Value) -> Values:
    if not scalars.knows(op) or any(map(is_tensor, op.operand_types)):
        raise unsupported(op)
    return list(m.compute(op, args))


@handles("arith.select", traceable=True)
def _select(m: Machine, op: Operation, condition: Value, *choices: Value) -> Values:
    """One condition can choose between values of any type."""
    if isinstance(op.operand_types[0], VectorType):
        return _scalar(m, op, condition, *choices)
    return list(m.branch(condition, lambda: choices[:1], lambda: choices[1:]))


@handles("arith.constant", traceable=True)
def _constant(m: Machine, op: Operation) -> Value:
    (type,) = op.result_types
    if is_tensor(type):
        return m.from_host(lambda host: host.program.note(sparse.constant, op))
    if isinstance(type, VectorType):
        return m.vector(type, m.program.note(_elements, op).__getitem__)
    return _scalar(m, op)


@handles("ub.poison", traceable=True)
def _poison(m: Machine, op: Operation) -> Value:
    """It may be any value, and here it is zero."""
    (type,) = op.result_types
    return m.vector(type, lambda _: 0) if isinstance(type, VectorType) else m.convert(0, type)


def _elements(op: Operation) -> Array:
    return types.array_of(attribute(op, "value"))


@handles("affine.apply", "affine.min", "affine.max", traceable=True)
def _apply(m: Machine, op: Operation, *args: Value) -> Value:
    map = setting(op, "map")
    dims, symbols = split(args, map.num_dims)
    results = (scalars.affine(e, dims, symbols, m.convert, m.require) for e in map.results)
    return reduce(np.minimum if op.name == "affine.min" else np.maximum, results)
