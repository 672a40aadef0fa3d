"""The operations of sparse_tensor that make, convert and take apart whole tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType, f64
from xdsl.ir import Attribute, Operation, SSAValue

from sparsum import files
from sparsum.eager import conversions, dispatch, importing, operations, values
from sparsum.eager.buffers import read_only
from sparsum.eager.entries import Entries, joined, reshaped
from sparsum.errors import ArgumentError, FileError, FormatError, ShapeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.lazy import indexing, tape
from sparsum.lazy.base import Leaf
from sparsum.mlir import levels, types
from sparsum.mlir.run import entries, host, layout, shapes
from sparsum.mlir.run.attributes import (
    DYNAMIC,
    admits,
    attribute,
    dtype_of,
    element_of,
    format_of,
    is_tensor,
    setting,
    shape_of,
)
from sparsum.mlir.run.drafts import copy
from sparsum.mlir.run.machine import Machine, Value, Values, handles
from sparsum.mlir.syntax import remark_at
from sparsum.mlir.syntax.elements import SparseElements
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INDEX, Array


def encoded_format(type: Attribute) -> Format:
    if (format := format_of(type)) is None:
        raise ArgumentError(f"{type} has no sparse encoding")
    return format


def is_stored_as(tensor: object, format: Format) -> bool:
    """Indices that are narrower than the format's will do, since no operation shows their width."""
    if not isinstance(tensor, Storage):
        return False
    type = tensor.type
    widths = (type.positions, format.pos_width), (type.coordinates, format.crd_width)
    alike = (type.format.levels, type.format.map) == (format.levels, format.map)
    return alike and all(8 * dtype.itemsize <= (bits or 64) for dtype, bits in widths)


def as_type(tensor: Result, old: Attribute | None, new: Attribute) -> Result:
    """Converts a tensor of the type `old`. Zeros are dropped only if that has no encoding."""
    format, element = format_of(new), element_of(new)
    if format is None or format.is_dense:
        return conversions.dense(tensor, dtype_of(new))
    if not is_stored_as(tensor, format):
        drop_zeros = old is None or format_of(old) is None
        tensor = dispatch.run(operations.copy, [tensor], format, drop_zeros)
    return values.recode(tensor, element)


def from_entries(given: Entries, type: Attribute) -> Result:
    format = format_of(type)
    if format is None or format.is_dense:
        dense = copy(np.broadcast_to(np.zeros((), dtype_of(type)), given.shape))
        np.add.at(dense, tuple(given.coordinates), given.values.astype(dense.dtype))
        return dense
    return entries.build(given, format, element_of(type))


# Constants


def listing_of(value: SSAValue) -> Operation | None:
    """The operation that defines `value` as a `sparse<>` constant, if one does."""
    if not isinstance(op := value.owner, Operation) or op.name != "arith.constant":
        return None
    return op if isinstance(attribute(op, "value"), SparseElements) else None


def listed(constant: Operation, order: Sequence[int]) -> tuple[Array, Array]:
    """The coordinates, by dimension, and the values, sorted by the dimensions in `order`."""
    coordinates, given = types.entries_of(attribute(constant, "value"))
    ranks = np.lexsort(coordinates[list(order[::-1])]) if order else slice(None)
    return coordinates[:, ranks], given[ranks]


def _from_listing(constant: Operation, type: Attribute) -> Result:
    format = format_of(type)
    coordinates, given = listed(constant, format.order if format else ())
    return from_entries(Entries([*coordinates], given, shape_of(constant.result_types[0])), type)


def constant(op: Operation) -> Result:
    (result,) = op.results
    if listing_of(result) is None:
        return as_type(read_only(types.array_of(attribute(op, "value"))), None, result.type)
    if format_of(result.type) is not None:
        return _from_listing(op, result.type)
    if all(_reads_only_entries(use.operation, use.index) for use in result.uses):
        # It may be far too large to write out, and only its shape will be read.
        return Listing(shape_of(result.type))  # type: ignore[return-value]
    return read_only(types.array_of(attribute(op, "value")))


