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
    rows = [listing.arrays[1 + order.index(axis)] for axis in range(len(order))]
    return Entries(rows, listing.values, tensor.shape)


def are_sorted(rows: Sequence[Array]) -> bool:
    """Whether each entry comes after the one before, and so differs from it."""
    after = np.False_
    for row in reversed(rows):
        after = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & after)
    return bool(np.all(after))


def build(entries: Entries, format: Format, element: Element) -> Result:
    """Programs mostly list entries in the order of the levels, which saves a sort."""
    coordinates, listed, shape = entries
    rows, sizes = [coordinates[a] for a in format.order], [shape[a] for a in format.order]
    pairs = zip(coordinates, shape, strict=True)
    inside = (not len(row) or (row.min() >= 0 and row.max() < size) for row, size in pairs)
    if not (rows and are_sorted(rows) and all(inside)):
        return cast(Result, entries.stored(format, element, ordered=False))
    plain = values.rounded(listed, element)
    turned = Entries(rows, plain, tuple(sizes)).stored(Format("coo"), plain.dtype, ordered=True)
    axes = tuple(map(format.order.index, range(len(shape))))
    return conversions.convert(turned.transpose(axes), format, element)
