"""Small codes into a table of values."""

import numpy as np
from numpy.typing import ArrayLike

from sparsum import loops as ir
from sparsum.elements.element import ElementType
from sparsum.errors import ArgumentError
from sparsum.scalar.dtypes import Array, native_type


class Codebook(ElementType):
    """Stores for each value the number of the nearest item of `table`; a tie goes to the lesser.

    Codes have 1, 2, 4, 8 or 16 bits, whichever is first enough. The table is part of the kernel.
    """

    def __init__(self, table: ArrayLike) -> None:
        array = np.asarray(table)
        if array.ndim != 1 or not 0 < array.size <= 2**16 or array.dtype.kind not in "iuf":
            raise ArgumentError("a codebook needs a list of 1 to 65536 real numbers")
        if not np.isfinite(array).all():
            raise ArgumentError("a codebook's values must be finite")
        self.compute = np.float32 if array.dtype == np.float16 else native_type(array.dtype)
        self.bits = next(bits for bits in (1, 2, 4, 8, 16) if array.size <= 1 << bits)
        # Every code has a value, so no buffer from outside can lead a kernel past the table.
        self._table = (
            np.pad(array, (0, (1 << self.bits) - array.size), "edge").astype(self.compute).tobytes()
        )

    @property
    def table(self) -> Array:
        return np.frombuffer(self._table, self.dtype)

    def from_numpy(self, array: Array) -> Array:
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ArgumentError("no item of a codebook is nearest to NaN")
        if array.dtype == self.dtype:
            return array
        # A cast to the table's type could truncate or wrap, and so change which item is nearest.
        rising = np.sort(self.table)
        nearest: Array = rising[np.searchsorted(rising[:-1] / 2 + rising[1:] / 2, array)]
        return nearest

    def decode(self, code: ir.Expr) -> ir.Expr:
        return ir.lookup(self.table, code)

    def encode(self, value: ir.Expr) -> ir.Expr:
        codes = np.argsort(self.table, kind="stable")
        rising = self.table[codes]
        # The greatest value that goes to each item. Halves first, so that no sum overflows.
        if self.dtype.kind == "f":
            middles = rising[:-1] / 2 + rising[1:] / 2
            bounds = np.where(middles < rising[1:], middles, rising[:-1])
        else:
            bounds = rising[:-1] // 2 + rising[1:] // 2 + (rising[:-1] & rising[1:] & 1)
        place = ir.const(0)
        for step in (1 << bit for bit in reversed(range(self.bits))):
            beyond = value > ir.lookup(bounds, place + (step - 1))
            place = ir.let("place", place + ir.select(beyond, step, 0))
        return ir.lookup(codes.astype(np.int32), place)

    def __repr__(self) -> str:
        return f"codebook of {self.bits}-bit codes for {self.dtype}"


class ExactCodebook(Codebook):
    """One that the user did not ask for, so it never rounds: a tensor that needs a value from
    outside the table stores plain values instead."""
