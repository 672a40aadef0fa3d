"""A tensor's buffers as users see them, out and in."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sparsum.eager import conversions, devices, importing, operations, values
from sparsum.eager.operands import Content, element_of
from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array

Buffers = Mapping[str, ArrayLike] | Sequence[ArrayLike]

# Packed codes carry their element type in the metadata of their dtype, under this key.
_ELEMENT = "sparsum_element"


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def export(content: Content, format: Format) -> dict[str, Array]:
    element = element_of(content)
    data = conversions.convert(content, format, element)
    if data.device != "cpu":
        return devices.buffers(data, format)
    if not isinstance(data, Storage):
        return {"values": read_only(data.transpose(format.order).ravel())}
    if data.type.format != format:  # Dense codes are packed in an order of their own.
        by_level = conversions.dense(data, compute_type(element)).transpose(format.order)
        return export(values.recode(by_level, element), operations.DENSE.for_rank(data.ndim))
    for array in (*data.arrays, data.values):
        array.flags.writeable = False  # Or else a view of it could be made writeable.
    buffers = {name: array.view() for name, array in zip(format.arrays(), data.arrays, strict=True)}
    packed = np.dtype(data.values.dtype, metadata={_ELEMENT: element})
    return buffers | {
        "values": data.values.view(data.dtype if values.fits_an_array(element) else packed)
    }


def build(
    format: Format, shape: tuple[int, ...], buffers: Buffers, element: Element | None
) -> Result:
    names = [*format.arrays(), "values"]
    if not isinstance(buffers, Mapping):
        fits = isinstance(buffers, Sequence) and len(buffers) == len(names)
        buffers = dict(zip(names, buffers, strict=True)) if fits else {}
    if set(buffers) != set(names):
        raise FormatError(f"{format} needs exactly these buffers: {', '.join(names)}")
    arrays = [importing.integers(buffers[name], name) for name in names[:-1]]
    given = importing.dense_array(buffers["values"])
    if any(array.ndim != 1 for array in (*arrays, given)):
        raise FormatError("invalid buffers: each must have one dimension")
    if element is None:
        notes: Mapping[str, ElementType] = given.dtype.metadata or {}
        element = notes.get(_ELEMENT) or as_element(given.dtype)
    plain, spare = _unpacked(given, element)
    if not format.is_dense:
        return values.recode(
            importing.from_arrays(format, shape, arrays, plain, True, spare), element
        )
    if not 0 <= plain.size - math.prod(shape) <= spare:
        raise FormatError(f"invalid buffers: {plain.size} values cannot fill shape {shape}")
    by_level = plain[: math.prod(shape)].copy().reshape(format.sizes(shape))
    return conversions.convert(
        by_level.transpose(np.argsort(format.order).tolist()), format, element
    )


def _unpacked(given: Array, element: Element) -> tuple[Array, int]:
    """The values to compute with, and how many of them may be only the end of the last word."""
    if not isinstance(element, ElementType) or values.fits_an_array(element):
        return values.rounded(given, element), 0
    if given.dtype != element.unit:
        raise FormatError(f"invalid buffers: codes of {element} are packed in {element.unit}")
    bits = 8 * given.itemsize
    count = max(given.size - element.words(0), 0) * bits // element.bits
    return values.decode(np.ascontiguousarray(given), element, count), (bits - 1) // element.bits
