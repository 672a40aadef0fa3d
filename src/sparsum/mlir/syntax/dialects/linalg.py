"""The `linalg` operations whose bodies are written out, and what all structured ones share."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, StringAttr, TensorType
from xdsl.dialects.linalg import ops
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation
from xdsl.dialects.linalg.attrs import IteratorType, IteratorTypeAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import AttrSizedOperandSegments, prop_def, result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from sparsum.mlir.syntax.declare import (
    INDEX,
    NUMBERS,
    Check,
    checks,
    declare,
    override,
    require_region,
    require_types,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects import find_operation
from sparsum.mlir.syntax.dialects.pieces import read_arrow, write

Op = TypeVar("Op", bound=LinalgStructuredOperation)


def element_types(values: Sequence[SSAValue]) -> list[Attribute]:
    """The types of the body's arguments. A vector counts as a scalar."""
    return [v.type if isinstance(v.type, builtin.VectorType) else scalar_of(v.type) for v in values]


def rank_of(value: SSAValue) -> int:
    is_shaped = isinstance(value.type, TensorType | builtin.MemRefType)
    return value.type.get_num_dims() if is_shaped else 0  # type: ignore[attr-defined]


def selection(loops: int, chosen: Sequence[int]) -> AffineMap:
    return AffineMap(loops, 0, tuple(map(AffineDimExpr, chosen)))


def read_ins_outs(parser: Parser) -> list[Sequence[SSAValue]]:
    def group(keyword: str) -> Sequence[SSAValue]:
        if not parser.parse_optional_keyword(keyword):
            return []
        with parser.in_parens():
            if parser._current_token.text == ")":
                return []
            at, bare = parser.pos, parser.Delimiter.NONE
            operands = parser.parse_comma_separated_list(bare, parser.parse_unresolved_operand)
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(bare, parser.parse_type)
        return parser.resolve_operands(operands, types, at)

    return [group("ins"), group("outs")]


def write_ins_outs(printer: Printer, op: LinalgStructuredOperation) -> None:
    for keyword, values in (("ins", op.inputs), ("outs", op.outputs)):
        if values:
            write(printer, f" {keyword}(", values, " : ", values.types, ")")


def verify_structured(op: Any) -> None:
    tensors = [type for type in op.outputs.types if isinstance(type, TensorType)]
    require_types(op.result_types, tensors, "the results")
    arguments, yielded = element_types(op.operands), element_types(op.outputs)
    require_region(op.body, "the body", arguments, "linalg.yield", yielded)


class Structured(LinalgStructuredOperation):
    """An operation whose maps follow from its name and its properties."""

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def maps(self) -> Sequence[AffineMap]:
        raise NotImplementedError

    def get_indexing_maps(self) -> ArrayAttr[AffineMapAttr]:
        return ArrayAttr(map(AffineMapAttr, self.maps()))

    def get_iterator_types(self) -> ArrayAttr[IteratorTypeAttr]:
        result = self.maps()[-1]
        kept = result.used_dims()
        reduction, parallel = IteratorTypeAttr.reduction(), IteratorTypeAttr.parallel()
        return ArrayAttr(parallel if loop in kept else reduction for loop in range(result.num_dims))

    @classmethod
    def create(cls, **parts: Any) -> Self:
        """MLIR's generic form counts the operands only of those that need it."""
        count = len(parts["operands"])
        outputs = count // 2 if cls.name == "linalg.reduce" else 1
        sizes = builtin.DenseArrayBase.from_list(builtin.i32, [count - outputs, outputs])
        parts["properties"] = {"operandSegmentSizes": sizes, **parts.get("properties", {})}
        return super().create(**parts)


def assemble(
    kind: type[Op],
    operands: Sequence[Sequence[SSAValue]],
    attributes: dict[str, Attribute],
    body: Region,
    results: Sequence[Attribute] | None = None,
) -> Op:
    """Those of the `attributes` that the operation declares become its properties."""
    known = [name for name in attributes if name in kind.get_irdl_definition().properties]
    if results is None:
        results = [value.type for value in operands[1] if isinstance(value.type, TensorType)]
    return kind.build(
        operands=operands,
        result_types=[results],
        properties={name: attributes.pop(name) for name in known},
        attributes=attributes,
        regions=[body],
    )


def declare_structured(name: str, extends: type[Structured], **fields: Any) -> Check:
    return declare(f"linalg.{name}", extends=extends, **fields)(verify_structured)


