"""The kernel that an expression and its neighbours are gathered into."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsum.eager import blas, conversions, dispatch, operations, subscripts
from sparsum.eager.operands import Content
from sparsum.eager.subscripts import Indices
from sparsum.elements.element import compute_type
from sparsum.elements.registry import as_element
from sparsum.formats.format import Format
from sparsum.formats.maps import Link
from sparsum.graph import nodes
from sparsum.graph.nodes import Access, Definition, Index, Node
from sparsum.lazy import tape
from sparsum.scalar.dtypes import DType
from sparsum.scalar.operators import ADD, Operator
from sparsum.schedule.commands import Schedule

if TYPE_CHECKING:
    from sparsum.lazy.base import Lazy


class Kernel:
    """Gathers the operands and indices of one kernel, which computes `result` by way of `body`."""

    def __init__(
        self,
        result: Lazy,
        body: Lazy,
        dtype: DType | None = None,
        names: Sequence[str] = (),
        schedule: Schedule | None = None,
    ) -> None:
        self.result, self.body, self.schedule = result, body, schedule
        self.links: list[Link] = []
        self.kept: Index | None = None
        self.names: dict[str, int] = {}
        self.element = as_element(result.dtype if dtype is None else dtype)
        self.operands: list[Content] = []
        self.labels: list[Indices] = []
        self.extents: dict[Index, int] = {}
        self.summed: list[Index] = []
        self.indices = self.new_indices(result.shape, names or result.labels)

    def new_indices(self, extents: Sequence[int], names: Sequence[str] = ()) -> Indices:
        unused = (
            i for i in subscripts.names(len(self.extents) + len(extents)) if i not in self.extents
        )
        indices = (
            tuple(names)
            if names and not self.extents.keys() & names
            else tuple(islice(unused, len(extents)))
        )
        self.extents.update(zip(indices, extents, strict=True))
        return indices

    def access(self, content: Content, indices: Indices) -> Access:
        """One tensor read twice in the same way is one operand, and is stepped through once."""
        pairs = enumerate(zip(self.operands, self.labels, strict=True))
        number = next((n for n, (c, i) in pairs if c is content and i == indices), len(self.labels))
        if number == len(self.labels):
            self.operands.append(content)
            self.labels.append(indices)
        return operations.access(number, content, indices)

    def link(self, size: int, start: int, step: int, index: Index, window: Index) -> Index:
        """A new index, below `size`, that is `start + step * index + window`."""
        source, offset = f"source{len(self.links)}", f"start{len(self.links)}"
        self.extents |= {source: size, offset: start}
        self.links.append(Link(source, index, step, window, offset))
        return source

    def constant(self, value: Any) -> Access:
        """An argument of the kernel, so that a new value compiles nothing."""
        array = np.asarray(value).astype(compute_type(as_element(value.dtype)))
        return self.access(tape.constant(array), ())

    def run(self, value: Node, format: Format | None = None, op: Operator = ADD) -> Content:
        definition = Definition(
            self.indices,
            nodes.total(value, self.summed, op),
            tuple(self.links),
            tuple(self.names.items()),
            self.kept,
        )
        if not (self.schedule or self.kept) and (
            product := blas.contraction(definition, self.operands, self.extents)
        ):
            return conversions.convert(
                tape.call(product, *self.operands), format or operations.DENSE, self.element
            )
        if not self.result.is_sparse:
            format = format or operations.DENSE
        options = (definition, tuple(self.extents.items()), tuple(self.labels), format)
        run = dispatch.prepared(operations.fused, *options, self.element, self.schedule)
        return tape.call(run, *self.operands)
