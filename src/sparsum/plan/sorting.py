"""Plans that put entries in order."""

from dataclasses import replace

from sparsum.formats.format import Format
from sparsum.formats.types import Arrangement, SparseType, list_type
from sparsum.graph.nodes import Definition, access
from sparsum.plan.nests import nest_for, with_leader
from sparsum.plan.problem import Operand, Problem
from sparsum.plan.steps import Plan, Settle, Step
from sparsum.schedule.nest import Nest, Sort

# With more entries than this, each step of a counting sort misses the cache.
_IN_CACHE = 1 << 21


def canonicalize(problem: Problem, source: SparseType) -> Plan:
    """The plan for a copy of entries that are in no order, with duplicates."""
    indices = problem.definition.indices
    if len(indices) == 2 and all(map(problem.affordable, indices)) and problem.entries < _IN_CACHE:
        return _count_sort(problem, source)
    listed = list_for(problem)
    if source.format == listed.format:
        return sort_and_pack(problem, source)
    return (*_steps(_copy(problem, source, listed)), *sort_and_pack(problem, listed))


def list_for(problem: Problem) -> SparseType:
    """The type of a list of the result's terms."""
    coordinates = _result(problem, Format("coo", order=problem.format.order)).coordinates
    return list_type(problem.definition.value.dtype, coordinates, problem.format.order)


def sort_and_pack(problem: Problem, listed: SparseType) -> Plan:
    ordered = replace(list_for(problem), arrangement=Arrangement.SORTED)
    return _steps(Sort(listed, ordered), _copy(problem, ordered, _result(problem, problem.format)))


def _count_sort(problem: Problem, source: SparseType) -> Plan:
    """Scatters a matrix's entries to their columns, and from there, in order, to their rows."""
    order = problem.format.order
    assert source.format.order == order
    rows = _result(problem, Format("csr", order=order))
    by_column = replace(rows, format=Format("csr", order=order[::-1]), arrangement=Arrangement.ANY)
    by_row = replace(rows, arrangement=Arrangement.SORTED)
    jobs = [_copy(problem, source, by_column), _copy(problem, by_column, by_row)]
    last = (
        []
        if problem.format == rows.format
        else [_copy(problem, rows, _result(problem, problem.format))]
    )
    return _steps(*jobs, Settle(by_row, _copy(problem, by_row, rows)), *last)


def _result(problem: Problem, format: Format) -> SparseType:
    return problem.sparse_type(format, problem.definition.value.dtype, problem.definition.indices)


def _copy(problem: Problem, source: SparseType, result: SparseType) -> Nest:
    """The nest that copies `source` in the order in which it is stored."""
    indices = problem.definition.indices
    copy = Definition(indices, access(0, indices, source.dtype))
    copying = replace(problem, definition=copy, operands=(Operand(source, (1,) * len(indices)),))
    nest = nest_for(copying, source.by_level(indices), result)
    assert nest is not None
    return with_leader(copying, nest)


def _steps(*jobs: Nest | Sort | Settle) -> Plan:
    return tuple(Step(job, (0,)) for job in jobs)
