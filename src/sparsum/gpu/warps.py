"""Turns a parallel loop into the code of one thread of a grid.

All the threads of a group run a part together, and agree on every value. They part ways only in a
loop with lanes, where each takes its own iterations, and shuffles then combine what they gathered.
"""

from dataclasses import replace

from sparsum import loops as ir
from sparsum.gpu.mapping import Layout
from sparsum.loops import statements as st
from sparsum.loops.grid import WARP, Shuffle
from sparsum.scalar.operators import Operator
from sparsum.vectorize import vectorize


def thread_of(loop: st.Parallel, layout: Layout, block: ir.Var, thread: ir.Var) -> st.Body:
    with ir.trace() as body:
        group = _Group(layout, thread, loop.body)
        worker = (block * layout.block + thread) >> (layout.group.bit_length() - 1)
        ir.emit(st.Let(loop.worker, worker))
        with ir.when(loop.worker < loop.workers):
            if loop.workers is loop.parts:
                ir.emit(st.Let(loop.part, loop.worker), *group.together(loop.body))
            else:
                part = ir.var("part", loop.worker)
                with ir.while_(part < loop.parts):
                    ir.emit(st.Let(loop.part, part), *group.together(loop.body))
                    ir.update(part, loop.workers)
    return vectorize(ir.Kernel((), tuple(body), ()), masked_tails=False).body


def reductions(loop: st.For) -> dict[ir.Var, Operator] | None:
    """The outer variables that a loop folds into, or None if its iterations need each other."""
    statements = list(st.walk(loop.body))
    inner = {name for statement in statements for name in statement.defines()}
    read = {name for statement in statements for name in statement.uses()}
    found: dict[ir.Var, Operator] = {}
    for statement in statements:
        if isinstance(statement, st.Assign) and (total := statement.var) not in inner:
            op = statement.op
            if op is None or total in read or op.identity_in(total.dtype) is None:
                return None
            if found.setdefault(total, op) is not op:
                return None
    return found


def _hoisted(loop: st.For) -> tuple[st.Body, st.Body]:
    """The statements that do the same in every iteration, and the rest. The group can then share
    a sum among the first, which each thread would otherwise compute in full."""
    inner = {name for statement in st.walk(loop.body) for name in statement.defines()}
    varying: set[object] = {loop.var}
    own: set[st.Stmt] = set()
    while True:
        count = len(own)
        for statement in loop.body:
            parts = list(st.walk((statement,)))
            changed = {s.var for s in parts if isinstance(s, st.Let | st.Assign)}
            mentioned = changed | {name for s in parts for name in s.uses()}
            has_effects = any(isinstance(s, st.Store | st.Leave) for s in parts) or changed - inner
            if has_effects or mentioned & varying:
                own.add(statement)
                varying |= changed
                varying |= {s.memory for s in parts if isinstance(s, st.Store | st.Definition)}
        if len(own) == count:
            common = tuple(s for s in loop.body if s not in own)
            return common, tuple(s for s in loop.body if s in own)


def _alone(body: st.Body) -> st.Body:
    """`body` for one thread, without lanes."""
    plain = (replace(s, lanes=1) if isinstance(s, st.For) else s for s in body)
    return tuple(statement.map_bodies(_alone) for statement in plain)


class _Group:
    def __init__(self, layout: Layout, thread: ir.Var, body: st.Body) -> None:
        # Each thread has a stack of its own, and must write all that it will read there.
        self.stack = {s.memory for s in st.walk(body) if isinstance(s, st.Local)}
        self.size, self.width = layout.group, layout.width
        self.lane = ir.let("lane", thread & (self.size - 1))
        first_lane = thread & (WARP - self.size)
        self.members = ir.let("members", (2**self.size - 1) << first_lane)

    def together(self, body: st.Body) -> st.Body:
        if self.size * self.width == 1:
            return _alone(body)
        with ir.trace() as rewritten:
            for statement in body:
                if isinstance(statement, st.Store) and statement.memory not in self.stack:
                    with ir.when(self.lane == 0):
                        ir.emit(statement)
                elif not isinstance(statement, st.For):
                    ir.emit(statement.map_bodies(self.together))
                elif self._can_share(statement) and (totals := reductions(statement)) is not None:
                    common, own = _hoisted(statement)
                    ir.emit(*self.together(common))
                    self._take_turns(replace(statement, body=own), totals)
                else:
                    ir.emit(replace(statement, lanes=1).map_bodies(self.together))
        return tuple(rewritten)

    def _can_share(self, loop: st.For) -> bool:
        return loop.lanes > 1 and self.stack.isdisjoint(st.free_names(loop.body))

    def _take_turns(self, loop: st.For, totals: dict[ir.Var, Operator]) -> None:
        before = {total: ir.let("before", total) for total in totals}
        for total, op in totals.items():
            ir.assign(total, ir.const(op.identity_in(total.dtype), total.dtype))
        start, step = loop.start + self.lane * self.width, self.size * self.width
        with ir.loop("first", start, loop.stop, step=step, unroll=loop.unroll) as first:
            with ir.loop("n", 0, self.width, lanes=self.width) as n:
                ir.emit(st.Let(loop.var, first + n), *_alone(loop.body))
        for total, op in totals.items():
            for bit in range(self.size.bit_length() - 1):
                other = ir.Var(total.dtype, 1, (), "other")
                ir.emit(Shuffle(other, total, self.members, ir.const(1 << bit)))
                ir.update(total, other, op)
            ir.update(total, before[total], op)
