"""Merges each elementwise operation into its only reader, so that its result is never stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    ShapedType,
    StringAttr,
    TensorType,
    UnrealizedConversionCastOp,
)
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.rewriter import Rewriter
from xdsl.utils.type import get_element_type_or_self

from sparsum.mlir import scalars
from sparsum.mlir.kernels.body import FUSED, drops_zeros, is_sparse, read_by
from sparsum.mlir.kernels.indexing import Structured, maps_of
from sparsum.mlir.syntax import operation
from sparsum.mlir.syntax.affine import is_permutation
from sparsum.mlir.types import is_encoded, stored_format

# Past this many operations or operands in one kernel, a result is stored after all.
_LARGEST_BODY, _MOST_OPERANDS = 256, 48


def fuse(module: ModuleOp) -> None:
    for op in list(module.walk()):
        reader = _as_generic(op) if _is_elementwise(op) else op
        while isinstance(reader, Structured) and reader.results:
            ready = (value for value in reader.inputs if _can_fuse(value, reader))
            if (value := next(ready, None)) is None:
                break
            reader = _fused(value, reader)


def _is_elementwise(op: Operation) -> bool:
    """Whether it is an operation of arith, math or complex on tensors of scalars."""
    types = [type for type in op.result_types if isinstance(type, TensorType)]
    on_scalars = types and not isinstance(types[0].element_type, ShapedType)
    return bool(on_scalars and op.operands) and scalars.knows(op)


def _generic(
    like: Operation,
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    maps: Sequence[AffineMap],
    iterators: Sequence[IteratorTypeAttr],
    block: Block,
) -> Operation:
    """Replaces `like` by a `linalg.generic`."""
    kind = operation("linalg.generic")
    assert issubclass(kind, Structured)
    generic = kind.build(
        operands=[inputs, outputs],
        result_types=[like.result_types],
        properties={
            "indexing_maps": ArrayAttr([AffineMapAttr(map) for map in maps]),
            "iterator_types": ArrayAttr(iterators),
        },
        regions=[Region(block)],
    )
    generic.location = like.location
    Rewriter.replace_op(like, generic)
    return generic


def _block(operands: Sequence[SSAValue]) -> Block:
    return Block(arg_types=[get_element_type_or_self(value.type) for value in operands])


def _as_generic(op: Operation) -> Operation:
    assert op.parent is not None
    tensor = next(value for value in op.operands if isinstance(value.type, TensorType))
    outputs = [_empty_like(tensor, type, op) for type in op.result_types]
    operands = [*op.operands, *outputs]
    block = _block(operands)
    scalar = type(op).create(
        operands=block.args[: len(op.operands)],
        result_types=[get_element_type_or_self(type) for type in op.result_types],
        properties=op.properties,
    )
    block.add_ops([scalar, operation("linalg.yield").create(operands=scalar.results)])
    rank = len(tensor.type.shape)  # type: ignore[attr-defined]
    whole, none = AffineMap.identity(rank), AffineMap(rank, 0, ())
    maps = [whole if isinstance(value.type, TensorType) else none for value in operands]
    return _generic(op, op.operands, outputs, maps, [IteratorTypeAttr.parallel()] * rank, block)


def _empty_like(tensor: SSAValue, type: Attribute, before: Operation) -> SSAValue:
    """The sizes are asked of the first tensor in a chain, which leaves the others one reader."""
    while isinstance(op := tensor.owner, Structured):
        tensor = op.outputs[op.results.index(tensor)]
    assert isinstance(type, TensorType) and before.parent is not None
    made, sizes, index = list[Operation](), list[SSAValue](), IndexType()
    for axis in (axis for axis, size in enumerate(type.get_shape()) if size < 0):
        number = operation("arith.constant").create(
            properties={"value": IntegerAttr(axis, index)}, result_types=[index]
        )
        size = operation("tensor.dim").create(
            operands=[tensor, *number.results], result_types=[index]
        )
        made += [number, size]
        sizes += size.results
    made.append(operation("tensor.empty").create(operands=sizes, result_types=[type]))
    before.parent.insert_ops_before(made, before)
    return made[-1].results[0]


def _can_fuse(value: SSAValue, reader: Structured) -> bool:
    """Whether `reader` alone reads each element, once, of what an elementwise operation makes."""
    maker, format = value.owner, stored_format(value.type)
    if not isinstance(maker, Structured) or maker.parent is not reader.parent:
        return False
    if len(maker.results) != 1 or value in reader.outputs or not is_permutation(maps_of(maker)[-1]):
        return False
    maps = {map for map, own in zip(maps_of(reader), reader.operands, strict=True) if own is value}
    inner = list(maker.body.walk())
    return (
        {use.operation for use in value.uses} == {reader}
        and len(maps) == 1
        and is_permutation(*maps)
        and (format.is_dense or format.holds_any_pattern)
        and any(isinstance(own.type, TensorType) for own in read_by(maker))
        and not (drops_zeros(reader) and any(map(is_encoded, maker.operand_types)))
        and not any(map(_depends_on_its_place, (*inner, *_between(maker, reader))))
        and len(inner) + len(reader.body.block.ops) <= _LARGEST_BODY
        and len(read_by(maker)) + len(read_by(reader)) <= _MOST_OPERANDS
    )


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    op = first.next_op
    while op is not None and op is not last:
        yield from op.walk()
        op = op.next_op


def _depends_on_its_place(op: Operation) -> bool:
    """Whether it may touch memory that a tensor is a view of, or is part of a reduction."""
    on_memory = any(isinstance(type, MemRefType) for type in op.operand_types)
    return on_memory or op.name in ("func.call", "sparse_tensor.reduce")


def _fused(value: SSAValue, reader: Structured) -> Operation:
    """All operands of the maker become inputs, so that their shapes are still checked."""
    maker = value.owner
    assert isinstance(maker, Structured)
    through = maps_of(reader)[reader.operands.index(value)]
    places = dict(zip(maps_of(maker)[-1].results, through.results, strict=True))
    loops = [places[AffineDimExpr(loop)] for loop in range(through.num_dims)]
    theirs = [
        (own, map.replace_dims_and_symbols(loops, (), map.num_dims, 0))
        for own, map in zip(maker.operands, maps_of(maker), strict=True)
    ]
    mine = list(zip(reader.operands, maps_of(reader), strict=True))
    ins, outs = mine[: len(reader.inputs)], mine[len(reader.inputs) :]
    ins = [pair for pair in dict.fromkeys([*theirs, *ins]) if pair[0] is not value]
    block = _block([own for own, _ in (*ins, *outs)])
    given: dict[tuple[SSAValue, AffineMap], SSAValue] = dict(zip(ins, block.args, strict=False))

    *_, end = _copy(maker, [given[pair] for pair in theirs], block)
    for op in block.walk():
        if op.name == "linalg.index" and isinstance(old := op.properties["dim"], IntegerAttr):
            (new,) = loops[old.value.data].used_dims()
            op.properties["dim"] = IntegerAttr(new, old.type)
    held = UnrealizedConversionCastOp.get(end.operands, end.operand_types)
    kind = "sparse" if is_sparse(value) else "dense"
    held.attributes[FUSED] = StringAttr("nonzero" if drops_zeros(maker) else kind)
    Rewriter.replace_op(end, held, [])
    given[value, through] = held.results[0]
    args = [given[pair] for pair in mine[: len(reader.inputs)]]
    _copy(reader, [*args, *block.args[len(ins) :]], block)

    maps, iterators = [map for _, map in (*ins, *outs)], reader.get_iterator_types().data
    fused = _generic(reader, [own for own, _ in ins], reader.outputs, maps, iterators, block)
    Rewriter.erase_op(maker)
    return fused


def _copy(op: Structured, args: Sequence[SSAValue], to: Block) -> list[Operation]:
    """Appends a copy of the body of `op` that reads `args`."""
    renamed: dict[SSAValue, SSAValue] = dict(zip(op.body.block.args, args, strict=False))
    copies = [inner.clone(renamed) for inner in op.body.block.ops]
    to.add_ops(copies)
    return copies
