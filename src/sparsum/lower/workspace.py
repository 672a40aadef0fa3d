"""Workspaces, which put right what a nest produces out of order.

The outer loops of such a nest are the result's first levels. Under each of their points, a
thread gathers terms for the remaining levels in memory of its own, then passes the entries on,
sorted and added up. Clearing takes time in proportion to the entries, not to the workspace.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np

from sparsum import loops as ir
from sparsum.formats.maps import Variable
from sparsum.formats.types import SparseType
from sparsum.lower.distinct import CoordinateSorter
from sparsum.lower.fiber import run_end
from sparsum.lower.sort import Columns, sort_range
from sparsum.lower.sweep import Coordinates, Parts, Sink, Sweeper
from sparsum.lower.team import fill
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import MAXIMUM

_STAMP = np.dtype(np.uint16)
PADDING = 64  # Elements between two threads' memory, so that they share no cache line.


class Workspace(Sink):
    """A sink that stands `before` another, and chooses the sweeper's parts. As it is, it counts."""

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        indices = sweeper.nest.result_levels
        outer = min(len(sweeper.nest.entered), len(indices) - 1)
        self.outer, self.inner = indices[:outer], indices[outer:]
        self.op, self.identity = sweeper.nest.op, sweeper.nest.identity
        self.parts_rule = Parts.MANY if self.outer else Parts.ONE

    def before(self, sink: Sink, ordered: bool) -> Sink:
        """Unless `ordered`, `sink` only counts the entries."""
        self.sink, self.ordered = sink, ordered
        return self

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        with self.sink.part(part, worker), self.owned_by(part, worker):
            with nullcontext() if self.outer else self.gathering({}):
                yield

    @contextmanager
    def inside(self, index: Variable, coordinates: Coordinates) -> Iterator[None]:
        with self.sink.inside(index, coordinates) if index in self.outer else nullcontext():
            with self.gathering(coordinates) if self.outer[-1:] == (index,) else nullcontext():
                yield

    @contextmanager
    def gathering(self, coordinates: Coordinates) -> Iterator[None]:
        self.filled = ir.var("filled", 0)
        yield
        self.drain(ir.let("filled", self.filled), coordinates)

    def count(self, entries: ir.Expr, coordinates: Coordinates) -> None:
        """Tells a sink that only counts of so many entries."""
        with ir.loop("n", 0, entries):  # LLVM reduces this loop to one addition.
            with self.sink.inside(self.inner[0], coordinates):
                self.sink.insert(ir.const(0), coordinates)

    def pass_one(self, coordinate: ir.Expr, value: ir.Expr, coordinates: Coordinates) -> None:
        """Gives the sink an entry of the only inner level."""
        known = {**coordinates, self.inner[0]: coordinate}
        with self.sink.inside(self.inner[0], known):
            self.sink.insert(value, known)

    @contextmanager
    def each_point(self, sides: Coordinates, known: Coordinates) -> Iterator[Coordinates]:
        """Runs the block at each point of a box, inside the sink's levels for it."""
        with ExitStack() as nesting:
            for index, side in sides.items():
                known = {**known, index: nesting.enter_context(ir.loop(str(index), 0, side))}
                nesting.enter_context(self.sink.inside(index, known))
            yield known

    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> AbstractContextManager[None]:
        """Wraps one part, which uses the memory of `worker`."""
        return nullcontext()

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        ir.update(self.filled, 1)

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        """Passes on what was gathered, and leaves the workspace ready for more."""
        self.count(filled, coordinates)


def offset_in(sides: Coordinates, coordinates: Coordinates, box: ir.Value = 0) -> ir.Expr:
    """Where a point lies, among boxes with these sides that follow one another."""
    offset = ir.expr(box)
    for index, side in sides.items():
        offset = offset * side + coordinates[index]
    return offset


