"""The vector dialect. NumPy rearranges lanes alike whether they are numbers or expressions."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from itertools import accumulate
from operator import and_
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IndexType, VectorType
from xdsl.ir import Attribute, Block, Operation
from xdsl.ir.affine import AffineDimExpr

from sparsum.eager import conversions
from sparsum.formats.storage import Storage
from sparsum.mlir import scalars, syntax
from sparsum.mlir.run.attributes import (
    dtype_of,
    is_tensor,
    item_of,
    lanes_of,
    mixed,
    rank_of,
    setting,
    shape_of,
    split,
)
from sparsum.mlir.run.drafts import Draft
from sparsum.mlir.run.machine import Machine, Value, Values, handles, unsupported
from sparsum.mlir.run.tensor import insert
from sparsum.mlir.run.tracer import Outside
from sparsum.scalar.dtypes import Array

Lane = tuple[int, ...]


def _lanes(m: Machine, value: Value, type: Attribute) -> Array:
    """A vector as it is, and a scalar as an array of no dimensions."""
    return value if isinstance(type, VectorType) else m.vector(type, lambda _: value)


def _as(array: Array, type: Attribute) -> Value:
    return array if isinstance(type, VectorType) else array[()]


@handles("vector.broadcast", "vector.splat", traceable=True)
def _broadcast(m: Machine, op: Operation, value: Value) -> Array:
    lanes = np.broadcast_to(_lanes(m, value, op.operand_types[0]), shape_of(op.result_types[0]))
    return m.vector(op.result_types[0], lanes.__getitem__) if lanes.dtype == object else lanes


@handles("vector.step", traceable=True)
def _step(m: Machine, op: Operation) -> Array:
    return m.vector(op.result_types[0], lambda lane: lane[0])


@handles("vector.from_elements", traceable=True)
def _from_elements(m: Machine, op: Operation, *elements: Value) -> Array:
    rest = iter(elements)
    return m.vector(op.result_types[0], lambda _: next(rest))


@handles("vector.to_elements", traceable=True)
def _to_elements(m: Machine, op: Operation, vector: Array) -> Values:
    return list(vector.flat)


@handles("vector.create_mask", "vector.constant_mask", traceable=True)
def _mask(m: Machine, op: Operation, *sizes: Value) -> Array:
    ends = [m.convert(size) for size in setting(op, "mask_dim_sizes", sizes)]
    return m.vector(
        op.result_types[0],
        lambda lane: reduce(and_, (end > n for end, n in zip(ends, lane or (0,), strict=True))),
    )


def _position(m: Machine, op: Operation, shape: Lane, dynamic: Values) -> Values:
    (position,) = mixed(op, dynamic, "static_position")
    m.check(shape[: len(position)], position)
    return position


def _is_at(position: Values, lane: Lane) -> Value:
    return reduce(and_, (n == at for n, at in zip(position, lane, strict=False)), True)


@handles("vector.extract", traceable=True)
def _extract(m: Machine, op: Operation, vector: Array, *dynamic: Value) -> Value:
    (type,), position = op.result_types, _position(m, op, vector.shape, dynamic)

    def lane(inner: Lane) -> Value:
        picked = vector.flat[0]
        for outer in np.ndindex(*vector.shape[: len(position)]):
            picked = m.select(_is_at(position, outer), vector[(*outer, *inner)], picked)
        return picked

    return _as(m.vector(type, lane) if dynamic else vector[(*position, ...)], type)


@handles("vector.insert", traceable=True)
def _insert(m: Machine, op: Operation, value: Value, vector: Array, *dynamic: Value) -> Array:
    position, new = _position(m, op, vector.shape, dynamic), _lanes(m, value, op.operand_types[0])
    return m.vector(
        op.result_types[0],
        lambda n: m.select(_is_at(position, n), new[n[len(position) :]], vector[n]),
    )


def _box(op: Operation, sizes: Lane) -> tuple[slice, ...]:
    return tuple(slice(a, a + n) for a, n in zip(setting(op, "offsets"), sizes, strict=False))


def _insert_box(op: Operation, part: Array, whole: Array) -> Array:
    changed = whole.copy()
    changed[_box(op, (1,) * (whole.ndim - part.ndim) + part.shape)] = part
    return changed


def _shuffle(op: Operation, *vectors: Array) -> Any:
    return np.concatenate([np.atleast_1d(vector) for vector in vectors])[setting(op, "mask")]


_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "vector.shape_cast": lambda op, v: v.reshape(shape_of(op.result_types[0])),
    "vector.transpose": lambda op, v: v.transpose(setting(op, "permutation")),
    "vector.extract_strided_slice": lambda op, v: v[_box(op, setting(op, "sizes"))],
    "vector.insert_strided_slice": _insert_box,
    "vector.shuffle": _shuffle,
    "vector.interleave": lambda op, *pair: np.stack(pair, -1).reshape(shape_of(op.result_types[0])),
    "vector.deinterleave": lambda op, v: [v[..., ::2], v[..., 1::2]],
}


@handles(*_REARRANGEMENTS, traceable=True)
def _rearrange(m: Machine, op: Operation, *vectors: Array) -> Value:
    return _REARRANGEMENTS[op.name](op, *vectors)


@handles("vector.bitcast")
def _bitcast(m: Machine, op: Operation, vector: Array) -> Array:
    """Through single bits, the lowest first, since lanes may be narrower than bytes."""
    (old,), (new,) = op.operand_types, op.result_types
    dtype, shape = dtype_of(new), shape_of(new)
    octets = np.ascontiguousarray(vector).reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, -1, scalars.width_of(old), "little").reshape(math.prod(shape), -1)
    spare = (0, 8 * dtype.itemsize - bits.shape[1])
    padded = np.pad(bits, ((0, 0), spare), "edge" if dtype.kind == "i" else "constant")
    return np.packbits(padded, -1, "little").view(dtype).reshape(shape)


# Arithmetic


@lru_cache(4096)
def _scalar_operation(name: str, type: Attribute, arity: int) -> Operation:
    operands = Block(arg_types=[type] * arity).args
    return syntax.operation(name).create(operands=operands, result_types=[type])


def _combiner(m: Machine, op: Operation, kind: str) -> Callable[[Value, Value], Value]:
    type = item_of(op.result_types[0])
    suffix = "i" if dtype_of(type).kind in "biu" or isinstance(type, IndexType) else "f"
    name = f"arith.{kind}{suffix * (kind in ('add', 'mul', 'and', 'or', 'xor'))}"
    scalar = _scalar_operation(name, type, 2)
    return lambda a, b: m.compute(scalar, (a, b))[0]


def _kind(op: Operation) -> str:
    return str(getattr(kind := setting(op, "kind", "add"), "value", kind))


@handles("vector.fma", traceable=True)
def _fma(m: Machine, op: Operation, *vectors: Array) -> Value:
    return m.compute(_scalar_operation("math.fma", op.result_types[0], 3), vectors)[0]


@handles("vector.outerproduct", traceable=True)
def _outer_product(m: Machine, op: Operation, left: Array, right: Value, *sums: Array) -> Array:
    (type,), right = op.result_types, _lanes(m, right, op.operand_types[1])
    multiply, combine = _combiner(m, op, "mul"), _combiner(m, op, _kind(op))
    return m.vector(
        type, lambda n: reduce(combine, (s[n] for s in sums), multiply(left[n[0]], right[n[1:]]))
    )


@handles("vector.reduction", "vector.multi_reduction", traceable=True)
def _reduction(m: Machine, op: Operation, vector: Array, *initial: Value) -> Value:
    (type,), combine = op.result_types, _combiner(m, op, _kind(op))
    axes = setting(op, "reduction_dims", range(vector.ndim))
    rows = np.moveaxis(vector, axes, range(-len(axes), 0)).reshape((*shape_of(type), -1))
    starts = [_lanes(m, value, type) for value in initial]
    return _as(m.vector(type, lambda n: reduce(combine, [*(s[n] for s in starts), *rows[n]])), type)


# Memory


def _guarded(m: Machine, active: Value, access: Callable[[], Value], otherwise: Value) -> Value:
    return m.branch(active, lambda: [access()], lambda: [otherwise])[0]


def _shifted(indices: Values, lane: Values) -> list[Value]:
    """The indices of a lane, which moves along the last dimensions."""
    lane = [*[0] * (len(indices) - len(lane)), *lane[max(len(lane) - len(indices), 0) :]]
    return [index + n for index, n in zip(indices, lane, strict=True)]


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
    (type,), (place, masking) = op.result_types, _spread(m, op, 0, args)

    def lane(n: Lane) -> Value:
        load = partial(m.load, buffer, place(n), type)
        return _guarded(m, masking[0][n], load, masking[1][n]) if masking else load()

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
        _guarded(m, mask[lane], partial(m.store, buffer, place(lane), vector[lane]), None)


class _Transfer:
    """Where each lane of a `transfer_read` or a `transfer_write` goes, and if it does."""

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
    (type,), (indices, (padding, *masks)) = (
        op.result_types,
        split(args, rank_of(op.operand_types[0])),
    )
    transfer = _Transfer(op, source.shape, indices, masks)

    def lane(n: Lane) -> Value:
        place, active = transfer(n)
        pad = padding[n[transfer.rank :]] if isinstance(padding, np.ndarray) else padding
        return _guarded(m, active, partial(m.load, source, place, type), pad)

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
        _guarded(m, active, partial(insert, m, draft, place, vector[lane]), draft)
    return [draft] * len(op.results)
