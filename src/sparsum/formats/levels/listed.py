"""What the levels that list their coordinates have in common."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally


class Listed(Level):
    """`nonordered` lets buffers from outside be in any order. Like all others, they are sorted."""

    spelling: str
    coordinates = IndexArray("coordinates")

    def __init__(self, *, nonunique: bool = False, nonordered: bool = False) -> None:
        self.nonunique, self.nonordered = nonunique, nonordered

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot], slot)

    def listing(self, tally: Tally) -> ir.Buffer:
        """Room for the coordinates."""
        return tally.allocate("coordinates", tally.total)

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        self.coordinates[item.number] = item.coordinate
        return item.number

    def __repr__(self) -> str:
        properties = ", ".join(name for name, value in vars(self).items() if value is True)
        name = vars(type(self)).get("spelling", type(self).__name__.lower())
        return f"{name}({properties})" if properties else str(name)
