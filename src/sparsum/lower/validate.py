"""The kernel that checks buffers from outside, for any format.

It walks the levels through their own methods, with every load checked against the length of its
buffer. What survives that walk is safe for every other kernel, since they make the same loads.
"""

from dataclasses import replace

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.lower.assemble import count_positions
from sparsum.lower.operands import SparseOperand
from sparsum.lower.sort import precedes
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import AND, MAXIMUM


def validate(operand: SparseOperand) -> list[ir.Buffer]:
    """Gives the number of positions in each level, and then whether the entries are canonical."""
    arrays = [
        {
            name: _Checked(buffer, f"{name}{n}", operand.lengths[buffer])
            for name, buffer in level.items()
        }
        for n, level in enumerate(operand.arrays)
    ]
    walk = _Walk(replace(operand, arrays=[dict(level) for level in arrays]))
    values = operand.lengths[operand.values]
    _expect(values == walk.counts[-1], "the number of values differs from the number of entries")
    walk.descend(0, ir.const(0), [])

    report = ir.allocate("report", INDEX, len(arrays) + 1)
    for number, level in enumerate(arrays):
        _expect(
            walk.seen[number] == walk.counts[number], f"level {number}'s positions must start at 0"
        )
        for array in level.values():
            _expect(array.reached == array.length, f"{array.name} is longer than the entries need")
        report[number] = walk.counts[number]
    report[len(arrays)] = walk.canonical
    return [report]


def _expect(condition: ir.Expr, otherwise: str) -> None:
    ir.require(condition, FormatError, f"invalid buffers: {otherwise}")


class _Checked(ir.Buffer):
    def __init__(self, buffer: ir.Buffer, name: str, length: ir.Expr) -> None:
        super().__init__(buffer.memory)
        self.name, self.length, self.reached = name, length, ir.var("reached", 0)

    def load(self, index: ir.Value, mask: ir.Expr = ir.TRUE) -> ir.Expr:
        index = ir.let("index", index)
        _expect((index >= 0) & (index < self.length), f"{self.name} is too short for the entries")
        ir.update(self.reached, index + 1, MAXIMUM)
        return super().load(index, mask)


class _Walk:
    def __init__(self, operand: SparseOperand) -> None:
        self.groups = operand.type.format.groups
        self.levels = [operand.level(number) for number in range(len(operand.sizes))]
        self.counts: list[ir.Expr] = []
        for number, level in enumerate(self.levels):
            self.counts.append(count_positions(level, self.counts[-1] if number else ir.const(1)))
            _expect(self.counts[-1] >= 0, f"level {number} has a negative position")
        self.seen = [ir.var("seen", 0) for _ in self.levels]
        self.canonical = ir.var("canonical", ir.TRUE)

    def descend(self, number: int, parent: ir.Expr, listed: list[ir.Expr]) -> None:
        """Checks the children of `parent`. `listed` has the coordinates so far of their group."""
        level, group = self.levels[number], next(g for g in self.groups if number in g)
        if not listed:
            self.previous = [ir.var("previous", -1) for _ in group]
        previous = self.previous
        start, stop = (ir.let("bound", bound) for bound in level.slots(parent))
        _expect((start >= 0) & (start <= stop), f"level {number}'s positions must not decrease")
        ir.update(self.seen[number], stop - start)
        with ir.loop("slot", start, stop) as slot:
            coordinate, position = (ir.let("entry", field) for field in level.entry(parent, slot))
            _expect(position < self.counts[number], f"level {number}'s positions must not decrease")
            inside = (coordinate >= 0) & (coordinate < level.size)
            _expect(inside, f"level {number} has a coordinate outside its dimension")
            listed = [*listed, coordinate]
            if number == group[-1]:
                ir.update(self.canonical, precedes(previous, listed), AND)
                for old, new in zip(previous, listed, strict=True):
                    ir.assign(old, new)
                listed = []
            if number + 1 < len(self.levels):
                self.descend(number + 1, position, listed)
