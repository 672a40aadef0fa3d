"""The vector dialect, but for its loads and stores.

NumPy rearranges lanes alike whether they are numbers or expressions.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from sparsum.mlir import scalars
from sparsum.mlir.run.attributes import (
    item_of,
    mixed,
    setting,
    shape_of,
    stored_dtype,
)
from sparsum.mlir.run.machine import Machine, Value, Values, handles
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
    dtype, shape = stored_dtype(new), shape_of(new)
    octets = np.ascontiguousarray(vector).reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, -1, scalars.width_of(old), "little").reshape(math.prod(shape), -1)
    spare = (0, 8 * dtype.itemsize - bits.shape[1])
    padded = np.pad(bits, ((0, 0), spare), "edge" if dtype.kind == "i" else "constant")
    return np.packbits(padded, -1, "little").view(dtype).reshape(shape)


# Arithmetic


def _combiner(m: Machine, op: Operation, kind: str) -> Callable[[Value, Value], Value]:
    type = item_of(op.result_types[0])
    if kind in ("add", "mul", "and", "or", "xor"):  # The other kinds already name a type.
        kind += "i" if scalars.dtype_of(type).kind in "biu" else "f"
    scalar = scalars.operation_on(type, f"arith.{kind}")
    return lambda a, b: m.compute(scalar, (a, b))[0]


def _kind(op: Operation) -> str:
    return str(getattr(kind := setting(op, "kind", "add"), "value", kind))


@handles("vector.fma", traceable=True)
def _fma(m: Machine, op: Operation, *vectors: Array) -> Value:
    return m.compute(scalars.operation_on(op.result_types[0], "math.fma", 3), vectors)[0]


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
