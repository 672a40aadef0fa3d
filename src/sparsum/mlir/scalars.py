"""The meaning of each scalar operation of arith, math and complex, as loop IR.

A value is held in the type that kernels compute in. A narrow float is rounded after every
operation, and an integer of an unusual width is kept sign-extended. Where MLIR leaves a result
undefined, as for a division by zero, it is some number here, and never a trap.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.ir import Attribute, Block, Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)
from xdsl.ir.affine import AffineBinaryOpKind as Kind
from xdsl.utils.type import get_element_type_or_self

from sparsum import loops as ir
from sparsum.elements.element import ElementType, compute_type, numpy_type
from sparsum.loops import complex as cx
from sparsum.loops.complex import library
from sparsum.loops.evaluate import evaluate as evaluate_loops
from sparsum.mlir import types
from sparsum.mlir.syntax import operation
from sparsum.mlir.syntax.dialects.arithmetic import ROUNDING_MODES
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, FLOAT64, INT64, UINT64, DType

Rule = Callable[..., ir.Expr | Sequence[ir.Expr]]


def knows(op: Operation) -> bool:
    """Whether `trace` can give the meaning of `op`, or of each element if its types have shapes."""
    return op.name in _RULES


def trace(op: Operation, args: Sequence[ir.Expr]) -> list[ir.Expr]:
    """The results of `op`. It writes only `let` statements, and reads no memory."""
    results = _RULES[op.name](op, *(ir.let("x", arg) for arg in args))
    return [ir.let("x", r) for r in ([results] if isinstance(results, ir.Expr) else results)]


def evaluate(op: Operation, args: Sequence[Any]) -> list[Any]:
    """The results of `op` for NumPy scalars, or for each element of arrays."""
    return evaluator(op)(args)


def evaluator(op: Operation) -> Callable[[Sequence[Any]], list[Any]]:
    names = [ir.Var(dtype_of(type), 1, (), "x") for type in op.operand_types]
    dtypes = [numpy_type(types.element_of(t)) for t in op.result_types]
    with ir.trace() as body:
        results = trace(op, names)

    def run(args: Sequence[Any]) -> list[Any]:
        values = evaluate_loops(body, results, dict(zip(names, args, strict=True)))
        return [value.astype(dtype)[()] for value, dtype in zip(values, dtypes, strict=True)]

    return run


@lru_cache(4096)
def operation_on(type: Attribute, name: str, arity: int = 2) -> Operation:
    """An operation outside any program, whose operands and result all have this type."""
    operands = Block(arg_types=[type] * arity).args
    return operation(name).create(operands=operands, result_types=[type])


def is_scalar_constant(op: Operation) -> bool:
    return op.name in _CONSTANTS and not isinstance(op.result_types[0], builtin.ShapedType)


def dtype_of(type: Attribute) -> DType:
    """The type in which a scalar, or an element of a shaped type, is computed."""
    return compute_type(types.element_of(type))


def constant(attribute: Attribute, type: Attribute) -> ir.Expr:
    """An integer or a float, or a pair of them for a complex number."""
    dtype = dtype_of(type)
    match attribute:
        case builtin.ArrayAttr(data=(real, imaginary)):
            return ir.const(complex(real.value.data, imaginary.value.data), dtype)
        case builtin.IntegerAttr():
            return ir.const(np.uint64(attribute.value.data % 2**64).astype(dtype), dtype)
    assert isinstance(attribute, builtin.FloatAttr)
    with np.errstate(over="ignore"):
        return ir.const(attribute.value.data, dtype)


def affine(
    expr: AffineExpr,
    dims: Any,
    symbols: Any = (),
    index: Callable[[Any], Any] = lambda x: ir.let("affine", ir.cast(x, INT64)),
    require: Callable[[Any, str], None] = lambda *_: None,
) -> Any:
    """Its value, on traced values or on NumPy's. `index` makes an index of a number."""
    match expr:
        case AffineConstantExpr(value):
            return index(value)
        case AffineDimExpr(position):
            return dims[position]
        case AffineSymExpr(position):
            return symbols[position]
    assert isinstance(expr, AffineBinaryOpExpr)
    a, b = (affine(side, dims, symbols, index, require) for side in (expr.lhs, expr.rhs))
    if expr.kind in (Kind.Add, Kind.Mul):
        return index(a + b if expr.kind is Kind.Add else a * b)
    require(b > 0, "an affine expression divides by a number that is not positive")
    # NumPy's remainder takes the divisor's sign, and a trace's the dividend's.
    remainder = index((a % b + b) % b)
    if expr.kind is Kind.Mod:
        return remainder
    return index((a - remainder) // b + index((remainder != 0) & (expr.kind is Kind.CeilDiv)))


# Types


def width_of(type: Attribute) -> int:
    """The bits of an integer, an index or a float."""
    return int(getattr(get_element_type_or_self(type), "bitwidth", 64))


def _signed(x: ir.Expr, _: int) -> ir.Expr:
    return ir.let("signed", -ir.cast(x, np.int8)) if x.dtype == BOOL else x


def _unsigned(x: ir.Expr, width: int) -> ir.Expr:
    bits = ir.cast(x, f"u{x.dtype.itemsize}")
    return ir.let("unsigned", bits if width >= 8 * x.dtype.itemsize else bits & (2**width - 1))


def _fit(x: ir.Expr, type: Attribute) -> ir.Expr:
    """`x` wrapped or rounded to `type`."""
    dtype, element = dtype_of(type), types.element_of(type)
    if dtype == BOOL:
        return x if x.dtype == BOOL else (x & 1) != 0
    if dtype.kind == "i" and (spare := 8 * dtype.itemsize - width_of(type)):
        return ir.cast(x, dtype) << spare >> spare
    if isinstance(element, ElementType):
        x = _to_odd(ir.let("x", x)) if x.dtype != dtype else x
        return ir.cast(element.decode(code_of(element, x)), dtype)
    return ir.cast(x, dtype)


def _to_odd(x: ir.Expr) -> ir.Expr:
    """`x` as a float32 whose last bit says if it is inexact, so that it can be rounded again."""
    x = ir.let("wide", ir.cast(x, FLOAT64))
    near = ir.let("near", ir.cast(x, np.float32))
    bits = ir.bitcast(near, np.uint32) - ir.cast(abs(near) > abs(x), np.uint32)
    return ir.bitcast(bits | ir.cast(near != x, np.uint32), np.float32)


def code_of(element: ElementType, x: ir.Expr) -> ir.Expr:
    code = ir.cast(element.encode(ir.let("x", x)), np.uint64 if element.bits > 32 else np.uint32)
    return ir.let("code", code & (2**element.bits - 1))


def _plain(function: Callable[..., ir.Expr]) -> Rule:
    return lambda op, *args: _fit(function(*args), op.result_types[0])


def _reading(view: Callable[[ir.Expr, int], ir.Expr], function: Callable[..., ir.Expr]) -> Rule:
    """`function` of integers, which are all taken as signed or all as unsigned."""

    def rule(op: Operation, *args: ir.Expr) -> ir.Expr:
        width = width_of(op.operand_types[0])
        return _fit(function(*(view(arg, width) for arg in args)), op.result_types[0])

    return rule


_as_signed, _as_unsigned = partial(_reading, _signed), partial(_reading, _unsigned)


def _bits(x: ir.Expr, type: Attribute) -> ir.Expr:
    if x.dtype.kind == "c":
        real, imaginary = (ir.cast(ir.bitcast(p, np.uint32), UINT64) for p in cx.parts(x))
        return real | (imaginary << 32)
    if x.dtype.kind != "f":
        return x
    if isinstance(element := types.element_of(type), ElementType):
        return code_of(element, x)
    return ir.bitcast(x, f"u{x.dtype.itemsize}")


def _from_bits(x: ir.Expr, type: Attribute) -> ir.Expr:
    dtype, element = dtype_of(type), types.element_of(type)
    if dtype.kind == "c":
        return cx.make(*(ir.bitcast(ir.cast(x >> n, np.uint32), np.float32) for n in (0, 32)))
    if dtype.kind != "f":
        return _fit(x, type)
    if isinstance(element, ElementType):
        return element.decode(ir.let("code", ir.cast(x, np.uint32) & (2**element.bits - 1)))
    return ir.bitcast(x, dtype)


def _bitcast(op: Operation, x: ir.Expr) -> ir.Expr:
    return _from_bits(_bits(x, op.operand_types[0]), op.result_types[0])


def _truncate(op: Operation, x: ir.Expr) -> ir.Expr:
    """Other modes choose between the nearest float and its neighbour, whose bits differ by one."""
    type, mode = op.result_types[0], op.properties.get("roundingmode")
    near = ir.let("near", _fit(x, type))
    if not isinstance(mode, builtin.IntegerAttr) or not mode.value.data:
        return near
    bits = ir.let("bits", _bits(near, type))
    bits = ir.let("bits", bits - ir.cast(~(abs(near) <= abs(x)), bits.dtype))
    inner, outer = (ir.let("side", _from_bits(bits + n, type)) for n in (0, 1))
    outer = ir.let("outer", ir.select(abs(outer) < abs(x), inner, outer))  # The type saturates.
    rounded = {
        "downward": ir.select(x < 0, outer, inner),
        "upward": ir.select(x > 0, outer, inner),
        "toward_zero": inner,
        "to_nearest_away": ir.select(x - inner == outer - x, outer, near),
    }[ROUNDING_MODES[mode.value.data]]
    return ir.select((near == x) | (x != x), near, rounded)


def _to_integer(dtype: DType) -> Rule:
    return lambda op, x: _fit(ir.cast(x, dtype), op.result_types[0])


# Integers


def _divide(a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The truncated quotient and its remainder. The least integer over -1 would trap."""
    negates = b == -1 if b.dtype.kind == "i" else ir.FALSE
    safe = ir.let("divisor", ir.select((b == 0) | negates, 1, b))
    return ir.select(negates, -a, a // safe), ir.let("remainder", a % safe)


def _rounded_quotient(up: bool, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    quotient, remainder = _divide(a, b)
    positive = (remainder < 0) == (b < 0)
    step = ir.cast((remainder != 0) & (positive if up else ~positive), a.dtype)
    return quotient + step if up else quotient - step


def _shift(shift: Callable[[ir.Expr, ir.Expr], ir.Expr], a: ir.Expr, by: ir.Expr) -> ir.Expr:
    return shift(a, by & (8 * a.dtype.itemsize - 1))


def _extended_sum(op: Operation, a: ir.Expr, b: ir.Expr) -> list[ir.Expr]:
    type, width = op.result_types[0], width_of(op.result_types[0])
    total = ir.let("sum", _fit(_signed(a, width) + _signed(b, width), type))
    return [total, _unsigned(total, width) < _unsigned(a, width)]


def _extended_product(signed: bool, op: Operation, *args: ir.Expr) -> list[ir.Expr]:
    """The low and the high half, from products of 32-bit digits."""
    type, width = op.result_types[0], width_of(op.result_types[0])
    view = _signed if signed else _unsigned
    a, b = (ir.let("factor", ir.cast(view(arg, width), UINT64)) for arg in args)
    digit = 2**32 - 1
    first = ir.let("first", (a >> 32) * (b & digit) + ((a & digit) * (b & digit) >> 32))
    second = (a & digit) * (b >> 32) + (first & digit)
    high = (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
    if signed:
        high = high - (a >> 63) * b - (b >> 63) * a
    if width < 64:
        high = (high << (64 - width)) | ((a * b) >> width)
    return [_fit(a * b, type), _fit(high, type)]


def _count_zeros(count: ops.Operator, op: Operation, x: ir.Expr) -> ir.Expr:
    width = width_of(op.result_types[0])
    zeros = ir.apply(count, _unsigned(x, width))
    spare = 8 * x.dtype.itemsize - width
    zeros = zeros - spare if count is ops.LEADING_ZEROS else ir.minimum(zeros, width)
    return _fit(zeros, op.result_types[0])


def _power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """`base` to the magnitude of `exponent`, by squaring."""
    bits = ir.let("bits", ir.cast(abs(exponent), f"u{exponent.dtype.itemsize}"))
    result = ir.const(1, base.dtype)
    for bit in range(8 * exponent.dtype.itemsize):
        result = ir.let("power", ir.select(((bits >> bit) & 1) != 0, result * base, result))
        base = ir.let("square", base * base)
    return result


def _integer_power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    return ir.select((exponent < 0) & (abs(base) != 1), 0, _power(base, exponent))


def _float_power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    power = _power(base, exponent := _signed(exponent, 1))
    one = ir.const(1, base.dtype)
    inverse = cx.divide(one, power) if base.dtype.kind == "c" else one / power
    return ir.select(exponent < 0, inverse, power)


# Comparisons

_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def predicate(op: Operation) -> str:
    """That of `arith.cmpf` or `arith.cmpi`, by its name."""
    names = CMPF_COMPARISON_OPERATIONS if op.name == "arith.cmpf" else CMPI_COMPARISON_OPERATIONS
    number = op.properties["predicate"]
    assert isinstance(number, builtin.IntegerAttr)
    return names[number.value.data]


def _compare_integers(op: Operation, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    name = predicate(op)
    view, width = _unsigned if name[0] == "u" else _signed, width_of(op.operand_types[0])
    result: ir.Expr = _RELATIONS[name[-2:]](view(a, width), view(b, width))
    return result


def _compare_floats(op: Operation, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    name = predicate(op)
    unordered = (a != a) | (b != b)
    special = {"false": ir.FALSE, "true": ir.TRUE, "ord": ~unordered, "uno": unordered}
    if name in special:
        return special[name]
    holds: ir.Expr = _RELATIONS[name[1:]](a, b)
    if name == "one":
        return holds & ~unordered
    return holds | unordered if name[0] == "u" and name != "une" else holds


def _is_normal(op: Operation, x: ir.Expr) -> ir.Expr:
    element = types.element_of(op.operand_types[0])
    least = 2.0 ** (1 - getattr(element, "bias", np.finfo(x.dtype).maxexp - 1))
    return (abs(x) >= least) & (abs(x) < np.inf)


def _unary(op: ops.Operator) -> Rule:
    return _plain(partial(ir.apply, op))


def _identity(x: ir.Expr) -> ir.Expr:
    return x


_IN_THE_C_LIBRARY = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf erfc exp exp2 expm1 fma "
    "log log10 log1p log2 round sin sinh tan tanh"
)
_CONSTANTS = ("arith.constant", "complex.constant")
_COMPLEX = "abs angle atan2 conj cos exp expm1 log log1p pow rsqrt sign sin sqrt tan tanh"

_RULES: dict[str, Rule] = {
    **dict.fromkeys(_CONSTANTS, lambda op: constant(op.properties["value"], op.result_types[0])),
    "arith.addi": _as_signed(operator.add),
    "arith.subi": _as_signed(operator.sub),
    "arith.muli": _as_signed(operator.mul),
    "arith.divsi": _as_signed(lambda a, b: _divide(a, b)[0]),
    "arith.divui": _as_unsigned(lambda a, b: _divide(a, b)[0]),
    "arith.remsi": _as_signed(lambda a, b: _divide(a, b)[1]),
    "arith.remui": _as_unsigned(lambda a, b: _divide(a, b)[1]),
    "arith.floordivsi": _as_signed(partial(_rounded_quotient, False)),
    "arith.ceildivsi": _as_signed(partial(_rounded_quotient, True)),
    "arith.ceildivui": _as_unsigned(partial(_rounded_quotient, True)),
    "arith.minsi": _as_signed(ir.minimum),
    "arith.maxsi": _as_signed(ir.maximum),
    "arith.minui": _as_unsigned(ir.minimum),
    "arith.maxui": _as_unsigned(ir.maximum),
    "arith.andi": _plain(operator.and_),
    "arith.ori": _plain(operator.or_),
    "arith.xori": _plain(operator.xor),
    "arith.shli": _as_unsigned(partial(_shift, operator.lshift)),
    "arith.shrui": _as_unsigned(partial(_shift, operator.rshift)),
    "arith.shrsi": _as_signed(partial(_shift, operator.rshift)),
    "arith.addui_extended": _extended_sum,
    "arith.mulsi_extended": partial(_extended_product, True),
    "arith.mului_extended": partial(_extended_product, False),
    "arith.addf": _plain(operator.add),
    "arith.subf": _plain(operator.sub),
    "arith.mulf": _plain(operator.mul),
    "arith.divf": _plain(operator.truediv),
    "arith.remf": _plain(partial(library, "fmod")),
    "arith.negf": lambda _, x: -x,
    "arith.minimumf": _plain(ir.minimum),
    "arith.maximumf": _plain(ir.maximum),
    "arith.minnumf": _plain(partial(library, "fmin")),
    "arith.maxnumf": _plain(partial(library, "fmax")),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.select": lambda _, *args: ir.select(*args),
    "arith.extf": lambda op, x: ir.cast(x, dtype_of(op.result_types[0])),
    "arith.truncf": _truncate,
    **{f"arith.{name}": _as_signed(_identity) for name in ("extsi", "trunci", "index_cast")},
    **{f"arith.{name}": _as_unsigned(_identity) for name in ("extui", "index_castui")},
    "arith.sitofp": _as_signed(_identity),
    "arith.uitofp": _as_unsigned(_identity),
    "arith.fptosi": _to_integer(INT64),
    "arith.fptoui": _to_integer(UINT64),
    "arith.bitcast": _bitcast,
    **{f"math.{name}": _plain(partial(library, name)) for name in _IN_THE_C_LIBRARY.split()},
    "math.powf": _plain(partial(library, "pow")),
    "math.sincos": lambda op, x: [_fit(library(f, x), op.result_types[0]) for f in ("sin", "cos")],
    "math.absf": _plain(abs),
    "math.absi": _as_signed(abs),
    "math.ceil": _unary(ops.CEIL),
    "math.floor": _unary(ops.FLOOR),
    "math.trunc": _unary(ops.TRUNC),
    "math.roundeven": _unary(ops.RINT),
    "math.sqrt": _unary(ops.SQRT),
    "math.rsqrt": _plain(lambda x: 1 / ir.apply(ops.SQRT, x)),
    "math.clampf": _plain(lambda x, low, high: ir.maximum(ir.minimum(x, high), low)),
    "math.ctlz": partial(_count_zeros, ops.LEADING_ZEROS),
    "math.cttz": partial(_count_zeros, ops.TRAILING_ZEROS),
    "math.ctpop": _as_unsigned(partial(ir.apply, ops.ONES)),
    "math.ipowi": _as_signed(_integer_power),
    "math.fpowi": _plain(_float_power),
    "math.isnan": lambda _, x: x != x,
    "math.isinf": lambda _, x: abs(x) == np.inf,
    "math.isfinite": lambda _, x: abs(x) < np.inf,
    "math.isnormal": _is_normal,
    **{f"complex.{name}": _plain(cx.FUNCTIONS[name]) for name in _COMPLEX.split()},
    "complex.add": _plain(operator.add),
    "complex.sub": _plain(operator.sub),
    "complex.mul": _plain(operator.mul),
    "complex.div": _plain(cx.divide),
    "complex.neg": _plain(operator.neg),
    "complex.powi": _plain(_float_power),
    "complex.eq": _plain(operator.eq),
    "complex.neq": _plain(operator.ne),
    "complex.create": _plain(cx.make),
    "complex.re": lambda _, z: cx.parts(z)[0],
    "complex.im": lambda _, z: cx.parts(z)[1],
    "complex.bitcast": _bitcast,
}
