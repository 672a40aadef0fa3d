"""The pipeline, from a definition to a call, as one flat list of stages.

graph -> nest -> loops -> vector -> llvm -> asm
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from sparsum.backend import llvm, machine
from sparsum.backend.target import Target, host
from sparsum.errors import ArgumentError
from sparsum.formats.format import Format
from sparsum.formats.storage import Data, Storage, type_of
from sparsum.formats.types import PositionsOverflow
from sparsum.graph.nodes import PINNED, Definition, Index, operand_name
from sparsum.loops import printer
from sparsum.loops.statements import Kernel
from sparsum.loops.verify import verify
from sparsum.lower.kernel import lower
from sparsum.plan.problem import Operand, Problem, Vectors, rounded
from sparsum.plan.search import plan
from sparsum.plan.steps import Plan, Relayout, Settle, Step
from sparsum.runtime import calls
from sparsum.runtime.calls import Runner
from sparsum.runtime.launch import Executable, compiling
from sparsum.schedule.nest import FindDuplicates, Job, Nest, Sort
from sparsum.vectorize import vectorize

STAGES = ("graph", "nest", "loops", "vector", "llvm", "asm")


def vector_loops(job: Job, target: Target) -> Kernel:
    kernel = vectorize(lower(job), target.masked_memory)
    verify(kernel)
    return kernel


@cache
def executable(job: Job) -> Executable:
    with compiling:
        return Executable(vector_loops(job, host()))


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
    ) -> None:
        self.extents, self.purpose = {**extents, PINNED: 1}, purpose
        self.target = target or host()
        self.problem = Problem(
            definition,
            tuple(map(_describe, operands)),
            tuple((index, n and rounded(n - 1) + 1) for index, n in self.extents.items()),
            format,
            Vectors(self.target.vector_bytes, self.target.masked_memory),
        )

    def compile(self) -> Runner:
        """The program as a function of the operands."""
        with compiling:
            steps = plan(self.problem)
            narrow = self._runner(steps)
        if all(isinstance(step.job, Nest) and not step.job.assembles for step in steps):
            return narrow

        def run(*operands: Data) -> Data:
            try:
                return narrow(*operands)
            except PositionsOverflow:
                pass  # Leaving the handler first frees the buffers of the failed attempt.
            with compiling:
                wide = self._runner(plan(replace(self.problem, wide=True)))
            return wide(*operands)

        return run

    def source(self, stage: str) -> str:
        if stage not in STAGES:
            raise ArgumentError(f"unknown stage {stage!r}: use one of {', '.join(STAGES)}")
        if stage == "graph":
            return str(self.problem.definition)
        steps = plan(self.problem)
        texts = [_show(step.job, stage, self.target) for step in steps]
        if len(steps) == 1:
            return texts[0]
        comment = ";" if stage == "llvm" else "#"
        titles = (", ".join(map(operand_name, step.operands)) for step in steps)
        return "\n\n".join(
            f"{comment} step {number}, on {title}\n{text}"
            for number, (title, text) in enumerate(zip(titles, texts, strict=True), 1)
        )

    def _runner(self, steps: Plan) -> Runner:
        runners = [self._step_runner(step) for step in steps]
        if len(steps) == 1:
            return runners[0]

        def run(*operands: Data) -> Data:
            current = list(operands)
            for step, run_step in zip(steps, runners, strict=True):
                result = run_step(*[current[number] for number in step.operands])
                current[step.operands[0]] = result
            return result

        return run

    def _step_runner(self, step: Step) -> Runner:
        job = step.job
        if isinstance(job, Relayout):
            return calls.relayout(job.axis, self.purpose)
        if isinstance(job, Sort):
            return calls.sort(executable(job), job, self.purpose)
        extents = self.extents | {new: self.extents[old] for new, old in step.renames}
        if isinstance(job, Nest):
            return calls.nest(executable(job), job, extents, self.purpose)
        merge = cache(lambda: self._step_runner(step._replace(job=job.merge)))
        return calls.settle(executable(FindDuplicates(job.source)), job, merge, self.purpose)


def _describe(data: Data) -> Operand:
    counts = tuple(map(rounded, data.counts)) if isinstance(data, Storage) else ()
    return Operand(type_of(data), counts)


def _show(job: Nest | Sort | Settle | Relayout, stage: str, target: Target) -> str:
    if stage == "nest":
        return str(job)
    if isinstance(job, Relayout):
        return ""
    if isinstance(job, Settle):
        return _show(job.merge, stage, target)
    if stage == "loops":
        return printer.show(lower(job))
    kernel = vector_loops(job, target)
    if stage == "vector":
        return printer.show(kernel)
    text = llvm.emit_kernel(kernel).text
    if stage == "llvm":
        return text
    with compiling:
        return machine.assembly(text, target)
