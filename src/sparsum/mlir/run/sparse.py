"""The operations of sparse_tensor that make and convert whole tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from sparsum.eager import conversions, dispatch, importing, operations, values
from sparsum.eager.buffers import read_only
from sparsum.eager.entries import Entries, joined, reshaped
from sparsum.errors import ArgumentError, ShapeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.lazy import tape
from sparsum.mlir import types
from sparsum.mlir.run import entries, layout
from sparsum.mlir.run.attributes import (
    admits,
    attribute,
    element_of,
    format_of,
    shape_of,
    stored_dtype,
)
from sparsum.mlir.run.drafts import copy
from sparsum.mlir.run.machine import Machine, handles
from sparsum.mlir.syntax.declare import constant_of
from sparsum.mlir.syntax.elements import SparseElements
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array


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
        return conversions.dense(tensor, stored_dtype(new))
    if not is_stored_as(tensor, format):
        drop_zeros = old is None or format_of(old) is None
        tensor = dispatch.run(operations.copy, [tensor], format, drop_zeros)
    return values.recode(tensor, element)


def from_entries(given: Entries, type: Attribute) -> Result:
    format = format_of(type)
    if format is None or format.is_dense:
        dense = copy(np.broadcast_to(np.zeros((), stored_dtype(type)), given.shape))
        np.add.at(dense, tuple(given.coordinates), given.values.astype(dense.dtype))
        return dense
    return entries.build(given, format, element_of(type))


# Constants


def listing_of(value: SSAValue) -> Operation | None:
    """The operation that defines `value` as a `sparse<>` constant, if one does."""
    op = value.owner
    return (
        op if isinstance(op, Operation) and isinstance(constant_of(value), SparseElements) else None
    )


def listed(constant: Operation, order: Sequence[int]) -> tuple[Array, Array]:
    """The coordinates, by dimension, and the values, sorted by the dimensions in `order`."""
    coordinates, given = types.entries_of(attribute(constant, "value"))
    ranks = np.lexsort(coordinates[list(order[::-1])]) if order else slice(None)
    return coordinates[:, ranks], given[ranks]


def _from_listing(constant: Operation, type: Attribute) -> Result:
    format = format_of(type)
    coordinates, given = listed(constant, format.order if format else ())
    return from_entries(Entries([*coordinates], given, shape_of(constant.result_types[0])), type)


class _ShapeOnly(NamedTuple):
    """Stands for a constant whose readers go to its text, since it may be too large to store."""

    shape: tuple[int, ...]


def constant(op: Operation) -> Result | _ShapeOnly:
    (result,) = op.results
    if listing_of(result) is not None:
        if format_of(result.type) is not None:
            return _from_listing(op, result.type)
        if all(_reads_only_entries(use.operation, use.index) for use in result.uses):
            return _ShapeOnly(shape_of(result.type))
    return as_type(read_only(types.array_of(attribute(op, "value"))), None, result.type)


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
