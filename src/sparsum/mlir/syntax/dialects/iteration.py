"""`sparse_tensor`: loops over entries, and over the levels of one tensor or several.

A body's arguments are the carried values, then the coordinates that `crdUsedLvls` has a bit for,
then the iterators. `foreach` instead has the coordinates, the value, and the carried values.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, IntAttr, IntegerAttr, i64
from xdsl.ir import Attribute, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_attr_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure, SingleBlockImplicitTerminator

from sparsum.mlir.syntax.affine import is_permutation
from sparsum.mlir.syntax.declare import (
    ATTRIBUTES,
    INDEX,
    TENSOR,
    Derived,
    declare,
    instance,
    require_region,
    require_types,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects import operation
from sparsum.mlir.syntax.dialects.pieces import (
    read_arrow,
    read_assignments,
    read_operands,
    resolve_assignments,
    write,
    write_arrow,
    write_assignments,
)
from sparsum.mlir.syntax.dialects.semiring import YIELD
from sparsum.mlir.syntax.dialects.sparse_tensor import NUMBER, SPARSE, encoding
from sparsum.mlir.syntax.encoding import encoding_of
from sparsum.mlir.syntax.encoding_text import EncodingAttr


def _read_levels(parser: AttrParser) -> range:
    """`lvls = 1`, or `lvls = 0 to 2`."""
    parser.parse_keyword("lvls")
    parser.parse_punctuation("=")
    low = parser.parse_integer(False, False)
    high = parser.parse_integer(False, False) if parser.parse_optional_keyword("to") else low + 1
    require(low < high < 2**63, f"there are no levels from {low} up to {high}")
    return range(low, high)


def _levels_text(levels: range) -> str:
    first = f"lvls = {levels.start}"
    return f"{first} to {levels.stop}" if len(levels) > 1 else first


class _OverLevels(ParametrizedAttribute, TypeAttribute):
    @property
    def levels(self: Any) -> range:
        return range(self.low.data, self.high.data)

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            own = EncodingAttr(EncodingAttr.parse_parameter(parser))
            parser.parse_punctuation(",")
            levels = _read_levels(parser)
        return own, IntAttr(levels.start), IntAttr(levels.stop)

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<", self.parameters[0], f", {_levels_text(self.levels)}>")


@irdl_attr_definition
class IteratorType(_OverLevels):
    name = "sparse_tensor.iterator"
    encoding: EncodingAttr
    low: IntAttr
    high: IntAttr


@irdl_attr_definition
class IterSpaceType(_OverLevels):
    name = "sparse_tensor.iter_space"
    encoding: EncodingAttr
    low: IntAttr
    high: IntAttr


ATTRIBUTES += [IteratorType, IterSpaceType]
_ITERATOR = instance("an iterator", IteratorType)
_SPACE = instance("an iteration space", IterSpaceType)
_ENDED = [SingleBlockImplicitTerminator(operation(YIELD))]


@declare(
    "sparse_tensor.foreach",
    "`in` $tensor (`init` `(` $initArgs^ `)`)? attr-dict `:` type($tensor) "
    "(`,` type($initArgs)^)? (`->` type($res)^)? `do` $region",
    traits=_ENDED,
    options=[ParsePropInAttrDict()],
    tensor=operand_def(TENSOR),
    initArgs=var_operand_def(),
    res=var_result_def(),
    region=region_def(),
    order=opt_prop_def(builtin.AffineMapAttr),
)
def _foreach(op: Any) -> None:
    type, own = op.tensor.type, encoding_of(op.tensor.type)
    if op.order is not None:
        levels = len(own.levels) if own else type.get_num_dims()
        is_right = is_permutation(op.order.data) and op.order.data.num_dims == levels
        require(is_right, "order must permute the levels")
    require_types(op.result_types, op.initArgs.types, "the results")
    arguments = [*[INDEX] * type.get_num_dims(), type.element_type, *op.result_types]
    require_region(op.region, "the body", arguments, YIELD, op.result_types)


class _ExtractSpace(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at, operands = parser.pos, [parser.parse_unresolved_operand()]
        if parser.parse_optional_keyword("at"):
            operands.append(parser.parse_unresolved_operand())
        levels, attributes = _read_levels(parser), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=parser.resolve_operands(operands, types, at),
            result_types=read_arrow(parser),
            properties={
                "loLvl": IntegerAttr(levels.start, INDEX),
                "hiLvl": IntegerAttr(levels.stop, INDEX),
            },
            attributes=attributes,
        )

    @property
    def levels(self: Any) -> range:
        return range(self.loLvl.value.data, self.hiLvl.value.data)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value, " at ")
        printer.print_string(f" {_levels_text(self.levels)}")
        printer.print_op_attributes(self.attributes)
        write(printer, " : ", self.operand_types, " -> ", self.result_types)


@declare(
    "sparse_tensor.extract_iteration_space",
    extends=_ExtractSpace,
    traits=[Pure()],
    tensor=operand_def(SPARSE),
    parentIter=opt_operand_def(_ITERATOR),
    extractedSpace=result_def(_SPACE),
    loLvl=prop_def(NUMBER),
    hiLvl=prop_def(NUMBER),
)
def _extract_space(op: Any) -> None:
    own, levels, parent = encoding(op.tensor.type), op.levels, op.parentIter
    require(levels.stop <= len(own.levels), f"the tensor has only {len(own.levels)} levels")
    require((parent is None) == (levels.start == 0), "each level but the first needs a parent")
    if parent is not None:
        require(encoding(parent.type) == own, "the parent iterates over another encoding")
        require(parent.type.levels.stop == levels.start, "the parent must be just above the levels")
    space = op.extractedSpace.type
    require((encoding(space), space.levels) == (own, levels), "the result is not of these levels")


@declare(
    "sparse_tensor.extract_value",
    "$tensor `at` $iterator attr-dict `:` type($tensor) `,` type($iterator)",
    traits=[Pure()],
    tensor=operand_def(SPARSE.named("T")),
    iterator=operand_def(_ITERATOR),
    result=result_def(Derived("T", scalar_of)),
)
def _extract_value(op: Any) -> None:
    own, iterator = encoding(op.tensor.type), op.iterator.type
    require(encoding(iterator) == own, "the iterator is over another encoding")
    require(iterator.levels.stop == len(own.levels), "only the last level has values")


def _read_some(parser: Parser, delimiter: Any) -> tuple[int, list[Any]]:
    """A list of arguments in which `_` skips one: a bit for each that is there, and those."""

    def one() -> Any:
        is_skipped = parser.parse_optional_keyword("_")
        return None if is_skipped else parser.parse_argument(expect_type=False)

    items = parser.parse_comma_separated_list(delimiter, one)
    require(len(items) < 64, "the list is too long")
    return sum(1 << n for n, item in enumerate(items) if item), [item for item in items if item]


def _some(bits: int, count: int, arguments: Sequence[SSAValue]) -> list[SSAValue | str]:
    rest = iter(arguments)
    return [next(rest) if bits >> number & 1 else "_" for number in range(count)]


def _iterators(spaces: Sequence[Any], bits: int) -> list[Attribute]:
    for space in spaces:
        _SPACE.verify(space, None)  # type: ignore[arg-type]
    require(0 <= bits < 1 << len(spaces), f"there are only {len(spaces)} spaces")
    return [IteratorType(*space.parameters) for n, space in enumerate(spaces) if bits >> n & 1]


class _Loop(IRDLOperation):
    """What `iterate` and `coiterate` share."""

    @classmethod
    def read_head(
        cls, parser: Parser, spaces: Sequence[Any], read_types: Callable[[], Sequence[Attribute]]
    ) -> tuple[dict[str, Any], list[Parser.Argument]]:
        """From `at(...)` to the results: the operation's parts, and the common arguments."""
        has_coordinates = parser.parse_optional_keyword("at")
        bits, names = _read_some(parser, parser.Delimiter.PAREN) if has_coordinates else (0, [])
        pairs = read_assignments(parser) if parser.parse_optional_keyword("iter_args") else []
        parser.parse_punctuation(":")
        values = parser.resolve_operands(spaces, read_types(), parser.pos)
        results = read_arrow(parser)
        carried, initial = resolve_assignments(parser, pairs, results)
        parts = {
            "operands": [values, initial],
            "result_types": [results],
            "properties": {"crdUsedLvls": IntegerAttr(bits, i64)},
        }
        return parts, [*carried, *(name.resolve(INDEX) for name in names)]

    def write_head(self: Any, printer: Printer, arguments: Sequence[SSAValue]) -> None:
        carried, bits = len(self.results), self.crdUsedLvls.value.data
        if bits:
            levels = len(self.operand_types[0].levels)
            write(printer, " at(", _some(bits, levels, arguments[carried:]), ")")
        if carried:
            printer.print_string(" iter_args")
            write_assignments(printer, arguments[:carried], self.initArgs)

    def require_body(self: Any, region: Region, title: str, iterators: list[Attribute]) -> None:
        bits, levels = self.crdUsedLvls.value.data, len(self.operand_types[0].levels)
        require(bits >= 0 and bits.bit_length() <= levels, f"there are only {levels} coordinates")
        require_types(self.result_types, self.initArgs.types, "the results")
        arguments = [*self.result_types, *[INDEX] * bits.bit_count(), *iterators]
        require_region(region, title, arguments, YIELD, self.result_types)


