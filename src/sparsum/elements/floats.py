"""Floating-point types narrower than float32."""

from typing import Literal

import numpy as np

from sparsum import loops as ir
from sparsum.elements.element import ElementType
from sparsum.scalar.dtypes import DType, named_type

_MANTISSA, _BIAS = 23, 127  # Those of float32.
_INFINITY = 0x7F800000


class NarrowFloat(ElementType):
    """A sign, an exponent and a mantissa, with subnormals, rounded to the nearest even.

    `top` says what the greatest codes are: inf and NaN as in IEEE, one NaN, or just numbers.
    """

    compute = np.float32

    def __init__(
        self, name: str, exponent: int, mantissa: int, top: Literal["ieee", "nan", "finite"]
    ) -> None:
        self.name, self.mantissa, self.top = name, mantissa, top
        self.bits = 1 + exponent + mantissa
        self.bias = (1 << (exponent - 1)) - 1
        self.greatest = (1 << (self.bits - 1)) - 1
        # The first code that is not a number, or the last that is.
        self.limit = self.greatest >> mantissa << mantissa if top == "ieee" else self.greatest

    @property
    def dtype(self) -> DType:
        return named_type(self.name)

    def decode(self, code: ir.Expr) -> ir.Expr:
        shift = _MANTISSA - self.mantissa
        if self.bias == _BIAS:
            return ir.bitcast(code << shift, np.float32)
        magnitude = ir.let("magnitude", code & self.greatest)
        # Subnormals are scaled from their integers, since subnormal arithmetic can be very slow.
        small = ir.cast(ir.cast(magnitude, np.int32), np.float32) * 2.0 ** (
            1 - self.bias - self.mantissa
        )
        normal = (magnitude << shift) + ((_BIAS - self.bias) << _MANTISSA)
        bits = ir.select(magnitude >> self.mantissa == 0, ir.bitcast(small, np.uint32), normal)
        if self.top != "finite":
            bits = ir.select(magnitude >= self.limit, (magnitude << shift) | _INFINITY, bits)
        return ir.bitcast(bits | (code >> (self.bits - 1) << 31), np.float32)

    def encode(self, value: ir.Expr) -> ir.Expr:
        bits, shift = ir.let("bits", ir.bitcast(value, np.uint32)), _MANTISSA - self.mantissa
        magnitude = ir.let("magnitude", bits & 0x7FFFFFFF)
        rebias = (_BIAS - self.bias) << _MANTISSA
        code = (magnitude - rebias + ((1 << (shift - 1)) - 1) + ((magnitude >> shift) & 1)) >> shift
        if rebias:
            subnormal = magnitude < rebias + (1 << _MANTISSA)
            units = ir.bitcast(magnitude, np.float32) * 2.0 ** (self.bias + self.mantissa - 1)
            code = ir.select(subnormal, ir.cast(ir.rint(units), np.uint32), code)
        nan = 0 if self.top == "finite" else self.greatest  # Zero is what ml_dtypes gives.
        code = ir.select(magnitude > _INFINITY, nan, ir.minimum(code, self.limit))
        return code | (bits >> 31 << (self.bits - 1))

    def __repr__(self) -> str:
        return self.name


float16 = NarrowFloat("float16", 5, 10, "ieee")
bfloat16 = NarrowFloat("bfloat16", 8, 7, "ieee")
float8_e5m2 = NarrowFloat("float8_e5m2", 5, 2, "ieee")
float8_e4m3fn = NarrowFloat("float8_e4m3fn", 4, 3, "nan")
float4_e2m1fn = NarrowFloat("float4_e2m1fn", 2, 1, "finite")
