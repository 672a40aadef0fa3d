"""Each operation as a definition in the tensor graph, with the format of its result.

These functions read only types and shapes, so `dispatch` can remember what they return.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsum.array import subscripts
from sparsum.array.subscripts import Labels
from sparsum.errors import ShapeError
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Data, Storage
from sparsum.graph import nodes
from sparsum.graph.nodes import Definition, Index, Node
from sparsum.scalar.dtypes import DType, element_type
from sparsum.scalar.operators import MULTIPLY, Operator

DENSE = Format("dense")


class Request(NamedTuple):
    definition: Definition
    extents: dict[Index, int]
    format: Format
    purpose: str


def default_format(shape: Sequence[int], entries: int) -> Format:
    """CSR for a matrix, unless its positions would dwarf its entries; otherwise CSF."""
    return as_format("csr" if len(shape) == 2 and shape[0] <= 16 * entries + 2**16 else "csf")


def einsum(operands: Sequence[Data], text: str, format: Format | None) -> Request:
    labels = subscripts.parse(text, [operand.shape for operand in operands])
    return _contract(operands, labels, _promoted(operands), format, f"einsum {text!r}")


def matmul(operands: Sequence[Data]) -> Request:
    left, right = shapes = [operand.shape for operand in operands]
    if not left or not right:
        raise ShapeError("a matrix product needs operands with at least one dimension")
    if left[-1] != right[-2:][0]:
        raise ShapeError(
            f"shapes {left} and {right} cannot be multiplied: {left[-1]} is not {right[-2:][0]}"
        )
    batch = subscripts.names(max(len(left), len(right), 2) - 2, first=3)
    rows, columns = ("i",) * (len(left) > 1), ("k",) * (len(right) > 1)
    indices = [(*batch, *rows, "j")[-len(left) :], (*batch, "j", *columns)[-len(right) :]]
    labels = subscripts.resolve(indices, (*batch, *rows, *columns), shapes)
    return _contract(operands, labels, _promoted(operands), None, "a matrix product")


def total(operands: Sequence[Data], axes: tuple[int, ...], dtype: DType, keepdims: bool) -> Request:
    (operand,) = operands
    indices = subscripts.names(operand.ndim)
    kept = tuple(index for axis, index in enumerate(indices) if axis not in axes)
    labels = subscripts.resolve([indices], kept, [operand.shape])
    request = _contract(operands, labels, dtype, None, "a sum")
    if not keepdims or not axes:
        return request
    # A kept dimension is a new index of extent one, which the value does not depend on.
    result = tuple(f"{index}_kept" if axis in axes else index for axis, index in enumerate(indices))
    extents = dict.fromkeys(result, 1) | labels.extents
    format = DENSE if request.format.is_dense else Format("csf")
    return Request(Definition(result, request.definition.value), extents, format, request.purpose)


def elementwise(operands: Sequence[Data], op: Operator) -> Request:
    labels = subscripts.broadcast([operand.shape for operand in operands])
    dtype = op.result_type(*(operand.dtype for operand in operands))
    args = _accesses(operands, labels, dtype)
    value = nodes.Map(dtype, tuple(args), op)
    dense = nodes.survives(value, lambda access: isinstance(operands[access.operand], Storage))
    format = DENSE if dense else _sparse_format(operands, labels)
    return Request(Definition(labels.result, value), labels.extents, format, f"an elementwise {op}")


def copy(operands: Sequence[Data], format: Format, dtype: DType, drop_zeros: bool) -> Request:
    labels = subscripts.broadcast([operands[0].shape])
    (value,) = _accesses(operands, labels, dtype)
    if drop_zeros:
        value = nodes.Nonzero(dtype, (value,))
    return Request(
        Definition(labels.result, value), labels.extents, format, f"a conversion to {format}"
    )


def _promoted(operands: Sequence[Data]) -> DType:
    return element_type(np.result_type(*(operand.dtype for operand in operands)))


def _accesses(operands: Sequence[Data], labels: Labels, dtype: DType) -> list[Node]:
    return [
        nodes.convert(nodes.access(number, indices, operand.dtype), dtype)
        for number, (operand, indices) in enumerate(zip(operands, labels.operands, strict=True))
    ]


def _contract(
    operands: Sequence[Data], labels: Labels, dtype: DType, format: Format | None, purpose: str
) -> Request:
    summed = [index for index in labels.extents if index not in labels.result]
    value = nodes.total(nodes.combine(MULTIPLY, _accesses(operands, labels, dtype)), summed)
    if format is None:
        sparse = [
            i for i, o in zip(labels.operands, operands, strict=True) if isinstance(o, Storage)
        ]
        indexed = {index for indices in sparse for index in indices} & {*labels.result}
        mostly_dense = summed and len(indexed) <= 1 and all(len(indices) > 1 for indices in sparse)
        format = DENSE if mostly_dense or not labels.result else _sparse_format(operands, labels)
    return Request(Definition(labels.result, value), labels.extents, format, purpose)


def _sparse_format(operands: Sequence[Data], labels: Labels) -> Format:
    """The format of the first sparse operand that suits the result, or else the default."""
    sparse = [
        (o, i) for o, i in zip(operands, labels.operands, strict=True) if isinstance(o, Storage)
    ]
    shape = [labels.extents[index] for index in labels.result]
    entries = sum(len(operand.values) for operand, _ in sparse)
    for operand, indices in sparse:
        format = operand.type.format
        if len(sparse) == 1 and sorted(indices) == sorted(labels.result):  # It shares the pattern.
            return format.transposed([indices.index(index) for index in labels.result])
        if operand.ndim == len(shape) and format.holds_any_pattern:
            # Dense levels are kept only where they would not grow out of proportion.
            pairs = zip(format.levels, format.order, strict=True)
            if all(
                shape[d] <= max(operand.shape[d], 16 * entries + 2**16)
                for level, d in pairs
                if level.full
            ):
                return Format(format.levels, order=format.order)
    return default_format(shape, entries)
