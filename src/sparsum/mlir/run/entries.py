"""Lists of entries, to and from tensors. The compiler's kernels do the work both ways."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from sparsum.eager import conversions, dispatch, operations, values
from sparsum.eager.entries import Entries
from sparsum.elements.element import Element
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array


def of(tensor: Result, order: Sequence[int], keep_zeros: bool = True) -> Entries:
    """The entries, sorted by the dimensions in `order`."""
    listing = dispatch.run(operations.copy, [tensor], Format("coo", order=order), not keep_zeros)
    assert isinstance(listing, Storage)
    coordinates = [listing.arrays[1 + order.index(axis)] for axis in range(len(order))]
    return Entries(coordinates, listing.values, tensor.shape)


def are_sorted(by_level: Sequence[Array]) -> bool:
    """Whether each entry comes after the one before, and so differs from it."""
    after = np.False_
    for coordinates in reversed(by_level):
        earlier, later = coordinates[:-1], coordinates[1:]
        after = (later > earlier) | ((later == earlier) & after)
    return bool(np.all(after))


def build(entries: Entries, format: Format, element: Element) -> Result:
    """Programs mostly list entries in the order of the levels, which saves a sort."""
    coordinates, listed, shape = entries
    by_level = [coordinates[axis] for axis in format.order]
    sizes = [shape[axis] for axis in format.order]
    pairs = zip(coordinates, shape, strict=True)
    inside = (not len(at) or (at.min() >= 0 and at.max() < size) for at, size in pairs)
    if not (by_level and are_sorted(by_level) and all(inside)):
        return cast(Result, entries.stored(format, element, ordered=False))
    plain = values.rounded(listed, element)
    turned = Entries(by_level, plain, tuple(sizes)).stored(Format("coo"), plain.dtype, ordered=True)
    axes = tuple(map(format.order.index, range(len(shape))))
    return conversions.convert(turned.transpose(axes), format, element)
