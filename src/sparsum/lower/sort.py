"""A stable radix sort of entries by their coordinates.

Stability fixes the order in which duplicates are added, so sums do not depend on thread count.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparsum import loops as ir
from sparsum.formats.types import Arrangement, SparseType
from sparsum.lower.operands import SparseOperand
from sparsum.lower.team import STREAM_LANES, Team, exclusive_scan, fill, take_next
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import MAXIMUM, OR

_INSERTION_LIMIT = 24
_DIGIT_BITS = 11
_BUCKET_BITS = 9  # More buckets than this, written at once, overwhelm the first-level cache.
_BUCKET_ENTRIES = 4096  # A bucket and its scratch copy should stay in the second-level cache.


@dataclass
class Columns:
    """A list of entries: an array for each key, most significant first, and one of values."""

    keys: list[ir.Buffer]
    values: ir.Buffer

    @property
    def all(self) -> list[ir.Buffer]:
        return [*self.keys, self.values]

    def after(self, offset: ir.Expr) -> Columns:
        return Columns([key.after(offset) for key in self.keys], self.values.after(offset))

    def load(self, n: ir.Expr) -> list[ir.Expr]:
        return [ir.let("field", column.load(n)) for column in self.all]

    def store(self, n: ir.Expr, fields: Sequence[ir.Expr]) -> None:
        for column, field in zip(self.all, fields, strict=True):
            column[n] = field

    def allocate_like(self, name: str, count: ir.Expr) -> Columns:
        *keys, values = (ir.allocate(name, column.dtype, count) for column in self.all)
        return Columns(keys, values)

    def or_else(self, condition: ir.Expr, other: Columns) -> Columns:
        """These columns where `condition` holds, else the `other` ones."""
        *keys, values = (
            ir.view("column", mine.dtype, ir.select(condition, mine.address(), theirs.address()))
            for mine, theirs in zip(self.all, other.all, strict=True)
        )
        return Columns(keys, values)


def sort_entries(source: SparseOperand, result: SparseType, team: Team) -> list[ir.Buffer]:
    """The coordinates and values of a list, sorted in parallel.

    Threads first deal the entries into buckets by the leading bits of their first coordinate.
    Each bucket is then small enough to sort in cache.
    """
    count = source.counts[-1]
    unsorted = Columns([arrays["coordinates"] for arrays in source.arrays], source.values.words)
    keys = [ir.allocate("coordinates", result.coordinates, count) for _ in unsorted.keys]
    entries = Columns(keys, ir.allocate("values", result.dtype, count))

    bits = ir.let("bits", ir.minimum(ir.bit_length(count // _BUCKET_ENTRIES), _BUCKET_BITS))
    shift = ir.let("shift", ir.maximum(ir.bit_length(ir.maximum(source.sizes[0] - 1, 0)) - bits, 0))
    workers = team.workers(4 * count)
    ends = _deal(unsorted, entries, count, shift, team, workers)

    if result.arrangement is Arrangement.ANY:
        return entries.all

    largest = ir.var("largest", 1)
    with ir.loop("bucket", 0, 1 << bits) as bucket:
        ir.update(largest, ends[bucket + 1] - ends[bucket], MAXIMUM)
    stride = ir.let("stride", largest)
    sorters = ir.let("workers", ir.minimum(workers, count // stride + 1))
    scratch = entries.allocate_like("scratch", sorters * stride)
    with ir.parallel(1 << bits, sorters) as (bucket, worker):
        length = ir.let("length", ends[bucket + 1] - ends[bucket])
        sort_range(entries.after(ends[bucket]), scratch.after(worker * stride), length)
    return entries.all


def _deal(
    source: Columns, target: Columns, count: ir.Expr, shift: ir.Expr, team: Team, parts: ir.Expr
) -> ir.Buffer:
    """Copies entries into buckets, in order within each, and gives the buckets' bounds."""
    buckets = 1 << _BUCKET_BITS
    cursors = ir.allocate("cursors", INDEX, parts * buckets, zeroed=True)
    with team.chunks(count, parts) as (part, start, stop), ir.loop("n", start, stop) as n:
        cursors.update(part * buckets + (source.keys[0][n] >> shift), 1)

    bounds, running = ir.local("bounds", INDEX, buckets + 1), ir.var("running", 0)
    bounds[0] = 0
    with ir.loop("bucket", 0, buckets) as bucket:
        with ir.loop("part", 0, parts) as part:
            items = ir.let("items", cursors[part * buckets + bucket])
            cursors[part * buckets + bucket] = running
            ir.update(running, items)
        bounds[bucket + 1] = running

    with team.chunks(count, parts) as (part, start, stop), ir.loop("n", start, stop) as n:
        _move(source, n, target, cursors, part * buckets + (source.keys[0][n] >> shift))
    return bounds


