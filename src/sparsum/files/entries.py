"""What a file holds, apart from any storage format."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Entries(NamedTuple):
    """The stored entries of a tensor, in any order and with duplicates kept."""

    coords: Array
    """Zero-based integers, of shape (ndim, n)."""
    values: Array
    """Of shape (n,)."""
    shape: Shape
