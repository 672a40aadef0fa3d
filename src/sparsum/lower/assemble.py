"""Builds a sparse result in any format, in parallel and at its exact size.

Levels are laid out from the top. One sweep counts a level's items under the parents that are
already known, and a last sweep places everything. Parts never touch each other's items, so the
result does not depend on which thread ran what.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sparsum import loops as ir
from sparsum.errors import FormatError, OutOfMemoryError
from sparsum.formats.level import Item, Level, Tally
from sparsum.formats.types import SparseType
from sparsum.graph.nodes import Index
from sparsum.lower.sweep import Coordinates, Parts, Sink, Sweeper
from sparsum.lower.tally import Counts, Histograms, OnePerParent, RootCounts
from sparsum.lower.team import take_next
from sparsum.lower.workspace import DenseWorkspace, ListWorkspace, Marks, Workspace
from sparsum.scalar.dtypes import FLOAT64, INDEX
from sparsum.schedule.nest import Write

_WORKSPACES: dict[Write, type[Workspace]] = {
    Write.UNION: Marks,
    Write.DENSE_WORKSPACE: DenseWorkspace,
    Write.LIST_WORKSPACE: ListWorkspace,
}


def assemble(sweeper: Sweeper, type: SparseType) -> list[ir.Buffer]:
    """Gives the result's index arrays, its values, and the number of positions in each level."""
    result = _Result(sweeper, type)
    counts = ir.allocate("counts", INDEX, len(result.indices))
    parents = ir.const(1)
    for group in type.format.groups:
        head = None if type.format.levels[group.start].full else result.count(group, parents)
        for number in group:
            tally = (
                head
                if head is None or number == group.start
                else OnePerParent(head, parents, parents)
            )
            parents = result.lay_out(number, parents, tally)
            counts[number] = parents
    values = ir.allocate("values", type.dtype, parents, zeroed=type.format.levels[-1].full)
    result.place(values)
    return [*result.arrays, values, counts]


def count_positions(level: Level, parents: ir.Expr) -> ir.Expr:
    """`level.count(parents)`, refused if it would overflow."""
    if level.full:
        product = ir.cast(parents, FLOAT64) * ir.cast(level.size, FLOAT64)
        ir.require(product < 2.0**62, OutOfMemoryError, "the dense levels have over 2^62 positions")
    return ir.let("positions", level.count(parents))


class _Result:
    """The levels that have been laid out so far."""

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        self.sweeper, self.type = sweeper, type
        self.indices = type.by_level(sweeper.nest.indices)
        self.sizes = [sweeper.scope.extents[index] for index in self.indices]
        self.levels: list[Level] = []
        self.arrays: list[ir.Buffer] = []
        self.tallies: dict[range, Counts] = {}
        self.workspace: Workspace | None = None
        self.scattered = sweeper.nest.write is Write.SCATTER
        if self.scattered:
            sweeper.divide(Parts.ONE_PER_WORKER, math.prod(self.sizes[:-1], start=ir.const(1)))
        elif sweeper.nest.write is Write.APPEND:
            sweeper.divide(Parts.MANY)
        else:
            self.workspace = _WORKSPACES[sweeper.nest.write](sweeper, type)

    def count(self, group: range, parents: ir.Expr) -> Counts:
        type, team, parts = self.type, self.sweeper.team, self.sweeper.parts
        tally: Counts
        if self.scattered:
            tally = Histograms(type, team, parents, parts)
        else:
            tally = Counts(type, team, parents) if group.start else RootCounts(type, team, parts)
        self.tallies[group] = tally
        self._sweep(group, None)
        tally.finish()
        return tally

    def lay_out(self, number: int, parents: ir.Expr, tally: Tally | None) -> ir.Expr:
        level, size = self.type.format.levels[number], self.sizes[number]
        arrays = {} if tally is None else level.bind(size, {}).layout(tally)
        self.levels.append(level.bind(size, arrays))
        self.arrays += [arrays[name] for name in level.arrays()]
        return count_positions(self.levels[-1], parents)

    def place(self, values: ir.Buffer) -> None:
        self._sweep(self.type.format.groups[-1], values)

    def _sweep(self, last: range, values: ir.Buffer | None) -> None:
        sink: Sink = (_Scatter if self.scattered else _Append)(self, last, values)
        if self.workspace is None or last.stop <= len(self.workspace.outer):
            self.sweeper.sweep(sink)
        elif self.sweeper.nest.write is not Write.UNION:
            self.sweeper.sweep(self.workspace.before(sink, ordered=values is not None))
        elif values is None:
            self.sweeper.sweep_operands(self.workspace.before(sink, ordered=False))
        else:
            self.sweeper.sweep(sink)

    def place_item(
        self, group: range, parent: ir.Expr, number: ir.Expr, coordinates: Coordinates
    ) -> ir.Expr:
        """Places one item in each level of `group`, and gives its position in the last."""
        rank = number - self.tallies[group].offsets()[parent]
        for level in group:
            coordinate = coordinates[self.indices[level]]
            if (bits := self.type.format.crd_width) and bits < 64:
                fits = coordinate <= int(np.iinfo(self.type.coordinates).max)
                ir.require(
                    fits, FormatError, f"a coordinate is too large for {bits}-bit coordinates"
                )
            parent = ir.let("p", self.levels[level].place(parent, Item(coordinate, rank, number)))
            rank, number = ir.const(0), parent
        return parent


