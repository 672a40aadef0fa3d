"""Brings data in from outside, and converts it between formats and element types."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsum.array import dispatch, operations
from sparsum.compiler import executable
from sparsum.errors import FormatError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Data, Storage, readable
from sparsum.formats.types import Arrangement, SparseType, list_type
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INT32, INT64, Array, DType
from sparsum.schedule.nest import Validate

MAX_RANK = 64


def dense_array(obj: Any, dtype: DType | None = None) -> Array:
    """`obj` as an array that kernels can read, copied only if its layout rules that out."""
    if isinstance(obj, np.ma.MaskedArray):
        raise UnsupportedTypeError("a masked array would lose its mask: call filled() first")
    try:
        return readable(np.asarray(obj, dtype))
    except ValueError as error:
        raise ShapeError(str(error)) from None


def checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise UnsupportedTypeError(f"a shape is a sequence of integers, not {shape!r}") from None
    if len(sizes) > MAX_RANK or not all(0 <= size < 2**63 for size in sizes):
        raise ShapeError(
            f"a shape has at most {MAX_RANK} sizes, each from 0 to 2^63 - 1, not {sizes}"
        )
    return sizes


def convert(data: Data, format: Format, dtype: DType) -> Data:
    """`data` in this format and element type, which is `data` itself if it already is."""
    format = format.for_rank(data.ndim)
    if not isinstance(data, Storage):
        data = cast(data, dtype)
        return (
            data if format.is_dense else dispatch.run(operations.copy, [data], format, dtype, True)
        )
    same = format == data.type.format
    if same and dtype == data.dtype:
        return data
    if same:
        return Storage(
            replace(data.type, dtype=dtype),
            data.shape,
            data.arrays,
            cast(data.values, dtype),
            data.counts,
        )
    drop_zeros = data.type.format.levels[-1].full and not format.is_dense
    return dispatch.run(operations.copy, [data], format, dtype, drop_zeros)


def dense(data: Data, dtype: DType) -> Array:
    array = convert(data, operations.DENSE, dtype)
    assert not isinstance(array, Storage)
    return array


def cast(array: Array, dtype: DType, copy: bool = False) -> Array:
    if copy or dtype != array.dtype:
        memory.ensure_room(array.size * dtype.itemsize, f"a copy as {dtype}")
    return array.astype(dtype, copy=copy)


def from_entries(
    coordinates: Sequence[Array], values: Array, shape: tuple[int, ...], format: Format
) -> Data:
    """The tensor with these entries, which may be in any order. Nothing is kept of the arrays."""
    for axis, (row, size) in enumerate(zip(coordinates, shape, strict=True)):
        if row.shape != values.shape:
            raise ShapeError(
                f"there are {row.size} coordinates, but values of shape {values.shape}"
            )
        # Negative coordinates are huge when read as unsigned, so one pass finds both faults.
        limit = min(size, 1 << (8 * row.itemsize - (row.dtype.kind == "i")))
        if row.size and int(row.view(f"u{row.itemsize}").max()) >= limit:
            outside = row.min() if row.min() < 0 else row.max()
            raise ShapeError(f"coordinate {outside} is outside axis {axis}, of size {size}")
    format = format.for_rank(len(shape))
    if not shape:
        return np.asarray(values.sum(dtype=values.dtype))
    if format.is_dense:
        return convert(
            from_entries(coordinates, values, shape, Format("coo")), format, values.dtype
        )
    width = INT32 if all(row.dtype == INT32 for row in coordinates) else INT64
    rows = [np.ascontiguousarray(coordinates[axis], width).view() for axis in format.order]
    type, count = list_type(values.dtype, width, format.order), len(values)
    arrays = [np.array([0, count], INT64), *rows]
    listed = Storage(type, shape, arrays, np.ascontiguousarray(values).view(), [count] * len(shape))
    return dispatch.run(operations.copy, [listed], format, values.dtype, False)


def from_arrays(
    format: Format, shape: tuple[int, ...], arrays: Sequence[Array], values: Array, copy: bool
) -> Data:
    """The tensor with these buffers, checked and put in order. Without `copy`, borrows them."""
    type = SparseType.fitting(format, values.dtype, shape, len(values))
    given = dict(zip(type.arrays(), arrays, strict=True))
    type = _with_widths_of(type, given, copy)
    # The copy comes first: what is checked must be what is kept.
    narrowed = [
        _index_array(name, given[name], dtype, copy) for name, dtype in type.arrays().items()
    ]
    values = cast(values, values.dtype, copy or not values.flags.c_contiguous).view()
    unchecked = Storage(type, shape, narrowed, values, [0] * len(shape))
    *counts, canonical = executable(Validate(type))(unchecked.arguments, "validation")[0].tolist()
    if canonical:
        return Storage(type, shape, narrowed, values, counts)
    unsorted = Storage(replace(type, arrangement=Arrangement.ANY), shape, narrowed, values, counts)
    return dispatch.run(operations.copy, [unsorted], format, type.dtype, False)


def _with_widths_of(type: SparseType, given: Mapping[str, Array], copy: bool) -> SparseType:
    """Borrowed 64-bit arrays keep their width, since narrowing them would be a copy."""
    if copy or any(array.dtype != INT64 for array in given.values()):
        return type
    return replace(type, positions=INT64, coordinates=INT64)


def _index_array(name: str, array: Array, dtype: DType, copy: bool) -> Array:
    if array.size and not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise FormatError(
                    f"invalid buffers: {name} holds {extreme}, which does not fit {dtype}"
                )
    return cast(array, dtype, copy or not array.flags.c_contiguous).view()


def integers(obj: Any, name: str) -> Array:
    array = dense_array(obj)
    if array.dtype.kind in "iu":
        return array
    if array.size:
        raise UnsupportedTypeError(f"{name} must be integers, not {array.dtype}")
    return array.astype(INT64)


def entries_of(storage: Storage) -> tuple[tuple[Array, ...], Array]:
    """The coordinates, by dimension, and the values of the entries, in lexicographic order."""
    listed = dispatch.run(operations.copy, [storage], Format("coo"), storage.dtype, False)
    assert isinstance(listed, Storage)
    return listed.arrays[1:], listed.values
