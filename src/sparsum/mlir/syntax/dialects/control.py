"""`func`, `scf`, `cf` and `affine`: the syntax and the checks that xDSL lacks."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects import builtin, cf, func, scf
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, IndexType, UnitAttr, i1
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import (
    IRDLOperation,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure, SymbolTable

from sparsum.mlir.syntax.declare import (
    INDEX,
    checks,
    declare,
    is_integer,
    override,
    require_region,
    require_types,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.pieces import (
    read_arguments,
    read_arrow,
    read_assignments,
    read_operands,
    resolve_assignments,
    write,
    write_assignments,
)
from sparsum.mlir.syntax.elements import DenseElements


@override
class FuncOp(func.FuncOp):
    """xDSL drops the attributes of a declaration's arguments and results."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        visibility, name = parser.parse_optional_visibility_keyword(), parser.parse_symbol_name()
        arguments: list[Parser.Argument] = []

        def read(may_be_named: bool = False) -> tuple[Attribute, DictionaryAttr]:
            if may_be_named and (argument := parser.parse_optional_argument()):
                arguments.append(argument)
                type = argument.type
            else:
                type = parser.parse_type()
            notes = DictionaryAttr(parser.parse_optional_attr_dict())
            parser.parse_optional_location()
            return type, notes

        inputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: read(True))
        outputs: list[tuple[Attribute, DictionaryAttr]] | None = []
        if parser.parse_optional_punctuation("->"):
            outputs = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, read)
        if outputs is None:
            outputs = [(parser.parse_type(), DictionaryAttr({}))]
        require(len(arguments) in (0, len(inputs)), "all arguments have names, or none has")
        attributes = parser.parse_optional_attr_dict_with_keyword()
        body = parser.parse_optional_region(arguments or None)
        require(body is None or body.blocks, "its body cannot be empty")
        types = [type for type, _ in inputs], [type for type, _ in outputs]
        op = cls(name.data, types, body or Region(), visibility)
        for key, pairs in (("arg_attrs", inputs), ("res_attrs", outputs)):
            if any(notes.data for _, notes in pairs):
                op.properties[key] = ArrayAttr(notes for _, notes in pairs)
        op.attributes.update(attributes.data if attributes else {})
        return op

    def print(self, printer: Printer) -> None:
        if self.body.blocks:
            super().print(printer)
            return
        printer.print_string(f" {self.sym_visibility.data} " if self.sym_visibility else " ")
        printer.print_symbol_name(self.sym_name)
        _write_signature(printer, self.function_type.inputs.data, self.arg_attrs)
        if outputs := self.function_type.outputs.data:
            printer.print_string(" -> ")
            if len(outputs) == 1 and not self.res_attrs and outputs[0].name != "fun":
                write(printer, outputs)
            else:
                _write_signature(printer, outputs, self.res_attrs)
        printer.print_op_attributes(self.attributes, print_keyword=True)


def _write_signature(printer: Printer, types: Sequence[Attribute], notes: Any) -> None:
    def one(number: int) -> None:
        printer.print_attribute(types[number])
        printer.print_op_attributes(notes.data[number].data if notes else {})

    with printer.in_parens():
        printer.print_list(range(len(types)), one)


@checks("func.func")
def _function(op: Any) -> None:
    is_public = op.sym_visibility is None or op.sym_visibility.data == "public"
    require(op.body.blocks or not is_public, "a function without a body must be private")


@declare(
    "func.constant",
    "attr-dict qualified($value) `:` type($result)",
    traits=[Pure()],
    value=prop_def(builtin.SymbolRefAttr),
    result=result_def(builtin.FunctionType),
)
def _function_constant(op: Any) -> None:
    function = SymbolTable.lookup_symbol(op, op.value)
    is_right = isinstance(function, func.FuncOp) and function.function_type == op.result.type
    require(is_right, f"there is no function {op.value} of type {op.result.type}")


