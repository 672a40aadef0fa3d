"""Keeps some of an expression's entries: the largest, or those that differ from the fill."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsum.eager.largest import keep_largest
from sparsum.eager.operands import Content
from sparsum.errors import ArgumentError, ShapeError, UnsupportedTypeError
from sparsum.formats.format import Format
from sparsum.lazy import blocks, derivable, structure, tape
from sparsum.lazy.base import Constant, Kernel, Lazy
from sparsum.lazy.elementwise import Filtered


class Selection(Lazy):
    """What `select` keeps of each row. A large product is never built whole for it."""

    is_whole = True

    def __init__(self, arg: Lazy, select: Callable[[Lazy], Content], fill: Any) -> None:
        super().__init__(arg.shape, arg.dtype, fill, [arg])
        self.select, self.spread = select, frozenset(range(self.ndim))
        self.has_sparse, self.has_vector = True, self.ndim == 1

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        return False

    def compute(self, format: Format | None = None) -> Content:
        (arg,) = self.args
        return (
            blocks.by_blocks(arg, self.select)
            if blocks.has_large_product(arg)
            else self.select(arg)
        )


@derivable.step
def largest(value: Lazy, k: int) -> Lazy:
    if not isinstance(k, int | np.integer) or k < 0:
        raise ArgumentError(f"k must be a whole number from 0 up, not {k!r}")
    if not value.ndim:
        raise ShapeError("topk needs a tensor with at least one dimension")
    if value.dtype.kind == "c":
        raise UnsupportedTypeError("complex numbers have no order, so none is the largest")
    fill = value.fill if value.is_sparse else 0
    if not k or not value.size:
        return Filtered(value, Constant(np.False_, value.shape), fill)
    keep = partial(keep_largest, k=int(k))
    return Selection(value, lambda part: tape.call(keep, part.evaluated().content), fill)


@derivable.step
def pruned(value: Lazy) -> Lazy:
    if not value.is_sparse:
        return value
    if not blocks.has_large_product(value):
        return structure.without(value, value.fill)
    return Selection(
        value, lambda part: structure.without(part.evaluated(), part.fill).compute(), value.fill
    )
