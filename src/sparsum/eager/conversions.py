"""Converts tensors between formats and element types."""

import math

import numpy as np

from sparsum.eager import dispatch, operations, values
from sparsum.eager.operands import Broadcast, Content, base_of, element_of, is_on_gpu, is_sparse
from sparsum.elements.element import Element
from sparsum.errors import OutOfMemoryError
from sparsum.formats.format import Format, as_format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array, DType


def format_of(content: Content) -> Format:
    """For a broadcast tensor, the format that it would have if it were stored."""
    if isinstance(content, Storage):
        return content.type.format
    if isinstance(content, Broadcast) and isinstance(content.base, Storage) and is_sparse(content):
        entries = content.base.counts[-1] * content.repeats
        return operations.default_format(content.shape, entries).for_rank(content.ndim)
    return operations.DENSE.for_rank(content.ndim)


def convert(content: Content, format: Format, element: Element) -> Result:
    """`content` stored in this format and element type, which is itself if it already is."""
    format = format.for_rank(content.ndim)
    if isinstance(content, Broadcast):
        if format.is_dense and not is_sparse(content) and not is_on_gpu(content):
            return convert(values.cast(view(content), content.dtype, copy=True), format, element)
    elif format == format_of(content) or (format.is_dense and not is_sparse(content)):
        return values.recode(content, element)
    base = base_of(content)
    # To write a broadcast tensor out in its own format must leave its entries as they are.
    changes = not format.is_dense and format != format_of(content)
    drop_zeros = changes and (not isinstance(base, Storage) or base.type.format.pads)
    if drop_zeros and values.holds_zero(element):
        content = astype(content, element)  # What the cast turns into zero is dropped too.
    copied = dispatch.run(operations.copy, [content], format, drop_zeros)
    if isinstance(copied, np.ndarray):
        values.require_zero(copied, element, format)
    return values.recode(copied, element)


def astype(content: Content, element: Element) -> Content:
    """`content` in another element type. A broadcast tensor stays one."""
    if not isinstance(content, Broadcast):
        return convert(content, format_of(content), element)
    if values.same_element(element_of(content), element):
        return content
    base = _written_out(content.base) if isinstance(content.base, Steps) else content.base
    return Broadcast(convert(base, format_of(base), element), content.shape, content.axes)


def dense(content: Content, dtype: DType) -> Array:
    """The elements as an array, which may be `content` itself or a read-only view."""
    if isinstance(content, Broadcast) and not is_sparse(content) and not is_on_gpu(content):
        content = view(content)
    if not isinstance(content, np.ndarray):
        content = dispatch.run(operations.copy, [content], operations.DENSE, False)
    assert not isinstance(content, Storage)
    return values.cast(content, dtype)


def unrepeated(content: Broadcast) -> Array:
    """The elements of a dense broadcast tensor, with one along each axis on which they repeat."""
    base = content.base
    return content.aligned(
        _written_out(base) if isinstance(base, Steps) else dense(base, base.dtype)
    )


def _written_out(steps: Steps) -> Array:
    memory.ensure_room(steps.shape[0] * 8, "a range")
    return steps.to_numpy()


def view(content: Broadcast) -> Array:
    elements = unrepeated(content)
    try:
        return np.broadcast_to(elements, content.shape)
    except ValueError:
        raise OutOfMemoryError(f"an array of shape {content.shape} needs over 2^63 bytes") from None


def with_every_entry(content: Content, format: Format) -> Result:
    """As `convert`, but in the type that it computes in, and with no zero dropped."""
    return dispatch.run(operations.copy, [content], format, False)


def entries_of(content: Content) -> tuple[tuple[Array, ...], Array]:
    """The coordinates, by dimension, and the values of the entries, in lexicographic order."""
    listed = with_every_entry(content, as_format("coo"))
    assert isinstance(listed, Storage)
    return listed.arrays[1:], listed.values


def count_entries(content: Content) -> int:
    if isinstance(content, Broadcast) and isinstance(content.base, Storage):
        return count_entries(content.base) * content.repeats
    if not isinstance(content, Storage):
        return math.prod(content.shape)
    if content.type.format.is_compact:
        return content.counts[-1]
    count = dispatch.run(operations.count_entries, [content])
    assert not isinstance(count, Storage)
    return int(count)
