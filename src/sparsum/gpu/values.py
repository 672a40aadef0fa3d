"""Changes the element type of a tensor on the GPU, with the kernel that does so on a CPU."""

from itertools import accumulate
from operator import mul
from typing import Any

from sparsum.elements.codebook import Codebook
from sparsum.elements.element import Element, ElementType, compute_type, numpy_type
from sparsum.elements.registry import as_element
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.gpu.arrays import DeviceArray, DeviceStorage, refuse, restrided
from sparsum.gpu.launch import executable
from sparsum.scalar.dtypes import DType
from sparsum.schedule.nest import Recode


def cast(array: DeviceArray, dtype: DType, copy: bool) -> DeviceArray:
    if dtype == array.dtype:
        return array.copy() if copy else array
    source, target = as_element(array.dtype), as_element(dtype)
    if any(isinstance(e, ElementType) and e.bits != 8 * e.dtype.itemsize for e in (source, target)):
        refuse(f"a dense conversion from {source} to {target}")
    words = _recoded(array.flattened(), source, target, array.size)
    return DeviceArray(words.owner, array.shape, dtype)


def recode(data: Any, element: Element, fits_an_array: bool) -> Any:
    if not isinstance(data, Storage):
        if fits_an_array:
            return cast(data, numpy_type(element), False)
        data = _as_storage(cast(data, compute_type(as_element(data.dtype)), False))
    source, count, format = data.type.element, data.counts[-1], data.type.format
    if type(source) is type(element) and source == element:
        return data
    if isinstance(element, Codebook):
        refuse("a conversion to a codebook")
    uniform = data.type.uniform and not isinstance(element, ElementType)
    words: Any = data.values
    if data.type.uniform and not uniform:
        words = words.copy()
    words = _recoded(words, source, element, min(count, 1) if uniform else count)
    if format.is_dense and fits_an_array:
        by_level = DeviceArray(words.owner, format.sizes(data.shape), numpy_type(element))
        return by_level.transpose([format.order.index(axis) for axis in range(data.ndim)])
    return data.with_values(restrided(words, count) if uniform else words, element, uniform)


def _as_storage(array: DeviceArray) -> DeviceStorage:
    type = SparseType.fitting(Format("dense").for_rank(array.ndim), array.dtype, array.shape, 0)
    return DeviceStorage(type, array.shape, (), array.flattened(), [*accumulate(array.shape, mul)])


def _recoded(words: DeviceArray, source: Element, target: Element, count: int) -> DeviceArray:
    """A narrow type is reached by way of the type that it computes in."""
    if isinstance(target, ElementType) and not _is_plain(source, compute_type(target)):
        words, source = _recoded(words, source, compute_type(target), count), compute_type(target)
    kernel = executable(Recode(source, target))
    return kernel([count, *words.words], f"a conversion to {target}")[0]


def _is_plain(element: Element, dtype: DType) -> bool:
    return not isinstance(element, ElementType) and element == dtype