class _Iterate(_Loop):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        iterator = parser.parse_argument(expect_type=False)
        parser.parse_keyword("in")
        space = parser.parse_unresolved_operand()
        parts, arguments = cls.read_head(parser, [space], lambda: [parser.parse_type()])
        (type,) = _iterators([parts["operands"][0][0].type], 1)
        body = parser.parse_region([*arguments, iterator.resolve(type)])
        return cls.build(**parts, regions=[body], attributes=parser.parse_optional_attr_dict())

    def print(self: Any, printer: Printer) -> None:
        arguments = self.region.block.args
        write(printer, " ", arguments[-1], " in ", self.iterSpace)
        self.write_head(printer, arguments)
        write(printer, " : ", self.iterSpace.type)
        write_arrow(printer, self.result_types)
        printer.print_string(" ")
        printer.print_region(self.region, False, False, bool(self.results))
        printer.print_op_attributes(self.attributes)


@declare(
    "sparse_tensor.iterate",
    extends=_Iterate,
    traits=_ENDED,
    iterSpace=operand_def(_SPACE),
    initArgs=var_operand_def(),
    res=var_result_def(),
    region=region_def(),
    crdUsedLvls=prop_def(IntegerAttr),
)
def _iterate(op: Any) -> None:
    op.require_body(op.region, "the body", _iterators([op.iterSpace.type], 1))


