"""The tensor that users hold, and what operations read of an operand."""

from __future__ import annotations

import base64
import cmath
import math
import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from sparsum.array.methods import Methods
from sparsum.eager import (
    arithmetic,
    buffers,
    conversions,
    devices,
    dispatch,
    foreign,
    importing,
    operations,
    picture,
    scipy_arrays,
    values,
)
from sparsum.eager.operands import Broadcast, Content, base_of, element_of, is_on_gpu, is_sparse
from sparsum.eager.operations import DENSE
from sparsum.elements.element import Element, ElementType, numpy_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import (
    ArgumentError,
    ExportError,
    FormatError,
    ShapeError,
    TracingError,
    UnsupportedTypeError,
)
from sparsum.formats.format import Format, FormatLike, as_format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.lazy import elementwise, structure, tape
from sparsum.lazy.base import Constant, Lazy, Leaf, as_constant, elements_of, positive_zero
from sparsum.lazy.implicit import Implicit
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64, Array, DType

# A Tensor, except that a dense result is NumPy's own if any operand was.
Result: TypeAlias = Any

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_UNEVALUATED = (Lazy, Implicit)
_product = dispatch.prepared(operations.matmul)


class Tensor(Methods):
    """An array in any storage format. Make one with `asarray`, `from_coords` or `load`.

    A tensor is a handle on buffers that are never written once built. Tensors therefore share
    buffers freely and still behave as separate values: to change a tensor, as `out=` does, is to
    point its handle at new buffers. Inside `jit`, it is a handle on an expression.
    """

    __slots__ = ("__weakref__", "_data", "_dense_format", "_fill", "_report", "_shown", "_views")
    __array_priority__ = 100.0

    _report: str

    def __init__(
        self, data: Content | Lazy | Implicit, dense_format: Format = DENSE, fill: Any = None
    ) -> None:
        self._data, self._dense_format = data, dense_format
        self._views: WeakValueDictionary[int, Tensor] | None = None
        if isinstance(data, Lazy):
            self._fill = data.fill if data.is_sparse and data.fill != 0 else None
        else:
            self._fill = (
                fill if fill is not None and fill != 0 and is_sparse(self._stored) else None
            )

    @property
    def is_traced(self) -> bool:
        return isinstance(self._data, Lazy)

    @property
    def _stored(self) -> Content:
        """Inside `jit`, what needs storage has the expression so far computed."""
        if not isinstance(self._data, _UNEVALUATED):
            return self._data
        tape.spoil()
        return expression_of(self).evaluated().content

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
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def element_type(self) -> Element:
        """How values are stored: the `dtype` itself, or an `ElementType`."""
        unevaluated = isinstance(self._data, Implicit)
        return as_element(self.dtype) if unevaluated else element_of(self._stored)

    @property
    def format(self) -> Format:
        if not isinstance(self._data, Implicit) and is_sparse(self._stored):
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
        if isinstance(self._data, Implicit):
            return self.size
        return conversions.count_entries(self._stored)

    @property
    def nbytes(self) -> int:
        """The memory in use. A value that is stored once counts once."""
        base = self._data if isinstance(self._data, Implicit) else base_of(self._stored)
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

    def asformat(self, format: FormatLike | None, copy: bool = False) -> Tensor:
        """The same tensor in another format. From a dense last level, the fill is dropped."""
        format = as_format(format or self.format)
        if isinstance(self._data, Lazy):
            return Tensor(structure.reformatted(self._data, format))
        if isinstance(self._data, Implicit) and format.for_rank(self.ndim) == self.format:
            return Tensor(self._data, self._dense_format)
        return converted(self, format, self.element_type, self._fill)

    def astype(self, dtype: ElementLike, casting: Any = "unsafe", copy: bool = True) -> Tensor:
        element = as_element(dtype)
        if casting != "unsafe" and not np.can_cast(self.dtype, numpy_type(element), casting):
            raise UnsupportedTypeError(f"{self.dtype} cannot be cast to {element} as {casting!r}")
        own = as_element(self.dtype) if self.is_traced else self.element_type
        if values.same_element(own, element) and not copy:
            return self
        made = self._recoded(element)
        return made._detached() if made._data is self._data else made

    def _detached(self) -> Tensor:
        """Tensors may share buffers, but an array may be one that its owner goes on to change."""
        return self.copy() if type(self._data) is ndarray else self

    def _recoded(self, element: Element) -> Tensor:
        if self.is_traced:
            return Tensor(elementwise.cast(lazy_of(self), numpy_type(element)))
        if isinstance(self._data, Implicit) and isinstance(element, np.dtype):
            return Tensor(Implicit(elementwise.cast(self._data.value, element)))
        fill = None if self._fill is None else as_fill(self._fill, element)
        return Tensor(conversions.astype(self._stored, element), self._dense_format, fill)

    def copy(self) -> Tensor:
        """A tensor that shares no buffer with this one."""
        if self.is_traced:
            return Tensor(self._data)
        memory.ensure_room(self.nbytes, "a copy")
        data = values.copied(self._data) if type(self._data) is Storage else deepcopy(self._data)
        return Tensor(data, self._dense_format, self._fill)

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._stored if self.is_traced else self._data
        return Tensor, (data, self._dense_format, self._fill)

    def _become(self, other: Tensor) -> None:
        self._data, self._fill = other._data, other._fill

    def _with_values(self, array: Array) -> Tensor:
        """The same structure. The array is kept."""
        data = conversions.convert(self._stored, self.format, self.element_type)
        assert isinstance(data, Storage)
        element = as_element(array.dtype)
        plain = values.rounded(array, element)
        stored = values.recode(data.with_values(plain, plain.dtype), element)
        made = Tensor(stored, fill=as_fill(self.fill_value, element))
        return Tensor(lazy_of(made)) if self.is_traced else made

    @property
    def device(self) -> str:
        data = self._data.value if isinstance(self._data, Implicit) else self._data
        on_gpu = data.on_gpu if isinstance(data, Lazy) else is_on_gpu(data)
        return "cuda" if on_gpu else "cpu"

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """The same tensor on the `"cpu"` or on `"cuda"`, the GPU."""
        if device == "cpu" == self.device:
            return self
        moved = Tensor(devices.moved(self._stored, device), self._dense_format, self._fill)
        return Tensor(lazy_of(moved)) if self.is_traced else moved

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(f"the array API versions are {API_VERSIONS}, not {api_version!r}")
        return sys.modules["sparsum"]

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """A dense tensor's own memory, unless the consumer cannot be told that it is read-only."""
        if is_sparse(self._stored):
            raise ExportError("DLPack holds only dense tensors: export each of its `buffers`")
        if is_on_gpu(self._stored):
            array = devices.exported(self._stored, bool(copy))
            copy = None if copy else copy  # CuPy would refuse to copy within the GPU.
        else:
            shares = (max_version or (0,))[0] >= 1 or copy is False
            array = np.asarray(self) if shares else self.to_numpy()
        return array.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return devices.dlpack_device(self.device)

    def to_numpy(self) -> Array:
        """A new dense array."""
        if type(self._data) is ndarray:
            tape.spoil()
            return values.cast(self._data, self.dtype, copy=True)
        content = devices.moved(self._stored, "cpu")
        dense = elements_of(content, self._fill)
        return values.cast(dense, self.dtype, copy=dense is content or not dense.flags.writeable)

    def to_scipy(self, *, copy: bool = True) -> Any:
        """A SciPy sparse array: CSR, CSC, BSR or DIA for those formats, and otherwise COO.

        Without `copy`, it has read-only views of the tensor's buffers where their types allow.
        """
        return scipy_arrays.to_scipy(data_of(self.to_device("cpu")), copy)

    def to_torch(self) -> Any:
        """A new PyTorch tensor: strided, CSR, CSC or BSR for those formats, and otherwise COO."""
        return foreign.to_torch(data_of(self.to_device("cpu"))).to(self.device)

    def to_pydata(self) -> Any:
        """A new pydata/sparse array with the same fill: GCXS for CSR and CSC, and otherwise COO."""
        return foreign.to_pydata(self.to_device("cpu")._stored, self._fill or 0)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if is_sparse(self._stored):
            raise UnsupportedTypeError(
                "a sparse tensor is never made dense implicitly: call to_numpy(); or, to combine "
                "it with a SciPy array, pass that through sparsum.asarray()"
            )
        tape.spoil()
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
            tape.spoil()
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

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise UnsupportedTypeError("only one integer, without dimensions, can be an index")
        return int(self)

    def __hash__(self) -> int:
        """Without dimensions, a tensor stands for the number that NumPy would have given."""
        if self.ndim or self.is_traced:
            raise UnsupportedTypeError(f"a tensor of shape {self.shape} cannot be hashed")
        return hash(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return self.round(ndigits or 0) if self.ndim else round(self.item(), ndigits)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __len__(self) -> int:
        if not self.ndim:
            raise UnsupportedTypeError("a tensor without dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        if self.is_traced:
            tape.spoil()  # It may stand in for a number, whose text would differ.
            return f"<Traced tensor of shape {self.shape}, {self.dtype}>"
        if isinstance(self._data, Implicit):
            return f"<Tensor of shape {self.shape}, {self.dtype}, unevaluated, {self.nbytes} bytes>"
        data, element = self._stored, self.element_type
        if isinstance(data, np.ndarray):
            elements = np.array2string(data, separator=", ", prefix="Tensor(")
            return f"Tensor({elements}, dtype={element})"
        if is_on_gpu(data):
            how = f"{self.nnz} entries in {self.format}, on the GPU"
        elif isinstance(data, Broadcast):
            how = "a range" if isinstance(data.base, Steps) else f"broadcast from {data.base.shape}"
        else:
            fill = "" if self._fill is None else f", fill {self._fill}"
            how = f"{self.nnz} entries in {self.format}{fill}"
        return f"<Tensor of shape {self.shape}, {element}, {how}, {self.nbytes} bytes>"

    def _repr_html_(self) -> str | None:
        """In a notebook, a picture of the pattern."""
        if not isinstance(self._data, Storage) or not is_sparse(self._data):
            return None
        import html

        png = base64.b64encode(picture.spy(self.to_device("cpu")._stored, 256)).decode()
        return (
            f'<p><code>{html.escape(repr(self))}</code></p><img src="data:image/png;base64,{png}">'
        )

    def __format__(self, spec: str) -> str:
        return str(self) if self.ndim or self.is_traced else format(self.item(), spec)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed, on the same buffers: CSR becomes CSC."""
        if isinstance(self._data, Lazy):
            return view_of(self, structure.transpose(self._data, range(self.ndim)[::-1]))
        return Tensor(self._data.T, DENSE, self._fill)

    def transpose(self, *order: Any, axes: Any = None, copy: bool = False) -> Result:
        """The tensor with its axes permuted, on the same buffers."""
        given = order[0] if len(order) == 1 else order or axes
        return self.T if given is None else self.functions[np.transpose](self, given)

    def sum(self, axis: Any = None, *args: Any, **options: Any) -> Result:
        """As `sparsum.sum`."""
        is_usual = type(axis) is int and not args and not options
        if is_usual and type(self._data) is Storage and self._fill is None:
            return Tensor(arithmetic.total_along(axis)(self._data))
        return self.functions[np.sum](self, axis, *args, **options)

    def __matmul__(self, other: Any) -> Result:
        if type(other) is ndarray and type(self._data) is Storage and self._fill is None:
            # Solvers make this call over and over on small inputs, where each microsecond shows.
            result = _product(self._data, other)
            if type(result) is ndarray and result.ndim:
                return result
            return result[()] if type(result) is np.ndarray else Tensor(result)
        if type(other) is np.ndarray and type(self._data) is Implicit and self.ndim == 2:
            return self._data.times(importing.dense_array(other))
        return super().__matmul__(other)


_SCALARS = (float, complex, np.inexact)


def expression_of(obj: Any) -> Lazy:
    """As `lazy_of`, but a traced scalar is not yet computed."""
    data = obj._data if isinstance(obj, Tensor) else None
    if isinstance(data, Implicit):
        return data.value
    return data if isinstance(data, Lazy) else lazy_of(obj)


def lazy_of(obj: Any) -> Lazy:
    if isinstance(obj, Tensor) and isinstance(obj._data, _UNEVALUATED):
        return expression_of(obj) if obj.ndim else as_constant(expression_of(obj))
    if type(obj) in (int, float, complex):
        fits = type(obj) is not int or -(2**63) <= obj < 2**64
        return Constant(importing.dense_array(obj, None if fits else FLOAT64)[()], weak=type(obj))
    if scipy_arrays.is_scipy(obj):
        # An expression may end up as the operand itself, so it is copied.
        return Leaf(scipy_arrays.from_scipy(obj, None, None, copy=True))
    content = obj._stored if isinstance(obj, Tensor) else importing.dense_array(obj)
    if isinstance(base := base_of(content), np.ndarray) and not base.ndim:
        return Constant(base[()], content.shape)
    return Leaf(content, getattr(obj, "_fill", None) or 0)


def are_plain(operands: Sequence[Any]) -> bool:
    """Whether all are stored with a fill of zero, and no scalar or splat would change that."""
    for operand in operands:
        if isinstance(operand, Tensor) and (
            operand._fill is not None or isinstance(operand._data, _UNEVALUATED)
        ):
            return False
        data: Any = operand._data if isinstance(operand, Tensor) else operand
        data = data.base if type(data) is Broadcast else data
        is_scalar = not data.ndim if type(data) is ndarray else isinstance(data, _SCALARS)
        if is_scalar and not cmath.isfinite(data):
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


def view_of(base: Tensor, lazy: Lazy) -> Tensor:
    """Notes which traced tensors would share memory if they were arrays."""
    view = Tensor(lazy)
    if not lazy.is_sparse:
        view._views = base._views = base._views or WeakValueDictionary({id(base): base})
        view._views[id(view)] = view
    return view
