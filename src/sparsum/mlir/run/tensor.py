"""The tensor dialect, and the bufferization dialect's bridges to memrefs."""

import math
from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np
from xdsl.ir import Attribute, Operation

from sparsum.eager import conversions
from sparsum.eager.buffers import read_only
from sparsum.errors import ShapeError
from sparsum.formats.storage import Storage
from sparsum.mlir.run import drafts, host, iteration, shapes, sparse, sparse_slices
from sparsum.mlir.run.attributes import (
    attribute,
    element_of,
    format_of,
    is_memref,
    lanes_of,
    mixed,
    setting,
    shape_of,
    stored_dtype,
)
from sparsum.mlir.run.drafts import Draft, Insertions, finished
from sparsum.mlir.run.machine import Machine, Untraceable, Value, Values, handles
from sparsum.mlir.run.tracer import Outside
from sparsum.runtime import memory
from sparsum.scalar.dtypes import Array


def _repeated(value: Value, type: Attribute, shape: Values) -> Array:
    """A splat, which takes no memory for each element."""
    try:
        item = np.asarray(value, stored_dtype(type))
        return np.broadcast_to(item, (*host.sizes(shape), *lanes_of(type)))
    except ValueError as error:
        raise ShapeError(f"there can be no tensor of shape {tuple(map(int, shape))}") from error


def _blank(type: Attribute, dynamic: Values) -> Value:
    shape, format = shape_of(type, dynamic), format_of(type)
    if format is None or format.is_dense:
        return _repeated(0, type, shape)
    return Draft(Insertions(format, element_of(type), host.sizes(shape)), is_dense=False)


@handles("tensor.empty")
def _empty(m: Machine, op: Operation, *sizes: Value) -> Value:
    """Its elements are unspecified, so they may as well be zero."""
    return _blank(op.result_types[0], sizes)


@handles("bufferization.alloc_tensor")
def _alloc_tensor(m: Machine, op: Operation, *args: Value) -> Value:
    dynamic, copies, _ = setting(op, "operandSegmentSizes")
    return args[dynamic] if copies else _blank(op.result_types[0], args)


@handles("tensor.splat")
def _splat(m: Machine, op: Operation, value: Value, *sizes: Value) -> Value:
    (type,) = op.result_types
    return sparse.as_type(_repeated(value, type, shape_of(type, sizes)), None, type)


@handles("tensor.from_elements")
def _from_elements(m: Machine, op: Operation, *elements: Value) -> Value:
    (type,) = op.result_types
    array = np.array(elements, stored_dtype(type)).reshape((*shape_of(type), *lanes_of(type)))
    return sparse.as_type(array, None, type)


@handles("tensor.cast", traceable=True)
def _cast(m: Machine, op: Operation, source: Value) -> Value:
    (old,), (new,) = op.operand_types, op.result_types
    shapes.check_cast(m, source, new)
    if format_of(old) == format_of(new):
        return source
    if not isinstance(m, host.Host):
        raise Untraceable
    return sparse.as_type(finished(source), old, new)


@handles("tensor.bitcast")
def _bitcast(m: Machine, op: Operation, source: Value) -> Value:
    return conversions.dense(source, source.dtype).view(stored_dtype(op.result_types[0]))


@handles("tensor.extract", traceable=True)
def _extract(m: Machine, op: Operation, source: Value, *indices: Value) -> Value:
    if isinstance(source, Storage | Outside):
        return iteration.look_up(m, source, op.operand_types[0], indices)
    return m.load(source, indices, op.result_types[0])


@handles("tensor.insert", traceable=True)
def _insert(m: Machine, op: Operation, value: Value, target: Value, *indices: Value) -> Draft:
    return insert(m, m.own(target, op.result_types[0]), indices, value)


def insert(m: Machine, draft: Draft, indices: Values, value: Value) -> Draft:
    if draft.is_dense:
        m.store(draft.content, indices, value)
    else:
        m.check(draft.shape, indices)
        draft.content.append(indices, value)
    return draft


@handles("tensor.generate")
def _generate(m: Machine, op: Operation, *sizes: Value) -> Value:
    (type,) = op.result_types
    return sparse.as_type(_generated(m, op, shape_of(type, sizes)), None, type)


def _generated(m: Machine, op: Operation, shape: Values, *skipped: Value) -> Array:
    """The elements that the region gives, outside a box of starts and stops."""
    draft = Draft(m.allocate(op.result_types[0], shape))
    m.loop(op, _fill, [draft, *skipped], math.prod(shape))
    array: Array = draft.content
    return array


