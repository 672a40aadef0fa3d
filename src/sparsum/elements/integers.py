"""Integers and truth values of less than a byte."""

import numpy as np

from sparsum import loops as ir
from sparsum.elements.element import ElementType
from sparsum.scalar.dtypes import DType, named_type


class Nibble(ElementType):
    """Four-bit integers, which wrap around as NumPy's wider ones do."""

    bits = 4

    def __init__(self, signed: bool) -> None:
        self.signed = signed
        self.compute = np.int8 if signed else np.uint8

    @property
    def dtype(self) -> DType:
        return named_type(repr(self))

    def decode(self, code: ir.Expr) -> ir.Expr:
        return (code ^ 8) - 8 if self.signed else code

    def encode(self, value: ir.Expr) -> ir.Expr:
        return value

    def __repr__(self) -> str:
        return "int4" if self.signed else "uint4"


class PackedBool(ElementType):
    bits = 1
    compute = np.bool_

    def decode(self, code: ir.Expr) -> ir.Expr:
        return code != 0

    def encode(self, value: ir.Expr) -> ir.Expr:
        return ir.cast(value, np.uint32)

    def __repr__(self) -> str:
        return "packed_bool"


int4, uint4, packed_bool = Nibble(signed=True), Nibble(signed=False), PackedBool()