class _Append(Sink):
    """Takes entries in order. It places the groups above `last`, and counts or places that one.

    An item above the last level exists only if something is stored under it. So it is placed
    when the first such entry arrives, and a flag remembers that it has been.
    """

    def __init__(self, result: _Result, last: range, values: ir.Buffer | None) -> None:
        self.result, self.last, self.values = result, last, values
        self.groups = [group for group in result.type.format.groups if group.start <= last.start]
        self.closing = {result.indices[group[-1]]: group for group in self.groups}
        self.placed: dict[range, ir.Var] = {}
        self.positions: dict[int, ir.Expr] = {-1: ir.const(0)}
        self.numbers: dict[int, ir.Var] = {}

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.part_number = part
        with self._children(0, ir.TRUE):
            yield

    @contextmanager
    def inside(self, index: Index, coordinates: Coordinates) -> Iterator[None]:
        group = self.closing.get(index)
        if group is None or group.stop == len(self.result.indices):
            yield
        elif group == self.last:
            # One entry proves that this item exists, and the rest need not be computed.
            with ir.block("item") as self.leave_if:
                yield
        elif not self.placed and group not in self.result.tallies:
            self.positions[group.start] = ir.let("p", self._position(group, coordinates))
            with self._children(group.stop, ir.TRUE):
                yield
        else:
            self.positions[group[-1]] = ir.var("p", 0)
            self.placed[group] = placed = ir.var("placed", ir.FALSE)
            with self._children(group.stop, placed):
                yield

    @contextmanager
    def _children(self, level: int, parent_placed: ir.Expr) -> Iterator[None]:
        """Wraps the items of `level` under one parent."""
        self.numbers[level] = ir.var("number", 0)
        if parent_placed is ir.TRUE:
            self._start_numbering(level)
        yield
        if self.values is None and level == self.last.start:
            with ir.when(parent_placed):
                tally = self.result.tallies[self.last]
                tally.record(self.part_number, self.positions[level - 1], self.numbers[level])

    def _start_numbering(self, level: int) -> None:
        for group, tally in self.result.tallies.items():
            if group.start == level and (self.values is not None or group != self.last):
                ir.assign(
                    self.numbers[level], tally.first(self.part_number, self.positions[level - 1])
                )

    def _position(self, group: range, coordinates: Coordinates) -> ir.Expr:
        parent = self.positions[group.start - 1]
        if group not in self.result.tallies:
            coordinate = coordinates[self.result.indices[group.start]]
            return self.result.levels[group.start].locate(parent, coordinate)
        number = self.numbers[group.start]
        position = self.result.place_item(group, parent, ir.let("number", number), coordinates)
        ir.update(number, 1)
        return position

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        for group, placed in self.placed.items():
            with ir.when(~placed):
                position = self.positions[group[-1]]
                assert isinstance(position, ir.Var)
                ir.assign(position, self._position(group, coordinates))
                ir.assign(placed, ir.TRUE)
                self._start_numbering(group.stop)
        if self.values is not None:
            self.values[self._position(self.last, coordinates)] = value
            return
        ir.update(self.numbers[self.last.start], 1)
        if self.last.stop < len(self.result.indices):
            self.leave_if(ir.TRUE)


class _Scatter(Sink):
    """Takes entries for a format whose only sparse level is the last, parents in any order."""

    def __init__(self, result: _Result, last: range, values: ir.Buffer | None) -> None:
        self.result, self.last, self.values = result, last, values

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        tally = self.result.tallies[self.last]
        assert isinstance(tally, Histograms)
        self.numbers = tally.row(part)
        yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        result, parent = self.result, ir.const(0)
        for level, index in zip(result.levels[: self.last.start], result.indices, strict=False):
            parent = ir.let("p", level.locate(parent, coordinates[index]))
        number = take_next(self.numbers, parent)
        if self.values is not None:
            self.values[result.place_item(self.last, parent, number, coordinates)] = value
