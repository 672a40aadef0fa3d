"""The buffers of a sparse tensor."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from sparsum.formats.types import DenseType, OperandType, SparseType
from sparsum.scalar.dtypes import Array, element_type


def pack(*words: int) -> bytes:
    """Integers as one argument of a kernel."""
    return struct.pack(f"{len(words)}q", *words)


class Storage:
    """Buffers that are known to be valid and that nobody writes, so any tensors may share them.

    `arrays` are in the order of `type.arrays()`, and `counts` has the positions in each level.
    """

    _reversed: Storage | None = None

    def __init__(
        self,
        type: SparseType,
        shape: tuple[int, ...],
        arrays: Sequence[Array],
        values: Array,
        counts: Sequence[int],
    ) -> None:
        self.type, self.dtype, self.shape = type, type.dtype, shape
        self.arrays, self.values, self.counts = tuple(arrays), values, tuple(counts)
        # What a kernel is passed for this operand.
        self.arguments: tuple[bytes | Array, ...] = (pack(*shape, *counts), *arrays, values)
        # Operands with one signature get one plan.
        self.signature = (type.token, shape, *map(int.bit_length, counts))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies are built afresh, because a signature means nothing in another process."""
        return Storage, (self.type, self.shape, self.arrays, self.values, self.counts)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Storage:
        """Only a new label on the same buffers, but worth keeping for `A.T @ x` in a loop."""
        if self._reversed is None:
            self._reversed = self.transpose(tuple(range(self.ndim))[::-1])
        return self._reversed

    def transpose(self, axes: tuple[int, ...]) -> Storage:
        shape = tuple([self.shape[axis] for axis in axes])
        return Storage(self.type.transposed(axes), shape, self.arrays, self.values, self.counts)


# What kernels work on. A dense tensor is simply an array.
Data: TypeAlias = Storage | Array
D = TypeVar("D", Data, Array)


def type_of(data: Data) -> OperandType:
    return data.type if isinstance(data, Storage) else DenseType.of(data)


def readable(data: D) -> D:
    """`data` itself, or a copy if its byte order or strides are beyond a kernel."""
    if isinstance(data, Storage):
        return data
    dtype = element_type(data.dtype)
    if dtype != data.dtype or any(stride % dtype.itemsize for stride in data.strides):
        return data.astype(dtype)
    return data
