"""From a definition to a call: plans it, and loads a kernel for each step of the plan.

graph -> nest, and on through `stages.py`; or for a GPU, nest -> grid -> ptx
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np

from sparsum.backend.target import Target, host
from sparsum.errors import ArgumentError, DeviceError
from sparsum.formats.format import Format
from sparsum.formats.maps import Digit, dimensions_of, extent_of
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Data, Storage, type_of
from sparsum.formats.types import PositionsOverflow, SparseType, StageOverflow
from sparsum.graph.nodes import PINNED, Definition, Index, operand_name
from sparsum.loops.statements import Kernel
from sparsum.plan.lanes import reread_operands
from sparsum.plan.problem import Operand, Problem, Vectors, rounded
from sparsum.plan.search import plan, work
from sparsum.plan.steps import Plan, Relayout, Step
from sparsum.runtime import calls, memory
from sparsum.runtime.calls import Result, Runner
from sparsum.runtime.checks import checks
from sparsum.runtime.code import KEPT_KERNELS, compiling
from sparsum.runtime.launch import Executable
from sparsum.runtime.listing import Listing
from sparsum.schedule.commands import Schedule
from sparsum.schedule.nest import Job, Nest, Sort, SortFibers

STAGES = ("graph", "nest", "loops", "vector", "c", "mlir", "llvm", "asm", "grid", "ptx")

# Dense widths that are common enough to get kernels of their own.
_EXACT_WIDTHS = (16, 32, 64)

# Up to this work, a kernel takes a few microseconds however it is compiled.
TINY_WORK = 4096


def executable(job: Job, work: float = math.inf) -> Executable:
    """`work` is roughly the loop iterations of the calls to come."""
    kernel = _executable(job, checks.get())
    kernel.code.load(optimized=work > TINY_WORK)
    return kernel


@lru_cache(KEPT_KERNELS)
def _executable(job: Job, _: Hashable) -> Executable:
    def lowered() -> Kernel:
        from sparsum import stages  # With a warm cache, this half of the compiler is not loaded.

        return stages.vector_loops(job, host())

    with compiling:
        return Executable(Listing.remembered(job, lowered))


class Program:
    """A definition, planned for operands of given types and shapes.

    `purpose` names the operation in errors.
    """

    def __init__(
        self,
        definition: Definition,
        extents: Mapping[Index, int],
        operands: Sequence[Data],
        format: Format,
        purpose: str,
        target: Target | None = None,
        schedule: Schedule | None = None,
        stages: bool = True,
    ) -> None:
        _check_bounds(schedule, extents)
        format.check_shape([extents[index] for index in definition.indices])
        self.extents, self.purpose = {**extents, PINNED: 1}, purpose
        self.target = target or host()
        self.on_gpu, self.grid = on_gpu(operands, purpose), schedule.grid if schedule else None
        self.problem = Problem(
            definition,
            tuple(map(_describe, operands)),
            tuple((index, n and rounded(n - 1) + 1) for index, n in self.extents.items()),
            format,
            Vectors(self.target.vector_bytes, self.target.masked_memory),
            _ragged(
                self.extents,
                [format, *(o.type.format for o in operands if isinstance(o, Storage))],
            ),
            stages=stages,
            schedule=schedule,
            exact=frozenset(i for i, n in extents.items() if n in _EXACT_WIDTHS),
        )
        if self.on_gpu:
            self.problem = _for_gpu(self.problem)

    def compile(self) -> Runner:
        """The program as a function of the operands."""
        problem = self.problem
        with compiling:
            runner = self._runner(steps := plan(problem))
        if all(isinstance(step.job, Nest) and not step.job.assembles for step in steps):
            return runner

        def run(*operands: Data) -> Result:
            nonlocal problem, runner
            tried, attempt = problem, runner
            while True:
                try:
                    return attempt(*operands)
                except StageOverflow:
                    tried = replace(tried, stages=False)
                except PositionsOverflow:
                    tried = replace(tried, wide=True)
                # Leaving the handler first has freed the buffers of the failed attempt.
                with compiling:
                    attempt = self._runner(plan(tried))
                if not tried.wide:  # The next result is likely as large, but may be narrow.
                    problem, runner = tried, attempt

        return run

    def stand_in(self) -> Result:
        """Something with the result's type and shape, for later programs to be planned with."""
        job, shape = (
            plan(self.problem)[-1].job,
            tuple(map(self.extents.__getitem__, self.problem.definition.indices)),
        )
        assert isinstance(job, Nest)
        if not isinstance(job.result, SparseType):
            return memory.allocate(shape, job.result.dtype, False, self.purpose)
        counts = [self.problem.entries] * len(job.result.format.levels)
        return Storage(job.result, shape, (), np.empty(0, job.result.dtype), counts)

    def source(self, stage: str) -> str:
        from sparsum import stages

        if stage not in STAGES:
            raise ArgumentError(f"unknown stage {stage!r}: use one of {', '.join(STAGES)}")
        if stage == "graph":
            return str(self.problem.definition)
        if stage in ("grid", "ptx"):
            return self._gpu_source(stage)
        # Exported code has no caller that would try again.
        steps = plan(
            replace(self.problem, stages=False) if stage in ("c", "mlir") else self.problem
        )
        texts = [stages.show(step.job, stage, self.target) for step in steps]
        if len(steps) == 1:
            return texts[0]
        comment = {"llvm": ";", "c": "//", "mlir": "//"}.get(stage, "#")
        titles = (", ".join(map(operand_name, step.operands)) for step in steps)
        return "\n\n".join(
            f"{comment} step {number}, on {title}\n{text}"
            for number, (title, text) in enumerate(zip(titles, texts, strict=True), 1)
        )

    def _gpu_source(self, stage: str) -> str:
        """Each step as a module of its own. A sort is the device's own, and has none."""
        from sparsum.gpu import calls as gpu

        texts = (
            gpu.source(step, self._extents_of(step), self.problem, self.grid, stage)
            for step in plan(_for_gpu(self.problem))
        )
        return "\n\n".join(filter(None, texts))

    def _extents_of(self, step: Step) -> dict[Index, int]:
        extents = dict(self.extents)
        for new, old in step.renames:
            extents[new] = extents[old]
        return extents

    def _runner(self, steps: Plan) -> Runner:
        runners = [self._step_runner(step) for step in steps]
        if len(steps) == 1:
            return runners[0]

        def run(*operands: Data) -> Result:
            current = list(operands)
            for step, run_step in zip(steps, runners, strict=True):
                result = run_step(*[current[number] for number in step.operands])
                current[step.operands[0]] = result
            return result

        return run

    def _step_runner(self, step: Step) -> Runner:
        job, extents = step.job, self._extents_of(step)
        if self.on_gpu:
            from sparsum.gpu import calls as gpu

            return gpu.runner(job, extents, self.grid, self.purpose)
        if isinstance(job, Relayout):
            return calls.relayout(job.axis, self.purpose)
        load = partial(executable, work=work(self.problem))
        if isinstance(job, Sort):
            return calls.sort(load(job), job, self.purpose)
        if isinstance(job, Nest):
            runner = calls.nest(load(job), job, extents, self.purpose)
            reread = reread_operands(job, extents, self.problem.entries)
            return calls.with_aligned(runner, reread) if reread else runner
        merge = cache(lambda: self._step_runner(step._replace(job=job.merge)))
        return calls.settle(load(SortFibers(job.source)), job, merge, self.purpose)


