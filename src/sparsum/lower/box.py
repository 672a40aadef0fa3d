"""The workspace for several levels at once, if all their points together are few."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sparsum import loops as ir
from sparsum.formats.types import SparseType
from sparsum.lower.sweep import Coordinates, Sweeper
from sparsum.lower.team import fill
from sparsum.lower.workspace import PADDING, Workspace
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
        self.flags[self._offset(coordinates)] = True
        if self.ordered:
            self.sums.update(self._offset(coordinates), value, self.op)

    def drain(self, filled: ir.Expr, coordinates: Coordinates) -> None:
        known = dict(coordinates)
        with ExitStack() as nesting:
            for index, side in self.sides.items():
                known = {**known, index: nesting.enter_context(ir.loop(str(index), 0, side))}
                nesting.enter_context(self.sink.inside(index, known))
            with ir.when(self.flags.load(self._offset(known))):
                self.sink.insert(self.sums.load(self._offset(known)), known)

    def _offset(self, coordinates: Coordinates) -> ir.Expr:
        offset = ir.const(0)
        for index, side in self.sides.items():
            offset = offset * side + coordinates[index]
        return offset
