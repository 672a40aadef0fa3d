"""SciPy's sparse arrays and matrices, in and out. SciPy is imported only to export."""

import importlib
import sys
from typing import Any

from sparsum.array import conversions, operations
from sparsum.errors import ShapeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Data, Storage
from sparsum.formats.types import NARROW_LIMIT
from sparsum.scalar.dtypes import INT32, INT64, DType, element_type


def is_scipy(obj: object) -> bool:
    """No object is SciPy's unless someone has imported it, so there is no need to."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(obj))


def from_scipy(matrix: Any, dtype: DType | None, format: Format | None, copy: bool) -> Data:
    """Never changes `matrix`, and trusts none of its flags."""
    dtype = element_type(matrix.dtype if dtype is None else dtype)
    shape = conversions.checked_shape(matrix.shape)
    if matrix.format in ("csr", "csc") and matrix.ndim == 2:
        # SciPy's buffers may be longer than its positions reach.
        used = slice(max(int(matrix.indptr[-1]), 0) if len(matrix.indptr) else 0)
        own = Format(matrix.format)
        arrays = [conversions.integers(a, "indices") for a in (matrix.indptr, matrix.indices[used])]
        values = conversions.cast(matrix.data[used], dtype)
        keeps = format is None or format == own
        data = conversions.from_arrays(own, shape, arrays, values, copy and keeps)
        return data if format is None else conversions.convert(data, format, dtype)
    listed = matrix.tocoo()
    if format is None:
        format = (
            Format("coo")
            if matrix.format == "coo"
            else operations.default_format(shape, listed.nnz)
        )
    coordinates = [conversions.integers(row, "coordinates") for row in listed.coords]
    return conversions.from_entries(
        coordinates, conversions.cast(listed.data, dtype), shape, format
    )


def to_scipy(data: Data) -> Any:
    """A SciPy array with buffers of its own: CSR or CSC for those formats, and otherwise COO."""
    sparse = importlib.import_module("scipy.sparse")

    if not data.ndim:
        raise ShapeError("SciPy has no sparse array without dimensions: use to_numpy()")
    if not isinstance(data, Storage):
        format = Format("csr" if data.ndim == 2 else "coo")
        return to_scipy(conversions.convert(data, format, data.dtype))
    index = INT32 if max(*data.shape, len(data.values)) <= NARROW_LIMIT else INT64
    if (name := data.type.format.name) in ("csr", "csc"):
        positions, coordinates = (array.astype(index) for array in data.arrays)
        make = sparse.csr_array if name == "csr" else sparse.csc_array
        matrix = make((data.values.copy(), coordinates, positions), shape=data.shape)
    else:
        rows, values = conversions.entries_of(data)
        indices = tuple(row.astype(index) for row in rows)
        matrix = sparse.coo_array((values.copy(), indices), shape=data.shape)
    matrix.has_canonical_format = True
    return matrix
