"""Ufuncs, operators and `matmul` on tensors, and the way in from NumPy's other functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sparsum.array import numpy_like
from sparsum.array.methods import implements
from sparsum.array.repeats import replayed
from sparsum.array.results import compute, deliver, lazies_of, settle
from sparsum.array.shorthands import SHORTHANDS
from sparsum.array.statistics import reduced
from sparsum.array.tensor import Result, Tensor, are_plain, data_of, expression_of
from sparsum.eager import (
    arithmetic,
    devices,
    dispatch,
    foreign,
    operations,
    scipy_arrays,
    subscripts,
    values,
)
from sparsum.eager.operands import is_sparse
from sparsum.eager.operations import DENSE
from sparsum.errors import UnsupportedTypeError
from sparsum.formats.storage import Storage
from sparsum.lazy import derivable, elementwise, reductions
from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.structure import with_new_axes
from sparsum.scalar import operators as ops

# Sums and products of tensors whose fill is zero need no expression built, which saves time.
_DIRECT = {
    getattr(np, op.name): dispatch.prepared(operations.elementwise, op)
    for op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY)
}
_SMALL = 1 << 16
# NumPy's functions that change their first argument.
_WRITERS = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


@implements(np.ufunc)
def array_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if not all(map(_is_operand, inputs)):
        if any(map(foreign.is_foreign, inputs)):  # Given its turn, it would fail less clearly.
            raise UnsupportedTypeError(
                "pass an array of PyTorch or pydata/sparse through sparsum.asarray() first"
            )
        return NotImplemented
    (out, *others) = options.get("out") or (None,)
    given = options.keys() - {"out"}
    if method == "outer" and not options:
        first, second = inputs
        spread = compute(
            lambda x: with_new_axes(x, range(x.ndim, x.ndim + np.ndim(second))), [first]
        )
        return _call(ufunc, (spread, second), None)
    if method == "__call__" and ufunc.signature is None and not any(o is not None for o in others):
        if ufunc.nout == 1 and not given:
            return _call(ufunc, inputs, out)
        if given <= {"dtype", "casting"} and (ufunc.nout == 1 or out is None):
            return _in_general(ufunc, inputs, out, {name: options[name] for name in given})
        if given == {"where"} and ufunc.nout == 1 and out is not None:
            chosen = (options["where"], _call(ufunc, inputs, None), out)
            return compute(elementwise.where, chosen, out)
    if method == "__call__" and ufunc is np.matmul and not given:
        return matmul(inputs[0], inputs[1], out)
    if method == "__call__" and ufunc is np.vecdot and options.keys() <= {"axis"}:
        return Tensor.functions[ufunc](*inputs, **options)
    if method == "reduce" and ufunc in numpy_like.REDUCING:
        return reduced(ufunc, inputs[0], out=out, **{name: options[name] for name in given})
    return _on_arrays(getattr(ufunc, method), inputs, options)


def _in_general(ufunc: np.ufunc, inputs: Sequence[Any], out: Any, options: Any) -> Any:
    """With options or several results, a ufunc is NumPy's to compute, on the stored values."""

    def result(number: int) -> Result:
        def function(*arrays: Any) -> Any:
            made = ufunc(*arrays, **options)
            return made[number] if ufunc.nout > 1 else made

        return compute(lambda *lazies: in_numpy(function, lazies), inputs, out)

    return tuple(map(result, range(ufunc.nout))) if ufunc.nout > 1 else result(0)


def in_numpy(function: Callable[..., Any], args: Sequence[Lazy]) -> Lazy:
    """An elementwise function that kernels lack. Python's numbers reach it as they are."""
    weak = [getattr(arg, "weak", None) for arg in args]

    def call(*arrays: Any) -> Any:
        return function(*(w(a) if w else np.asarray(a) for w, a in zip(weak, arrays, strict=True)))

    examples = (a.value if isinstance(a, Constant) else np.zeros(0, a.dtype) for a in args)
    with numpy_like.own_errors(), np.errstate(all="ignore"):
        dtype = np.asarray(call(*examples)).dtype
    return elementwise.made(call, None, args, dtype, {})


@lru_cache(4096)
def function_of(ufunc: np.ufunc) -> Callable[..., Result]:
    """One of NumPy's ufuncs, which here takes SciPy's sparse arrays too."""

    def function(*args: Any, out: Any = None, **options: Any) -> Result:
        if len(args) != ufunc.nin or not all(map(_is_operand, args)):
            raise UnsupportedTypeError(f"{ufunc.__name__} takes {ufunc.nin} tensors or numbers")
        outs = {} if out is None else {"out": out if isinstance(out, tuple) else (out,)}
        return array_ufunc(ufunc, "__call__", *args, **outs, **options)

    function.__name__, function.__doc__ = ufunc.__name__, f"As `numpy.{ufunc.__name__}`."
    return function


@implements(np.ndarray.__array_function__)
def array_function(function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    own = Tensor.functions.get(function)
    try:
        return _on_arrays(function, args, options) if own is None else own(*args, **options)
    except TypeError:
        if own is None or _accepts(own, args, options):
            raise
    return _on_arrays(function, args, options)


def _accepts(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True


def _on_arrays(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """What only NumPy can do, it does for dense tensors. A sparse one raises, unless there is a
    shorthand."""
    tensors = [*_tensors([*args, *options.values()])]
    short = SHORTHANDS.get(function)
    if short and any(map(_is_no_array, tensors)) and _accepts(short, args, options):
        return short(*args, **options)
    if any(is_sparse(tensor._stored) for tensor in tensors):
        how = " with these arguments" * (function in SHORTHANDS or function in Tensor.functions)
        raise UnsupportedTypeError(
            f"{function.__name__} is not available for a sparse tensor{how}: call to_numpy() first"
        )
    if [*_tensors([options.get("out")])]:
        raise UnsupportedTypeError(f"{function.__name__} cannot write to a tensor: use assignment")
    named = {name: _as_arrays(value) for name, value in options.items()}
    if function.__name__ not in _WRITERS or not (args and isinstance(args[0], Tensor)):
        return function(*_as_arrays(args), **named)
    function(changed := args[0].to_numpy(), *_as_arrays(args[1:]), **named)
    args[0][...] = changed
    return None


def _is_no_array(tensor: Tensor) -> bool:
    """Whether NumPy could not take it, or would build it, or would hide it from `grad`."""
    value = expression_of(tensor)
    return value.is_sparse or elementwise.is_pointwise(value) or derivable.is_followed(value)


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if type(value) in (tuple, list):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _as_arrays(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_as_arrays, value))
    return np.asarray(value) if isinstance(value, Tensor) else value


@implements(np.matmul)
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
    return _applied(ufunc, out, *operands)


@partial(replayed, arrays=True)
def _applied(ufunc: np.ufunc, out: Any, *operands: Any) -> Result:
    lazies = lazies_of(operands, elementwise=True)
    with numpy_like.own_errors():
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
    if made.dtype.kind == "O":
        return None
    return Tensor(values.stored_once(data.with_values(made, made.dtype)), DENSE, fill)


def _is_operand(obj: Any) -> bool:
    known = (Tensor, np.ndarray, np.generic, int, float, complex, list, tuple)
    return isinstance(obj, known) or scipy_arrays.is_scipy(obj) or devices.is_gpu_array(obj)
