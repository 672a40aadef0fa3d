"""Walks operations, and offers their handlers what differs between running and compiling."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp, VectorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import SymbolTable

from sparsum.errors import ArgumentError, MlirError, SparsumError
from sparsum.mlir.run.attributes import setting, shape_of
from sparsum.mlir.run.drafts import Draft, Use, uses_of
from sparsum.mlir.syntax import error_at
from sparsum.scalar.dtypes import Array

# On the host, a NumPy scalar, an array or a `Storage`; in a trace, what stands for one. A vector
# is an array in both, and its lanes are scalars.
Value: TypeAlias = Any
Values: TypeAlias = Sequence[Value]
Frame: TypeAlias = dict[SSAValue, Value]
# What a view takes of one dimension: an offset, a size and a step, or else one index.
Pick: TypeAlias = tuple[Value, Value, Value] | Value
Handler: TypeAlias = Callable[..., Value]
Test: TypeAlias = Callable[[Values], tuple[Value, Values]]
H = TypeVar("H", bound=Handler)

# NumPy raises the built-in ones for operands that do not fit together.
FAULTS = (SparsumError, OSError, MemoryError, ValueError, IndexError, TypeError, OverflowError)
_MOST_LANES = 2**20
READ_ONLY = "this memref is read-only: it belongs to a constant, a tensor or a read-only array"


class Untraceable(Exception):
    """The loop that is being compiled has to run on the host."""


class Jump(NamedTuple):
    """What a branch to another block gives."""

    block: Block
    args: Values


class Step(NamedTuple):
    op: Operation
    handler: Handler
    traceable: bool
    operands: tuple[tuple[SSAValue, Use, bool], ...]


_handlers: dict[str, tuple[Handler, bool]] = {}


def handles(*names: str, traceable: bool = False) -> Callable[[H], H]:
    """Registers `handler(machine, op, *operands)` for operations, or for a whole dialect.

    It returns the result, or a list of them. Unless it is `traceable`, only the host calls it.
    """

    def register(handler: H) -> H:
        _handlers.update(dict.fromkeys(names, (handler, traceable)))
        return handler

    return register


class Program:
    """A module, and what has been worked out about its operations."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.globals: dict[Operation, Array] = {}
        self._notes: dict[tuple[Callable[..., Any], object], Any] = {}

    def note(self, compute: Callable[[Any], Any], key: object) -> Any:
        """`compute(key)`, which is computed once."""
        if (compute, key) not in self._notes:
            self._notes[compute, key] = compute(key)
        return self._notes[compute, key]

    def steps(self, block: Block) -> list[Step]:
        steps: list[Step] = self.note(_steps, block)
        return steps


def _steps(block: Block) -> list[Step]:
    for op in block.ops:
        vectors = (type for type in op.result_types if isinstance(type, VectorType))
        if any(vector.element_count() > _MOST_LANES for vector in vectors):
            raise error_at(op, f"a vector can have at most {_MOST_LANES:,} lanes")
    return [Step(op, *handler_of(op), tuple(uses_of(op))) for op in block.ops]


def handler_of(op: Operation) -> tuple[Handler, bool]:
    if found := _handlers.get(op.name) or _handlers.get(op.name.partition(".")[0]):
        return found
    raise unsupported(op)


def unsupported(op: Operation) -> MlirError:
    return error_at(op, f"running '{op.name}' is not supported")


def located(op: Operation, error: Exception) -> MlirError:
    if isinstance(error, MlirError):
        return error
    if isinstance(error, SparsumError | OSError):
        return error_at(op, str(error))
    return error_at(op, f"'{op.name}' cannot be run on these operands ({error!r})")


def symbol(op: Operation, name: str) -> Operation:
    if (found := SymbolTable.lookup_symbol(op, name)) is None:
        raise ArgumentError(f"@{name} is not defined")
    return found


def callee_of(call: Operation) -> Operation:
    return symbol(call, setting(call, "callee"))


