"""The bodies that named `linalg` operations imply."""

from typing import Any

from xdsl.dialects.builtin import AnyFloat, ComplexType, FloatAttr, i1
from xdsl.ir import Attribute, Block, SSAValue

from sparsum.mlir.syntax.declare import INDEX, is_integer
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects import operation
from sparsum.mlir.syntax.packing import width_of

# Each function as an operation on floats, on integers, on truth values and on complex numbers.
BINARY = {
    "add": ("arith.addf", "arith.addi", "arith.ori", "complex.add"),
    "sub": ("arith.subf", "arith.subi", None, "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", None, "complex.div"),
    "div_unsigned": (None, "arith.divui", None, None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi", None),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi", None),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui", None),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui", None),
    "powf": ("math.powf", None, None, None),
}
_MATH = ("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf")
UNARY = {
    **{name: f"math.{name}" for name in _MATH},
    "abs": "math.absf",
    "negf": "arith.negf",
    "square": "arith.mulf",
    "reciprocal": "arith.divf",
}
ARITIES = {**dict.fromkeys(UNARY, 1), **dict.fromkeys(BINARY, 2), "select": 3}


class Body:
    """Adds scalar operations to a block, whose last argument has the result's type."""

    def __init__(self, block: Block, is_unsigned: bool) -> None:
        self.block, self.is_unsigned = block, is_unsigned

    def emit(self, name: str, type: Attribute, *operands: SSAValue, **properties: Any) -> SSAValue:
        op = operation(name).create(operands=operands, result_types=[type], properties=properties)
        self.block.add_op(op)
        return op.results[0]

    def apply(self, function: str, *values: SSAValue) -> SSAValue:
        type = values[-1].type
        if function == "select":
            return self.emit("arith.select", type, *values)
        if function in BINARY:
            kinds = isinstance(type, AnyFloat), type != i1 and is_integer(type), type == i1, True
            name = BINARY[function][kinds.index(True)]
            require(name, f"there is no {function} of {type}")
            return self.emit(str(name), type, *values)
        require(isinstance(type, AnyFloat), f"there is no {function} of {type}")
        if function == "reciprocal":
            values = self.constant(1.0, type), *values
        elif function == "square":
            values *= 2
        return self.emit(UNARY[function], type, *values)

    def constant(self, number: float, type: Any) -> SSAValue:
        return self.emit("arith.constant", type, value=FloatAttr(number, type))

    def cast(self, value: SSAValue, target: Any = None) -> SSAValue:
        source: Any = value.type
        target = target or self.block.args[-1].type
        if source == target:
            return value
        if isinstance(target, ComplexType):
            part = target.element_type
            if isinstance(source, ComplexType):
                halves = (
                    self.emit(f"complex.{h}", source.element_type, value) for h in ("re", "im")
                )
                parts = [self.cast(half, part) for half in halves]
            else:
                parts = [self.cast(value, part), self.constant(0.0, part)]
            return self.emit("complex.create", target, *parts)
        return self.emit(f"arith.{self._conversion(source, target)}", target, value)

    def _conversion(self, source: Attribute, target: Attribute) -> str:
        sign = "ui" if self.is_unsigned else "si"
        if INDEX in (source, target):
            return "index_cast"
        widens = width_of(source) < width_of(target)
        if isinstance(source, AnyFloat) and is_integer(target):
            return f"fpto{sign}"
        if isinstance(source, AnyFloat):
            return "extf" if widens else "truncf"
        if is_integer(target):
            return f"ext{sign}" if widens else "trunci"
        return f"{sign}tofp"
