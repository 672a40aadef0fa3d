"""Lists of entries, to and from tensors. The compiler's kernels do the work both ways."""

from collections.abc import Sequence

import numpy as np

from sparsum.eager import dispatch, importing, operations, values
from sparsum.elements.element import Element
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import Array

# The coordinates in each dimension, and the values.
Entries = tuple[Sequence[Array], Array]


def of(tensor: Result, order: Sequence[int], keep_zeros: bool = True) -> Entries:
    """The entries, sorted by the dimensions in `order`."""
    listing = dispatch.run(operations.copy, [tensor], Format("coo", order=order), not keep_zeros)
    assert isinstance(listing, Storage)
    return [listing.arrays[1 + order.index(axis)] for axis in range(len(order))], listing.values


def are_sorted(rows: Sequence[Array]) -> bool:
    """Whether each entry comes after the one before, and so differs from it."""
    after = np.False_
    for row in reversed(rows):
        after = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & after)
    return bool(np.all(after))


def build(entries: Entries, shape: tuple[int, ...], format: Format, element: Element) -> Result:
    """Programs mostly list entries in order, which saves a sort."""
    coordinates, listed = entries
    rows = [coordinates[axis] for axis in format.order]
    pairs = zip(coordinates, shape, strict=True)
    inside = (not len(row) or (row.min() >= 0 and row.max() < size) for row, size in pairs)
    if not (rows and are_sorted(rows) and all(inside)):
        return importing.from_entries(coordinates, listed, shape, format, element)
    plain, count = np.ascontiguousarray(values.rounded(listed, element)), len(listed)
    type = SparseType.fitting(Format("coo", order=format.order), plain.dtype, shape, count)
    arrays = [np.array([0, count], type.positions)]
    arrays += [np.ascontiguousarray(row, type.coordinates) for row in rows]
    listing = Storage(type, shape, arrays, plain, [count] * len(shape))
    return values.recode(dispatch.run(operations.copy, [listing], format, False), element)
