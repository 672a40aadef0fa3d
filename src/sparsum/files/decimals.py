"""Loop IR that reads one number from text, exactly or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from sparsum import loops as ir
from sparsum.scalar.dtypes import UINT64, Array

# The powers of ten that can give a normal float64.
_POWERS = range(-327, 309)
# A mantissa below this has room for another digit in 64 bits.
_ROOMY = 10**18


class Cursor:
    """A place in a text that ends with a line break, which stops every loop here."""

    def __init__(self, text: ir.Buffer, start: ir.Expr) -> None:
        self.text, self.at = text, ir.var("at", start)

    @property
    def byte(self) -> ir.Expr:
        return self.text[self.at]

    def sees(self, characters: str) -> ir.Expr:
        return is_one_of(self.byte, characters)

    def take(self, characters: str) -> ir.Expr:
        """Steps over one of `characters`, and says whether it was there."""
        found = ir.let("found", self.sees(characters))
        ir.update(self.at, found)
        return found

    def skip_while(self, condition: ir.Expr) -> None:
        with ir.while_(condition):
            ir.update(self.at, 1)

    @contextmanager
    def digits(self) -> Iterator[ir.Expr]:
        """Runs the block for each of a run of digits."""
        with ir.block("digits", repeats=True) as leave_if:
            digit = ir.let("digit", ir.cast(self.byte - ord("0"), UINT64))
            leave_if(digit > 9)
            yield digit
            ir.update(self.at, 1)

    def sign(self) -> ir.Expr:
        """Steps over a sign if there is one, and says whether it is a minus."""
        negative = ir.let("negative", self.sees("-"))
        self.take("+-")
        return negative

    def natural(self) -> tuple[ir.Expr, ir.Expr]:
        """A run of digits as uint64, and whether it has from 1 to 19 of them, and so fits."""
        start, number = ir.let("start", self.at), ir.var("number", ir.const(0, UINT64))
        with self.digits() as digit:
            ir.assign(number, number * 10 + digit)
        return number, ir.let("fits", (self.at > start) & (self.at <= start + 19))

    def integer(self) -> tuple[ir.Expr, ir.Expr]:
        """An int64, and whether it is one."""
        negative = self.sign()
        magnitude, fits = self.natural()
        number = ir.cast(magnitude, np.int64)
        return ir.select(negative, -number, number), fits & (number >= 0)

    def real(self) -> tuple[ir.Expr, ir.Expr]:
        """The bits of the nearest float64, and whether those are certain."""
        negative = self.sign()
        start, power = ir.let("start", self.at), ir.var("power", 0)
        mantissa = ir.var("mantissa", ir.const(0, UINT64))

        def gather(scale: int) -> None:
            with self.digits() as digit:
                with ir.when(mantissa < _ROOMY):
                    ir.assign(mantissa, mantissa * 10 + digit)
                    ir.update(power, scale)
                with ir.otherwise():
                    ir.update(power, scale + 1)

        gather(0)
        point = self.take(".")
        gather(-1)
        valid = ir.var("valid", self.at > start + point)
        with ir.when(self.sees("eEdD")):
            ir.update(self.at, 1)
            exponent, fits = self.integer()
            ir.assign(valid, valid & fits & (abs(exponent) < 2**32))
            ir.update(power, exponent)
        bits, certain = _nearest(mantissa, power)
        bits = ir.select(mantissa == 0, 0, bits) | ir.cast(negative, UINT64) << 63
        return bits, valid & (certain | (mantissa == 0))


def is_one_of(byte: ir.Expr, characters: str) -> ir.Expr:
    found = byte == ord(characters[0])
    return found | is_one_of(byte, characters[1:]) if characters[1:] else found


def _nearest(mantissa: ir.Expr, power: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The bits of `mantissa * 10**power`, after Eisel and Lemire, and whether they are certain.

    The top 128 bits of the product fall short by less than two units. That decides the rounding
    unless the product is that close to halfway between two floats.
    """
    row = ir.let("row", ir.minimum(ir.maximum(power - _POWERS.start, 0), len(_POWERS) - 1))
    upper, lower, scale = (ir.let("factor", ir.lookup(column, row)) for column in _table())
    zeros = ir.let("zeros", 64 - ir.bit_length(mantissa | 1))
    wide = ir.let("wide", mantissa << zeros)
    carried = _high_product(wide, lower)
    low = ir.let("low", wide * upper + carried)
    high = ir.let("high", _high_product(wide, upper) + (low < carried))

    spare = ir.let("spare", 10 + (high >> 63))
    half = ir.let("half", 1 << (spare - 1))
    rest = ir.let("rest", high & (2 * half - 1))
    tied = ((rest == half) & (low == 0)) | ((rest == half - 1) & (low >= 2**64 - 2))
    # A full mantissa may have lost digits, which are worth less than 16 units of `high`.
    blurred = (mantissa >= _ROOMY) & (rest < half) & (rest + 17 >= half)
    # The leading bit adds one to this, and so does a carry out of the fraction.
    exponent = ir.let("exponent", scale + ir.cast(spare - zeros, np.int64) + (1023 + 51))
    bits = (ir.cast(exponent, UINT64) << 52) + (high >> spare) + (rest >= half)
    normal = (row + _POWERS.start == power) & (exponent >= 0) & (exponent <= 2045)
    return bits, normal & ~tied & ~blurred


def _high_product(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The upper 64 bits of a product."""
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    first = ir.let("first", a1 * b0 + (a0 * b0 >> 32))
    second = a0 * b1 + (first & 0xFFFFFFFF)
    return ir.let("product", a1 * b1 + (first >> 32) + (second >> 32))


@cache
def _table() -> tuple[Array, Array, Array]:
    """Each power of ten as `(upper + lower / 2**64) / 2**64 * 2**scale`, rounded down."""
    shift = 1280
    fixed = [(10 ** max(power, 0) << shift) // 10 ** max(-power, 0) for power in _POWERS]
    upper, lower = zip(*(divmod(n >> n.bit_length() - 128, 2**64) for n in fixed), strict=True)
    scales = [n.bit_length() - shift for n in fixed]
    return np.array(upper, UINT64), np.array(lower, UINT64), np.array(scales, np.int64)
