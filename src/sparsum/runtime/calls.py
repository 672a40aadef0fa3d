"""Calls kernels on tensors: passes their buffers in, and wraps up what comes out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sparsum.formats.storage import Data, Storage, pack
from sparsum.formats.types import Arrangement, DenseType
from sparsum.graph.nodes import Index
from sparsum.plan.steps import Settle
from sparsum.runtime import memory
from sparsum.runtime.launch import Executable
from sparsum.scalar.dtypes import Array, DType
from sparsum.schedule.nest import Nest, Sort, Write

Result: TypeAlias = Storage | Array

# A function of a step's operands.
Runner: TypeAlias = Callable[..., Result]


def nest(kernel: Executable, job: Nest, extents: Mapping[Index, int], purpose: str) -> Runner:
    sizes = pack(*[extents[index] for index in job.all_indices])
    shape = tuple(extents[index] for index in job.indices)
    result = job.result
    if isinstance(result, DenseType):
        zeroed = job.write is Write.UPDATE
        start = zeroed and job.identity
        allocate = _allocator(shape, result.dtype, result.unit_axis, zeroed, purpose)

        def run_dense(*operands: Data) -> Result:
            out = allocate()
            if start:
                out.fill(start)
            kernel([sizes, *_arguments(operands), out], purpose)
            return out

        return run_dense

    def run_sparse(*operands: Data) -> Result:
        buffers = kernel((sizes, *_arguments(operands)), purpose)
        if job.write is Write.SHARE:
            (source,) = (operands[access.operand] for access in job.sparse)
            assert isinstance(source, Storage)
            shared = [array.copy() for array in source.arrays] if source.lent else source.arrays
            return Storage(result, shape, shared, buffers[0], source.counts)
        *arrays, values, counts = buffers
        return Storage(result, shape, arrays, values, counts.tolist())

    return run_sparse


def sort(kernel: Executable, job: Sort, purpose: str) -> Runner:
    def run(source: Storage) -> Result:
        *coordinates, values = kernel(source.arguments, purpose)
        arrays = (source.arrays[0], *coordinates)
        return Storage(job.result, source.shape, arrays, values, source.counts)

    return run


def settle(kernel: Executable, job: Settle, merge: Callable[[], Runner], purpose: str) -> Runner:
    """`merge` is asked for only when there are duplicates, since it has to be compiled."""
    canonical = replace(job.source, arrangement=Arrangement.CANONICAL)

    def run(source: Storage) -> Result:
        (report,) = kernel(source.arguments, purpose)
        if report[0]:
            return merge()(source)
        return Storage(canonical, source.shape, source.arrays, source.values, source.counts)

    return run


def relayout(axis: int, purpose: str) -> Runner:
    def run(array: Array) -> Result:
        copy = _allocator(array.shape, array.dtype, axis, False, purpose)()
        copy[...] = array
        return copy

    return run


def _arguments(operands: Sequence[Data]) -> list[bytes | Array]:
    arguments: list[bytes | Array] = []
    for data in operands:
        arguments += (data,) if isinstance(data, np.ndarray) else data.arguments
    return arguments


def _allocator(
    shape: tuple[int, ...], dtype: DType, unit_axis: int | None, zeroed: bool, purpose: str
) -> Callable[[], Array]:
    """Makes contiguous arrays whose elements are adjacent along `unit_axis`."""
    if unit_axis is not None and unit_axis != len(shape) - 1:
        moved = (*shape[:unit_axis], *shape[unit_axis + 1 :], shape[unit_axis])
        in_order = _allocator(moved, dtype, None, zeroed, purpose)
        return lambda: np.moveaxis(in_order(), -1, unit_axis)
    if 0 < math.prod(shape) * dtype.itemsize <= memory.UNCHECKED_BYTES:
        return partial(np.zeros if zeroed else np.empty, shape, dtype)
    return partial(
        memory.allocate, shape, dtype, zeroed, f"{purpose} (a dense array of shape {shape})"
    )
