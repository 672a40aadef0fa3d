"""`vector`: the operations and the syntax that xDSL lacks."""

from typing import Any, Self

from xdsl.dialects import builtin, vector
from xdsl.dialects.builtin import ArrayAttr, StringAttr, VectorType, i1
from xdsl.ir import Operation
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from sparsum.mlir.syntax.declare import (
    ANY,
    CAST,
    INDEX,
    MAKERS,
    MEMREF,
    NUMBERS,
    TENSOR,
    VECTOR,
    Derived,
    Kind,
    checks,
    choice,
    declare,
    instance,
    is_integer,
    relax,
    require_indices,
    require_types,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.pieces import read_plain_form, write_plain_form
from sparsum.mlir.syntax.dialects.reshapes import require_same_elements

_PURE = [Pure()]
_IN_DICTIONARY = [ParsePropInAttrDict()]
_VALUE = VECTOR.named("V")
_Punctuation = choice("vector.punctuation", "no_punctuation newline comma open close", True)
_NEWLINE = _Punctuation(_Punctuation.enum_type("newline"))


def _shape(type: Any) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, VectorType) else ()


def _numbers(attr: Any) -> list[int]:
    return [number.value.data for number in attr]


declare(
    "vector.print",
    "($source^ `:` type($source))? (`str` $stringLiteral^)? "
    "(`punctuation` $punctuation^)? attr-dict",
    source=opt_operand_def(),
    stringLiteral=opt_prop_def(instance("a string", StringAttr | builtin.BytesAttr)),
    punctuation=prop_def(_Punctuation, default_value=_NEWLINE),
)


class _Splat(Operation):
    """MLIR no longer has `vector.splat`, so it is read as the broadcast that replaced it."""

    name = "vector.splat"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        source, attributes = parser.parse_unresolved_operand(), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        operand = parser.resolve_operand(source, scalar_of(type))
        return cls.create(operands=[operand], result_types=[type], attributes=attributes)

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return vector.BroadcastOp.create(**parts)


MAKERS[_Splat.name] = lambda: _Splat


@checks("vector.extract", "vector.insert")
def _position(op: Any) -> None:
    whole = op.vector if op.name == "vector.extract" else op.dest
    for index, size in zip(op.static_position.get_values(), _shape(whole.type), strict=False):
        require(index == builtin.DYNAMIC_INDEX or -1 <= index < size, f"there is no lane {index}")


@checks("vector.broadcast")
def _broadcast(op: Any) -> None:
    source, result = _shape(op.source.type), _shape(op.vector.type)
    pairs = zip(source[::-1], result[::-1], strict=False)
    fits = len(source) <= len(result) and all(a in (1, b) for a, b in pairs)
    require(fits, f"{op.source.type} does not stretch to {op.vector.type}")


declare(
    "vector.step",
    "attr-dict `:` type($result)",
    traits=_PURE,
    result=result_def(
        Kind(
            "a vector of indices of rank 1", lambda t: len(_shape(t)) == 1 and scalar_of(t) == INDEX
        )
    ),
)


@declare(
    "vector.shape_cast", CAST, traits=_PURE, source=operand_def(VECTOR), result=result_def(VECTOR)
)
def _shape_cast(op: Any) -> None:
    require_same_elements(op)
    require(op.source.type.element_count() == op.result.type.element_count(), "the sizes differ")


declare(
    "vector.type_cast", CAST, traits=_PURE, source=operand_def(MEMREF), result=result_def(MEMREF)
)


@declare(
    "vector.transpose",
    "$source `,` $permutation attr-dict `:` type($source) `to` type($result)",
    traits=_PURE,
    source=operand_def(VECTOR),
    result=result_def(VECTOR),
    permutation=prop_def(NUMBERS),
)
def _transpose(op: Any) -> None:
    require_same_elements(op)
    shape, order = _shape(op.source.type), op.permutation.get_values()
    require(sorted(order) == list(range(len(shape))), "the numbers must permute the axes")
    require(tuple(shape[d] for d in order) == _shape(op.result.type), "the result's shape is wrong")


