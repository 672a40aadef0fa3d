"""SciPy's sparse arrays and matrices, in and out. SciPy is imported only to export."""

import importlib
import sys
from typing import Any

import numpy as np

from sparsum.eager import conversions, importing, operations, values
from sparsum.eager.operands import Content, element_of, is_sparse
from sparsum.elements.element import Element, compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError, ShapeError
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage
from sparsum.formats.types import NARROW_LIMIT, SparseType
from sparsum.runtime import memory
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INT32, INT64, Array


def is_scipy(obj: object) -> bool:
    """No object is SciPy's unless someone has imported it, so there is no need to."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(obj))


def from_scipy(matrix: Any, element: Element | None, format: Format | None, copy: bool) -> Result:
    """Never changes `matrix`, and trusts none of its flags."""
    element = as_element(matrix.dtype) if element is None else element
    shape = importing.checked_shape(matrix.shape)
    if matrix.format == "dia":
        own = _from_diagonals(matrix, shape)
    elif matrix.format in ("csr", "csc", "bsr") and matrix.ndim == 2:
        name = "bsr({},{})".format(*matrix.blocksize) if matrix.format == "bsr" else matrix.format
        # SciPy's buffers may be longer than its positions reach.
        used = slice(max(int(matrix.indptr[-1]), 0) if len(matrix.indptr) else 0)
        arrays = [importing.integers(a, "indices") for a in (matrix.indptr, matrix.indices[used])]
        plain = values.rounded(matrix.data[used].reshape(-1), element)
        keeps = format is None or format == name
        own = importing.from_arrays(as_format(name), shape, arrays, plain, copy and keeps)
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


def _from_diagonals(matrix: Any, shape: tuple[int, ...]) -> Result:
    """The zeros of a DIA matrix are absent, as is whatever lies past its edges."""
    (rows, columns), offsets = shape, importing.integers(matrix.offsets, "offsets").astype(INT64)
    data = importing.dense_array(matrix.data)
    if data.ndim != 2 or offsets.shape != data.shape[:1] or len(np.unique(offsets)) < len(offsets):
        raise FormatError("invalid buffers: a DIA matrix needs one distinct offset for each row")
    kept = [k for k in np.argsort(offsets).tolist() if -rows < offsets[k] < columns]
    plain = memory.allocate((len(kept), columns), data.dtype, True, "a conversion to dia")
    for row, k in zip(plain, kept, strict=True):
        inside = slice(max(offsets[k], 0), min(rows + offsets[k], columns, data.shape[1]))
        row[inside] = data[k, inside]
    type = SparseType.fitting(as_format("dia"), data.dtype, shape, len(kept))
    arrays = [
        np.array([0, len(kept)], type.positions),
        (offsets[kept] + (rows - 1)).astype(type.coordinates),
        (plain != 0).view(np.uint8).ravel(),
    ]
    return Storage(type, shape, arrays, plain.ravel(), [len(kept), plain.size])


def to_scipy(content: Content) -> Any:
    """A SciPy array with buffers of its own, in the same format if SciPy has it."""
    sparse, shape = importlib.import_module("scipy.sparse"), content.shape
    if not shape:
        raise ShapeError("SciPy has no sparse array without dimensions: use to_numpy()")
    format = conversions.format_of(content)
    if not is_sparse(content):
        format = as_format("csr" if len(shape) == 2 else "coo")
    data = conversions.convert(content, format, compute_type(element_of(content)))
    assert isinstance(data, Storage)
    index = INT32 if max(*shape, data.counts[-1]) <= NARROW_LIMIT else INT64
    name, plain = (format.name or "")[:3], np.array(data.values, order="C")
    block = data.type.format.sizes(shape)[2:]
    if name in ("csr", "csc") or (name == "bsr" and not np.remainder(shape, block).any()):
        positions, coordinates = (array.astype(index) for array in data.arrays)
        make = getattr(sparse, f"{name}_array")
        matrix = make((plain.reshape(-1, *block), coordinates, positions), shape=shape)
    elif name == "dia" and np.count_nonzero(plain) == np.count_nonzero(data.arrays[2]):
        # With a stored zero, which SciPy's DIA would take for absent, it goes as COO.
        offsets = data.arrays[1].astype(INT64) - (shape[0] - 1)
        return sparse.dia_array((plain.reshape(len(offsets), shape[1]), offsets), shape=shape)
    else:
        rows, listed = conversions.entries_of(data)
        indices: tuple[Array, ...] = tuple(row.astype(index) for row in rows)
        matrix = sparse.coo_array((np.array(listed), indices), shape=shape)
    matrix.has_canonical_format = True
    return matrix
