"""The kernel that keeps the k largest entries of each fiber, in the order in which they lie.

A heap finds the k-th largest value. A second pass takes all that is larger, and the first of the
entries that equal it. As in NumPy's sort, a NaN is larger than any number.
"""

from sparsum import loops as ir
from sparsum.lower.fiber import Fiber
from sparsum.lower.operands import SparseOperand
from sparsum.lower.tally import OneEach
from sparsum.lower.team import MAX_PARTS, Team, even_share

_PADDING = 16  # Elements between two threads' heaps.


def keep_largest(operand: SparseOperand, k: ir.Expr, team: Team) -> list[ir.Buffer]:
    """Gives the positions, coordinates and values of a compressed last level."""
    type, level = operand.type, operand.level(len(operand.sizes) - 1)
    parents = [ir.const(1), *operand.counts][-2]

    def fiber(parent: ir.Expr) -> Fiber:
        start, stop = (ir.let("bound", bound) for bound in level.slots(parent))
        return Fiber(level, parent, start, stop, runs=False)

    def length(parent: ir.Expr) -> ir.Expr:
        start, stop = level.slots(parent)
        return ir.minimum(stop - start, k)

    positions = OneEach(type, team, parents).scan(length)
    coordinates = ir.allocate("coordinates", type.coordinates, total := positions[parents])
    values = ir.allocate("values", type.dtype, total)
    workers = team.workers(2 * operand.counts[-1], k)
    parts = ir.let("parts", ir.minimum(16 * workers - 15, MAX_PARTS))
    heaps = ir.allocate("heaps", type.dtype, workers * (k + _PADDING))
    with ir.parallel(parts, workers) as (part, worker):
        first, last = (even_share(parents, number, parts) for number in (part, part + 1))
        with ir.loop("parent", first, last) as parent:
            own, at = fiber(parent), ir.var("at", positions[parent])
            count = ir.let("count", positions[parent + 1] - at)
            with ir.when(count > 0):
                least, ties = _cut(own, operand, heaps.pinned(worker * (k + _PADDING)), count)
                with own.each("slot") as (_, entry):
                    value = ir.let("value", operand.values.load(entry.position))
                    with ir.when(~_above(least, value)):
                        tied = ir.let("tied", ~_above(value, least))
                        with ir.when(~tied | (ties > 0)):
                            coordinates[at], values[at] = entry.coordinate, value
                            ir.update(at, 1)
                            ir.update(ties, -ir.cast(tied, ties.dtype))
    return [positions, coordinates, values]


def _above(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ~(a <= b) & (b == b)


def _cut(
    fiber: Fiber, operand: SparseOperand, heap: ir.Buffer, k: ir.Expr
) -> tuple[ir.Expr, ir.Var]:
    """The k-th largest value, and how many of the k largest equal it."""
    with ir.loop("n", 0, k) as n:
        heap[n] = operand.values.load(fiber.entry(fiber.start + n).position)
    with ir.loop("n", 0, k >> 1) as n:
        root = ir.let("root", (k >> 1) - 1 - n)
        _sink(heap, k, root, ir.let("value", heap.load(root)))
    least = ir.var("least", heap.load(0))
    with ir.loop("slot", fiber.start + k, fiber.stop) as slot:
        value = ir.let("value", operand.values.load(fiber.entry(slot).position))
        with ir.when(~(value <= least)), ir.when(least == least):
            _sink(heap, k, ir.const(0), value)
            ir.assign(least, heap.load(0))
    ties = ir.var("ties", 0)
    with ir.loop("n", 0, k) as n:
        ir.update(ties, ~_above(heap.load(n), least))
    return ir.let("least", least), ties


def _sink(heap: ir.Buffer, size: ir.Expr, root: ir.Expr, value: ir.Expr) -> None:
    """Puts `value` in place of the root's, so that no value is above its children."""
    hole = ir.var("hole", root)
    with ir.block("sinking", repeats=True) as leave_if:
        left = ir.let("left", 2 * hole + 1)
        leave_if(left >= size)
        right = ir.let("right", ir.minimum(left + 1, size - 1))
        child = ir.let("child", ir.select(_above(heap.load(left), heap.load(right)), right, left))
        leave_if(~_above(value, heap.load(child)))
        heap[hole] = heap.load(child)
        ir.assign(hole, child)
    heap[hole] = value
