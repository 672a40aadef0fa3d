"""The machine that writes loop IR.

Scalars are expressions, and each lane of a vector is one. What a loop takes from outside becomes
a parameter when it is first used, along with the way to fetch it for each later call. A buffer
cannot change from one iteration to the next, or with a branch: such loops are left to the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation, SSAValue

from sparsum import loops as ir
from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import SparsumError
from sparsum.lower.values import Values as Elements
from sparsum.mlir import scalars
from sparsum.mlir.run.attributes import element_of, lanes_of, shape_of
from sparsum.mlir.run.drafts import Draft, Use
from sparsum.mlir.run.machine import (
    READ_ONLY,
    Handler,
    Machine,
    Pick,
    Step,
    Test,
    Untraceable,
    Value,
    Values,
)
from sparsum.runtime.entry import CALL_BACK
from sparsum.scalar.dtypes import INDEX, Array, DType

# Limits on the code for one loop.
_MOST_OPERATIONS = 20_000
_MOST_LANES = 256
_MOST_LOCAL = 256  # The elements of each buffer on the stack.
_MOST_CALLS = 16  # Calls are inlined, and so nest only this deep.

# Gets a value from the host, given that and the loop's operands.
Fetch: TypeAlias = Callable[[Machine, Values], Value]


class Stopped(SparsumError):
    """A compiled loop failed one of its program's checks, whose number is the message."""


@dataclass(eq=False)
class Memory:
    """A memref or a dense tensor. Strides count elements."""

    words: ir.Buffer
    element: Element
    shape: Sequence[Value]
    strides: Sequence[Value]
    writable: bool = True
    fetch: Fetch | None = None

    def offset(self, indices: Values) -> ir.Expr:
        terms = zip(indices, self.strides, strict=False)
        return ir.let("at", sum((n * stride for n, stride in terms), ir.const(0)))


class Outside(NamedTuple):
    """A sparse tensor, of which a loop sees only what the host derives."""

    fetch: Fetch
    shape: Sequence[Value]


@dataclass(eq=False)
class Appender:
    """`Insertions`, as a loop sees them."""

    shape: Sequence[Value]
    dtype: DType
    state: ir.Buffer
    grow: ir.Expr

    def append(self, coordinates: Values, value: Value) -> None:
        count = ir.let("count", self.state[0])
        with ir.when(count == self.state[1]):
            with ir.when(ir.call(CALL_BACK, self.grow) == 0):
                ir.return_(-1)
        capacity, listed = ir.let("room", self.state[1]), self._array(2, INDEX, len(self.shape))
        self._array(3, self.dtype, 1)[count] = value
        for axis, coordinate in enumerate(coordinates):
            listed[axis * capacity + count] = coordinate
        self.state[0] = count + 1

    def _array(self, word: int, dtype: DType, rows: int) -> ir.Buffer:
        axes = [(rows * self.state[1], ir.const(dtype.itemsize))]
        return ir.view("insertions", dtype, self.state[word], axes)


