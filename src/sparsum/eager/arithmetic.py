"""Arithmetic on the contents of tensors. Work on nothing but arrays goes to NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsum.eager import blas, conversions, dispatch, operations, subscripts, values
from sparsum.eager.operands import Broadcast, Content, broadcast, is_on_gpu, is_sparse
from sparsum.eager.operations import DENSE, Request
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import AxisError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.runtime import memory
from sparsum.runtime.calls import Runner
from sparsum.scalar.dtypes import Array, DType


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
    if type(left) is not Storage and is_on_gpu(left) and not (is_sparse(left) or is_sparse(right)):
        request = operations.matmul((left, right))
        if product := blas.contraction(request.definition, (left, right), request.extents):
            return product(left, right)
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
    return (
        conversions.convert(result, format, element) if format else values.recode(result, element)
    )


@cache
def total_along(axis: int) -> Runner:
    """`total` of stored levels with no options, for the cost of a product with a vector."""

    def request(operands: Sequence[Content]) -> Request:
        rank, element = operands[0].ndim, sum_type(operands[0].dtype)
        if not -rank <= axis < rank:
            raise AxisError(f"axis {axis} is out of bounds for array of dimension {rank}")
        return operations.total(operands, (axis % rank,), element, False, None)

    return dispatch.prepared(request)


@cache
def sum_type(dtype: DType) -> Element:
    return as_element(np.zeros(0, dtype).sum().dtype)


def in_numpy(
    function: Callable[..., Any], shape: tuple[int, ...], dtype: DType, *contents: Content
) -> Content:
    """An elementwise function of dense tensors. Where they all repeat, so does the result."""
    arrays = [
        conversions.unrepeated(c) if isinstance(c, Broadcast) else conversions.dense(c, c.dtype)
        for c in contents
    ]
    size = math.prod(subscripts.broadcast([array.shape for array in arrays]).extents.values())
    memory.ensure_room(size * dtype.itemsize, "an elementwise function")
    with np.errstate(all="ignore"):
        result = np.asarray(function(*arrays))
    return result if result.shape == shape else broadcast(result, shape)


def _all_arrays(operands: Sequence[Content]) -> bool:
    return all(isinstance(operand, np.ndarray) for operand in operands)


def _with_numpy(request: Request, compute: Callable[[], Any]) -> Array:
    """`request` has checked the shapes, and tells the size of the result."""
    size = math.prod(request.extents[index] for index in request.definition.indices)
    memory.ensure_room(size * request.definition.value.dtype.itemsize, request.purpose)
    return np.asarray(compute())
