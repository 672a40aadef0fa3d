"""Rewrites kernels on sparse tensors into loops over their buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr, TensorType
from xdsl.dialects.tensor import PadOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from sparsum.errors import SparsumError
from sparsum.mlir import levels, types
from sparsum.mlir.kernels.indexing import Structured
from sparsum.mlir.kernels.recipe import Recipe
from sparsum.mlir.run.attributes import mixed
from sparsum.mlir.sparsify.driver import Driver
from sparsum.mlir.sparsify.tensors import (
    TensorWriter,
    Unsupported,
    check_element,
    plain_type,
)
from sparsum.mlir.syntax import operation, parse, remark_at
from sparsum.mlir.syntax.declare import constant_of
from sparsum.mlir.types import is_encoded


def sparsify(module: ModuleOp) -> None:
    """Each such kernel becomes a call of a new function, which calls one for each loop nest."""
    taken = {str(op.properties.get("sym_name")).strip('"') for op in module.walk()}
    stems = (f"sparsified{number}" for number in count())
    names = (stem for stem in stems if not any(f"{n}_".startswith(f"{stem}_") for n in taken))
    for op in list(module.walk()):
        is_kernel = isinstance(op, Structured | PadOp)
        if is_kernel and any(map(is_encoded, op.operand_types)):
            try:
                name = next(names)
                text, arguments = _function(op, name)
            except SparsumError as error:
                # A located error has its place before the message, and quotes the text after it.
                reason = str(error).splitlines()[0].split("error: ", 1)[-1]
                remark_at(op, f"this kernel is left as it is: {reason}")
            else:
                _replace(op, name, text, arguments)


def _function(op: Operation, name: str) -> tuple[str, Sequence[SSAValue]]:
    """The text of the function that does the work, and what to call it with."""
    if any(levels.has_custom(types.format_of(type)) for type in op.operand_types):
        raise Unsupported("MLIR has no buffers for a level that functions define")
    if isinstance(op, PadOp):
        if not _is_zero(op.region.block.ops.last.operands[0]):  # type: ignore[union-attr]
            raise Unsupported("it pads a sparse tensor with something other than zero")
        return _padding(name, op), op.operands
    assert isinstance(op, Structured)
    makers = (value.owner for value in op.inputs if is_encoded(value.type))
    if any(isinstance(maker, PadOp) and is_encoded(maker.source.type) for maker in makers):
        raise Unsupported("its padded operand has no buffers")
    recipe = Recipe(op, zeros=[out for out in op.outputs if _is_zero(out)])
    if recipe.obstacle:
        raise Unsupported(f"its reduction cannot skip absent entries, because {recipe.obstacle}")
    driver = Driver(name, recipe)
    return driver.text, list(driver.arguments)


def _padding(name: str, op: PadOp) -> str:
    """MLIR can only fuse such a padding into a kernel. Here each entry is moved."""
    writer, old, new = TensorWriter(), op.source.type, op.result.type
    assert isinstance(old, TensorType)
    check_element(old)
    arguments = source, *sizes = [writer.fresh("arg", str(type)) for type in op.operand_types]
    low, high = mixed(op, [*map(writer.variable, sizes)], "static_low", "static_high")
    shape, order = writer.shape_of(source, old), types.stored_format(old).order
    listing = plain_type(old, order, coo=True)
    entries = writer.take_apart(writer.temporary(source, listing), listing, shape)
    entries = replace(entries, shape=[a + n + b for a, n, b in zip(low, shape, high, strict=True)])
    result = writer.converted_to(writer.inserted(entries, plain_type(new, order), low), new)
    writer.release()
    return writer.function(name, arguments, [result], private=True)


def _replace(op: Operation, name: str, text: str, arguments: Sequence[SSAValue]) -> None:
    home = op.parent_op()
    while home is not None and not isinstance(home, ModuleOp):
        home = home.parent_op()
    assert home is not None
    functions = parse(text, name).body.block
    home.body.block.add_ops([functions.detach_op(function) for function in list(functions.ops)])
    call = operation("func.call").create(
        operands=arguments,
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
    if (constant := constant_of(value)) is None or is_encoded(value.type):
        return False
    return types.is_zero_splat(types.array_of(constant))
