"""The level that holds at most n of each m coordinates, as in 2:4 sparsity."""

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally


class Structured(Level):
    """Each parent has `n` slots. A slot holds its coordinate plus one, or zero if it is unused."""

    marks = IndexArray("uint8")

    def __init__(self, n: int, m: int) -> None:
        if not 0 < n <= m < 256:
            raise FormatError(f"structured[n, m] needs 0 < n <= m < 256, not [{n}, {m}]")
        self.n, self.m = n, m

    def count(self, parents: ir.Expr) -> ir.Expr:
        return parents * self.n

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        return 0, self.n

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        position = parent * self.n + slot
        return Entry(self.marks[position] - 1, position, self.marks[position] != 0)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        n, m = self.n, self.m
        tally.require(self.size <= m, f"structured[{n}, {m}] needs a level such as 'j mod {m}'")
        tally.require(
            tally.most <= n, f"a {n}:{m} group holds at most {n} entries, but one has more"
        )
        return {"marks": tally.allocate("uint8", tally.parents, n, zeroed=True)}

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        position = parent * self.n + item.rank
        self.marks[position] = item.coordinate + 1
        return position
