"""The buffers of a sparse tensor."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from sparsum.elements.element import Element, numpy_type
from sparsum.elements.registry import as_element
from sparsum.formats.splat import Steps
from sparsum.formats.types import DenseType, OperandType, SparseType
from sparsum.scalar.dtypes import Array


def pack(*words: int) -> bytes:
    """Integers as one argument of a kernel."""
    return struct.pack(f"{len(words)}q", *words)


class Storage:
    """Buffers that are known to be valid and that nobody writes, so any tensors may share them.

    `arrays` are in the order of `type.arrays()`, and `counts` has the positions in each level.
    `values` holds packed codes if the type is encoded, and has a stride of zero if it is uniform.
    """

    device = "cpu"
    lent = False  # The buffers are someone else's, and may change after this call.
    borrows_values = False  # Their owner may write to them at any time.
    _reversed: Storage | None = None

    def __init__(
        self,
        type: SparseType,
        shape: tuple[int, ...],
        arrays: Sequence[Array],
        values: Array,
        counts: Sequence[int],
    ) -> None:
        self.type, self.dtype, self.shape = type, numpy_type(type.element), shape
        self.arrays, self.values, self.counts = tuple(arrays), values, tuple(counts)
        # What a kernel is passed for this operand.
        self.arguments: tuple[bytes | Array, ...] = (pack(*shape, *counts), *arrays, values)
        # Operands with one signature get one plan.
        self.signature = pack(type.token, *shape, *map(int.bit_length, counts))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies are built afresh, because a signature means nothing in another process."""
        values = self.values[:1] if self.type.uniform else self.values
        return _rebuild, (self.type, self.shape, self.arrays, values, self.counts)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Storage:
        """Only a new label on the same buffers, but worth keeping for `A.T @ x` in a loop."""
        if self._reversed is None:
            self._reversed = self.transpose(tuple(range(self.ndim))[::-1])
        return self._reversed

    @property
    def nbytes(self) -> int:
        values = self.values[:1] if self.type.uniform else self.values
        return sum(array.nbytes for array in (*self.arrays, values))

    def with_values(self, values: Array, element: Element, uniform: bool = False) -> Storage:
        same = element is self.type.element and uniform == self.type.uniform
        type = self.type if same else replace(self.type, element=element, uniform=uniform)
        return self.__class__(type, self.shape, self.arrays, values, self.counts)

    def transpose(self, axes: tuple[int, ...]) -> Storage:
        shape = tuple([self.shape[axis] for axis in axes])
        type = self.type.transposed(axes)
        moved = self.__class__(type, shape, self.arrays, self.values, self.counts)
        moved.borrows_values = self.borrows_values
        return moved


def _rebuild(
    type: SparseType,
    shape: tuple[int, ...],
    arrays: Sequence[Array],
    values: Array,
    counts: Sequence[int],
) -> Storage:
    return Storage(
        type, shape, arrays, np.broadcast_to(values, counts[-1]) if type.uniform else values, counts
    )


# What kernels work on. A dense tensor is simply an array.
Data: TypeAlias = Storage | Steps | Array
D = TypeVar("D")


def type_of(data: Data) -> OperandType:
    if isinstance(data, Steps):
        return DenseType(data.dtype, 1, 0, stepped=True)
    return data.type if isinstance(data, Storage) else DenseType.of(data)


def readable(data: D) -> D:
    """`data`, or a copy if it is an array whose byte order or strides are beyond a kernel."""
    if not isinstance(data, np.ndarray):
        return data
    dtype = numpy_type(as_element(data.dtype))
    if dtype != data.dtype or any(stride % dtype.itemsize for stride in data.strides):
        return cast(D, data.astype(dtype))
    return data
