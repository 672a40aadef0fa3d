"""The tensor that users hold, and its operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from sparsum.array import arithmetic, conversions, dispatch, operations, scipy_arrays
from sparsum.array.operations import DENSE
from sparsum.errors import ArgumentError, AxisError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.storage import Data, Storage
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import Array, DType, element_type

# A Tensor, except that a dense result is NumPy's own if any operand was.
Result: TypeAlias = Any


def _elementwise(op: ops.Operator, reflected: bool = False) -> Callable[[Tensor, Any], Result]:
    def method(self: Tensor, other: Any) -> Result:
        if not _is_operand(other):
            return NotImplemented
        return elementwise(op, other, self) if reflected else elementwise(op, self, other)

    return method


def _comparison(name: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: getattr(np.asarray(self), name)(other)


class Tensor:
    """An array in any storage format. Make one with `asarray`, `from_coords` or `load`.

    A tensor is a handle on buffers that are never written once built. Tensors therefore share
    buffers freely and still behave as separate values: to change a tensor, as `out=` does, is to
    point its handle at new buffers.
    """

    __slots__ = ("__weakref__", "_data", "_dense_format")

    # NumPy and SciPy then leave `array @ tensor` to this class.
    __array_ufunc__ = None
    __array_priority__ = 100.0

    def __init__(self, data: Data, dense_format: Format = DENSE) -> None:
        self._data = data
        self._dense_format = dense_format

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def format(self) -> Format:
        data = self._data
        return (
            data.type.format
            if isinstance(data, Storage)
            else self._dense_format.for_rank(data.ndim)
        )

    @property
    def fill_value(self) -> Any:
        """The value of the elements that are not stored."""
        return self.dtype.type(0)

    @property
    def nnz(self) -> int:
        """The number of stored entries, including stored zeros."""
        return len(self._data.values) if isinstance(self._data, Storage) else self.size

    @property
    def nbytes(self) -> int:
        data = self._data
        return (
            sum(a.nbytes for a in self.buffers.values())
            if isinstance(data, Storage)
            else data.nbytes
        )

    @property
    def buffers(self) -> dict[str, Array]:
        """Read-only views of each level's arrays, such as `positions1`, and of the `values`."""
        data = self._data
        if not isinstance(data, Storage):
            return {"values": _read_only(data.transpose(self.format.order).ravel())}
        named = zip((*data.type.arrays(), "values"), (*data.arrays, data.values), strict=True)
        for array in (*data.arrays, data.values):
            array.flags.writeable = False  # Or else a view of it could be made writeable.
        return {name: array.view() for name, array in named}

    # Conversions

    def asformat(self, format: FormatLike) -> Tensor:
        """The same tensor in another format. Zeros of a dense last level are dropped."""
        format = as_format(format)
        return wrap(conversions.convert(self._data, format, self.dtype), format)

    def astype(self, dtype: DTypeLike) -> Tensor:
        converted = conversions.convert(self._data, self.format, element_type(dtype))
        return Tensor(converted, self._dense_format)

    def copy(self) -> Tensor:
        """A tensor that shares no buffer with this one."""
        data = self._data
        if not isinstance(data, Storage):
            return Tensor(self.to_numpy(), self._dense_format)
        *arrays, values = (
            conversions.cast(a, a.dtype, copy=True) for a in (*data.arrays, data.values)
        )
        return Tensor(Storage(data.type, data.shape, arrays, values, data.counts))

    def to_numpy(self) -> Array:
        """A new dense array."""
        dense = conversions.dense(self._data, self.dtype)
        return conversions.cast(dense, self.dtype, copy=dense is self._data)

    def to_scipy(self) -> Any:
        """A new SciPy sparse array: CSR or CSC for those formats, and otherwise COO."""
        return scipy_arrays.to_scipy(self._data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if isinstance(self._data, Storage):
            raise UnsupportedTypeError(
                "a sparse tensor is never made dense implicitly: call to_numpy()"
            )
        return np.array(_read_only(self._data), dtype=dtype, copy=copy)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not a single number")
        return self.to_numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise UnsupportedTypeError("a tensor without dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        if not isinstance(self._data, Storage):
            elements = np.array2string(self._data, separator=", ", prefix="Tensor(")
            return f"Tensor({elements}, dtype={self.dtype})"
        return f"<Tensor of shape {self.shape}, {self.dtype}, {self.nnz} entries in {self.format}>"

    def __format__(self, spec: str) -> str:
        return str(self) if self.ndim else format(self.item(), spec)

    # Operations

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed, on the same buffers: CSR becomes CSC."""
        return Tensor(self._data.T)

    def transpose(self, *axes: Any) -> Tensor:
        """The tensor with its axes permuted, on the same buffers."""
        given = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            return self.T
        if len(order := _axes(given, self.ndim)) != self.ndim:
            raise ArgumentError(f"axes {given} must name each of {self.ndim} dimensions once")
        return Tensor(self._data.transpose(order))

    def sum(
        self,
        axis: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        """As `numpy.sum`."""
        axes = tuple(range(self.ndim)) if axis is None else _axes(axis, self.ndim)
        return deliver(arithmetic.total(self._data, axes, dtype, keepdims), (self,), out)

    __add__, __radd__ = _elementwise(ops.ADD), _elementwise(ops.ADD, True)
    __sub__, __rsub__ = _elementwise(ops.SUBTRACT), _elementwise(ops.SUBTRACT, True)
    __mul__, __rmul__ = _elementwise(ops.MULTIPLY), _elementwise(ops.MULTIPLY, True)

    def __neg__(self) -> Result:
        return elementwise(ops.NEGATIVE, self)

    def __matmul__(self, other: Any) -> Result:
        if type(other) is np.ndarray and type(self._data) is Storage:
            # Solvers make this call over and over on small inputs, where each microsecond shows.
            result = dispatch.run(operations.matmul, (self._data, other))
            if type(result) is np.ndarray and result.ndim:
                return result
            return deliver(result, (other,), None)
        return matmul(self, other) if _is_operand(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Result:
        return matmul(other, self) if _is_operand(other) else NotImplemented

    # Only dense tensors compare, so that `A == B` is never quietly a test of identity.
    __eq__, __ne__ = _comparison("__eq__"), _comparison("__ne__")
    __lt__, __le__ = _comparison("__lt__"), _comparison("__le__")
    __gt__, __ge__ = _comparison("__gt__"), _comparison("__ge__")
    __hash__ = None  # type: ignore[assignment]


def matmul(left: Any, right: Any, /, out: Any = None) -> Result:
    """As `numpy.matmul`. `out` may be one of the operands."""
    return deliver(arithmetic.matmul(data_of(left), data_of(right)), (left, right), out)


def elementwise(op: ops.Operator, *operands: Any) -> Result:
    weak = [o if type(o) in (int, float, complex) else data_of(o) for o in operands]
    result = arithmetic.elementwise(op, weak)
    # Sparse plus a broadcast dense operand is a Tensor, so that it need not stay dense.
    stretched = any(isinstance(o, np.ndarray) and o.shape != result.shape for o in weak)
    if stretched and any(isinstance(o, Storage) for o in weak):
        return Tensor(result)
    return deliver(result, operands, None)


def data_of(obj: Any) -> Data:
    """What a kernel reads for an operand. Arrays from outside are borrowed."""
    if isinstance(obj, Tensor):
        return obj._data
    if type(obj) is np.ndarray:
        return obj
    if scipy_arrays.is_scipy(obj):
        return scipy_arrays.from_scipy(obj, None, None, copy=False)
    return conversions.dense_array(obj)


def wrap(data: Data, format: Format | None) -> Tensor:
    """`data` as a tensor, which remembers the level order that was asked of a dense one."""
    return Tensor(data, format) if format is not None and format.is_dense else Tensor(data)


def deliver(
    result: Data, operands: Sequence[Any], out: Any, format: Format | None = None
) -> Result:
    """Hands over a result that is complete, which is why `out` may alias an operand."""
    if out is not None:
        return _assign(out, result)
    if not isinstance(result, Storage):
        for operand in operands:
            if isinstance(operand, np.ndarray):
                return result if result.ndim else result[()]
    return wrap(result, format)


def _assign(out: Any, result: Data) -> Any:
    if not isinstance(out, Tensor | np.ndarray):
        raise UnsupportedTypeError(f"out must be a Tensor or an ndarray, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise UnsupportedTypeError(f"a result of {result.dtype} cannot be written to {out.dtype}")
    if isinstance(out, Tensor):
        out._data = conversions.convert(result, out.format, out.dtype)
    elif not out.flags.writeable:
        raise ArgumentError("out is read-only")
    else:
        out[...] = conversions.dense(result, result.dtype)
    return out


def _is_operand(obj: Any) -> bool:
    known = (Tensor, np.ndarray, np.generic, int, float, complex, list, tuple)
    return isinstance(obj, known) or scipy_arrays.is_scipy(obj)


def _axes(axes: Any, ndim: int) -> tuple[int, ...]:
    try:
        return normalize_axis_tuple(axes, ndim)
    except np.exceptions.AxisError as error:
        raise AxisError(str(error)) from None
    except ValueError as error:
        raise ArgumentError(str(error)) from None
    except TypeError:
        raise UnsupportedTypeError(f"axes must be integers, not {axes!r}") from None


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
