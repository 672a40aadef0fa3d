"""The kernel that checks buffers from outside, for any format.

It walks the levels through their own methods, with every load checked against the length of its
buffer. Compact levels that pass are safe for every other kernel, since those make the same loads.
Of other levels, such as a hash table, it proves only that they can be walked. They are reported
as not canonical, and so are built again from their entries.
"""

from dataclasses import replace

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.maps import Variable, deduce
from sparsum.lower.assemble import count_positions
from sparsum.lower.fiber import Fiber
from sparsum.lower.operands import SparseOperand
from sparsum.lower.sort import precedes
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import AND, MAXIMUM


def validate(operand: SparseOperand) -> list[ir.Buffer]:
    """Gives the number of positions in each level, and then whether the entries are canonical."""
    arrays = [
        {name: _Checked(buffer, f"{name}{number}") for name, buffer in level.items()}
        for number, level in enumerate(operand.arrays)
    ]
    walk = _Walk(replace(operand, arrays=arrays))
    _expect(walk.counts[-1] <= operand.values.words.length, "there are fewer values than entries")
    walk.descend(0, ir.const(0), {})

    format = operand.type.format
    trusted = all(
        traits.compact
        and (level.full or not traits.locates)
        and not (level.full and level.arrays())
        for level, traits in zip(format.levels, format.traits, strict=True)
    )
    report = ir.allocate("report", INDEX, len(arrays) + 1)
    for number, level in enumerate(arrays):
        report[number] = walk.counts[number]
        if trusted:
            _expect(
                walk.seen[number] == walk.counts[number], f"level {number} must start at position 0"
            )
            for array in level.values():
                _expect(
                    array.reached == array.length, f"{array.name} is longer than the entries need"
                )
    report[len(arrays)] = walk.canonical if trusted else 0
    return [report]


def _expect(condition: ir.Expr, otherwise: str) -> None:
    ir.require(condition, FormatError, f"invalid buffers: {otherwise}")


class _Checked(ir.Buffer):
    def __init__(self, buffer: ir.Buffer, name: str) -> None:
        super().__init__(buffer.memory, length=buffer.length)
        self.name, self.reached = name, ir.var("reached", 0)

    def load(self, index: ir.Value, mask: ir.Expr = ir.TRUE) -> ir.Expr:
        index = ir.let("index", index)
        _expect((index >= 0) & (index < self.length), f"{self.name} is too short for the entries")
        ir.update(self.reached, index + 1, MAXIMUM)
        return super().load(index, mask)


class _Walk:
    def __init__(self, operand: SparseOperand) -> None:
        self.format, self.shape = operand.type.format, dict(enumerate(operand.shape))
        self.levels = [operand.level(number) for number in range(len(operand.sizes))]
        self.counts: list[ir.Expr] = []
        for number, level in enumerate(self.levels):
            self.counts.append(count_positions(level, self.counts[-1] if number else ir.const(1)))
            _expect(self.counts[-1] >= 0, f"level {number} has a negative position")
        self.seen = [ir.var("seen", 0) for _ in self.levels]
        self.canonical = ir.var("canonical", ir.TRUE)

    def descend(self, number: int, parent: ir.Expr, above: dict[Variable, ir.Expr]) -> None:
        """Checks the children of `parent`, which has the coordinates `above`."""
        level, group = self.levels[number], next(g for g in self.format.groups if number in g)
        if number == group.start:
            self.previous = [ir.var("previous", -1) for _ in group]
        previous = self.previous
        start, stop = (ir.let("bound", bound) for bound in level.slots(parent))
        _expect((start >= 0) & (start <= stop), f"level {number}'s positions must not decrease")
        ir.update(self.seen[number], stop - start)
        with Fiber(level, parent, start, stop, runs=False).each("slot") as (_, entry):
            coordinate, position, _ = entry
            stored = (position >= 0) & (position < self.counts[number])
            _expect(stored, f"level {number} has a position past its last")
            inside = (coordinate >= 0) & (coordinate < level.size)
            _expect(inside, f"level {number} has a coordinate outside its dimension")
            known = {**above, self.format.map[number]: coordinate}
            if number == group[-1]:
                listed = [known[self.format.map[member]] for member in group]
                ir.update(self.canonical, precedes(previous, listed), AND)
                for old, new in zip(previous, listed, strict=True):
                    ir.assign(old, new)
            if number + 1 < len(self.levels):
                self.descend(number + 1, position, known)
            elif not self.format.pads:
                self._check_dimensions(known)

    def _check_dimensions(self, known: dict[Variable, ir.Expr]) -> None:
        for deduction in deduce(tuple(known), self.shape):
            value = known[deduction.variable] = ir.let(
                "coordinate", deduction.value(known, self.shape)
            )
            inside = (value >= 0) & (value < self.shape[deduction.variable])  # type: ignore[index]
            _expect(inside, f"an entry lies outside dimension {deduction.variable}")
