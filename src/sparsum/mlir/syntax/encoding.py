"""What a `#sparse_tensor.encoding` says, and which ones make sense."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerType, TensorType
from xdsl.dialects.complex import ComplexNumberAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Data
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.ir.affine import AffineBinaryOpKind as Kind
from xdsl.utils.exceptions import VerifyException

from sparsum.mlir.syntax.diagnostics import require

LISTED = ("compressed", "loose_compressed", "singleton")
STANDARD = ("dense", "batch", "structured", *LISTED)
PROPERTIES = ("nonunique", "nonordered", "soa")


@dataclass(frozen=True, eq=False)
class Symbols:
    """A text's functions. They are added once all of it has been read."""

    functions: dict[str, FuncOp] = field(default_factory=dict)


@dataclass(frozen=True)
class LevelType:
    name: str
    numbers: tuple[int, ...] = ()
    properties: tuple[str, ...] = ()
    # For a `custom` level, each method with the name of its function, and where to look that up.
    functions: tuple[tuple[str, str], ...] = ()
    symbols: Symbols = field(default=Symbols(), repr=False)

    def function(self, method: str) -> FuncOp | None:
        return self.symbols.functions.get(dict(self.functions).get(method, ""))

    @property
    def arrays(self) -> list[Attribute]:
        """The memref types of a custom level's arrays."""
        slots = self.function("slots")
        return [t for t in slots.function_type.inputs if t != IndexType()] if slots else []

    @property
    def has_positions(self) -> bool:
        return self.name in ("compressed", "loose_compressed")

    @property
    def has_coordinates(self) -> bool:
        return self.name in (*LISTED, "structured")

    @property
    def is_unique(self) -> bool:
        return "nonunique" not in self.properties

    def having(self, property: str) -> LevelType:
        return replace(self, properties=(*self.properties, property))

    def __str__(self) -> str:
        words = [*self.properties, *(f"{method} = @{name}" for method, name in self.functions)]
        head = f"{self.name}{list(self.numbers)}" if self.numbers else self.name
        return f"{head}({', '.join(words)})" if words else head


class Slice(NamedTuple):
    """None stands for a number that is known only when the program runs."""

    offset: int | None
    size: int | None
    stride: int | None


