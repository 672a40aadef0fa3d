"""`arith`, `math` and `complex`, where xDSL lacks an operation, or its form on vectors."""

from collections.abc import Callable, Sequence
from operator import eq, gt, lt
from typing import Any, Self

from xdsl.dialects import arith, builtin
from xdsl.dialects.builtin import AnyFloat, ComplexType, IntegerAttr, IntegerType, i1
from xdsl.ir import Attribute, TypedAttribute
from xdsl.irdl import (
    IRDLOperation,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, Pure

from sparsum.mlir.syntax.declare import (
    ANY,
    INDEX,
    Derived,
    Kind,
    checks,
    declare,
    instance,
    is_integer,
    like,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.pieces import read_plain_form, write_plain_form
from sparsum.mlir.syntax.packing import width_of


def _elementwise(description: str, test: Callable[[Attribute], object]) -> Kind:
    return Kind(description, lambda t: like(t, scalar_of(t)) == t and test(scalar_of(t)))


def _is_signless(type: Attribute) -> bool:
    return type == INDEX or (isinstance(type, IntegerType) and type == IntegerType(type.bitwidth))


_FLOATS = _elementwise("floats", lambda type: isinstance(type, AnyFloat))
_INTEGERS = _elementwise("signless integers or indices", _is_signless)
_SIZED = _elementwise("signless integers", lambda type: _is_signless(type) and type != INDEX)
_BITS = _elementwise("integers or floats", lambda type: isinstance(type, IntegerType | AnyFloat))
_FLOAT, _INTEGER = _FLOATS.named("T"), _INTEGERS.named("T")
_TRUTH = Derived("T", lambda type: like(type, i1))
_COMPLEX = instance("a complex number", ComplexType).named("T")

_FAST = "(`fastmath` `` $fastmath^)?"
_PURE = [Pure()]


def _fastmath() -> Any:
    return prop_def(arith.FastMathFlagsAttr, default_value=arith.FastMathFlagsAttr("none"))


def _simple(name: str, syntax: str, operands: dict[str, Any], result: Any, **others: Any) -> None:
    fields: dict[str, Any] = {operand: operand_def(kind) for operand, kind in operands.items()}
    if "$fastmath" in syntax:
        fields["fastmath"] = _fastmath()
    declare(name, syntax, traits=_PURE, **fields, result=result_def(result), **others)


class _Constant(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, value = parser.parse_optional_attr_dict(), parser.parse_attribute()
        require(isinstance(value, TypedAttribute), f"{value} has no type")
        types = [value.get_type()]  # type: ignore[attr-defined]
        return cls.create(result_types=types, properties={"value": value}, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_attribute(self.properties["value"])


@declare(
    "arith.constant",
    extends=_Constant,
    traits=[Pure(), ConstantLike()],
    value=prop_def(instance("a number or elements", TypedAttribute)),
    result=result_def(),
)
def _constant(op: Any) -> None:
    type = op.value.get_type()
    require(type == op.result.type, f"its value is a {type}, not a {op.result.type}")
    require(_is_signless(type) or not is_integer(type), f"{type} is not signless")
    if isinstance(op.value, IntegerAttr) and type == INDEX:
        require(-(2**63) <= op.value.value.data < 2**63, "an index must fit in 64 bits")


class _Comparison(IRDLOperation):
    @classmethod
    def predicates(cls) -> Sequence[str]:
        is_float = cls.name == "arith.cmpf"
        return arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at, word = parser.pos, parser.parse_identifier_or_str_literal()
        if word not in cls.predicates():
            parser.raise_error(f"a predicate is one of {', '.join(cls.predicates())}", at)
        properties: dict[str, Attribute] = {
            "predicate": IntegerAttr(cls.predicates().index(word), 64)
        }
        operands = []
        for _ in range(2):
            parser.parse_punctuation(",")
            operands.append(parser.parse_unresolved_operand())
        if parser.parse_optional_keyword("fastmath"):
            flags = arith.FastMathFlagsAttr
            properties["fastmath"] = flags(flags.parse_parameter(parser))
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.create(
            operands=[parser.resolve_operand(operand, type) for operand in operands],
            result_types=[like(type, i1)],
            properties=properties,
            attributes=attributes,
        )

    def print(self: Any, printer: Printer) -> None:
        printer.print_string(f" {self.predicates()[self.predicate.value.data]}, ")
        printer.print_list(self.operands, printer.print_ssa_value)
        if (flags := self.properties.get("fastmath")) and flags.data:
            printer.print_string(" fastmath")
            flags.print_parameter(printer)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.lhs.type)

    def verify_(self: Any) -> None:
        require(0 <= self.predicate.value.data < len(self.predicates()), "unknown predicate")


for _name, _kind, _flags in (("cmpi", _INTEGER, {}), ("cmpf", _FLOAT, {"fastmath": _fastmath()})):
    declare(
        f"arith.{_name}",
        extends=_Comparison,
        traits=_PURE,
        lhs=operand_def(_kind),
        rhs=operand_def(_kind),
        result=result_def(_TRUTH),
        predicate=prop_def(IntegerAttr),
        **_flags,
    )


class _Select(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at = parser.pos
        operands, attributes, (*condition, type) = read_plain_form(parser)
        values = parser.resolve_operands(operands, [*(condition or [i1]), type, type], at)
        return cls.create(operands=values, result_types=[type], attributes=attributes)

    def print(self, printer: Printer) -> None:
        condition, type, _ = self.operand_types
        write_plain_form(printer, self, [type] if condition == i1 else [condition, type])


@declare(
    "arith.select",
    extends=_Select,
    traits=_PURE,
    cond=operand_def(),
    lhs=operand_def(ANY.named("T")),
    rhs=operand_def(ANY.named("T")),
    result=result_def(ANY.named("T")),
)
def _select(op: Any) -> None:
    require(op.cond.type in (i1, like(op.result.type, i1)), f"{op.cond.type} cannot choose here")


_BINARY = "$lhs `,` $rhs {} attr-dict `:` type($result)"
_simple("arith.remf", _BINARY.format(_FAST), {"lhs": _FLOAT, "rhs": _FLOAT}, _FLOAT)
for _name in ("divui", "divsi", "shrui", "shrsi"):
    _simple(
        f"arith.{_name}",
        _BINARY.format("(`exact` $isExact^)?"),
        {"lhs": _INTEGER, "rhs": _INTEGER},
        _INTEGER,
        isExact=opt_prop_def(builtin.UnitAttr),
    )

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_MODES = [IntegerAttr(number, 32) for number in range(len(ROUNDING_MODES))]
_MODE = Kind("a rounding mode", _MODES.__contains__)


@irdl_custom_directive
class _Rounding(CustomDirective):
    mode: AttributeVariable

    def parse(self, parser: Parser, state: Any) -> None:
        if word := parser.parse_optional_keyword_in(ROUNDING_MODES):
            self.mode.set(state, _MODES[ROUNDING_MODES.index(word)])

    def print(self, printer: Printer, state: Any, op: IRDLOperation) -> None:
        if (mode := self.mode.get(op)) in _MODES:
            printer.print_string(f" {ROUNDING_MODES[_MODES.index(mode)]}")


_OVERFLOW = prop_def(arith.IntegerOverflowAttr, default_value=arith.IntegerOverflowAttr("none"))
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "trunci": ("(`overflow` `` $overflowFlags^)?", {"overflowFlags": _OVERFLOW}),
    "extf": (_FAST, {}),
    "truncf": (
        f"custom<_Rounding>($roundingmode) {_FAST}",
        {"roundingmode": opt_prop_def(_MODE), "custom_directives": (_Rounding,)},
    ),
}

# Each cast's operand and result, and how the operand's width must compare with the result's.
_CASTS: dict[str, tuple[Kind, Kind, Callable[[int, int], bool] | None]] = {
    "extsi": (_SIZED, _SIZED, lt),
    "extui": (_SIZED, _SIZED, lt),
    "trunci": (_SIZED, _SIZED, gt),
    "extf": (_FLOATS, _FLOATS, lt),
    "truncf": (_FLOATS, _FLOATS, gt),
    "sitofp": (_SIZED, _FLOATS, None),
    "uitofp": (_SIZED, _FLOATS, None),
    "fptosi": (_FLOATS, _SIZED, None),
    "fptoui": (_FLOATS, _SIZED, None),
    "index_cast": (_INTEGERS, _INTEGERS, None),
    "index_castui": (_INTEGERS, _INTEGERS, None),
    "bitcast": (_BITS, _BITS, eq),
}
for _name, (_source, _target, _) in _CASTS.items():
    _words, _fields = _FLAGS.get(_name, ("", {}))
    _syntax = f"$input {_words} attr-dict `:` type($input) `to` type($result)"
    _simple(f"arith.{_name}", _syntax, {"input": _source}, _target, **_fields)


@checks(*(f"arith.{name}" for name in _CASTS))
def _cast(op: Any) -> None:
    source, target = scalar_of(op.input.type), scalar_of(op.result.type)
    shapes = [
        (type(t), t.get_shape()) if isinstance(t, builtin.ShapedType) else ()
        for t in (op.input.type, op.result.type)
    ]
    require(shapes[0] == shapes[1], "a cast keeps the shape")
    if relation := _CASTS[op.name.removeprefix("arith.")][2]:
        wanted = {"lt": "wider than", "eq": "as wide as", "gt": "narrower than"}[relation.__name__]
        require(relation(width_of(source), width_of(target)), f"{target} is not {wanted} {source}")
    if "index" in op.name:
        require((source == INDEX) != (target == INDEX), "exactly one side must be an index")


_UNARY = f"$operand {_FAST} attr-dict `:` type($operand)"
_simple("math.erfc", _UNARY, {"operand": _FLOAT}, _FLOAT)
for _name in ("isfinite", "isinf", "isnan", "isnormal"):
    _simple(f"math.{_name}", _UNARY, {"operand": _FLOAT}, _TRUTH)
_simple("math.sincos", _UNARY, {"operand": _FLOAT}, _FLOAT, cos=result_def(_FLOAT))
_simple(
    "math.clampf",
    f"$value `to` ` ` `[` $min `,` $max `]` {_FAST} attr-dict `:` type($result)",
    {"value": _FLOAT, "min": _FLOAT, "max": _FLOAT},
    _FLOAT,
)
_simple(
    "complex.powi",
    _BINARY.format(_FAST) + " `,` type($rhs)",
    {"lhs": _COMPLEX, "rhs": _SIZED},
    _COMPLEX,
)
