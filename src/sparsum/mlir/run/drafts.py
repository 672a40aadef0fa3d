"""Tensors that are changed in place.

A tensor is a value, so an insertion has to leave the old one intact for whoever reads it later. A
*draft* is a tensor that only one value refers to. It moves from each value's last use to the next
value, and any other use that might keep hold of it turns it into an ordinary tensor. A chain of
insertions, through loops, branches and calls, therefore copies at most once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator

from sparsum.eager import conversions
from sparsum.eager.entries import Entries
from sparsum.elements.element import Element, compute_type
from sparsum.formats.format import Format
from sparsum.mlir.run import entries, layout
from sparsum.mlir.run.attributes import is_memref, is_tensor
from sparsum.mlir.types import is_zero_splat
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INDEX, Array


@dataclass(eq=False)
class Draft:
    content: Any  # A writable buffer if it `is_dense`, and otherwise `Insertions`.
    is_dense: bool = True

    @property
    def shape(self) -> Any:
        return self.content.shape


def finished(value: Any) -> Any:
    """A draft as an ordinary tensor, and any other value as it is."""
    if not isinstance(value, Draft):
        return value
    return value.content if value.is_dense else value.content.assemble()


class Insertions:
    """The entries of a sparse tensor that is being built, in the order in which they came.

    Compiled loops append to the arrays through `state`: the count, the capacity and two addresses.
    """

    def __init__(self, format: Format, element: Element, shape: tuple[int, ...]) -> None:
        self.format, self.element, self.shape = format, element, shape
        self.coordinates = np.empty((len(shape), 0), INDEX)
        self.values = np.empty(0, compute_type(element))
        self.state = np.zeros(4, INDEX)

    @classmethod
    def after(cls, tensor: Result, format: Format, element: Element) -> "Insertions":
        insertions = cls(format, element, tensor.shape)
        if conversions.count_entries(tensor):
            insertions.extend(*entries.of(tensor, format.order)[:2])
        return insertions

    def reserve(self, more: int) -> None:
        count, capacity = self.state[:2].tolist()
        if count + more > capacity:
            capacity, old = max(count + more, 2 * capacity, 16), (self.coordinates, self.values)
            self.coordinates, self.values = (_grown(array, count, capacity) for array in old)
            self.state[1:] = capacity, self.coordinates.ctypes.data, self.values.ctypes.data

    def extend(self, coordinates: Any, given: Any) -> None:
        self.reserve(len(given))
        added = slice(self.state[0], self.state[0] + len(given))
        self.coordinates[:, added], self.values[added] = coordinates, given
        self.state[0] = added.stop

    def append(self, coordinates: Any, value: Any) -> None:
        self.extend(np.reshape(coordinates, (-1, 1)), [value])

    def assemble(self) -> Result:
        if not (count := self.state[0]) and layout.is_standard(self.format):
            return layout.empty(self.format, self.element, self.shape)
        coordinates, values = self.coordinates[:, :count], self.values[:count]
        by_level = [coordinates[axis] for axis in self.format.order]
        unique = not any(level.nonunique for level in self.format.levels)
        if unique and not entries.are_sorted(by_level):
            # Of the insertions at one place, the last replaces the others.
            order = np.lexsort(by_level[::-1])
            kept = order[np.append(np.diff(coordinates[:, order]).any(0), True)]
            coordinates, values = coordinates[:, kept], values[kept]
        return entries.build(Entries([*coordinates], values, self.shape), self.format, self.element)


def _grown(array: Array, count: int, capacity: int) -> Array:
    grown = memory.allocate((*array.shape[:-1], capacity), array.dtype, False, "an insertion")
    grown[..., :count] = array[..., :count]
    return grown


def copy(array: Array) -> Array:
    """A writable copy in row-major order."""
    zero = is_zero_splat(array)
    packed = memory.allocate(array.shape, array.dtype, zero, "a tensor")
    if not zero:
        packed[...] = array
    return packed


class Use(Enum):
    """What an operation does with an operand that is a draft."""

    MEASURES = auto()  # It needs only its shape.
    READS = auto()  # It is done with it when it ends.
    TAKES = auto()  # It may change it, or pass it on.
    SHARES = auto()  # Its results may refer to it.


# The operations whose handlers know what to do with a draft, and which operands can be one.
_TAKERS = {
    **dict.fromkeys(("func.call", "scf.for", "scf.while", "cf.br", "tensor.cast"), slice(None)),
    **dict.fromkeys(("sparse_tensor.iterate", "sparse_tensor.coiterate"), slice(None)),
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice", "vector.transfer_write"), slice(1, 2)),
    "sparse_tensor.foreach": slice(1, None),
    "sparse_tensor.compress": slice(4, 5),
}
_MEASURERS = ("tensor.dim", "sparse_tensor.lvl", "sparse_tensor.expand")
_RUNS_ONCE = ("scf.if", "scf.index_switch", "scf.execute_region", "memref.alloca_scope")


def taken(op: Operation) -> range:
    """The numbers of the operands that may be drafts."""
    which = slice(None) if op.has_trait(IsTerminator) else _TAKERS.get(op.name, slice(0))
    return range(len(op.operands))[which]


def uses_of(op: Operation) -> Iterator[tuple[SSAValue, Use, bool]]:
    """Each operand, how it is used, and whether nothing can use it afterwards."""
    ends = op.has_trait(IsTerminator)
    keeps = ends or any(is_tensor(type) or is_memref(type) for type in op.result_types)
    keeps &= op.name != "tensor.extract_slice"  # Its handler copies the part instead.
    for number, value in enumerate(op.operands):
        last = is_tensor(value.type) and _is_last(op, value)
        if last and keeps and number in taken(op):
            yield value, Use.TAKES, last
        elif op.name in _MEASURERS:
            yield value, Use.MEASURES, last
        else:
            yield value, Use.SHARES if keeps else Use.READS, last


def _is_last(op: Operation, value: SSAValue) -> bool:
    """Whether no use of `value` can come after this one. Inside a loop, this one itself can."""
    others = [use.operation for use in value.uses]
    others.remove(op)
    home = value.owner.parent if isinstance(value.owner, Operation) else value.owner
    at = op
    while (block := at.parent) is not None:
        for other in others:
            beside = block.find_ancestor_op_in_block(other)
            is_same_op = at is op and beside is op
            if is_same_op or (beside is not None and at.is_before_in_block(beside)):
                return False
        if block.parent is None or len(block.parent.blocks) > 1:
            return block is home and all(map(block.is_ancestor, others))
        if block is home:
            return True
        if (outer := block.parent_op()) is None or outer.name not in _RUNS_ONCE:
            return False
        at = outer
    return False
