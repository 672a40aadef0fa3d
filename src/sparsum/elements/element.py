"""The protocol that every element type implements, built in or not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sparsum import loops as ir
from sparsum.errors import UnsupportedTypeError
from sparsum.scalar.dtypes import Array, DType, native_type


class ElementType(ABC):
    """Values stored as codes of `bits` bits, packed into one buffer, and computed in `compute`.

    `decode` and `encode` are traced and inlined, like the methods of a level. Two element types
    are equal if their classes and attributes are.
    """

    bits: int
    compute: DTypeLike

    @abstractmethod
    def decode(self, code: ir.Expr) -> ir.Expr:
        """The value of a code, which is an unsigned integer of 32 bits, or 64 if need be."""

    @abstractmethod
    def encode(self, value: ir.Expr) -> ir.Expr:
        """The code for a value of the type `compute`, in the low bits of any integer."""

    def from_numpy(self, array: Array) -> Array:
        """Numbers of any type as those of `compute` that `encode` is to be given."""
        # Straight to the narrow type first, so that nothing is rounded twice.
        exact = array if array.dtype == self.compute else array.astype(self.dtype)
        return exact.astype(self.compute, copy=False)

    def from_python(self, value: Any) -> Any:
        """A Python object as a number of the type `compute`."""
        return value

    def to_python(self, value: Any) -> Any:
        """A decoded number as the Python object that `item()` and `tolist()` give."""
        return value

    @property
    def dtype(self) -> DType:
        """The dtype of `to_numpy()`, which also decides promotion."""
        return native_type(self.compute)

    @property
    def unit(self) -> DType:
        """The type of the buffer's words. The first code is in the lowest bits of the first."""
        if self.bits not in (*range(1, 33), 64):
            raise UnsupportedTypeError(f"{self} must have 1 to 32 bits, or 64, not {self.bits}")
        whole = self.bits in (8, 16, 32, 64)
        return np.dtype(f"uint{self.bits if whole else 32 if 8 % self.bits else 8}")

    def words(self, count: Any) -> Any:
        """The length of the buffer for so many codes."""
        size = 8 * self.unit.itemsize
        # A code that may straddle two words is read from both, so one more must exist.
        return (count * self.bits + size - 1) // size + int(size % self.bits > 0)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__.lower()


# How a tensor's values are stored: as they are, or encoded.
Element: TypeAlias = DType | ElementType


def compute_type(element: Element) -> DType:
    return element if isinstance(element, np.dtype) else native_type(element.compute)


def numpy_type(element: Element) -> DType:
    return element if isinstance(element, np.dtype) else element.dtype
