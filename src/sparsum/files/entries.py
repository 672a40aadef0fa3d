"""What a file holds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsum.eager.operands import Content
from sparsum.formats.format import Format
from sparsum.runtime import memory

Array = NDArray[Any]
Shape = tuple[int, ...]


class Entries(NamedTuple):
    """The stored entries of a tensor, in any order and with duplicates kept."""

    coords: Array
    """Zero-based integers, of shape (ndim, n)."""
    values: Array
    """Of shape (n,)."""
    shape: Shape


class Stored(NamedTuple):
    """A whole tensor. Its `fill` is None if that is zero, or if it is dense."""

    content: Content
    format: Format
    fill: Any


def joined(arrays: Sequence[Array], axis: int) -> Array:
    """As `np.concatenate`, but in memory that is checked for room, and may be warm."""
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    dtype = np.result_type(*{array.dtype for array in arrays})
    out = memory.buffer(math.prod(shape), dtype, False, "reading a file", "entries")
    return np.concatenate(arrays, axis, out=out.reshape(shape))
