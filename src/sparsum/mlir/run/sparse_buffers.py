"""The operations of sparse_tensor that show a tensor's buffers and levels, or take them in."""

import numpy as np
from xdsl.dialects.builtin import TensorType, f64
from xdsl.ir import Operation

from sparsum.errors import FormatError, ShapeError
from sparsum.mlir import levels
from sparsum.mlir.run import layout, shapes
from sparsum.mlir.run.attributes import (
    DYNAMIC,
    attribute,
    element_of,
    is_tensor,
    setting,
    shape_of,
    stored_dtype,
)
from sparsum.mlir.run.drafts import copy
from sparsum.mlir.run.machine import Machine, Value, Values, handles
from sparsum.mlir.run.sparse import encoded_format
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array


@handles("sparse_tensor.assemble")
def _assemble(m: Machine, op: Operation, *buffers: Array) -> Result:
    (type,) = op.result_types
    if DYNAMIC in (shape := shape_of(type)):
        raise ShapeError("the buffers do not say what the dynamic sizes are")
    format = encoded_format(type)
    assemble = levels.assemble if levels.has_custom(format) else layout.assemble
    return assemble(format, element_of(type), shape, buffers)


@handles("sparse_tensor.disassemble")
def _disassemble(m: Machine, op: Operation, tensor: Result, *outs: Array) -> Values:
    format = encoded_format(op.operand_types[0])
    length_types = op.result_types[len(outs) :]
    filled, lengths = [], []
    for field, out, type in zip(layout.fields(tensor, format), outs, length_types, strict=True):
        *batches, length = field.array.shape
        if out.shape[: len(batches)] != tuple(batches) or out.size < field.array.size:
            raise ShapeError(f"a buffer of shape {out.shape} cannot hold {length} {field.name}")
        largest = field.array.max(initial=0) if field.name != "values" else 0
        if int(largest) >= 2 ** (8 * out.itemsize):
            raise FormatError(f"{largest}, among the {field.name}, does not fit its buffer's type")
        filled.append(buffer := copy(out))
        if length:
            buffer.reshape(*batches, -1)[..., :length] = field.array
        count = m.convert(length, type)
        lengths.append(np.asarray(count) if is_tensor(type) else count)
    return [*filled, *lengths]


@handles(
    "sparse_tensor.positions",
    "sparse_tensor.coordinates",
    "sparse_tensor.coordinates_buffer",
    "sparse_tensor.values",
    traceable=True,
)
def _buffer(m: Machine, op: Operation, tensor: Value) -> Value:
    format = m.program.note(encoded_format, op.operand_types[0])
    name = op.name.removeprefix("sparse_tensor.")
    options = (
        format,
        setting(op, "level", len(format.levels)),
        name,
        stored_dtype(op.result_types[0]),
    )
    return m.derive(tensor, lambda data: layout.query(data, *options))


@handles("sparse_tensor.number_of_entries", traceable=True)
def _number_of_entries(m: Machine, op: Operation, tensor: Value) -> Value:
    format = encoded_format(op.operand_types[0])
    return m.derive(tensor, lambda data: np.int64(layout.fields(data, format)[-1].array.shape[-1]))


@handles("sparse_tensor.lvl", traceable=True)
def _level_size(m: Machine, op: Operation, tensor: Value, level: Value) -> Value:
    return shapes.choose(m, encoded_format(op.operand_types[0]).sizes(tensor.shape), level, "level")


@handles("sparse_tensor.crd_translate", traceable=True)
def _translate(m: Machine, op: Operation, *coordinates: Value) -> Values:
    encoding = attribute(op, "encoder")
    map = encoded_format(TensorType(f64, [DYNAMIC] * encoding.data.rank, encoding)).map
    forward = "dim_to_lvl" in str(attribute(op, "direction"))
    return (layout.to_levels if forward else layout.to_dimensions)(map, coordinates)


@handles("sparse_tensor.has_runtime_library", traceable=True)
def _has_runtime_library(m: Machine, op: Operation) -> Value:
    return m.convert(False, op.result_types[0])
