"""The arrays of PyTorch and of pydata/sparse, in and out. Each is imported only to export."""

import importlib
import math
import sys
from typing import Any

import numpy as np

from sparsum.eager import conversions, devices, importing, scipy_arrays, values
from sparsum.eager.operands import Content, element_of, is_sparse
from sparsum.elements.element import compute_type
from sparsum.elements.registry import as_element
from sparsum.errors import ArgumentError, UnsupportedTypeError
from sparsum.formats import spelling
from sparsum.formats.format import Format, as_format
from sparsum.formats.maps import Digit, Variable
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INT64, Array, named_type


def is_foreign(obj: object) -> bool:
    return _is_a(obj, "torch", "Tensor") or _is_a(obj, "sparse", "SparseArray")


def _is_a(obj: object, module: str, name: str) -> bool:
    """No object is a library's unless someone has imported it, so there is no need to."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def from_foreign(obj: Any, copy: bool) -> tuple[Result, Any]:
    """The content, in the source's own format, and the fill. A dense array is never copied."""
    if _is_a(obj, "torch", "Tensor"):
        return _from_torch(obj, copy), None
    return _from_pydata(obj, copy), obj.fill_value


def _built(
    format: Format, shape: tuple[int, ...], arrays: list[Array], given: Array, copy: bool
) -> Result:
    element = as_element(given.dtype)
    plain = values.rounded(given.reshape(-1), element)
    arrays = [importing.integers(array, "indices") for array in arrays]
    return values.recode(importing.from_arrays(format, shape, arrays, plain, copy), element)


def _listed(coords: Array, given: Array, shape: tuple[int, ...], copy: bool) -> Result:
    """COO, where the last dimensions may be dense and have no coordinates."""
    if not len(coords):
        return np.asarray(given.sum(axis=0, dtype=given.dtype))
    levels = spelling.FAMILIES["coo"](len(coords)) + ["dense"] * (len(shape) - len(coords))
    return _built(Format(levels), shape, [np.array([0, len(given)]), *coords], given, copy)


def _from_pydata(array: Any, copy: bool) -> Result:
    shape = importing.checked_shape(array.shape)
    if not shape:
        return np.asarray(array.todense())
    if len(shape) == 2 and (axes := getattr(array, "compressed_axes", None)):
        format = as_format("csc" if axes[0] else "csr")
        return _built(format, shape, [array.indptr, array.indices], array.data, copy)
    listed = array.asformat("coo")
    return _listed(listed.coords, listed.data, shape, copy)


def _from_torch(tensor: Any, copy: bool) -> Result:
    if tensor.requires_grad:
        raise ArgumentError("the tensor would lose its gradient: call detach() first")
    if tensor.is_cuda:  # A sparse structure is checked on the host, as one from outside always is.
        if not str(tensor.layout).endswith("strided"):
            return devices.moved(_from_torch(tensor.cpu(), False), "cuda")  # type: ignore[return-value]
        return importing.dense_array(tensor)
    layout, shape = str(tensor.layout).removeprefix("torch."), tuple(tensor.shape)
    if layout == "strided":
        return _numpy(tensor)
    if layout == "sparse_coo":
        return _listed(_numpy(tensor._indices()), _numpy(tensor._values()), shape, copy)
    if layout in ("sparse_csr", "sparse_bsr"):
        return _from_compressed(tensor, tensor.crow_indices(), tensor.col_indices(), 1, copy)
    if layout in ("sparse_csc", "sparse_bsc"):
        return _from_compressed(tensor, tensor.ccol_indices(), tensor.row_indices(), -1, copy)
    raise UnsupportedTypeError(f"the layout {tensor.layout} is not supported")


def _from_compressed(tensor: Any, starts: Any, indices: Any, step: int, copy: bool) -> Result:
    """Batch dimensions, two that may be in blocks, and dense ones. A `step` of -1 swaps the two."""
    starts, indices, given = _numpy(starts), _numpy(indices), _numpy(tensor.values())
    first, count = starts.ndim - 1, indices.shape[-1]
    block = given.shape[first + 1 : given.ndim - tensor.dense_dim()]
    outer: list[Variable] = [Digit(first + d, n, None) for d, n in enumerate(block)]
    inner = [Digit(first + d, 1, n) for d, n in enumerate(block)]
    pair = (outer or [first, first + 1])[::step]
    variables = (*range(first), *pair, *inner, *range(first + 2, tensor.ndim))
    names = ["compressed" if n == first + 1 else "dense" for n in range(len(variables))]
    if first:  # Each batch counts its positions from zero.
        batches = math.prod(starts.shape[:-1])
        ends = (
            starts.reshape(batches, starts.shape[-1])[:, 1:] + count * np.arange(batches)[:, None]
        )
        starts = np.append(0, ends)
    format = Format(spelling.Layout(spelling.read_levels(names), variables))
    return _built(format, tuple(tensor.shape), [starts, indices.reshape(-1)], given, copy)


def _numpy(tensor: Any) -> Array:
    """PyTorch exports only the dtypes that NumPy itself has, so others go as their bits."""
    name = str(tensor.dtype).removeprefix("torch.")
    if hasattr(np, name):
        return importing.dense_array(tensor.numpy(force=True))
    as_element(name)  # Refuses those that cannot be stored here.
    bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
    return _numpy(tensor.view(bits)).view(named_type(name))


def to_torch(content: Content, copy: bool = True) -> Any:
    """Indices are always copied: tensors share them, and torch may write to its own."""
    torch, shape = importlib.import_module("torch"), content.shape
    wide = compute_type(element_of(content))
    narrow = getattr(torch, content.dtype.name, None) if wide.kind == "f" else None

    def numbers(array: Array) -> Any:
        tensor = torch.from_numpy(values.cast(array, wide, copy or not array.flags.writeable))
        return tensor if narrow is None else tensor.to(narrow)

    def indices(array: Array) -> Any:
        return torch.from_numpy(array.astype(INT64))

    if not is_sparse(content):
        return numbers(conversions.dense(content, wide))
    if (name := scipy_arrays.compressed_name(content)) is None:
        rows, listed = conversions.entries_of(content)
        parts = indices(np.stack(rows)), numbers(listed)
        return torch.sparse_coo_tensor(*parts, shape, is_coalesced=True, check_invariants=False)
    positions, coordinates, plain = scipy_arrays.compressed_arrays(content)
    make = getattr(torch, f"sparse_{name}_tensor")
    return make(
        indices(positions), indices(coordinates), numbers(plain), shape, check_invariants=False
    )


def to_pydata(content: Content, fill: Any) -> Any:
    sparse, shape = importlib.import_module("sparse"), content.shape
    if not is_sparse(content):
        return sparse.COO.from_numpy(conversions.dense(content, compute_type(element_of(content))))
    options = {"shape": shape, "fill_value": compute_type(element_of(content)).type(fill)}
    if (name := scipy_arrays.compressed_name(content)) in ("csr", "csc"):
        positions, coordinates, plain = scipy_arrays.compressed_arrays(content)
        arrays = np.array(plain), coordinates.astype(INT64), positions.astype(INT64)
        return sparse.GCXS(arrays, compressed_axes=(int(name == "csc"),), **options)
    rows, listed = conversions.entries_of(content)
    coords = np.stack(rows, dtype=INT64)
    return sparse.COO(coords, np.array(listed), has_duplicates=False, sorted=True, **options)
