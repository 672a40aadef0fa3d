"""The tensor that users hold, and its operators."""

from __future__ import annotations

import base64
import html
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from sparsum.array import (
    arithmetic,
    buffers,
    conversions,
    dispatch,
    importing,
    operations,
    picture,
    scipy_arrays,
    values,
)
from sparsum.array.operands import Broadcast, Content, base_of, element_of, is_sparse
from sparsum.array.operations import DENSE
from sparsum.elements.element import Element, ElementType
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError, AxisError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.runtime import memory
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import Array, DType

# A Tensor, except that a dense result is NumPy's own if any operand was.
Result: TypeAlias = Any


def _elementwise(op: ops.Operator, reflected: bool = False) -> Callable[[Tensor, Any], Result]:
    def method(self: Tensor, other: Any) -> Result:
        if not _is_operand(other):
            return NotImplemented
        return elementwise(op, other, self) if reflected else elementwise(op, self, other)

    return method


def _as_array(name: str) -> Callable[[Tensor, Any], Any]:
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

    def __init__(self, data: Content, dense_format: Format = DENSE) -> None:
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
    def element_type(self) -> Element:
        """How values are stored: the `dtype` itself, or an `ElementType`."""
        return element_of(self._data)

    @property
    def format(self) -> Format:
        if is_sparse(self._data):
            return conversions.format_of(self._data)
        return self._dense_format.for_rank(self.ndim)

    @property
    def fill_value(self) -> Any:
        """The value of the elements that are not stored."""
        return self.dtype.type(0)

    @property
    def nnz(self) -> int:
        """The number of stored entries, including stored zeros."""
        return conversions.count_entries(self._data)

    @property
    def nbytes(self) -> int:
        """The memory in use. A value that is stored once counts once."""
        base = base_of(self._data)
        if not isinstance(base, Storage):
            return (base.numbers if isinstance(base, Steps) else base).nbytes
        once = base.values[:1] if base.type.uniform else base.values
        return sum(array.nbytes for array in (*base.arrays, once))

    @property
    def buffers(self) -> dict[str, Array]:
        """Read-only views of each level's arrays, such as `positions1`, and of the `values`."""
        return buffers.export(self._data, self.format)

    # Conversions

    def asformat(self, format: FormatLike) -> Tensor:
        """The same tensor in another format. Zeros of a dense last level are dropped."""
        format = as_format(format)
        return wrap(conversions.convert(self._data, format, self.element_type), format)

    def astype(self, dtype: ElementLike) -> Tensor:
        return Tensor(conversions.astype(self._data, as_element(dtype)), self._dense_format)

    def copy(self) -> Tensor:
        """A tensor that shares no buffer with this one."""
        memory.ensure_room(self.nbytes, "a copy")
        return Tensor(deepcopy(self._data), self._dense_format)

    def to_numpy(self) -> Array:
        """A new dense array."""
        dense = conversions.dense(self._data, self.dtype)
        return values.cast(dense, self.dtype, copy=dense is self._data or not dense.flags.writeable)

    def to_scipy(self) -> Any:
        """A new SciPy sparse array: CSR, CSC, BSR or DIA for those formats, and otherwise COO."""
        return scipy_arrays.to_scipy(self._data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if is_sparse(self._data):
            raise UnsupportedTypeError(
                "a sparse tensor is never made dense implicitly: call to_numpy(); or, to combine "
                "it with a SciPy array, pass that through sparsum.asarray()"
            )
        view = buffers.read_only(conversions.dense(self._data, self.dtype))
        return np.array(view, dtype=dtype, copy=copy)

    def tolist(self) -> Any:
        """All the elements, as nested lists of Python objects."""
        array, element = self.to_numpy(), self.element_type
        if isinstance(element, ElementType):
            array = np.asarray(
                np.frompyfunc(element.to_python, 1, 1)(array.astype(element.compute))
            )
        return array.tolist()

    def item(self) -> Any:
        """The only element, as a Python object."""
        if self.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not a single number")
        return np.array(self.tolist(), object).item()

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
        data, element = self._data, self.element_type
        if isinstance(data, np.ndarray):
            elements = np.array2string(data, separator=", ", prefix="Tensor(")
            return f"Tensor({elements}, dtype={element})"
        if isinstance(data, Broadcast):
            how = "a range" if isinstance(data.base, Steps) else f"broadcast from {data.base.shape}"
        else:
            how = f"{self.nnz} entries in {self.format}"
        return f"<Tensor of shape {self.shape}, {element}, {how}, {self.nbytes} bytes>"

    def _repr_html_(self) -> str | None:
        """In a notebook, a picture of the pattern."""
        if not isinstance(self._data, Storage) or not is_sparse(self._data):
            return None
        png = base64.b64encode(picture.spy(self._data, 256)).decode()
        return (
            f'<p><code>{html.escape(repr(self))}</code></p><img src="data:image/png;base64,{png}">'
        )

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
        dtype: ElementLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        """As `numpy.sum`."""
        axes = tuple(range(self.ndim)) if axis is None else _axes(axis, self.ndim)
        element = None if dtype is None else as_element(dtype)
        if element is None and isinstance(out, Tensor | np.ndarray):
            element = as_element(np.promote_types(out.dtype, self.dtype))
        format = out.format if isinstance(out, Tensor) else None
        result = arithmetic.total(self._data, axes, element, keepdims, format)
        return Tensor(result) if out is None else _assign(out, result, "unsafe")

    __add__, __radd__ = _elementwise(ops.ADD), _elementwise(ops.ADD, True)
    __sub__, __rsub__ = _elementwise(ops.SUBTRACT), _elementwise(ops.SUBTRACT, True)
    __mul__, __rmul__ = _elementwise(ops.MULTIPLY), _elementwise(ops.MULTIPLY, True)

    def __neg__(self) -> Result:
        return elementwise(ops.NEGATIVE, self)

    def __pos__(self) -> Tensor:
        return Tensor(self._data, self._dense_format)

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

    # These are for dense tensors only. Without them, `A == B` would be a test of identity.
    __truediv__, __rtruediv__ = _as_array("__truediv__"), _as_array("__rtruediv__")
    __eq__, __ne__ = _as_array("__eq__"), _as_array("__ne__")
    __lt__, __le__ = _as_array("__lt__"), _as_array("__le__")
    __gt__, __ge__ = _as_array("__gt__"), _as_array("__ge__")
    __hash__ = None  # type: ignore[assignment]


def matmul(left: Any, right: Any, /, out: Any = None) -> Result:
    """As `numpy.matmul`. `out` may be one of the operands."""
    return deliver(arithmetic.matmul(data_of(left), data_of(right)), (left, right), out)


def elementwise(op: ops.Operator, *operands: Any) -> Result:
    weak = [o if type(o) in (int, float, complex) else data_of(o) for o in operands]
    result = arithmetic.elementwise(op, weak)
    # Sparse plus a broadcast dense operand is a Tensor, so that it need not stay dense.
    stretched = any(isinstance(o, np.ndarray) and o.shape != result.shape for o in weak)
    if stretched and any(isinstance(o, Storage | Broadcast) and is_sparse(o) for o in weak):
        return Tensor(result)
    return deliver(result, operands, None)


def data_of(obj: Any) -> Content:
    """What a kernel reads for an operand. Arrays from outside are borrowed."""
    if isinstance(obj, Tensor):
        return obj._data
    if type(obj) is np.ndarray:
        return obj
    if scipy_arrays.is_scipy(obj):
        return scipy_arrays.lend(obj)
    return importing.dense_array(obj)


def wrap(data: Content, format: Format | None) -> Tensor:
    """`data` as a tensor, which remembers the level order that was asked of a dense one."""
    return Tensor(data, format) if format is not None and format.is_dense else Tensor(data)


def deliver(
    result: Content, operands: Sequence[Any], out: Any, format: Format | None = None
) -> Result:
    """Hands over a result that is complete, which is why `out` may alias an operand."""
    if out is not None:
        return _assign(out, result, "same_kind")
    if not is_sparse(result):
        for operand in operands:
            if isinstance(operand, np.ndarray):
                array = result if isinstance(result, np.ndarray) else Tensor(result).to_numpy()
                return array if array.ndim else array[()]
    return wrap(result, format)


def _assign(out: Any, result: Content, casting: Any) -> Any:
    if not isinstance(out, Tensor | np.ndarray):
        raise UnsupportedTypeError(f"out must be a Tensor or an ndarray, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise UnsupportedTypeError(f"a result of {result.dtype} cannot be written to {out.dtype}")
    if isinstance(out, Tensor):
        out._data = conversions.convert(result, out.format, out.element_type)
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
