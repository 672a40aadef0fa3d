"""Traces a user's function of scalars into the loop IR, with NumPy's meaning for each operator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from sparsum import loops as ir
from sparsum.errors import TracingError, UnsupportedTypeError
from sparsum.loops.functions import call_ufunc
from sparsum.scalar.dtypes import BOOL


class Scalar(NDArrayOperatorsMixin):
    def __init__(self, value: ir.Expr) -> None:
        # Naming each step keeps a value that is used twice from doubling the code.
        self.value, self.dtype = ir.let("step", value), value.dtype

    def astype(self, dtype: DTypeLike) -> "Scalar":
        return Scalar(ir.cast(self.value, dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> "Scalar":
        if method != "__call__" or ufunc.nout != 1:
            raise UnsupportedTypeError(f"a kernel cannot compute {ufunc.__name__} in this way")
        if ufunc is np.power and type(args[1]) is int and args[1] == 2:
            ufunc, args = np.square, args[:1]
        return Scalar(call_ufunc(ufunc, list(map(_traced, args))))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Scalar":
        if function is not np.where:
            raise UnsupportedTypeError(f"a kernel cannot compute {function.__name__}")
        condition, *arms = map(_traced, args)
        return Scalar(ir.select(ir.cast(condition, BOOL), *arms))

    def __bool__(self) -> bool:
        raise TracingError("an operator cannot branch on its arguments: use np.where, & and |")


def traced(function: Callable[..., Any]) -> Callable[..., ir.Expr]:
    return lambda *args: ir.expr(_traced(function(*map(Scalar, args))))


def _traced(value: Any) -> Any:
    """Python's numbers stay weakly typed."""
    if isinstance(value, Scalar):
        return value.value
    if type(value) in (int, float, complex):
        return value
    if np.ndim(value):
        raise UnsupportedTypeError("an operator works on scalars, so it cannot use an array")
    return ir.const(value, np.asarray(value).dtype)
