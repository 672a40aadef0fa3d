"""Typed, side-effect-free expressions of the loop IR.

Python's operators build them, folding constants on the way. Lowering leans on that folding: it
writes the general case with presence flags, and flags known in advance leave no code behind.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX, DType
from sparsum.scalar.operators import Operator

Value: TypeAlias = "Expr | int | float"


def _method(op: Operator, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    if reflected:
        return lambda self, other: apply(op, other, self)
    return lambda self, other: apply(op, self, other)


def _true_division(reflected: bool) -> Callable[[Expr, Value], Expr]:
    divide = _method(ops.QUOTIENT, reflected)
    return lambda self, other: divide(self if self.dtype.kind == "f" else cast(self, float), other)


@dataclass(eq=False, repr=False)
class Expr:
    """A scalar, or a vector of `lanes` scalars. Never changed once built."""

    dtype: DType
    lanes: int
    args: tuple[Expr, ...]

    __add__, __radd__ = _method(ops.ADD), _method(ops.ADD, True)
    __sub__, __rsub__ = _method(ops.SUBTRACT), _method(ops.SUBTRACT, True)
    __mul__, __rmul__ = _method(ops.MULTIPLY), _method(ops.MULTIPLY, True)
    __floordiv__, __rfloordiv__ = _method(ops.QUOTIENT), _method(ops.QUOTIENT, True)
    __truediv__, __rtruediv__ = _true_division(False), _true_division(True)
    __mod__ = _method(ops.REMAINDER)
    __and__, __rand__ = _method(ops.AND), _method(ops.AND, True)
    __or__, __ror__ = _method(ops.OR), _method(ops.OR, True)
    __xor__ = _method(ops.XOR)
    __lshift__, __rlshift__ = _method(ops.LEFT_SHIFT), _method(ops.LEFT_SHIFT, True)
    __rshift__ = _method(ops.RIGHT_SHIFT)
    __lt__, __gt__ = _method(ops.LESS), _method(ops.LESS, True)
    __le__, __ge__ = _method(ops.LESS_EQUAL), _method(ops.LESS_EQUAL, True)
    __hash__ = object.__hash__

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return apply(ops.EQUAL, self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return apply(ops.NOT_EQUAL, self, other)

    def __neg__(self) -> Expr:
        return apply(ops.NEGATIVE, self)

    def __invert__(self) -> Expr:
        return apply(ops.NOT, self)

    def __abs__(self) -> Expr:
        return (
            apply(ops.ABSOLUTE, self) if self.dtype.kind == "f" else select(self < 0, -self, self)
        )

    def __bool__(self) -> bool:
        raise TypeError(
            "a traced value has no truth value while the kernel is being built: "
            "use select(), when(), & and | in place of if, and and or"
        )

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def with_args(self, *args: Expr) -> Expr:
        """The same operation on other arguments, whose lanes it takes."""
        return replace(self, args=args, lanes=args[0].lanes)


@dataclass(eq=False, repr=False)
class Const(Expr):
    value: Any


@dataclass(eq=False, repr=False)
class Var(Expr):
    """A variable, told apart from others by identity. The name is a hint for printing."""

    name: str
    mutable: bool = False


@dataclass(eq=False, repr=False)
class Apply(Expr):
    op: Operator


@dataclass(eq=False, repr=False)
class Cast(Expr):
    """`args[0]` converted as NumPy's `astype` would."""


@dataclass(eq=False, repr=False)
class Bitcast(Expr):
    """The bits of `args[0]`, read as another type of the same size."""


@dataclass(eq=False, repr=False)
class Select(Expr):
    """`args[1]` where `args[0]` holds, else `args[2]`. Both are evaluated."""


@dataclass(eq=False, repr=False)
class Splat(Expr):
    """`args[0]` in every lane."""


@dataclass(eq=False, repr=False)
class Ramp(Expr):
    """`args[0]` plus the number of the lane."""


@dataclass(eq=False, repr=False)
class Across(Expr):
    """The lanes of `args[0]` combined into a scalar."""

    op: Operator


@dataclass(eq=False, repr=False)
class AcrossEach(Expr):
    """A lane for each argument, which holds what `Across` would give for it."""

    op: Operator


@dataclass(eq=False, repr=False)
class Bits(Expr):
    """The lanes of the mask `args[0]` as the low bits of one word."""


@dataclass(eq=False)
class Memory:
    """A run of elements, told apart from others by identity. Memories never overlap."""

    name: str
    dtype: DType
    constant: bytes | None = None  # The contents of a table that is part of the code.
    forgiving: bool = False  # A store that should not have happened is in range, and does no harm.
    streamed: bool = False  # It is too large for the cache, and is read from start to end.
    # If it comes from outside the kernel: the extent and the stride in bytes of each axis.
    axes: Sequence[tuple[Expr, Expr]] | None = None


@dataclass(eq=False, repr=False)
class Load(Expr):
    """`memory[args[0]]` where the mask `args[1]` holds; elsewhere zero, with nothing read."""

    memory: Memory


@dataclass(eq=False, repr=False)
class Address(Expr):
    """The address of `memory[args[0]]`."""

    memory: Memory


TRUE = Const(BOOL, 1, (), True)
FALSE = Const(BOOL, 1, (), False)


