"""The operator table: what each scalar operation is called, and the algebra it obeys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from sparsum.errors import UnsupportedTypeError
from sparsum.scalar.dtypes import DType

_TABLE: dict[tuple[str, str | None], "Operator"] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A scalar function whose arguments all have one type.

    Unless `zero_absorbs`, its result can be non-zero wherever any argument is. That one fact
    decides between union and intersection in every later stage.
    """

    name: str
    symbol: str | None = None
    identity: Any = None
    zero_absorbs: bool = False
    compares: bool = False
    distributes_over: "Operator | None" = None
    library: str | None = None  # The function of the C library that computes it in double.
    expand: Callable[..., Any] | None = None  # A user's function, which is traced.
    reorderable: bool = True  # Whether a reduction may take its elements in any order.

    def __post_init__(self) -> None:
        if self.expand is None:
            _TABLE.setdefault((self.name, self.symbol), self)

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Operators are compared by identity, so a copy of one in the table must be itself."""
        key = self.name, self.symbol
        return (_from_table, key) if _TABLE.get(key) is self else super().__reduce_ex__(protocol)

    def identity_in(self, dtype: DType) -> Any:
        """The value from which a reduction starts, or None if it cannot be reordered."""
        if self in (MINIMUM, MAXIMUM, AND) and dtype.kind == "b":
            return self is not MAXIMUM
        if self in (MINIMUM, MAXIMUM):
            ends = (
                (-np.inf, np.inf)
                if dtype.kind == "f"
                else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            return ends[self is MINIMUM]
        return ~dtype.type(0) if self is AND else self.identity

    def result_type(self, *operands: DType | type) -> DType:
        """The type NumPy computes in. Python's `int`, `float` and `complex` are weak."""
        try:
            result: DType = getattr(np, self.name).resolve_dtypes((*operands, None))[-1]
        except TypeError as error:
            raise UnsupportedTypeError(str(error)) from None
        return result


def _from_table(name: str, symbol: str | None) -> Operator:
    return _TABLE[name, symbol]


ADD = Operator("add", "+", identity=0)
SUBTRACT = Operator("subtract", "-")
MULTIPLY = Operator("multiply", "*", identity=1, zero_absorbs=True, distributes_over=ADD)
NEGATIVE = Operator("negative", "-")
SQUARE, SQRT, ABSOLUTE, SIGN = map(Operator, ("square", "sqrt", "absolute", "sign"))
ROUNDINGS = RINT, FLOOR, CEIL, TRUNC = tuple(map(Operator, ("rint", "floor", "ceil", "trunc")))
IS_NAN, IS_FINITE = Operator("isnan"), Operator("isfinite")
# As NumPy defines them for any arguments, which the machine operations below do not.
FLOOR_DIVIDE, MODULO = Operator("floor_divide"), Operator("remainder")
SHIFT_UP, SHIFT_DOWN = Operator("left_shift"), Operator("right_shift")
POSITIVE, IS_INF = Operator("positive"), Operator("isinf")
WHERE = Operator("where")
FIRST = Operator("first")  # Its other arguments matter only for where they are stored.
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
GREATER = Operator("greater", ">", compares=True)
GREATER_EQUAL = Operator("greater_equal", ">=", compares=True)
ORDERINGS = (LESS, LESS_EQUAL, GREATER, GREATER_EQUAL)

# Machine operations for index arithmetic. Integer division truncates.
QUOTIENT = Operator("quotient", "/")
REMAINDER = Operator("remainder", "%")
TRAILING_ZEROS = Operator("trailing_zeros")
LEADING_ZEROS = Operator("leading_zeros")
ONES = Operator("ones")  # The number of bits that are set.

# Unlike the others, these give another type than they take.
IMAGINARY = Operator("imaginary")
COMPLEX = Operator("complex")
