"""Builds a sparse result in any format, in parallel and at its exact size.

Levels are laid out from the top. One sweep counts a level's items under the parents that are
already known, and a last sweep places everything. Parts never touch each other's items, so the
result does not depend on which thread ran what.
"""

import math
from types import SimpleNamespace
from typing import Any

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Entry, Level
from sparsum.formats.types import SparseType
from sparsum.lower.box import BoxWorkspace
from sparsum.lower.flags import FlaggedWorkspace
from sparsum.lower.largest import CountUpTo, Largest, MarkUpTo
from sparsum.lower.placing import Append, Layers, Scatter
from sparsum.lower.stage import Stage
from sparsum.lower.sweep import Parts, Sink, Sweeper
from sparsum.lower.tally import Counts, Histograms, OneEach, RootCounts, product
from sparsum.lower.workspace import DenseWorkspace, ListWorkspace, Marks, Workspace
from sparsum.scalar.dtypes import INDEX
from sparsum.schedule.nest import Write

_WORKSPACES: dict[Write, type[Workspace]] = {
    Write.UNION: Marks,
    Write.DENSE_WORKSPACE: DenseWorkspace,
    Write.FLAGGED_WORKSPACE: FlaggedWorkspace,
    Write.BOX_WORKSPACE: BoxWorkspace,
    Write.LIST_WORKSPACE: ListWorkspace,
}


def assemble(sweeper: Sweeper, type: SparseType) -> list[ir.Buffer]:
    """Gives the result's index arrays, its values, and the number of positions in each level."""
    return _Assembler(sweeper, type).run()


def count_positions(level: Level, parents: ir.Expr) -> ir.Expr:
    if level.full:
        product(parents, level.size)
    return ir.let("positions", level.count(parents))


class _Assembler:
    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        self.sweeper, self.type, self.write = sweeper, type, sweeper.nest.write
        self.layers = Layers(type, sweeper.nest.result_levels)
        self.sizes = [sweeper.scope.extents[index] for index in self.layers.indices]
        self.arrays: list[ir.Buffer] = []
        self.workspace: Workspace | None = None
        self.stage: Stage | None = None
        if self.write is Write.SCATTER:
            sweeper.divide(Parts.ONE_PER_WORKER, math.prod(self.sizes[:-1], start=ir.const(1)))
        elif self.write is Write.APPEND or (self.write is Write.UNION and sweeper.nest.staged):
            sweeper.divide(Parts.ONE if sweeper.nest.kept and len(self.sizes) == 1 else Parts.MANY)
        else:
            self.workspace = _WORKSPACES[self.write](sweeper, type)

    def run(self) -> list[ir.Buffer]:
        format, parents = self.type.format, ir.const(1)
        counts = ir.allocate("counts", INDEX, len(format.levels))
        for group in format.groups:
            tally = self._tally(group, parents)
            for number in group:
                parents = counts[number] = self._lay_out(number, tally)
                placed, tally = tally.total, OneEach(self.type, self.sweeper.team, parents)
        last = format.traits[-1]
        all_placed = last.numbered and not last.holes and not format.pads
        values = ir.allocate(
            "values", self.type.dtype, parents, parents != placed if all_placed else True
        )
        if self.stage:
            self.stage.copy_to(values)
        else:
            self._sweep(self.layers, format.groups[-1], values)
        return [*self.arrays, values, counts]

    def _tally(self, group: range, parents: ir.Expr) -> OneEach:
        format, number = self.type.format, group.start
        if not format.levels[number].full:
            return self._count(self.layers, group, parents)
        tally = OneEach(self.type, self.sweeper.team, parents)
        below = next((g for g in format.groups if g.start == group.stop), None)
        if "below" in format.traits[number].asks and below and not format.levels[below.start].full:
            # This level's order is not yet known, so the next is counted as if it had none.
            size = self.sizes[number]
            in_order: Any = SimpleNamespace(locate=lambda p, c: Entry(c, p * size + c))
            layers = Layers(
                self.type,
                self.layers.indices,
                [*self.layers.levels, in_order],
                {**self.layers.tallies},
            )
            tally.next_level = self._count(layers, below, product(parents, size))
        return tally

    def _count(self, layers: Layers, group: range, parents: ir.Expr) -> Counts:
        type, team, parts = self.type, self.sweeper.team, self.sweeper.parts
        traits = type.format.traits[group.start]
        tally: Counts
        if self.write is Write.SCATTER:
            tally = Histograms(type, team, parents, parts)
        elif group.start == 0 and traits.shareable and traits.numbered:
            tally = RootCounts(type, team, parts)
        else:
            tally = Counts(type, team, parents, ranged=bool({"first", "last"} & traits.asks))
        layers.tallies[group] = tally
        if traits.numbered or layers is not self.layers:
            self._sweep(layers, group, None)
            tally.finish()
        return tally

    def _lay_out(self, number: int, tally: OneEach) -> ir.Expr:
        level, size, levels = (
            self.type.format.levels[number],
            self.sizes[number],
            self.layers.levels,
        )
        above = levels[-1] if levels else None
        arrays = level.bind(size, {}, above).layout(tally)
        if arrays.keys() != level.arrays().keys():
            raise FormatError(f"the layout() of {level} must return {', '.join(level.arrays())}")
        for name, holds in level.arrays().items():
            if arrays[name].dtype != self.type.index_type(holds):
                raise FormatError(f"the layout() of {level} must make {name} an array of {holds}")
            self.arrays.append(arrays[name])
        levels.append(level.bind(size, arrays, above))
        return count_positions(levels[-1], tally.parents)

    def _sweep(self, layers: Layers, last: range, values: ir.Buffer | None) -> None:
        sink: Sink = (Scatter if self.write is Write.SCATTER else Append)(layers, last, values)
        ordered = values is not None or self.type.format.traits[last.start].follows
        if (
            self.sweeper.nest.staged
            and last == self.type.format.groups[-1]
            and layers is self.layers
        ):
            sink = self.stage = Stage(self.sweeper, layers, last)
            ordered = True
        workspace = self.workspace
        if (kept := self.sweeper.nest.kept) and last.stop == len(self.sizes):
            sweeper, k = self.sweeper, self.sweeper.scope.extents[kept]
            if values is not None:
                sink = Largest(sweeper, self.type, ir.minimum(k, values.length)).before(sink, True)
            elif isinstance(workspace, Marks | FlaggedWorkspace):
                workspace = MarkUpTo(sweeper, self.type, k)
            else:
                sink = CountUpTo(sweeper, self.type, k).before(sink, False)
        if workspace is None or last.stop <= len(workspace.outer):
            self.sweeper.sweep(sink)
        elif self.write is not Write.UNION:
            self.sweeper.sweep(workspace.before(sink, ordered))
        elif ordered:
            self.sweeper.sweep(sink)
        else:
            self.sweeper.sweep_operands(workspace.before(sink, ordered))
