"""Counts of a level's items under each parent, and the arrays that its layout makes from them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from sparsum import loops as ir
from sparsum.errors import FormatError, OutOfMemoryError
from sparsum.formats import types
from sparsum.formats.level import Holds, PerParent
from sparsum.formats.types import PositionsOverflow, SparseType
from sparsum.lower.team import STREAM_LANES, Team
from sparsum.scalar.dtypes import FLOAT64, INDEX, INT32, INT64
from sparsum.scalar.operators import ADD, MAXIMUM, Operator


def product(*factors: ir.Value) -> ir.Expr:
    """A number of elements, refused if it would overflow."""
    exact, rough = ir.const(1), ir.expr(1.0)
    for factor in factors:
        exact, rough = exact * factor, rough * ir.cast(factor, FLOAT64)
    if len(factors) > 1:
        ir.require(rough < 2.0**62, OutOfMemoryError, "the format needs over 2^62 positions")
    return ir.let("size", exact)


class _FixedWidth(ir.Buffer):
    """An array in a width that the user chose, which refuses an index that does not fit."""

    def __init__(self, buffer: ir.Buffer, holds: Holds) -> None:
        super().__init__(buffer.memory, length=buffer.length)
        self.message = f"an index is too large for {8 * self.dtype.itemsize}-bit {holds}"

    def update(self, index: ir.Value, value: ir.Value, op: Operator | None = None) -> None:
        value = ir.let("index", ir.cast(value, INDEX))
        ir.require(value <= int(np.iinfo(self.dtype).max), FormatError, self.message)
        super().update(index, value, op)


class OneEach:
    """The tally of a level with one item for each parent, such as those after COO's first.

    It has what all tallies share. `next_level` is counted only for a layout that asks about it.
    """

    def __init__(self, type: SparseType, team: Team, parents: ir.Expr) -> None:
        self.type, self.team, self.parents = type, team, parents
        self.total = parents
        self.next_level: OneEach | None = None

    @property
    def most(self) -> ir.Expr:
        return ir.const(1)

    def items(self, parent: ir.Expr) -> ir.Expr:
        return ir.const(1)

    def first(self, parent: ir.Expr) -> ir.Expr:
        raise FormatError("a level that does not branch has no range of coordinates")

    last = first

    def below(self, number: ir.Expr) -> ir.Expr:
        if self.next_level is None:
            raise FormatError(
                f"{self.type.format} sorts a level by its children, which needs a sparse level next"
            )
        return self.next_level.items(number)

    def offsets(self) -> ir.Buffer:
        return self.scan(self.items)

    def allocate(self, holds: Holds, *shape: ir.Value, zeroed: bool = False) -> ir.Buffer:
        buffer = ir.allocate(holds, self.type.index_type(holds), product(*shape), zeroed)
        fixed = {"positions": self.type.format.pos_width, "coordinates": self.type.format.crd_width}
        return _FixedWidth(buffer, holds) if (fixed.get(holds) or 64) < 64 else buffer

    def array(self, holds: Holds, value: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        array = self.allocate(holds, self.parents if count is None else count)
        with self.each(array.length) as n:
            array[n] = value(n)
        return array

    def scan(self, size: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        count = ir.let("count", self.parents if count is None else count)
        offsets = ir.allocate("positions", self.type.positions, count + 1)
        offsets[0] = 0
        self._scan(size, count, offsets)
        return offsets

    @contextmanager
    def each(self, count: ir.Value) -> Iterator[ir.Expr]:
        count = ir.let("count", count)
        with self.team.chunks(count, self.team.workers(self.work(count))) as (_, start, stop):
            with ir.loop("n", start, stop) as n:
                yield n

    def work(self, count: ir.Expr) -> ir.Expr:
        """A layout's loop costs in proportion to its length, or to the level that it weighs."""
        return count if self.next_level is None else 16 * self.next_level.parents

    def require(self, condition: ir.Expr, message: str) -> None:
        ir.require(condition, FormatError, message)

    def _scan(self, size: PerParent, count: ir.Expr, offsets: ir.Buffer) -> ir.Expr:
        """Sets `offsets[n + 1]` to the total of `size` up to `n`, and gives the last."""
        parts = self.team.workers(count // 2)
        before = self._by_part(size, count, parts, ADD)
        total = self.team.scan(before, parts)
        self._require_fit(total)
        with self.team.chunks(count, parts) as (part, start, stop):
            running = ir.var("running", before[part])
            with ir.loop("n", start, stop) as n:
                ir.update(running, size(n))
                offsets[n + 1] = running
        return total

    def _by_part(self, size: PerParent, count: ir.Expr, parts: ir.Expr, op: Operator) -> ir.Buffer:
        results = self.team.per_part("by_part", parts)
        with self.team.chunks(count, parts) as (part, start, stop):
            result = ir.var("subtotal", 0)
            with ir.loop("n", start, stop, lanes=STREAM_LANES) as n:
                ir.update(result, size(n), op)
            results[part] = result
        return results

    def _require_fit(self, count: ir.Expr) -> None:
        dtype, fixed = self.type.positions, self.type.format.pos_width
        if dtype.itemsize < 8:
            limit = int(np.iinfo(dtype).max) if fixed else types.NARROW_LIMIT
            message = f"the tensor needs too many slots for {8 * dtype.itemsize}-bit positions"
            ir.require(count <= limit, FormatError if fixed else PositionsOverflow, message)


class Counts(OneEach):
    """The tally of a level in which each parent's items all come from one part."""

    def __init__(
        self, type: SparseType, team: Team, parents: ir.Expr, ranged: bool = False
    ) -> None:
        super().__init__(type, team, parents)
        self._offsets = ir.allocate("positions", type.positions, parents + 1, zeroed=True)
        self._ranges = ir.allocate("ranges", INDEX, 2 * parents, zeroed=True) if ranged else None

    def record(self, part: ir.Expr, parent: ir.Expr, count: ir.Expr) -> None:
        if self.type.format.pos_width or self.type.coordinates.itemsize == 8:
            self._require_fit(count)
        self._offsets[parent + 1] = count

    def record_range(self, parent: ir.Expr, first: ir.Expr, last: ir.Expr) -> None:
        if self._ranges is not None:
            self._ranges[2 * parent], self._ranges[2 * parent + 1] = first, last + 1

    def finish(self) -> None:
        """Turns the counts into offsets."""
        self.total = self._scan(lambda n: self._offsets[n + 1], self.parents, self._offsets)

    def start(self, part: ir.Expr, parent: ir.Expr) -> ir.Expr:
        """The number of the first item that `part` places under `parent`."""
        return self._offsets[parent]

    @cached_property
    def most(self) -> ir.Expr:
        parts, most = self.team.workers(self.parents), ir.var("most", 0)
        by_part = self._by_part(self.items, self.parents, parts, MAXIMUM)
        with ir.loop("part", 0, parts) as part:
            ir.update(most, by_part[part], MAXIMUM)
        return ir.let("most", most)

    def items(self, parent: ir.Expr) -> ir.Expr:
        return self._offsets[parent + 1] - self._offsets[parent]

    def first(self, parent: ir.Expr) -> ir.Expr:
        assert self._ranges is not None
        return self._ranges[2 * parent]

    def last(self, parent: ir.Expr) -> ir.Expr:
        assert self._ranges is not None
        return self._ranges[2 * parent + 1] - 1

    def offsets(self) -> ir.Buffer:
        return self._offsets


class RootCounts(Counts):
    """The tally of a first level, whose one parent gets items from every part."""

    def __init__(self, type: SparseType, team: Team, parts: ir.Expr) -> None:
        super().__init__(type, team, ir.const(1))
        self.parts = parts
        self._starts = team.per_part("starts", parts)

    def record(self, part: ir.Expr, parent: ir.Expr, count: ir.Expr) -> None:
        self._starts[part] = count

    def start(self, part: ir.Expr, parent: ir.Expr) -> ir.Expr:
        return self._starts[part]

    def finish(self) -> None:
        self.total = self.team.scan(self._starts, self.parts)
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
