"""Shares a nest among a GPU's threads. The loops, merges and assembly are those of `lower`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sparsum import loops as ir
from sparsum.formats.level import Level
from sparsum.formats.types import SparseType
from sparsum.gpu.mapping import Layout, has_races
from sparsum.graph.nodes import survives
from sparsum.loops.grid import AtomicStore, Scan, has_atomic
from sparsum.lower.assemble import assemble
from sparsum.lower.dense import Elements, write_values
from sparsum.lower.fiber import bisect
from sparsum.lower.iterate import Window, plain
from sparsum.lower.operands import DenseOperand, Parameters, SparseOperand
from sparsum.lower.scope import Scope
from sparsum.lower.sweep import Coordinates, Parts, Sweeper
from sparsum.lower.team import Team, fill
from sparsum.scalar.dtypes import INDEX
from sparsum.schedule.nest import Nest, Write

_MOST_WORKERS = 1 << 24
_SCALAR_PARTS = 1 << 13  # Each ends in an atomic operation on the one result.


class GridTeam(Team):
    """There is a thread for everything, and the device's own scan adds up what they count."""

    def workers(self, work: ir.Expr, private: ir.Value = 0) -> ir.Expr:
        return ir.let("workers", ir.maximum(1, ir.minimum(work, _MOST_WORKERS)))

    def per_part(self, name: str, parts: ir.Expr) -> ir.Buffer:
        return ir.allocate(name, INDEX, parts + 1)

    def scan(self, per_part: ir.Buffer, parts: ir.Expr) -> ir.Expr:
        ir.emit(Scan(per_part.memory, parts))
        return ir.let("total", per_part[parts])


def lower_nest(layout: Layout, nest: Nest, parameters: Parameters) -> list[ir.Buffer]:
    sweeper = (_Shares if layout.cut else _Iterations)(nest, parameters, layout)
    if nest.write is Write.SHARE:
        return [write_values(sweeper)]
    if isinstance(nest.result, SparseType):
        return assemble(sweeper, nest.result)
    _write_dense(sweeper, parameters.dense("out", nest.result), layout)
    return []


def _write_dense(sweeper: Sweeper, out: DenseOperand, layout: Layout) -> None:
    """`out` holds zeros, unless the nest overwrites it."""
    nest = sweeper.nest
    if nest.write is Write.UPDATE and nest.identity:
        fill(out.values, 0, math.prod(out.shape, start=ir.const(1)), nest.identity)
    if not has_races(nest, layout):
        sweeper.divide(Parts.MANY)
        sweeper.sweep(Elements(nest, out))
    elif not has_atomic(nest.op, out.values.dtype):
        sweeper.divide(Parts.ONE)
        sweeper.sweep(Elements(nest, out))
    else:
        sweeper.divide(Parts.MANY if nest.indices else Parts.REPEATABLE)
        sweeper.sweep((_Atomically if nest.indices else _OncePerPart)(nest, out))


class _Atomically(Elements):
    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        offset = self.out.offset([coordinates[index] for index in self.nest.indices])
        value = ir.cast(value, self.values.dtype)
        ir.emit(AtomicStore(self.values.memory, offset, value, ir.TRUE, self.nest.op))


class _OncePerPart(_Atomically):
    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.total = ir.var("sum", ir.const(self.nest.identity, self.values.dtype))
        yield
        super().insert(self.total, {})

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        ir.update(self.total, value, self.nest.op)


class _Iterations(Sweeper):
    """A part is one iteration of the outermost loop, where those can be numbered."""

    def __init__(self, nest: Nest, parameters: Parameters, layout: Layout) -> None:
        super().__init__(nest, parameters)
        self.layout, self._own_tables = layout, {}

    def divide(self, rule: Parts, private: ir.Value = 0) -> None:
        self.serial = rule is Parts.ONE or not self._can_split()
        count = ir.const(1) if self.serial else ir.let("count", self._count())
        each = (count - 1) // _SCALAR_PARTS + 1 if rule is Parts.REPEATABLE else 1
        lanes = self.nest.loops[0].lanes if self.nest.loops else 1
        self.each = ir.let("each", ir.maximum(each, lanes))
        self.parts = self.workers = ir.let("parts", ir.maximum((count - 1) // self.each + 1, 1))

    def _count(self) -> ir.Expr:
        """At least the iterations of the outermost loop, from what the host knows."""
        nest, index = self.nest, self.nest.order[0]
        merged = nest.merged(index, nest.value, ())
        if not merged or survives(nest.value, merged.__contains__):
            return self.scope.extents[index]
        entries = sum((self.scope.sparse[a].counts[n] for a, n in merged.items()), ir.const(0))
        return ir.minimum(entries, self.scope.extents[index])

    def _window(self, scope: Scope, part: ir.Expr) -> Window | None:
        nest, loop = self.nest, self.nest.loops[0]
        if self.serial:
            return None
        if nest.merged(loop.index, nest.value, scope.coordinates):
            driver = plain(loop, nest.value, scope)
            if driver is None or not nest.traits(driver, scope.paths[driver].depth).compact:
                return super()._window(scope, part)
            first, stop = scope.fiber(driver).start, scope.fiber(driver).stop
        else:
            first, stop = ir.const(0), scope.extents[loop.index]
        start = ir.let("start", first + part * self.each)
        return Window(start, ir.let("stop", start + ir.minimum(self.each, stop - start)))


@dataclass
class _Clipped(SparseOperand):
    """An operand of which only some slots of one level can be seen."""

    clipped: int
    within: Window

    def level(self, number: int) -> Level:
        level = super().level(number)
        slots = level.slots

        def clipped(parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
            start, stop = slots(parent)
            return ir.maximum(start, self.within.start), ir.minimum(stop, self.within.stop)

        if number == self.clipped:
            vars(level)["slots"] = clipped
        return level


class _Shares(_Iterations):
    """A part is an equal stretch of the path through one operand's rows and entries.

    It runs the ordinary loops, over the rows that it touches and the entries that it can see.
    So each row of it is a segment of a sum, which goes to the result in one atomic operation.
    """

    def divide(self, rule: Parts, private: ir.Value = 0) -> None:
        assert self.layout.cut is not None
        self.cut, self.operand = self.layout.cut, self.scope.sparse[self.layout.cut]
        self.listed = self.operand.type.has_runs(0)  # Then the first level has every entry.
        rows, entries = self.operand.counts
        steps = entries if self.listed else rows + entries
        self.parts = self.workers = ir.let("parts", steps // self.layout.share + 1)

    @contextmanager
    def _root(self, worker: ir.Expr) -> Iterator[Scope]:
        steps = [ir.let("step", (worker + n) * self.layout.share) for n in (0, 1)]
        self.rows: Window | None = None
        if not self.listed:
            level, rows = self.operand.level(1), self.operand.counts[0]
            first, last = (
                bisect(0, rows, lambda row: row + level.count(row + 1) < step)  # noqa: B023
                for step in steps
            )
            steps = [ir.let("slot", steps[0] - first), ir.let("slot", steps[1] - last)]
            self.rows = Window(first, ir.let("stop", ir.minimum(last + 1, rows)))
        clipped = 0 if self.listed else 1
        seen = _Clipped(**vars(self.operand), clipped=clipped, within=Window(*steps))
        self.scope = replace(self.scope, sparse={**self.scope.sparse, self.cut: seen})
        with super()._root(worker) as scope:
            yield scope

    def _window(self, scope: Scope, part: ir.Expr) -> Window | None:
        return self.rows