def const(value: Any, dtype: DType = INDEX) -> Expr:
    if dtype == BOOL:
        return TRUE if value else FALSE
    return Const(dtype, 1, (), dtype.type(value).item())


def expr(value: Value) -> Expr:
    """`value` as an expression; a Python number gets the widest type of its kind."""
    return value if isinstance(value, Expr) else const(value, np.dtype(type(value)))


def cast(value: Value, dtype: DTypeLike) -> Expr:
    dtype = np.dtype(dtype)
    if not isinstance(value, Expr):
        return const(value, dtype)
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and value.value in (0, 1) and not np.signbit(value.value.real):
        return const(bool(value.value), dtype)
    widened = isinstance(value, Cast) and value.dtype == INDEX and dtype.kind in "iub"
    if widened and value.args[0].dtype == dtype:
        return value.args[0]
    return Cast(dtype, value.lanes, (value,))


def bitcast(value: Expr, dtype: DTypeLike) -> Expr:
    if np.dtype(dtype).itemsize != value.dtype.itemsize:
        raise TypeError(f"{value.dtype} and {np.dtype(dtype)} differ in size")
    return Bitcast(np.dtype(dtype), value.lanes, (value,))


def lookup(table: ArrayLike, index: Expr) -> Expr:
    """`table[index]`, for a table of constants. The index must be in range."""
    array = np.ascontiguousarray(table)
    memory = Memory("table", array.dtype, array.tobytes())
    return Load(array.dtype, 1, (cast(index, INDEX), TRUE), memory)


def _unify(*values: Value) -> tuple[Expr, ...]:
    """The values in one type. As in NumPy, a Python number takes the type of its company."""
    dtype = np.result_type(*(v.dtype if isinstance(v, Expr) else v for v in values))
    return tuple(cast(v, dtype) for v in values)


_EVALUATE: dict[Operator, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.AND: operator.and_,
    ops.MINIMUM: min,
    ops.MAXIMUM: max,
    ops.EQUAL: operator.eq,
    ops.NOT_EQUAL: operator.ne,
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
}


def apply(op: Operator, *values: Value) -> Expr:
    args = _unify(*values)
    dtype = BOOL if op.compares else args[0].dtype
    # Floating-point identities do not hold for -0, inf and NaN, so only exact types fold.
    folded = _fold(op, args, dtype) if args[0].dtype.kind in "biu" else None
    return Apply(dtype, args[0].lanes, args, op) if folded is None else folded


def _fold(op: Operator, args: tuple[Expr, ...], dtype: DType) -> Expr | None:
    known = [arg.value for arg in args if isinstance(arg, Const)]
    if not known:
        return None
    if len(known) == len(args) and args[0].dtype == INDEX and op in _EVALUATE:
        return const((_EVALUATE[op](*known) + 2**63) % 2**64 - 2**63, dtype)
    if len(args) == 1:
        return const(not known[0], BOOL) if op is ops.NOT and dtype == BOOL else None
    for fixed, other in (args, args[::-1]):
        if not isinstance(fixed, Const):
            continue
        if fixed.value == op.identity or (op is ops.AND and fixed is TRUE):
            return other
        if (op.zero_absorbs and fixed.value == 0) or (op is ops.OR and fixed is TRUE):
            return fixed
    neutral = {ops.SUBTRACT: 0, ops.QUOTIENT: 1}.get(op)
    return args[0] if isinstance(args[1], Const) and args[1].value == neutral else None


def select(condition: Expr | bool, if_true: Value, if_false: Value) -> Expr:
    """`if_true` where `condition` holds, else `if_false`, without a branch."""
    condition = expr(condition)
    yes, no = _unify(if_true, if_false)
    if isinstance(condition, Const):
        return yes if condition.value else no
    return yes if yes is no else Select(yes.dtype, yes.lanes, (condition, yes, no))


def minimum(*values: Value) -> Expr:
    return reduce(lambda a, b: apply(ops.MINIMUM, a, b), values[1:], expr(values[0]))


def maximum(*values: Value) -> Expr:
    return reduce(lambda a, b: apply(ops.MAXIMUM, a, b), values[1:], expr(values[0]))


def rint(value: Expr) -> Expr:
    """The nearest whole number, with ties to even."""
    return apply(ops.RINT, value)


def bit_length(value: Expr) -> Expr:
    return 64 - apply(ops.LEADING_ZEROS, value)


def splat(value: Expr, lanes: int) -> Expr:
    return value if value.lanes == lanes else Splat(value.dtype, lanes, (value,))


def is_true(value: Expr) -> bool:
    """Whether `value` is known now to hold in every lane."""
    return (value.args[0] if isinstance(value, Splat) else value) is TRUE


def same(a: Expr, b: Expr) -> bool:
    """Whether two expressions are built alike from the same variables."""
    if isinstance(a, Var) or type(a) is not type(b):
        return a is b
    details = ({**vars(value), "args": len(value.args)} for value in (a, b))
    return next(details) == next(details) and all(map(same, a.args, b.args))


def rewrite(value: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """`value` with its outermost parts for which `rule` gives something replaced."""
    if (replacement := rule(value)) is not None:
        return replacement
    return value.with_args(*(rewrite(arg, rule) for arg in value.args)) if value.args else value
