"""A tensor that is dense in meaning, but is kept as sparse tensors and a few small arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from sparsum.eager import subscripts
from sparsum.eager.operands import base_of
from sparsum.lazy import structure, tape
from sparsum.lazy.background import sparse_parts, split
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.elementwise import is_pointwise
from sparsum.lazy.reductions import contract
from sparsum.scalar.dtypes import Array


class Implicit:
    """An expression that nothing can change, computed only if its elements are read."""

    def __init__(self, value: Lazy) -> None:
        self.value, self.shape, self.ndim, self.dtype = value, value.shape, value.ndim, value.dtype
        self._players: dict[Hashable, Callable[..., Sequence[Any]] | None] = {}

    def __deepcopy__(self, _: Any) -> Implicit:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Implicit, (self.value,)

    def transpose(self, order: tuple[int, ...]) -> Implicit:
        return Implicit(structure.transpose(self.value, order))

    def times(self, array: Array) -> Array:
        """A solver asks for many such products, so the steps of one are taken again."""
        key = (array.dtype, array.shape, array.strides)
        if play := self._players.get(key):
            product: Array = play(array)[0]
            return product
        labels, parts = subscripts.matmul([self.shape, array.shape]), split(self.value)
        summands = (parts and parts.summands) or []
        with tape.recording([array]) as steps:
            for factor in chain([self.value], *summands):
                for content in _contents(factor).values():
                    tape.constant(content)
            result = contract(labels, [self.value, Leaf(array)]).evaluated()
        if type(result.content) is np.ndarray:
            self._players[key] = steps.player([result.content])
            return result.content
        return np.array(result.to_numpy())

    @cached_property
    def T(self) -> Implicit:
        return self.transpose(tuple(range(self.ndim))[::-1])

    @property
    def held(self) -> Iterable[Any]:
        """The tensors that it is made from, or its elements once they have been computed."""
        return _contents(self.value).values()

    @property
    def nbytes(self) -> int:
        return sum(content.nbytes for content in self.held)


def kept(value: Lazy) -> Implicit | None:
    """`value` unevaluated, if it is sparse tensors beside arrays that are only broadcast."""
    if not (is_pointwise(value) and sparse_parts(value) and _stretches(value, value.size)):
        return None
    return Implicit(_frozen(value, {}))


def _stretches(value: Lazy, size: int) -> bool:
    if value.is_sparse or isinstance(value, Constant):
        return True
    if not is_pointwise(value):
        return (value.read if value.args else value.evaluated().read) < size
    return all(_stretches(arg, size) for arg in value.args)


def _frozen(value: Lazy, done: dict[Lazy, Lazy]) -> Lazy:
    """With everything small computed, and with copies of the arrays."""
    if value not in done:
        large = (
            value.args
            and not value.is_sparse
            and (bool(sparse_parts(value)) or value.size > value.read)
        )
        if value.is_frozen or isinstance(value, Constant):
            return value
        if large and (is_pointwise(value) or not value.has_sparse):
            # What is made of ranges alone would be computed on the host, out of a GPU's reach.
            left = [a for a in value.args if value.on_gpu and not (a.on_gpu or a.read)]
            args = [arg if arg in left else _frozen(arg, done) for arg in value.args]
            frozen = value.on(args, value.shape)
        else:
            content = value.evaluated().content
            may_change = not value.is_sparse or getattr(base_of(content), "borrows_values", False)
            frozen = Leaf(deepcopy(content) if may_change else content, value.fill)
        frozen.is_frozen, done[value] = True, frozen
    return done[value]


def _contents(value: Lazy) -> dict[int, Any]:
    if isinstance(value, Constant):
        return {}
    if value.args:
        return {key: data for arg in value.args for key, data in _contents(arg).items()}
    base = base_of(value.evaluated().content)
    return {id(base): getattr(base, "numbers", base)}
