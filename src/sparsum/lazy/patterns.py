"""Expressions that change only where a tensor is stored, or what it is elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsum.eager.operands import Content
from sparsum.formats.format import Format
from sparsum.graph import nodes
from sparsum.graph.nodes import Map, Node
from sparsum.lazy import derivable
from sparsum.lazy.base import COSTLY, Indices, Lazy
from sparsum.lazy.kernel import Kernel
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, DType


class Refilled(Lazy):
    """The entries of a sparse `arg`, with another fill."""

    is_entrywise = True

    def __init__(self, arg: Lazy, fill: Any) -> None:
        super().__init__(arg.shape, arg.dtype, fill, [arg])
        self.spread = arg.spread

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        node = self.args[0].node(kernel, indices)
        return on_pattern(node, [node], True) if self.args[0].fill != 0 else node

    def compute(self, format: Format | None = None) -> Content:
        return self.args[0].evaluated().content


class Everywhere(Lazy):
    """`arg`, stored at every coordinate."""

    def __init__(self, arg: Lazy) -> None:
        super().__init__(arg.shape, arg.dtype, None, [arg])

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        (arg,) = self.args
        node = arg.node(kernel, indices)
        return everywhere(kernel, filled(kernel, node, arg.fill) if arg.fill else node)


class Pattern(Lazy):
    """One where a sparse `arg` is stored."""

    is_entrywise, reads_values = True, False

    def __init__(self, arg: Lazy, dtype: DType) -> None:
        super().__init__(arg.shape, dtype, 0, [arg])
        self.spread = arg.spread

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        return nodes.Pattern(self.computes_in, (self.args[0].node(kernel, indices),))


class Filtered(Lazy):
    """The entries of `arg` where `keep`, which has its shape and covers its pattern, is true."""

    is_entrywise, effort = True, COSTLY  # Its readers would step through all that it drops.

    def __init__(self, arg: Lazy, keep: Lazy, fill: Any) -> None:
        super().__init__(arg.shape, arg.dtype, fill, [arg, keep])
        self.spread = frozenset(range(self.ndim))
        self.has_sparse = True

    def inline(self, kernel: Kernel, indices: Indices, as_factor: bool) -> Node:
        value, keep = (arg.node(kernel, indices) for arg in self.args)
        return on_pattern(value, [value, nodes.Nonzero(BOOL, (keep,))], True)


@derivable.step
def with_fill(value: Lazy, fill: Any) -> Lazy:
    return Refilled(value, fill) if value.is_sparse else value


@derivable.step
def filtered(value: Lazy, keep: Lazy, fill: Any) -> Lazy:
    return Filtered(value, keep, fill)


def filled(kernel: Kernel, node: Node, fill: Any) -> Node:
    return nodes.Fill(node.dtype, (node, kernel.constant(fill)))


def everywhere(kernel: Kernel, node: Node) -> Node:
    return on_pattern(node, [kernel.constant(np.True_)], True)


def on_pattern(value: Node, leads: Sequence[Node], intersects: bool) -> Node:
    return Map(value.dtype, (value, *leads), ops.FIRST, tuple(range(1, len(leads) + 1)), intersects)
