"""The level of ELL, which gives every parent as many slots as the fullest one needs."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally


class Padded(Level):
    stride = IndexArray("positions")
    lengths = IndexArray("positions")
    coordinates = IndexArray("coordinates")

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents * self.stride[0]

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return self.count(parent), self.count(parent) + self.lengths[parent]

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot], slot)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        most = tally.most
        return {
            "stride": tally.array("positions", lambda _: most, 1),
            "lengths": tally.array("positions", tally.items),
            "coordinates": tally.allocate("coordinates", tally.parents, most, zeroed=True),
        }

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        position = self.count(parent) + item.rank
        self.coordinates[position] = item.coordinate
        return position
