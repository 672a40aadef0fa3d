"""Runs several iterations of a loop together, if each ends by adding up the lanes of a vector.

Adding across one vector is a long chain of shuffles that use ever fewer lanes. Four vectors can
share those shuffles. The additions are the same, so no result changes.
"""

from __future__ import annotations

from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st

_TOGETHER = 4


def jam(loop: st.For) -> st.Body | None:
    """The loop in groups and then its remainder, or None if it does not have that form."""
    found = [s for s in loop.body if isinstance(s, st.Assign) and isinstance(s.value, ex.Across)]
    if len(found) != 1 or loop.step > 1 or any(statement.nests for statement in loop.body):
        return None
    (adding,), cut = found, loop.body.index(found[0])
    head, across, tail = loop.body[:cut], adding.value, loop.body[cut + 1 :]
    assert isinstance(across, ex.Across)
    if (
        across.dtype.kind not in "iuf"
        or across.args[0].lanes < 8
        or not _can_run_ahead(head, (adding, *tail))
    ):
        return None
    totals = ir.Buffer(ir.Memory("totals", across.dtype))
    needed = {adding.var, *st.free_names((replace(adding, value=ir.TRUE), *tail))}
    kept = [s.var for s in head if isinstance(s, st.Let) and s.var in needed]
    with ir.trace() as body:
        ir.emit(st.Local(totals.memory, _TOGETHER))
        rest = ir.let("rest", loop.stop - (ir.maximum(loop.stop - loop.start, 0) & _TOGETHER - 1))
        with ir.loop("first", loop.start, rest, step=_TOGETHER) as first:
            vectors, saved = [], []
            for n in range(_TOGETHER):
                ir.emit(st.Let(loop.var, first + n), *head)
                vectors.append(_copy(across.args[0]))
                saved.append([st.Let(name, _copy(name)) for name in kept])
            sums = ex.AcrossEach(across.dtype, _TOGETHER, tuple(vectors), across.op)
            places, everywhere = (
                ex.Ramp(first.dtype, _TOGETHER, (ir.const(0),)),
                ex.splat(ir.TRUE, _TOGETHER),
            )
            ir.emit(st.Store(totals.memory, places, sums, everywhere, None))
            for n, lets in enumerate(saved):
                added = replace(adding, value=totals.load(n))
                ir.emit(st.Let(loop.var, first + n), *lets, added, *tail)
        ir.emit(replace(loop, start=rest))
    return tuple(body)


def _copy(value: ir.Expr) -> ir.Var:
    """A variable of its own, which the next iteration will not redefine."""
    ir.emit(st.Let(copy := ir.Var(value.dtype, value.lanes, (), "kept"), value))
    return copy


def _can_run_ahead(head: st.Body, tail: st.Body) -> bool:
    changed = {
        s.memory if isinstance(s, st.Store) else s.var
        for s in tail
        if isinstance(s, st.Store | st.Assign)
    }
    return all(isinstance(s, st.Let | st.Prefetch) for s in head) and not changed & {
        *st.free_names(head)
    }
