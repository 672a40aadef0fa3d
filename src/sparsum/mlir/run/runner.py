"""The functions that `mlir-runner`'s libraries offer to programs, which declare them."""

import os
import re
import sys
import time
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from sparsum.errors import ArgumentError
from sparsum.mlir.run import host
from sparsum.mlir.run.attributes import is_tensor, setting, stored_dtype
from sparsum.mlir.run.drafts import copy
from sparsum.mlir.run.machine import Values
from sparsum.mlir.run.memref import allocation_of
from sparsum.mlir.run.printing import PUNCTUATION, number, write
from sparsum.scalar.dtypes import Array

_TYPE = r"(?:I8|I16|I32|I64|Ind|F16|BF16|F32|F64|C32|C64)"


class Generator:
    """C++'s `std::mt19937`, which gives the numbers that GNU's library draws from it."""

    def __init__(self, seed: np.integer[Any]) -> None:
        self._state = np.random.RandomState(int(seed) % 2**32)

    def _word(self) -> int:
        return int(self._state.randint(2**32, dtype=np.uint32))

    def up_to(self, most: int) -> int:
        """Lemire's method within one word, and beyond that a draw for the high word first."""
        if most >= 2**32:
            while (drawn := (self.up_to(most >> 32) << 32) + self._word()) > most:
                pass
            return drawn
        while (product := self._word() * (most + 1)) % 2**32 < 2**32 % (most + 1):
            pass
        return product >> 32

    def shuffle(self, array: Array) -> None:
        """Fills the array with a permutation. While it can, one draw serves two exchanges."""
        count, order = len(array), list(range(len(array)))
        partners, pairs = [0], count * count < 2**32
        while (at := len(partners)) < count:
            if pairs and (count - at) % 2 == 0:
                partners += divmod(self.up_to((at + 1) * (at + 2) - 1), at + 2)
            else:
                partners.append(self.up_to(at))
        for at, partner in enumerate(partners[:count]):
            order[at], order[partner] = order[partner], order[at]
        host.writable(array)[:] = order


def _filename(number: np.integer[Any]) -> str:
    if (path := os.environ.get(f"TENSOR{number}")) is None:
        raise ArgumentError(f"the environment variable TENSOR{number} must name a tensor's file")
    return path


def _element(value: Any, dtype: np.dtype[Any]) -> str:
    if dtype.kind == "c":
        return f"({number(value.real)},{number(value.imag)})"
    return chr(value % 256) if dtype == np.int8 else number(value)


def _rows(items: Any, dtype: np.dtype[Any], depth: int = 1) -> str:
    if not isinstance(items, list):
        return _element(items, dtype)
    has_rows = items and isinstance(items[0], list)
    between = (", \n" if has_rows else ", ") + " " * depth
    return f"[{between.join(_rows(item, dtype, depth + 1) for item in items)}]"


def _describe(array: Array, ranked: bool) -> str:
    root, offset = allocation_of(array)
    strides = [stride // array.itemsize for stride in array.strides]
    return (
        f"{'Memref' if ranked else 'Unranked Memref'} base@ = {root.ctypes.data:#x} "
        f"rank = {array.ndim} offset = {offset} sizes = {list(array.shape)} strides = {strides}"
    )


def _print_memref(array: Array, ranked: bool = False) -> None:
    write(f"{_describe(array, ranked)} data = \n")
    write(_rows(np.atleast_1d(array).tolist(), array.dtype) + "\n")


def _count_differences(actual: Array, expected: Array) -> int:
    if actual.shape != expected.shape:
        return -1
    exact = actual.dtype.kind in "biu"
    close = actual == expected if exact else np.isclose(actual, expected, 1e-5, 1e-8)
    return int(np.count_nonzero(~close))


def _flops(flops: float) -> None:
    print(f"{flops / 1e9:f} GFLOPS", file=sys.stderr)


# For each pattern of names: the function, and the classes of its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "getTensorFilename": (_filename, np.integer),
    f"printMemref{_TYPE}": (_print_memref, np.ndarray),
    rf"printMemref\dd{_TYPE}": (lambda array: _print_memref(array, ranked=True), np.ndarray),
    f"printMemrefShape{_TYPE}": (lambda array: write(_describe(array, False) + "\n"), np.ndarray),
    f"verifyMemRef{_TYPE}": (_count_differences, np.ndarray, np.ndarray),
    "print(I64|F16|BF16|F32|F64)": (lambda value: write(number(value.item())), np.generic),
    "printU64": (lambda value: write(str(int(value) % 2**64)), np.integer),
    **{f"print{name.title()}": (partial(write, text),) for name, text in PUNCTUATION.items()},
    "printFlops": (_flops, np.floating),
    "rtclock": (time.time,),
    "nanoTime": (time.time_ns,),
    "rtsrand": (Generator, np.integer),
    "rtrand": (lambda source, most: source.up_to(int(most) % 2**64), Generator, np.integer),
    "rtdrand": (lambda _: None, Generator),
    "shuffle": (lambda array, source: source.shuffle(array), np.ndarray, Generator),
    "stdSort(I64|F32|F64)": (lambda n, a: host.writable(a)[:n].sort(), np.integer, np.ndarray),
}


def call(op: Operation, args: Values) -> Values:
    name = setting(op, "callee")
    found = (row for pattern, row in _FUNCTIONS.items() if re.fullmatch(pattern, name))
    if (row := next(found, None)) is None:
        raise ArgumentError(f"@{name} has no body, and is not one of the runner's functions")
    function, *classes = row
    # A tensor is passed as the buffer that it would have.
    args = [
        copy(a) if is_tensor(t) and isinstance(a, np.ndarray) else a
        for a, t in zip(args, op.operand_types, strict=True)
    ]
    fits = len(args) == len(classes) and all(map(isinstance, args, classes))
    result = function(*args) if fits else None
    if not fits or len(op.results) != (0 if result is None else 1):
        raise ArgumentError(f"@{name} is declared with other types than the runner's function has")
    if isinstance(result, int | float):
        return [np.asarray(result).astype(stored_dtype(op.result_types[0]))[()]]
    return [result] * len(op.results)
