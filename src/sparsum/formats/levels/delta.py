"""The level that stores each coordinate as a narrow difference from the one before."""

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally
from sparsum.formats.levels.compressed import Compressed


class Delta(Level):
    """The largest difference marks a hole, which only steps across a gap too wide for one slot."""

    positions = IndexArray("positions")
    firsts = IndexArray("coordinates")
    differences: ir.Buffer

    def __init__(self, bits: int = 16) -> None:
        if bits not in (8, 16, 32):
            raise FormatError(f"a delta level has differences of 8, 16 or 32 bits, not {bits}")
        self.bits = bits

    def arrays(self) -> dict[str, str]:
        return super().arrays() | {"differences": f"uint{self.bits}"}

    count, slots = Compressed.count, Compressed.slots

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        difference = ir.let("difference", self.differences[slot])
        base = ir.select(previous < 0, self.firsts[parent], previous)
        return Entry(base + difference, slot, difference != self._hole)

    def width(self, coordinate: ir.Expr, previous: ir.Expr) -> ir.Value:
        return 1 + self._gap(coordinate, previous) // self._hole

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        return {
            "positions": tally.offsets(),
            "firsts": tally.array("coordinates", tally.first),
            "differences": tally.allocate(f"uint{self.bits}", tally.total),
        }

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        gap = self._gap(item.coordinate, item.previous)
        position = ir.let("position", item.number + gap // self._hole)
        with ir.loop("hole", item.number, position) as hole:
            self.differences[hole] = self._hole
        self.differences[position] = gap % self._hole
        return position

    @property
    def _hole(self) -> int:
        return (1 << self.bits) - 1

    def _gap(self, coordinate: ir.Expr, previous: ir.Expr) -> ir.Expr:
        return ir.select(previous < 0, 0, coordinate - previous)
