"""Each operation as a definition in the tensor graph, with the format of its result.

These functions read only what is in the operands' signatures, so `dispatch` can remember what
they return.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsum.eager import subscripts
from sparsum.eager.operands import Broadcast, Content, base_of, element_of, is_sparse
from sparsum.eager.subscripts import Indices, Labels
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.formats.format import Format, as_format
from sparsum.formats.spelling import Layout
from sparsum.formats.storage import Storage
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Access, Definition, Index, Node
from sparsum.scalar.dtypes import BOOL, FLOAT64, INT64, Array, DType
from sparsum.scalar.operators import MULTIPLY, Operator
from sparsum.schedule.commands import Schedule

DENSE = Format("dense")


class Request(NamedTuple):
    """`constants` follow the operands. The result is converted to `element`, if that is given."""

    definition: Definition
    extents: dict[Index, int]
    format: Format
    purpose: str
    element: Element | None = None
    constants: tuple[Array, ...] = ()
    schedule: Schedule | None = None


def default_format(shape: Sequence[int], entries: int) -> Format:
    """CSR for a matrix, unless its positions would dwarf its entries; otherwise CSF."""
    return as_format("csr" if len(shape) == 2 and _in_proportion(shape[0], entries) else "csf")


def _in_proportion(size: int, entries: int) -> bool:
    return size <= (16 << entries.bit_length()) + 2**16


def einsum(
    operands: Sequence[Content], text: str, format: Format | None, at_least: DType | None = None
) -> Request:
    labels = subscripts.parse(text, [operand.shape for operand in operands])
    element = _promoted(operands, at_least)
    return _contract(operands, labels, element, compute_type(element), format, f"einsum {text!r}")


def matmul(operands: Sequence[Content]) -> Request:
    labels = subscripts.matmul([operand.shape for operand in operands])
    element = _promoted(operands, None)
    return _contract(operands, labels, element, compute_type(element), None, "a matrix product")


def total(
    operands: Sequence[Content],
    axes: tuple[int, ...],
    element: Element,
    keepdims: bool,
    format: Format | None,
) -> Request:
    (operand,) = operands
    indices = subscripts.names(operand.ndim)
    kept = tuple(index for axis, index in enumerate(indices) if axis not in axes)
    labels = subscripts.resolve([indices], kept, [operand.shape])
    # NumPy sums pairwise. A running sum is as accurate only in double precision.
    dtype = compute_type(element)
    dtype = np.promote_types(dtype, FLOAT64) if dtype.kind in "fc" else dtype
    request = _contract(operands, labels, element, dtype, format, "a sum")
    if not keepdims or not axes:
        return request
    # A kept dimension is a new index of extent one, which the value does not depend on.
    result = tuple(f"{index}_kept" if axis in axes else index for axis, index in enumerate(indices))
    return request._replace(
        definition=Definition(result, request.definition.value),
        extents=dict.fromkeys(result, 1) | request.extents,
        format=format or (DENSE if request.format.is_dense else Format("csf")),
    )


def elementwise(operands: Sequence[Content], op: Operator) -> Request:
    labels = subscripts.broadcast([operand.shape for operand in operands])
    element = as_element(op.result_type(*(operand.dtype for operand in operands)))
    dtype = compute_type(element)
    value = nodes.Map(dtype, tuple(_accesses(operands, labels, dtype)), op)
    dense = nodes.survives(value, lambda access: is_sparse(operands[access.operand]))
    format = DENSE if dense else _sparse_format(operands, labels)
    return Request(
        Definition(labels.result, value), labels.extents, format, f"an elementwise {op}", element
    )


def copy(operands: Sequence[Content], format: Format, drop_zeros: bool) -> Request:
    """The result has the operand's values as they are computed with, not as they are stored."""
    labels = subscripts.broadcast([operands[0].shape])
    (value,) = _accesses(operands, labels, compute_type(element_of(operands[0])))
    if drop_zeros:
        value = nodes.Nonzero(value.dtype, (value,))
    return Request(
        Definition(labels.result, value), labels.extents, format, f"a conversion to {format}"
    )


def pattern(operands: Sequence[Content], format: Format) -> Request:
    request = copy(operands, format, drop_zeros=False)
    ones = nodes.Pattern(BOOL, (request.definition.value,))
    return request._replace(definition=Definition(request.definition.indices, ones))


def fused(
    operands: Sequence[Content],
    definition: Definition,
    extents: tuple[tuple[Index, int], ...],
    indices: tuple[Indices, ...],
    format: Format | None,
    element: Element,
    schedule: Schedule | None,
) -> Request:
    """A definition that is already made. `indices` are those of each operand."""
    if format is None:
        labels = Labels(list(indices), definition.indices, dict(extents))
        format = _sparse_format(operands, labels)
        # What a filter leaves of a pattern may not fit the format that held it.
        filters = any(isinstance(node, nodes.Nonzero) for node in definition.value.walk())
        if filters and not format.for_rank(len(labels.result)).holds_any_pattern:
            format = Format("csf")
    return Request(definition, dict(extents), format, "an expression", element, schedule=schedule)


