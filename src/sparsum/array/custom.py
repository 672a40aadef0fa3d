"""Elementwise functions and reductions that users define."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sparsum.array.numpy_like import Axes, axes_of
from sparsum.array.tensor import Result, compute
from sparsum.errors import ArgumentError
from sparsum.lazy import elementwise, reductions
from sparsum.lazy.base import Constant, Lazy, same_value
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
        self.op = Operator(
            function.__name__, identity=identity, expand=function, reorderable=reorderable
        )
        self._starting_from = cache(
            lambda start: replace(self.op, identity=start, reorderable=False)
        )

    def __call__(self, *operands: Any) -> Result:
        return compute(self._apply, operands)

    def reduce(self, x: Any, /, axis: Axes = 0, *, initial: Any = None) -> Result:
        """`out = function(out, element)` along the axes, from `initial` or else the identity.

        Absent elements are skipped, or folded in at once, only if the algebra says that they can
        be. Otherwise every coordinate is visited, in order.
        """
        return compute(lambda lazy: self._reduce(lazy, axes_of(axis, lazy.ndim), initial), [x])

    def _apply(self, *args: Lazy) -> Lazy:
        typed = [elementwise.cast(arg, elementwise.promoted(args)) for arg in args]
        with np.errstate(all="ignore"):
            dtype = np.asarray(self.function(*(np.ones(1, arg.dtype) for arg in typed))).dtype
        absorbs = [
            n
            for n, a in enumerate(typed)
            if a.is_sparse and self.absorbing is not None and a.fill == self.absorbing
        ]
        return elementwise.made(
            self.function, self.op, typed, dtype, dict.fromkeys(absorbs, self.absorbing)
        )

    def _reduce(self, x: Lazy, axes: tuple[int, ...], initial: Any) -> Lazy:
        identity = self.op.identity
        if initial is None and identity is None:
            raise ArgumentError(f"{self.op} has no identity, so reduce() needs initial=")
        if not self.op.reorderable or identity is None:
            if len(axes) != 1:
                raise ArgumentError(
                    f"{self.op} cannot be reordered, so it reduces one axis at a time"
                )
            op = self._starting_from(identity if initial is None else initial)
            return reductions.Stored(op, elementwise.Everywhere(x), axes)
        result = self._in_any_order(x, axes)
        return result if initial is None else self._apply(Constant(x.dtype.type(initial)), result)

    def _in_any_order(self, x: Lazy, axes: tuple[int, ...]) -> Lazy:
        if not x.is_sparse or same_value(x.fill, self.op.identity):
            return reductions.Stored(self.op, x if x.is_sparse else elementwise.Everywhere(x), axes)
        if not self.idempotent and (self.absorbing is None or x.fill != self.absorbing):
            return reductions.Stored(self.op, elementwise.Everywhere(x), axes)
        stored = reductions.Stored(self.op, x, axes)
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
