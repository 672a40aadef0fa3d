"""Functions of complex numbers, in terms of the C library's functions of real ones."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sparsum.loops.builder import let
from sparsum.loops.expressions import Apply, Expr, apply, cast, const, select
from sparsum.scalar import operators as ops
from sparsum.scalar.operators import Operator


def library(name: str, *args: Expr) -> Expr:
    """A call of the C library's function for real numbers of the arguments' type."""
    return let(name, apply(_operator(name), *args))


@cache
def _operator(name: str) -> Operator:
    return Operator(name, library=name)


def parts(z: Expr) -> tuple[Expr, Expr]:
    z, real = let("z", z), np.finfo(z.dtype).dtype
    return let("re", cast(z, real)), let("im", Apply(real, z.lanes, (z,), ops.IMAGINARY))


def make(real: Expr, imaginary: Expr) -> Expr:
    dtype = np.promote_types(real.dtype, np.complex64)
    return let("z", Apply(dtype, real.lanes, (real, imaginary), ops.COMPLEX))


def divide(z: Expr, w: Expr) -> Expr:
    """Smith's method, which scales by the divisor's larger part so that no square overflows."""
    (a, b), (c, d) = parts(z), parts(w)
    wide = let("wide", abs(c) >= abs(d))
    large, small = let("large", select(wide, c, d)), let("small", select(wide, d, c))
    ratio = let("ratio", select(small == 0, small, small / large))
    scale = let("scale", large + small * ratio)
    real = select(wide, a + b * ratio, a * ratio + b)
    return make(real / scale, select(wide, b - a * ratio, b * ratio - a) / scale)


def _of_parts(function: Callable[[Expr, Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda z: function(*parts(z))


def _times(large: Expr, factor: Expr) -> Expr:
    """A product that stays zero if `large` has overflowed."""
    return select(factor == 0, factor, large * factor)


@_of_parts
def _exp(x: Expr, y: Expr) -> Expr:
    size = library("exp", x)
    return make(size * library("cos", y), _times(size, library("sin", y)))


@_of_parts
def _expm1(x: Expr, y: Expr) -> Expr:
    half = library("sin", y / 2)
    real = library("expm1", x) * library("cos", y) - 2 * half * half
    return make(real, _times(library("exp", x), library("sin", y)))


@_of_parts
def _log(x: Expr, y: Expr) -> Expr:
    return make(library("log", library("hypot", x, y)), library("atan2", y, x))


@_of_parts
def _log1p(x: Expr, y: Expr) -> Expr:
    near = library("log1p", x * (2 + x) + y * y) / 2
    far, angle = parts(_log(make(x + 1, y)))
    return make(select(abs(x) + abs(y) < 0.5, near, far), angle)


@_of_parts
def _sqrt(x: Expr, y: Expr) -> Expr:
    root = apply(ops.SQRT, library("hypot", x, y) / 2 + abs(x) / 2)
    large = let("large", select(abs(y) == np.inf, abs(y), root))
    small = let("small", select((large == 0) | (abs(y) == np.inf), large, abs(y) / (2 * large)))
    return make(select(x < 0, small, large), library("copysign", select(x < 0, large, small), y))


@_of_parts
def _sin(x: Expr, y: Expr) -> Expr:
    real = _times(library("cosh", y), library("sin", x))
    return make(real, library("cos", x) * library("sinh", y))


@_of_parts
def _cos(x: Expr, y: Expr) -> Expr:
    real = library("cos", x) * library("cosh", y)
    return make(real, -_times(library("sinh", y), library("sin", x)))


@_of_parts
def _tanh(x: Expr, y: Expr) -> Expr:
    """Kahan's formula, with the limit in its place where the square of sinh would overflow."""
    t, s = library("tan", y), library("sinh", x)
    beta = let("beta", 1 + t * t)
    scale = let("scale", 1 + beta * s * s)
    real = beta * library("cosh", x) * s / scale
    return make(select(abs(x) > 20, library("tanh", x), real), t / scale)


def _turned(z: Expr, left: bool) -> Expr:
    """`z` times i, or times -i."""
    x, y = parts(z)
    return make(-y, x) if left else make(y, -x)


@_of_parts
def _sign(x: Expr, y: Expr) -> Expr:
    size = library("hypot", x, y)
    return select(size == 0, make(x, y), make(x / size, y / size))


def _pow(z: Expr, w: Expr) -> Expr:
    vanishes = (z == 0) & (parts(w)[0] > 0)
    return select(w == 0, 1, select(vanishes, 0, _exp(w * _log(z))))


def _atan2(y: Expr, x: Expr) -> Expr:
    return _turned(_log(divide(x + _turned(y, True), _sqrt(x * x + y * y))), False)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "abs": _of_parts(lambda x, y: library("hypot", x, y)),
    "angle": _of_parts(lambda x, y: library("atan2", y, x)),
    "atan2": _atan2,
    "conj": _of_parts(lambda x, y: make(x, -y)),
    "cos": _cos,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "rsqrt": lambda z: divide(const(1, z.dtype), _sqrt(z)),
    "sign": _sign,
    "sin": _sin,
    "sqrt": _sqrt,
    "tan": lambda z: _turned(_tanh(_turned(z, True)), False),
    "tanh": _tanh,
}