@declare(
    "vector.constant_mask",
    "$mask_dim_sizes attr-dict `:` type($result)",
    traits=_PURE,
    result=result_def(VectorType.constr(i1)),
    mask_dim_sizes=prop_def(NUMBERS),
)
def _constant_mask(op: Any) -> None:
    sizes, shape = op.mask_dim_sizes.get_values(), _shape(op.result.type) or (1,)
    fits = len(sizes) == len(shape) and all(0 <= a <= b for a, b in zip(sizes, shape, strict=True))
    require(fits, "each dimension needs a size within its own")


@declare(
    "vector.from_elements",
    "$elements attr-dict `:` type($result)",
    traits=_PURE,
    elements=var_operand_def(Derived("V", scalar_of)),
    result=result_def(_VALUE),
)
def _from_elements(op: Any) -> None:
    type = op.result.type
    require_types(op.operand_types, [type.element_type] * len(op.operands), "the elements")
    require(len(op.operands) == type.element_count(), f"{type} has {type.element_count()} elements")


class _ToElements(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source, attributes = parser.parse_unresolved_operand(), parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        count = type.element_count() if isinstance(type, VectorType) else 0
        require(0 < count <= 2**16, "it takes a vector of at most 65536 elements")
        operands, types = [parser.resolve_operand(source, type)], [scalar_of(type)] * count
        return cls.create(operands=operands, result_types=types, attributes=attributes)

    def print(self, printer: Printer) -> None:
        write_plain_form(printer, self, self.operand_types)


declare(
    "vector.to_elements",
    extends=_ToElements,
    traits=_PURE,
    source=operand_def(_VALUE),
    elements=var_result_def(Derived("V", scalar_of)),
)


def _last_times(factor: float) -> Derived:
    def derive(type: Any) -> VectorType:
        *outer, last = _shape(type) or (1,)
        require(last * factor % 1 == 0, "the last size must be even")
        return VectorType(type.element_type, [*outer, int(last * factor)])

    return Derived("V", derive)


declare(
    "vector.interleave",
    "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)",
    traits=_PURE,
    lhs=operand_def(_VALUE),
    rhs=operand_def(_VALUE),
    result=result_def(_last_times(2)),
)
declare(
    "vector.deinterleave",
    "$source attr-dict `:` type($source) `->` type($res1)",
    traits=_PURE,
    source=operand_def(_VALUE),
    res1=result_def(_last_times(0.5)),
    res2=result_def(_last_times(0.5)),
)


@declare(
    "vector.multi_reduction",
    "$kind `,` $source `,` $acc attr-dict $reduction_dims `:` type($source) `to` type($result)",
    traits=_PURE,
    source=operand_def(VECTOR),
    acc=operand_def(ANY.named("A")),
    result=result_def(ANY.named("A")),
    kind=prop_def(vector.CombiningKindAttr),
    reduction_dims=prop_def(NUMBERS),
)
def _multi_reduction(op: Any) -> None:
    require_same_elements(op)
    shape, gone = _shape(op.source.type), op.reduction_dims.get_values()
    require(set(gone) <= set(range(len(shape))), "there is no such dimension")
    kept = tuple(size for dimension, size in enumerate(shape) if dimension not in gone)
    require(kept == _shape(op.result.type), "the result's shape is wrong")


def _require_inside(offsets: list[int], sizes: tuple[int, ...], whole: tuple[int, ...]) -> None:
    for offset, size, extent in zip(offsets, sizes, whole, strict=False):
        require(0 <= offset <= extent - size, "the slice must lie inside the vector")


@declare(
    "vector.extract_strided_slice",
    CAST,
    traits=_PURE,
    options=_IN_DICTIONARY,
    source=operand_def(VECTOR),
    result=result_def(VECTOR),
    offsets=prop_def(ArrayAttr),
    sizes=prop_def(ArrayAttr),
    strides=prop_def(ArrayAttr),
)
def _extract_slice(op: Any) -> None:
    require_same_elements(op)
    whole, sizes = _shape(op.source.type), tuple(_numbers(op.sizes))
    require(_numbers(op.strides) == [1] * len(op.offsets) == [1] * len(sizes), "strides must be 1")
    is_right = len(sizes) <= len(whole) and sizes + whole[len(sizes) :] == _shape(op.result.type)
    require(is_right, "the result's shape is wrong")
    _require_inside(_numbers(op.offsets), sizes, whole)


@declare(
    "vector.insert_strided_slice",
    "$source `,` $dest attr-dict `:` type($source) `into` type($dest)",
    traits=_PURE,
    options=_IN_DICTIONARY,
    source=operand_def(VECTOR),
    dest=operand_def(_VALUE),
    result=result_def(_VALUE),
    offsets=prop_def(ArrayAttr),
    strides=prop_def(ArrayAttr),
)
def _insert_slice(op: Any) -> None:
    require_same_elements(op)
    whole, part = _shape(op.dest.type), _shape(op.source.type)
    require(_numbers(op.strides) == [1] * len(part), "strides must be 1")
    require(len(part) <= len(whole) == len(op.offsets), "each dimension needs an offset")
    _require_inside(_numbers(op.offsets), (1,) * (len(whole) - len(part)) + part, whole)


class _OuterProduct(IRDLOperation):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        at = parser.pos
        operands, attributes, types = read_plain_form(parser)
        result = VectorType(scalar_of(types[0]), _shape(types[0]) + _shape(types[-1]))
        values = parser.resolve_operands(operands, [*types, result][: max(2, len(operands))], at)
        properties = {"kind": attributes.pop("kind")} if "kind" in attributes else {}
        return cls.create(
            operands=values, result_types=[result], properties=properties, attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        write_plain_form(printer, self, self.operand_types[:2])


declare(
    "vector.outerproduct",
    extends=_OuterProduct,
    traits=_PURE,
    lhs=operand_def(VECTOR),
    rhs=operand_def(),
    acc=opt_operand_def(_VALUE),
    result=result_def(_VALUE),
    kind=prop_def(
        vector.CombiningKindAttr,
        default_value=vector.CombiningKindAttr(vector.CombiningKindFlag.ADD),
    ),
)


@checks("vector.reduction", "vector.multi_reduction", "vector.outerproduct")
def _combining_kind(op: Any) -> None:
    kind, type = op.kind.data.value, scalar_of(op.result_types[0])
    fits = kind in ("add", "mul") or kind.endswith("f") != is_integer(type)
    require(fits, f"<{kind}> cannot combine values of type {type}")


@relax(vector.LoadOp)
@relax(vector.StoreOp)
def _access(op: Any) -> None:
    require_indices(op.base.type, op.indices)
    type = (op.result_types or op.operand_types)[0]
    require(op.base.type.element_type in (type, type.element_type), "the element types differ")


# Masked accesses. A load takes its idle lanes from `pass_thru`.
_BUFFER = Kind("a memref or a tensor", lambda type: MEMREF.test(type) or TENSOR.test(type))
_LANES = Kind(
    "a vector of integers", lambda type: VECTOR.test(type) and is_integer(scalar_of(type))
)
_MASKED_LOADS = ("maskedload", "expandload", "gather")
_MASKED = (*_MASKED_LOADS, "maskedstore", "compressstore", "scatter")


def _declare_masked(name: str) -> None:
    value = "pass_thru" if name in _MASKED_LOADS else "value_to_store"
    fields: dict[str, Any] = {"base": operand_def(MEMREF), "indices": var_operand_def(INDEX)}
    place, types = "$base `[` $indices `]`", "type($base)"
    if name in ("gather", "scatter"):
        fields |= {"base": operand_def(_BUFFER), "index_vec": operand_def(_LANES)}
        place, types = f"{place} `[` $index_vec `]`", f"{types} `,` type($index_vec)"
    fields |= {"mask": operand_def(VectorType.constr(i1)), value: operand_def(_VALUE)}
    syntax = (
        f"{place} `,` $mask `,` ${value} attr-dict `:` {types} `,` type($mask) `,` type(${value})"
    )
    if name in _MASKED_LOADS:
        fields["result"] = result_def(_VALUE)
        syntax += " `into` type($result)"
    elif name == "scatter":
        fields["result"] = opt_result_def(TENSOR)
        syntax += " (`->` type($result)^)?"
    alignment = opt_prop_def(builtin.IntegerAttr)
    declare(f"vector.{name}", syntax, options=_IN_DICTIONARY, alignment=alignment, **fields)


for _name in _MASKED:
    _declare_masked(_name)


@checks(*(f"vector.{name}" for name in _MASKED))
def _masked(op: Any) -> None:
    require_indices(op.base.type, op.indices)
    lanes = op.operand_types[1 + len(op.indices) :]
    require(len(set(map(_shape, lanes))) == 1, "the vectors must have one shape")
    require(scalar_of(lanes[-1]) == op.base.type.element_type, "the element types differ")
