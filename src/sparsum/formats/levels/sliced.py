"""The two levels of SELL: rows sorted by length, and slices of them stored column by column."""

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Entry, IndexArray, Item, Level, Tally
from sparsum.formats.levels.dense import Dense
from sparsum.scalar.dtypes import INT32


class Sorted(Dense):
    """Every coordinate, ordered within each window by falling number of children."""

    ordered = False
    coordinates = IndexArray("coordinates")
    places = IndexArray("coordinates")

    def __init__(self, window: int = 128) -> None:
        if not 0 < window <= 4096:
            raise FormatError(f"a sorted level has a window of 1 to 4096 rows, not {window}")
        self.window = window

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        position = parent * self.size + slot
        return Entry(self.coordinates[position], position)

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        base = parent * self.size
        return Entry(coordinate, base + self.places[base + coordinate])

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        coordinates, places = (
            tally.allocate("coordinates", tally.parents, self.size) for _ in "cp"
        )
        windows = (self.size + self.window - 1) // self.window
        with tally.each(tally.parents * windows) as number:
            base = ir.let("base", number // windows * self.size)
            start = ir.let("start", number % windows * self.window)
            rows = ir.let("rows", ir.minimum(self.size - start, self.window))
            # Distinct keys, so that a row's place is the number of greater ones.
            keys = ir.local("keys", INT32, self.window)
            with ir.loop("row", 0, rows) as row:
                length = ir.minimum(tally.below(base + start + row), 2**31 // self.window - 1)
                keys[row] = length * self.window + (self.window - 1 - row)
            with ir.loop("row", 0, rows) as row:
                key, place = ir.let("key", keys.load(row)), ir.var("place", ir.const(0, INT32))
                with ir.loop("other", 0, rows, lanes=32) as other:
                    ir.update(place, keys.load(other) > key)
                places[base + start + row] = start + place
                coordinates[base + start + place] = start + row
        return {"coordinates": coordinates, "places": places}


class Sliced(Level):
    """Each `lanes` parents form a slice, as wide as its fullest. Their children interleave."""

    readable_holes = True

    starts = IndexArray("positions")
    lengths = IndexArray("positions")
    coordinates = IndexArray("coordinates")

    def __init__(self, lanes: int = 8) -> None:
        if lanes not in (1, 2, 4, 8, 16, 32, 64):
            raise FormatError(f"a slice has a power of two up to 64 rows, not {lanes}")
        self.lanes = lanes

    def count(self, parents: ir.Expr) -> ir.Expr:
        return self.starts[(parents + self.lanes - 1) // self.lanes]

    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        slice = parent // self.lanes
        return 0, (self.starts[slice + 1] - self.starts[slice]) // self.lanes

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        position = ir.let("position", self._position(parent, slot))
        present = ir.cast(slot, self.lengths.dtype) < self.lengths.load(parent)
        return Entry(self.coordinates[position], position, present)

    def layout(self, tally: Tally) -> dict[str, ir.Buffer]:
        def size(slice: ir.Expr) -> ir.Expr:
            first, most = slice * self.lanes, ir.var("most", 0)
            with ir.loop("row", first, ir.minimum(first + self.lanes, tally.parents)) as row:
                ir.assign(most, ir.maximum(most, tally.items(row)))
            return most * self.lanes

        slices = (tally.parents + self.lanes - 1) // self.lanes
        starts = tally.scan(size, slices)
        return {
            "starts": starts,
            "lengths": tally.array("positions", tally.items),
            "coordinates": tally.allocate("coordinates", starts[slices], zeroed=True),
        }

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        position = ir.let("position", self._position(parent, item.rank))
        self.coordinates[position] = item.coordinate
        return position

    def _position(self, parent: ir.Expr, slot: ir.Expr) -> ir.Expr:
        return self.starts[parent // self.lanes] + slot * self.lanes + parent % self.lanes
