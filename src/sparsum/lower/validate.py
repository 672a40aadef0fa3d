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
from sparsum.lower.team import MAX_PARTS, Team
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import ADD, AND, MAXIMUM, Operator


def validate(operand: SparseOperand, team: Team) -> list[ir.Buffer]:
    """Gives the number of positions in each level, and then whether the entries are canonical."""
    walk = _Walk(operand)
    _expect(walk.counts[-1] <= operand.values.words.length, "there are fewer values than entries")
    start, stop = walk.bounds(0, ir.const(0), ir.TRUE)
    splits = not operand.type.format.traits[0].sequential
    parts = team.workers(4 * walk.counts[-1]) if splits else ir.const(1)
    findings = [ir.local("found", INDEX, MAX_PARTS) for _ in walk.findings]
    with team.chunks(stop - start, parts) as (part, first, last):
        own = _Walk(operand)
        # It starts one slot early, to see that its first entry follows the one before.
        own.descend(
            0, ir.const(0), (start + ir.maximum(first - 1, 0), start + last), {}, start + first
        )
        for by_part, (finding, _) in zip(findings, own.findings, strict=True):
            by_part[part] = finding
    with ir.loop("part", 0, parts) as part:
        for by_part, (finding, op) in zip(findings, walk.findings, strict=True):
            ir.update(finding, by_part[part], op)

    arrays = walk.arrays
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
        self.arrays = [
            {name: _Checked(buffer, f"{name}{number}") for name, buffer in level.items()}
            for number, level in enumerate(operand.arrays)
        ]
        operand = replace(operand, arrays=self.arrays)
        self.levels = [operand.level(number) for number in range(len(operand.sizes))]
        self.counts: list[ir.Expr] = []
        for number, level in enumerate(self.levels):
            self.counts.append(count_positions(level, self.counts[-1] if number else ir.const(1)))
            _expect(self.counts[-1] >= 0, f"level {number} has a negative position")
        self.seen = [ir.var("seen", 0) for _ in self.levels]
        self.canonical = ir.var("canonical", ir.TRUE)

    @property
    def findings(self) -> list[tuple[ir.Var, Operator]]:
        """Each with the way in which those of several walks combine."""
        reached = [(array.reached, MAXIMUM) for level in self.arrays for array in level.values()]
        return [(self.canonical, AND), *((seen, ADD) for seen in self.seen), *reached]

    def bounds(self, number: int, parent: ir.Expr, counted: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start, stop = (ir.let("bound", bound) for bound in self.levels[number].slots(parent))
        _expect((start >= 0) & (start <= stop), f"level {number}'s positions must not decrease")
        ir.update(self.seen[number], ir.select(counted, stop - start, 0))
        return start, stop

    def descend(
        self,
        number: int,
        parent: ir.Expr,
        slots: tuple[ir.Expr, ir.Expr],
        above: dict[Variable, ir.Expr],
        first_counted: ir.Expr,
    ) -> None:
        """Checks these children of `parent`, which has the coordinates `above`."""
        level, group = self.levels[number], next(g for g in self.format.groups if number in g)
        if number == group.start:
            self.previous = [ir.var("previous", -1) for _ in group]
        previous = self.previous
        with Fiber(level, parent, *slots, runs=False).each("slot") as (slot, entry):
            if not number:
                self.counted = ir.let("counted", slot >= first_counted)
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
                children = self.bounds(number + 1, position, self.counted)
                self.descend(number + 1, position, children, known, first_counted)
            elif not self.format.pads:
                self._check_dimensions(known)

    def _check_dimensions(self, known: dict[Variable, ir.Expr]) -> None:
        for deduction in deduce(tuple(known), self.shape):
            value = known[deduction.variable] = ir.let(
                "coordinate", deduction.value(known, self.shape)
            )
            inside = (value >= 0) & (value < self.shape[deduction.variable])  # type: ignore[index]
            _expect(inside, f"an entry lies outside dimension {deduction.variable}")
