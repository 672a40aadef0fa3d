"""Linear algebra that needs no factorization. This module is `sparsum.linalg`."""

import math
import operator
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from sparsum.array import manipulation, numpy_like
from sparsum.array.functions import einsum
from sparsum.array.manipulation import matrix_transpose
from sparsum.array.methods import implements
from sparsum.array.numpy_like import Axes, axes_of, axis_of, whole_numbers
from sparsum.array.repeats import replayed
from sparsum.array.results import compute
from sparsum.array.tensor import Result
from sparsum.array.ufuncs import array_ufunc, matmul
from sparsum.eager.entries import Entries, values_of
from sparsum.eager.operations import DENSE
from sparsum.errors import ArgumentError, ShapeError
from sparsum.lazy import moments, structure
from sparsum.lazy.base import Lazy, Leaf
from sparsum.lazy.elementwise import apply, cast
from sparsum.lazy.moments import number
from sparsum.lazy.reductions import reduce
from sparsum.lazy.views import view
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "norm",
    "outer", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Result:
    """As `numpy.tensordot`."""
    first, second = np.shape(a), np.shape(b)
    pair: Any = axes if np.iterable(axes) else (range(-operator.index(axes), 0), range(axes))
    if len(pair) != 2 or len(first) + len(second) > len(ascii_letters):
        raise ArgumentError("tensordot takes a count or two lists of axes, and at most 52 in all")
    left, right = axes_of(pair[0], len(first)), axes_of(pair[1], len(second))
    if [first[axis] for axis in left] != [second[axis] for axis in right]:
        raise ShapeError(f"axes {left} of shape {first} do not match axes {right} of {second}")
    own = ascii_letters[: len(first)]
    other = list(ascii_letters[len(first) : len(first) + len(second)])
    for mine, theirs in zip(left, right, strict=True):
        other[theirs] = own[mine]
    kept = [index for index in (*own, *other) if (index in own) != (index in other)]
    return einsum(f"{own},{''.join(other)}->{''.join(kept)}", a, b)


@implements()
def dot(a: Any, b: Any, /) -> Result:
    """As `numpy.dot`."""
    ranks = np.ndim(a), np.ndim(b)
    if not all(ranks):
        return array_ufunc(np.multiply, "__call__", a, b)
    return matmul(a, b) if ranks[1] <= 2 else tensordot(a, b, (-1, -2))


@implements()
def inner(a: Any, b: Any, /) -> Result:
    """As `numpy.inner`."""
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, /) -> Result:
    """As `numpy.outer`."""
    return einsum("i,j->ij", manipulation.ravel(a), manipulation.ravel(b))


@implements(np.vecdot, np.linalg.vecdot)
@replayed
def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Result:
    """As `numpy.vecdot`."""

    def build(*factors: Lazy) -> Lazy:
        x, y = (structure.moved(f, [axis_of(axis, f.ndim)], [f.ndim - 1]) for f in factors)
        if x.shape[-1] != y.shape[-1]:
            raise ShapeError(f"shapes {np.shape(a)} and {np.shape(b)} differ along axis {axis}")
        product = apply(np.multiply, apply(np.conjugate, x) if x.dtype.kind == "c" else x, y)
        return reduce(np.add, product, [product.ndim - 1])

    return compute(build, (a, b))


@implements(np.linalg.cross)
def cross(a: Any, b: Any, /, *, axis: int = -1) -> Result:
    """As `numpy.linalg.cross`."""
    if any(np.shape(x)[axis_of(axis, np.ndim(x))] != 3 for x in (a, b)):
        raise ShapeError("a cross product needs vectors of three elements")
    ahead, behind = ([manipulation.roll(x, n, axis) for x in (a, b)] for n in (-1, 1))
    return ahead[0] * behind[1] - behind[0] * ahead[1]


def _diagonal(x: Lazy, offset: int, axis1: int, axis2: int) -> Lazy:
    axes, (offset,) = axes_of((axis1, axis2), x.ndim), whole_numbers(offset, "an offset")
    starts = max(-offset, 0), max(offset, 0)
    length = max(min(x.shape[a] - start for a, start in zip(axes, starts, strict=True)), 0)
    for axis, start in zip(axes, starts, strict=True):
        x = structure.along(x, axis, slice(start, start + length))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    places = [len(others) if axis in axes else others.index(axis) for axis in range(x.ndim)]
    return view(x, (*(x.shape[axis] for axis in others), length), places)


