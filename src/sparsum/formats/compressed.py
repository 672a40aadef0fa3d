"""The level that lists each parent's coordinates, one parent after another."""

from dataclasses import dataclass

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally


@dataclass(frozen=True, repr=False)
class Compressed(Level):
    nonunique: bool = False

    positions = IndexArray("positions")
    coordinates = IndexArray("coordinates")

    def count(self, parents: ir.Expr) -> ir.Expr:
        return self.positions[parents]

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return self.positions[parent], self.positions[parent + 1]

    def entry(self, parent: ir.Expr, slot: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot], slot)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        coordinates = tally.allocate("coordinates", tally.total)
        return {"positions": tally.offsets(), "coordinates": coordinates}

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        self.coordinates[item.number] = item.coordinate
        return item.number
