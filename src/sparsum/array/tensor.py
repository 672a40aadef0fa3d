"""The tensor that users hold."""

from __future__ import annotations

import base64
import html
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from sparsum.array import numpy_like
from sparsum.array.numpy_like import Axes, axes_of
from sparsum.eager import (
    arithmetic,
    buffers,
    conversions,
    dispatch,
    importing,
    operations,
    picture,
    scipy_arrays,
    subscripts,
    values,
)
from sparsum.eager.operands import Broadcast, Content, base_of, element_of, is_sparse
from sparsum.eager.operations import DENSE
from sparsum.elements.element import Element, ElementType, numpy_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import (
    ArgumentError,
    FormatError,
    ShapeError,
    TracingError,
    UnsupportedTypeError,
)
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.lazy import elementwise, reductions, structure, tape
from sparsum.lazy.base import Constant, Lazy, Leaf, View, positive_zero
from sparsum.runtime import memory
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import Array, DType

# A Tensor, except that a dense result is NumPy's own if any operand was.
Result: TypeAlias = Any

# Sums and products of tensors whose fill is zero need no expression built, which saves time.
_DIRECT = {
    getattr(np, op.name): dispatch.prepared(operations.elementwise, op)
    for op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY)
}
_product = dispatch.prepared(operations.matmul)
_SMALL = 1 << 16


def _reduction(ufunc: np.ufunc) -> Callable[..., Result]:
    def method(
        self: Tensor,
        axis: Axes = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
    ) -> Result:
        return compute(
            lambda x: numpy_like.reduce(ufunc, x, axis, None, keepdims, initial), [self], out
        )

    return method


def _operator(ufunc: np.ufunc) -> Callable[..., Result]:
    """For two tensors there is no other library to defer to, so NumPy need not be asked."""
    general = getattr(NDArrayOperatorsMixin, f"__{ufunc.__name__[:3]}__")

    def method(self: Tensor, other: Any) -> Result:
        return _call(ufunc, (self, other), None) if type(other) is Tensor else general(self, other)

    return method


