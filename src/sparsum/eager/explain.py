"""Describes the kernels that a computation ran."""

from collections.abc import Iterator, Sequence

from sparsum.eager.dispatch import Launch
from sparsum.graph.nodes import survives
from sparsum.plan.demands import commands_for
from sparsum.plan.search import plan
from sparsum.schedule.nest import Nest


def describe(launches: Sequence[Launch]) -> str:
    parts = ["\n".join(_lines(number, launch)) for number, launch in enumerate(launches, 1)]
    return "\n\n".join(parts) or "No kernel ran: NumPy did all the work."


def _lines(number: int, launch: Launch) -> Iterator[str]:
    program, _, result = launch
    yield f"kernel {number}: {program.source('graph')}"
    if result is not None:
        yield f"result: shape {result.shape}, {result.nbytes:,} bytes"
    for step in plan(program.problem):
        if isinstance(step.job, Nest):
            yield from _remarks(step.job, program.on_gpu)
    yield program.source("grid" if program.on_gpu else "nest")


def _remarks(nest: Nest, on_gpu: bool) -> Iterator[str]:
    if not on_gpu and (commands := commands_for(nest)):
        yield "schedule: " + ", ".join(map(str, commands))
    for loop, node, bound in nest.sites:
        merged = nest.merged(loop.index, node, bound)
        if merged and survives(node, merged.__contains__):
            reason = f"it has a value even without {' and '.join(map(str, merged))}"
            reason = reason if nest.op.reorderable else f"{nest.op} cannot skip an element"
            yield f"visits every {loop.index}, since {reason}"
