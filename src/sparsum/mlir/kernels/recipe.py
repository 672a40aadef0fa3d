"""Turns a structured operation into stages, by how each result depends on its `outs`."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.utils.type import get_element_type_or_self

from sparsum.formats.format import Format
from sparsum.graph import nodes
from sparsum.graph.nodes import Carried, Index, Node
from sparsum.mlir import scalars, types
from sparsum.mlir.kernels import algebra, terms
from sparsum.mlir.kernels.algebra import Monoid
from sparsum.mlir.kernels.body import Body, drops_zeros
from sparsum.mlir.kernels.indexing import Loops, Structured
from sparsum.mlir.kernels.stages import Stage, Stages, Volume
from sparsum.mlir.kernels.terms import Term
from sparsum.mlir.syntax import error_at
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX


class Recipe:
    """The last stage of each result, given which tensors are `splats` and which `outs` are `zeros`.

    `obstacle` says why a result has to visit absent elements one by one, if it does.
    """

    def __init__(
        self, op: Structured, splats: Collection[SSAValue] = (), zeros: Collection[SSAValue] = ()
    ) -> None:
        self.loops = Loops(op)
        self.stages, self.zeros = Stages(self.loops), zeros
        self.body = Body(self.stages, splats)
        self.obstacle: str | None = None
        self.outputs = [_Output(self, n) for n in range(len(op.inputs), len(op.operands))]
        self.inputs = [self._input(number) for number in range(len(op.inputs))]
        steps = self.read([output.old for output in self.outputs])
        for output, step in zip(self.outputs, steps, strict=True):
            output.step = step
        self.results = [output.last_stage() for output in self.outputs]

    def _input(self, number: int) -> Term:
        arg = self.loops.op.body.block.args[number]
        return self.body.element(number) if arg.uses else terms.literal(0, INDEX)

    def read(self, olds: Sequence[Term]) -> list[Term]:
        """What the body yields. That of `linalg.map` has no arguments for the outputs."""
        return self.body.read(self.loops.op.body.block, [*self.inputs, *olds])


class _Output:
    """One result. `old` is what the body is given for it, and `step` what it yields.

    A dimension that is not simply a loop has an index of its own, and then `hits` tells which
    points of the loops reach which element.
    """

    step: Term

    def __init__(self, recipe: Recipe, number: int) -> None:
        self.recipe, self.stages, self.body = recipe, recipe.stages, recipe.body
        loops = self.loops = recipe.loops
        value, self.map = loops.op.operands[number], loops.maps[number]
        self.type = get_element_type_or_self(value.type)
        self.format = types.stored_format(value.type)
        self.is_zero, dtype = value in recipe.zeros, scalars.dtype_of(value.type)
        self.drops_zeros = drops_zeros(loops.op, number)
        self.indices: list[Index] = []
        self.hits: list[Term] = []
        for axis, expr in enumerate(self.map.results):
            if isinstance(expr, AffineDimExpr) and expr not in self.map.results[:axis]:
                self.indices.append(loops.indices[expr.position])
                continue
            self.indices.append(loops.along(f"to{number}_{axis}", number, axis))
            ends = self.stages.counter(self.indices[-1]), self.body.affine(expr)
            self.hits.append(terms.formula(BOOL, operator.eq, *ends))
        self.reduced = [index for index in loops.indices if index not in self.indices]
        given = self.stages.access(value, () if value in self.body.splats else self.indices, dtype)
        self.start = terms.leaf(given, not self.format.is_dense)
        self.folds = bool(self.reduced or self.hits)
        self.old = terms.leaf(Carried(dtype, (), number)) if self.folds else self.start

    def last_stage(self) -> Stage:
        coupled = self._coupled()
        if any(other.map != self.map for other in coupled):
            raise error_at(self.loops.op, "results that depend on each other need the same map")
        alone = len(coupled) == 1
        if alone and self.step in self.body.folds and (custom := self._custom()):
            return custom
        found = algebra.split(self.step, self.old, self.type) if alone else None
        if self.folds:
            return self._recurrence(coupled) if found is None else self._reduction(*found)
        if self.drops_zeros:
            return self._elementwise(terms.nonzero(self.step))
        if found and self.is_zero and self.start.is_sparse:
            monoid, term = found
            if monoid.identity == 0:  # Adding to an empty tensor needs no merge.
                return self._elementwise(term)
        return self._elementwise(self.step)

    def _coupled(self) -> list[_Output]:
        """It, and the reductions whose values so far it depends on."""
        coupled = [self]
        for output in coupled:
            folding = (other for other in self.recipe.outputs if other.folds)
            coupled += [o for o in folding if o not in coupled and o.old in output.step.parts]
        return coupled

    def _finish(self, value: Node) -> Stage:
        return self.stages.stage(self.indices, value, self.format, types.element_of(self.type))

    def _elementwise(self, term: Term) -> Stage:
        if term.is_literal and self.format.is_dense:
            return self._finish(self.stages.constant(term.fill))
        stage = self._finish(self.stages.node(term))
        return replace(stage, blank=terms.stored(term).support is False)

    def _reached(self, term: Term) -> Term:
        return reduce(terms.filtered, self.hits, term)

    def _partial(self, value: Node) -> Term:
        """A reduction in a stage of its own, so that the planner may order its loops freely."""
        exact = self.format.is_dense or self.format.holds_any_pattern
        format = self.format if exact else Format("csf")
        return self.stages.read(self.stages.stage(self.indices, value, format))

    def _total(self, monoid: Monoid, term: Term) -> Node:
        return nodes.total(self.stages.node(term, monoid.op is ops.ADD), self.reduced, monoid.op)

    def _reduction(self, monoid: Monoid, term: Term) -> Stage:
        """Absent terms are zeros. Those that matter are counted, and folded in at once."""
        neutral = monoid.identity == 0
        if not neutral and self.hits:
            return self._recurrence([self])
        if not neutral and not term.is_sparse:
            term = terms.everywhere(term)
        total = self._total(monoid, self._reached(terms.stored(term)))
        if neutral and self.is_zero:
            return self._finish(total)
        value = partial = self._partial(total)
        if not neutral and term.is_sparse:
            ones = nodes.Pattern(INDEX, (self.stages.node(term),))
            count = self._partial(nodes.total(ones, self.reduced))
            volume = terms.leaf(self.stages.access(Volume(tuple(self.reduced)), (), INDEX))
            zero = terms.literal(0, term.dtype)
            with_gaps = zero if monoid.op.zero_absorbs else monoid.combine(partial, zero)
            has_gaps = terms.formula(BOOL, operator.lt, count, volume)
            value = terms.select(has_gaps, with_gaps, partial)
        value = monoid.combine(self.start, value)
        if not neutral:
            value = terms.restricted(value, (self.start, partial), intersects=False)
        return self._elementwise(value)

    def _custom(self) -> Stage | None:
        """`sparse_tensor.reduce`, which folds only present terms, and starts from its own seed."""
        op, (x, y, seed), combine = self.body.folds[self.step]
        term = y if x is self.old else x
        if self.old not in (x, y) or self.old in term.parts or self.old in seed.parts:
            return None

        def fold(old: Term, new: Term) -> Term:
            return combine(old, new) if x is self.old else combine(new, old)

        term, monoid = self._reached(term), algebra.of_region(op.regions[0].block, fold)
        varies_along = {index for part in seed.parts if part.node for index in _indices(part.node)}
        if not varies_along.issubset(self.indices):
            raise error_at(op, "the third operand must not change during the reduction")
        if monoid is None or not self.reduced:
            old = terms.leaf(Carried(term.dtype, (), 0))
            value = self._in_order(term, [seed], [fold(old, term)])
            return self._finish(self._on(value, [] if self.format.is_dense else [value]))
        total = self._total(monoid, term)
        pads = not self.format.is_dense and self.format.pads
        if seed.is_literal and seed.fill == monoid.identity and not pads:
            return self._finish(total)
        partial = self._partial(total)
        return self._elementwise(terms.restricted(fold(seed, partial), [partial], intersects=True))

    def _recurrence(self, coupled: Sequence[_Output]) -> Stage:
        """Runs the body at every point, in the order in which the loops are written."""
        self.recipe.obstacle = self.recipe.obstacle or self._obstacle(coupled)
        carried = {o: terms.leaf(Carried(o.old.dtype, (), n)) for n, o in enumerate(coupled)}
        steps = self._steps(carried)
        always = terms.everywhere(terms.literal(True, BOOL))
        value = self._in_order(self._reached(always), [o.start for o in coupled], steps)
        if self.format.is_dense:
            return self._finish(self._on(value, []))
        # If zeros lead to zeros, the result is absent where all that went into it is.
        quiet = self._steps({o: terms.literal(0, o.old.dtype) for o in coupled})
        reached = (self.stages.node(self._reached(terms.stored(step))) for step in quiet)
        leads = [nodes.total(nodes.Pattern(BOOL, (n,)), self.reduced, ops.OR) for n in reached]
        leads += [self.stages.node(output.start) for output in coupled]
        return self._finish(self._on(value, leads))

    def _steps(self, olds: dict[_Output, Term]) -> list[Term]:
        outputs = self.recipe.outputs
        steps = self.recipe.read([olds.get(output, output.old) for output in outputs])
        return [steps[outputs.index(output)] for output in olds]

    def _in_order(self, where: Term, seeds: Sequence[Term], steps: Sequence[Term]) -> Node:
        node = self.stages.node
        loops: Node = nodes.Advance(BOOL, (node(where), *map(node, map(terms.everywhere, steps))))
        for index in reversed(self.reduced):
            loops = nodes.total(loops, [index], ops.OR)
        return nodes.Recurrence(seeds[0].dtype, (loops, *map(node, seeds)))

    def _on(self, value: Node, leads: Sequence[Node]) -> Node:
        """`value`, stored where any of the `leads` is, or everywhere if there are none."""
        if [*leads] == [value]:
            return value
        leads = leads or [self.stages.constant(BOOL.type(True))]
        return nodes.Map(value.dtype, (value, *leads), ops.FIRST, tuple(range(1, len(leads) + 1)))

    def _obstacle(self, coupled: Sequence[_Output]) -> str | None:
        if self.hits:  # Its loops may not be a reduction at all.
            return None
        if len(coupled) > 1:
            return "its results depend on each other"
        if self.old not in self.step.parts:
            return "it overwrites its accumulator"
        if algebra.negates(self.step, self.old):
            return "it negates its accumulator"
        return "it is not one associative operation on its accumulator"


def _indices(node: Node) -> set[Index]:
    return {index for access in node.accesses for index in access.indices} - {nodes.PINNED}
