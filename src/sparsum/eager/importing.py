"""Checks what comes from outside, and builds storage from it."""

import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsum.compiler import executable
from sparsum.eager import conversions, devices, dispatch, operations, pieces, values
from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.errors import (
    ArgumentError,
    FormatError,
    ScalarOverflowError,
    ShapeError,
    SparsumError,
    UnsupportedTypeError,
)
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage, readable
from sparsum.formats.types import Arrangement, SparseType, list_type
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INT32, INT64, Array, DType
from sparsum.schedule.nest import Validate

MAX_RANK = 64


def dense_array(obj: Any, element: Element | None = None) -> Array:
    """`obj` as an array that kernels can read, copied only if it has to be.

    For an encoded `element`, the values are not yet rounded to it.
    """
    if type(obj) is not np.ndarray and devices.is_gpu_array(obj):
        return devices.borrow(obj)  # type: ignore[no-any-return]
    if "numpy.ma" in sys.modules and isinstance(obj, np.ma.MaskedArray):
        raise UnsupportedTypeError("a masked array would lose its mask: call filled() first")
    try:
        if not isinstance(element, ElementType):
            return readable(np.asarray(obj, element))
        if (array := np.asarray(obj)).dtype.kind in "OU":
            return np.array(np.frompyfunc(element.from_python, 1, 1)(array), compute_type(element))
        return readable(array)
    except SparsumError:
        raise
    except OverflowError as error:
        raise ScalarOverflowError(str(error)) from None
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    except TypeError as error:
        raise UnsupportedTypeError(str(error)) from None


def integers(obj: Any, name: str) -> Array:
    array = dense_array(obj)
    if array.dtype.kind in "iu":
        return array
    if array.size:
        raise UnsupportedTypeError(f"{name} must be integers, not {array.dtype}")
    return array.astype(INT64)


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


def from_entries(
    coordinates: Sequence[Array],
    given: Array,
    shape: tuple[int, ...],
    format: Format,
    element: Element,
) -> Result:
    """The tensor with these entries, which may be in any order. Nothing is kept of the arrays."""
    if given.ndim != 1:
        raise ShapeError(f"the values must have one dimension, not shape {given.shape}")
    for axis, (row, size) in enumerate(zip(coordinates, shape, strict=True)):
        _check_coordinates(row, len(given), axis, size)
    format, plain = format.for_rank(len(shape)), values.rounded(given, element)
    if not shape:
        return conversions.convert(np.asarray(plain.sum(dtype=plain.dtype)), format, element)
    if format.is_dense:
        listed = from_entries(coordinates, plain, shape, as_format("coo"), plain.dtype)
        return conversions.convert(listed, format, element)
    width = INT32 if all(row.dtype == INT32 for row in coordinates) else INT64
    rows = [np.ascontiguousarray(coordinates[axis], width) for axis in format.order]
    type, count = list_type(plain.dtype, width, format.order), len(plain)
    arrays = [np.array([0, count], INT64), *rows]
    unsorted = Storage(type, shape, arrays, np.ascontiguousarray(plain), [count] * len(shape))
    return values.recode(dispatch.run(operations.copy, [unsorted], format, False), element)


def _check_coordinates(row: Array, count: int, axis: int, size: int) -> None:
    if len(row) != count:
        raise ShapeError(f"there are {len(row)} coordinates, but {count} values")
    # Negative coordinates are huge when read as unsigned, so one pass finds both faults.
    limit = min(size, 1 << (8 * row.itemsize - (row.dtype.kind == "i")))
    if count and int(pieces.shortened(np.maximum, row.view(f"u{row.itemsize}")).max()) >= limit:
        outside = row.min() if row.min() < 0 else row.max()
        raise ShapeError(f"coordinate {outside} is outside axis {axis}, of size {size}")


def from_arrays(
    format: Format,
    shape: tuple[int, ...],
    arrays: Sequence[Array],
    plain: Array,
    copy: bool,
    spare: int = 0,
) -> Result:
    """The tensor with these buffers, checked and put in order. Without `copy`, borrows them.

    Up to `spare` values may be left over, as they are from the last word of packed codes.
    """
    format.check_shape(shape)
    type = SparseType.fitting(format, plain.dtype, shape, len(plain))
    given = dict(zip(type.arrays(), arrays, strict=True))
    type = _with_widths_of(type, given, copy)
    # The copy comes first: what is checked must be what is kept.
    narrowed = [
        _index_array(name, given[name], dtype, copy) for name, dtype in type.arrays().items()
    ]
    plain = values.cast(plain, plain.dtype, copy or not plain.flags.c_contiguous)
    unchecked = Storage(type, shape, narrowed, plain, [0] * len(format.levels))
    validate = executable(Validate(type), sum(map(len, narrowed)))
    *counts, canonical = validate(unchecked.arguments, "validation")[0].tolist()
    if len(plain) > counts[-1] + spare:
        raise FormatError(
            f"invalid buffers: there are {len(plain)} values, but the positions reach {counts[-1]}"
        )
    type = type if canonical else replace(type, arrangement=Arrangement.ANY)
    storage = Storage(type, shape, narrowed, plain[: counts[-1]], counts)
    if not canonical:
        return dispatch.run(operations.copy, [storage], format, False)
    storage.borrows_values = not copy
    return values.stored_once(storage) if copy else storage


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
    return values.cast(array, dtype, copy or not array.flags.c_contiguous).view()
