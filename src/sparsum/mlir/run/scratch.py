"""The operations of sparse_tensor on plain buffers: growing, sorting, and dense workspaces."""

import numpy as np
from xdsl.ir import Operation

from sparsum.mlir.run import host, layout
from sparsum.mlir.run.attributes import attribute, setting
from sparsum.mlir.run.drafts import Draft
from sparsum.mlir.run.machine import Machine, Untraceable, Value, Values, handles
from sparsum.mlir.run.sparse import encoded_format
from sparsum.mlir.run.tensor import insert
from sparsum.scalar.dtypes import Array


@handles("sparse_tensor.push_back", traceable=True)
def _push_back(
    m: Machine, op: Operation, size: Value, buffer: Value, value: Value, repeats: Value = 1
) -> Values:
    capacity, end = buffer.shape[0], size + repeats
    m.require((size >= 0) & (size <= capacity), "the current size is outside the buffer")
    m.require((repeats >= 0) & (end >= 0), "the number of values to push is out of range")
    if attribute(op, "inbounds") is not None:
        m.require(end <= capacity, "the values do not fit the buffer, in spite of 'inbounds'")
    elif not isinstance(m, host.Host):
        raise Untraceable
    elif end > capacity:
        old, capacity = buffer, max(capacity, 1)
        while capacity < int(end):
            capacity *= 2
        buffer = m.allocate(op.result_types[0], [capacity])
        buffer[: len(old)] = old

    def push(at: Value, nothing: Values) -> Values:
        m.write(buffer, [at], value)
        return nothing

    m.count(size, end, (), push)
    return [buffer, end]


@handles("sparse_tensor.sort")
def _sort(m: Machine, op: Operation, count: Value, packed: Array, *others: Array) -> None:
    """Every algorithm is the stable one here. Keys are unsigned."""
    order = [result.position for result in setting(op, "perm_map").results]
    count, width = int(count), len(order) + setting(op, "ny", 0)
    fits = 0 <= count * width <= len(packed) and all(count <= len(other) for other in others)
    m.require(fits, f"a buffer is too short to sort {count} entries")
    rows = packed[: count * width].reshape(count, width)
    ranks = np.lexsort(rows.view(f"u{rows.itemsize}").T[order[::-1]])
    for array in (rows, *(other[:count] for other in others)):
        host.writable(array)[...] = array[ranks]


@handles("sparse_tensor.expand")
def _expand(m: Machine, op: Operation, tensor: Value) -> Values:
    size = encoded_format(op.operand_types[0]).sizes(tensor.shape)[-1]
    return [*(m.allocate(type, [size]) for type in op.result_types[:3]), m.convert(0)]


@handles("sparse_tensor.compress", traceable=True)
def _compress(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_compress, args, args[3])


def _run_compress(m: Machine, op: Operation, *args: Value) -> Values:
    values, filled, added, count, tensor, *outer = args
    (type,) = op.result_types
    draft: Draft = m.own(tensor, type)

    def move(n: Value, _: Values) -> Values:
        at = m.load(added, [n])
        indices = layout.to_dimensions(encoded_format(type).map, [*outer, at])
        insert(m, draft, indices, m.load(values, [at]))
        m.store(values, [at], m.convert(0, type))
        m.store(filled, [at], np.False_)
        return ()

    m.count(0, count, (), move)
    return [draft]
