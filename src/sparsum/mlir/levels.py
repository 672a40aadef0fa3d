"""Levels that MLIR text defines with functions: `custom(slots = @f, entry = @g, locate = @h)`.

Nothing is taken on trust from text. A slot is its own position, every load is kept inside its
array, what `locate` finds is confirmed by `entry`, and `assemble` walks the whole tensor once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from sparsum import loops as ir
from sparsum.compiler import executable
from sparsum.eager import values
from sparsum.elements.element import Element
from sparsum.errors import FormatError
from sparsum.formats.format import Format
from sparsum.formats.level import Entry, Holds, Level
from sparsum.formats.spelling import Layout
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.mlir import scalars
from sparsum.mlir.run.machine import Program, Untraceable, Value, Values
from sparsum.mlir.run.tracer import Memory, Tracer
from sparsum.mlir.syntax import error_at
from sparsum.mlir.syntax.encoding import LevelType
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INDEX, Array
from sparsum.schedule.nest import Validate


class Custom(Level):
    """A level that can only be read. With `checks`, it refuses arrays that break its promises."""

    def __init__(self, type: LevelType, checks: bool = False) -> None:
        self.type, self.checks = type, checks

    def arrays(self) -> dict[str, Holds]:
        dtypes = map(scalars.dtype_of, self.type.arrays)
        return {f"array{number}_": dtype.name for number, dtype in enumerate(dtypes)}

    def count(self, parents: ir.Expr) -> ir.Expr:
        if self.checks:
            reached = ir.var("reached", 0)
            with ir.loop("parent", 0, parents) as parent:
                start, stop = self.slots(parent)
                self._expect((reached <= start) & (start <= stop), "slots", "rising ranges")
                ir.assign(reached, stop)
        return ir.provided(parents > 0, lambda: self.slots(parents - 1)[1], 0)

    def slots(self, parent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start, stop = self._call("slots", parent)
        return start, stop

    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        entry = self._entry(parent, slot)
        if not self.checks:
            return entry
        with ir.when(entry.present):
            self._expect(entry.coordinate > previous, "entry", "rising coordinates from 0")
            if self.type.function("locate"):
                (found,) = self._call("locate", parent, entry.coordinate)
                self._expect(found == slot, "locate", "the slot of each stored coordinate")
        # A hole passes on the last coordinate that was present.
        return entry._replace(coordinate=ir.select(entry.present, entry.coordinate, previous))

    def _entry(self, parent: ir.Expr, slot: ir.Expr) -> Entry:
        coordinate, *present = self._call("entry", parent, slot)
        return Entry(coordinate, slot, *present)

    def _call(self, method: str, *indices: ir.Expr) -> Values:
        function = self.type.function(method)
        assert function is not None
        arrays: list[ir.Buffer] = [getattr(self, name) for name in self.arrays()]
        memrefs = [Memory(array, array.dtype, [array.length], [1], False) for array in arrays]
        arguments = [ir.let("n", ir.cast(index, INDEX)) for index in (self.size, *indices)]
        try:
            return _Inliner(function).call(function, [*memrefs, *arguments])
        except Untraceable:
            raise error_at(function, "this function cannot be inlined into a kernel") from None

    def _expect(self, condition: ir.Expr, method: str, promise: str) -> None:
        name = dict(self.type.functions)[method]
        ir.require(condition, FormatError, f"invalid buffers: @{name} must give {promise}")

    def __repr__(self) -> str:
        return str(self.type)


class LocatingCustom(Custom):
    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        (slot,), (start, stop) = self._call("locate", parent, coordinate), self.slots(parent)
        found = self._entry(parent, slot)
        present = (start <= slot) & (slot < stop) & found.present & (found.coordinate == coordinate)
        present = ir.let("present", present)
        return Entry(coordinate, ir.select(present, slot, 0), present)


def level_from(type: LevelType, checks: bool = False) -> Level:
    return (LocatingCustom if type.function("locate") else Custom)(type, checks)


class _Inliner(Tracer):
    """A kernel cannot stop halfway, so a load from outside an array gives zero."""

    def __init__(self, function: FuncOp) -> None:
        self.program = Program(function.parent_op())  # type: ignore[arg-type]
        super().__init__(self, _nothing_outside)

    def require(self, condition: Value, otherwise: str) -> None:
        pass

    def read(self, buffer: Value, indices: Values) -> Value:
        (index,) = indices
        return ir.let("x", buffer.words.load(index, (index >= 0) & (index < buffer.shape[0])))


def _nothing_outside(*_: Any) -> Value:
    raise Untraceable


def has_custom(format: Format | None) -> bool:
    return format is not None and any(isinstance(level, Custom) for level in format.levels)


def assemble(
    format: Format, element: Element, shape: tuple[int, ...], buffers: Sequence[Array]
) -> Result:
    """The buffers are kept as they are, since such levels cannot be built again from entries."""
    *indices, plain = (np.array(buffer).ravel() for buffer in buffers)
    plain = values.rounded(plain, element)
    type = SparseType.fitting(format, plain.dtype, shape, len(plain))
    strict = [level_from(lv.type, True) if isinstance(lv, Custom) else lv for lv in format.levels]
    checked = replace(type, format=Format(Layout(tuple(strict), format.map)))
    arguments = Storage(checked, shape, indices, plain, [0] * len(strict)).arguments
    *counts, _ = executable(Validate(checked))(arguments, "validation")[0].tolist()
    return values.recode(Storage(type, shape, indices, plain[: counts[-1]], counts), element)