@implements(np.diagonal)
@replayed
def diagonal_along(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Result:
    """As `numpy.diagonal`."""
    return compute(lambda x: _diagonal(x, offset, axis1, axis2), [x])


@implements("diagonal")
@replayed
def dense_diagonal(x: Any, offset: int, axis1: int, axis2: int) -> Result:
    return compute(lambda x: _diagonal(x, offset, axis1, axis2), [x], format=DENSE)


@implements(np.trace)
@replayed
def trace_along(
    x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Result:
    """As `numpy.trace`."""
    return compute(
        lambda x: numpy_like.reduce(np.add, _diagonal(x, offset, axis1, axis2), -1, dtype, False),
        [x],
    )


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Result:
    """The diagonals of a stack of matrices."""
    return diagonal_along(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Result:
    """The traces of a stack of matrices."""
    return trace_along(x, offset, -2, -1, dtype)


@implements(np.linalg.matrix_power)
def matrix_power(x: Any, n: int, /) -> Result:
    """As `numpy.linalg.matrix_power`, for a power that is not negative."""
    shape, (n,) = np.shape(x), whole_numbers(n, "a power")
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ShapeError(f"only square matrices have powers, not shape {shape}")
    if n < 0:
        raise ArgumentError("a negative power needs an inverse: use to_numpy() or SciPy")
    if n == 0:
        return compute(_identity, [x])
    if n == 1:
        return compute(lambda x: x, [x])
    square = matmul(half := matrix_power(x, n // 2), half)
    return matmul(square, x) if n % 2 else square


def _identity(x: Lazy) -> Lazy:
    memory.ensure_room(16 * x.shape[-1], "an identity")
    ones = Entries([np.arange(x.shape[-1])] * 2, np.ones(x.shape[-1], x.computes_in), x.shape[-2:])
    identity = Leaf(ones.like(None, ordered=True))
    identity = identity if x.is_sparse else Leaf(identity.to_numpy())
    return structure.broadcast_to(cast(identity, x.dtype), x.shape)


def _vector_norm(x: Lazy, axes: Sequence[int], ord: Any) -> Lazy:
    if isinstance(ord, str):
        raise ArgumentError(f"a vector has no norm of order {ord!r}")
    if ord == 2:
        return apply(np.sqrt, reduce(np.add, moments.squared(x), axes))
    sizes = apply(np.absolute, x)
    if ord in (math.inf, -math.inf):
        initial = 0 if ord > 0 and not x.size else None
        return numpy_like.reduce(
            np.maximum if ord > 0 else np.minimum, sizes, axes, None, False, initial
        )
    if ord in (0, 1):
        terms = sizes if ord else cast(apply(np.not_equal, sizes, number(0)), FLOAT64)
        return reduce(np.add, terms, axes)
    total = reduce(np.add, apply(np.power, sizes, number(ord)), axes)
    return apply(np.power, total, number(1 / ord))


def _matrix_norm(x: Lazy, axes: Sequence[int], ord: Any) -> Lazy:
    if ord in ("fro", "f"):
        return _vector_norm(x, axes, 2)
    if ord in (2, -2, "nuc") and not x.is_sparse:
        return structure.in_numpy(lambda array: np.linalg.norm(array, ord, tuple(axes)), x.size, x)
    if ord not in (1, -1, math.inf, -math.inf):
        raise ArgumentError(f"a sparse matrix's norm is of order 'fro', ±1 or ±inf, not {ord!r}")
    summed, other = axes if abs(ord) == 1 else axes[::-1]
    sums = _vector_norm(x, [summed], 1)
    return _vector_norm(sums, [other - (other > summed)], math.copysign(math.inf, ord))


def _norm(of: Any, x: Any, axis: Axes, keepdims: bool, ord: Any) -> Result:
    is_stored = not getattr(x, "is_traced", False) and getattr(x, "device", "cpu") == "cpu"

    def build(x: Lazy) -> Lazy:
        axes = axes_of(axis, x.ndim)
        is_whole = len(axes) == x.ndim and (ord == "fro" or (ord == 2 and of is _vector_norm))
        if is_whole and is_stored and isinstance(x, Leaf) and x.fill == 0 and x.dtype.char in "dD":
            result = structure.applied(lambda c: np.asarray(np.linalg.norm(values_of(c))), x)
        else:
            result = cast(of(moments.widened(x), axes, ord), numpy_like.real_type(x.dtype))
        return structure.with_new_axes(result, axes) if keepdims else result

    return compute(build, [x])


@implements(np.linalg.vector_norm)
@replayed
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Result:
    """As `numpy.linalg.vector_norm`."""
    return _norm(_vector_norm, x, axis, keepdims, ord)


@implements(np.linalg.matrix_norm)
@replayed
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Result:
    """As `numpy.linalg.matrix_norm`. Norms from singular values are for dense tensors only."""
    return _norm(_matrix_norm, x, (-2, -1), keepdims, ord)


@implements(np.linalg.norm)
@replayed
def norm(x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Result:
    """As `numpy.linalg.norm`."""
    count = len(axes_of(axis, np.ndim(x)))
    if ord is not None and count not in (1, 2):
        raise ArgumentError(f"a norm of order {ord} is over one axis or two, not {count}")
    of = _matrix_norm if ord is not None and count == 2 else _vector_norm
    return _norm(of, x, axis, keepdims, 2 if ord is None else ord)
