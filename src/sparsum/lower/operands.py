"""A kernel's parameters, gathered into the operands that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparsum import loops as ir
from sparsum.elements.element import Element, ElementType
from sparsum.formats.level import Level
from sparsum.formats.types import DenseType, OperandType, SparseType
from sparsum.lower.team import Team
from sparsum.lower.values import Values, word_type
from sparsum.scalar.dtypes import DType


@dataclass
class DenseOperand:
    type: DenseType
    values: ir.Buffer
    shape: list[ir.Expr]
    strides: list[ir.Expr]

    def offset(self, coordinates: Sequence[ir.Expr]) -> ir.Expr:
        terms = zip(coordinates, self.strides, strict=True)
        return sum((coordinate * stride for coordinate, stride in terms), ir.const(0))

    def load(self, coordinates: Sequence[ir.Expr]) -> ir.Expr:
        if self.type.stepped:
            (coordinate,) = coordinates
            return self.values.load(0) + self.values.load(1) * ir.cast(coordinate, self.type.dtype)
        return Values(self.values, self.type.element, spread=True).load(self.offset(coordinates))


@dataclass
class SparseOperand:
    """`sizes`, `counts` and `arrays` have one item for each level."""

    type: SparseType
    shape: Sequence[ir.Expr]
    sizes: Sequence[ir.Expr]
    counts: list[ir.Expr]
    arrays: Sequence[Mapping[str, ir.Buffer]]
    values: Values

    def level(self, number: int) -> Level:
        above = self.level(number - 1) if number else None
        return self.type.format.levels[number].bind(self.sizes[number], self.arrays[number], above)

    def stream(self) -> None:
        """Marks the buffers that have something for each entry."""
        holds = self.type.format.levels[-1].arrays()
        listed = (array for name, array in self.arrays[-1].items() if holds[name] != "positions")
        for buffer in (*listed, self.values.words):
            buffer.memory.streamed = True

    def entries_under(self, level: int, positions: ir.Expr) -> ir.Expr:
        """How many values lie under the first so many positions of a level."""
        for below in range(level + 1, len(self.sizes)):
            if not self.type.format.traits[below - 1].compact:
                positions = ir.minimum(positions, self.counts[below - 1])
            positions = self.level(below).count(positions)
        return positions


class Parameters:
    """Declares parameters in the order in which `runtime.entry` unpacks a call's arguments."""

    def __init__(self, team: type[Team] = Team) -> None:
        self.words: list[ir.Var | ir.Memory] = []
        self.team = team(self.word("threads"), self.word("grain"))

    def word(self, name: str) -> ir.Expr:
        self.words.append(word := ir.word(name))
        return word

    def vector(self, name: str, dtype: DType) -> ir.Buffer:
        """A contiguous array of one dimension."""
        self.words.append(memory := ir.Memory(name, dtype))
        length, stride = self.word(f"{name}_length"), self.word(f"{name}_bytes")
        memory.axes = [(length, stride)]
        return ir.Buffer(memory, length=length)

    def values(self, name: str, element: Element, uniform: bool) -> Values:
        words = self.vector(name, word_type(element))
        return Values(
            words, element, ir.let(name, words.load(0, words.length > 0)) if uniform else None
        )

    def operand(self, name: str, type: OperandType) -> DenseOperand | SparseOperand:
        return self.dense(name, type) if isinstance(type, DenseType) else self.sparse(name, type)

    def dense(self, name: str, type: DenseType) -> DenseOperand:
        encoded = isinstance(type.element, ElementType)
        dtype = np.dtype(f"u{type.itemsize}") if encoded else type.dtype
        self.words.append(memory := ir.Memory(name, dtype))
        shape = [self.word(f"{name}_size{axis}") for axis in range(type.ndim)]
        in_bytes = [self.word(f"{name}_bytes{axis}") for axis in range(type.ndim)]
        memory.axes = list(zip(shape, in_bytes, strict=True))
        strides = [
            ir.let(f"{name}_stride{axis}", 1 if axis == type.unit_axis else step // type.itemsize)
            for axis, step in enumerate(in_bytes)
        ]
        return DenseOperand(type, ir.Buffer(memory), shape, strides)

    def sparse(self, name: str, type: SparseType) -> SparseOperand:
        levels = type.format.levels
        shape = [self.word(f"{name}_size{axis}") for axis in range(type.format.rank)]
        counts = [self.word(f"{name}_count{level}") for level in range(len(levels))]
        arrays = [
            {
                part: self.vector(f"{name}_{part}{n}", type.index_type(holds))
                for part, holds in level.arrays().items()
            }
            for n, level in enumerate(levels)
        ]
        values = self.values(f"{name}_values", type.element, type.uniform)
        sizes = [
            ir.let(f"{name}_level{n}", size) for n, size in enumerate(type.format.sizes(shape))
        ]
        return SparseOperand(type, shape, sizes, counts, arrays, values)