@override
class GenericOp(ops.GenericOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at, trait = parser.pos, parser.parse_attribute()
        if not isinstance(trait, builtin.DictionaryAttr):
            parser.raise_error("expected indexing_maps and iterator_types, in braces", at)
        attributes: dict[str, Any] = dict(trait.data)
        operands = read_ins_outs(parser)
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            attributes |= parser.parse_optional_attr_dict()
        for name in ("indexing_maps", "iterator_types"):
            require(isinstance(attributes.get(name), ArrayAttr), f"it needs a list of {name}")
        attributes["iterator_types"] = ArrayAttr(map(_iterator, attributes["iterator_types"]))
        body = parser.parse_region()
        return assemble(cls, operands, attributes, body, read_arrow(parser))


def _iterator(attr: Attribute) -> Attribute:
    if not isinstance(attr, StringAttr):
        return attr
    require(
        attr.data in ("parallel", "reduction"), f"a loop is parallel or a reduction, not {attr}"
    )
    return IteratorTypeAttr(IteratorType(attr.data))


checks("linalg.generic")(verify_structured)


@declare(
    "linalg.index",
    "$dim attr-dict `:` type($result)",
    dim=prop_def(builtin.IntegerAttr[builtin.I64]),
    result=result_def(INDEX),
)
def _index(op: Any) -> None:
    parent = op.parent_op()
    require(isinstance(parent, LinalgStructuredOperation), "it belongs in a linalg body")
    loops = len(parent.get_iterator_types())
    require(0 <= op.dim.value.data < loops, f"there are only {loops} loops")


class _Listing(Structured):
    """`ins(...) outs(...) name = [numbers]`, and a body unless that is a copy."""

    @classmethod
    def list_name(cls) -> str | None:
        names = cls.get_irdl_definition().properties
        return next((name for name in ("permutation", "dimensions") if name in names), None)

    @classmethod
    def has_body(cls) -> bool:
        return cls.name in ("linalg.map", "linalg.reduce")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload = None
        if cls.has_body() and parser.parse_optional_punctuation("{"):
            payload = parser.parse_identifier(), parser.parse_optional_attr_dict()
            parser.parse_punctuation("}")
        operands = inputs, outputs = read_ins_outs(parser)
        require(outputs, "it needs outs")
        attributes: dict[str, Attribute] = {}
        if name := cls.list_name():
            parser.parse_keyword(name)
            parser.parse_punctuation("=")
            numbers = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, parser.parse_integer
            )
            attributes[name] = builtin.DenseArrayBase.from_list(builtin.i64, numbers)
        attributes |= parser.parse_optional_attr_dict()
        if cls.has_body() and payload is None:
            arguments = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, parser.parse_argument
            )
            return assemble(cls, operands, attributes, parser.parse_region(arguments))
        block = Block(arg_types=element_types([*inputs, *outputs]))
        value: SSAValue = block.args[0]
        if payload:
            *others, last = block.args
            value = _apply(block, *payload, [last, *others] if name else others, last.type)
        block.add_op(ops.YieldOp(value))
        return assemble(cls, operands, attributes, Region(block))

    def print(self, printer: Printer) -> None:
        write_ins_outs(printer, self)
        if name := self.list_name():
            printer.print_string(f" {name} = {list(getattr(self, name).get_values())}")
        printer.print_op_attributes(self.attributes)
        if self.has_body():
            printer.print_string(" (")
            printer.print_list(self.body.block.args, printer.print_block_argument)
            printer.print_string(") ")
            printer.print_region(self.body, print_entry_block_args=False)


def _apply(
    block: Block, name: str, attributes: dict[str, Attribute], values: Any, type: Attribute
) -> SSAValue:
    """The short form's one operation."""
    kind: Any = find_operation(name)
    require(kind, f"the operation '{name}' is unknown")
    known = kind.get_irdl_definition().properties
    properties = {key: attributes.pop(key) for key in list(attributes) if key in known}
    op = kind.create(
        operands=values, result_types=[type], properties=properties, attributes=attributes
    )
    block.add_op(op)
    return op.results[0]  # type: ignore[no-any-return]


class _Map(_Listing):
    def maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(rank_of(self.outputs[0]))] * len(self.operands)


class _Transpose(_Listing):
    def maps(self: Any) -> Sequence[AffineMap]:
        order, rank = self.permutation.get_values(), rank_of(self.outputs[0])
        require(sorted(order) == list(range(rank)), "the numbers must permute the axes")
        return [selection(rank, [order.index(d) for d in range(rank)]), AffineMap.identity(rank)]


class _Dimensions(_Listing):
    """A broadcast adds the dimensions, and a reduction removes them."""

    def maps(self: Any) -> Sequence[AffineMap]:
        is_reduction = self.name == "linalg.reduce"
        rank = rank_of(self.operands[0 if is_reduction else -1])
        listed = self.dimensions.get_values()
        require(len(set(listed) & set(range(rank))) == len(listed), "a dimension is wrong")
        wide = AffineMap.identity(rank)
        narrow = selection(rank, [d for d in range(rank) if d not in listed])
        count = len(self.outputs)
        return [wide] * count + [narrow] * count if is_reduction else [narrow, wide]


declare_structured("map", _Map)
declare_structured("transpose", _Transpose, permutation=prop_def(NUMBERS))
declare_structured("broadcast", _Dimensions, dimensions=prop_def(NUMBERS))
declare_structured("reduce", _Dimensions, dimensions=prop_def(NUMBERS))
