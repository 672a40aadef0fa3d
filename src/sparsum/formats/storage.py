"""The buffers of a sparse tensor."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

from sparsum.formats.types import DenseType, OperandType, SparseType
from sparsum.scalar.dtypes import Array


class Storage:
    """Buffers that are known to be valid and that nobody writes, so any tensors may share them.

    `arrays` are in the order of `type.arrays()`; `counts` has the positions in each level.
    `words` is the same as a kernel reads it: the shape, the counts, then the address and length
    of each array and of the values.
    """

    __slots__ = ("arrays", "counts", "dtype", "shape", "signature", "type", "values", "words")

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
        words = [*shape, *counts]
        for buffer in (*arrays, values):
            buffer.flags.writeable = False
            words += buffer.ctypes.data, len(buffer)
        self.words = struct.pack(f"{len(words)}q", *words)
        # Operands with one signature get one plan.
        self.signature = (type.token, shape, *[count.bit_length() for count in counts])

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies are built afresh, because `words` holds addresses."""
        return Storage, (self.type, self.shape, self.arrays, self.values, self.counts)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def transpose(self, axes: tuple[int, ...]) -> Storage:
        shape = tuple([self.shape[axis] for axis in axes])
        return Storage(self.type.transposed(axes), shape, self.arrays, self.values, self.counts)


# What kernels work on. A dense tensor is simply an array.
Data: TypeAlias = Storage | Array


def type_of(data: Data) -> OperandType:
    return data.type if isinstance(data, Storage) else DenseType.of(data)
