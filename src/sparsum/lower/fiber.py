"""The children of one parent, and the ways to find a coordinate among them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sparsum import loops as ir
from sparsum.formats.level import Entry, Level

# Greater than every coordinate.
END = 2**63 - 1


@dataclass
class Fiber:
    """The slots `start` to `stop` of a level. With `runs`, neighbours can share a coordinate."""

    level: Level
    parent: ir.Expr
    start: ir.Expr
    stop: ir.Expr
    runs: bool

    def entry(self, slot: ir.Expr) -> Entry:
        """The entry in any slot, of a level whose entries do not depend on each other."""
        return self.level.entry(self.parent, slot, ir.const(-1))

    @contextmanager
    def each(self, name: str, holes: bool = False, **hints: Any) -> Iterator[tuple[ir.Expr, Entry]]:
        """Runs the block for each slot that is not a hole, or with `holes`, for all.

        `hints` are for the loop.
        """
        previous = ir.var("previous", -1)
        with ir.loop(name, self.start, self.stop, **hints) as slot:
            coordinate, position, present = self.level.entry(self.parent, slot, previous)
            coordinate, position = ir.let("coordinate", coordinate), ir.let("p", position)
            present = ir.let("present", present)
            entry = Entry(coordinate, position, present if holes else ir.TRUE)
            ir.assign(previous, entry.coordinate)  # Pruned unless the level reads it.
            with ir.when(present | holes, unpredictable=True, likely=True):
                yield slot, entry

    def head(self, slot: ir.Expr) -> ir.Expr:
        """The coordinate in `slot`, or `END` past the last."""
        return ir.provided(slot < self.stop, lambda: self.entry(slot).coordinate, END)

    def peek(self, slot: ir.Expr, readable: ir.Expr) -> ir.Expr:
        """As `head`, with fewer tests where slots just past the last are `readable`."""
        if readable is ir.FALSE:
            return self.head(slot)
        inside = ir.let("inside", slot < self.stop)
        return ir.select(inside, ir.masked(self.entry(slot).coordinate, inside | readable), END)

    def search(self, coordinate: ir.Expr) -> ir.Expr:
        """The first slot whose coordinate is not below `coordinate`."""
        return bisect(self.start, self.stop, lambda slot: self.entry(slot).coordinate < coordinate)

    def seek(self, slot: ir.Expr, coordinate: ir.Expr) -> ir.Expr:
        """As `search`, from `slot` on, in time logarithmic in the distance moved."""
        low, step = ir.var("low", slot), ir.var("step", 1)
        with ir.block("gallop", repeats=True) as leave_if:
            leave_if(low + step > self.stop)
            leave_if(self.entry(low + step - 1).coordinate >= coordinate)
            ir.update(low, step)
            ir.update(step, step)
        high = ir.minimum(low + step - 1, self.stop)
        return bisect(low, high, lambda slot: self.entry(slot).coordinate < coordinate)

    def scan_past(self, slot: ir.Expr, coordinate: ir.Expr) -> ir.Expr:
        """The first slot from `slot` on that does not hold `coordinate`, one step at a time."""
        return run_end(slot, self.stop, lambda slot: self.entry(slot).coordinate == coordinate)


def run_end(start: ir.Expr, stop: ir.Expr, belongs: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """The first number in a range that does not belong, or `stop` if all do."""
    end = ir.var("end", start)
    with ir.block("run", repeats=True) as leave_if:
        leave_if(end >= stop)
        leave_if(~belongs(end))
        ir.update(end, 1)
    return ir.let("end", end)


def bisect(start: ir.Value, stop: ir.Value, before: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """The first number in a range of which `before` is false, or `stop` if there is none."""
    low, high = ir.var("low", start), ir.var("high", stop)
    with ir.while_(low < high):
        middle = ir.let("middle", low + ((high - low) >> 1))
        right = ir.let("right", before(middle))
        ir.assign(low, middle + 1, right)
        ir.assign(high, middle, ~right)
    return ir.let("found", low)
