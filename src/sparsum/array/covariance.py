"""Covariances, as products of a centred tensor that is never built."""

from typing import Any

import numpy as np

from sparsum.array.methods import implements
from sparsum.array.results import compute
from sparsum.array.tensor import Result
from sparsum.eager import subscripts
from sparsum.errors import ShapeError
from sparsum.lazy import joining, moments, structure
from sparsum.lazy.base import Lazy, computed
from sparsum.lazy.elementwise import apply
from sparsum.lazy.reductions import contract
from sparsum.lazy.views import view


@implements()
def cov(
    m: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Result:
    """As `numpy.cov`, without weights."""

    def build(*given: Lazy) -> Lazy:
        x = _variables(given, rowvar)
        freedom = max(x.shape[1] - (int(not bias) if ddof is None else ddof), 0)
        return _squeezed(apply(np.divide, _scatter(x), moments.number(freedom)))

    return compute(build, [m] if y is None else [m, y])


@implements()
def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Result:
    """As `numpy.corrcoef`, but a coefficient that rounding takes past one is not clipped."""

    def build(*given: Lazy) -> Lazy:
        scatter = computed(_scatter(_variables(given, rowvar)))
        spread = computed(apply(np.sqrt, view(scatter, scatter.shape[:1], [0, 0])))
        by_row = apply(np.divide, scatter, structure.with_new_axes(spread, [1]))
        return _squeezed(apply(np.divide, by_row, spread))

    return compute(build, [x] if y is None else [x, y])


def _variables(given: tuple[Lazy, ...], rowvar: bool) -> Lazy:
    """One in each row."""
    if any(x.ndim > 2 for x in given):
        raise ShapeError("observations must be a vector or a matrix")
    rows = [
        structure.transpose(x, [1, 0])
        if x.ndim == 2 and not rowvar
        else structure.with_new_axes(x, range(2 - x.ndim))
        for x in given
    ]
    return joining.concatenate(rows, 0) if len(rows) > 1 else rows[0]


def _scatter(x: Lazy) -> Lazy:
    means = structure.with_new_axes(computed(moments.mean(x, [1], skip_nan=False)), [1])
    centred = apply(np.subtract, x, means)
    other = apply(np.conjugate, centred) if x.dtype.kind == "c" else centred
    return contract(subscripts.parse("ik,jk->ij", [x.shape] * 2), [centred, other])


def _squeezed(square: Lazy) -> Lazy:
    return joining.reshape(square, ()) if square.size == 1 else square
