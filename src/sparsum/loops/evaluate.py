"""Computes straight-line loop IR with NumPy, where compiling it would take far longer.

It gives the same bits as the compiled code, so it calls the same C library.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import Array, DType
from sparsum.scalar.operators import Operator


def evaluate(
    body: Sequence[st.Stmt], results: Sequence[ex.Expr], given: Mapping[ex.Var, Any]
) -> list[Array]:
    """The `results` after a body of `let` statements. Arrays give a result for each element."""
    known: dict[ex.Expr, Array] = {var: np.asarray(v, var.dtype) for var, v in given.items()}

    def value(node: ex.Expr) -> Array:
        if node not in known:
            known[node] = np.asarray(_compute(node, *map(value, node.args)), node.dtype)
        return known[node]

    with np.errstate(all="ignore"):
        for statement in body:
            assert isinstance(statement, st.Let)
            known[statement.var] = value(statement.value)
        return [value(result) for result in results]


def _compute(node: ex.Expr, *args: Array) -> Any:
    match node:
        case ex.Const():
            return node.value
        case ex.Cast():
            return _convert(args[0], node.dtype)
        case ex.Bitcast():
            return args[0].view(node.dtype)
        case ex.Select():
            return np.where(*args)
        case ex.Load(memory=ex.Memory(constant=bytes(table))):
            return np.frombuffer(table, node.dtype)[args[0]]
        case ex.Apply(op=Operator(library=str(name))):
            return _library(name, node.dtype, len(args))(*args)
        case ex.Apply(op=op):
            return (_SPECIAL.get(op) or getattr(np, op.name))(*args)
    raise NotImplementedError(node)


def _convert(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":  # It saturates.
        limits = np.iinfo(dtype)
        inside = np.where(x > limits.min, x, np.where(x == x, limits.min, 0)).astype(dtype)
        return np.where(x >= limits.max, limits.max, inside)
    return x.astype(dtype)


@cache
def _library(name: str, dtype: DType, arity: int) -> Callable[..., Any]:
    real = np.ctypeslib.as_ctypes_type(dtype)
    symbol = name + "f" * (dtype.itemsize == 4), ctypes.pythonapi
    return np.frompyfunc(ctypes.CFUNCTYPE(real, *[real] * arity)(symbol), arity, 1)


def _quotient(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // np.where(b == 0, 1, b)


def _complex(real: Array, imaginary: Array) -> Array:
    pairs = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return pairs.view(np.promote_types(real.dtype, np.complex64))[..., 0]


def _product(a: Array, b: Array) -> Any:
    """NumPy's own complex product may fuse its operations."""
    if a.dtype.kind != "c":
        return a * b
    return _complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _extreme(pick: np.ufunc, negative: bool) -> Callable[[Array, Array], Any]:
    """Here -0 is less than +0."""
    return lambda a, b: np.where(a == b, np.where(np.signbit(a) == negative, a, b), pick(a, b))


def _ones(x: Array) -> Any:
    return np.bitwise_count(np.asarray(x).view(f"u{x.itemsize}"))


def _leading_zeros(x: Array) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return _ones(~x)


_SPECIAL: dict[Operator, Callable[..., Any]] = {
    ops.QUOTIENT: _quotient,
    ops.REMAINDER: np.fmod,
    ops.MULTIPLY: _product,
    ops.MINIMUM: _extreme(np.minimum, True),
    ops.MAXIMUM: _extreme(np.maximum, False),
    ops.ONES: _ones,
    ops.LEADING_ZEROS: _leading_zeros,
    ops.TRAILING_ZEROS: lambda x: _ones(~x & x - 1),
    ops.IMAGINARY: np.imag,
    ops.COMPLEX: _complex,
}
