"""Arithmetic on the contents of tensors. Work on nothing but arrays goes to NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsum.array import conversions, dispatch, importing, operations
from sparsum.array.operands import Broadcast, Content, base_of, broadcast, is_sparse
from sparsum.array.operations import DENSE, Request
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.formats.format import Format
from sparsum.runtime import memory
from sparsum.scalar.dtypes import Array, DType
from sparsum.scalar.operators import Operator


def einsum(
    text: str, operands: Sequence[Content], format: Format | None, at_least: DType | None
) -> Content:
    if not _all_arrays(operands):
        return dispatch.run(operations.einsum, operands, text, format, at_least)
    request = operations.einsum(operands, text, DENSE, at_least)
    # NumPy would otherwise sum an operand alone in its own type before it promotes.
    promoted = [conversions.dense(o, request.definition.value.dtype) for o in operands]
    result = _with_numpy(request, lambda: np.einsum(text, *promoted, optimize=len(operands) > 1))
    # A plain transpose or diagonal comes back as a view.
    result = result.copy() if any(np.may_share_memory(result, o) for o in promoted) else result
    assert request.element is not None
    return conversions.convert(result, format or DENSE, request.element)


def matmul(left: Content, right: Content) -> Content:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return _with_numpy(operations.matmul((left, right)), lambda: left @ right)
    return dispatch.run(operations.matmul, (left, right))


def total(
    content: Content,
    axes: tuple[int, ...],
    element: Element | None,
    keepdims: bool,
    format: Format | None,
) -> Content:
    element = sum_type(content.dtype) if element is None else element
    if not isinstance(content, np.ndarray):
        return dispatch.run(operations.total, (content,), axes, element, keepdims, format)
    result = np.asarray(content.sum(axes, compute_type(element), keepdims=keepdims))
    return conversions.convert(result, format or DENSE, element)


@cache
def sum_type(dtype: DType) -> Element:
    return as_element(np.zeros(0, dtype).sum().dtype)


def elementwise(op: Operator, operands: Sequence[Content | complex]) -> Content:
    """Python numbers among the operands are weakly typed, as in NumPy."""
    dtype = op.result_type(*(getattr(o, "dtype", type(o)) for o in operands))
    contents = [
        importing.dense_array(o, dtype) if isinstance(o, int | float | complex) else o
        for o in operands
    ]
    if not any(map(is_sparse, contents)):
        return _dense_elementwise(op, contents)
    scalars = [
        base for base in map(base_of, contents) if isinstance(base, np.ndarray) and not base.ndim
    ]
    if op.zero_absorbs and not all(map(np.isfinite, scalars)):
        # A scalar is all fill, so it is not absorbed: zero times inf is NaN everywhere.
        return _dense_elementwise(op, contents)
    return dispatch.run(operations.elementwise, contents, op)


def _dense_elementwise(op: Operator, contents: Sequence[Content]) -> Content:
    """Along an axis on which every operand repeats, so does the result."""
    request = operations.elementwise(contents, op)
    arrays = [
        conversions.unrepeated(c)
        if isinstance(c, Broadcast) and not is_sparse(c)
        else conversions.dense(c, c.dtype)
        for c in contents
    ]
    result = _with_numpy(operations.elementwise(arrays, op), lambda: getattr(np, op.name)(*arrays))
    shape = tuple(request.extents[index] for index in request.definition.indices)
    return result if result.shape == shape else broadcast(result, shape)


def _all_arrays(operands: Sequence[Content]) -> bool:
    return all(isinstance(operand, np.ndarray) for operand in operands)


def _with_numpy(request: Request, compute: Callable[[], Any]) -> Array:
    """`request` has checked the shapes, and tells the size of the result."""
    size = math.prod(request.extents[index] for index in request.definition.indices)
    memory.ensure_room(size * request.definition.value.dtype.itemsize, request.purpose)
    return np.asarray(compute())
