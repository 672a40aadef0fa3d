"""Compares a library's result with SciPy's."""

from typing import Any

import numpy as np
from scipy import sparse

# Wide enough for any order of summation over the longest rows.
TOLERANCE = {"float32": 2e-4, "float64": 1e-10}

BLOCK = 1 << 15  # Values compared at once, so that the temporaries stay in cache


class WrongResult(Exception):
    pass


def check(actual: Any, expected: Any) -> None:
    """Raise `WrongResult` unless the two agree. Sparse ones must store the same sorted arrays."""
    require("format", format_of(actual), format_of(expected))
    require("shape", actual.shape, expected.shape)
    require("dtype", actual.dtype, expected.dtype)
    if sparse.issparse(expected):
        require("entry count", actual.nnz, expected.nnz)
        if not same_pattern(actual, expected):
            raise WrongResult("the pattern differs or is not sorted")
        actual, expected = actual.data, expected.data
    check_values(np.ravel(actual), np.ravel(expected))


def require(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise WrongResult(f"the {what} is {actual}, not {expected}")


def format_of(result: Any) -> str:
    return result.format if sparse.issparse(result) else "dense"


def same_pattern(a: Any, b: Any) -> bool:
    return np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def check_values(actual: np.ndarray, expected: np.ndarray) -> None:
    tolerance = TOLERANCE[expected.dtype.name]
    for start in range(0, len(expected), BLOCK):
        got, wanted = actual[start : start + BLOCK], expected[start : start + BLOCK]
        close = np.abs(got - wanted) <= tolerance * wanted
        if not close.all():
            at = start + close.argmin()
            raise WrongResult(f"value {at} is {actual[at]}, not {expected[at]}")
