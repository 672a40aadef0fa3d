"""Keeps the largest entries under each parent of a result, as they are computed.

A heap holds the k largest values so far, and an entry is listed only if it exceeds the least of
them. The list stays in order of coordinates, and is thinned out when it is full and at the end. As
in NumPy's sort, a NaN is larger than any number.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.formats.types import SparseType
from sparsum.lower.sort import Columns
from sparsum.lower.sweep import Coordinates, Sweeper
from sparsum.lower.workspace import PADDING, Marks, Workspace

# Of n values in random order, only about k log(n / k) are ever listed.
_SPARE = 256


class Largest(Workspace):
    """Takes distinct entries in order. It leaves the sweeper's parts as they are."""

    def __init__(self, sweeper: Sweeper, type: SparseType, k: ir.Expr) -> None:
        super().__init__(sweeper, type)
        (self.index,), self.k = self.inner, ir.let("k", k)
        self.capacity = ir.let("capacity", 2 * self.k + _SPARE)
        self.stride = ir.let("stride", self.capacity + PADDING)
        size = sweeper.workers * self.stride
        keys = [ir.allocate("candidates", type.coordinates, size)]
        self._lists = Columns(keys, ir.allocate("candidate_values", type.dtype, size))
        self._heaps = ir.allocate("heaps", type.dtype, size)

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.list = self._lists.after(worker * self.stride)
        self.heap = self._heaps.after(worker * self.stride)
        self.least = ir.var("least", ir.const(0, self.heap.dtype))
        yield

    def wants(self, value: ir.Expr) -> ir.Expr:
        return _above(value, self.least) | (self.filled < self.k)

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        with ir.when(self.wants(value := ir.let("value", value))):
            self.list.store(self.filled, [coordinates[self.index], value])
            ir.update(self.filled, 1)
            with ir.when(self.filled == self.k), ir.loop("n", 0, self.k) as n:
                root = ir.let("root", self.k - 1 - n)
                self._sift(root, ir.let("value", self.list.values.load(root)))
            with ir.when(self.filled > self.k):
                self._sift(ir.const(0), value)
            with ir.when(self.filled >= self.k):
                ir.assign(self.least, self.heap.load(0))
            with ir.when(self.filled == self.capacity):
                self._thin()

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        with ir.when(filled > self.k):
            self._thin()
        with ir.loop("n", 0, self.filled) as n:
            coordinate = ir.let(str(self.index), self.list.keys[0][n])
            self.pass_one(coordinate, self.list.values.load(n), coordinates)

    def _sift(self, root: ir.Expr, value: ir.Expr) -> None:
        """Puts `value` in place of the root's, so that no value is above its children."""
        heap, hole = self.heap, ir.var("hole", root)
        with ir.block("sifting", repeats=True) as leave_if:
            left = ir.let("left", 2 * hole + 1)
            leave_if(left >= self.k)
            right = ir.let("right", ir.minimum(left + 1, self.k - 1))
            child = ir.let("child", ir.select(_above(*map(heap.load, (left, right))), right, left))
            leave_if(~_above(value, heap.load(child)))
            heap[hole] = heap.load(child)
            ir.assign(hole, child)
        heap[hole] = value

    def _thin(self) -> None:
        """Leaves k entries: those above the least in the heap, and the first that equal it."""
        ties, kept = ir.var("ties", 0), ir.var("kept", 0)
        with ir.loop("n", 0, self.k) as n:
            ir.update(ties, ~_above(self.heap.load(n), self.least))
        with ir.loop("n", 0, self.filled) as n:
            *_, value = fields = self.list.load(n)
            above = ir.let("above", _above(value, self.least))
            tied = ir.let("tied", ~above & ~_above(self.least, value) & (ties > 0))
            self.list.store(kept, fields)
            ir.update(kept, above | tied)
            ir.update(ties, -ir.cast(tied, ties.dtype))
        ir.assign(self.filled, kept)


def _above(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ~(a <= b) & (b == b)


class CountUpTo(Workspace):
    """Counts distinct entries, and leaves a parent as soon as it has k, which is usually early."""

    def __init__(self, sweeper: Sweeper, type: SparseType, k: ir.Expr) -> None:
        super().__init__(sweeper, type)
        self.k = k

    @contextmanager
    def gathering(self, coordinates: Coordinates) -> Iterator[None]:
        with super().gathering(coordinates), ir.block("enough") as self.leave_if:
            yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        super().insert(value, coordinates)
        self.leave_if(self.filled >= self.k)


class MarkUpTo(CountUpTo, Marks):
    """The same for terms, of which several may have one coordinate."""
