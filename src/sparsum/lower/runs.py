"""The kernel that copies runs of entries from one list into another."""

from sparsum import loops as ir
from sparsum.lower.fiber import bisect
from sparsum.lower.operands import Parameters
from sparsum.lower.team import STREAM_LANES, even_share
from sparsum.schedule.nest import CopyRuns

_AHEAD = 8  # How many runs early the start of each is fetched.


def copy_runs(job: CopyRuns, parameters: Parameters) -> None:
    """Run `r` has `bounds[r + 1] - bounds[r]` entries, and goes from `sources[r]` to `targets[r]`.
    The first column has `shift` added."""
    shift = ir.let("shift", ir.cast(parameters.word("shift"), job.columns[0]))
    bounds, sources, targets = (
        parameters.vector(name, job.positions) for name in ("bounds", "sources", "targets")
    )
    old, new = ([parameters.vector(name, c) for c in job.columns] for name in ("old", "new"))
    runs = ir.let("runs", bounds.length - 1)
    count = ir.let("count", bounds[runs])
    workers = parameters.team.workers(count + runs)
    with ir.parallel(workers, workers) as (part, _):
        shares = (ir.let("share", even_share(count, n, workers)) for n in (part, part + 1))
        first, last = (bisect(0, runs, lambda r: bounds[r] < share) for share in shares)  # noqa: B023
        with ir.loop("run", first, last) as run:
            source, target = ir.let("source", sources[run]), ir.let("target", targets[run])
            ahead = ir.let("ahead", sources[ir.minimum(run + _AHEAD, last - 1)])
            for column in old:
                ir.prefetch(column.address(ahead))
            length = ir.let("length", bounds[run + 1] - bounds[run])
            _copy([c.after(source) for c in old], [c.after(target) for c in new], length, shift)


def _copy(old: list[ir.Buffer], new: list[ir.Buffer], length: ir.Expr, shift: ir.Expr) -> None:
    """Masked stores are slow, so the last vector of a long run overlaps the one before it."""

    def copy(first: ir.Value, count: ir.Value) -> None:
        with ir.loop("n", 0, count, lanes=STREAM_LANES) as n:
            new[0][first + n] = old[0].load(first + n) + shift
            for before, after in zip(old[1:], new[1:], strict=True):
                after[first + n] = before.load(first + n)

    with ir.when(length < STREAM_LANES):
        copy(0, length)
    with ir.otherwise(), ir.loop("first", 0, length, step=STREAM_LANES) as first:
        copy(ir.let("first", ir.minimum(first, length - STREAM_LANES)), STREAM_LANES)
