"""The kernel that tells whether sorted entries hold any coordinate twice."""

from sparsum import loops as ir
from sparsum.lower.operands import SparseOperand
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, Team, exclusive_scan
from sparsum.scalar.dtypes import INDEX


def find_duplicates(operand: SparseOperand, team: Team) -> list[ir.Buffer]:
    """Gives the number of slots of the last level that repeat the one before, under one parent.

    Equal neighbours are counted in one long loop, less those that have different parents.
    """
    level, parents = operand.level(len(operand.sizes) - 1), operand.counts[-2]

    def repeats(parent: ir.Expr, slot: ir.Expr) -> ir.Expr:
        before, here = (level.entry(parent, at, ir.const(-1)) for at in (slot - 1, slot))
        return before.coordinate == here.coordinate

    parts = team.workers(operand.counts[-1] // 4 + parents)
    by_part = ir.local("by_part", INDEX, MAX_PARTS)
    with team.chunks(parents, parts) as (part, first, last):
        found, start = ir.var("found", 0), ir.maximum(level.count(first), 1)
        with ir.loop("slot", start, level.count(last), lanes=STREAM_LANES) as slot:
            ir.update(found, repeats(first, slot))
        with ir.loop("parent", first, last) as parent:
            start, stop = (ir.let("bound", bound) for bound in level.slots(parent))
            with ir.when((start > 0) & (start < stop), unpredictable=True):
                ir.update(found, -ir.cast(repeats(parent, start), INDEX))
        by_part[part] = found
    report = ir.allocate("report", INDEX, 1)
    report[0] = exclusive_scan(by_part, parts)
    return [report]
