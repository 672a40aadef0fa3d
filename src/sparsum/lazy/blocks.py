"""Computes an expression a block of rows at a time, so that only what is kept of it need fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from sparsum.eager import conversions, dispatch, operations, values
from sparsum.eager.operands import Content
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.lazy import joining, structure, tape
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.elementwise import Elementwise, is_pointwise
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.stored import Stored
from sparsum.lazy.views import View

# The entries of a block's largest temporary, which then stays in the last cache.
_BLOCK_ENTRIES = 1 << 20
_FIRST_ROWS, _GROWTH = 16, 4


class Selection(Lazy):
    """What `select` keeps of each row. A large product is never built whole for it."""

    def __init__(self, arg: Lazy, select: Callable[[Lazy], Content], fill: Any) -> None:
        super().__init__(arg.shape, arg.dtype, fill, [arg])
        self.select, self.spread = select, frozenset(range(self.ndim))
        self.has_sparse, self.has_vector, self.is_block = True, self.ndim == 1, False

    def fuses(self, kernel: Kernel, as_factor: bool) -> bool:
        return False

    def is_whole_along(self, axis: int) -> bool:
        return axis == self.ndim - 1

    def compute(self, format: Format | None = None) -> Content:
        (arg,) = self.args
        in_blocks = (has_large_product(arg) or is_large_and_unbuilt(arg)) and not self.is_block
        return by_blocks(arg, self.select) if in_blocks else self.select(arg)


def has_large_product(value: Lazy) -> bool:
    return value.ndim > 1 and value.size > _BLOCK_ENTRIES and any(_products(value))


def is_large_and_unbuilt(value: Lazy) -> bool:
    """Whether it is dense only in meaning, as a centred matrix is."""
    is_large = value.ndim > 1 and value.size > max(_BLOCK_ENTRIES, value.read)
    return is_large and is_pointwise(value)


def _products(value: Lazy) -> Iterator[Lazy]:
    """The reductions of several dimensions that are not yet computed, once for each use."""
    if not isinstance(value, Stored):
        yield from (product for arg in value.args for product in _products(arg))
    elif value.args and value.ndim > 1:
        yield value


def by_blocks(value: Lazy, finish: Callable[[Lazy], Content]) -> Content:
    """`finish(value)`, which treats each row on its own."""
    tape.spoil()
    slicer, blocks, start, rows = _Slicer(), [], 0, _FIRST_ROWS
    while start < value.shape[0]:
        block = slicer.rows(value, start, stop := min(start + rows, value.shape[0]))
        uses = Counter(_products(block))
        for product in (product for product, count in uses.items() if count > 1):
            product.evaluated()
        blocks.append(Leaf(finish(block)))
        done = (
            node.evaluated().content
            for node in (block, *uses, *slicer.selections)
            if not node.does_work
        )
        entries = max(map(conversions.count_entries, (blocks[-1].content, *done)))
        # Powers of two keep the plans few. Growing slowly bounds the cost of a surprise.
        wanted = min(rows * _BLOCK_ENTRIES // (entries + 1), rows * _GROWTH)
        start, rows = stop, 1 << max(wanted.bit_length() - 1, 0)
    return joining.concatenate(blocks, 0).evaluated().content


class _Slicer:
    """Moves a slice down to the operands, and keeps those that it has had to store another way."""

    def __init__(self) -> None:
        self._reordered: dict[tuple[Lazy, int], Leaf] = {}

    def rows(self, value: Lazy, start: int, stop: int) -> Lazy:
        self.start, self.stop = start, stop
        self._sliced: dict[tuple[Lazy, int], Lazy] = {}
        self.selections: list[Selection] = []
        return self._along(value, 0)

    def _along(self, value: Lazy, axis: int) -> Lazy:
        if (value, axis) not in self._sliced:
            self._sliced[value, axis] = self._slice(value, axis)
        return self._sliced[value, axis]

    def _slice(self, value: Lazy, axis: int) -> Lazy:
        length = self.stop - self.start
        shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
        if isinstance(value, Constant):
            return Constant(value.value, shape, value.weak)
        if not value.args or value.is_whole_along(axis):
            return structure.strided(
                self._led_by(value, axis), axis, self.start, 1, length
            ).evaluated()
        args = []
        for arg in value.args:
            own = value.axis_in(arg, axis)
            args.append(arg if own is None else self._along(arg, own))
        sliced = value.on(args, shape)
        if isinstance(sliced, Stored):
            sliced.args = (self._summed_first(args[0], sliced.axes, sliced.kept[axis]),)
        if isinstance(sliced, Selection):
            sliced.is_block = True
            self.selections.append(sliced)
        return sliced

    def _summed_first(self, value: Lazy, summed: tuple[int, ...], sliced: int) -> Lazy:
        """A matrix that every block reads whole is transposed once, rather than by each kernel."""
        if not isinstance(value, View):
            args = [
                self._summed_first(a, summed, sliced) if a.ndim == value.ndim else a
                for a in value.args
            ]
            return value.on(args, value.shape) if isinstance(value, Elementwise) and args else value
        if not (value.args and value.is_sparse and len(value.axes) == 2) or sliced in value.axes:
            return value
        first = next((n for n, axis in enumerate(value.axes) if axis in summed), 0)
        return value.on([self._led_by(value.args[0], first)], value.shape)

    def _led_by(self, value: Lazy, axis: int) -> Leaf:
        leaf = value.evaluated()
        if not (leaf.is_sparse and isinstance(content := leaf.content, Storage)):
            return leaf
        format = content.type.format
        if format.is_plain and format.order[0] == axis:
            return leaf
        if (leaf, axis) not in self._reordered:
            order = [axis, *(other for other in range(leaf.ndim) if other != axis)]
            usual = operations.default_format([leaf.shape[a] for a in order], content.counts[-1])
            copy = dispatch.run(operations.copy, [content], Format(usual, order=order), False)
            self._reordered[leaf, axis] = Leaf(values.recode(copy, content.type.element), leaf.fill)
        return self._reordered[leaf, axis]
