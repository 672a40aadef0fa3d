"""The methods and attributes of SciPy's sparse arrays that NumPy's arrays lack."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from sparsum.array.data import Values
from sparsum.errors import AttributeMissingError, ShapeError
from sparsum.formats.format import Format
from sparsum.scalar.dtypes import Array


def _converter(format: str) -> Any:
    def method(self: Any, copy: bool = False) -> Any:
        return self.asformat(format)

    method.__doc__ = f"The tensor as {format.upper()}."
    return method


def _ufunc(ufunc: np.ufunc) -> Any:
    def method(self: Any, *others: Any) -> Any:
        return ufunc(self, *others)

    method.__doc__ = f"As `numpy.{ufunc.__name__}`."
    return method


class ScipyMethods:
    __slots__ = ()

    has_sorted_indices = has_canonical_format = True

    tocsr, tocsc, tocoo, todia = map(_converter, ("csr", "csc", "coo", "dia"))
    tolil = todok = tocsr  # Any tensor can be assigned to.
    multiply, maximum, minimum = map(_ufunc, (np.multiply, np.maximum, np.minimum))
    sqrt, sign, rint, floor, ceil = map(_ufunc, (np.sqrt, np.sign, np.rint, np.floor, np.ceil))
    trunc, expm1, log1p, sin, tan = map(_ufunc, (np.trunc, np.expm1, np.log1p, np.sin, np.tan))
    arcsin, arctan, sinh, tanh = map(_ufunc, (np.arcsin, np.arctan, np.sinh, np.tanh))
    arcsinh, arctanh, deg2rad, rad2deg = map(
        _ufunc, (np.arcsinh, np.arctanh, np.deg2rad, np.rad2deg)
    )

    def tobsr(self: Any, blocksize: tuple[int, int] | None = None, copy: bool = False) -> Any:
        """The tensor as BSR."""
        blocksize = blocksize or getattr(self, "blocksize", None)
        return self.asformat("bsr({},{})".format(*blocksize or (1, 1)))

    def toarray(self: Any, order: Any = None, out: Array | None = None) -> Array:
        """A new dense array, or `out`."""
        if out is None:
            return np.asarray(self.to_numpy(), order=order)
        if out.shape != self.shape:
            raise ShapeError(f"out has shape {out.shape}, but the tensor has {self.shape}")
        np.copyto(out, self.to_numpy())
        return out

    todense = toarray

    def power(self: Any, n: Any, dtype: Any = None) -> Any:
        """Each element to this power."""
        return (self if dtype is None else self.astype(dtype)) ** n

    def getnnz(self: Any, axis: int | None = None) -> Any:
        """The number of stored entries, in all or along an axis."""
        return self.nnz if axis is None else self.pattern().sum(axis).to_numpy()

    def getrow(self: Any, i: int) -> Any:
        """A row, as a matrix."""
        return self[np.array([i])]

    def getcol(self: Any, j: int) -> Any:
        """A column, as a matrix."""
        return self[:, j, None].asformat(self.format)

    @property
    def A1(self: Any) -> Array:
        """A dense tensor as a new flat array, for the idiom `A.sum(axis).A1`."""
        if not self.format.is_dense:
            raise AttributeMissingError("a sparse tensor has no A1: call toarray()")
        return np.array(self).ravel()

    def count_nonzero(self: Any, axis: int | None = None) -> Any:
        """The number of elements that are not zero, in all or along an axis."""
        counts = self.functions[np.count_nonzero](self, axis)
        return counts if self.is_traced else counts.to_numpy()[()]

    def nonzero(self: Any) -> tuple[Array, ...]:
        """The coordinates of the elements that are not zero, as arrays."""
        return tuple(row.to_numpy() for row in self.functions[np.nonzero](self))

    def diagonal(self: Any, k: int = 0, axis1: int = 0, axis2: int = 1, offset: int = 0) -> Any:
        """A matrix's diagonal as an array. For more dimensions, as `sparsum.diagonal`."""
        if self.ndim > 2 or self.is_traced:
            return np.diagonal(self, k or offset, axis1, axis2)
        return self.functions["diagonal"](self, k or offset, axis1, axis2).to_numpy()

    def setdiag(self: Any, values: Any, k: int = 0) -> None:
        """Assigns to a diagonal, or to as much of it as there are values for."""
        top, left = max(-k, 0), max(k, 0)
        if self.ndim != 2 or (count := min(self.shape[0] - top, self.shape[1] - left)) <= 0:
            raise ShapeError(f"shape {self.shape} has no diagonal {k}")
        if np.ndim(values):
            count = len(values := values[:count])
        self[np.arange(top, top + count), np.arange(left, left + count)] = values

    def eliminate_zeros(self: Any) -> None:
        """Drops the entries that equal the fill, in place."""
        self._become(self.prune())

    def resize(self: Any, *shape: Any) -> None:
        """Cuts the tensor to a shape or pads it with its fill, in place."""
        sizes: Any = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        if len(sizes) != self.ndim or min(sizes, default=0) < 0:
            raise ShapeError(f"shape {self.shape} cannot be resized to {tuple(sizes)}")
        cut = self[tuple(map(slice, sizes))]
        widths = [(0, new - old) for new, old in zip(sizes, cut.shape, strict=True)]
        padded = self.functions[np.pad](cut, widths, constant_values=self.fill_value)
        self._become(padded.asformat(self.format))

    def sum_duplicates(self) -> None:
        """There is nothing to do: a tensor's entries are always sorted and distinct."""

    sort_indices = sum_duplicates

    def check_format(self, full_check: bool = True) -> None:
        """There is nothing to do: buffers were checked as they came in."""

    def sorted_indices(self: Any) -> Any:
        """A copy."""
        return self.copy()

    def _buffer(self: Any, name: str, attribute: str, *formats: str) -> Array:
        own = self.format
        # SciPy gives a row as COO, and the transpose of COO too.
        is_list = self.ndim == 1 and own == "csf"
        is_list |= own.is_permutation and own == Format("coo", order=own.order)
        if ("coo" if is_list else (own.name or "")[:3]) not in formats:
            raise AttributeMissingError(f"{own} has no {attribute}: call to{formats[0]}()")
        buffer: Array = self.to_device("cpu").buffers[name]
        return buffer

    @property
    def indptr(self) -> Array:
        """The positions of CSR, CSC or BSR."""
        return self._buffer("positions1", "indptr", "csr", "csc", "bsr")

    @property
    def indices(self) -> Array:
        """The coordinates of CSR, CSC or BSR."""
        return self._buffer("coordinates1", "indices", "csr", "csc", "bsr")

    @property
    def blocksize(self: Any) -> tuple[int, ...]:
        """The shape of BSR's blocks."""
        self._buffer("positions1", "blocksize", "bsr")
        return tuple(self.format.sizes(self.shape)[2:])

    @property
    def offsets(self: Any) -> Any:
        """Which diagonals DIA stores."""
        return self._buffer("coordinates0", "offsets", "dia").astype(int) - (self.shape[0] - 1)

    @property
    def coords(self: Any) -> tuple[Array, ...]:
        """The coordinates of COO, by dimension."""
        rows = [self._buffer(f"coordinates{n}", "coords", "coo") for n in range(self.ndim)]
        return tuple(rows[level] for level in np.argsort(self.format.order))

    @property
    def row(self) -> Array:
        return self.coords[-2]

    @property
    def col(self) -> Array:
        return self.coords[-1]

    @property
    def data(self: Any) -> Array:
        """The values of CSR, CSC, BSR or COO. Assign to it or to its elements to change them."""
        shown: Any
        shown, storage = getattr(self, "_shown", (None, None))
        if storage is not self._stored:
            values = self._buffer("values", "data", "csr", "csc", "bsr", "coo")
            block = self.format.sizes(self.shape)[2:] if not self.format.is_permutation else []
            shown = Values(values.shape if not block else (len(self.indices), *block), values.dtype)
            shown.view(np.ndarray)[...] = values.reshape(shown.shape)
            shown.owner, shown.flags.writeable = weakref.ref(self), False
            self._shown = shown, self._stored
        array: Array = shown
        return array

    @data.setter
    def data(self: Any, new: Any) -> None:
        old, array = self.data, np.array(new)
        if array.shape != old.shape:
            raise ShapeError(f"there are values of shape {old.shape}, not {array.shape}")
        self._become(self._with_values(array.ravel()))
        if new is old:
            self._shown = old, self._stored
