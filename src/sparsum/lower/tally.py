"""Counts of a level's items under each parent, and the offsets that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats import types
from sparsum.formats.level import Holds
from sparsum.formats.types import PositionsOverflow, SparseType
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, Team, exclusive_scan
from sparsum.scalar.dtypes import INDEX, INT32, INT64


class Counts:
    """The tally of a level in which each parent's items all come from one part."""

    def __init__(self, type: SparseType, team: Team, parents: ir.Expr) -> None:
        self.type, self.team, self.parents = type, team, parents
        self.total = ir.const(0)
        self._offsets = ir.allocate("positions", type.positions, parents + 1, zeroed=True)

    def record(self, part: ir.Expr, parent: ir.Expr, count: ir.Expr) -> None:
        if self.type.format.pos_width or self.type.coordinates.itemsize == 8:
            self._require_fit(count)
        self._offsets[parent + 1] = count

    def first(self, part: ir.Expr, parent: ir.Expr) -> ir.Expr:
        """The number of the first item that `part` places under `parent`."""
        return self._offsets[parent]

    def finish(self) -> None:
        """Turns the counts into offsets."""
        counts, team = self._offsets.after(1), self.team
        parts = team.workers(self.parents // 2)
        before = ir.local("before", INDEX, MAX_PARTS)
        with team.chunks(self.parents, parts) as (part, start, stop):
            subtotal = ir.var("subtotal", 0)
            with ir.loop("parent", start, stop, lanes=STREAM_LANES) as parent:
                ir.update(subtotal, counts[parent])
            before[part] = subtotal
        self.total = exclusive_scan(before, parts)
        self._require_fit(self.total)
        with team.chunks(self.parents, parts) as (part, start, stop):
            running = ir.var("running", before[part])
            with ir.loop("parent", start, stop) as parent:
                ir.update(running, counts[parent])
                counts[parent] = running

    def _require_fit(self, count: ir.Expr) -> None:
        dtype, fixed = self.type.positions, self.type.format.pos_width
        if dtype.itemsize < 8:
            limit = int(np.iinfo(dtype).max) if fixed else types.NARROW_LIMIT
            message = f"the tensor has too many entries for {8 * dtype.itemsize}-bit positions"
            ir.require(count <= limit, FormatError if fixed else PositionsOverflow, message)

    # What levels see.

    def offsets(self) -> ir.Buffer:
        return self._offsets

    def allocate(self, holds: Holds, count: ir.Value) -> ir.Buffer:
        return ir.allocate(holds, self.type.index_type(holds), count)

    def require_each(self, count: int, message: str) -> None:
        with ir.loop("parent", 0, self.parents) as parent:
            items = self._offsets[parent + 1] - self._offsets[parent]
            ir.require(items == count, FormatError, message)


class RootCounts(Counts):
    """The tally of a first level, whose one parent gets items from every part."""

    def __init__(self, type: SparseType, team: Team, parts: ir.Expr) -> None:
        super().__init__(type, team, ir.const(1))
        self.parts = parts
        self._by_part = ir.local("by_part", INDEX, MAX_PARTS)

    def record(self, part: ir.Expr, parent: ir.Expr, count: ir.Expr) -> None:
        self._by_part[part] = count

    def first(self, part: ir.Expr, parent: ir.Expr) -> ir.Expr:
        return self._by_part[part]

    def finish(self) -> None:
        self.total = exclusive_scan(self._by_part, self.parts)
        self._require_fit(self.total)
        self._offsets[1] = self.total


class Histograms(Counts):
    """The tally of a level whose parents are visited in any order, each by any part.

    A part first counts in a row of its own. After `finish`, the row holds the number of the next
    item that the part will place under each parent.
    """

    def __init__(self, type: SparseType, team: Team, parents: ir.Expr, parts: ir.Expr) -> None:
        super().__init__(type, team, parents)
        self.parts = parts
        dtype = INT32 if type.positions == type.coordinates == INT32 else INT64
        self._rows = ir.allocate("histograms", dtype, parts * parents, zeroed=True)

    def row(self, part: ir.Expr) -> ir.Buffer:
        return self._rows.after(part * self.parents)

    def finish(self) -> None:
        with self._each_parent() as parent:
            count = ir.var("count", 0)
            with ir.loop("row", 0, self.parts) as part:
                ir.update(count, self.row(part)[parent])
            self.record(ir.const(0), parent, count)
        super().finish()
        with self._each_parent() as parent:
            running = ir.var("running", self._offsets[parent])
            with ir.loop("row", 0, self.parts) as part:
                row = self.row(part)
                items = ir.let("items", row[parent])
                row[parent] = running
                ir.update(running, items)

    @contextmanager
    def _each_parent(self) -> Iterator[ir.Expr]:
        workers = self.team.workers(self.parts * self.parents // STREAM_LANES)
        with self.team.chunks(self.parents, workers) as (_, start, stop):
            with ir.loop("parent", start, stop, lanes=STREAM_LANES) as parent:
                yield parent


@dataclass
class OnePerParent:
    """The tally of a level that lists its items together with the level above."""

    head: Counts
    parents: ir.Expr
    total: ir.Expr

    def offsets(self) -> ir.Buffer:
        raise FormatError("a level that does not branch has no offsets")

    def allocate(self, holds: Holds, count: ir.Value) -> ir.Buffer:
        return self.head.allocate(holds, count)

    def require_each(self, count: int, message: str) -> None:
        ir.require(ir.expr(count == 1), FormatError, message)
