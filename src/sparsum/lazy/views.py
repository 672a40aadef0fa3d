"""Transposes and broadcasts, which only change the indices that a kernel reads with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import methodcaller

import numpy as np

from sparsum.eager import devices
from sparsum.eager.operands import Content, spread
from sparsum.formats.format import Format
from sparsum.graph.nodes import PINNED, Node
from sparsum.lazy import derivable, tape
from sparsum.lazy.base import Constant, Indices, Lazy, Leaf, Shape
from sparsum.lazy.kernel import Kernel


class View(Lazy):
    """`arg` with each dimension along its item of `axes`, or at zero if that is None."""

    def __init__(self, arg: Lazy, shape: Shape, axes: Sequence[int | None]) -> None:
        super().__init__(shape, arg.dtype, arg.fill, [arg])
        self.axes, self.is_sparse_sum = tuple(axes), arg.is_sparse_sum and self.size == arg.size
        self.spread = frozenset(a for d, a in enumerate(axes) if d in arg.spread and a is not None)

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        own = tuple(PINNED if axis is None else indices[axis] for axis in self.axes)
        arg = self.args[0] if kernel.schedule else self.args[0].stretched(self, kernel, as_factor)
        return arg.node(kernel, own, as_factor)

    @property
    def does_work(self) -> bool:
        return self._leaf is None and self.args[0].does_work

    @property
    def only_converts(self) -> bool:
        return self.does_work and self.args[0].only_converts

    def is_whole_along(self, axis: int) -> bool:
        return self.axes.count(axis) > 1

    def axis_in(self, arg: Lazy, axis: int) -> int | None:
        return self.axes.index(axis) if axis in self.axes else None

    def compute(self, format: Format | None = None) -> Content:
        """A transpose or a broadcast of a tensor needs no kernel."""
        along = [axis for axis in self.axes if axis is not None]
        if format is not None or len({*along}) < len(along):
            return super().compute(format)
        content = self.args[0].evaluated().content
        if isinstance(content, np.ndarray) and not self.ndim:
            return content.reshape(())
        if len(along) == self.ndim < len(self.axes):  # It drops dimensions of one element.
            return super().compute()
        if len(along) == len(self.axes) == self.ndim:
            order = tuple(along.index(axis) for axis in range(self.ndim))
            moved: Content = tape.call(methodcaller("transpose", order), content)
            return moved
        return tape.call(partial(spread, shape=self.shape, axes=self.axes), content)


@derivable.step
def view(arg: Lazy, shape: Shape, axes: Sequence[int | None]) -> Lazy:
    if isinstance(arg, Constant):
        return Constant(arg.value, shape)
    if arg.is_sparse and not shape:  # One element, which has no sparse form.
        element = View(arg, (1,), axes)
        return Constant(Leaf(devices.moved(Lazy.compute(element), "cpu"), arg.fill).to_numpy()[0])
    return (
        arg if shape == arg.shape and list(axes) == [*range(arg.ndim)] else View(arg, shape, axes)
    )


def without_axes(arg: Lazy, axes: Sequence[int]) -> Lazy:
    """Those axes have one element each."""
    kept = [axis for axis in range(arg.ndim) if axis not in axes]
    places = [kept.index(axis) if axis in kept else None for axis in range(arg.ndim)]
    return view(arg, tuple(arg.shape[axis] for axis in kept), places)