def _fill(m: Machine, op: Operation, draft: Draft, *skipped: Value) -> Values:
    def body(indices: Values, _: Values) -> Values:
        def give() -> Values:
            m.store(draft.content, indices, m.run(op.regions[0], indices)[0])
            return ()

        if not skipped:
            return give()
        sides = ((n < low) | (n >= high) for n, low, high in zip(indices, *skipped, strict=True))
        return m.branch(reduce(or_, sides, np.False_), give, tuple)

    m.nest(shapes.sizes_of(draft.content, op.result_types[0]), (), body)
    return [draft]


@handles("tensor.pad")
def _pad(m: Machine, op: Operation, source: Value, *dynamic: Value) -> Value:
    (new,), region = op.result_types, op.regions[0]
    low, high = map(host.sizes, mixed(op, dynamic, "static_low", "static_high"))
    stops = tuple(a + size for a, size in zip(low, source.shape, strict=False))
    shape = tuple(a + b for a, b in zip(stops, high, strict=True))
    if any(arg.uses for arg in region.block.args):
        padded = _generated(m, op, shape, low, stops)
    else:
        (fill,) = m.run(region, list(map(np.int64, low)))
        if isinstance(source, Storage) and fill == 0:
            return sparse.placed([source], [low], shape, new, keep_zeros=True)
        padded = drafts.copy(_repeated(fill, new, shape))
    padded[tuple(map(slice, low, stops))] = conversions.dense(source, source.dtype)
    return sparse.as_type(padded, None, new)


@handles("tensor.concat", "sparse_tensor.concatenate")
def _concatenate(m: Machine, op: Operation, *parts: Value) -> Value:
    (type,), axis = op.result_types, setting(op, "dim", setting(op, "dimension"))
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ShapeError(f"the shapes {[part.shape for part in parts]} differ beside axis {axis}")
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
    shape = (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :])
    if format_of(type) is None:
        memory.ensure_room(math.prod(shape) * stored_dtype(type).itemsize, "a concatenation")
        return np.concatenate([conversions.dense(part, stored_dtype(type)) for part in parts], axis)
    corners = ([start if a == axis else 0 for a in range(len(shape))] for start in starts)
    return sparse.placed(parts, [*corners], shape, type, keep_zeros=False)


@handles("tensor.extract_slice", traceable=True)
def _extract_slice(m: Machine, op: Operation, source: Value, *dynamic: Value) -> Value:
    old, (new,) = op.operand_types[0], op.result_types
    picks = shapes.picks(m, op, source.shape, dynamic, new)
    if format_of(old) is None and format_of(new) is None:
        return m.snapshot(m.window(source, picks))
    if not isinstance(m, host.Host):
        raise Untraceable
    return sparse_slices.sliced(source, picks, old, new)


@handles("tensor.insert_slice")
def _insert_slice(m: Machine, op: Operation, part: Value, target: Value, *dynamic: Value) -> Value:
    (type,) = op.result_types
    picks = shapes.picks(m, op, target.shape, dynamic, op.operand_types[0])
    if (format := format_of(type)) is not None and not format.is_dense:
        return sparse_slices.patched(finished(target), part, picks, type)
    draft = m.own(target, type)
    assign(m.window(draft.content, picks), conversions.dense(part, part.dtype))
    return draft


def assign(target: Array, source: Array) -> None:
    if target.shape != source.shape:
        raise ShapeError(f"shape {source.shape} cannot be copied into shape {target.shape}")
    host.writable(target)[...] = source


@handles("tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")
def _reshape(m: Machine, op: Operation, source: Value, *dynamic: Value) -> Value:
    old, (new,) = op.operand_types[0], op.result_types
    shape = shapes.reshaped(op, source.shape, dynamic)
    if isinstance(source, Storage):
        return sparse.in_shape(source, shape, new)
    if any(source.strides):  # A splat stays one, and needs no room.
        memory.ensure_room(source.nbytes, "a reshape")
    return sparse.as_type(source.reshape(shape), old, new)


@handles("bufferization.to_buffer", "bufferization.to_tensor", "bufferization.clone")
def _rebuffer(m: Machine, op: Operation, source: Value) -> Value:
    array = conversions.dense(source, source.dtype)
    if attribute(op, "read_only") is not None:
        return read_only(array)
    return sparse.as_type(drafts.copy(array), None, op.result_types[0])


@handles("bufferization.materialize_in_destination")
def _materialize(m: Machine, op: Operation, source: Value, target: Value) -> Values:
    if not is_memref(op.operand_types[1]):
        return [source]
    assign(target, conversions.dense(source, source.dtype))
    return []
