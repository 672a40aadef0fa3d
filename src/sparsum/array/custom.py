"""Elementwise functions and reductions that users define."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sparsum import loops as ir
from sparsum.array import purity
from sparsum.array.numpy_like import Axes, axes_of
from sparsum.array.results import compute
from sparsum.array.tensor import Result
from sparsum.array.tracing import traced
from sparsum.errors import ArgumentError, TracingError, UnsupportedTypeError
from sparsum.lazy import elementwise, patterns, reductions
from sparsum.lazy.base import Constant, Lazy, same_value
from sparsum.lazy.stored import Stored
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import Operator


class Function:
    """A function of scalars, with its declared algebra. Make one with `operator`."""

    def __init__(
        self,
        function: Callable[..., Any],
        identity: Any,
        absorbing: Any,
        reorderable: bool,
        idempotent: bool,
    ) -> None:
        self.function, self.absorbing, self.idempotent = function, absorbing, idempotent
        name = getattr(function, "__name__", "operator")
        self.op = Operator(name, identity=identity, reorderable=reorderable)
        self._bindings: list[purity.Binding] | None = None

    def _refresh(self) -> None:
        """Kernels hold the values that the function read, so new values need a new operator."""
        if self._bindings is None or any(read() is not value for read, value in self._bindings):
            self.op = replace(self.op, expand=traced(self.function))
            self._in_order, self._is_native = cache(self._in_order_op), cache(self._traces)
            self._bindings = purity.bindings(self.function) or []

    def __call__(self, *operands: Any) -> Result:
        self._refresh()
        return compute(self._apply, operands)

    def reduce(self, x: Any, /, axis: Axes = 0, *, initial: Any = None) -> Result:
        """`out = function(out, element)` along the axes, from `initial` or else the identity.

        Absent elements are skipped, or folded in at once, only if the algebra says that they can
        be. Otherwise every coordinate is visited, in order.
        """
        self._refresh()
        return compute(lambda lazy: self._reduce(lazy, axes_of(axis, lazy.ndim), initial), [x])

    def _traces(self, *dtypes: DType) -> bool:
        """Whether a kernel has everything that the function calls."""
        try:
            with ir.trace():
                traced(self.function)(*(ir.var("x", ir.const(1, dtype)) for dtype in dtypes))
        except TracingError:
            raise
        except UnsupportedTypeError:
            return False
        return True

    def _result_type(self, *args: Any) -> DType:
        """`args` are dtypes or numbers."""
        with np.errstate(all="ignore"):
            examples = (np.ones(1, arg) if isinstance(arg, np.dtype) else arg for arg in args)
            return np.asarray(self.function(*examples)).dtype

    def _apply(self, *args: Lazy) -> Lazy:
        common = elementwise.promoted(args)
        typed = [elementwise.cast(a, common) if getattr(a, "weak", None) else a for a in args]
        op = self.op if self._is_native(*(arg.computes_in for arg in typed)) else None
        absorbs = [
            n
            for n, a in enumerate(typed)
            if a.is_sparse and self.absorbing is not None and a.fill == self.absorbing
        ]
        dtype = self._result_type(*(arg.dtype for arg in typed))
        absorbing = dict.fromkeys(absorbs, self.absorbing)
        return elementwise.made(self.function, op, typed, dtype, absorbing)

    def _reduce(self, x: Lazy, axes: tuple[int, ...], initial: Any) -> Lazy:
        start = self.op.identity if initial is None else initial
        if start is None:
            raise ArgumentError(f"{self.op} has no identity, so reduce() needs initial=")
        dtype = self._result_type(self._result_type(start, x.dtype), x.dtype)
        if self.op.reorderable and self.op.identity is not None:
            result = self._in_any_order(elementwise.cast(x, dtype), axes)
            return result if initial is None else self._apply(Constant(dtype.type(start)), result)
        if len(axes) != 1:
            raise ArgumentError(f"{self.op} cannot be reordered, so it reduces one axis at a time")
        # A kernel keeps the running value and the elements in one type, which must hold both.
        both = elementwise.cast(x, np.result_type(dtype, x.dtype, start))
        op = self._in_order(both.computes_in.type(start).item(), dtype, x.computes_in)
        return elementwise.cast(Stored(op, patterns.Everywhere(both), axes), dtype)

    def _in_order_op(self, start: Any, running: DType, element: DType) -> Operator:
        step = traced(lambda out, x: self.function(out.astype(running), x.astype(element)))
        return replace(self.op, identity=start, expand=step, reorderable=False)

    def _in_any_order(self, x: Lazy, axes: tuple[int, ...]) -> Lazy:
        if not x.is_sparse or same_value(x.fill, self.op.identity):
            return Stored(self.op, x if x.is_sparse else patterns.Everywhere(x), axes)
        if not self.idempotent and (self.absorbing is None or x.fill != self.absorbing):
            return Stored(self.op, patterns.Everywhere(x), axes)
        stored = Stored(self.op, x, axes)
        return elementwise.where(
            reductions.count_absent(x, axes), self._apply(stored, Constant(x.fill)), stored
        )


def operator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    identity: Any = None,
    absorbing: Any = None,
    associative: bool = False,
    commutative: bool = False,
    idempotent: bool = False,
) -> Any:
    """Makes a function of scalars, written with operators and ufuncs, into an operation on tensors.

    `absorbing` is a value that, as any argument, is also the result.
    """
    make = partial(
        Function,
        identity=identity,
        absorbing=absorbing,
        reorderable=associative and commutative,
        idempotent=idempotent,
    )
    return make if function is None else make(function)
