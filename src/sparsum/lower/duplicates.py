"""The kernel that tells whether sorted entries hold any coordinate twice."""

from sparsum import loops as ir
from sparsum.lower.operands import SparseOperand
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, Team, exclusive_scan
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import OR


def find_duplicates(operand: SparseOperand, team: Team) -> list[ir.Buffer]:
    """Gives one number, which is zero if no parent of the last level repeats a coordinate."""
    level, parents = operand.level(len(operand.sizes) - 1), operand.counts[-2]
    parts, by_part = (
        team.workers(operand.counts[-1] + 4 * parents),
        ir.local("by_part", INDEX, MAX_PARTS),
    )
    with team.chunks(parents, parts) as (part, first, last):
        found = ir.var("found", ir.FALSE)
        with ir.loop("parent", first, last) as parent:
            start, stop = level.slots(parent)
            with ir.loop("slot", start + 1, stop, lanes=STREAM_LANES) as slot:
                before, here = (level.entry(parent, s).coordinate for s in (slot + -1, slot))
                ir.update(found, before == here, OR)
        by_part[part] = found
    report = ir.allocate("report", INDEX, 1)
    report[0] = exclusive_scan(by_part, parts)
    return [report]
