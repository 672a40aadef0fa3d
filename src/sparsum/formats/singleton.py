"""The level that gives each parent exactly one coordinate."""

from dataclasses import dataclass

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally


@dataclass(frozen=True, repr=False)
class Singleton(Level):
    nonunique: bool = False

    branches = False
    coordinates = IndexArray("coordinates")

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return parent, parent + 1

    def entry(self, parent: ir.Expr, slot: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot], slot)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        tally.require_each(1, "a singleton level holds exactly one entry under each parent")
        return {"coordinates": tally.allocate("coordinates", tally.parents)}

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        self.coordinates[parent] = item.coordinate
        return parent
