"""The sinks that count and place the items of a sparse result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Item, Level
from sparsum.formats.maps import Variable
from sparsum.formats.types import SparseType
from sparsum.lower.evaluate import Term
from sparsum.lower.prefetch import coordinates_ahead, prefetch_entry
from sparsum.lower.scope import Scope
from sparsum.lower.sweep import Coordinates, Sink
from sparsum.lower.tally import Counts, Histograms
from sparsum.lower.team import take_next

_AHEAD = 64  # In entries.


@dataclass
class Layers:
    """The levels of a result that are laid out so far, and the tallies of the sparse ones."""

    type: SparseType
    indices: Sequence[Variable]
    levels: list[Level] = field(default_factory=list)
    tallies: dict[range, Counts] = field(default_factory=dict)

    def locate(self, level: int, parent: ir.Expr, coordinates: Coordinates) -> ir.Expr:
        return ir.let(
            "p", self.levels[level].locate(parent, coordinates[self.indices[level]]).position
        )

    def place(
        self,
        group: range,
        parent: ir.Expr,
        number: ir.Expr,
        previous: ir.Expr,
        coordinates: Coordinates,
    ) -> ir.Expr:
        """Places one item in each level of `group`, and gives its position in the last."""
        rank = number - self.tallies[group].offsets()[parent]
        for level in group:
            if type(self.levels[level]).place is Level.place:
                raise FormatError(f"{self.type.format} cannot be written: a level has no place()")
            item = Item(coordinates[self.indices[level]], rank, number, previous)
            parent = ir.let("p", self.levels[level].place(parent, item))
            rank, number, previous = ir.const(0), parent, ir.const(-1)
        return parent


class _Siblings:
    """Where the items of one level under one parent have got to."""

    def __init__(self, level: Level, follows: bool) -> None:
        self.level, self.follows = level, follows
        self.number = ir.var("number", 0)
        self.first, self.previous = ir.var("first", 0), ir.var("previous", -1)

    def advance(self, coordinate: ir.Expr | None) -> None:
        if not self.follows:
            ir.update(self.number, 1)
            return
        assert coordinate is not None
        ir.update(self.number, self.level.width(coordinate, self.previous))
        ir.assign(self.first, coordinate, self.previous < 0)
        ir.assign(self.previous, coordinate)


class Append(Sink):
    """Takes entries in order. It places the groups above `last`, and counts or places that one.

    An item above the last level exists only if something is stored under it. So it is placed
    when the first such entry arrives, and a flag remembers that it has been.
    """

    def __init__(self, layers: Layers, last: range, values: ir.Buffer | None) -> None:
        self.layers, self.last, self.values = layers, last, values
        groups = [group for group in layers.type.format.groups if group.start <= last.start]
        self.closing = {layers.indices[group[-1]]: group for group in groups}
        self.placed: dict[range, ir.Var] = {}
        self.positions: dict[int, ir.Expr] = {-1: ir.const(0)}
        self.siblings: dict[int, _Siblings] = {}

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.part_number = part
        with self._children(0, ir.TRUE):
            yield

    @contextmanager
    def inside(self, index: Variable, coordinates: Coordinates) -> Iterator[None]:
        group = self.closing.get(index)
        if group is None or group.stop == len(self.layers.indices):
            yield
        elif group == self.last:
            # One entry proves that this item exists, and the rest need not be computed.
            with ir.block("item") as self.leave_if:
                yield
        elif not self.placed and group not in self.layers.tallies:
            self.positions[group.start] = self._position(group, coordinates)
            with self._children(group.stop, ir.TRUE):
                yield
        else:
            self.positions[group[-1]] = ir.var("p", 0)
            self.placed[group] = placed = ir.var("placed", ir.FALSE)
            with self._children(group.stop, placed):
                yield

    @contextmanager
    def _children(self, level: int, parent_placed: ir.Expr) -> Iterator[None]:
        """Wraps the items of `level` under one parent."""
        format = self.layers.type.format
        siblings = self.siblings[level] = _Siblings(
            format.levels[level], format.traits[level].follows
        )
        if parent_placed is ir.TRUE:
            self._start_numbering(level)
        yield
        if self.values is None and level == self.last.start:
            with ir.when(parent_placed):
                tally, parent = self.layers.tallies[self.last], self.positions[level - 1]
                tally.record(self.part_number, parent, siblings.number)
                tally.record_range(parent, siblings.first, siblings.previous)

    def _start_numbering(self, level: int) -> None:
        for group, tally in self.layers.tallies.items():
            if group.start == level and (self.values is not None or group != self.last):
                start = tally.start(self.part_number, self.positions[level - 1])
                ir.assign(self.siblings[level].number, start)

    def _position(self, group: range, coordinates: Coordinates) -> ir.Expr:
        parent = self.positions[group.start - 1]
        if group not in self.layers.tallies:
            return self.layers.locate(group.start, parent, coordinates)
        siblings = self.siblings[group.start]
        number, previous = ir.let("number", siblings.number), ir.let("previous", siblings.previous)
        position = self.layers.place(group, parent, number, previous, coordinates)
        siblings.advance(coordinates[self.layers.indices[group.start]])
        return position

    def place_parents(self, coordinates: Coordinates) -> None:
        for group, placed in self.placed.items():
            with ir.when(~placed):
                position = self.positions[group[-1]]
                assert isinstance(position, ir.Var)
                ir.assign(position, self._position(group, coordinates))
                ir.assign(placed, ir.TRUE)
                self._start_numbering(group.stop)

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        self.place_parents(coordinates)
        if self.values is not None:
            self.values[self._position(self.last, coordinates)] = value
            return
        level = self.last.start
        self.siblings[level].advance(coordinates.get(self.layers.indices[level]))
        if self.last.stop < len(self.layers.indices):
            self.leave_if(ir.TRUE)


class Scatter(Sink):
    """Takes entries for a format whose only sparse level is the last, parents in any order."""

    def __init__(self, layers: Layers, last: range, values: ir.Buffer | None) -> None:
        self.layers, self.last, self.values = layers, last, values

    @contextmanager
    def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        tally = self.layers.tallies[self.last]
        assert isinstance(tally, Histograms)
        self.numbers = tally.row(part)
        yield

    def take(self, term: Term, scope: Scope) -> None:
        # Stores complete in order, so those that miss the cache would wait one after another.
        if scope.nest.distant and self.values is not None:
            soon = ir.let("soon", self.numbers[self._parent(coordinates_ahead(scope, _AHEAD))])
            ir.prefetch(self.values.address(soon))
            if self.layers.type.format.traits[-1].flat:
                prefetch_entry(self.layers.levels[-1], soon)
            # A parent that gets many entries in a short while has moved on by then.
            ir.prefetch(self.values.address(self.numbers[self._parent(scope.coordinates)] + 8))
        super().take(term, scope)

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        parent = self._parent(coordinates)
        number = take_next(self.numbers, parent)
        if self.values is not None:
            position = self.layers.place(self.last, parent, number, ir.const(-1), coordinates)
            self.values[position] = value

    def _parent(self, coordinates: Coordinates) -> ir.Expr:
        parent = ir.const(0)
        for level in range(self.last.start):
            parent = self.layers.locate(level, parent, coordinates)
        return parent
