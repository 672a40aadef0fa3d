"""Rewrites kernels on sparse tensors into loops over their buffers."""

from __future__ import annotations

from itertools import count

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from sparsum.errors import SparsumError
from sparsum.mlir import levels, types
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
                driver = _driver(op, next(names))
            except SparsumError as error:
                # A located error has its place before the message, and quotes the text after it.
                reason = str(error).splitlines()[0].split("error: ", 1)[-1]
                remark_at(op, f"this kernel is left as it is: {reason}")
            else:
                _replace(op, driver)


def _driver(op: Structured, name: str) -> Driver:
    makers = (value.owner for value in op.inputs if is_encoded(value.type))
    if any(isinstance(maker, Operation) and maker.name == "tensor.pad" for maker in makers):
        raise Unsupported("a padded sparse tensor has no buffers")
    if any(
        levels.has_custom(types.format_of(type)) for type in op.operand_types if is_encoded(type)
    ):
        raise Unsupported("MLIR has no buffers for a level that functions define")
    recipe = Recipe(op, zeros=[out for out in op.outputs if _is_zero(out)])
    if recipe.obstacle:
        raise Unsupported(f"its reduction cannot skip absent entries, because {recipe.obstacle}")
    return Driver(name, recipe)


def _replace(op: Structured, driver: Driver) -> None:
    home = op.parent_op()
    while home is not None and not isinstance(home, ModuleOp):
        home = home.parent_op()
    assert home is not None
    functions = parse(driver.text, driver.name).body.block
    home.body.block.add_ops([functions.detach_op(function) for function in list(functions.ops)])
    call = operation("func.call").create(
        operands=list(driver.arguments),
        result_types=op.result_types,
        properties={"callee": SymbolRefAttr(driver.name)},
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