class _IndirectCall(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at, operands = parser.pos, [parser.parse_unresolved_operand(), *read_operands(parser)]
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        values = parser.resolve_operands(operands, [type, *type.inputs], at)
        return cls.create(operands=values, result_types=type.outputs.data, attributes=attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.operands[0], "(", self.operands[1:], ")")
        printer.print_op_attributes(self.attributes)
        write(printer, " : ", self.operand_types[0])


@declare(
    "func.call_indirect",
    extends=_IndirectCall,
    callee=operand_def(builtin.FunctionType),
    arguments=var_operand_def(),
    res=var_result_def(),
)
def _indirect_call(op: Any) -> None:
    require_types(op.arguments.types, op.callee.type.inputs, "the arguments")
    require_types(op.result_types, op.callee.type.outputs, "the results")


def _ended(region: Region, terminator: type[Operation] = scf.YieldOp) -> Region:
    """Adds the terminator that the text may leave out."""
    if not region.blocks:
        region.add_block(Block())
    block = region.blocks[-1]
    if not block.last_op or not block.last_op.has_trait(IsTerminator, value_if_unregistered=False):
        block.add_op(terminator.create())
    return region


def _write_body(printer: Printer, op: Operation, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, False, False, print_block_terminators=bool(op.results))


@override
class ForOp(scf.ForOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_unsigned = parser.parse_optional_keyword("unsigned")
        index, bounds = parser.parse_argument(expect_type=False), []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append(parser.parse_unresolved_operand())
        pairs = read_assignments(parser) if parser.parse_optional_keyword("iter_args") else []
        types = read_arrow(parser)
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        arguments, initial = resolve_assignments(parser, pairs, types)
        return cls.create(
            operands=[*(parser.resolve_operand(bound, type) for bound in bounds), *initial],
            result_types=types,
            regions=[_ended(parser.parse_region([index.resolve(type), *arguments]))],
            properties={"unsignedCmp": UnitAttr()} if is_unsigned else {},
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        index, *carried = self.body.block.args
        write(printer, " unsigned " if "unsignedCmp" in self.properties else " ", index)
        write(printer, " = ", self.lb, " to ", self.ub, " step ", self.step)
        if carried:
            printer.print_string(" iter_args")
            write_assignments(printer, carried, self.iter_args)
            write(printer, " -> (", self.result_types, ")")
        if index.type != INDEX:
            write(printer, " : ", index.type)
        _write_body(printer, self, self.body)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        counter, results = self.lb.type, self.result_types
        require(is_integer(counter), f"it cannot count in {counter}")
        require_types(self.operand_types, [counter] * 3 + [*results], "the operands")
        require_region(self.body, "the body", [counter, *results], "scf.yield", results)


@override
class IfOp(scf.IfOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, types = parser.parse_operand(i1), read_arrow(parser)
        then = _ended(parser.parse_region())
        other = _ended(parser.parse_region()) if parser.parse_optional_keyword("else") else Region()
        return cls(condition, types, then, other, parser.parse_optional_attr_dict())


@checks("scf.if")
def _if(op: Any) -> None:
    require(op.false_region.blocks or not op.results, "with results, it needs an else")
    for region in op.regions:
        if region.blocks:
            require_region(region, "a branch", [], "scf.yield", op.result_types)


@checks("scf.index_switch")
def _switch(op: Any) -> None:
    for region in op.regions:
        require_region(region, "a case", [], "scf.yield", op.result_types)


@checks("scf.execute_region")
def _execute(op: Any) -> None:
    require(op.regions[0].blocks, "its region cannot be empty")
    for block in op.regions[0].blocks:
        if block.last_op.name == "scf.yield":
            require_types(block.last_op.operand_types, op.result_types, "what it yields")


@override
class WhileOp(scf.WhileOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        pairs = [] if parser._current_token.text == ":" else read_assignments(parser)
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        arguments, initial = resolve_assignments(parser, pairs, type.inputs.data)
        before = parser.parse_region(arguments)
        parser.parse_keyword("do")
        op = cls(initial, type.outputs.data, before, parser.parse_region())
        if attributes := parser.parse_optional_attr_dict_with_keyword():
            op.attributes.update(attributes.data)
        return op

    def verify_(self) -> None:
        carried, results = self.operand_types, self.result_types
        require_region(self.before_region, "the test", carried, "scf.condition", [i1, *results])
        require_region(self.after_region, "the body", results, "scf.yield", carried)


@override
class ParallelOp(scf.ParallelOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        indices, bounds = read_arguments(parser), []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append([parser.resolve_operand(b, INDEX) for b in read_operands(parser)])
        initial = read_operands(parser) if parser.parse_optional_keyword("init") else []
        values = parser.resolve_operands(initial, read_arrow(parser), parser.pos)
        body = parser.parse_region([index.resolve(INDEX) for index in indices])
        op = cls(bounds[0], bounds[1], bounds[2], _ended(body, scf.ReduceOp), values)
        op.attributes.update(parser.parse_optional_attr_dict())
        return op

    def print(self, printer: Printer) -> None:
        write(printer, " (", self.body.block.args, ") = (", self.lowerBound, ") to (")
        write(printer, self.upperBound, ") step (", self.step, ")")
        if self.initVals:
            write(printer, " init (", self.initVals, ") -> (", self.result_types, ")")
        _write_body(printer, self, self.body)
        printer.print_op_attributes(self.attributes)


@override
class SwitchOp(cf.SwitchOp):
    @classmethod
    def create(cls, **parts: Any) -> Self:
        """In the generic form, the cases have to become xDSL's kind of constant."""
        op = super().create(**parts)
        if isinstance(cases := op.properties.get("case_values"), DenseElements):
            make: Any = builtin.DenseIntOrFPElementsAttr.from_list
            op.properties["case_values"] = make(cases.type, cases.get_values())
        return op


@checks("cf.br")
def _branch(op: Any) -> None:
    require_types(op.operand_types, op.successors[0].arg_types, "the values for the block")


@checks("cf.cond_br")
def _conditional_branch(op: Any) -> None:
    for values, block in zip((op.then_arguments, op.else_arguments), op.successors, strict=True):
        require_types(values.types, block.arg_types, "the values for the block")


class _AffineUse(IRDLOperation):
    """`#map(%dimensions)[%symbols]`"""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        map: Attribute = parser.parse_attribute()
        dimensions = read_operands(parser)
        require(isinstance(map, AffineMapAttr), "expected an affine map")
        require(len(dimensions) == map.data.num_dims, "each dimension needs a value")  # type: ignore[attr-defined]
        symbols = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        return cls.create(
            operands=[parser.resolve_operand(v, INDEX) for v in dimensions + (symbols or [])],
            result_types=[INDEX],
            properties={"map": map},
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self: Any, printer: Printer) -> None:
        count = self.map.data.num_dims
        write(printer, " ", self.map, "(", self.operands[:count], ")")
        if self.map.data.num_symbols:
            write(printer, "[", self.operands[count:], "]")
        printer.print_op_attributes(self.attributes)

    def verify_(self: Any) -> None:
        map = self.map.data
        require(len(self.operands) == map.num_dims + map.num_symbols, "each symbol needs a value")
        require(map.results, "the map needs a result")
        require(self.name != "affine.apply" or len(map.results) == 1, "the map has one result")


for _name in ("apply", "min", "max"):
    declare(
        f"affine.{_name}",
        extends=_AffineUse,
        traits=[Pure()],
        mapOperands=var_operand_def(IndexType),
        map=prop_def(builtin.AffineMapAttr),
        result=result_def(IndexType),
    )
