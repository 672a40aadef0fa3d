"""Reads and writes the values of tensors, which may be encoded, packed or stored once."""

import math
from dataclasses import dataclass

import numpy as np

from sparsum import loops as ir
from sparsum.elements.element import Element, ElementType, compute_type
from sparsum.lower.team import STREAM_LANES, Team
from sparsum.scalar.dtypes import INDEX, DType


@dataclass
class Values:
    """With `spread`, each code has a word to itself, as in a NumPy array of a narrow type."""

    words: ir.Buffer
    element: Element
    only: ir.Expr | None = None  # The value, if all are the same.
    spread: bool = False

    def load(self, position: ir.Expr, present: ir.Expr = ir.TRUE) -> ir.Expr:
        """The decoded value, or zero where it is not `present`."""
        element = self.element
        if isinstance(element, ElementType):
            value = element.decode(ir.let("code", self._code(element, position, present)))
        elif self.only is not None:
            value = self.only
        else:
            return self.words.load(position, present)
        dtype = compute_type(element)
        return ir.select(present, ir.cast(value, dtype), ir.const(0, dtype))

    def _code(self, element: ElementType, position: ir.Expr, present: ir.Expr) -> ir.Expr:
        bits, size = element.bits, 8 * self.words.dtype.itemsize
        dtype = np.dtype(np.uint64 if bits > 32 else np.uint32)
        if bits == size:
            return ir.cast(self.words.load(position, present), dtype)
        if self.spread:
            return ir.cast(self.words.load(position, present), dtype) & (1 << bits) - 1
        bit = ir.let("bit", position * bits)
        at, shift = ir.let("word", bit >> int(math.log2(size))), bit & (size - 1)
        word = ir.cast(self.words.load(at, present), INDEX)
        if size % bits:
            word |= ir.cast(self.words.load(at + 1, present), INDEX) << size
        return ir.cast(word >> shift, dtype) & (1 << bits) - 1


def word_type(element: Element) -> DType:
    return element.unit if isinstance(element, ElementType) else element


def recode(source: Values, target: Element, count: ir.Expr, team: Team) -> list[ir.Buffer]:
    """A new buffer with the values in another element type.

    This is the only kernel that writes codes. Its threads get whole words, so none can race.
    """
    dtype = compute_type(target)
    if not isinstance(target, ElementType):
        words = ir.allocate("values", dtype, count)
        with team.chunks(count, team.workers(count)) as (_, start, stop):
            with ir.loop("n", start, stop, lanes=STREAM_LANES) as n:
                words[n] = source.load(n)
        return [words]

    def code(n: ir.Expr) -> ir.Expr:
        return target.encode(ir.let("value", ir.cast(source.load(n), dtype)))

    size = 8 * target.unit.itemsize
    words = ir.allocate("values", target.unit, target.words(count), zeroed=size != target.bits)
    codes = size // math.gcd(size, target.bits)  # The fewest that fill whole words.
    with team.chunks((count + codes - 1) // codes, team.workers(2 * count)) as (_, start, stop):
        stop = ir.minimum(stop * codes, count)
        with ir.loop("n", start * codes, stop, lanes=STREAM_LANES if codes == 1 else 1) as n:
            if codes == 1:
                words[n] = code(n)
            else:
                _pack(
                    words,
                    n * target.bits,
                    ir.cast(code(n), INDEX) & (1 << target.bits) - 1,
                    target.bits,
                )
    return [words]


def _pack(words: ir.Buffer, bit: ir.Expr, code: ir.Expr, bits: int) -> None:
    size = 8 * words.dtype.itemsize
    at, shifted = ir.let("word", bit // size), ir.let("shifted", code << bit % size)
    words[at] = words[at] | shifted
    if size % bits:
        with ir.when(shifted >> size != 0):
            words[at + 1] = shifted >> size
