"""The memref dialect. A memref is a NumPy array, and a view of one is a NumPy view."""

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from sparsum.errors import ShapeError
from sparsum.mlir import types
from sparsum.mlir.run import host, shapes
from sparsum.mlir.run.attributes import attribute, lanes_of, mixed, setting, shape_of
from sparsum.mlir.run.machine import Machine, Value, Values, handles, symbol, unsupported
from sparsum.mlir.run.tensor import assign
from sparsum.scalar.dtypes import Array


@handles("memref.alloc", "memref.alloca", traceable=True)
def _allocate(m: Machine, op: Operation, *sizes: Value) -> Value:
    return m.allocate(op.result_types[0], shape_of(op.result_types[0], sizes))


@handles("memref.realloc")
def _reallocate(m: Machine, op: Operation, old: Array, *size: Value) -> Value:
    new = _allocate(m, op, *size)
    new[: len(old)] = old[: len(new)]
    return new


@handles("memref.dealloc", traceable=True)
def _release(m: Machine, op: Operation, _: Value) -> None:
    """Memory is freed when nothing refers to it, so no use after this can do harm."""


@handles("memref.load", traceable=True)
def _load(m: Machine, op: Operation, buffer: Value, *indices: Value) -> Value:
    return m.load(buffer, indices, op.result_types[0])


@handles("memref.store", traceable=True)
def _store(m: Machine, op: Operation, value: Value, buffer: Value, *indices: Value) -> None:
    m.store(buffer, indices, value)


@handles("memref.copy")
def _copy(m: Machine, op: Operation, source: Array, target: Array) -> None:
    assign(target, source)


@handles(
    "memref.cast",
    "memref.assume_alignment",
    "memref.memory_space_cast",
    "vector.type_cast",
    traceable=True,
)
def _cast(m: Machine, op: Operation, buffer: Value) -> Values:
    for type in op.result_types:
        shapes.check_cast(m, buffer, type)
    return [buffer] * len(op.results)


@handles("memref.subview", traceable=True)
def _subview(m: Machine, op: Operation, buffer: Value, *dynamic: Value) -> Value:
    return m.window(buffer, shapes.picks(m, op, buffer.shape, dynamic, op.result_types[0]))


@handles("memref.collapse_shape", "memref.expand_shape", "memref.reshape")
def _reshape(m: Machine, op: Operation, buffer: Array, *dynamic: Value) -> Array:
    shape = shapes.reshaped(op, buffer.shape, dynamic)
    try:
        return buffer.reshape(shape, copy=False)
    except ValueError:
        raise ShapeError("the dimensions that are merged are not contiguous") from None


@handles("memref.transpose")
def _transpose(m: Machine, op: Operation, buffer: Array) -> Array:
    order = [result.position for result in setting(op, "permutation").results]
    return buffer.transpose([*order, *range(len(order), buffer.ndim)])


def allocation_of(buffer: Array) -> tuple[Array, int]:
    """The array that a view is of, and the view's offset in it, in elements."""
    root = buffer
    while isinstance(root.base, np.ndarray) and root.base.dtype == buffer.dtype:
        root = root.base
    return root, (buffer.ctypes.data - root.ctypes.data) // buffer.itemsize


@handles("memref.reinterpret_cast")
def _reinterpret(m: Machine, op: Operation, buffer: Array, *dynamic: Value) -> Array:
    if lanes_of(op.result_types[0]):
        raise unsupported(op)
    lists = mixed(op, dynamic, "static_offsets", "static_sizes", "static_strides")
    (offset,), sizes, strides = ([int(number) for number in numbers] for numbers in lists)
    root, _ = allocation_of(buffer)
    start, steps = offset * root.itemsize, [stride * root.itemsize for stride in strides]
    try:
        view: Array = np.ndarray(sizes, root.dtype, root.data, start, steps)
    except (ValueError, TypeError, OverflowError, BufferError):
        raise ShapeError("the new offset, sizes and strides leave the allocation") from None
    view.flags.writeable = buffer.flags.writeable
    return view


@handles("memref.get_global", traceable=True)
def _get_global(m: Machine, op: Operation) -> Value:
    declaration = symbol(op, setting(op, "name"))
    return m.from_host(lambda machine: _variable(machine, declaration))


def _variable(m: host.Host, declaration: Operation) -> Array:
    if declaration not in m.program.globals:
        type, initial = attribute(declaration, "type"), attribute(declaration, "initial_value")
        array = m.program.globals[declaration] = m.allocate(type, shape_of(type))
        if not isinstance(initial, UnitAttr | None):
            array[...] = types.array_of(initial)
        array.flags.writeable = attribute(declaration, "constant") is None
    return m.program.globals[declaration]
