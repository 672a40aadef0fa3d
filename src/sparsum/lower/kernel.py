"""The lowering of each kind of job."""

from collections.abc import Callable

from sparsum import loops as ir
from sparsum.formats.types import SparseType
from sparsum.loops.prune import prune
from sparsum.lower.assemble import assemble
from sparsum.lower.dense import write_dense, write_values
from sparsum.lower.fibers import sort_fibers
from sparsum.lower.operands import Parameters
from sparsum.lower.runs import copy_runs
from sparsum.lower.sort import sort_entries
from sparsum.lower.sweep import Sweeper
from sparsum.lower.team import Team
from sparsum.lower.validate import validate
from sparsum.lower.values import recode
from sparsum.schedule.nest import (
    CopyRuns,
    Job,
    Nest,
    Recode,
    Sort,
    SortFibers,
    Validate,
    Write,
)


def lower(
    job: Job,
    team: type[Team] = Team,
    lower_nest: Callable[[Nest, Parameters], list[ir.Buffer]] | None = None,
) -> ir.Kernel:
    """The kernel for a job. Its arguments are the operands; for a nest, the extents of its
    indices come first, and a dense result last. A GPU shares out the work in its own way."""
    with ir.trace() as body:
        parameters = Parameters(team)
        match job:
            case Nest():
                results = (lower_nest or _lower_nest)(job, parameters)
            case Sort():
                results = sort_entries(
                    parameters.sparse("A", job.source), job.result, parameters.team
                )
            case SortFibers():
                results = sort_fibers(parameters.sparse("A", job.source), parameters.team)
            case Recode():
                count = parameters.word("count")
                source = parameters.values("values", job.source, uniform=False)
                results = recode(source, job.target, count, parameters.team)
            case CopyRuns():
                copy_runs(job, parameters)
                results = []
            case Validate():
                results = validate(parameters.sparse("A", job.source), parameters.team)
    memories = tuple(result.memory for result in results)
    return prune(ir.Kernel(tuple(parameters.words), tuple(body), memories))


def _lower_nest(nest: Nest, parameters: Parameters) -> list[ir.Buffer]:
    sweeper = Sweeper(nest, parameters)
    if nest.write is Write.SHARE:
        return [write_values(sweeper)]
    if isinstance(nest.result, SparseType):
        return assemble(sweeper, nest.result)
    write_dense(sweeper, parameters.dense("out", nest.result))
    return []
