"""The functions of the `sparsum` namespace that make tensors and compute with them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparsum import files
from sparsum.array import arithmetic, conversions, dispatch, operations, scipy_arrays
from sparsum.array.tensor import Result, Tensor, data_of, deliver, wrap
from sparsum.errors import FormatError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.storage import Storage
from sparsum.scalar.dtypes import element_type


def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    format: FormatLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor from a NumPy array, nested lists, a SciPy sparse array or another tensor.

    It keeps the source's format unless one is given. A SciPy source is copied unless `copy` is
    false, which is a promise to leave its buffers alone. A dense array is not copied unless
    `copy` is true.
    """
    wanted = None if dtype is None else element_type(dtype)
    format = _optional(format)
    if scipy_arrays.is_scipy(obj):
        return wrap(scipy_arrays.from_scipy(obj, wanted, format, copy is not False), format)
    if isinstance(obj, Tensor):
        tensor = obj
    else:
        format = format or _optional(os.environ.get("SPARSUM_DEFAULT_FORMAT") or None)
        tensor = Tensor(conversions.dense_array(obj, wanted))
    format = format or tensor.format
    source = data_of(tensor)
    data = conversions.convert(source, format, tensor.dtype if wanted is None else wanted)
    return wrap(data, format).copy() if copy and data is source else wrap(data, format)


def from_coords(
    coords: ArrayLike, values: ArrayLike, shape: Sequence[int], *, format: FormatLike | None = None
) -> Tensor:
    """A tensor from coordinates of shape `(ndim, n)`, in any order. Duplicates add."""
    shape, values = conversions.checked_shape(shape), conversions.dense_array(values)
    if not np.iterable(coords):
        raise ShapeError(f"coords must have one row for each dimension, not {coords!r}")
    rows = [conversions.integers(row, "coordinates") for row in coords]
    if len(rows) != len(shape) or any(row.ndim != 1 for row in rows):
        raise ShapeError(f"coords must have shape ({len(shape)}, n), one row for each dimension")
    if not values.ndim:
        values = np.broadcast_to(values, rows[0].shape if rows else (1,))
    format = _optional(format) or operations.default_format(shape, values.size)
    return wrap(conversions.from_entries(rows, values, shape, format), format)


def from_buffers(
    format: FormatLike, shape: Sequence[int], buffers: Mapping[str, ArrayLike] | Sequence[ArrayLike]
) -> Tensor:
    """The inverse of `Tensor.buffers`, which may also be given as a sequence in that order.

    The buffers are copied and checked. Entries out of order are sorted, and duplicates add.
    """
    shape = conversions.checked_shape(shape)
    format = Format(format).for_rank(len(shape))
    names = [*format.arrays(), "values"]
    if not isinstance(buffers, Mapping):
        buffers = dict(zip(names, buffers, strict=True)) if len(buffers) == len(names) else {}
    if set(buffers) != set(names):
        raise FormatError(f"{format} needs exactly these buffers: {', '.join(names)}")
    arrays = [conversions.integers(buffers[name], name) for name in names[:-1]]
    values = conversions.dense_array(buffers["values"])
    if any(array.ndim != 1 for array in (*arrays, values)):
        raise FormatError("invalid buffers: each must have one dimension")
    if not format.is_dense:
        return Tensor(conversions.from_arrays(format, shape, arrays, values, copy=True))
    if values.size != math.prod(shape):
        raise FormatError(f"invalid buffers: {values.size} values cannot fill shape {shape}")
    by_level = values.copy().reshape([shape[dimension] for dimension in format.order])
    return Tensor(by_level.transpose(np.argsort(format.order).tolist()), format)


def einsum(
    subscripts: str, *operands: Any, format: FormatLike | None = None, out: Any = None
) -> Result:
    """As `numpy.einsum`, on tensors, NumPy arrays and SciPy sparse arrays, in one fused kernel."""
    _check_subscripts(subscripts)
    format = out.format if format is None and isinstance(out, Tensor) else _optional(format)
    result = arithmetic.einsum(subscripts, [data_of(operand) for operand in operands], format)
    return deliver(result, operands, out, format)


def source(
    subscripts: str, *operands: Any, format: FormatLike | None = None, stage: str = "loops"
) -> str:
    """What an `einsum` compiles to, as text.

    `stage` is one of `graph`, `nest`, `loops`, `vector`, `llvm` and `asm`.
    """
    _check_subscripts(subscripts)
    data = [data_of(operand) for operand in operands]
    request = operations.einsum(data, subscripts, _optional(format))
    return dispatch.program(request, data).source(stage)


def sum(
    x: Any,
    /,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
) -> Result:
    """As `numpy.sum`."""
    return deliver(data_of(Tensor(data_of(x)).sum(axis, dtype, keepdims=keepdims)), (x,), None)


def load(
    path: str | os.PathLike[str],
    *,
    format: FormatLike | None = None,
    shape: Sequence[int] | None = None,
) -> Tensor:
    """Reads a Matrix Market (`.mtx`) or FROSTT (`.tns`) file, which may be gzipped."""
    format = _optional(format)
    content = files.read(path, None if shape is None else conversions.checked_shape(shape))
    if isinstance(content, files.Entries):
        return from_coords(*content, format=format)
    return asarray(content, format=format or "dense")


def save(path: str | os.PathLike[str], tensor: Any) -> None:
    """Writes a file of the kind that its extension names. A failure leaves an old file intact."""
    files.check_extension(path)
    data = data_of(tensor)
    if isinstance(data, Storage):
        coordinates, values = conversions.entries_of(data)
        files.write(path, files.Entries(np.stack(coordinates), values, data.shape))
    else:
        files.write(path, data)


def _optional(format: FormatLike | None) -> Format | None:
    return None if format is None else as_format(format)


def _check_subscripts(subscripts: object) -> None:
    if not isinstance(subscripts, str):
        raise UnsupportedTypeError("the first argument must be subscripts, such as 'ij,j->i'")
