"""`tensor` and `bufferization`: what xDSL lacks, or gets wrong for sparse tensors."""

from typing import Any

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, UnitAttr
from xdsl.irdl import (
    AttrSizedOperandSegments,
    ParsePropInAttrDict,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
)
from xdsl.traits import Pure

from sparsum.mlir.syntax.declare import (
    ANY_MEMREF,
    ANY_TENSOR,
    CAST,
    INDEX,
    NUMBERS,
    TENSOR,
    checks,
    compatible,
    declare,
    relax,
    require_extents,
    require_indices,
    require_region,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects import reshapes
from sparsum.mlir.syntax.packing import width_of

_PURE = [Pure()]
_SEGMENTS = AttrSizedOperandSegments(as_property=True)

declare(
    "tensor.cast", CAST, traits=_PURE, source=operand_def(ANY_TENSOR), result=result_def(ANY_TENSOR)
)
declare(
    "tensor.rank",
    "$tensor attr-dict `:` type($tensor)",
    traits=_PURE,
    tensor=operand_def(ANY_TENSOR),
    result=result_def(INDEX),
)


@declare(
    "tensor.bitcast", CAST, traits=_PURE, source=operand_def(TENSOR), result=result_def(TENSOR)
)
def _bitcast(op: Any) -> None:
    source, result = op.source.type, op.result.type
    require(compatible(source.get_shape(), result.get_shape()), "a cast keeps the shape")
    require(width_of(scalar_of(source)) == width_of(scalar_of(result)), "the widths must be equal")


declare(
    "tensor.collapse_shape",
    "$src $reassociation attr-dict `:` type($src) `into` type($result)",
    traits=_PURE,
    src=operand_def(TENSOR),
    result=result_def(TENSOR),
    reassociation=prop_def(reshapes.GROUPS),
)
declare(
    "tensor.expand_shape",
    "$src $reassociation `output_shape` "
    "custom<DynamicIndexList>($dynamic_output_shape, $static_output_shape) "
    "attr-dict `:` type($src) `into` type($result)",
    traits=_PURE,
    src=operand_def(TENSOR),
    dynamic_output_shape=var_operand_def(INDEX),
    result=result_def(TENSOR),
    reassociation=prop_def(reshapes.GROUPS),
    static_output_shape=prop_def(NUMBERS),
)


declare(
    "tensor.reshape",
    reshapes.RESHAPE,
    traits=_PURE,
    source=operand_def(ANY_TENSOR),
    shape=operand_def(TENSOR),
    result=result_def(ANY_TENSOR),
)


@declare(
    "tensor.generate",
    "$dynamicExtents $body attr-dict `:` type($result)",
    dynamicExtents=var_operand_def(INDEX),
    result=result_def(TENSOR),
    body=region_def(),
)
def _generate(op: Any) -> None:
    require_extents(op.result.type, op.operands)


@checks("tensor.generate", "tensor.pad")
def _element_body(op: Any) -> None:
    type = op.result.type
    indices = [INDEX] * type.get_num_dims()
    require_region(op.regions[0], "the body", indices, "tensor.yield", [type.element_type])


@relax(tensor.PadOp)
def _pad(op: Any) -> None:
    low, high = op.static_low.get_values(), op.static_high.get_values()
    for numbers, values in ((low, op.low), (high, op.high)):
        require(len(numbers) == op.source.type.get_num_dims(), "each dimension needs its padding")
        require(numbers.count(DYNAMIC_INDEX) == len(values), "each dynamic padding needs a value")
    reshapes.require_same_elements(op)
    parts = zip(low, op.source.type.get_shape(), high, strict=True)
    shape = [DYNAMIC_INDEX if DYNAMIC_INDEX in sizes else sum(sizes) for sizes in parts]
    require(compatible(shape, op.result.type.get_shape()), "the result's shape is wrong")


@checks("tensor.concat")
def _concatenate(op: Any) -> None:
    require(op.dim.value.data >= 0, "dimensions count from 0")


@checks("tensor.empty")
def _empty(op: Any) -> None:
    require_extents(op.result_types[0], op.operands)


@checks("tensor.extract")
def _extract(op: Any) -> None:
    require_indices(op.tensor.type, op.indices)


@checks("tensor.insert")
def _insert(op: Any) -> None:
    require_indices(op.dest.type, op.indices)


@checks("tensor.from_elements")
def _from_elements(op: Any) -> None:
    type = op.result.type
    require_extents(type, [])
    require(len(op.operands) == type.element_count(), f"{type} has {type.element_count()} elements")


@declare(
    "bufferization.alloc_tensor",
    "`(` $dynamic_sizes `)` (`copy` `(` $copy^ `)`)? (`size_hint` `=` $size_hint^)? "
    "attr-dict `:` type($tensor)",
    options=[_SEGMENTS, ParsePropInAttrDict()],
    dynamic_sizes=var_operand_def(INDEX),
    copy=opt_operand_def(TENSOR.named("T")),
    size_hint=opt_operand_def(INDEX),
    tensor=result_def(TENSOR.named("T")),
    memory_space=opt_prop_def(),
)
def _allocation(op: Any) -> None:
    if op.copy is None:
        require_extents(op.tensor.type, op.dynamic_sizes)
    else:
        require(not op.dynamic_sizes, "a copy takes no sizes")


declare(
    "bufferization.dealloc_tensor",
    "$tensor attr-dict `:` type($tensor)",
    tensor=operand_def(ANY_TENSOR),
)
declare(
    "bufferization.to_tensor",
    "$memref (`restrict` $restrict^)? (`writable` $writable^)? "
    "attr-dict `:` type($memref) `to` type($tensor)",
    memref=operand_def(ANY_MEMREF),
    tensor=result_def(ANY_TENSOR),
    restrict=opt_prop_def(UnitAttr),
    writable=opt_prop_def(UnitAttr),
)
declare(
    "bufferization.to_buffer",
    "$tensor (`read_only` $read_only^)? attr-dict `:` type($tensor) `to` type($memref)",
    tensor=operand_def(ANY_TENSOR),
    memref=result_def(ANY_MEMREF),
    read_only=opt_prop_def(UnitAttr),
)


@declare(
    "bufferization.materialize_in_destination",
    "$source `in` (`restrict` $restrict^)? (`writable` $writable^)? $dest "
    "attr-dict `:` functional-type(operands, results)",
    source=operand_def(TENSOR),
    dest=operand_def(),
    result=opt_result_def(TENSOR),
    restrict=opt_prop_def(UnitAttr),
    writable=opt_prop_def(UnitAttr),
)
def _materialize(op: Any) -> None:
    reshapes.require_same_elements(op)
    require(compatible(op.source.type.get_shape(), op.dest.type.get_shape()), "the shapes differ")
    results = [op.dest.type] if TENSOR.test(op.dest.type) else []
    require(list(op.result_types) == results, "its result is its destination, if that is a tensor")
