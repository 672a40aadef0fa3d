"""Results whose places are known in advance: dense ones, and those on an operand's pattern."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.lower.evaluate import Term
from sparsum.lower.operands import DenseOperand
from sparsum.lower.scope import Scope
from sparsum.lower.sweep import Coordinates, Parts, Sink, Sweeper
from sparsum.lower.team import MAX_PARTS, STREAM_LANES, fill
from sparsum.schedule.nest import Nest, Write


def write_dense(sweeper: Sweeper, out: DenseOperand) -> None:
    """`out` is contiguous, and holds the identity unless the nest overwrites it."""
    nest = sweeper.nest
    if nest.loops and not nest.indices:
        _write_scalar(sweeper, out.values)
    elif not nest.loops or nest.order[0] in nest.space.known(nest.indices):
        sweeper.divide(Parts.MANY)
        sweeper.sweep(Elements(nest, out))
    else:
        _scatter(sweeper, out)


class Elements(Sink):
    def __init__(self, nest: Nest, out: DenseOperand) -> None:
        self.nest, self.out, self.values = nest, out, out.values

    def take(self, term: Term, scope: Scope) -> None:
        if self.nest.write is Write.OVERWRITE:
            term = Term(term.or_zero(), ir.TRUE, True)
        super().take(term, scope)

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        offset = self.out.offset([coordinates[index] for index in self.nest.indices])
        self.values.update(offset, value, self.nest.op if self.nest.accumulates else None)


def _scatter(sweeper: Sweeper, out: DenseOperand) -> None:
    """Any part may reach any element, so all but the first write to copies, added in afterwards."""
    size = ir.let("size", math.prod(out.shape, start=ir.const(1)))
    sweeper.divide(Parts.ONE_PER_WORKER, private=size)
    others = sweeper.parts - 1
    copies = ir.allocate("copies", out.values.dtype, others * size)

    class Private(Elements):
        @contextmanager
        def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
            address = ir.select(part == 0, out.values.address(), copies.address((part - 1) * size))
            self.values = ir.view("own", copies.dtype, address)
            fill(self.values, 0, ir.select(part == 0, 0, size), sweeper.nest.identity)
            yield

    sweeper.sweep(Private(sweeper.nest, out))
    adders = sweeper.team.workers(others * size // STREAM_LANES)
    with sweeper.team.chunks(size, adders) as (_, start, stop), ir.loop("copy", 0, others) as copy:
        with ir.loop("n", start, stop, lanes=STREAM_LANES) as n:
            out.values.update(n, copies.load(copy * size + n), sweeper.nest.op)


def _write_scalar(sweeper: Sweeper, out: ir.Buffer) -> None:
    sweeper.divide(Parts.REPEATABLE)
    sums = ir.local("sums", out.dtype, MAX_PARTS)
    op, identity = sweeper.nest.op, ir.const(sweeper.nest.identity, out.dtype)

    class Partial(Sink):
        @contextmanager
        def part(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
            self.total = ir.var("sum", identity)
            yield
            sums[part] = self.total

        def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
            ir.update(self.total, value, op)

    sweeper.sweep(Partial())
    total = ir.var("sum", identity)
    with ir.loop("part", 0, sweeper.parts) as part:
        ir.update(total, sums.load(part), op)
    out[0] = total


def write_values(sweeper: Sweeper) -> ir.Buffer:
    """The values of a result that takes its index arrays from an operand."""
    (access,) = sweeper.nest.sparse
    sweeper.divide(Parts.MANY)
    source = sweeper.scope.sparse[access]
    holes = not source.type.format.is_compact
    values = ir.allocate("values", sweeper.nest.result.dtype, source.counts[-1], zeroed=holes)

    class Values(Sink):
        def take(self, term: Term, scope: Scope) -> None:
            values[scope.paths[access].position] = term.value

    sweeper.sweep(Values())
    return values
