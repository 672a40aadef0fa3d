"""A tensor's methods. Each is the function of the same name, which a later module defines."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sparsum.array.scipy_methods import ScipyMethods

F = TypeVar("F", bound=Callable[..., Any])

_functions: dict[Any, Callable[..., Any]] = {}


def implements(*keys: Any) -> Callable[[F], F]:
    """Makes a deterministic function what these, or else its namesake in NumPy, do to a tensor."""

    def register(function: F) -> F:
        _functions.update(dict.fromkeys(keys or [getattr(np, function.__name__)], function))
        return function

    return register


def as_numpy(name: str, function: F) -> F:
    """Names a function that was made by another, and registers it."""
    for named in (function, inspect.unwrap(function)):  # Python's own errors name the inner one.
        named.__name__ = named.__qualname__ = name
    function.__doc__ = f"As `numpy.{name}`."
    return implements()(function)


def _method(key: Any) -> Callable[..., Any]:
    def method(self: Methods, /, *args: Any, **options: Any) -> Any:
        return _functions[key](self, *args, **options)

    method.__name__ = name = getattr(key, "__name__", key)
    method.__doc__ = f"As `sparsum.{name}`."
    return method


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    """For two tensors there is no other library to defer to, so NumPy need not be asked."""
    general = getattr(NDArrayOperatorsMixin, f"__{ufunc.__name__[:3]}__")

    def method(self: Methods, other: Any) -> Any:
        if type(other) is type(self):
            return _functions[np.ufunc](ufunc, "__call__", self, other)
        return general(self, other)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    """Where NumPy gives a scalar, here is a tensor without dimensions. After `total = best`, as
    with a scalar, `total += x` must leave `best` alone."""
    general = getattr(NDArrayOperatorsMixin, f"__i{name}__")

    def method(self: Any, other: Any) -> Any:
        return general(self, other) if self.ndim or self.is_traced else NotImplemented

    return method


class Methods(NDArrayOperatorsMixin, ScipyMethods):
    __slots__ = ()

    # By the function of NumPy's or Python's that each stands in for, or else by name.
    functions: ClassVar[dict[Any, Callable[..., Any]]] = _functions

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **options: Any) -> Any:
        return _functions[np.ufunc](ufunc, method, *args, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _functions[np.ndarray.__array_function__](function, types, args, options)

    __add__, __sub__, __mul__ = map(_operator, (np.add, np.subtract, np.multiply))
    __iadd__, __isub__, __imul__, __ipow__ = map(_in_place, ("add", "sub", "mul", "pow"))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, ("truediv", "floordiv", "mod"))
    __iand__, __ior__, __ixor__ = map(_in_place, ("and", "or", "xor"))
    __ilshift__, __irshift__ = map(_in_place, ("lshift", "rshift"))
    __getitem__, __setitem__ = map(_method, (operator.getitem, operator.setitem))

    # With these, SciPy's solvers take a matrix for a linear operator.
    matvec, rmatvec, rmatmat = map(_method, ("matvec", "rmatvec", "rmatmat"))

    pattern, with_fill, prune = map(_method, ("pattern", "with_fill", "prune"))
    prod, mean, min, max = map(_method, (np.prod, np.mean, np.min, np.max))
    all, any, argmin, argmax = map(_method, (np.all, np.any, np.argmin, np.argmax))
    var, std, nanmin, nanmax = map(_method, (np.var, np.std, np.nanmin, np.nanmax))
    cumsum, cumprod, trace, dot = map(_method, (np.cumsum, np.cumprod, np.trace, np.dot))
    clip, round, take, repeat = map(_method, (np.clip, np.round, np.take, np.repeat))
    squeeze, swapaxes, ravel = map(_method, (np.squeeze, np.swapaxes, np.ravel))
    argsort, searchsorted = map(_method, (np.argsort, np.searchsorted))
    real, imag, mT = (property(_method(key)) for key in (np.real, np.imag, np.matrix_transpose))

    def __pow__(self: Any, other: Any) -> Any:
        """NumPy's operator squares, which for a bool gives a narrower type than `power` does."""
        return np.square(self) if type(other) is int and other == 2 else super().__pow__(other)

    def conj(self, copy: bool = True) -> Any:
        """The complex conjugate."""
        return _functions[np.conjugate](self)

    conjugate = conj

    def sort(self: Any, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
        """Sorts in place."""
        self[...] = _functions[np.sort](self, axis)

    def fill(self: Any, value: Any) -> None:
        """Sets every element."""
        self[...] = value

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        """As `sparsum.reshape`. The sizes may be separate arguments."""
        sizes = shape[0] if len(shape) == 1 else shape
        return _functions[np.reshape](self, sizes, order, copy=copy)

    def flatten(self, order: str = "C") -> Any:
        """The elements as a vector."""
        return self.reshape(-1, order=order, copy=True)