def _position(ufunc: np.ufunc) -> Callable[..., Result]:
    def method(
        self: Tensor, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Result:
        return compute(lambda x: numpy_like.position(ufunc, x, axis, keepdims), [self], out)

    return method


class Tensor(NDArrayOperatorsMixin):
    """An array in any storage format. Make one with `asarray`, `from_coords` or `load`.

    A tensor is a handle on buffers that are never written once built. Tensors therefore share
    buffers freely and still behave as separate values: to change a tensor, as `out=` does, is to
    point its handle at new buffers. Inside `jit`, it is a handle on an expression.
    """

    __slots__ = ("__weakref__", "_data", "_dense_format", "_fill", "_report", "_views")
    __array_priority__ = 100.0
    __hash__ = None  # type: ignore[assignment]

    _report: str

    # NumPy's functions that work on any tensor, filled in by the modules that define them.
    functions: ClassVar[dict[Callable[..., Any], Callable[..., Any]]] = {}

    def __init__(
        self, data: Content | Lazy, dense_format: Format = DENSE, fill: Any = None
    ) -> None:
        self._data, self._dense_format = data, dense_format
        self._views: WeakValueDictionary[int, Tensor] | None = None
        if isinstance(data, Lazy):
            self._fill = data.fill if data.is_sparse and data.fill != 0 else None
        else:
            self._fill = fill if fill is not None and fill != 0 and is_sparse(data) else None

    @property
    def is_traced(self) -> bool:
        return isinstance(self._data, Lazy)

    @property
    def _stored(self) -> Content:
        """Inside `jit`, what needs storage has the expression so far computed."""
        if not isinstance(self._data, Lazy):
            return self._data
        tape.spoil()
        return self._data.evaluated().content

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
        return element_of(self._stored)

    @property
    def format(self) -> Format:
        if is_sparse(self._stored):
            return conversions.format_of(self._stored)
        return self._dense_format.for_rank(self.ndim)

    @property
    def fill_value(self) -> Any:
        """The value of the elements that are not stored."""
        lazy = lazy_of(self)
        return lazy.value if isinstance(lazy, Constant) else self.dtype.type(lazy.fill or 0)

    @property
    def nnz(self) -> int:
        """The number of stored entries, including those equal to the fill."""
        return conversions.count_entries(self._stored)

    @property
    def nbytes(self) -> int:
        """The memory in use. A value that is stored once counts once."""
        base = base_of(self._stored)
        return (base.numbers if isinstance(base, Steps) else base).nbytes

    @property
    def buffers(self) -> dict[str, Array]:
        """Read-only views of each level's arrays, such as `positions1`, and of the `values`."""
        return buffers.export(self._stored, self.format)

    @property
    def tuning_report(self) -> str | None:
        """What `tune` saw and timed, if this tensor came from it."""
        return getattr(self, "_report", None)

    # Conversions

    def asformat(self, format: FormatLike) -> Tensor:
        """The same tensor in another format. From a dense last level, the fill is dropped."""
        result = converted(self, as_format(format), self.element_type, self._fill)
        return Tensor(lazy_of(result)) if self.is_traced else result

    def astype(self, dtype: ElementLike) -> Tensor:
        element = as_element(dtype)
        if self.is_traced:
            return Tensor(elementwise.cast(lazy_of(self), numpy_type(element)))
        fill = None if self._fill is None else as_fill(self._fill, element)
        return Tensor(conversions.astype(self._stored, element), self._dense_format, fill)

    def copy(self) -> Tensor:
        """A tensor that shares no buffer with this one."""
        if self.is_traced:
            return Tensor(self._data)
        memory.ensure_room(self.nbytes, "a copy")
        return Tensor(deepcopy(self._data), self._dense_format, self._fill)

    def to_numpy(self) -> Array:
        """A new dense array."""
        dense = Leaf(self._stored, self._fill or 0).to_numpy()
        return values.cast(
            dense, self.dtype, copy=dense is self._stored or not dense.flags.writeable
        )

    def to_scipy(self) -> Any:
        """A new SciPy sparse array: CSR, CSC, BSR or DIA for those formats, and otherwise COO."""
        return scipy_arrays.to_scipy(data_of(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if is_sparse(self._stored):
            raise UnsupportedTypeError(
                "a sparse tensor is never made dense implicitly: call to_numpy(); or, to combine "
                "it with a SciPy array, pass that through sparsum.asarray()"
            )
        view = buffers.read_only(conversions.dense(self._stored, self.dtype))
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
        if self.is_traced:
            raise TracingError(
                "inside jit, a tensor cannot become a Python value: use np.where in place of a "
                "branch on data, or return the tensor and look at it outside"
            )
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
        if self.is_traced:
            return f"<Traced tensor of shape {self.shape}, {self.dtype}>"
        data, element = self._stored, self.element_type
        if isinstance(data, np.ndarray):
            elements = np.array2string(data, separator=", ", prefix="Tensor(")
            return f"Tensor({elements}, dtype={element})"
        if isinstance(data, Broadcast):
            how = "a range" if isinstance(data.base, Steps) else f"broadcast from {data.base.shape}"
        else:
            how = f"{self.nnz} entries in {self.format}" + f", fill {self._fill}" * (
                self._fill is not None
            )
        return f"<Tensor of shape {self.shape}, {element}, {how}, {self.nbytes} bytes>"

    def _repr_html_(self) -> str | None:
        """In a notebook, a picture of the pattern."""
        if not isinstance(self._data, Storage) or not is_sparse(self._data):
            return None
        png = base64.b64encode(picture.spy(self._stored, 256)).decode()
        return (
            f'<p><code>{html.escape(repr(self))}</code></p><img src="data:image/png;base64,{png}">'
        )

    def __format__(self, spec: str) -> str:
        return str(self) if self.ndim or self.is_traced else format(self.item(), spec)

    # Operations

    def pattern(self) -> Tensor:
        """True where an entry is stored."""
        return _tensor(compute(structure.pattern, [self]))

    def with_fill(self, value: Any) -> Tensor:
        """The same entries, with another value everywhere else."""
        fill = as_fill(value, self.dtype)
        return _tensor(
            compute(lambda x: elementwise.Refilled(x, fill) if x.is_sparse else x, [self])
        )

    def prune(self) -> Tensor:
        """The tensor without the entries that equal its fill."""
        return _tensor(
            compute(lambda x: structure.without(x, x.fill) if x.is_sparse else x, [self])
        )

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed, on the same buffers: CSR becomes CSC."""
        if isinstance(self._data, Lazy):
            return self.transpose(range(self.ndim)[::-1])
        return Tensor(self._data.T, DENSE, self._fill)

    def transpose(self, *axes: Any) -> Tensor:
        """The tensor with its axes permuted, on the same buffers."""
        given = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            return self.T
        if len(order := axes_of(given, self.ndim)) != self.ndim:
            raise ArgumentError(f"axes {given} must name each of {self.ndim} dimensions once")
        if isinstance(self._data, Lazy):
            return _view_of(self, structure.transpose(self._data, order))
        return Tensor(self._data.transpose(order), DENSE, self._fill)

    def __getitem__(self, key: Any) -> Tensor:
        return _tensor(compute(lambda x: structure.subscript(x, key), [self]))

    def sum(
        self,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        """As `numpy.sum`."""
        element = None if dtype is None else as_element(dtype)
        if element is None and isinstance(out, Tensor | np.ndarray):
            element = as_element(np.promote_types(out.dtype, self.dtype))
        if not are_plain([self]) or (isinstance(self._data, Broadcast) and not self._data.axes):
            return compute(
                lambda x: numpy_like.reduce(np.add, x, axis, element, keepdims), [self], out
            )
        format = out.format if isinstance(out, Tensor) else None
        result = arithmetic.total(self._stored, axes_of(axis, self.ndim), element, keepdims, format)
        return Tensor(result) if out is None else _assign(out, Tensor(result), "unsafe")

    def prod(
        self,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        return compute(
            lambda x: numpy_like.reduce(np.multiply, x, axis, dtype, keepdims), [self], out
        )

    def mean(
        self,
        axis: Axes = None,
        dtype: ElementLike | None = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Result:
        return compute(lambda x: numpy_like.mean(x, axis, dtype, keepdims), [self], out)

    min, max = _reduction(np.minimum), _reduction(np.maximum)
    argmin, argmax = _position(np.minimum), _position(np.maximum)
    all, any = _reduction(np.logical_and), _reduction(np.logical_or)

    __add__, __sub__, __mul__ = map(_operator, (np.add, np.subtract, np.multiply))

    def __matmul__(self, other: Any) -> Result:
        if type(other) is np.ndarray and type(self._data) is Storage and self._fill is None:
            # Solvers make this call over and over on small inputs, where each microsecond shows.
            result = _product(self._data, other)
            if type(result) is np.ndarray and result.ndim:
                return result
            return deliver(Tensor(result), (other,))
        return matmul(self, other) if _is_operand(other) else NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not all(map(_is_operand, inputs)):
            return NotImplemented
        if method == "__call__" and ufunc.nout == 1 and options.keys() <= {"out"}:
            (out,) = options.get("out", (None,))
            if ufunc is np.matmul:
                return matmul(inputs[0], inputs[1], out)
            if ufunc.signature is None:
                return _call(ufunc, inputs, out)
        if (
            method == "reduce"
            and ufunc in numpy_like.REDUCING
            and options.keys() <= {"axis", "dtype", "keepdims", "initial"}
        ):
            axis, dtype, keepdims = (
                options.get("axis", 0),
                options.get("dtype"),
                options.get("keepdims", False),
            )
            initial = options.get("initial")
            return compute(
                lambda x: numpy_like.reduce(ufunc, x, axis, dtype, keepdims, initial), inputs
            )
        return _on_arrays(getattr(ufunc, method), inputs, options)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, options: Any
    ) -> Any:
        if function in self.functions:
            return self.functions[function](*args, **options)
        return _on_arrays(function, args, options)


def _on_arrays(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """What only NumPy can do, it does for dense tensors. A sparse one raises."""

    def as_arrays(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(as_arrays, value))
        if isinstance(value, Tensor) and is_sparse(value._stored):
            raise UnsupportedTypeError(
                f"{function.__name__} is not available for a sparse tensor: call to_numpy() first"
            )
        return np.asarray(value) if isinstance(value, Tensor) else value

    return function(*as_arrays(args), **{name: as_arrays(value) for name, value in options.items()})


def matmul(left: Any, right: Any, /, out: Any = None) -> Result:
    """As `numpy.matmul`. `out` may be one of the operands."""
    if are_plain((left, right)):
        return deliver(Tensor(arithmetic.matmul(data_of(left), data_of(right))), (left, right), out)

    def product(*factors: Lazy) -> Lazy:
        return reductions.contract(subscripts.matmul([factor.shape for factor in factors]), factors)

    return compute(product, (left, right), out)


def _call(ufunc: np.ufunc, operands: Sequence[Any], out: Any) -> Result:
    plain = [o._data for o in operands if type(o) is Tensor and o._fill is None]
    if ufunc in _DIRECT and list(map(type, plain)) == [Storage, Storage]:
        direct = Tensor(_DIRECT[ufunc](*plain))
        return direct if out is None else deliver(direct, (), out)
    if out is None and (small := _on_values(ufunc, operands)) is not None:
        return small
    lazies = lazies_of(operands)
    result = elementwise.apply(ufunc, *lazies)
    # Sparse plus a broadcast array is a Tensor, so that it need not stay dense.
    stretched = result.has_sparse and any(
        not a.is_sparse and a.shape != result.shape for a in lazies
    )
    return settle(
        result, [o for o in operands if not (stretched and isinstance(o, np.ndarray))], out
    )


def _on_values(ufunc: np.ufunc, operands: Sequence[Any]) -> Tensor | None:
    """A function of one small tensor and numbers, for which planning would be most of the time."""
    tensor, *others = [o for o in operands if type(o) not in (int, float)] or [None]
    if others or type(tensor) is not Tensor or type(data := tensor._data) is not Storage:
        return None
    if (
        len(data.values) > _SMALL
        or data.dtype.char not in "fd"
        or data.dtype is not data.type.element
    ):
        return None
    fill = data.dtype.type(tensor._fill or 0)
    with np.errstate(all="ignore"):
        try:
            made, fill = (
                ufunc(*[x if o is tensor else o for o in operands]) for x in (data.values, fill)
            )
        except (TypeError, OverflowError):
            return None
    return Tensor(values.stored_once(data.with_values(made, made.dtype)), DENSE, fill)


def compute(
    build: Callable[..., Lazy],
    operands: Sequence[Any],
    out: Any = None,
    format: Format | None = None,
) -> Result:
    """The result of an expression: now, or inside `jit`, when it is needed."""
    return settle(build(*lazies_of(operands)), operands, out, format)


def settle(
    lazy: Lazy, operands: Sequence[Any], out: Any = None, format: Format | None = None
) -> Result:
    if any(isinstance(operand, Tensor) and operand.is_traced for operand in operands):
        if out is not None:
            return _assign(out, Tensor(lazy), "same_kind")
        is_view = len(operands) == 1 and (
            isinstance(lazy, View | structure.Strided | Leaf) or lazy is operands[0]._data
        )
        return _view_of(operands[0], lazy) if is_view else Tensor(lazy)
    return deliver(tensor_of(lazy, operands, format), operands, out)


def tensor_of(lazy: Lazy, operands: Sequence[Any], format: Format | None = None) -> Tensor:
    """The expression computed, and sharing no memory with an array among the operands."""
    content = lazy.evaluated().content if format is None else lazy.compute_as(format)
    if any(
        isinstance(o, np.ndarray)
        and isinstance(content, np.ndarray)
        and np.may_share_memory(o, content)
        for o in operands
    ):
        content = values.cast(np.asarray(content), lazy.dtype, copy=True)
    tensor = Tensor(content, DENSE, lazy.fill)
    return tensor if format is None else tensor.asformat(format)


def _view_of(base: Tensor, lazy: Lazy) -> Tensor:
    """Notes which traced tensors would share memory if they were arrays."""
    view = Tensor(lazy)
    if not lazy.is_sparse:
        view._views = base._views = base._views or WeakValueDictionary({id(base): base})
        view._views[id(view)] = view
    return view


def lazies_of(operands: Sequence[Any]) -> list[Lazy]:
    """Beside a traced tensor, an array is read only later, by when it may have been changed."""
    if any(isinstance(o, Tensor) and o.is_traced for o in operands):
        mutable = (isinstance(o, np.ndarray) and o.flags.writeable for o in operands)
        operands = [o.copy("K") if copy else o for o, copy in zip(operands, mutable, strict=True)]
    return list(map(lazy_of, operands))


def lazy_of(obj: Any) -> Lazy:
    if isinstance(obj, Tensor) and isinstance(obj._data, Lazy):
        # A scalar is all fill, so patterns depend on its value.
        return (
            obj._data
            if obj.ndim or isinstance(obj._data, Constant)
            else Constant(obj._data.scalar())
        )
    if type(obj) in (int, float, complex):
        return Constant(
            np.float64(obj) if type(obj) is int and abs(obj) >= 2**63 else np.asarray(obj)[()],
            weak=type(obj),
        )
    if scipy_arrays.is_scipy(
        obj
    ):  # An expression may end up as the operand itself, so it is copied.
        return Leaf(scipy_arrays.from_scipy(obj, None, None, copy=True))
    content = obj._stored if isinstance(obj, Tensor) else importing.dense_array(obj)
    if isinstance(base := base_of(content), np.ndarray) and not base.ndim:
        return Constant(base[()], content.shape)
    return Leaf(content, getattr(obj, "_fill", None) or 0)


def are_plain(operands: Sequence[Any]) -> bool:
    """Whether all are stored, with a fill of zero."""
    for operand in operands:
        if isinstance(operand, Tensor) and (operand._fill is not None or operand.is_traced):
            return False
    return True


def data_of(obj: Any) -> Content:
    """What a kernel reads for an operand whose fill is zero. Arrays from outside are borrowed."""
    if isinstance(obj, Tensor):
        if obj._fill is not None:
            raise FormatError(
                f"only a fill of zero can be kept here, not {obj._fill}: to_numpy() holds any "
                "fill, and with_fill(0) keeps just the stored entries"
            )
        return obj._stored
    if type(obj) is np.ndarray:
        return obj
    if scipy_arrays.is_scipy(obj):
        return scipy_arrays.lend(obj)
    return importing.dense_array(obj)


def as_fill(value: Any, element: Element) -> Any:
    if np.ndim(value):
        raise ShapeError(f"a fill is one value, not an array of shape {np.shape(value)}")
    with np.errstate(all="ignore"):
        given = importing.dense_array(value, None if isinstance(value, np.generic) else element)
        return positive_zero(values.rounded(given, element).astype(numpy_type(element))[()])


def converted(tensor: Tensor, format: Format, element: Element, fill: Any) -> Tensor:
    """`tensor` stored in another way. Only a dense one can be given a new `fill`."""
    if fill is None or fill == 0:
        return wrap(conversions.convert(tensor._stored, format, element), format)
    source = Leaf(tensor._stored, fill)
    return wrap(structure.convert(source, format, element, fill), format, fill)


def wrap(data: Content, format: Format | None, fill: Any = None) -> Tensor:
    """`data` as a tensor, which remembers the level order that was asked of a dense one."""
    return Tensor(data, format if format is not None and format.is_dense else DENSE, fill)


def deliver(result: Tensor, operands: Sequence[Any], out: Any = None) -> Result:
    """Hands over a result that is complete, which is why `out` may alias an operand."""
    if out is not None:
        return _assign(out, result, "same_kind")
    if is_sparse(data := result._stored) or not any(isinstance(o, np.ndarray) for o in operands):
        return result
    array = data if isinstance(data, np.ndarray) else result.to_numpy()
    return array if array.ndim else array[()]


def _assign(out: Any, result: Tensor, casting: Any) -> Any:
    if not isinstance(out, Tensor | np.ndarray):
        raise UnsupportedTypeError(f"out must be a Tensor or an ndarray, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise UnsupportedTypeError(f"a result of {result.dtype} cannot be written to {out.dtype}")
    if result.is_traced and not (isinstance(out, Tensor) and out.is_traced):
        raise TracingError(
            "inside jit, an array that is not an argument cannot be changed in place: "
            "write y = y + x for y += x"
        )
    if isinstance(out, Tensor) and len(out._views or ()) > 1:
        raise TracingError(
            "inside jit, an array cannot be changed in place while a view shares its memory: "
            "write y = y + x for y += x"
        )
    if isinstance(out, np.ndarray):
        if not out.flags.writeable:
            raise ArgumentError("out is read-only")
        out[...] = Leaf(result._stored, result._fill or 0).to_numpy()
    elif out.is_traced:
        typed = Tensor(elementwise.cast(lazy_of(result), out.dtype))
        out._data, out._fill = typed._data, typed._fill
    else:
        typed = result.astype(out.element_type).asformat(out.format)
        out._data, out._fill = typed._data, typed._fill
    return out


def _tensor(result: Result) -> Tensor:
    assert isinstance(result, Tensor)
    return result


def _is_operand(obj: Any) -> bool:
    known = (Tensor, np.ndarray, np.generic, int, float, complex, list, tuple)
    return isinstance(obj, known) or scipy_arrays.is_scipy(obj)
