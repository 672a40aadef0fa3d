"""The workspace for many terms under each parent: dense sums, with a byte to flag each one.

Setting a flag reads nothing, so no term waits for another, as it would to set a bit or to extend
a list. A second layer of flags, and one word of bits above that, lead to the flags that are set.
Vectors then turn 64 of them at a time into bits, which come out in order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from sparsum import loops as ir
from sparsum.formats.maps import Variable
from sparsum.formats.types import SparseType
from sparsum.lower.distinct import each_bit
from sparsum.lower.sweep import Coordinates, Sweeper
from sparsum.lower.team import fill
from sparsum.lower.workspace import Workspace
from sparsum.scalar.dtypes import INDEX
from sparsum.scalar.operators import ONES, OR

_FLAG = np.dtype(np.int8)
_BITS = 6
_RUN = 1 << _BITS


class FlaggedWorkspace(Workspace):
    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        super().__init__(sweeper, type)
        self.index: Variable = self.inner[0]
        extent = sweeper.scope.extents[self.index]
        sweeper.divide(self.parts_rule, private=extent)
        self.upper_runs = ir.let("runs", (extent >> 2 * _BITS) + 1)
        # Each bit of the word stands for 2^spread runs of the upper flags.
        self.spread = ir.let("spread", ir.bit_length((self.upper_runs - 1) >> _BITS))
        self.size = ir.let("size", self.upper_runs << 2 * _BITS)
        self.stride = ir.let("stride", self.size + (self.upper_runs + 1) * _RUN)
        self._flags = ir.allocate("flags", _FLAG, sweeper.workers * self.stride, zeroed=True)
        self._sums = ir.allocate("sums", type.dtype, sweeper.workers * self.size, zeroed=True)
        if self.identity:
            fill(self._sums, 0, self._sums.length, self.identity)

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.sums, self.lower = (
            self._sums.pinned(worker * self.size),
            self._flags.pinned(worker * self.stride),
        )
        self.upper = self._flags.pinned(worker * self.stride + self.size)
        yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        coordinate = coordinates[self.index]
        if self.ordered:
            self.sums.update(coordinate, value, self.op)
        self.lower[coordinate] = self.upper[coordinate >> _BITS] = -1
        ir.update(self.filled, 1 << (coordinate >> 2 * _BITS + self.spread), OR)

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        with each_bit(filled) as bit:
            stop = ir.minimum(bit + 1 << self.spread, self.upper_runs)
            with ir.loop("run", bit << self.spread, stop) as upper:
                with each_bit(_take(self.upper, upper), upper << _BITS) as run:
                    self._pass_on(_take(self.lower, run), run << _BITS, coordinates)

    def _pass_on(self, bits: ir.Expr, first: ir.Expr, coordinates: Coordinates) -> None:
        if not self.ordered:
            self.count(ir.apply(ONES, bits), coordinates)
            return
        sums = self.sums.after(first)
        if self.sink.wants(sums.load(0)) is ir.TRUE:
            with each_bit(bits, first) as coordinate:
                self.pass_one(coordinate, self.sums.load(coordinate), coordinates)
                self.sums[coordinate] = self.identity
            return
        wanted = _as_bits(lambda n: self.sink.wants(sums.load(n)))
        with each_bit(bits & wanted, first) as coordinate:
            self.pass_one(coordinate, self.sums.load(coordinate), coordinates)
        _clear(sums, self.identity)


def _take(flags: ir.Buffer, run: ir.Expr) -> ir.Expr:
    """One run of flags as the bits of a word. It clears them."""
    own = flags.after(run << _BITS)
    bits = _as_bits(lambda n: own.load(n) < 0)
    _clear(own, 0)
    return bits


def _as_bits(holds: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    bits = ir.var("bits", 0)
    with ir.loop("n", 0, _RUN, lanes=_RUN) as n:
        ir.update(bits, ir.cast(holds(n), INDEX) << n, OR)
    return ir.let("bits", bits)


def _clear(run: ir.Buffer, value: ir.Value) -> None:
    with ir.loop("n", 0, _RUN, lanes=_RUN) as n:
        run[n] = value
