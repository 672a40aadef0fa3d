"""Compiles one loop of a program, and calls it with values from the host."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from sparsum import loops as ir
from sparsum.elements.element import ElementType
from sparsum.errors import ArgumentError
from sparsum.formats.storage import Storage
from sparsum.formats.types import DenseType
from sparsum.loops import statements as st
from sparsum.loops.prune import prune
from sparsum.loops.verify import verify
from sparsum.lower.operands import Parameters
from sparsum.mlir import scalars
from sparsum.mlir.run.attributes import is_memref, is_tensor, shape_of, stored_dtype
from sparsum.mlir.run.drafts import Draft, Insertions
from sparsum.mlir.run.machine import Handler, Machine, Untraceable, Value, Values
from sparsum.mlir.run.tracer import Appender, Fetch, Memory, Outside, Stopped, Tracer, scalars_in
from sparsum.mlir.syntax import error_at
from sparsum.runtime.launch import loaded
from sparsum.scalar.dtypes import Array


class NativeLoop:
    """A loop compiled for the types and layouts of what it takes from outside."""

    def __init__(self, host: Machine, op: Operation, handler: Handler, args: Values) -> None:
        self._op, self._host, self._args = op, host, args
        self._parameters, self._prologue = Parameters(), list[st.Stmt]()
        self._inputs: list[tuple[Fetch, Hashable]] = []
        self._tracer = tracer = Tracer(host, self._bring)
        tracer.op = op
        types = dict(enumerate(op.operand_types))  # The loop of `tensor.pad` takes more than these.
        with ir.trace() as body:
            operands = [self._bring(_operand(n), types.get(n)) for n in range(len(args))]
            results = handler(tracer, op, *operands)
            self._results = [
                self._deliver(result, type, operands)
                for result, type in zip(results, op.result_types, strict=True)
            ]
        buffers = tuple(result for result in self._results if isinstance(result, ir.Memory))
        kernel = prune(ir.Kernel(tuple(self._parameters.words), (*self._prologue, *body), buffers))
        verify(kernel)
        try:
            self._run = loaded(kernel)
        except ArgumentError:  # It has too many parameters.
            raise Untraceable from None
        self._failures = tracer.failures
        del self._host, self._args, self._tracer

    def __call__(self, host: Machine, args: Values) -> list[Value] | None:
        """The loop's results, or None if it was compiled for other types."""
        arguments: list[Array] = []
        callbacks: list[object] = []
        for fetch, signature in self._inputs:
            if _unpack(fetch(host, args), arguments, callbacks) != signature:
                return None
        try:
            buffers = iter(self._run(arguments, "a loop"))
        except Stopped as stop:
            raise error_at(*self._failures[int(str(stop))]) from None
        return [
            args[result] if isinstance(result, int) else _received(next(buffers), type)
            for result, type in zip(self._results, self._op.result_types, strict=True)
        ]

    def _bring(self, fetch: Fetch, type: Attribute | None = None) -> Value:
        """Adds parameters for a value, and gives what stands for it in the trace."""
        value = fetch(self._host, self._args)
        if isinstance(value, Storage):
            return Outside(fetch, self._bring(lambda host, args: fetch(host, args).shape))
        self._inputs.append((fetch, _unpack(value, [], [])))
        with ir.trace() as prologue:
            traced = self._declare(value)
            if isinstance(type, VectorType):
                traced = self._tracer.vector(type, partial(self._tracer.read, traced))
            elif isinstance(traced, Memory):
                traced.fetch = fetch
                if type is not None and is_tensor(type):
                    traced.writable = False
        self._prologue += prologue
        return traced

    def _declare(self, value: Value) -> Value:
        """The parameters that `_unpack` gives arguments for."""
        match value:
            case tuple():
                return _like(value, [self._declare(item) for item in value])
            case Draft():
                return Draft(self._declare(value.content), value.is_dense)
            case Insertions():
                *shape, grow = self._declare((*value.shape, 0))
                state = self._declare(value.state).words
                return Appender(shape, value.values.dtype, state, grow)
            case np.ndarray():
                return self._memory(value)
            case None | bool():
                return value
        return self._tracer.read(self._memory(np.asarray(value)), ())

    def _memory(self, array: Array) -> Memory:
        """Memrefs may overlap, so they are views of addresses rather than memories of their own."""
        type, word = DenseType.of(array), self._parameters.word
        encoded = isinstance(type.element, ElementType)
        dtype, address = np.dtype(f"u{array.itemsize}") if encoded else type.dtype, word("at")
        shape, steps = ([word(name) for _ in array.shape] for name in ("size", "bytes"))
        words = ir.view("memref", dtype, address, list(zip(shape, steps, strict=True)))
        strides = [
            ir.let("stride", 1 if axis == type.unit_axis else step // array.itemsize)
            for axis, step in enumerate(steps)
        ]
        return Memory(words, type.element, shape, strides, array.flags.writeable)

    def _deliver(self, result: Value, type: Attribute, operands: Values) -> ir.Memory | int:
        """A buffer with the result's lanes, or the number of the operand that it is."""
        if is_tensor(type) or is_memref(type) or not (lanes := scalars_in(result)):
            for number, operand in enumerate(operands):
                if operand is result:
                    return number
            raise Untraceable
        buffer = ir.allocate("result", scalars.dtype_of(type), len(lanes))
        for number, lane in enumerate(lanes):
            buffer[number] = lane
        return buffer.memory


def _operand(number: int) -> Fetch:
    return lambda _, args: args[number]


def _like(old: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return old._make(items) if hasattr(old, "_make") else tuple(items)


def _unpack(value: Value, arguments: list[Array], callbacks: list[object]) -> Hashable:
    """Appends the arguments for a value, and gives all that its code depends on."""
    match value:
        case None | bool():
            return value
        case int() | np.generic():
            arguments.append(array := np.asarray(value))
            return array.dtype
        case np.ndarray():
            arguments.append(value)
            return value.dtype, value.ndim, DenseType.of(value).unit_axis, value.flags.writeable
        case tuple():
            return tuple([_unpack(item, arguments, callbacks) for item in value])
        case Draft():
            return Draft, _unpack(value.content, arguments, callbacks)
        case Insertions():
            callbacks.append(grow := partial(value.reserve, 1))
            return _unpack((*value.shape, id(grow), value.state), arguments, callbacks)
    raise Untraceable


def _received(lanes: Array, type: Attribute) -> Value:
    array = lanes.astype(stored_dtype(type)).reshape(shape_of(type))
    return array if isinstance(type, VectorType) else array[()]
