"""What a caller written in C or MLIR passes to a kernel, in the order of its parameters."""

from collections.abc import Sequence
from typing import TypeVar

from sparsum.loops import statements as st

Word = TypeVar("Word")


def used_parameters(kernel: st.Kernel) -> list[int]:
    """The numbers of those that the emitted function takes."""
    free = set(st.free_names(kernel.body))
    return [number for number, param in enumerate(kernel.params) if param in free]


def sparse_words(
    shape: Sequence[Word], counts: Sequence[Word], buffers: Sequence[Word], zero: Word
) -> list[Word]:
    """Each buffer comes with a length and a stride, which these kernels never read."""
    return [*shape, *counts, *(word for buffer in buffers for word in (buffer, zero, zero))]


def inner_sizes(shape: Sequence[Word], order: Sequence[int]) -> list[list[Word]]:
    """For each axis of an array that is laid out in this order, the factors of its stride."""
    return [
        [shape[inner] for inner in order[order.index(axis) + 1 :]] for axis in range(len(shape))
    ]
