"""SciPy's sparse arrays and matrices, in and out. SciPy is imported only to export."""

import importlib
import sys
from typing import Any

import numpy as np

from sparsum.eager import buffers, conversions, importing, operations, values
from sparsum.eager.operands import Content, element_of, is_sparse
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError, ShapeError
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage
from sparsum.formats.types import NARROW_LIMIT, SparseType
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INT32, INT64, Array, DType


def is_scipy(obj: object) -> bool:
    """No object is SciPy's unless someone has imported it, so there is no need to."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(obj))


def from_scipy(matrix: Any, element: Element | None, format: Format | None, copy: bool) -> Result:
    """Never changes `matrix`, and trusts none of its flags."""
    element = as_element(matrix.dtype) if element is None else element
    shape = importing.checked_shape(matrix.shape)
    if matrix.format == "dia":
        own = from_diagonals(matrix.offsets, matrix.data, shape)
    elif matrix.format in ("csr", "csc", "bsr") and matrix.ndim == 2:
        name = "bsr({},{})".format(*matrix.blocksize) if matrix.format == "bsr" else matrix.format
        # SciPy's buffers may be longer than its positions reach.
        used = slice(max(int(matrix.indptr[-1]), 0) if len(matrix.indptr) else 0)
        arrays = [importing.integers(a, "indices") for a in (matrix.indptr, matrix.indices[used])]
        plain = values.rounded(matrix.data[used].reshape(-1), element)
        keeps = format is None or format == name
        own = importing.from_arrays(as_format(name), shape, arrays, plain, copy and keeps)
    elif matrix.format == "coo" and not copy and (format is None or format == "coo"):
        rows = [importing.integers(row, "coordinates") for row in matrix.coords]
        arrays = [np.array([0, len(matrix.data)], INT64), *rows]
        coo, plain = as_format("coo").for_rank(len(shape)), values.rounded(matrix.data, element)
        own = importing.from_arrays(coo, shape, arrays, plain, copy=False)
    else:
        listed = matrix.tocoo()
        default = (
            as_format("coo")
            if matrix.format == "coo"
            else operations.default_format(shape, listed.nnz)
        )
        coordinates = [importing.integers(row, "coordinates") for row in listed.coords]
        return importing.from_entries(coordinates, listed.data, shape, format or default, element)
    return conversions.convert(own, format or conversions.format_of(own), element)


def lend(matrix: Any) -> Result:
    """`matrix` as an operand of one call, whose result must not keep its buffers."""
    data = from_scipy(matrix, None, None, copy=False)
    if isinstance(data, Storage):
        data.lent = True
    return data


def from_diagonals(offsets: Array, data: Array, shape: tuple[int, ...]) -> Result:
    """The zeros of a DIA matrix are absent, as is whatever lies past its edges."""
    (rows, columns), offsets = shape, importing.integers(offsets, "offsets").astype(INT64)
    data = importing.dense_array(data)
    if data.ndim != 2 or offsets.shape != data.shape[:1] or len(np.unique(offsets)) < len(offsets):
        raise FormatError("invalid buffers: a DIA matrix needs one distinct offset for each row")
    kept = [k for k in np.argsort(offsets).tolist() if -rows < offsets[k] < columns]
    plain = memory.allocate((len(kept), columns), data.dtype, True, "a conversion to dia")
    for row, k in zip(plain, kept, strict=True):
        inside = slice(max(offsets[k], 0), min(rows + offsets[k], columns, data.shape[1]))
        row[inside] = data[k, inside]
    return on_diagonals(offsets[kept], plain, shape)


def on_diagonals(offsets: Array, plain: Array, shape: tuple[int, ...]) -> Storage:
    """DIA on `plain`, which is zero past the edges. The offsets must ascend, and be in bounds."""
    type = SparseType.fitting(as_format("dia"), plain.dtype, shape, count := len(offsets))
    arrays = [
        np.array([0, count], type.positions),
        (offsets + (shape[0] - 1)).astype(type.coordinates),
        (plain != 0).view(np.uint8).ravel(),
    ]
    return Storage(type, shape, arrays, plain.ravel(), [count, plain.size])


def compressed_name(content: Content) -> str | None:
    """Which of CSR, CSC and BSR the tensor is in, if other libraries can hold it so."""
    format = conversions.format_of(content)
    name = (format.name or "")[:3]
    if name == "bsr" and np.remainder(content.shape, format.sizes(content.shape)[2:]).any():
        return None
    return name if name in ("csr", "csc", "bsr") else None


def compressed_arrays(content: Content) -> tuple[Array, Array, Array]:
    """The positions, coordinates and values of such a tensor. Blocks keep their two axes."""
    data = _widened(content, conversions.format_of(content))
    positions, coordinates = data.arrays
    return positions, coordinates, data.values.reshape(-1, *data.type.format.sizes(data.shape)[2:])


def _widened(content: Content, format: Format) -> Storage:
    data = conversions.convert(content, format, compute_type(element_of(content)))
    assert isinstance(data, Storage)
    return data


def to_scipy(content: Content, copy: bool = True) -> Any:
    """A SciPy array in the same format, if SciPy has it. What it shares is read-only."""
    sparse, shape = importlib.import_module("scipy.sparse"), content.shape
    if not shape:
        raise ShapeError("SciPy has no sparse array without dimensions: use to_numpy()")
    format = conversions.format_of(content)
    if not is_sparse(content):
        format = as_format("csr" if len(shape) == 2 else "coo")
    data = _widened(content, format)
    index = INT32 if max(*shape, data.counts[-1]) <= NARROW_LIMIT else INT64
    if not copy and data.type.coordinates == INT64:
        index = INT64

    def given(array: Array, dtype: DType = index) -> Array:
        made = array.astype(dtype, "C", copy=copy)
        return buffers.read_only(made) if made is array else made

    if name := compressed_name(data):
        positions, coordinates, plain = compressed_arrays(data)
        arrays = given(plain, data.dtype), given(coordinates), given(positions)
        matrix = getattr(sparse, f"{name}_array")(arrays, shape=shape)
    elif format.name == "dia" and np.array_equal(data.values != 0, data.arrays[2]):
        # SciPy's DIA would take a stored zero for absent, and what lies in a hole for an entry.
        offsets = data.arrays[1].astype(INT64) - (shape[0] - 1)
        diagonals = given(data.values, data.dtype).reshape(len(offsets), shape[1])
        return sparse.dia_array((diagonals, offsets), shape=shape)
    else:
        listed = data.arrays[1:], data.values
        rows, plain = listed if format == "coo" else conversions.entries_of(data)
        matrix = sparse.coo_array((given(plain, data.dtype), tuple(map(given, rows))), shape=shape)
    matrix.has_canonical_format = True
    return matrix