def _move(source: Columns, n: ir.Expr, target: Columns, cursors: ir.Buffer, digit: ir.Expr) -> None:
    target.store(take_next(cursors, digit), source.load(n))


def sort_range(entries: Columns, scratch: Columns, length: ir.Expr) -> None:
    """Sorts the first `length` entries in place, on one thread."""
    with ir.when(length <= _INSERTION_LIMIT):
        _insertion_sort(entries, length)
    with ir.otherwise():
        _radix_sort(entries, scratch, length)


def _insertion_sort(entries: Columns, length: ir.Expr) -> None:
    with ir.loop("n", 1, length) as n:
        fields, hole = entries.load(n), ir.var("hole", n)
        with ir.block("shift", repeats=True) as leave_if:
            leave_if(hole == 0)
            previous = entries.load(hole - 1)
            leave_if(~precedes(fields[:-1], previous[:-1]))
            entries.store(hole, previous)
            ir.update(hole, -1)
        entries.store(hole, fields)


def precedes(left: Sequence[ir.Expr], right: Sequence[ir.Expr]) -> ir.Expr:
    """Whether `left` comes strictly before `right` in lexicographic order."""
    before: ir.Expr = ir.FALSE
    for a, b in zip(left[::-1], right[::-1], strict=True):
        before = (a < b) | ((a == b) & before)
    return before


def _radix_sort(entries: Columns, scratch: Columns, length: ir.Expr) -> None:
    """Least significant digit first, over only the bits in which the keys differ."""
    cursors = ir.local("cursors", INDEX, 1 << _DIGIT_BITS)
    widest = ir.let("widest", ir.minimum(ir.bit_length(length), _DIGIT_BITS))
    in_place = ir.var("in_place", ir.TRUE)
    for key in range(len(entries.keys))[::-1]:
        bits = _differing_bits(entries.or_else(in_place, scratch).keys[key], length)
        passes = ir.let("passes", (bits + widest - 1) // widest)
        with ir.loop("pass", 0, passes) as number:
            source, target = entries.or_else(in_place, scratch), scratch.or_else(in_place, entries)
            width = ir.let("width", (bits + passes - 1) // passes)
            digits, shift = ir.let("digits", 1 << width), ir.let("shift", number * width)
            fill(cursors, 0, digits, 0)
            with ir.loop("n", 0, length) as n:
                cursors.update((source.keys[key][n] >> shift) & (digits - 1), 1)
            exclusive_scan(cursors, digits)
            with ir.loop("n", 0, length) as n:
                _move(source, n, target, cursors, (source.keys[key][n] >> shift) & (digits - 1))
            ir.assign(in_place, ~in_place)
    with ir.when(~in_place), ir.loop("n", 0, length, lanes=STREAM_LANES) as n:
        entries.store(n, scratch.load(n))


def _differing_bits(keys: ir.Buffer, length: ir.Expr) -> ir.Expr:
    """How many low bits it takes to tell the keys apart."""
    first, differences = (
        ir.let("first", keys.load(0)),
        ir.var("differences", ir.const(0, keys.dtype)),
    )
    with ir.loop("n", 0, length, lanes=STREAM_LANES) as n:
        ir.update(differences, keys.load(n) ^ first, OR)
    return ir.let("bits", ir.bit_length(ir.cast(differences, INDEX)))
