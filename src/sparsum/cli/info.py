"""`sparsum info`: what a tensor looks like, and what each format would make of it."""

from collections.abc import Iterator

import numpy as np

import sparsum as ss
from sparsum.array.tensor import data_of
from sparsum.eager import conversions
from sparsum.runtime import memory
from sparsum.scalar.dtypes import Array

_MATRIX_FORMATS = (
    "csr",
    "csc",
    "coo",
    "dcsr",
    "dcsc",
    "bsr(2,2)",
    "bsr(3,3)",
    "bsr(4,4)",
    "dia",
    "ell",
    "sell",
    "2:4",
    "dense,delta",
    "dense,bitmap",
    "dense,hashed",
)
_TENSOR_FORMATS = ("csf", "csl", "coo")

# A format is measured by building it, unless one of its arrays would be so many times COO's size.
_HOPELESS = 16


def describe(tensor: ss.Tensor) -> Iterator[str]:
    listed = tensor.asformat("coo").with_fill(0) if tensor.ndim else tensor
    rows = {
        "shape": " x ".join(map(str, tensor.shape)) or "scalar",
        "dtype": str(tensor.dtype),
        "entries": f"{listed.nnz:,}"
        + (f" ({listed.nnz / tensor.size:.3%} of all elements)" if tensor.size else ""),
    }
    if tensor.fill_value != 0:
        rows["fill"] = str(tensor.fill_value)
    if tensor.ndim and listed.nnz:
        rows |= _structure(listed)
    yield from (f"{name:16}{text}" for name, text in rows.items())
    yield f"\n{'format':16}{'bytes':>16}"
    yield f"{'dense':16}{tensor.size * tensor.dtype.itemsize:16,}"
    for name in _MATRIX_FORMATS if tensor.ndim == 2 else _TENSOR_FORMATS * bool(tensor.ndim):
        yield f"{name:16}{_size_in(listed, name):>16}"


def _structure(listed: ss.Tensor) -> dict[str, str]:
    coordinates, values = conversions.entries_of(data_of(listed))
    distinct = len(np.unique(values))
    rows = {
        "values": f"all {values[0]}"
        if distinct == 1
        else f"{distinct:,} distinct, {np.sum(values == 0):,} stored zeros"
    }
    names = (
        ("row", "column") if listed.ndim == 2 else (f"axis {axis}" for axis in range(listed.ndim))
    )
    for name, along, size in zip(names, coordinates, listed.shape, strict=True):
        rows[f"per {name}"] = _spread(along, size)
    if listed.ndim == 2:
        offsets = np.unique(coordinates[1].astype(np.int64) - coordinates[0])
        rows["diagonals"] = f"{len(offsets):,}, from {offsets[0]} to {offsets[-1]}"
        rows["symmetry"] = _symmetry(listed, coordinates, values)
    return rows


def _spread(coordinates: Array, size: int) -> str:
    counts = np.unique(coordinates, return_counts=True)[1]
    empty = size - len(counts)
    least = 0 if empty else counts.min()
    return f"{least:,} to {counts.max():,}, mean {len(coordinates) / size:.3g}, {empty:,} empty"


def _symmetry(listed: ss.Tensor, coordinates: tuple[Array, ...], values: Array) -> str:
    if listed.shape[0] != listed.shape[1]:
        return "none"
    mirrored, mirrored_values = conversions.entries_of(data_of(listed.T))
    if not np.array_equal(coordinates, mirrored):
        return "none"
    return (
        "symmetric"
        if np.array_equal(values, mirrored_values, equal_nan=True)
        else "of pattern only"
    )


def _size_in(listed: ss.Tensor, name: str) -> str:
    try:
        with memory.limited(_HOPELESS * listed.nbytes):
            return f"{listed.asformat(name).nbytes:,}"
    except MemoryError:
        return "far larger"
    except ValueError:
        return "cannot hold it"
