"""The level that lists each parent's coordinates, one parent after another."""

from sparsum import loops as ir
from sparsum.formats.level import IndexArray, Tally
from sparsum.formats.levels.listed import Listed


class Compressed(Listed):
    positions = IndexArray("positions")

    def count(self, parents: ir.Expr) -> ir.Expr:
        return self.positions[parents]

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return self.positions[parent], self.positions[parent + 1]

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        coordinates = self.listing(tally)
        return {"positions": tally.offsets(), "coordinates": coordinates}