class Machine(ABC):
    op: Operation  # The one whose handler was called last.

    def __init__(self, program: Program) -> None:
        self.program = program
        self.frame: Frame = {}

    # Operations

    def call(self, function: Operation, args: Values) -> Values:
        caller, self.frame = self.frame, {}
        try:
            return self.run(function.regions[0], args)
        finally:
            self.frame = caller

    def run(self, region: Region, args: Values = ()) -> Values:
        """The operands of the terminator that leaves the region."""
        outcome: Any = Jump(region.blocks[0], args) if region.blocks else ()
        while isinstance(outcome, Jump):
            block, outcome = outcome.block, outcome.args
            self.frame.update(zip(block.args, outcome, strict=True))
            outcome = ()
            for step in self.program.steps(block):
                outcome = self.execute(step)
        return outcome or ()

    def execute(self, step: Step) -> Any:
        op = step.op
        try:
            args = [self.operand(*operand) for operand in step.operands]
            self.op = op
            outcome = self.apply(step, args)
        except MlirError:
            raise
        except FAULTS as error:
            raise located(op, error) from error
        if not op.results:
            return outcome
        results = outcome if type(outcome) is list else [outcome]
        self.frame.update(zip(op.results, results, strict=True))
        return None

    def operand(self, value: SSAValue, use: Use = Use.SHARES, last: bool = False) -> Value:
        found = self.lookup(value)
        if isinstance(found, Draft) and use is not Use.TAKES:
            in_place = use is Use.MEASURES or (use is Use.READS and found.is_dense)
            found = found.content if in_place else self.share(value, found)
        if last:
            self.forget(value)
        return found

    @abstractmethod
    def lookup(self, value: SSAValue) -> Value: ...

    @abstractmethod
    def apply(self, step: Step, args: Values) -> Any: ...

    @abstractmethod
    def share(self, value: SSAValue, draft: Draft) -> Value:
        """The draft as an ordinary tensor, from now on."""

    @abstractmethod
    def forget(self, value: SSAValue) -> None: ...

    # Control flow. Each body takes the values that are carried, and gives the next ones.

    @abstractmethod
    def count(
        self, start: Value, stop: Value, carried: Values, body: Callable[[Value, Values], Values]
    ) -> Values: ...

    @abstractmethod
    def repeat(self, carried: Values, test: Test, body: Callable[[Values], Values]) -> Values:
        """`test` says whether to go on, and gives the values for `body` or for the result."""

    @abstractmethod
    def branch(
        self, condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values: ...

    @abstractmethod
    def require(self, condition: Value, otherwise: str) -> None:
        """Stops the program, with an error at the current operation, unless `condition` holds."""

    @abstractmethod
    def loop(self, op: Operation, handler: Handler, args: Values, trips: Value) -> Values:
        """`handler(machine, op, *args)` for a loop, which is compiled if that is worth it.
        `trips` is how often its body runs, or None."""

    def provided(self, condition: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
        """As `branch`, for one value."""
        return self.branch(condition, lambda: [compute()], lambda: [otherwise])[0]

    def nest(
        self,
        sizes: Values,
        carried: Values,
        body: Callable[[Values, Values], Values],
        outer: Values = (),
    ) -> Values:
        """As `count`, for each point of a box."""
        if len(outer) == len(sizes):
            return body(outer, carried)

        def inner(n: Value, carried: Values) -> Values:
            return self.nest(sizes, carried, body, (*outer, n))

        return self.count(0, sizes[len(outer)], carried, inner)

    # Scalars

    @abstractmethod
    def compute(self, op: Operation, args: Values) -> Values:
        """The results of an operation of arith, math or complex, lane by lane."""

    @abstractmethod
    def convert(self, value: Value, type: Attribute | None = None) -> Value:
        """A number as a scalar of this type, or as an index."""

    @abstractmethod
    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value: ...

    @abstractmethod
    def vector(self, type: Attribute, lane: Callable[[tuple[int, ...]], Value]) -> Array:
        """A vector, from a function of its indices. A scalar type gives no dimensions."""

    # Memory. A buffer has a `shape`.

    @abstractmethod
    def derive(self, tensor: Value, query: Callable[[Any], Any]) -> Value:
        """`query(tensor)`, which the host computes. It gives arrays and numbers, in tuples."""

    @abstractmethod
    def from_host(self, compute: Callable[[Any], Value]) -> Value:
        """`compute(host)`, which must not change while a loop runs."""

    @abstractmethod
    def read(self, buffer: Value, indices: Values) -> Value:
        """An element, whose indices are known to be in range."""

    @abstractmethod
    def write(self, buffer: Value, indices: Values, value: Value) -> None: ...

    @abstractmethod
    def window(self, buffer: Value, picks: Sequence[Pick]) -> Value:
        """A view, whose `picks` are known to be in range."""

    @abstractmethod
    def snapshot(self, buffer: Value) -> Value:
        """The buffer's elements, which no later change to a draft can reach."""

    @abstractmethod
    def allocate(self, type: Attribute, shape: Values) -> Value:
        """A buffer of zeros."""

    @abstractmethod
    def own(self, tensor: Value, type: Attribute) -> Draft:
        """`tensor` as a draft, copied unless it is one."""

    def check(self, shape: Values, indices: Values) -> None:
        if len(shape) != len(indices):
            raise ArgumentError(f"there are {len(indices)} indices for {len(shape)} dimensions")
        for axis, (size, index) in enumerate(zip(shape, indices, strict=True)):
            self.require((index >= 0) & (index < size), f"an index is outside dimension {axis}")

    def load(self, buffer: Value, indices: Values, type: Attribute | None = None) -> Value:
        """The element, or the vector of this type, at indices that are checked."""
        if len(indices) < len(buffer.shape) and type is not None and shape_of(type):
            return self.vector(type, lambda lane: self.load(buffer, (*indices, *lane)))
        self.check(buffer.shape, indices)
        return self.read(buffer, indices)

    def store(self, buffer: Value, indices: Values, value: Value) -> None:
        if isinstance(value, np.ndarray):
            for lane in np.ndindex(*value.shape):
                self.store(buffer, (*indices, *lane), value[lane])
        else:
            self.check(buffer.shape, indices)
            self.write(buffer, indices, value)
