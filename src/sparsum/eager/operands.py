"""What a tensor can hold, and what operations need to know of it."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from sparsum.elements.element import Element
from sparsum.elements.registry import as_element
from sparsum.errors import ShapeError
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Data, Storage, readable
from sparsum.scalar.dtypes import Array


class Broadcast:
    """`base` repeated to fill `shape`. No kernel sees one: it reads `base` with fewer indices.

    Each dimension of `base` runs along its item of `axes`, or has one element if that is None.
    """

    def __init__(self, base: Data, shape: tuple[int, ...], axes: tuple[int | None, ...]) -> None:
        self.base, self.shape, self.axes = readable(base), shape, axes
        self.ndim, self.dtype = len(shape), base.dtype
        self.signature = (Broadcast, shape, axes, signature(self.base))

    @property
    def repeats(self) -> int:
        return math.prod(size for axis, size in enumerate(self.shape) if axis not in self.axes)

    def transpose(self, order: tuple[int, ...]) -> Broadcast:
        axes = tuple(None if axis is None else order.index(axis) for axis in self.axes)
        return Broadcast(self.base, tuple(self.shape[axis] for axis in order), axes)

    @property
    def T(self) -> Broadcast:
        return self.transpose(tuple(range(self.ndim))[::-1])

    def aligned(self, elements: Array) -> Array:
        """The elements of `base`, with an axis for each of this tensor's."""
        kept = [dimension for dimension, axis in enumerate(self.axes) if axis is not None]
        squeezed = elements.reshape([elements.shape[dimension] for dimension in kept])
        order = np.argsort([self.axes[dimension] or 0 for dimension in kept]).tolist()
        added = tuple(axis for axis in range(self.ndim) if axis not in self.axes)
        return np.expand_dims(squeezed.transpose(order), added)


Content: TypeAlias = Storage | Broadcast | Array


def broadcast(content: Content | Steps, shape: tuple[int, ...]) -> Broadcast:
    offset = len(shape) - content.ndim
    if offset < 0 or any(
        size not in (1, shape[offset + d]) for d, size in enumerate(content.shape)
    ):
        raise ShapeError(f"shape {content.shape} cannot be broadcast to {shape}")
    axes = tuple(
        offset + d if size == shape[offset + d] else None for d, size in enumerate(content.shape)
    )
    return spread(content, shape, axes)


def spread(
    content: Content | Steps, shape: tuple[int, ...], axes: tuple[int | None, ...]
) -> Broadcast:
    """As `Broadcast`, but `content` may be one already."""
    if isinstance(content, Broadcast):
        return Broadcast(
            content.base, shape, tuple(a if a is None else axes[a] for a in content.axes)
        )
    return Broadcast(content, shape, axes)


def base_of(content: Content) -> Data:
    return content.base if isinstance(content, Broadcast) else content


def signature(content: Content | Steps) -> Any:
    """Operands with one signature get one plan."""
    if isinstance(content, np.ndarray):
        return content.dtype, content.shape, content.strides
    return content.signature


def is_sparse(content: Content) -> bool:
    base = base_of(content)
    return isinstance(base, Storage) and not base.type.format.is_dense


def is_on_gpu(content: Content) -> bool:
    return base_of(content).device != "cpu"


def element_of(content: Content) -> Element:
    base = base_of(content)
    return base.type.element if isinstance(base, Storage) else as_element(base.dtype)
