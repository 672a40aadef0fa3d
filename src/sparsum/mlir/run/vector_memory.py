"""The loads and stores of the vector dialect, each done a lane at a time."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from sparsum.eager import conversions
from sparsum.formats.storage import Storage
from sparsum.mlir.run.attributes import (
    is_tensor,
    lanes_of,
    rank_of,
    setting,
    split,
)
from sparsum.mlir.run.drafts import Draft
from sparsum.mlir.run.machine import Machine, Value, Values, handles, unsupported
from sparsum.mlir.run.tensor import insert
from sparsum.mlir.run.tracer import Outside
from sparsum.mlir.run.vector import Lane
from sparsum.scalar.dtypes import Array


def _shifted(indices: Values, lane: Values) -> list[Value]:
    """The indices of a lane, which moves along the last dimensions."""
    offsets = [*[0] * len(indices), *lane][len(lane) :]
    return [index + offset for index, offset in zip(indices, offsets, strict=True)]


def _spread(m: Machine, op: Operation, buffer: int, args: Values) -> tuple[Any, Values]:
    """For a load or a store: the indices of each lane, and the operands after the indices."""
    indices, rest = split(args, rank_of(op.operand_types[buffer]))
    if lanes_of(op.operand_types[buffer]):
        return lambda lane: [*indices, *lane], rest
    if op.name in ("vector.gather", "vector.scatter"):
        return lambda lane: _shifted(indices, [m.convert(rest[0][lane])]), rest[1:]
    if op.name in ("vector.expandload", "vector.compressstore"):
        ranks = list(accumulate(map(m.convert, rest[0]), initial=m.convert(0)))
        return lambda lane: _shifted(indices, [ranks[lane[0]]]), rest
    return lambda lane: _shifted(indices, lane), rest


@handles("vector.load", "vector.maskedload", "vector.gather", "vector.expandload", traceable=True)
def _load(m: Machine, op: Operation, buffer: Value, *args: Value) -> Array:
    (type,) = op.result_types
    place, masking = _spread(m, op, 0, args)

    def lane(n: Lane) -> Value:
        load = partial(m.load, buffer, place(n), type)
        if not masking:
            return load()
        mask, otherwise = masking
        return m.provided(mask[n], load, otherwise[n])

    return m.vector(type, lane)


@handles("vector.store", traceable=True)
def _store(m: Machine, op: Operation, vector: Array, buffer: Value, *indices: Value) -> None:
    place, _ = _spread(m, op, 1, indices)
    for lane in np.ndindex(*vector.shape):
        m.store(buffer, place(lane), vector[lane])


@handles("vector.maskedstore", "vector.scatter", "vector.compressstore", traceable=True)
def _masked_store(m: Machine, op: Operation, buffer: Value, *args: Value) -> None:
    if op.results:
        raise unsupported(op)
    place, (mask, vector) = _spread(m, op, 0, args)
    for lane in np.ndindex(*vector.shape):
        m.provided(mask[lane], partial(m.store, buffer, place(lane), vector[lane]), None)


class _Transfer:
    """Where each lane of a `transfer_read` or a `transfer_write` goes, and whether it is active."""

    def __init__(self, op: Operation, shape: Values, indices: Values, masks: Values) -> None:
        self.shape, self.indices, self.masks = shape, indices, masks
        results = setting(op, "permutation_map").results
        # The vector's axis for each dimension along which it runs. A mask has them in this order.
        along = {e.position: axis for axis, e in enumerate(results) if isinstance(e, AffineDimExpr)}
        self.axes, self.rank = dict(sorted(along.items())), len(results)

    def __call__(self, lane: Lane) -> tuple[Values, Value]:
        indices, active = list(self.indices), True
        for dimension, axis in self.axes.items():
            indices[dimension] = indices[dimension] + lane[axis]
            active = active & (indices[dimension] < self.shape[dimension])
        for mask in self.masks:
            active = active & mask[tuple(lane[axis] for axis in self.axes.values()) or 0]
        return [*indices, *lane[self.rank :]], active


@handles("vector.transfer_read", traceable=True)
def _transfer_read(m: Machine, op: Operation, source: Value, *args: Value) -> Array:
    if isinstance(source, Storage | Outside):
        source = m.derive(source, lambda tensor: conversions.dense(tensor, tensor.dtype))
    (type,) = op.result_types
    indices, (padding, *masks) = split(args, rank_of(op.operand_types[0]))
    transfer = _Transfer(op, source.shape, indices, masks)

    def lane(n: Lane) -> Value:
        place, active = transfer(n)
        pad = padding[n[transfer.rank :]] if isinstance(padding, np.ndarray) else padding
        return m.provided(active, partial(m.load, source, place, type), pad)

    return m.vector(type, lane)


@handles("vector.transfer_write", traceable=True)
def _transfer_write(
    m: Machine, op: Operation, vector: Array, target: Value, *args: Value
) -> Values:
    type = op.operand_types[1]
    draft = m.own(target, type) if is_tensor(type) else Draft(target)
    transfer = _Transfer(op, draft.content.shape, *split(args, rank_of(type)))
    for lane in np.ndindex(*vector.shape):
        place, active = transfer(lane)
        m.provided(active, partial(insert, m, draft, place, vector[lane]), draft)
    return [draft] * len(op.results)
