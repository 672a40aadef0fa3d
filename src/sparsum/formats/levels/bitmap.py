"""The level with a position for every coordinate, and a flag that says whether it is stored."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, IndexArray, Item, Tally
from sparsum.formats.levels.dense import Dense


class Bitmap(Dense):
    """A flag is a byte, so that threads can write neighbours and vectors can load them as masks."""

    full = pads = False
    readable_holes = True
    present = IndexArray("uint8")

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        position = super().locate(parent, coordinate).position
        return Entry(coordinate, position, self.present.load(position) != 0)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        return {"present": tally.allocate("uint8", tally.parents, self.size, zeroed=True)}

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        position = super().locate(parent, item.coordinate).position
        self.present[position] = 1
        return position
