"""The level with a hash table for each parent."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Tally
from sparsum.formats.levels.compressed import Compressed

# 2^64 divided by the golden ratio, as a signed number: its multiples spread evenly.
_SPREAD = 0x9E3779B97F4A7C15 - 2**64


class Hashed(Compressed):
    """Open addressing. A table is a power of two in size and at most half full."""

    ordered = False
    used = IndexArray("uint8")

    def __init__(self) -> None:
        pass

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot], slot, self.used[slot] != 0)

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        """If the coordinate is absent, the position is where it would go."""
        start, stop = self.slots(parent)
        start, last = ir.let("start", start), ir.let("last", stop - start - 1)
        probe, found = ir.var("probe", (coordinate * _SPREAD >> 32) & last), ir.var("found", False)
        with ir.when(last >= 0), ir.block("probing", repeats=True) as leave_if:
            leave_if(self.used[start + probe] == 0)
            ir.assign(found, self.coordinates[start + probe] == coordinate)
            leave_if(found)
            ir.assign(probe, (probe + 1) & last)
        return Entry(coordinate, start + probe, found)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        def capacity(parent: ir.Expr) -> ir.Expr:
            items = tally.items(parent)
            return ir.select(items > 0, 2 << ir.bit_length(ir.maximum(items - 1, 0)), 0)

        positions = tally.scan(capacity)
        slots = positions[tally.parents]
        return {
            "positions": positions,
            "coordinates": tally.allocate("coordinates", slots, zeroed=True),
            "used": tally.allocate("uint8", slots, zeroed=True),
        }

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        position = ir.let("position", self.locate(parent, item.coordinate).position)
        self.coordinates[position], self.used[position] = item.coordinate, 1
        return position