def count_entries(operands: Sequence[Content]) -> Request:
    labels = subscripts.broadcast([operands[0].shape])
    stored = _accesses(operands, labels, compute_type(element_of(operands[0])))
    value = nodes.total(nodes.Pattern(INT64, tuple(stored)), labels.result)
    return Request(Definition((), value), labels.extents, DENSE, "a count")


def _promoted(operands: Sequence[Content], at_least: DType | None) -> Element:
    return common_element([o.dtype for o in operands] + ([] if at_least is None else [at_least]))


def common_element(dtypes: Sequence[DType]) -> Element:
    try:
        return as_element(np.result_type(*dtypes))
    except np.exceptions.DTypePromotionError:  # Such as float16 with bfloat16.
        return np.result_type(*(compute_type(as_element(dtype)) for dtype in dtypes))


def access(number: int, operand: Content, indices: Indices) -> Access:
    if isinstance(operand, Broadcast):
        indices = tuple(PINNED if axis is None else indices[axis] for axis in operand.axes)
    return nodes.access(number, indices, compute_type(element_of(operand)))


def _accesses(operands: Sequence[Content], labels: Labels, dtype: DType) -> list[Node]:
    accesses = map(access, range(len(operands)), operands, labels.operands)
    return [nodes.convert(node, dtype) for node in accesses]


def _contract(
    operands: Sequence[Content],
    labels: Labels,
    element: Element,
    dtype: DType,
    format: Format | None,
    purpose: str,
) -> Request:
    factors, extents = _accesses(operands, labels, dtype), labels.extents
    summed = [index for index in extents if index not in labels.result]
    if format is None:
        sparse = [i for i, o in zip(labels.operands, operands, strict=True) if is_sparse(o)]
        indexed = {index for indices in sparse for index in indices} & {*labels.result}
        mostly_dense = summed and len(indexed) <= 1 and all(len(indices) > 1 for indices in sparse)
        dense = mostly_dense or not labels.result or not sparse
        format = DENSE if dense else _sparse_format(operands, labels)

    # A sum along which every operand is broadcast is a product with its extent.
    read = {index for factor in factors for access in factor.accesses for index in access.indices}
    idle = [index for index in summed if index not in read and extents[index]]
    constants = (_count(math.prod(extents[index] for index in idle), dtype),) if idle else ()
    factors += [nodes.access(len(operands), (), dtype)] * len(constants)
    value = nodes.total(nodes.combine(MULTIPLY, factors), [i for i in summed if i not in idle])
    extents = {index: extent for index, extent in extents.items() if index not in idle}
    return Request(Definition(labels.result, value), extents, format, purpose, element, constants)


def _count(count: int, dtype: DType) -> Array:
    """The sum of so many ones."""
    if dtype.kind in "iu":
        return np.array(count % 2**64, np.uint64).astype(dtype)
    return np.array(float(count)).astype(dtype)


def _sparse_format(operands: Sequence[Content], labels: Labels) -> Format:
    """The format of the first sparse operand that suits the result, or else the default."""
    bases = [base_of(operand) for operand in operands if is_sparse(operand)]
    shape = [labels.extents[index] for index in labels.result]
    if not bases:
        return default_format(shape, 0)
    entries = max(base.counts[-1] for base in bases if isinstance(base, Storage))
    pairs = zip(operands, labels.operands, strict=True)
    stored = [(o, indices) for o, indices in pairs if isinstance(o, Storage) and is_sparse(o)]
    aligned = [
        o.type.format.transposed([indices.index(index) for index in labels.result])
        for o, indices in stored
        if sorted(indices) == sorted(labels.result)
    ]
    if len(aligned) == len(bases) == 1:
        return aligned[0]  # The result shares its pattern.
    if len(aligned) == len(bases) and all(f == aligned[0] and _is_blocked(f) for f in aligned):
        return _without_widths(aligned[0])
    model = next((operand for operand, _ in stored if _suits(operand, shape, entries)), None)
    return format_like(model, shape, entries)


def format_like(model: Content | None, shape: Sequence[int], entries: int) -> Format:
    """The levels of `model` if they suit a result of this shape and size, or else the default."""
    if isinstance(model, Storage) and _suits(model, shape, entries):
        return _without_widths(model.type.format)
    return default_format(shape, entries)


def _suits(model: Storage, shape: Sequence[int], entries: int) -> bool:
    fits = model.ndim == len(shape) and model.type.format.holds_any_pattern
    return fits and _keeps_size(model, shape, entries)


def _is_blocked(format: Format) -> bool:
    """Whether it is of blocks or diagonals, and holds unions and intersections of itself."""
    exact = format.levels[-1].full or not (format.is_permutation or format.pads)
    return exact and all("require" not in traits.asks for traits in format.traits)


def _keeps_size(operand: Storage, shape: Sequence[int], entries: int) -> bool:
    """Whether the operand's format would stay in proportion to the entries of a result."""
    format = operand.type.format
    if not format.is_permutation or not all(traits.compact for traits in format.traits):
        return False
    pairs = zip(format.levels, format.sizes(shape), format.sizes(operand.shape), strict=True)
    return all(
        new <= old or _in_proportion(new, entries) for level, new, old in pairs if level.full
    )


def _without_widths(format: Format) -> Format:
    fixed = format.pos_width or format.crd_width
    return Format(Layout(format.levels, format.map)) if fixed else format
