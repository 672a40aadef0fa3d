"""The ufuncs that kernels compute themselves, and what a fill can absorb. NumPy does the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import Operator


class _Native(NamedTuple):
    op: Operator
    kinds: str


_C_NAMES = {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
}
_SAME_IN_C = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot "
    "fmod fmin fmax copysign"
)
_LIBRARY = {name: name for name in _SAME_IN_C.split()} | _C_NAMES | {"power": "pow"}

_NATIVE = {
    **{op.name: _Native(op, "biufc") for op in (ops.ADD, ops.MULTIPLY, ops.EQUAL, ops.NOT_EQUAL)},
    **{op.name: _Native(op, "iufc") for op in (ops.SUBTRACT, ops.NEGATIVE, ops.SQUARE)},
    **{op.name: _Native(op, "biuf") for op in (ops.MINIMUM, ops.MAXIMUM, *ops.ORDERINGS)},
    **{op.name: _Native(op, "biu") for op in (ops.AND, ops.OR, ops.XOR, ops.NOT)},
    **{op.name: _Native(op, "iuf") for op in (ops.ABSOLUTE, ops.SIGN)},
    **{op.name: _Native(op, "f") for op in (*ops.ROUNDINGS, ops.SQRT, ops.IS_NAN, ops.IS_FINITE)},
    **{name: _Native(Operator(name, library=c_name), "f") for name, c_name in _LIBRARY.items()},
    **{op.name: _Native(op, "iu") for op in (ops.FLOOR_DIVIDE, ops.SHIFT_UP, ops.SHIFT_DOWN)},
    "divide": _Native(ops.QUOTIENT, "f"),
    "remainder": _Native(ops.MODULO, "iuf"),
    "positive": _Native(ops.POSITIVE, "iufc"),
    "conjugate": _Native(ops.POSITIVE, "iuf"),
    "fabs": _Native(ops.ABSOLUTE, "f"),
    "isinf": _Native(ops.IS_INF, "f"),
}

# These are the bitwise functions of their arguments' truth values.
LOGICAL = {
    np.logical_and: np.bitwise_and,
    np.logical_or: np.bitwise_or,
    np.logical_xor: np.bitwise_xor,
    np.logical_not: np.invert,
}


def is_numpys(function: Any) -> bool:
    """Another ufunc may wrap a Python function, which need be neither pure nor safe in threads."""
    return type(function) is np.ufunc and vars(np).get(function.__name__) is function


def native(ufunc: np.ufunc, dtypes: Sequence[DType]) -> Operator | None:
    """The operator that computes `ufunc` on arguments of these types, if there is one."""
    found = _NATIVE.get(ufunc.__name__) if is_numpys(ufunc) else None
    return found.op if found and len({*dtypes}) == 1 and dtypes[0].kind in found.kinds else None


def absorbed(ufunc: np.ufunc, position: int, fill: Any) -> Any:
    """What `ufunc` gives whatever finite values stand beside this argument, or None."""
    match ufunc.__name__:
        case "multiply" | "bitwise_and" if fill == 0:
            return fill
        case "divide" | "floor_divide" if fill == 0 and position == 0:
            return fill
        case "add" | "subtract" if fill in (np.inf, -np.inf):
            return -fill if ufunc is np.subtract and position else fill
        case "bitwise_or" if fill == ops.AND.identity_in(fill.dtype):
            return fill
        case "minimum" if fill == -np.inf:
            return fill
        case "maximum" if fill == np.inf:
            return fill
    return None
