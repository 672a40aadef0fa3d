"""A kernel's parameters, gathered into the operands that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparsum import loops as ir
from sparsum.formats.level import Level
from sparsum.formats.types import DenseType, OperandType, SparseType
from sparsum.lower.team import Team
from sparsum.scalar.dtypes import DType


@dataclass
class DenseOperand:
    values: ir.Buffer
    shape: list[ir.Expr]
    strides: list[ir.Expr]

    def offset(self, coordinates: Sequence[ir.Expr]) -> ir.Expr:
        terms = zip(coordinates, self.strides, strict=True)
        return sum((coordinate * stride for coordinate, stride in terms), ir.const(0))


@dataclass
class SparseOperand:
    """`sizes`, `counts` and `arrays` have one item for each level."""

    type: SparseType
    sizes: Sequence[ir.Expr]
    counts: list[ir.Expr]
    arrays: list[dict[str, ir.Buffer]]
    values: ir.Buffer
    lengths: dict[ir.Buffer, ir.Expr]

    def level(self, number: int) -> Level:
        return self.type.format.levels[number].bind(self.sizes[number], self.arrays[number])

    def entries_under(self, level: int, positions: ir.Expr) -> ir.Expr:
        """How many values lie under the first so many positions of a level."""
        for below in range(level + 1, len(self.sizes)):
            positions = self.level(below).count(positions)
        return positions


class Parameters:
    """Declares parameters in the order in which `runtime.entry` unpacks a call's arguments."""

    def __init__(self) -> None:
        self.words: list[ir.Var | ir.Memory] = []
        self.team = Team(self.word("threads"), self.word("grain"))

    def word(self, name: str) -> ir.Expr:
        self.words.append(word := ir.word(name))
        return word

    def buffer(self, name: str, dtype: DType) -> ir.Buffer:
        self.words.append(memory := ir.Memory(name, dtype))
        return ir.Buffer(memory)

    def operand(self, name: str, type: OperandType) -> DenseOperand | SparseOperand:
        return self.dense(name, type) if isinstance(type, DenseType) else self.sparse(name, type)

    def dense(self, name: str, type: DenseType) -> DenseOperand:
        values = self.buffer(name, type.dtype)
        shape = [self.word(f"{name}_size{axis}") for axis in range(type.ndim)]
        in_bytes = [self.word(f"{name}_bytes{axis}") for axis in range(type.ndim)]
        strides = [
            ir.let(
                f"{name}_stride{axis}", 1 if axis == type.unit_axis else step // type.dtype.itemsize
            )
            for axis, step in enumerate(in_bytes)
        ]
        return DenseOperand(values, shape, strides)

    def sparse(self, name: str, type: SparseType) -> SparseOperand:
        levels = type.format.levels
        shape = [self.word(f"{name}_size{axis}") for axis in range(len(levels))]
        counts = [self.word(f"{name}_count{level}") for level in range(len(levels))]
        lengths = {}

        def array(part: str, dtype: DType) -> ir.Buffer:
            vector = self.dense(f"{name}_{part}", DenseType(dtype, 1, 0))
            lengths[vector.values] = vector.shape[0]
            return vector.values

        arrays = [
            {
                part: array(f"{part}{n}", type.index_type(holds))
                for part, holds in level.arrays().items()
            }
            for n, level in enumerate(levels)
        ]
        values = array("values", type.dtype)
        return SparseOperand(type, type.by_level(shape), counts, arrays, values, lengths)
