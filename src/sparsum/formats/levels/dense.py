"""Levels that store every coordinate, and so need no arrays."""

from sparsum import loops as ir
from sparsum.formats.level import Entry, Level


class Dense(Level):
    full = pads = True

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents * self.size

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return 0, self.size

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        return self.locate(parent, slot)

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        return Entry(coordinate, parent * self.size + coordinate)


class Batch(Dense):
    """A stack of tensors, whose buffers follow one another. It comes before all other levels."""
