"""What tensors and memrefs have in common: sizes, slices and reshapes."""

import math

from xdsl.ir import Attribute, Operation

from sparsum.errors import ShapeError
from sparsum.mlir.run.attributes import (
    DYNAMIC,
    admits,
    lanes_of,
    mixed,
    rank_of,
    setting,
    shape_of,
)
from sparsum.mlir.run.machine import Machine, Pick, Value, Values, handles


def sizes_of(value: Value, type: Attribute) -> Values:
    """The shape, without that of the vectors inside."""
    shape: Values = value.shape
    return shape[: len(shape) - len(lanes_of(type))]


def choose(m: Machine, sizes: Values, index: Value, noun: str) -> Value:
    m.require((index >= 0) & (index < len(sizes)), f"there is no such {noun}")
    chosen = m.convert(0)
    for number, size in enumerate(sizes):
        chosen = m.select(index == number, m.convert(size), chosen)
    return chosen


@handles("tensor.dim", "memref.dim", traceable=True)
def _dim(m: Machine, op: Operation, source: Value, index: Value) -> Value:
    return choose(m, sizes_of(source, op.operand_types[0]), index, "dimension")


@handles("tensor.rank", "memref.rank", traceable=True)
def _rank(m: Machine, op: Operation, source: Value) -> Value:
    return m.convert(len(sizes_of(source, op.operand_types[0])))


def check_cast(m: Machine, source: Value, type: Attribute) -> None:
    shape = sizes_of(source, type)
    if hasattr(type, "get_shape"):
        m.require(len(shape) == rank_of(type), f"the value does not have the rank of {type}")
        for size, stated in zip(shape, shape_of(type), strict=False):
            m.require(stated == DYNAMIC or size == stated, f"the value's sizes do not fit {type}")


def picks(m: Machine, op: Operation, whole: Values, dynamic: Values, part: Attribute) -> list[Pick]:
    """The checked slice of each axis, or an index where the type of the `part` drops one."""
    offsets, sizes, steps = mixed(op, dynamic, "static_offsets", "static_sizes", "static_strides")
    kept, chosen = list(shape_of(part)), list[Pick]()
    stated = setting(op, "static_sizes")
    for axis, (offset, size, step) in enumerate(zip(offsets, sizes, steps, strict=True)):
        m.require(_fits(m, whole[axis], offset, size, step), f"the slice leaves dimension {axis}")
        can_drop = stated[axis] == 1 and len(kept) != len(stated) - axis
        if can_drop and kept[:1] != [1]:
            chosen.append(offset)
        else:
            chosen.append((offset, size, step))
            kept = kept[1:]
    return chosen


def _fits(m: Machine, extent: Value, *slice: Value) -> Value:
    """No product is formed, since it might wrap around."""
    offset, size, step = map(m.convert, slice)
    room = m.select(step > 0, extent - 1 - offset, offset)
    reach = room // m.select(step == 0, m.convert(1), m.select(step > 0, step, -step))
    inside = (offset < extent) & ((size == 1) | ((step != 0) & (size > 0) & (size - 1 <= reach)))
    return (offset >= 0) & (inside | ((size == 0) & (offset <= extent)))


def reshaped(op: Operation, shape: tuple[int, ...], dynamic: Values) -> tuple[int, ...]:
    """The shape that a `collapse_shape`, an `expand_shape` or a `reshape` gives."""
    (type,), lanes = op.result_types, lanes_of(op.result_types[0])
    shape = shape[: len(shape) - len(lanes)]
    groups = setting(op, "reassociation")
    if op.name.endswith("collapse_shape"):
        new = [math.prod(shape[axis] for axis in group) for group in groups]
    else:
        sizes = dynamic[0] if groups is None else mixed(op, dynamic, "static_output_shape")[0]
        new = list(map(int, sizes))
    matches = True
    if op.name.endswith("expand_shape"):
        matches = shape == tuple(math.prod(new[axis] for axis in group) for group in groups)
    fits = admits(type, (*new, *lanes)) and all(0 <= size < 2**63 for size in new)
    if not (matches and fits and math.prod(new) == math.prod(shape)):
        raise ShapeError(f"shape {shape} cannot become {tuple(new)}, of the type {type}")
    return (*new, *lanes)