class Tracer(Machine):
    """`bring(fetch)` makes a parameter. `failures` has the place and the message of each check."""

    def __init__(self, host: Machine, bring: Callable[..., Value]) -> None:
        super().__init__(host.program)
        self.bring, self.captured = bring, dict[SSAValue, Value]()
        self.failures: list[tuple[Operation, str]] = []
        self._operations = self._calls = 0

    def call(self, function: Operation, args: Values) -> Values:
        if self._calls == _MOST_CALLS:
            raise Untraceable
        self._calls += 1
        results = super().call(function, args)
        self._calls -= 1
        return results

    def lookup(self, value: SSAValue) -> Value:
        if value in self.frame:
            return self.frame[value]
        owner = value.owner
        if isinstance(owner, Operation) and scalars.is_scalar_constant(owner):
            return scalars.trace(owner, ())[0]
        if value not in self.captured:
            self.captured[value] = self.bring(
                lambda host, _: host.operand(value, Use.READS), value.type
            )
        return self.captured[value]

    def apply(self, step: Step, args: Values) -> Any:
        self._operations += 1
        if not step.traceable or self._operations > _MOST_OPERATIONS:
            raise Untraceable
        return step.handler(self, step.op, *args)

    def share(self, value: SSAValue, draft: Draft) -> Value:
        raise Untraceable

    def forget(self, value: SSAValue) -> None:
        """The other arm of a branch is still to be traced."""

    def count(
        self, start: Value, stop: Value, carried: Values, body: Callable[[Value, Values], Values]
    ) -> Values:
        variables = Variables(carried)
        variables.assign(carried)
        with ir.loop("n", ir.cast(start, INDEX), ir.cast(stop, INDEX)) as number:
            variables.assign(body(number, variables.current()))
        return variables.current()

    def repeat(self, carried: Values, test: Test, body: Callable[[Values], Values]) -> Values:
        variables = Variables(carried)
        variables.assign(carried)
        with ir.trace() as testing:
            goes_on, passed = test(variables.current())
        results = Variables(passed)
        with ir.block("while", repeats=True) as leave_if:
            ir.emit(*testing)
            results.assign(passed)
            leave_if(~_scalar(goes_on))
            variables.assign(body(passed))
        return results.current()

    def branch(
        self, condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        condition = _scalar(condition)
        if condition is ir.TRUE or condition is ir.FALSE:
            return then() if condition is ir.TRUE else otherwise()
        with ir.trace() as first:
            values = then()
        results = Variables(values)
        with ir.when(condition):
            ir.emit(*first)
            results.assign(values)
        with ir.otherwise():
            results.assign(otherwise())
        return results.current()

    def require(self, condition: Value, otherwise: str) -> None:
        ir.require(_scalar(condition), Stopped, str(len(self.failures)))
        self.failures.append((self.op, otherwise))

    def loop(self, op: Operation, handler: Handler, args: Values, trips: Value) -> Values:
        return list(handler(self, op, *args))

    def compute(self, op: Operation, args: Values) -> Values:
        @cache
        def results(lane: tuple[int, ...]) -> Values:
            picked = (arg[lane] if isinstance(arg, np.ndarray) else arg for arg in args)
            return scalars.trace(op, list(map(_scalar, picked)))

        def gather(number: int, type: Attribute) -> Array:
            return self.vector(type, lambda lane: results(lane)[number])

        if not isinstance(op.result_types[0], VectorType):
            return results(())
        return list(starmap(gather, enumerate(op.result_types)))

    def convert(self, value: Value, type: Attribute | None = None) -> Value:
        return ir.let("x", ir.cast(_scalar(value), scalars.dtype_of(type) if type else INDEX))

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return ir.let("x", ir.select(*map(_scalar, (condition, if_true, if_false))))

    def vector(self, type: Attribute, lane: Callable[[tuple[int, ...]], Value]) -> Array:
        if math.prod(shape := shape_of(type)) > _MOST_LANES:
            raise Untraceable
        self._operations += math.prod(shape)
        dtype = scalars.dtype_of(type)
        return _array([ir.cast(_scalar(lane(n)), dtype) for n in np.ndindex(*shape)], shape)

    def derive(self, tensor: Value, query: Callable[[Any], Any]) -> Value:
        if (fetch := getattr(tensor, "fetch", None)) is None:
            raise Untraceable
        return self.bring(lambda host, args: query(fetch(host, args)))

    def from_host(self, compute: Callable[[Any], Value]) -> Value:
        return self.bring(lambda host, _: compute(host))

    def read(self, buffer: Value, indices: Values) -> Value:
        elements = Elements(buffer.words, buffer.element, spread=True)
        return ir.let("x", elements.load(buffer.offset(indices)))

    def write(self, buffer: Value, indices: Values, value: Value) -> None:
        if not buffer.writable:
            self.require(False, READ_ONLY)
        elif isinstance(element := buffer.element, ElementType):
            buffer.words[buffer.offset(indices)] = scalars.code_of(element, value)
        else:
            buffer.words[buffer.offset(indices)] = _scalar(value)

    def window(self, buffer: Value, picks: Sequence[Pick]) -> Value:
        picks = [*picks, *((0, size, 1) for size in buffer.shape[len(picks) :])]
        start = buffer.offset([pick[0] if isinstance(pick, tuple) else pick for pick in picks])
        kept = [(p, s) for p, s in zip(picks, buffer.strides, strict=True) if isinstance(p, tuple)]
        shape = [size for (_, size, _), _ in kept]
        strides = [ir.let("stride", stride * step) for (_, _, step), stride in kept]
        return Memory(buffer.words.after(start), buffer.element, shape, strides, buffer.writable)

    def snapshot(self, buffer: Value) -> Value:
        if buffer.writable:
            raise Untraceable
        return buffer

    def allocate(self, type: Attribute, shape: Values) -> Value:
        shape, element = (*shape, *lanes_of(type)), element_of(type)
        if not all(isinstance(n, int) for n in shape) or math.prod(shape) > _MOST_LOCAL:
            raise Untraceable
        self._operations += math.prod(shape)
        words = ir.local("local", compute_type(element), math.prod(shape))
        with ir.loop("n", 0, math.prod(shape)) as n:
            words[n] = 0
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return Memory(words, words.dtype, shape, strides)

    def own(self, tensor: Value, type: Attribute) -> Draft:
        if not isinstance(tensor, Draft):
            raise Untraceable
        return tensor


def _scalar(value: Value) -> ir.Expr:
    if isinstance(value, np.generic):
        dtype = compute_type(as_element(value.dtype))
        return ir.const(value.astype(dtype), dtype)
    return ir.expr(value)


def _array(lanes: Sequence[ir.Expr], shape: tuple[int, ...]) -> Array:
    return np.fromiter(lanes, object, len(lanes)).reshape(shape)


def map_scalars(value: Value, change: Callable[[ir.Expr], Value]) -> Value:
    """`value` with a change to each scalar in it. Buffers and tensors stay as they are."""
    if isinstance(value, ir.Expr | int | np.generic):
        return change(_scalar(value))
    if isinstance(value, np.ndarray):
        return _array([change(lane) for lane in value.flat], value.shape)
    if isinstance(value, list):
        return [map_scalars(item, change) for item in value]
    return value


def scalars_in(value: Value) -> list[ir.Expr]:
    found: list[ir.Expr] = []
    map_scalars(value, found.append)
    return found


class Variables:
    """Mutable variables for values like these."""

    def __init__(self, values: Values) -> None:
        self._values = map_scalars(list(values), lambda x: ir.var("v", ir.const(0, x.dtype)))

    def assign(self, values: Values) -> None:
        for old, new in zip(self._values, values, strict=True):
            if not isinstance(old, ir.Expr | np.ndarray) and old is not new:
                raise Untraceable
        for target, source in zip(scalars_in(self._values), scalars_in(list(values)), strict=True):
            assert isinstance(target, ir.Var)
            ir.assign(target, source)

    def current(self) -> Values:
        values: Values = map_scalars(self._values, lambda x: ir.let("x", x))
        return values
