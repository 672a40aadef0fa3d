"""COO with all the coordinates of an entry side by side, in the array of its first level."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, Item, Level, Tally
from sparsum.formats.levels.compressed import Compressed
from sparsum.formats.levels.listed import Listed
from sparsum.formats.levels.loose import LooseCompressed
from sparsum.formats.levels.singleton import Singleton


class Interleaving(Listed):
    """What the first level adds to a compressed one, or to a loose one."""

    def __init__(self, columns: int, nonordered: bool) -> None:
        super().__init__(nonunique=True, nonordered=nonordered)
        self.columns = columns

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        return Entry(self.coordinates[slot * self.columns], slot)

    def listing(self, tally: Tally) -> ir.Buffer:
        return tally.allocate("coordinates", tally.total, self.columns)

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        self.coordinates[item.number * self.columns] = item.coordinate
        return item.number


class InterleavedHead(Interleaving, Compressed):
    spelling = "compressed"


class LooseInterleavedHead(Interleaving, LooseCompressed):
    spelling = "loose_compressed"

    def count(self, parents: ir.Expr) -> ir.Expr:
        return self.coordinates.length // self.columns


class InterleavedTail(Level):
    branches = False
    count, slots = Singleton.count, Singleton.slots

    def __init__(self, *, nonunique: bool = False, nonordered: bool = False) -> None:
        self.nonunique, self.nonordered = nonunique, nonordered

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        coordinates, at = self._element(slot)
        return Entry(coordinates[at], slot)

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        coordinates, at = self._element(parent)
        coordinates[at] = item.coordinate
        return parent

    def _element(self, slot: ir.Expr) -> tuple[ir.Buffer, ir.Expr]:
        level, column = self.above, 1
        while not isinstance(level, Interleaving):
            level, column = level.above, column + 1
        return level.coordinates, slot * level.columns + column

    def __repr__(self) -> str:
        properties = [name for name, value in vars(self).items() if value is True]
        return f"singleton({', '.join([*properties, 'aos'])})"
