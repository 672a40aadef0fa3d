"""Reads the region of a structured operation, and the regions inside it, into terms."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from functools import reduce

from xdsl.dialects.builtin import IntegerAttr, ShapedType, SymbolRefAttr, VectorType
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.traits import SymbolTable
from xdsl.utils.type import get_element_type_or_self

from sparsum import loops as ir
from sparsum.eager.operations import DENSE
from sparsum.formats.format import Format
from sparsum.graph.nodes import Pattern, total
from sparsum.mlir import scalars, types
from sparsum.mlir.kernels import indexing, terms
from sparsum.mlir.kernels.stages import Source, Stages
from sparsum.mlir.kernels.terms import Term
from sparsum.mlir.syntax import error_at
from sparsum.scalar.dtypes import BOOL, INDEX

# The attribute of a cast that stands where fusion removed a tensor. It is a key of `_HOLDS`.
FUSED = "sparsum.fused"
_HOLDS = {'"dense"': terms.everywhere, '"sparse"': terms.stored, '"nonzero"': terms.nonzero}

_MOST_OPERATIONS, _DEEPEST = 5000, 32


def is_sparse(value: SSAValue) -> bool:
    return not types.stored_format(value.type).is_dense


def drops_zeros(op: indexing.Structured, number: int = -1) -> bool:
    """Whether this operand is a sparse result made of dense tensors alone, as by `convert`."""
    is_read = op.operands[number] in read_by(op)
    from_dense = not any(types.is_encoded(value.type) for value in op.inputs)
    return is_sparse(op.operands[number]) and from_dense and not is_read


def read_by(op: indexing.Structured) -> list[SSAValue]:
    return [value for value, arg in zip(op.operands, op.body.block.args, strict=False) if arg.uses]


class Body:
    """`splats` are the tensors that will be given as one element."""

    def __init__(self, stages: Stages, splats: Collection[SSAValue]) -> None:
        self.stages, self.loops, self.splats = stages, stages.loops, splats
        self.known: ChainMap[SSAValue, Term] = ChainMap()
        self.folds: dict[Term, tuple[Operation, list[Term], Callable[[Term, Term], Term]]] = {}
        self._budget = _MOST_OPERATIONS

    def element(self, number: int) -> Term:
        """What the body is given for one operand of the operation."""
        value = self.loops.op.operands[number]
        if isinstance(value.type, VectorType) or not isinstance(value.type, ShapedType):
            return self.term(value)
        if isinstance(get_element_type_or_self(value.type), ShapedType):
            raise error_at(self.loops.op, "a kernel cannot compute on a tensor of vectors")
        dtype = scalars.dtype_of(value.type)
        found = ((), []) if value in self.splats else self.loops.subscripts(number)
        if found is not None:
            indices, remainders = found
            if not remainders:
                return terms.leaf(self.stages.access(value, indices, dtype), is_sparse(value))
            if is_sparse(value):
                # A copy gets an axis for each loop. One choice of remainders fits each point.
                loops = [self.loops.indices[n] for n in sorted(self.loops.maps[number].used_dims())]
                summed = total(self.stages.access(value, indices, dtype), remainders)
                return self.stages.read(self.stages.stage(loops, summed, Format("csf")))
        at = [self.affine(expr) for expr in self.loops.maps[number].results]
        element = self.stages.gather(self._dense(value, pattern=False), at, dtype)
        if not is_sparse(value):
            return element
        stored = self.stages.gather(self._dense(value, pattern=True), at, BOOL)
        return terms.filtered(element, stored)

    def _dense(self, value: SSAValue, pattern: bool) -> Source:
        """An operand as an array: its elements, or where it is stored."""
        if not is_sparse(value):
            return value
        number = self.loops.op.operands.index(value)
        axes = range(len(self.loops.maps[number].results))
        indices = [self.loops.along(f"all{number}_{axis}", number, axis) for axis in axes]
        access = self.stages.access(value, indices, scalars.dtype_of(value.type))
        return self.stages.stage(indices, Pattern(BOOL, (access,)) if pattern else access, DENSE)

    def affine(self, expr: AffineExpr) -> Term:
        loops = sorted(expr.used_dims())
        counters = (self.stages.counter(self.loops.indices[loop]) for loop in loops)
        return terms.formula(
            INDEX, lambda *at: scalars.affine(expr, dict(zip(loops, at, strict=True))), *counters
        )

    def term(self, value: SSAValue) -> Term:
        """A scalar of the body, or one from around it."""
        if value in self.known:
            return self.known[value]
        if isinstance(value.type, ShapedType):
            raise error_at(self.loops.op, f"a kernel's body cannot compute on {value.type}")
        if isinstance(value, OpResult) and value.op.name.endswith(".constant"):
            return terms.apply(value.op, ())
        return terms.leaf(self.stages.access(value, (), scalars.dtype_of(value.type)))

    def read(self, block: Block, args: Sequence[Term]) -> list[Term]:
        """What the block yields for these arguments."""
        outer, self._budget = self.known, self._budget - len(block.ops)
        if self._budget < 0 or len(outer.maps) > _DEEPEST:
            raise error_at(self.loops.op, "the body of this kernel is too large, or calls itself")
        self.known = outer.new_child(dict(zip(block.args, args, strict=False)))
        *ops, end = block.ops
        for op in ops:
            self.known.update(zip(op.results, self._results(op), strict=True))
        results, self.known = [self.term(value) for value in end.operands], outer
        return results

    def _results(self, op: Operation) -> Sequence[Term]:
        if op.name in ("tensor.extract", "memref.load"):
            return [self._extract(op, *op.operands)]
        rule = _RULES.get(op.name)
        if rule is None and not scalars.knows(op):
            raise error_at(op, f"{op.name} is not supported in the body of a kernel")
        args = [self.term(value) for value in op.operands]
        if rule is not None:
            return rule(self, op, *args)
        if any(isinstance(type, ShapedType) for type in op.result_types):
            raise error_at(op, "the body of a kernel can compute only on scalars")
        return [terms.apply(op, args, which) for which in range(len(op.results))]

    def _extract(self, op: Operation, tensor: SSAValue, *at: SSAValue) -> Term:
        if is_sparse(tensor) or self.loops.op.is_ancestor(tensor.owner):
            raise error_at(op, "a kernel can look up elements only in a dense tensor outside it")
        coordinates = [] if tensor in self.splats else [self.term(value) for value in at]
        return self.stages.gather(tensor, coordinates, scalars.dtype_of(tensor.type))

    def _index(self, op: Operation) -> list[Term]:
        loop = op.properties["dim"]
        assert isinstance(loop, IntegerAttr)
        return [self.stages.counter(self.loops.indices[loop.value.data])]

    def _if(self, op: Operation, condition: Term) -> list[Term]:
        """Both arms are computed, which is safe because no scalar operation traps."""
        arms = [self.read(region.block, ()) for region in op.regions if region.blocks]
        return [terms.select(condition, *pair) for pair in zip(*arms, strict=True)]

    def _for(self, op: Operation, *args: Term) -> list[Term]:
        bounds, carried = args[:3], list(args[3:])
        if not all(bound.is_literal for bound in bounds) or bounds[2].fill <= 0:
            raise error_at(op, "a loop in the body of a kernel needs constant bounds")
        for count in range(*(int(bound.fill) for bound in bounds)):
            counter = terms.literal(count, bounds[0].dtype)
            carried = self.read(op.regions[0].block, [counter, *carried])
        return carried

    def _call(self, op: Operation, *args: Term) -> list[Term]:
        name = op.properties["callee"]
        assert isinstance(name, SymbolRefAttr)
        callee = SymbolTable.lookup_symbol(op, name)
        if callee is None or len(callee.regions[0].blocks) != 1:
            raise error_at(op, "a kernel can call only a function whose body is one block")
        return self.read(callee.regions[0].block, args)

    def _cast(self, op: Operation, *args: Term) -> list[Term]:
        if FUSED not in op.attributes:
            raise error_at(op, f"{op.name} is not supported in the body of a kernel")
        return list(map(_HOLDS[str(op.attributes[FUSED])], args))

    def _arm(self, region: Region, *args: Term) -> Term | None:
        """What a region yields where its arguments are present, or None if it is empty."""
        if not region.blocks or not region.block.ops:
            return None
        return self.read(region.block, [terms.everywhere(arg) for arg in args])[0]

    def _unary(self, op: Operation, x: Term) -> list[Term]:
        x, (present, absent) = _operand(x), op.regions
        return [_cases(op, [x], {(True,): self._arm(present, x), (False,): self._arm(absent)})]

    def _binary(self, op: Operation, x: Term, y: Term) -> list[Term]:
        x, y, (overlap, left, right) = _operand(x), _operand(y), op.regions
        arms: dict[tuple[bool, ...], Term | None] = {
            (True, True): self._arm(overlap, x, y),
            (True, False): x if "left_identity" in op.properties else self._arm(left, x),
            (False, True): y if "right_identity" in op.properties else self._arm(right, y),
        }
        return [_cases(op, [x, y], arms)]

    def _select(self, op: Operation, x: Term) -> list[Term]:
        keep = self._arm(op.regions[0], x := _operand(x))
        assert keep is not None
        return [terms.filtered(x, keep)]

    def _reduce(self, op: Operation, *args: Term) -> list[Term]:
        """Its plain value, which is replaced if it turns out to fold into a result."""
        scope = self.known

        def combine(x: Term, y: Term) -> Term:
            current, self.known = self.known, scope
            value, self.known = self._arm(op.regions[0], x, y), current
            assert value is not None
            return terms.formula(value.dtype, lambda same: same, value)

        operands = [_operand(arg) for arg in args[:2]]
        term = terms.restricted(combine(*operands), operands, intersects=False)
        self.folds[term] = op, [*operands, args[2]], combine
        return [term]


def _operand(term: Term) -> Term:
    """To a region, a constant is present."""
    return term if term.is_sparse else terms.everywhere(term)


def _cases(op: Operation, args: Sequence[Term], arms: dict[tuple[bool, ...], Term | None]) -> Term:
    """The arm that is named by which `args` are present. It is absent if that arm is empty."""
    value = terms.literal(0, scalars.dtype_of(op.result_types[0]))
    conditions, present = [], list(map(terms.presence, args))
    cases = {case: arm for case, arm in arms.items() if arm is not None}
    for case, arm in cases.items():
        conditions.append(_matches(present, case))
        value = terms.select(conditions[-1], terms.everywhere(arm), value)
    if not cases:
        return terms.restricted(value, [value], intersects=True)
    # An intersection or a union bounds the pattern. It is exact if it allows no other case.
    needed = [n for n in range(len(args)) if all(case[n] for case in cases)]
    allowed = 2 ** (len(args) - len(needed))
    if needed:
        value = terms.restricted(value, [args[n] for n in needed], intersects=True)
    elif all(map(any, cases)):
        value, allowed = terms.restricted(value, args, intersects=False), allowed - 1
    if len(cases) == allowed:
        return value
    applies = terms.formula(BOOL, lambda *flags: reduce(operator.or_, flags), *conditions)
    return terms.filtered(value, applies)


def _matches(flags: Sequence[Term], case: tuple[bool, ...]) -> Term:
    def holds(*present: ir.Expr) -> ir.Expr:
        return reduce(operator.and_, (p if c else ~p for p, c in zip(present, case, strict=True)))

    return terms.formula(BOOL, holds, *flags)


_RULES: dict[str, Callable[..., list[Term]]] = {
    "linalg.index": Body._index,
    "scf.if": Body._if,
    "scf.for": Body._for,
    "func.call": Body._call,
    "builtin.unrealized_conversion_cast": Body._cast,
    "sparse_tensor.unary": Body._unary,
    "sparse_tensor.binary": Body._binary,
    "sparse_tensor.select": Body._select,
    "sparse_tensor.reduce": Body._reduce,
}
