"""The compressed level with a start and a stop for each parent, so that gaps can lie between."""

from sparsum import loops as ir
from sparsum.formats.level import IndexArray, Tally
from sparsum.formats.levels.listed import Listed


class LooseCompressed(Listed):
    spelling = "loose_compressed"
    positions = IndexArray("positions")

    def count(self, parents: ir.Expr) -> ir.Expr:
        return self.coordinates.length

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return self.positions[2 * parent], self.positions[2 * parent + 1]

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        offsets = tally.offsets()
        positions = tally.array("positions", lambda n: offsets[(n + 1) >> 1], 2 * tally.parents)
        return {"positions": positions, "coordinates": self.listing(tally)}
