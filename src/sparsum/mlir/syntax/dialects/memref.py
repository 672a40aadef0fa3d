"""`memref`: the operations and the syntax that xDSL lacks."""

from typing import Any, Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure, SymbolOpInterface, SymbolTable

from sparsum.mlir.syntax import literals
from sparsum.mlir.syntax.affine import is_permutation, map_text
from sparsum.mlir.syntax.declare import (
    ANY_MEMREF,
    CAST,
    INDEX,
    MEMREF,
    checks,
    declare,
    require_extents,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.pieces import write
from sparsum.mlir.syntax.dialects.reshapes import RESHAPE, require_same_elements

_PURE = [Pure()]

for _name in ("memref.cast", "memref.memory_space_cast"):
    declare(
        _name, CAST, traits=_PURE, source=operand_def(ANY_MEMREF), result=result_def(ANY_MEMREF)
    )
declare(
    "memref.copy",
    "$source `,` $target attr-dict `:` type($source) `to` type($target)",
    source=operand_def(ANY_MEMREF),
    target=operand_def(ANY_MEMREF),
)
declare(
    "memref.rank",
    "$source attr-dict `:` type($source)",
    traits=_PURE,
    source=operand_def(ANY_MEMREF),
    result=result_def(INDEX),
)
declare(
    "memref.extract_aligned_pointer_as_index",
    "$source `:` type($source) `->` type($result) attr-dict",
    traits=_PURE,
    source=operand_def(ANY_MEMREF),
    result=result_def(INDEX),
)
declare(
    "memref.reshape",
    RESHAPE,
    traits=_PURE,
    source=operand_def(ANY_MEMREF),
    shape=operand_def(MEMREF),
    result=result_def(ANY_MEMREF),
)


@declare(
    "memref.realloc",
    "$source (`(` $size^ `)`)? attr-dict `:` type($source) `to` type($result)",
    options=[ParsePropInAttrDict()],
    source=operand_def(MEMREF),
    size=opt_operand_def(INDEX),
    result=result_def(MEMREF),
    alignment=opt_prop_def(builtin.IntegerAttr),
)
def _realloc(op: Any) -> None:
    require_same_elements(op)
    require(op.source.type.get_num_dims() == op.result.type.get_num_dims() == 1, "the rank is 1")
    require_extents(op.result.type, op.operands[1:])


checks("memref.reinterpret_cast")(require_same_elements)


@checks("memref.alloc", "memref.alloca")
def _allocation(op: Any) -> None:
    require_extents(op.memref.type, op.dynamic_sizes)


class _Transpose(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source, map = parser.parse_unresolved_operand(), parser.parse_affine_map()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        operand = parser.resolve_operand(source, parser.parse_type())
        parser.parse_keyword("to")
        return cls.create(
            operands=[operand],
            result_types=[parser.parse_type()],
            properties={"permutation": builtin.AffineMapAttr(map)},
            attributes=attributes,
        )

    def print(self: Any, printer: Printer) -> None:
        write(printer, " ", self.source, " ", map_text(self.permutation.data))
        printer.print_op_attributes(self.attributes)
        write(printer, " : ", self.source.type, " to ", self.result.type)


@declare(
    "memref.transpose",
    extends=_Transpose,
    traits=_PURE,
    source=operand_def(MEMREF),
    result=result_def(MEMREF),
    permutation=prop_def(builtin.AffineMapAttr),
)
def _transpose(op: Any) -> None:
    require_same_elements(op)
    map, shape = op.permutation.data, op.source.type.get_shape()
    require(is_permutation(map) and map.num_dims == len(shape), "the map must permute the axes")
    require(map.eval(shape, []) == op.result.type.get_shape(), "the result has the wrong shape")


class _Global(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if visibility := parser.parse_optional_str_literal():
            properties["sym_visibility"] = StringAttr(visibility)
        if parser.parse_optional_keyword("constant"):
            properties["constant"] = UnitAttr()
        properties["sym_name"] = parser.parse_symbol_name()
        parser.parse_punctuation(":")
        type = properties["type"] = parser.parse_type()
        if not isinstance(type, MemRefType):
            parser.raise_error("a global is a memref")
        if parser.parse_optional_punctuation("="):
            is_dense = parser.parse_keyword_in(("dense", "uninitialized")) == "dense"
            tensor = TensorType(type.element_type, type.shape)
            value = literals.read_dense(parser, tensor) if is_dense else UnitAttr()
            properties["initial_value"] = value
        attributes = parser.parse_optional_attr_dict()
        if "alignment" in attributes:
            properties["alignment"] = attributes.pop("alignment")
        return cls.create(properties=properties, attributes=attributes)

    def print(self: Any, printer: Printer) -> None:
        if self.sym_visibility:
            write(printer, " ", self.sym_visibility)
        printer.print_string(" constant " if self.constant else " ")
        printer.print_symbol_name(self.sym_name)
        write(printer, " : ", self.type)
        if isinstance(self.initial_value, UnitAttr):
            printer.print_string(" = uninitialized")
        elif self.initial_value is not None:
            printer.print_string(" = ")
            self.initial_value.print_without_type(printer)
        aligned = {"alignment": self.alignment} if self.alignment else {}
        printer.print_op_attributes(self.attributes | aligned)


@declare(
    "memref.global",
    extends=_Global,
    traits=[SymbolOpInterface()],
    sym_name=prop_def(StringAttr),
    sym_visibility=opt_prop_def(StringAttr),
    type=prop_def(MEMREF),
    initial_value=opt_prop_def(),
    constant=opt_prop_def(UnitAttr),
    alignment=opt_prop_def(builtin.IntegerAttr),
)
def _global(op: Any) -> None:
    require_extents(op.type, [])
    if not isinstance(op.initial_value, UnitAttr | None):
        tensor = TensorType(op.type.element_type, op.type.shape)
        require(op.initial_value.get_type() == tensor, f"the initial value must be a {tensor}")


@checks("memref.get_global")
def _get_global(op: Any) -> None:
    found: Any = SymbolTable.lookup_symbol(op, op.name_)
    require(found and found.name == "memref.global", f"there is no global {op.name_}")
    require(found.type == op.memref.type, f"{op.name_} is a {found.type}")
