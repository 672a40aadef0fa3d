"""Definitions in the tensor graph that, one after another, compute an operation's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from sparsum.eager.operations import DENSE
from sparsum.elements.element import Element
from sparsum.formats.format import Format
from sparsum.graph import nodes
from sparsum.graph.nodes import PINNED, Access, Definition, Index, Node
from sparsum.mlir.kernels import terms
from sparsum.mlir.kernels.indexing import Loops
from sparsum.mlir.kernels.terms import Term
from sparsum.scalar.dtypes import INDEX, DType
from sparsum.scalar.operators import ADD, MULTIPLY


class Literal(NamedTuple):
    dtype: DType
    bits: bytes

    @property
    def array(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.bits, self.dtype).reshape(())


@dataclass(frozen=True)
class Counter:
    """The vector 0, 1, 2 and so on."""


class Volume(NamedTuple):
    """The product of some indices' extents."""

    indices: tuple[Index, ...]


@dataclass(eq=False)
class Stage:
    """One kernel, with where each operand comes from. `indices` are all that it mentions.

    The result of one that is `blank` has no entries.
    """

    definition: Definition
    sources: list[Source]
    indices: tuple[Index, ...]
    format: Format
    element: Element
    blank: bool = False

    @cached_property
    def unrepeated(self) -> Stage | None:
        """It without the indices along which a dense result only repeats, if there are any."""
        own, value, links = self.definition.indices, self.definition.value, self.definition.links
        read = {index for access in value.accesses for index in access.indices}
        idle = {*own} - read - {index for link in links for index in link.members}
        if not idle or not self.format.is_dense:
            return None
        own, indices = (tuple(i for i in group if i not in idle) for group in (own, self.indices))
        definition, format = Definition(own, value, links), DENSE.for_rank(len(own))
        return replace(self, definition=definition, indices=indices, format=format)

    @cached_property
    def subscripts(self) -> str | None:
        """Those of `einsum`, if it is a contraction of two operands that BLAS could compute."""
        value, factors = self.definition.value, self.definition.value.accesses
        labels = [*(factor.indices for factor in factors), self.definition.indices]
        product = nodes.combine(MULTIPLY, factors)
        if len(factors) != 2 or value.args != (product,) or not self.format.is_dense:
            return None
        is_sum = isinstance(value, nodes.Reduce) and value.op is ADD and value.dtype.kind in "fc"
        plain = all(len(index) == 1 for index in self.indices) and not self.definition.links
        if not (is_sum and plain and {*labels[0], *labels[1]} == {*self.indices}):
            return None
        return "{},{}->{}".format(*map("".join, labels))

    @cached_property
    def is_given(self) -> bool:
        """Whether the result is a scalar operand as it stands, and so needs no kernel."""
        return not self.indices and isinstance(self.definition.value, Access)


Source: TypeAlias = SSAValue | Stage | Literal | Counter | Volume


class Stages:
    """Gathers the operands of all stages, and gives each stage the ones that it reads."""

    def __init__(self, loops: Loops) -> None:
        self.loops = loops
        self._operands: dict[tuple[Source, tuple[Index, ...]], int] = {}

    def access(self, source: Source, indices: Sequence[Index], dtype: DType) -> Access:
        """A tensor that is read in two ways is two operands, since either may be converted."""
        number = self._operands.setdefault((source, tuple(indices)), len(self._operands))
        return nodes.access(number, indices, dtype)

    def constant(self, value: Any) -> Access:
        return self.access(Literal(value.dtype, value.tobytes()), (), value.dtype)

    def counter(self, index: Index) -> Term:
        return terms.leaf(self.access(Counter(), (index,), INDEX))

    def gather(self, source: Source, at: Sequence[Term], dtype: DType) -> Term:
        whole = self.access(source, (PINNED,) * len(at), dtype)
        return terms.leaf(nodes.Gather(dtype, (whole, *map(self.node, at))))

    def read(self, stage: Stage) -> Term:
        access = self.access(stage, stage.definition.indices, stage.definition.value.dtype)
        return terms.leaf(access, not stage.format.is_dense)

    def node(self, term: Term, in_sum: bool = False) -> Node:
        return terms.to_node(term, self.constant, in_sum)

    def stage(
        self, indices: Sequence[Index], value: Node, format: Format, element: Element | None = None
    ) -> Stage:
        numbers = [access.operand for access in value.accesses]
        sources = [source for source, _ in self._operands]
        read = [index for access in value.accesses for index in access.indices]
        reductions = (node for node in value.walk() if isinstance(node, nodes.Reduce))
        links = self.loops.links_of(read)
        used = {*indices, *read, *(index for node in reductions for index in node.indices)}
        used.update(index for link in links for index in (*link.members, link.offset))
        return Stage(
            Definition(tuple(indices), nodes.renumbered(value, numbers), links),
            [sources[number] for number in numbers],
            tuple(index for index in self.loops.extents if index in used - {PINNED}),
            format.for_rank(len(indices)),
            value.dtype if element is None else element,
        )
