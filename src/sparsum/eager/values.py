"""Changes how a tensor's values are stored, and leaves its structure alone."""

from importlib import import_module
from typing import Any

import numpy as np

from sparsum.compiler import executable
from sparsum.eager import pieces
from sparsum.elements.codebook import ExactCodebook
from sparsum.elements.element import Element, ElementType, compute_type, numpy_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage, pack
from sparsum.formats.types import SparseType
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array, DType
from sparsum.schedule.nest import Recode


def cast(array: Array, dtype: DType, copy: bool = False) -> Array:
    if array.device != "cpu":
        return _on_gpu().cast(array, dtype, copy)
    if array.size > pieces.LENGTH and (copy or dtype != array.dtype):
        if array.ndim == 1:
            return pieces.copied(array, dtype)
        memory.ensure_room(array.size * dtype.itemsize, f"a copy as {dtype}")
    return array.astype(dtype, copy=copy)


def copied(data: Storage) -> Storage:
    """The same tensor on new buffers."""
    uniform = data.type.uniform
    given = (*data.arrays, data.values[:1] if uniform else data.values)
    *arrays, plain = (cast(array, array.dtype, copy=True) for array in given)
    plain = np.broadcast_to(plain, len(data.values)) if uniform else plain
    return Storage(data.type, data.shape, arrays, plain, data.counts)


def _on_gpu() -> Any:
    return import_module("sparsum.gpu.values")


def same_element(a: Element, b: Element) -> bool:
    return isinstance(a, ElementType) == isinstance(b, ElementType) and a == b


def fits_an_array(element: Element) -> bool:
    """Whether NumPy stores such values just as a tensor does."""
    if not isinstance(element, ElementType):
        return True
    return element.bits == 8 * element.dtype.itemsize and same_element(
        as_element(element.dtype), element
    )


def recode(data: Result, element: Element) -> Result:
    """`data` with its values in another element type."""
    if isinstance(element, ExactCodebook) and not _holds(element, data):
        element = element.dtype
    if data.device != "cpu":
        return _on_gpu().recode(data, element, fits_an_array(element))  # type: ignore[no-any-return]
    if not isinstance(data, Storage):
        if fits_an_array(element):
            return cast(data, numpy_type(element))
        if not data.ndim:  # One value takes a whole word however it is coded.
            return rounded(data, element).astype(numpy_type(element))
        data = as_storage(cast(data, compute_type(as_element(data.dtype))))
    if same_element(data.type.element, element):
        return data
    count = data.counts[-1]
    plain = decode(data.values[:1] if data.type.uniform else data.values, data.type.element, count)
    if isinstance(element, ElementType):
        if data.type.format.pads and not data.type.format.is_dense:
            require_zero(plain, element, data.type.format)
        return data.with_values(encode(np.broadcast_to(plain, count), element), element)
    stored = cast(plain, element)
    if data.type.format.is_dense:
        by_level = np.broadcast_to(stored, count).reshape(data.type.format.sizes(data.shape))
        return by_level.transpose(np.argsort(data.type.format.order).tolist())
    if data.type.uniform:
        return data.with_values(np.broadcast_to(stored, count), element, uniform=True)
    return stored_once(data.with_values(stored, element))


def _holds(codebook: ExactCodebook, data: Result) -> bool:
    if not isinstance(data, Storage):
        return False
    if isinstance(data.type.element, ElementType):
        return data.type.element == codebook
    return data.device == "cpu" and bool(np.isin(data.values, codebook.table).all())


def decode(words: Array, element: Element, count: int) -> Array:
    if not isinstance(element, ElementType):
        return words
    return _recoded(words, element, compute_type(element), count)


def encode(plain: Array, element: ElementType) -> Array:
    dtype = compute_type(element)
    memory.ensure_room(plain.size * dtype.itemsize, f"a conversion to {element}")
    plain = element.from_numpy(plain)
    return _recoded(np.ascontiguousarray(plain), dtype, element, plain.size)


def rounded(plain: Array, element: Element) -> Array:
    """The nearest values that `element` holds, in the type that it computes in."""
    if not isinstance(element, ElementType) or isinstance(element, ExactCodebook):
        return cast(plain, numpy_type(element))
    plain = cast(plain, compute_type(as_element(plain.dtype)))
    return decode(encode(plain.ravel(), element), element, plain.size).reshape(plain.shape)


def stored_once(data: Result) -> Result:
    """`data` with a single value in place of its values, if they are all the same."""
    if type(data) is not Storage or len(values := data.values) < 2 or data.type.uniform:
        return data
    # Most tensors fail the first test, so the pass over all values is rare.
    if values[0] != values[-1] or values[0] != values[len(values) // 2]:
        return data
    bits = values.view(f"u{min(values.itemsize, 8)}").reshape(len(values), -1)
    if isinstance(data.type.element, ElementType) or not pieces.are_alike(bits):
        return data
    return data.with_values(
        np.broadcast_to(values[:1].copy(), len(values)), data.type.element, True
    )


def _recoded(words: Array, source: Element, target: Element, count: int) -> Array:
    return executable(Recode(source, target), count)(
        (pack(count), words), f"a conversion to {target}"
    )[0]


def holds_zero(element: Element) -> bool:
    return not isinstance(element, ElementType) or not rounded(np.zeros(1), element)[0]


def require_zero(padded: Array, element: Element, format: Format) -> None:
    """Refuses to turn the zeros that stand for absent elements into something else."""
    if not holds_zero(element) and not padded.all():
        raise FormatError(f"{format} pads with zeros, which the {element} cannot hold")


def as_storage(array: Array) -> Storage:
    """A dense array as levels, which is how a tensor of packed codes is held."""
    type = SparseType.fitting(Format("dense").for_rank(array.ndim), array.dtype, array.shape, 0)
    counts = np.cumprod(array.shape).tolist()
    return Storage(type, array.shape, (), array.ravel(), counts)
