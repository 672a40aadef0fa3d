"""The machine that computes at once, with NumPy, and decides which loops to compile."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation, SSAValue

from sparsum.errors import ArgumentError, ShapeError
from sparsum.mlir import scalars
from sparsum.mlir.run import drafts
from sparsum.mlir.run.attributes import (
    element_of,
    format_of,
    is_tensor,
    lanes_of,
    shape_of,
    stored_dtype,
)
from sparsum.mlir.run.drafts import Draft, Insertions
from sparsum.mlir.run.machine import (
    FAULTS,
    READ_ONLY,
    Handler,
    Machine,
    Pick,
    Step,
    Test,
    Untraceable,
    Value,
    Values,
    callee_of,
    handler_of,
    located,
)
from sparsum.mlir.run.native import NativeLoop
from sparsum.mlir.syntax import error_at
from sparsum.runtime import memory
from sparsum.scalar.dtypes import INDEX, Array

# The host runs about so many operations in the time that it takes to compile a loop.
_COMPILING = 1000
patience = ContextVar("patience", default=_COMPILING)


@dataclass
class _History:
    """What has become of one loop. `size` is None if it holds other loops or calls."""

    size: int | None
    traceable: bool
    spent: int = 0
    compiled: list[NativeLoop] = field(default_factory=list)


def _history(loop: Operation) -> _History:
    inner = list(loop.walk())[1:]
    simple = not any((op.regions and op.name != "scf.if") or op.name == "func.call" for op in inner)
    return _History(len(inner) if simple else None, _is_traceable(loop, set()))


def _is_traceable(outer: Operation, seen: set[Operation]) -> bool:
    """Whether each operation inside has a handler that can be traced, which may yet refuse."""
    seen.add(outer)
    for op in list(outer.walk())[1:]:
        _, traceable = handler_of(op)
        if not traceable:
            return False
        if op.name != "func.call" or (callee := callee_of(op)) in seen:
            continue
        if not (callee.regions[0].blocks and _is_traceable(callee, seen)):
            return False
    return True


class Host(Machine):
    def enter(self, function: Operation, args: Values) -> list[Value]:
        """Calls a function from outside."""
        try:
            with np.errstate(all="ignore"):
                return list(map(drafts.finished, self.call(function, args)))
        except FAULTS as error:
            raise located(self.op, error) from error.__cause__
        except RecursionError:
            raise error_at(self.op, "calls or regions are nested too deeply") from None

    def lookup(self, value: SSAValue) -> Value:
        try:
            return self.frame[value]
        except KeyError:
            raise ArgumentError("an operand is used before it is defined") from None

    def apply(self, step: Step, args: Values) -> Any:
        return step.handler(self, step.op, *args)

    def share(self, value: SSAValue, draft: Draft) -> Value:
        self.frame[value] = drafts.finished(draft)
        return self.frame[value]

    def forget(self, value: SSAValue) -> None:
        del self.frame[value]

    def count(
        self, start: Value, stop: Value, carried: Values, body: Callable[[Value, Values], Values]
    ) -> Values:
        for number in range(start, stop):
            carried = body(np.int64(number), carried)
        return carried

    def repeat(self, carried: Values, test: Test, body: Callable[[Values], Values]) -> Values:
        while True:
            goes_on, carried = test(carried)
            if not goes_on:
                return carried
            carried = body(carried)

    def branch(
        self, condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        return then() if condition else otherwise()

    def require(self, condition: Value, otherwise: str) -> None:
        if not condition:
            raise ArgumentError(otherwise)

    def loop(self, op: Operation, handler: Handler, args: Values, trips: Value) -> Values:
        history: _History = self.program.note(_history, op)
        if history.size is None or trips is None:
            history.spent += _COMPILING
        else:
            history.spent += int(trips) * (history.size + 1)
        if history.traceable and history.spent >= patience.get():
            args, carried = list(args), drafts.taken(op)
            for number, type in enumerate(op.operand_types):
                if number in carried and is_tensor(type):
                    args[number] = self.own(args[number], type)
            for native in history.compiled:
                if (results := native(self, args)) is not None:
                    return results
            try:
                history.compiled.append(native := NativeLoop(self, op, handler, args))
                return native(self, args) or []
            except Untraceable:
                history.traceable = False
        return list(handler(self, op, *args))

    def compute(self, op: Operation, args: Values) -> Values:
        results: Values = self.program.note(scalars.evaluator, op)(args)
        if isinstance(type := op.result_types[0], VectorType):
            return [np.broadcast_to(result, type.get_shape()) for result in results]
        return results

    def convert(self, value: Value, type: Attribute | None = None) -> Value:
        return np.asarray(value).astype(INDEX if type is None else stored_dtype(type))[()]

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return if_true if condition else if_false

    def vector(self, type: Attribute, lane: Callable[[tuple[int, ...]], Value]) -> Array:
        lanes = memory.allocate(shape_of(type), stored_dtype(type), False, "a vector")
        for index in np.ndindex(*lanes.shape):
            lanes[index] = lane(index)
        return lanes

    def from_host(self, compute: Callable[[Any], Value]) -> Value:
        return compute(self)

    def derive(self, tensor: Value, query: Callable[[Any], Any]) -> Value:
        return query(tensor)

    def read(self, buffer: Value, indices: Values) -> Value:
        return buffer[tuple(indices)]

    def write(self, buffer: Value, indices: Values, value: Value) -> None:
        writable(buffer)[tuple(indices)] = value

    def window(self, buffer: Value, picks: Sequence[Pick]) -> Value:
        return buffer[(*(as_slice(*p) if isinstance(p, tuple) else p for p in picks), ...)]

    def snapshot(self, buffer: Value) -> Value:
        return drafts.copy(buffer) if buffer.flags.writeable else buffer

    def allocate(self, type: Attribute, shape: Values) -> Value:
        return memory.allocate(
            (*sizes(shape), *lanes_of(type)), stored_dtype(type), True, "a buffer"
        )

    def own(self, tensor: Value, type: Attribute) -> Draft:
        if isinstance(tensor, Draft):
            return tensor
        if (format := format_of(type)) is None or format.is_dense:
            return Draft(drafts.copy(tensor))
        return Draft(Insertions.after(tensor, format, element_of(type)), is_dense=False)


def sizes(shape: Values) -> tuple[int, ...]:
    numbers = tuple(map(int, shape))
    if min(numbers, default=0) < 0:
        raise ShapeError(f"a size is negative in the shape {numbers}")
    return numbers


def writable(buffer: Array) -> Array:
    if not buffer.flags.writeable:
        raise ArgumentError(READ_ONLY)
    return buffer


def as_slice(offset: int, size: int, step: int) -> slice:
    if size < 2:
        return slice(int(offset), int(offset + size))
    stop = int(offset) + int(size) * int(step)
    return slice(int(offset), stop if stop >= 0 else None, int(step))
