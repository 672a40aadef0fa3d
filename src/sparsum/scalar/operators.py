"""The operator table: what each scalar operation is called, and the algebra it obeys."""

from dataclasses import dataclass

import numpy as np

from sparsum.errors import UnsupportedTypeError
from sparsum.scalar.dtypes import DType


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A scalar function whose arguments all have one type.

    Unless `zero_absorbs`, its result can be non-zero wherever any argument is. That one fact
    decides between union and intersection in every later stage.
    """

    name: str
    symbol: str | None = None
    identity: int | None = None
    zero_absorbs: bool = False
    compares: bool = False
    distributes_over: "Operator | None" = None

    def __repr__(self) -> str:
        return self.name

    def result_type(self, *operands: DType | type) -> DType:
        """The type NumPy computes in. Python's `int`, `float` and `complex` are weak."""
        try:
            result: DType = getattr(np, self.name).resolve_dtypes((*operands, None))[-1]
        except TypeError as error:
            raise UnsupportedTypeError(str(error)) from None
        return result


ADD = Operator("add", "+", identity=0)
SUBTRACT = Operator("subtract", "-")
MULTIPLY = Operator("multiply", "*", identity=1, zero_absorbs=True, distributes_over=ADD)
NEGATIVE = Operator("negative", "-")
RINT = Operator("rint")
MINIMUM = Operator("minimum")
MAXIMUM = Operator("maximum")

AND = Operator("bitwise_and", "&", zero_absorbs=True)
OR = Operator("bitwise_or", "|", identity=0)
XOR = Operator("bitwise_xor", "^", identity=0)
NOT = Operator("invert", "~")
LEFT_SHIFT = Operator("left_shift", "<<")
RIGHT_SHIFT = Operator("right_shift", ">>")

EQUAL = Operator("equal", "==", compares=True)
NOT_EQUAL = Operator("not_equal", "!=", compares=True)
LESS = Operator("less", "<", compares=True)
LESS_EQUAL = Operator("less_equal", "<=", compares=True)

# Machine operations for index arithmetic. Integer division truncates.
QUOTIENT = Operator("quotient", "/")
REMAINDER = Operator("remainder", "%")
TRAILING_ZEROS = Operator("trailing_zeros")
LEADING_ZEROS = Operator("leading_zeros")