@dataclass(frozen=True)
class Encoding:
    """A width of 0 means that of `index`."""

    map: AffineMap
    levels: tuple[LevelType, ...]
    pos_width: int = 0
    crd_width: int = 0
    slices: tuple[Slice, ...] = ()
    explicit: Attribute | None = None
    implicit: Attribute | None = None

    @property
    def rank(self) -> int:
        return self.map.num_dims

    @property
    def position_type(self) -> Attribute:
        return IntegerType(self.pos_width) if self.pos_width else IndexType()

    @property
    def coordinate_type(self) -> Attribute:
        return IntegerType(self.crd_width) if self.crd_width else IndexType()

    @property
    def is_standard(self) -> bool:
        """Whether MLIR itself has all of its levels."""
        return all(level.name in STANDARD for level in self.levels)

    def is_coo(self, start: int = 0) -> bool:
        """Whether the levels from `start` on are a compressed one, and then only singletons."""
        head, *tail = self.levels[start:]
        return head.has_positions and all(level.name == "singleton" for level in tail)

    @property
    def interleaved_from(self) -> int | None:
        """The level whose array also has the coordinates of all the levels below it."""
        for number, (level, after) in enumerate(pairwise(self.levels)):
            if not level.is_unique and self.is_coo(number) and "soa" not in after.properties:
                return number
        return None

    @property
    def fields(self) -> list[tuple[str, int]]:
        """The index buffers of the standard levels, as "positions" or "coordinates" and a level."""
        last = len(self.levels) if self.interleaved_from is None else self.interleaved_from + 1
        return [
            (name, number)
            for number, level in enumerate(self.levels[:last])
            for name in ("positions", "coordinates")
            if getattr(level, f"has_{name}")
        ]

    def level_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        def size(expression: AffineExpr) -> int:
            if (digit := _digit(expression)) and digit.kind == Kind.Mod:
                return digit.number
            if self.map.num_symbols or any(shape[d] < 0 for d in expression.used_dims()):
                return DYNAMIC_INDEX
            return expression.eval([extent - 1 for extent in shape], []) + 1

        return tuple(map(size, self.map.results))

    def verify(self, inverse: Sequence[AffineExpr] = ()) -> None:
        """`inverse` gives each dimension from the levels, if the text does."""
        require(self.levels, "an encoding needs a map with at least one level")
        self._verify_order()
        names = {level.name for level in self.levels}
        is_alone = "custom" not in names or names <= {"custom", "dense"}
        require(is_alone, "a custom level goes only with dense and other custom ones")
        # MLIR's levels come with MLIR's rules; a format checks the maps of the others itself.
        if self.is_standard and not self.map.num_symbols:
            blocks = self._blocks()
            self._verify_structured(blocks)
            require(
                not inverse or self._inverts(inverse, blocks),
                "the dimensions' expressions do not undo those of the levels",
            )
        require(
            not self.slices or len(self.slices) == len(self.levels) == self.rank,
            "a slice needs one range and one level for each dimension",
        )

    def _verify_order(self) -> None:
        for before, level in zip((None, *self.levels), self.levels, strict=False):
            above = before.name if before else None
            if level.name == "batch":
                require(above in ("batch", None), "batch levels come before all others")
            if level.name == "singleton":
                require(above in LISTED, "a singleton level follows a compressed one")
            elif level.name in STANDARD:
                require("soa" not in level.properties, "only a singleton level can be soa")
            if before and above == level.name == "singleton":
                is_alike = ("soa" in before.properties) == ("soa" in level.properties)
                require(is_alike, "neighbouring singleton levels are all soa, or none is")

    def _blocks(self) -> list[int]:
        """Each dimension's block size, or 0 where one level holds it whole."""
        sizes = []
        for dimension in range(self.rank):
            uses = [e for e in self.map.results if dimension in e.used_dims()]
            match [_digit(expression) or expression for expression in uses]:
                case [AffineDimExpr()]:
                    sizes.append(0)
                case [_Digit(Kind.FloorDiv, size), _Digit(Kind.Mod, again)] if size == again > 0:
                    sizes.append(size)
                case _:
                    raise VerifyException(
                        f"the levels must hold dimension {dimension} once: "
                        "whole, or as 'floordiv n' and then 'mod n'",
                    )
        require(all(e.used_dims() for e in self.map.results), "each level needs a dimension")
        return sizes

    def _verify_structured(self, blocks: list[int]) -> None:
        *upper, last = self.levels
        require(all(lv.name != "structured" for lv in upper), "a structured level comes last")
        if last.name == "structured":
            require(
                all(level.name == "dense" for level in upper),
                "the levels above a structured one must be dense",
            )
            require(
                [size for size in blocks if size] in ([], [last.numbers[1]]),
                f"{last} needs one dimension in blocks of {last.numbers[1]}, and no other blocks",
            )

    def _inverts(self, inverse: Sequence[AffineExpr], blocks: list[int]) -> bool:
        # The inverse of blocks is linear, so it is enough to try the origin and each unit step.
        points = [[0] * self.rank] + [
            [step if d == dimension else 0 for d in range(self.rank)]
            for dimension, size in enumerate(blocks)
            for step in (1, size, 2 * size + 1)
        ]
        return all(
            [expression.eval(self.map.eval(point, []), []) for expression in inverse] == point
            for point in points
        )

    def verify_tensor(self, type: TensorType) -> None:
        rank = type.get_num_dims()
        require(rank == self.rank, f"the encoding has {self.rank} dimensions, the tensor {rank}")
        for name, value in (("explicitVal", self.explicit), ("implicitVal", self.implicit)):
            given = getattr(value, "type", type.element_type)
            require(given == type.element_type, f"{name} is {given}, not {type.element_type}")
        if isinstance(zero := self.implicit, ComplexNumberAttr):
            require(not zero.real.data and not zero.imag.data, "implicitVal can only be zero")
        elif zero is not None:
            require(not zero.value.data, "implicitVal can only be zero")  # type: ignore[attr-defined]


class _Digit(NamedTuple):
    kind: Kind
    number: int


def _digit(expression: AffineExpr) -> _Digit | None:
    match expression:
        case AffineBinaryOpExpr(kind, AffineDimExpr(), AffineConstantExpr(number)):
            return _Digit(kind, number)
    return None


def encoding_of(type: Attribute) -> Encoding | None:
    """That of a sparse tensor type, or of an encoding attribute."""
    attr = type.encoding if isinstance(type, TensorType) else type
    return attr.data if isinstance(attr, Data) and isinstance(attr.data, Encoding) else None
