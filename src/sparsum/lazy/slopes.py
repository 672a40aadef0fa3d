"""The derivative of each ufunc."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.elementwise import apply


class Term(NDArrayOperatorsMixin):
    """An expression with NumPy's operators, so that the table below reads as formulas."""

    def __init__(self, value: Lazy) -> None:
        self.value = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> Term:
        values = (
            a.value if isinstance(a, Term) else Constant(np.asarray(a)[()], weak=type(a))
            for a in args
        )
        return Term(apply(ufunc, *values))


def _flat(*_: Any) -> None:
    return None


def _same(g: Any, *_: Any) -> Any:
    return g


def _over(g: Any, b: Any) -> Any:
    """A factor, unlike a divisor, can move out of the sum that undoes its broadcast."""
    return g * (1 / b) if 1 < b.value.size < g.value.size else g / b


def _picked(g: Any, y: Any, mine: Any, other: Any) -> Any:
    """A tie shares alike."""
    return g * (mine == y) - g * (mine == other) / 2


def _either(slope: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return slope, lambda g, y, a, b: slope(g, y, b, a)


_LN2, _LN10 = math.log(2), math.log(10)

# For each argument, its share of the pull `g` on the result `y`. Where `g` is a factor, a large
# product in it need not be built.
SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda g, y, a, b: g * -1),
    "multiply": _either(lambda g, y, a, b: g * b),
    "divide": (lambda g, y, a, b: _over(g, b), lambda g, y, a, b: _over(g * y, -b)),
    "power": (
        lambda g, y, a, b: g * (b * a ** (b - (b != 0))),
        lambda g, y, a, b: g * y * np.log(a + (a == 0)),
    ),
    "hypot": _either(lambda g, y, a, b: g * a / y),
    "logaddexp": _either(lambda g, y, a, b: g * np.exp(a - y)),
    "logaddexp2": _either(lambda g, y, a, b: g * np.exp2(a - y)),
    "arctan2": (
        lambda g, y, a, b: g * b / (a * a + b * b),
        lambda g, y, a, b: -g * a / (a * a + b * b),
    ),
    "remainder": (_same, lambda g, y, a, b: -g * (a // b)),
    "copysign": (lambda g, y, a, b: g * np.sign(a) * np.sign(y), _flat),
    "positive": (_same,),
    "conjugate": (_same,),
    "negative": (lambda g, y, x: g * -1,),
    "square": (lambda g, y, x: g * (2 * x),),
    "sqrt": (lambda g, y, x: g / (2 * y),),
    "cbrt": (lambda g, y, x: g / (3 * y * y),),
    "reciprocal": (lambda g, y, x: -g * y * y,),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * _LN2,),
    "expm1": (lambda g, y, x: g * (y + 1),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / x / _LN2,),
    "log10": (lambda g, y, x: g / x / _LN10,),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "sin": (lambda g, y, x: g * np.cos(x),),
    "cos": (lambda g, y, x: -g * np.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "sinh": (lambda g, y, x: g * np.cosh(x),),
    "cosh": (lambda g, y, x: g * np.sinh(x),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "arcsin": (lambda g, y, x: g / np.sqrt(1 - x * x),),
    "arccos": (lambda g, y, x: -g / np.sqrt(1 - x * x),),
    "arctan": (lambda g, y, x: g / (1 + x * x),),
    "arcsinh": (lambda g, y, x: g / np.sqrt(x * x + 1),),
    "arccosh": (lambda g, y, x: g / np.sqrt(x * x - 1),),
    "arctanh": (lambda g, y, x: g / (1 - x * x),),
    **dict.fromkeys(("absolute", "fabs"), (lambda g, y, x: g * np.sign(x),)),
    **dict.fromkeys(("minimum", "maximum", "fmin", "fmax"), _either(_picked)),
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint"), (_flat,)),
    "floor_divide": (_flat, _flat),
}
