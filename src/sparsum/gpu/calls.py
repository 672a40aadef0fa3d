"""The steps of a plan, on tensors that are on the GPU."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from sparsum import loops as ir
from sparsum.errors import DeviceError
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.formats.types import DenseType, SparseType
from sparsum.gpu import driver
from sparsum.gpu.arrays import DeviceArray, DeviceStorage
from sparsum.gpu.launch import Executable, executable, ptx_of, script_for
from sparsum.gpu.mapping import Facts, Layout, lay_out
from sparsum.gpu.split import split
from sparsum.graph.nodes import Index
from sparsum.lower.operands import Parameters
from sparsum.plan.problem import Problem
from sparsum.plan.steps import Relayout, Settle, Step
from sparsum.runtime.calls import Runner
from sparsum.scalar.dtypes import INDEX, DType
from sparsum.scalar.operators import MAXIMUM
from sparsum.schedule.commands import Grid
from sparsum.schedule.nest import Nest, Sort, Write


def runner(
    job: Nest | Sort | Settle | Relayout,
    extents: Mapping[Index, int],
    grid: Grid | None,
    purpose: str,
) -> Runner:
    match job:
        case Nest():
            return _Nest(job, extents, grid, purpose)
        case Sort():
            return lambda source: _sort(job, source, purpose)
        case Relayout(axis):
            return lambda array: _resident(array).copy(axis, purpose)
    raise DeviceError(f"{purpose} of entries that are in no order cannot be done on the GPU")


def source(
    step: Step, extents: Mapping[Index, int], problem: Problem, grid: Grid | None, stage: str
) -> str:
    """A step as it is for operands that are aligned, and have no very long row."""
    if not isinstance(step.job, Nest):
        return "" if stage == "ptx" else str(step.job)
    counts = [operand.counts or (problem.entries,) * 64 for operand in problem.operands]
    nest, layout = lay_out(step.job, Facts(extents, [counts[n] for n in step.operands]), grid)
    return ptx_of(script_for(nest, layout)) if stage == "ptx" else f"{nest}\n{layout}"


class _Nest:
    """Operands of one signature can still differ in how their rows are skewed, so a mapping is
    chosen and compiled for each length of the longest row, to a power of two."""

    def __init__(
        self, job: Nest, extents: Mapping[Index, int], grid: Grid | None, purpose: str
    ) -> None:
        self.job, self.extents, self.grid, self.purpose = job, extents, grid, purpose
        self.sizes = [extents[index] for index in job.all_indices]
        self.shape = tuple(extents[index] for index in job.indices)
        self.asked: list[int] = []  # The operands whose longest row matters.
        self.compiled: dict[Hashable, tuple[Nest, Executable]] = {}

    def __call__(self, *given: Any) -> Any:
        operands = list(map(_resident, given))
        nest, kernel = self.compiled.get(self._key(operands)) or self._compile(operands)
        words = [*self.sizes, *(word for operand in operands for word in operand.words)]
        if isinstance(result := nest.result, DenseType):
            zeroed, axis = nest.write is Write.UPDATE, result.unit_axis or 0
            out = DeviceArray.empty(self.shape, result.dtype, zeroed, self.purpose, axis)
            kernel([*words, *out.words], self.purpose)
            return out if self.shape else out.download()
        buffers = kernel(words, self.purpose)
        if nest.write is Write.SHARE:
            (shared,) = (operands[access.operand] for access in nest.sparse)
            return DeviceStorage(result, self.shape, shared.arrays, buffers[0], shared.counts)
        *arrays, values, counts = buffers
        return DeviceStorage(result, self.shape, arrays, values, counts.download().tolist())

    def _key(self, operands: list[Any]) -> Hashable:
        return tuple([longest_row(operands[number]).bit_length() for number in self.asked])

    def _compile(self, operands: list[Any]) -> tuple[Nest, Executable]:
        def longest(number: int) -> int:
            self.asked = [number]
            return longest_row(operands[number])

        counts = [o.counts if isinstance(o, Storage) else () for o in operands]
        aligned = all(o.aligned for o in operands if not isinstance(o, Storage))
        facts = Facts(self.extents, counts, longest, aligned)
        nest, layout = lay_out(self.job, facts, self.grid)
        return self.compiled.setdefault(self._key(operands), (nest, executable(nest, layout)))


def _resident(data: Any) -> Any:
    """Scalars and ranges are on no device, and go wherever they are needed."""
    if data.device == "cuda":
        return data
    numbers = data.numbers if isinstance(data, Steps) else data
    return _constant(numbers.tobytes(), numbers.dtype, numbers.shape)


@lru_cache(maxsize=256)
def _constant(content: bytes, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
    return DeviceArray.upload(np.frombuffer(content, dtype).reshape(shape))


def longest_row(matrix: Any) -> int:
    """Measured once for each pattern, since it waits for the device."""
    positions = matrix.arrays[0]
    if positions.longest is None:
        (most,) = _measurer(matrix.type)(matrix.words, "a survey of rows")
        positions.longest = int(most.download()[0])
    return int(positions.longest)


@lru_cache(4096)
def _measurer(type: SparseType) -> Executable:
    with ir.trace() as body:
        parameters = Parameters()
        matrix, most = parameters.sparse("A", type), ir.var("most", 0)
        with ir.loop("row", 0, matrix.counts[0]) as row:
            ir.update(most, matrix.level(1).count(row + 1) - matrix.level(1).count(row), MAXIMUM)
        (report := ir.allocate("report", INDEX, 1))[0] = most
    kernel = ir.Kernel(tuple(parameters.words), tuple(body), (report.memory,))
    return Executable(split(kernel, Layout()))


def _sort(job: Sort, source: Any, purpose: str) -> DeviceStorage:
    positions, columns = source.arrays[0], [*source.arrays[1:], source.values]
    if source.counts[-1]:
        with driver.refusing(purpose):
            keys = [column.as_cupy() for column in columns[:-1]]
            order = driver.sorting_order(keys, job.source.format.sizes(source.shape))
            columns = [DeviceArray(c.bits.take(order), c.shape, c.dtype) for c in columns]
    *coordinates, values = columns
    return DeviceStorage(job.result, source.shape, (positions, *coordinates), values, source.counts)
