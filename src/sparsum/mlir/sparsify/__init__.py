"""Rewrites kernels on sparse tensors into loops over their buffers."""

from __future__ import annotations

from itertools import count

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from sparsum.errors import MlirError
from sparsum.mlir import types
from sparsum.mlir.kernels.indexing import Structured
from sparsum.mlir.kernels.recipe import Recipe
from sparsum.mlir.sparsify.driver import Driver
from sparsum.mlir.sparsify.tensors import Unsupported, is_encoded
from sparsum.mlir.syntax import operation, parse, remark_at


def sparsify(module: ModuleOp) -> None:
    """Each such kernel becomes a call of a new function, which calls one for each loop nest."""
    taken = {str(op.properties.get("sym_name")).strip('"') for op in module.walk()}
    stems = (f"sparsified{number}" for number in count())
    names = (stem for stem in stems if not any(f"{n}_".startswith(f"{stem}_") for n in taken))
    for op in list(module.walk()):
        if isinstance(op, Structured) and any(map(is_encoded, op.operand_types)):
            try:
                _replace(op, next(names))
            except Unsupported as reason:
                remark_at(op, str(reason))


def _replace(op: Structured, name: str) -> None:
    makers = (value.owner for value in op.inputs if is_encoded(value.type))
    if any(isinstance(maker, Operation) and maker.name == "tensor.pad" for maker in makers):
        raise Unsupported("this kernel is left as it is: a padded sparse tensor has no buffers")
    try:
        recipe = Recipe(op, zeros=[out for out in op.outputs if _is_zero(out)])
    except MlirError as error:
        reason = str(error).partition("error: ")[2].splitlines()[0]
        raise Unsupported(f"this kernel is left as it is: {reason}") from None
    if recipe.obstacle:
        raise Unsupported(
            f"this reduction is left as it is: {recipe.obstacle}, so it cannot skip absent entries"
        )
    driver = Driver(name, recipe)
    home = op.parent_op()
    while home is not None and not isinstance(home, ModuleOp):
        home = home.parent_op()
    assert home is not None
    for function in list(parse(driver.text, name).ops):
        function.detach()
        home.body.block.add_op(function)
    call = operation("func.call").create(
        operands=list(driver.arguments),
        result_types=op.result_types,
        properties={"callee": SymbolRefAttr(name)},
    )
    call.location = op.location
    Rewriter.replace_op(op, call)


def _is_zero(value: SSAValue) -> bool:
    """Whether the text shows that it is all zeros, or that it has no contents yet."""
    if not isinstance(op := value.owner, Operation):
        return False
    if op.name == "linalg.fill":
        return _is_zero(op.operands[0])
    if op.name in ("tensor.empty", "bufferization.alloc_tensor"):
        return not any(isinstance(type, TensorType) for type in op.operand_types)
    if op.name != "arith.constant" or is_encoded(value.type):
        return False
    elements = types.array_of(op.properties["value"])
    return not any(elements.strides) and not any(elements.flat[:1].tobytes())
