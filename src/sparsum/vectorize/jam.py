"""Runs several iterations of a loop together, if each ends by adding up the lanes of a vector.

Adding across one vector is a long chain of shuffles that use ever fewer lanes. Four vectors can
share those shuffles. The additions are the same, so no result changes.
"""

from __future__ import annotations

from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.vectorize.lanes import spread_over_lanes

_TOGETHER = 4


def jam(loop: st.For, masked_tails: bool) -> st.Body | None:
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
    with ir.trace() as body:
        totals = ir.local("totals", across.dtype, _TOGETHER)
        rest = ir.let("rest", loop.stop - (ir.maximum(loop.stop - loop.start, 0) & _TOGETHER - 1))
        with ir.loop("first", loop.start, rest, step=_TOGETHER) as first:
            vectors = []
            for n in range(_TOGETHER):
                vectors.append(vector := ir.Var(across.dtype, across.args[0].lanes, (), "terms"))
                ir.emit(st.Let(loop.var, first + n), *head, st.Let(vector, across.args[0]))
            sums = ex.AcrossEach(across.dtype, _TOGETHER, tuple(vectors), across.op)
            places = ex.Ramp(first.dtype, _TOGETHER, (ir.const(0),))
            ir.emit(st.Store(totals.memory, places, sums, ex.splat(ir.TRUE, _TOGETHER), None))
            # What follows the sums then runs in lanes of its own, across the iterations.
            lane = ir.word("lane")
            scalars = (s for s in head if isinstance(s, st.Let) and s.var.lanes == 1)
            after = (
                st.Let(loop.var, first + lane),
                *scalars,
                replace(adding, value=totals.load(lane)),
                *tail,
            )
            lanes = st.For(lane, ir.const(0), ir.const(_TOGETHER), 1, _TOGETHER, after)
            ir.emit(*spread_over_lanes(lanes, masked_tails))
        ir.emit(replace(loop, start=rest))
    return tuple(body)


def _can_run_ahead(head: st.Body, tail: st.Body) -> bool:
    """Whether `head` only computes, and from nothing that `tail` changes."""
    changed = {
        s.memory if isinstance(s, st.Store) else s.var
        for s in tail
        if isinstance(s, st.Store | st.Assign)
    }
    pure = (
        isinstance(s, st.Let | st.Prefetch) or (isinstance(s, st.Assign) and s.var.lanes > 1)
        for s in head
    )
    return all(pure) and not changed & {*st.free_names(head)}
