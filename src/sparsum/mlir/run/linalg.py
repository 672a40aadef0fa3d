"""Hands the operations of linalg to `mlir.kernels`."""

import numpy as np
from xdsl.ir import Attribute, Operation

from sparsum.eager import conversions
from sparsum.eager.operands import Broadcast
from sparsum.mlir import kernels
from sparsum.mlir.kernels.indexing import Structured
from sparsum.mlir.run import host
from sparsum.mlir.run.attributes import format_of
from sparsum.mlir.run.machine import Machine, Value, Values, handles


@handles("linalg")
def _kernel(m: Machine, op: Operation, *args: Value) -> Values:
    given = dict(zip(op.operands, args, strict=True))
    if isinstance(op, Structured) and not op.results:
        for out in op.outputs:
            host.writable(given[out])
    results = kernels.run(op, lambda v: _as_splat(given[v] if v in given else m.operand(v)))
    return list(map(_as_value, results, op.result_types))


def _as_value(result: Value, type: Attribute) -> Value:
    is_repeated_array = isinstance(result, Broadcast) and not format_of(type)
    return conversions.view(result) if is_repeated_array else result


def _as_splat(value: Value) -> Value:
    repeated = isinstance(value, np.ndarray) and value.size > 1 and not any(value.strides)
    if not repeated or value.flags.writeable:
        return value
    return Broadcast(value.flat[:1].reshape(()), value.shape, ())
