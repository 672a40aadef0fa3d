"""Plans that put entries in order."""

from dataclasses import replace
from functools import lru_cache

from sparsum.formats.format import Format
from sparsum.formats.types import Arrangement, SparseType, list_type
from sparsum.graph.nodes import Definition, access
from sparsum.plan.nests import nests_for, with_leader
from sparsum.plan.problem import Operand, Problem
from sparsum.plan.steps import Plan, Settle, Step
from sparsum.scalar.dtypes import INT64
from sparsum.schedule.nest import Nest, Sort

# With more entries and more rows than these, a scatter misses the cache unless they are grouped.
_IN_CACHE, _OPEN_ROWS = 1 << 21, 1 << 21


def canonicalize(problem: Problem, source: SparseType) -> Plan:
    """The plan for a copy of entries that are in no order, with duplicates."""
    indices = problem.definition.indices
    in_order = source.format.is_plain and source.format.map == problem.format.map
    listed = list_for(problem)
    if in_order and len(indices) == 2 and problem.affordable(indices[problem.format.order[0]]):
        rows = problem.size(indices[problem.format.order[0]])
        in_cache = problem.entries < _IN_CACHE or rows <= _OPEN_ROWS
        if in_cache or source.format != listed.format or source.uniform:
            return _count_sort(problem, source)
        return (*_steps(Sort(source, listed)), *_count_sort(problem, listed))
    if source.format == listed.format and not source.uniform:
        return sort_and_pack(problem, source)
    return (*_steps(_copy(problem, source, listed)), *sort_and_pack(problem, listed))


@lru_cache
def list_for(problem: Problem) -> SparseType:
    """The type of a list of the result's terms."""
    dtype, map = problem.definition.value.dtype, problem.format.map
    return list_type(dtype, _result(problem, list_type(dtype, INT64, map).format).coordinates, map)


@lru_cache
def sort_and_pack(problem: Problem, listed: SparseType) -> Plan:
    ordered = replace(list_for(problem), arrangement=Arrangement.SORTED)
    return _steps(Sort(listed, ordered), _copy(problem, ordered, _result(problem, problem.format)))


def _count_sort(problem: Problem, source: SparseType) -> Plan:
    """Scatters a matrix's entries to their rows, and sorts each row."""
    rows = _result(problem, Format("csr", order=problem.format.order))
    by_row, in_order = (replace(rows, arrangement=a) for a in (Arrangement.ANY, Arrangement.SORTED))
    last = (
        []
        if problem.format == rows.format
        else [_copy(problem, rows, _result(problem, problem.format))]
    )
    return _steps(
        _copy(problem, source, by_row), Settle(by_row, _copy(problem, in_order, rows)), *last
    )


def _result(problem: Problem, format: Format) -> SparseType:
    return problem.sparse_type(format, problem.definition.value.dtype, problem.definition.indices)


def _copy(problem: Problem, source: SparseType, result: SparseType) -> Nest:
    """The nest that copies `source` in the order in which it is stored."""
    indices = problem.definition.indices
    copy = Definition(indices, access(0, indices, source.dtype))
    counts = (problem.entries,) * len(source.format.levels)
    copying = replace(problem, definition=copy, operands=(Operand(source, counts),))
    return with_leader(copying, next(nests_for(copying, source.by_level(indices), result)))


def _steps(*jobs: Nest | Sort | Settle) -> Plan:
    return tuple(Step(job, (0,)) for job in jobs)
