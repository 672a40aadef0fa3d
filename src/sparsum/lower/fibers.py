"""The kernel that sorts the entries under each parent, where they lie."""

from sparsum import loops as ir
from sparsum.lower.distinct import each_rank
from sparsum.lower.fiber import END, bisect
from sparsum.lower.operands import SparseOperand
from sparsum.lower.sort import Columns, sort_range
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, Team, even_share, exclusive_scan
from sparsum.scalar.dtypes import INDEX, INT32
from sparsum.scalar.operators import MAXIMUM

# Up to so many entries, comparing all pairs in vectors is quicker than a radix sort.
_SHORT_BITS = 7
_SHORT, _TINY = 1 << _SHORT_BITS, 4


def sort_fibers(operand: SparseOperand, team: Team) -> list[ir.Buffer]:
    """Gives the number of entries that repeat the one before them."""
    level, (parents, count) = operand.level(len(operand.sizes) - 1), operand.counts[-2:]
    entries = Columns([operand.arrays[-1]["coordinates"]], operand.values.words)
    # A short fiber's keys have room for each entry's number, which keeps duplicates in order.
    short = ir.let("short", ir.select(level.size <= 1 << 31 - _SHORT_BITS, _SHORT, _TINY))
    longest = ir.var("longest", 1)
    with ir.loop("parent", 0, parents, lanes=STREAM_LANES) as parent:
        ir.update(longest, level.count(parent + 1) - level.count(parent), MAXIMUM)
    stride = ir.let("stride", ir.select(longest > short, longest, 0))
    workers = ir.let("workers", ir.minimum(team.workers(4 * count + parents), count // longest + 1))
    parts = ir.let("parts", ir.minimum(4 * workers - 3, MAX_PARTS))
    scratch, by_part = (
        entries.allocate_like("scratch", workers * stride),
        ir.local("by_part", INDEX, MAX_PARTS),
    )
    with ir.parallel(parts, workers) as (part, worker):
        shares = (ir.let("share", even_share(count, number, parts)) for number in (part, part + 1))
        first, last = (bisect(0, parents, lambda p: level.count(p) < share) for share in shares)  # noqa: B023
        repeats = ir.var("repeats", 0)
        with ir.loop("parent", first, last) as parent:
            start = ir.let("start", level.count(parent))
            length, own = ir.let("length", level.count(parent + 1) - start), entries.after(start)
            with ir.when(length > short):
                sort_range(own, scratch.after(worker * stride), length)
            with ir.otherwise():
                with ir.when(length > _TINY):
                    _by_rank(own, length)
                with ir.otherwise():
                    _by_rank_without_loops(own, length)
        # Equal neighbours are counted in one long loop, less those that have different parents.
        (keys,), origin = entries.keys, ir.let("origin", level.count(first))
        with ir.loop("n", origin + 1, level.count(last), lanes=2 * STREAM_LANES) as n:
            ir.update(repeats, keys.load(n) == keys.load(n - 1))
        with ir.loop("parent", first, last) as parent:
            start = ir.let("start", level.count(parent))
            with ir.when((start > origin) & (start < level.count(parent + 1)), unpredictable=True):
                ir.update(repeats, -ir.cast(keys.load(start) == keys.load(start - 1), INDEX))
        by_part[part] = repeats
    report = ir.allocate("report", INDEX, 1)
    report[0] = exclusive_scan(by_part, parts)
    return [report]


def _by_rank(entries: Columns, length: ir.Expr) -> None:
    keys = ir.local("keys", INT32, _SHORT)
    values = ir.local("values", entries.values.dtype, _SHORT)
    with ir.loop("n", 0, length, lanes=STREAM_LANES) as n:
        keys[n], values[n] = entries.keys[0][n] << _SHORT_BITS | n, entries.values.load(n)
    with each_rank(keys, length, _SHORT) as (n, rank):
        entries.store(rank, [keys[n] >> _SHORT_BITS, values.load(n)])


def _by_rank_without_loops(entries: Columns, length: ir.Expr) -> None:
    """The ends of such short loops would be mispredicted, and cost more than all the work."""
    present = [ir.let("present", n < length) for n in range(_TINY)]
    fields = [
        [ir.let("field", column.load(n, present[n])) for column in entries.all]
        for n in range(_TINY)
    ]
    keys = [
        ir.let("key", ir.select(present[n], ir.cast(fields[n][0], INDEX), END))
        for n in range(_TINY)
    ]
    for n, key in enumerate(keys):
        before = (other <= key if m < n else other < key for m, other in enumerate(keys) if m != n)
        with ir.when(present[n], unpredictable=True):
            entries.store(
                ir.let("rank", sum((ir.cast(b, INDEX) for b in before), ir.const(0))), fields[n]
            )
