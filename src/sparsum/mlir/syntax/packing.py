"""Python's numbers as the bytes of MLIR's scalar types, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    AnyFloat,
    ComplexType,
    IntegerType,
)
from xdsl.ir import Attribute

from sparsum.mlir.syntax.diagnostics import require


class Bits(int):
    """A hexadecimal literal, which gives a float by its bits."""


def width_of(type: Attribute) -> int:
    """The bits of a built-in scalar type."""
    if isinstance(type, ComplexType):
        return 2 * 8 * size_of(type.element_type)
    if isinstance(type, builtin.IndexType):
        return 64
    require(isinstance(type, IntegerType | AnyFloat), f"a constant cannot hold values of {type}")
    return int(type.bitwidth)  # type: ignore[attr-defined]


def size_of(type: Attribute) -> int:
    return max(1, (width_of(type) + 7) // 8)


def pack(type: Attribute, numbers: Sequence[Any]) -> bytes:
    """Numbers in little-endian order, each in whole bytes. A complex one is a `tuple`."""
    if isinstance(type, ComplexType):
        require(all(isinstance(n, tuple) for n in numbers), f"a {type} is written '(real, imag)'")
        return pack(type.element_type, [part for number in numbers for part in number])
    kinds, size = {number.__class__ for number in numbers}, size_of(type)
    require(tuple not in kinds, f"{type} has no imaginary part")
    require(bool not in kinds or width_of(type) == 1, f"true and false are not values of {type}")
    if isinstance(type, AnyFloat):
        if Bits not in kinds and type in (builtin.f16, builtin.f32, builtin.f64):
            with np.errstate(over="ignore"):
                return np.array(numbers, np.float64).astype(f"<f{size}").tobytes()
        return b"".join(_pack_float(type, number) for number in numbers)
    require(float not in kinds, f"the values of {type} are integers")
    if numbers:
        low, high = _range_of(type)
        for extreme in (min(numbers), max(numbers)):
            require(low <= extreme < high, f"{extreme} does not fit in {type}")
    mask = (1 << width_of(type)) - 1
    return b"".join((number & mask).to_bytes(size, "little") for number in numbers)


def _range_of(type: Attribute) -> tuple[int, int]:
    return type.value_range() if isinstance(type, IntegerType) else (-(2**63), 2**63)


def _pack_float(type: AnyFloat, number: float) -> bytes:
    if not isinstance(number, Bits):
        return type.pack([type.round(float(number))])
    require(0 <= number < 1 << type.bitwidth, f"{number:#x} is not the bits of an {type}")
    return number.to_bytes(size_of(type), "little")


def unpack(type: Attribute, data: bytes) -> Any:
    """The number that one element's bytes hold."""
    if isinstance(type, ComplexType):
        half = len(data) // 2
        return unpack(type.element_type, data[:half]), unpack(type.element_type, data[half:])
    if isinstance(type, AnyFloat):
        return next(iter(type.iter_unpack(data)))
    width = width_of(type)
    number = int.from_bytes(data, "little") & ((1 << width) - 1)
    is_signed = width > 1 and _range_of(type)[0] < 0
    return number - 2**width if is_signed and number >= 2 ** (width - 1) else number
