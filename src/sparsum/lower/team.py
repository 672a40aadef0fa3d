"""How many threads a piece of work deserves, and even ways to share it out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sparsum import loops as ir
from sparsum.scalar.dtypes import INDEX

MAX_PARTS = 1024

# Lanes for loops that only move or add up memory. Any count works on any processor.
STREAM_LANES = 8


@dataclass
class Team:
    """`grain` is the number of loop iterations that repays one more of the `threads`."""

    threads: ir.Expr
    grain: ir.Expr

    def workers(self, work: ir.Expr, private: ir.Value = 0) -> ir.Expr:
        """Threads for `work` iterations, if each must first set up `private` elements."""
        affordable = work // ir.maximum(self.grain, private)
        return ir.let("workers", ir.maximum(1, ir.minimum(self.threads, affordable)))

    def per_part(self, name: str, parts: ir.Expr) -> ir.Buffer:
        """Room for a number from each part."""
        return ir.local(name, INDEX, MAX_PARTS)

    def scan(self, per_part: ir.Buffer, parts: ir.Expr) -> ir.Expr:
        return exclusive_scan(per_part, parts)

    @contextmanager
    def chunks(self, count: ir.Expr, parts: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr, ir.Expr]]:
        """Runs the block for each of `parts` even ranges, with its number, start and stop."""
        with ir.parallel(parts, parts) as (part, _):
            start, stop = (even_share(count, number, parts) for number in (part, part + 1))
            yield part, ir.let("start", start), ir.let("stop", stop)


def even_share(total: ir.Expr, part: ir.Expr, parts: ir.Expr) -> ir.Expr:
    """`total * part / parts`, in a form that cannot overflow."""
    total = ir.let("total", total)
    return total // parts * part + total % parts * part // parts


def fill(buffer: ir.Buffer, start: ir.Value, stop: ir.Value, value: ir.Value) -> None:
    with ir.loop("n", start, stop, lanes=STREAM_LANES) as n:
        buffer[n] = value


def exclusive_scan(counts: ir.Buffer, length: ir.Value) -> ir.Expr:
    """Replaces each count by the sum of those before it, on one thread, and gives the total."""
    total = ir.var("total", 0)
    with ir.loop("n", 0, length) as n:
        count = ir.let("count", counts[n])
        counts[n] = total
        ir.update(total, count)
    return ir.let("total", total)


def take_next(cursors: ir.Buffer, which: ir.Expr) -> ir.Expr:
    """Reads a cursor and moves it on.

    Through a view, the load and the store use one finished address. With indexed addressing,
    Zen 3 makes each load wait for the stores that depend on the last, at twice the time in all.
    """
    cursor = ir.view("cursor", cursors.dtype, cursors.address(which))
    number = ir.let("number", cursor[0])
    cursor[0] = number + 1
    return number
