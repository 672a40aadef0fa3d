"""The level that gives each parent exactly one coordinate."""

from sparsum import loops as ir
from sparsum.formats.level import Tally
from sparsum.formats.levels.listed import Listed


class Singleton(Listed):
    branches = False

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return parent, parent + 1

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        one_each = (tally.total == tally.parents) & (tally.most <= 1)
        tally.require(one_each, "a singleton level holds exactly one entry under each parent")
        return {"coordinates": tally.allocate("coordinates", tally.parents)}
