"""Keeps a result's entries while they are counted, so that the nest has to run only once.

Each thread has a stage of bounded size. When the result has been allocated, each part's entries
are copied to their place. If a stage overflows, the kernel gives up and says so.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.formats import types
from sparsum.lower.placing import Append, Layers
from sparsum.lower.sort import Columns
from sparsum.lower.sweep import Coordinates, Sweeper
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, exclusive_scan, fill
from sparsum.scalar.dtypes import INDEX

_SPARE = 1000  # The estimate is of an average, from which a small result can be far.


class Stage(Append):
    def __init__(self, sweeper: Sweeper, layers: Layers, last: range) -> None:
        super().__init__(layers, last, None)
        self.parts, self.workers, type = sweeper.parts, sweeper.workers, layers.type
        # A power of two, so that a mask keeps a write inside it until the next check.
        wanted = ir.minimum(sweeper.terms + sweeper.terms // 4 + _SPARE, types.STAGE_LIMIT - 1)
        self.capacity = ir.let("capacity", 1 << ir.bit_length(wanted))
        size = self.capacity * self.workers
        keys = [ir.allocate("staged", type.coordinates, size) for _ in last]
        self.entries = Columns(keys, ir.allocate("staged_values", type.dtype, size))
        self.used = ir.local("used", INDEX, MAX_PARTS)
        fill(self.used, 0, self.workers, 0)
        self.starts, self.lengths = (ir.local(n, INDEX, MAX_PARTS + 1) for n in ("from", "to"))

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        *keys, values = (c.pinned(worker * self.capacity, forgiving=True) for c in self.entries.all)
        self.own = Columns(keys, values)
        start = ir.let("start", self.used[worker])
        self.at = ir.var("at", start)
        with super().part(part, worker):
            yield
        self.starts[part], self.lengths[part] = worker * self.capacity + start, self.at - start
        self.used[worker] = self.at

    @contextmanager
    def _children(self, level: int, parent_placed: ir.Expr) -> Iterator[None]:
        with super()._children(level, parent_placed):
            first = ir.let("first", self.at)
            yield
            if level == self.last.start:
                ir.require(self.at < self.capacity, types.StageOverflow, "the stage is full")
                ir.assign(self.siblings[level].number, self.at - first)

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        self.place_parents(coordinates)
        keys = [coordinates[self.layers.indices[level]] for level in self.last]
        self.own.store(ir.let("n", self.at & (self.capacity - 1)), [*keys, value])
        ir.update(self.at, 1)

    def copy_to(self, values: ir.Buffer) -> None:
        self.lengths[self.parts] = exclusive_scan(self.lengths, self.parts)
        with ir.parallel(self.parts, self.workers) as (part, _):
            staged, first = (
                self.entries.after(self.starts[part]),
                ir.let("first", self.lengths[part]),
            )
            with ir.loop("n", 0, self.lengths[part + 1] - first, lanes=STREAM_LANES) as n:
                known = {
                    self.layers.indices[k]: key[n]
                    for k, key in zip(self.last, staged.keys, strict=True)
                }
                position = self.layers.place(self.last, ir.const(0), first + n, ir.const(-1), known)
                values[position] = staged.values.load(n)