class Marks(Workspace):
    """Counts the distinct coordinates of one index, and can do nothing more.

    A coordinate has been seen if it is marked with the current stamp, so marks need clearing only
    when the stamps run out.
    """

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        super().__init__(sweeper, type)
        self.index, *self.block = self.inner
        self.extent = sweeper.scope.extents[self.index]
        sweeper.divide(self.parts_rule, private=self.extent)
        self.stride = ir.let("stride", self.extent + PADDING)
        self._marks = ir.allocate("marks", _STAMP, sweeper.workers * self.stride, zeroed=True)

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.marks = self._marks.pinned(worker * self.stride)
        # The stamp is kept behind the marks from one part to the next.
        self.stamp = ir.var("stamp", ir.maximum(self.marks[self.extent], 1))
        yield
        self.marks[self.extent] = self.stamp

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        coordinate = coordinates[self.index]
        ir.update(self.filled, self.marks.load(coordinate) != ir.cast(self.stamp, _STAMP))
        self.marks[coordinate] = self.stamp

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        self.pass_on(filled, coordinates)
        ir.update(self.stamp, filled > 0)
        with ir.when(self.stamp > int(np.iinfo(_STAMP).max)):
            fill(self.marks, 0, self.extent, 0)
            ir.assign(self.stamp, 1)

    def pass_on(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        self.count(filled, coordinates)


class DenseWorkspace(Marks):
    """Sums in an array over one index, with a list of the coordinates that were touched.

    If dense blocks lie under that index, each coordinate has a block of sums.
    """

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        super().__init__(sweeper, type)
        self.sides = {index: sweeper.scope.extents[index] for index in self.block}
        self.size = ir.let("size", math.prod(self.sides.values(), start=self.stride))
        self._sums = ir.allocate("sums", type.dtype, sweeper.workers * self.size, zeroed=True)
        if self.identity:
            fill(self._sums, 0, self._sums.length, self.identity)
        self.sorter = CoordinateSorter(self.extent, self.stride, sweeper.workers)

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.sums, self.touched = self._sums.pinned(worker * self.size), self.sorter.own(worker)
        with super().owned_by(part, worker):
            yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        if self.ordered:
            self.sums.update(self._offset(coordinates), value, self.op)
            self.touched[self.filled] = coordinates[self.index]  # Kept only if it proves new.
        super().insert(value, coordinates)

    def pass_on(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        if not self.ordered:
            super().pass_on(filled, coordinates)
            return
        self.sorter.sort(filled)
        with ir.loop("n", 0, filled) as n:
            known = {**coordinates, self.index: ir.let(str(self.index), self.touched[n])}
            with self.sink.inside(self.index, known), self.each_point(self.sides, known) as point:
                self.sink.insert(self.sums.load(self._offset(point)), point)
            start = self._offset({**known, **dict.fromkeys(self.block, ir.const(0))})
            with ir.loop("n", 0, math.prod(self.sides.values(), start=ir.const(1))) as element:
                self.sums[start + element] = self.identity

    def _offset(self, coordinates: Coordinates) -> ir.Expr:
        return offset_in(self.sides, coordinates, coordinates[self.index])


class ListWorkspace(Workspace):
    """Lists the terms and sorts them. Its size depends on the terms, not on any extent."""

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        super().__init__(sweeper, type)
        sweeper.divide(self.parts_rule)
        longest = _LongestList(sweeper, type).measure(sweeper)
        self.stride = ir.let("stride", longest + PADDING)
        # One very long list must not be multiplied by the number of threads.
        sweeper.workers = ir.let(
            "workers", ir.minimum(sweeper.workers, 1 + sweeper.work // self.stride)
        )
        size = 2 * sweeper.workers * self.stride
        keys = [ir.allocate("listed", INDEX, size) for index in self.inner]
        self._lists = Columns(keys, ir.allocate("terms", type.dtype, size))

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.list = self._lists.after(2 * worker * self.stride)
        yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        self.list.store(self.filled, [*(coordinates[index] for index in self.inner), value])
        ir.update(self.filled, 1)

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        sort_range(self.list, self.list.after(self.stride), filled)
        self._drain_runs(0, ir.const(0), filled, coordinates)

    def _drain_runs(self, depth: int, start: ir.Expr, stop: ir.Expr, outer: Coordinates) -> None:
        """Passes on the terms from `start` to `stop`, which agree in their first `depth` keys."""
        if depth == len(self.inner):
            total = ir.var("sum", self.list.values.load(start))
            with ir.loop("n", start + 1, stop) as n:
                ir.update(total, self.list.values.load(n), self.op)
            self.sink.insert(total, outer)
            return
        index, keys, end = self.inner[depth], self.list.keys[depth], ir.var("end", start)
        with ir.while_(end < stop):
            first = ir.let("first", end)
            coordinates = {**outer, index: ir.let(str(index), keys[first])}
            ir.assign(end, run_end(first + 1, stop, lambda n: keys[n] == coordinates[index]))
            with self.sink.inside(index, coordinates):
                self._drain_runs(depth + 1, first, ir.let("last", end), coordinates)


class _LongestList(Workspace):
    """A sweep that only finds the most terms that any one list will get."""

    def measure(self, sweeper: Sweeper) -> ir.Expr:
        self.by_part = sweeper.team.per_part("longest", sweeper.parts)
        sweeper.sweep(self.before(Sink(), ordered=False))
        longest = ir.var("longest", 0)
        with ir.loop("part", 0, sweeper.parts) as part:
            ir.update(longest, self.by_part[part], MAXIMUM)
        return longest

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.longest = ir.var("longest", 0)
        yield
        self.by_part[part] = self.longest

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        ir.update(self.longest, filled, MAXIMUM)
