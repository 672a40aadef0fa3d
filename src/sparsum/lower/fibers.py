"""The kernel that sorts the entries under each parent, where they lie."""

from sparsum import loops as ir
from sparsum.formats.level import Level
from sparsum.lower.distinct import rank
from sparsum.lower.fiber import bisect
from sparsum.lower.operands import SparseOperand
from sparsum.lower.sort import Columns, sort_range
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, Team, even_share, exclusive_scan
from sparsum.scalar.dtypes import INDEX, INT32
from sparsum.scalar.operators import MAXIMUM

# Up to so many entries, comparing all pairs in vectors is quicker than a radix sort.
_SHORT, _LANES = 256, 32
_WINDOW_BITS = 10
_WINDOW = 1 << _WINDOW_BITS


def sort_fibers(operand: SparseOperand, team: Team) -> list[ir.Buffer]:
    """Gives the number of entries that repeat the one before them."""
    level, (parents, count) = operand.level(len(operand.sizes) - 1), operand.counts[-2:]
    entries = Columns([operand.arrays[-1]["coordinates"]], operand.values.words)
    bits = ir.let("bits", ir.minimum(31 - ir.bit_length(level.size), _WINDOW_BITS))
    short = ir.let("short", ir.select(bits < 0, -1, ir.minimum(1 << ir.maximum(bits, 0), _SHORT)))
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
        following = ir.var("parent", first)
        with ir.while_(following < last):
            start = ir.let("start", level.count(following))
            length = ir.let("length", level.count(following + 1) - start)
            with ir.when(length > short):
                sort_range(entries.after(start), scratch.after(worker * stride), length)
                ir.update(following, 1)
            with ir.otherwise():
                _sort_short(entries, level, following, last, bits)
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


def _sort_short(
    entries: Columns, level: Level, parent: ir.Var, last: ir.Expr, bits: ir.Expr
) -> None:
    """Sorts the fibers from `parent` on that fit in a window of `2**bits` entries, and moves it on.

    Each of the three steps covers the window before the next begins, since a vector that is loaded
    just after it was stored in parts has to wait.
    """
    keys, ranks = (ir.local(name, INT32, _WINDOW + _LANES) for name in ("keys", "ranks"))
    values = ir.local("values", entries.values.dtype, _WINDOW)
    origin = ir.let("origin", level.count(parent))
    own, size = (
        entries.after(origin),
        ir.let("size", ir.minimum(1 << bits, level.count(last) - origin)),
    )
    # A key ends in its entry's number, which keeps duplicates in order.
    with ir.loop("n", 0, size, lanes=2 * STREAM_LANES) as n:
        keys[n], values[n] = own.keys[0][n] << bits | n, own.values.load(n)
    done = ir.var("done", 0)
    with ir.block("ranking", repeats=True) as leave_if:
        leave_if(parent >= last)
        start, stop = ir.let("start", done), ir.let("stop", level.count(parent + 1) - origin)
        leave_if((stop > size) | (stop - start > _SHORT))
        rank(keys, start, stop, ranks, _LANES)
        ir.assign(done, stop)
        ir.update(parent, 1)
    with ir.loop("n", 0, done) as n:
        own.store(ir.let("rank", ranks[n]), [keys[n] >> bits, values.load(n)])