class Listing(NamedTuple):
    shape: tuple[int, ...]


def _reads_only_entries(op: Operation, operand: int) -> bool:
    return op.name in ("sparse_tensor.convert", "sparse_tensor.foreach") and operand == 0


# Conversions


@handles("sparse_tensor.convert", "sparse_tensor.reorder_coo", "sparse_tensor.load")
def _convert(m: Machine, op: Operation, tensor: Result) -> Result:
    """Storage is always in order, whatever its levels allow."""
    (old,), (new,) = op.operand_types, op.result_types
    if (source := listing_of(op.operands[0])) is not None:
        return _from_listing(source, new)
    return tape.call(lambda tensor: as_type(tensor, old, new), tensor)


def placed(
    parts: Sequence[Result],
    corners: Sequence[Sequence[int]],
    shape: tuple[int, ...],
    type: Attribute,
    keep_zeros: bool,
) -> Result:
    """A tensor with the entries of each part, moved to its corner."""
    order = encoded_format(type).order if format_of(type) else range(len(shape))
    lists = [entries.of(part, order, keep_zeros) for part in parts]
    return from_entries(joined(lists, corners, importing.checked_shape(shape)), type)


def in_shape(tensor: Storage, shape: tuple[int, ...], type: Attribute) -> Result:
    if format_of(type) is None:
        return conversions.dense(tensor, tensor.dtype).reshape(shape)
    return from_entries(reshaped(Entries.of(tensor), shape), type)


class Slice(Storage):
    """A copy of part of a tensor, with the offset and the step of each dimension."""

    origin: Sequence[tuple[int, int]]


def sliced(tensor: Result, picks: Sequence[Any], old: Attribute, new: Attribute) -> Result:
    key = tuple(host.as_slice(*pick) if isinstance(pick, tuple) else int(pick) for pick in picks)
    if not isinstance(tensor, Storage):
        part = as_type(copy(tensor[(*key, ...)]), old, new)
    else:
        format = format_of(new) or operations.DENSE
        content = indexing.subscript(Leaf(tensor), key).compute(format)
        part = conversions.convert(content, format, element_of(new))
    if isinstance(part, Storage):
        part = Slice(part.type, part.shape, part.arrays, part.values, part.counts)
        before = getattr(tensor, "origin", [(0, 1)] * tensor.ndim)
        kept = (pair for pair in zip(picks, before, strict=True) if isinstance(pair[0], tuple))
        part.origin = [(start + p[0] * step, p[2] * step) for p, (start, step) in kept]
    return part


def patched(tensor: Result, part: Result, picks: Sequence[Any], type: Attribute) -> Result:
    """`tensor` with the entries of `part` in place of all its own in a slice."""
    rows, listed, shape = Entries.of(tensor)
    if part.ndim:
        own, given, _ = entries.of(part, range(part.ndim), keep_zeros=isinstance(part, Storage))
    else:
        own, given = [], part[part != 0]  # type: ignore[index]
    rest, outside, moved = iter(own), np.zeros(len(listed), bool), []
    for row, pick in zip(rows, picks, strict=True):
        offset, size, step = map(np.int64, pick if isinstance(pick, tuple) else (pick, 1, 1))
        number, between = np.divmod(row.astype(INDEX) - offset, step or 1)
        outside |= (between != 0) | (number < 0) | (number >= size)
        within = (
            next(rest).astype(INDEX) if isinstance(pick, tuple) else np.zeros_like(given, INDEX)
        )
        moved.append(offset + step * within)
    pairs = zip([*rows, listed], [*moved, given], strict=True)
    *coordinates, listed = (np.append(old[outside].astype(new.dtype), new) for old, new in pairs)
    return from_entries(Entries(coordinates, listed, shape), type)


