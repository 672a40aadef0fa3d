"""Arithmetic on the data inside tensors. Work with no sparse operand goes to NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsum.array import conversions, dispatch, operations
from sparsum.array.operations import DENSE, Request
from sparsum.errors import ScalarOverflowError
from sparsum.formats.format import Format
from sparsum.formats.storage import Data, Storage
from sparsum.runtime import memory
from sparsum.scalar.dtypes import Array, DType, element_type
from sparsum.scalar.operators import Operator


def einsum(text: str, operands: Sequence[Data], format: Format | None) -> Data:
    if _any_sparse(operands):
        return dispatch.run(operations.einsum, operands, text, format)
    request = operations.einsum(operands, text, DENSE)
    # NumPy would otherwise sum an operand alone in its own type before it promotes.
    promoted = [conversions.dense(o, request.definition.value.dtype) for o in operands]
    result = _with_numpy(request, lambda: np.einsum(text, *promoted, optimize=len(operands) > 1))
    # A plain transpose or diagonal comes back as a view.
    result = result.copy() if any(np.may_share_memory(result, o) for o in promoted) else result
    return conversions.convert(result, format or DENSE, result.dtype)


def matmul(left: Data, right: Data) -> Data:
    if isinstance(left, Storage) or isinstance(right, Storage):
        return dispatch.run(operations.matmul, (left, right))
    return _with_numpy(operations.matmul((left, right)), lambda: left @ right)


def total(data: Data, axes: tuple[int, ...], dtype: DTypeLike | None, keepdims: bool) -> Data:
    dtype = _sum_type(data.dtype) if dtype is None else element_type(dtype)
    if not isinstance(data, Storage):
        return np.asarray(data.sum(axes, dtype, keepdims=keepdims))
    return dispatch.run(operations.total, (data,), axes, dtype, keepdims)


def elementwise(op: Operator, operands: Sequence[Data | complex]) -> Data:
    """Python numbers among the operands are weakly typed, as in NumPy."""
    dtype = op.result_type(*(getattr(o, "dtype", type(o)) for o in operands))
    data = [o if isinstance(o, Storage | np.ndarray) else _scalar(o, dtype) for o in operands]
    if not _any_sparse(data):
        return _with_numpy(operations.elementwise(data, op), lambda: getattr(np, op.name)(*data))
    scalars = [o for o in data if isinstance(o, np.ndarray) and not o.ndim]
    if op.zero_absorbs and not all(map(np.isfinite, scalars)):
        # A scalar is all fill, so it is not absorbed: zero times inf is NaN everywhere.
        return elementwise(op, [conversions.dense(o, o.dtype) for o in data])
    return dispatch.run(operations.elementwise, data, op)


def _any_sparse(operands: Sequence[Data]) -> bool:
    return Storage in map(type, operands)


def _scalar(value: Any, dtype: DType) -> Array:
    try:
        return np.asarray(value, dtype)
    except OverflowError as error:
        raise ScalarOverflowError(str(error)) from None


@cache
def _sum_type(dtype: DType) -> DType:
    return element_type(np.zeros(0, dtype).sum().dtype)


def _with_numpy(request: Request, compute: Callable[[], Any]) -> Array:
    """`request` has checked the shapes, and tells the size of the result."""
    size = math.prod(request.extents[index] for index in request.definition.indices)
    memory.ensure_room(size * request.definition.value.dtype.itemsize, request.purpose)
    return np.asarray(compute())