def on_gpu(operands: Sequence[Data], purpose: str) -> bool:
    """Single numbers and ranges are on no device. All other operands must be on the same one."""
    placed = (data for data in operands if not (isinstance(data, np.ndarray) and data.size == 1))
    devices = {data.device for data in placed if not isinstance(data, Steps)}
    if len(devices) > 1:
        raise DeviceError(f"{purpose} has operands on both the CPU and the GPU: use to_device()")
    return "cuda" in devices


def _for_gpu(problem: Problem) -> Problem:
    return replace(problem, vectors=Vectors(128, masked=True, warps=True), stages=False)


def _check_bounds(schedule: Schedule | None, extents: Mapping[Index, int]) -> None:
    for loop, command in schedule.bounds if schedule else ():
        if extents.keys() >= {*dimensions_of(loop)}:
            command.check_bound(extent_of(loop, extents.__getitem__))


def _ragged(
    extents: Mapping[Index, int], formats: Iterable[Format]
) -> frozenset[tuple[Index, int]]:
    blocks = {v.divisor for format in formats for v in format.map if isinstance(v, Digit)}
    return frozenset((index, n) for index, extent in extents.items() for n in blocks if extent % n)


def _describe(data: Data) -> Operand:
    counts = tuple(map(rounded, data.counts)) if isinstance(data, Storage) else ()
    return Operand(type_of(data), counts)
