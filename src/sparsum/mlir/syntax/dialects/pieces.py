"""Pieces of syntax that several operations share."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Attribute, Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

Assignments = list[tuple[Parser.UnresolvedArgument, UnresolvedOperand]]


def write(printer: Printer, *parts: str | SSAValue | Attribute | Iterable[object]) -> None:
    """Prints text, values and attributes in turn. A sequence gets commas."""
    for part in parts:
        if isinstance(part, str):
            printer.print_string(part)
        elif isinstance(part, SSAValue):
            printer.print_ssa_value(part)
        elif isinstance(part, Attribute):
            printer.print_attribute(part)
        else:
            printer.print_list(part, lambda item: write(printer, item))  # type: ignore[arg-type]


def read_plain_form(
    parser: Parser,
) -> tuple[list[UnresolvedOperand], dict[str, Attribute], list[TypeAttribute]]:
    """`%a, %b {attributes} : type, type`"""
    bare = parser.Delimiter.NONE
    operands = parser.parse_comma_separated_list(bare, parser.parse_unresolved_operand)
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return operands, attributes, parser.parse_comma_separated_list(bare, parser.parse_type)


def write_plain_form(printer: Printer, op: Operation, types: Sequence[Attribute]) -> None:
    write(printer, " ", op.operands)
    printer.print_op_attributes(op.attributes | op.properties)
    write(printer, " : ", types)


def read_operands(parser: Parser) -> list[UnresolvedOperand]:
    """`(%a, %b)`"""
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, parser.parse_unresolved_operand
    )


def read_arguments(parser: Parser) -> list[Parser.UnresolvedArgument]:
    """`(%i, %j)`, which it defines."""
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False)
    )


def read_assignments(parser: Parser) -> Assignments:
    """`(%argument = %operand, ...)`"""

    def one() -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        return argument, parser.parse_unresolved_operand()

    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, one)


def resolve_assignments(
    parser: Parser, pairs: Assignments, types: Sequence[Attribute]
) -> tuple[list[Parser.Argument], Sequence[SSAValue]]:
    operands = parser.resolve_operands([operand for _, operand in pairs], types, parser.pos)
    return [pair[0].resolve(type) for pair, type in zip(pairs, types, strict=True)], operands


def write_assignments(
    printer: Printer, arguments: Iterable[SSAValue], operands: Iterable[SSAValue]
) -> None:
    with printer.in_parens():
        pairs = zip(arguments, operands, strict=True)
        printer.print_list(pairs, lambda pair: write(printer, pair[0], " = ", pair[1]))


def read_arrow(parser: Parser) -> Sequence[Attribute]:
    """`-> type`, `-> (types)`, or nothing."""
    if not parser.parse_optional_punctuation("->"):
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else types


def write_arrow(printer: Printer, types: Sequence[Attribute]) -> None:
    if len(types) == 1:
        write(printer, " -> ", types)
    elif types:
        write(printer, " -> (", types, ")")
