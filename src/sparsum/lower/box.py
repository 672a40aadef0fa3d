"""The workspace for several levels at once, if all their points together are few."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sparsum import loops as ir
from sparsum.formats.types import SparseType
from sparsum.lower.sweep import Coordinates, Sweeper
from sparsum.lower.team import fill
from sparsum.lower.workspace import PADDING, Workspace, offset_in
from sparsum.scalar.dtypes import BOOL


class BoxWorkspace(Workspace):
    """A sum and a flag for each point. Draining visits them all, so nothing is sorted."""

    def __init__(self, sweeper: Sweeper, type: SparseType) -> None:
        super().__init__(sweeper, type)
        self.sides = {index: sweeper.scope.extents[index] for index in self.inner}
        self.size = ir.let("size", math.prod(self.sides.values(), start=ir.const(1)))
        sweeper.divide(self.parts_rule, private=self.size)
        self.stride = ir.let("stride", self.size + PADDING)
        self._flags = ir.allocate("flags", BOOL, sweeper.workers * self.stride)
        self._sums = ir.allocate("sums", type.dtype, sweeper.workers * self.stride)

    @contextmanager
    def owned_by(self, part: ir.Expr, worker: ir.Expr) -> Iterator[None]:
        self.flags, self.sums = (b.pinned(worker * self.stride) for b in (self._flags, self._sums))
        yield

    @contextmanager
    def gathering(self, coordinates: Coordinates) -> Iterator[None]:
        fill(self.flags, 0, self.size, False)
        if self.ordered:
            fill(self.sums, 0, self.size, self.identity)
        with super().gathering(coordinates):
            yield

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        offset = offset_in(self.sides, coordinates)
        self.flags[offset] = True
        if self.ordered:
            self.sums.update(offset, value, self.op)

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        with self.each_point(self.sides, coordinates) as point:
            offset = offset_in(self.sides, point)
            with ir.when(self.flags.load(offset)):
                self.sink.insert(self.sums.load(offset), point)
