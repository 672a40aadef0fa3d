"""The level that stores every coordinate, and so needs no arrays."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, Level


class Dense(Level):
    full = True

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents * self.size

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return 0, self.size

    def entry(self, parent: ir.Expr, slot: ir.Expr) -> Entry:
        return Entry(slot, self.locate(parent, slot))

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> ir.Expr:
        return parent * self.size + coordinate