class _CoIterate(_Loop):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parts, arguments = cls.read_head(
            parser,
            read_operands(parser),
            lambda: parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type),
        )
        cases, regions = [], []
        while parser.parse_optional_keyword("case"):
            bits, names = _read_some(parser, parser.Delimiter.NONE)
            types = _iterators([space.type for space in parts["operands"][0]], bits)
            iterators = [name.resolve(type) for name, type in zip(names, types, strict=True)]
            cases.append(IntegerAttr(bits, i64))
            regions.append(parser.parse_region([*arguments, *iterators]))
        parts["properties"]["cases"] = ArrayAttr(cases)
        return cls.build(**parts, regions=[regions], attributes=parser.parse_optional_attr_dict())

    def print(self: Any, printer: Printer) -> None:
        shared = len(self.results) + self.crdUsedLvls.value.data.bit_count()
        first = self.regions[0].block.args[:shared]
        write(printer, " (", self.iterSpaces, ")")
        self.write_head(printer, first)
        write(printer, " : (", self.iterSpaces.types, ")")
        write_arrow(printer, self.result_types)
        for case, region in zip(self.cases, self.regions, strict=True):
            arguments = region.block.args
            for own, named in zip(arguments, first, strict=False):  # All cases use one name.
                printer._ssa_values[own] = printer._ssa_values[named]
            iterators = _some(case.value.data, len(self.iterSpaces), arguments[shared:])
            write(printer, "\ncase ", iterators, " ")
            printer.print_region(region, False, False, bool(self.results))
        printer.print_op_attributes(self.attributes)


@declare(
    "sparse_tensor.coiterate",
    extends=_CoIterate,
    traits=_ENDED,
    options=[AttrSizedOperandSegments(as_property=True)],
    iterSpaces=var_operand_def(_SPACE),
    initArgs=var_operand_def(),
    res=var_result_def(),
    caseRegions=var_region_def(),
    crdUsedLvls=prop_def(IntegerAttr),
    cases=prop_def(ArrayAttr[IntegerAttr]),
)
def _coiterate(op: Any) -> None:
    cases, spaces = [case.value.data for case in op.cases], op.iterSpaces.types
    require(spaces and cases and len(cases) == len(op.regions), "it needs spaces, and cases")
    require(len({len(space.levels) for space in spaces}) == 1, "the spaces differ in depth")
    require(len(set(cases)) == len(cases), "a case is given twice")
    for number, (case, region) in enumerate(zip(cases, op.regions, strict=True)):
        op.require_body(region, f"case {number}", _iterators(spaces, case))
