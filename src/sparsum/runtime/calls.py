"""Calls kernels on tensors: passes their buffers in, and wraps up what comes out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sparsum.formats.storage import Data, Storage, pack
from sparsum.formats.types import Arrangement, DenseType
from sparsum.graph.nodes import Index
from sparsum.plan.steps import Settle
from sparsum.runtime import memory, recycle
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
            kernel((sizes, *operands, out), purpose)
            return out

        simple = kernel.is_simple and not start
        return partial(kernel.enter, (allocate,), sizes) if simple else run_dense

    def run_sparse(*operands: Data) -> Result:
        buffers = kernel((sizes, *operands), purpose)
        if job.write is Write.SHARE:
            (source,) = (operands[access.operand] for access in job.sparse)
            assert isinstance(source, Storage)
            shared = [array.copy() for array in source.arrays] if source.lent else source.arrays
            return Storage(result, shape, shared, buffers[0], source.counts)
        *arrays, values, counts = buffers
        return Storage(result, shape, arrays, values, counts.tolist())

    return run_sparse


def with_aligned(run: Runner, numbers: frozenset[int]) -> Runner:
    """NumPy's arrays start inside a cache line, so many loads of a row would straddle two."""

    def aligned(data: Data) -> Data:
        if type(data) is not np.ndarray or not data.flags.c_contiguous:
            return data
        return recycle.aligned(data) if data.nbytes in recycle.SIZES else data

    return lambda *operands: run(
        *(aligned(o) if n in numbers else o for n, o in enumerate(operands))
    )


def sort(kernel: Executable, job: Sort, purpose: str) -> Runner:
    def run(source: Storage) -> Result:
        *coordinates, values = kernel(source.arguments, purpose)
        arrays = (source.arrays[0], *coordinates)
        return Storage(job.result, source.shape, arrays, values, source.counts)

    return run


def settle(kernel: Executable, job: Settle, merge: Callable[[], Runner], purpose: str) -> Runner:
    """`merge` is asked for only when there are duplicates, since it has to be compiled."""
    types = {
        arrangement: replace(job.source, arrangement=arrangement) for arrangement in Arrangement
    }

    def relabelled(data: Storage, arrangement: Arrangement) -> Storage:
        return Storage(types[arrangement], data.shape, data.arrays, data.values, data.counts)

    def run(source: Storage) -> Result:
        (report,) = kernel(source.arguments, purpose)
        if report[0]:
            return merge()(relabelled(source, Arrangement.SORTED))
        return relabelled(source, Arrangement.CANONICAL)

    return run


def relayout(axis: int, purpose: str) -> Runner:
    def run(array: Array) -> Result:
        copy = _allocator(array.shape, array.dtype, axis, False, purpose)()
        copy[...] = array
        return copy

    return run


def _allocator(
    shape: tuple[int, ...], dtype: DType, unit_axis: int | None, zeroed: bool, purpose: str
) -> Callable[[], Array]:
    """Makes contiguous arrays whose elements are adjacent along `unit_axis`."""
    if unit_axis is not None and unit_axis != len(shape) - 1:
        moved = (*shape[:unit_axis], *shape[unit_axis + 1 :], shape[unit_axis])
        in_order = _allocator(moved, dtype, None, zeroed, purpose)
        return lambda: np.moveaxis(in_order(), -1, unit_axis)
    size = math.prod(shape) * dtype.itemsize
    if size in recycle.SIZES and len(shape) > 1 and not zeroed:
        return lambda: memory.buffer(
            size // dtype.itemsize, dtype, False, purpose, "result"
        ).reshape(shape)
    if 0 < size <= memory.UNCHECKED_BYTES:
        return partial(np.zeros if zeroed else np.empty, shape, dtype)
    return partial(
        memory.allocate, shape, dtype, zeroed, f"{purpose} (a dense array of shape {shape})"
    )
