"""Checks that hold alike for tensors and memrefs."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, ShapedType

from sparsum.mlir.syntax.declare import checks, compatible, instance, is_integer, scalar_of
from sparsum.mlir.syntax.diagnostics import require

RESHAPE = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"
GROUPS = instance("lists of dimensions", ArrayAttr)


def require_same_elements(op: Any) -> None:
    source, other = op.operand_types[0], (op.result_types or op.operand_types)[-1]
    require(scalar_of(source) == scalar_of(other), "the element type cannot change")


@checks("tensor.cast", "memref.cast", "memref.copy", "bufferization.to_tensor")
@checks("bufferization.to_buffer", "memref.memory_space_cast")
def _same_shape(op: Any) -> None:
    require_same_elements(op)
    a, b = op.operand_types[0], (op.result_types or op.operand_types)[-1]
    if isinstance(a, ShapedType) and isinstance(b, ShapedType):
        require(compatible(a.get_shape(), b.get_shape()), f"{a} and {b} differ in shape")


@checks(*(f"{d}.{name}_shape" for d in ("tensor", "memref") for name in ("collapse", "expand")))
def _regrouping(op: Any) -> None:
    require_same_elements(op)
    narrow, wide = op.operand_types[0].get_shape(), op.result_types[0].get_shape()
    if "collapse" in op.name:
        narrow, wide = wide, narrow
    groups = [[number.value.data for number in group] for group in op.reassociation]
    if not narrow:
        require(not groups and set(wide) <= {1}, "only sizes of 1 can all go")
        return
    is_whole = [d for group in groups for d in group] == list(range(len(wide))) and all(groups)
    require(is_whole and len(groups) == len(narrow), "the groups must list each dimension in order")
    for size, group in zip(narrow, groups, strict=True):
        sizes = [wide[dimension] for dimension in group]
        product = DYNAMIC_INDEX if min(sizes) < 0 else math.prod(sizes)
        require(size == product, f"the sizes of dimensions {group} do not make up their group's")


@checks("tensor.expand_shape", "memref.expand_shape")
def _expansion(op: Any) -> None:
    sizes = op.static_output_shape.get_values()
    require(_none_negative(*sizes), "a size cannot be negative")
    require(compatible(sizes, op.result.type.get_shape()), "output_shape is not the result's")
    require(sizes.count(DYNAMIC_INDEX) == len(op.operands) - 1, "each dynamic size needs a value")


@checks("tensor.reshape", "memref.reshape")
def _reshape(op: Any) -> None:
    require_same_elements(op)
    sizes, types = op.shape.type, (op.source.type, op.result.type)
    require(sizes.get_num_dims() == 1 and is_integer(sizes.element_type), "a shape lists integers")
    if isinstance(types[1], ShapedType):
        require(sizes.get_shape() == (types[1].get_num_dims(),), "each dimension needs a size")
    if all(isinstance(t, ShapedType) and DYNAMIC_INDEX not in t.get_shape() for t in types):
        require(types[0].element_count() == types[1].element_count(), "the sizes differ")


@checks("tensor.extract_slice", "tensor.insert_slice", "memref.subview")
def _slice(op: Any) -> None:
    require_same_elements(op)
    whole, part = op.operand_types[0].get_shape(), op.result_types[0].get_shape()
    if "insert" in op.name:
        whole, part = part, whole
    lists = [getattr(op, f"static_{name}").get_values() for name in ("offsets", "sizes", "strides")]
    require({len(numbers) for numbers in lists} == {len(whole)}, "each dimension needs a range")
    require(_drops_ones(lists[1], part), "the slice's type does not have the sizes given")
    for dimension, (extent, offset, size, stride) in enumerate(zip(whole, *lists, strict=True)):
        require(_none_negative(offset, size), "offsets and sizes count from 0")
        if DYNAMIC_INDEX not in (extent, offset, size, stride) and size:
            is_inside = offset < extent and 0 <= offset + (size - 1) * stride < extent
            require(is_inside, f"the slice runs past the end of dimension {dimension}")


def _none_negative(*numbers: int) -> bool:
    return all(number >= 0 or number == DYNAMIC_INDEX for number in numbers)


def _drops_ones(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether `shape` is `sizes`, perhaps without some of those that are 1."""
    rest = list(shape)
    for size in sizes:
        if rest and rest[0] == size:
            rest.pop(0)
        elif size != 1:
            return False
    return not rest
