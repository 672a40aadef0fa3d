"""How fast this machine reads memory, and how many bytes a kernel cannot avoid moving."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.problem import Problem
from benchmarks.timing import time_call

_BYTES = 512 << 20
# Smaller cells fit in the last cache, and so say nothing of memory.
LARGE_BYTES = 32 << 20


def bytes_per_second(threads: int) -> float:
    shares = np.array_split(np.ones(_BYTES // 8, np.int64), threads)
    with ThreadPoolExecutor(threads) as pool:
        return _BYTES / time_call(lambda: list(pool.map(np.max, shares)), 0.3).seconds


def least_bytes(problem: Problem) -> int:
    """Each operand read once, and the result written once."""
    total = sum(map(_size, (*problem.operands, problem.expected)))
    return total - (problem.operands[0].indices.nbytes if problem.kernel == "row_sum" else 0)


def _size(value: Any) -> int:
    if not sparse.issparse(value):
        return getattr(value, "nbytes", 0)
    indices = value.coords if value.format == "coo" else (value.indptr, value.indices)
    return sum(array.nbytes for array in (value.data, *indices))