@handles("sparse_tensor.slice.offset", "sparse_tensor.slice.stride", traceable=True)
def _slice_part(m: Machine, op: Operation, tensor: Value) -> Value:
    def part(tensor: Result) -> np.int64:
        if not isinstance(tensor, Slice):
            raise ArgumentError("only a sparse slice made by tensor.extract_slice knows its place")
        return np.int64(tensor.origin[setting(op, "dim")][op.name.endswith("stride")])

    return m.derive(tensor, part)


@handles("sparse_tensor.reinterpret_map")
def _reinterpret(m: Machine, op: Operation, tensor: Result) -> Result:
    old, new = map(encoded_format, (*op.operand_types, *op.result_types))
    sizes = old.sizes(tensor.shape)
    last = layout.to_dimensions(new.map, [size - 1 for size in sizes])
    shape = tuple(max(index + 1, 0) for index in last)
    if new.sizes(shape) != sizes or not admits(op.result_types[0], shape):
        raise ShapeError(f"levels of the sizes {tuple(sizes)} do not fit {op.result_types[0]}")
    if isinstance(tensor, Storage) and not new.is_dense:
        type = replace(tensor.type, format=new)
        return Storage(type, shape, tensor.arrays, tensor.values, tensor.counts)
    arrays = [field.array for field in layout.fields(tensor, old)]
    return layout.assemble(new, element_of(op.result_types[0]), shape, arrays)


# Buffers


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
    filled, lengths = [], []
    for field, out, type in zip(
        layout.fields(tensor, format), outs, op.result_types[len(outs) :], strict=True
    ):
        *batches, length = field.array.shape
        if out.shape[: len(batches)] != tuple(batches) or out.size < field.array.size:
            raise ShapeError(f"a buffer of shape {out.shape} cannot hold {length} {field.name}")
        largest = field.array.max(initial=0) if field.name != "values" else 0
        if int(largest) >> 8 * out.itemsize:
            raise FormatError(f"{largest}, among the {field.name}, does not fit its buffer's type")
        filled.append(buffer := copy(out))
        if length:
            buffer.reshape(*batches, -1)[..., :length] = field.array
        count = m.convert(length, type)
        lengths.append(np.asarray(count) if is_tensor(type) else count)
    return [*filled, *lengths]


_QUERIES = {name: name for name in ("positions", "coordinates", "values")} | {
    "coordinates_buffer": "buffer"
}


@handles(*(f"sparse_tensor.{name}" for name in _QUERIES), traceable=True)
def _buffer(m: Machine, op: Operation, tensor: Value) -> Value:
    format, name = m.program.note(encoded_format, op.operand_types[0]), _QUERIES[op.name[14:]]
    options = format, setting(op, "level", len(format.levels)), name, dtype_of(op.result_types[0])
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


# Files


def _path(pointer: object) -> str:
    if not isinstance(pointer, str):
        raise ArgumentError("the pointer must be a file's name, as getTensorFilename gives")
    return pointer


@handles("sparse_tensor.new")
def _new(m: Machine, op: Operation, source: object) -> Result:
    (type,), path = op.result_types, _path(source)
    content, symmetry = files.read_as_listed(path)
    if not admits(type, content.shape):
        raise FileError(f"{path} has the shape {content.shape}, which does not fit {type}")
    given = content.values if isinstance(content, files.Entries) else content
    if given.dtype.kind == "c" != dtype_of(type).kind:
        raise FileError(f"{path} holds complex numbers, which do not fit {type}")
    if not isinstance(content, files.Entries):
        return as_type(content, None, type)
    if symmetry != "general":
        remark_at(op, f"{path} is {symmetry}, and as in MLIR only the half that it lists is read")
    return from_entries(Entries([*content.coords], given, content.shape), type)


@handles("sparse_tensor.out")
def _out(m: Machine, op: Operation, tensor: Result, target: object) -> None:
    coordinates, listed = conversions.entries_of(tensor)
    files.write(_path(target), files.Entries(np.stack(coordinates), listed, tensor.shape))
