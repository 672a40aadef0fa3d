"""Checks a module from the outside in, and blames the first operation that is wrong."""

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnregisteredOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl.dominance import DominanceInfo
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator

from sparsum.errors import MlirError
from sparsum.mlir.syntax.declare import CHECKS
from sparsum.mlir.syntax.diagnostics import error_at, reason, require


def verify(module: ModuleOp) -> None:
    _verify(module, set())


def _verify(op: Operation, visible: set[SSAValue]) -> None:
    if isinstance(op, ModuleOp):
        _verify_symbols(op)
    # xDSL would blame a function for a value that is misused inside it, so that comes last.
    is_isolated = op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
    if not is_isolated:
        _verify_own(op, visible)
    for region in op.regions:
        _verify_region(region, set() if is_isolated else visible)
    if is_isolated:
        _verify_own(op, visible)


def _verify_own(op: Operation, visible: set[SSAValue]) -> None:
    try:
        _verify_place(op, visible)
        op.verify_()
        for check in CHECKS.get(op.name, ()):
            check(op)
    except (MlirError, MemoryError):
        raise
    except Exception as error:  # xDSL's verifiers assert some of what they need.
        raise error_at(op, f"{op.name}: {reason(error)}") from None


def _verify_place(op: Operation, visible: set[SSAValue]) -> None:
    for number, operand in enumerate(op.operands):
        require(operand in visible, f"operand {number} is not defined on every path to here")
    if op.successors or op.has_trait(IsTerminator, value_if_unregistered=False):
        require(op.next_op is None, "nothing may follow it in its block")
    for successor in op.successors:
        require(successor.prev_block, "it cannot branch to the first block of a region")
    if _is_graph(op):
        return
    for region in op.regions:
        for block in region.blocks:
            last = block.last_op
            require(last, "a block cannot be empty")
            if last and not last.has_trait(IsTerminator):
                raise error_at(last, f"a block of {op.name} cannot end with {last.name}")


def _is_graph(op: Operation | None) -> bool:
    """Whether its regions are without order and terminators."""
    return op is None or isinstance(op, UnregisteredOp) or op.has_trait(NoTerminator)


def _verify_symbols(module: ModuleOp) -> None:
    seen = set()
    for op in module.ops:
        if isinstance(name := op.properties.get("sym_name"), StringAttr):
            if name in seen:
                raise error_at(op, f"@{name.data} is defined twice")
            seen.add(name)


def _verify_region(region: Region, visible: set[SSAValue]) -> None:
    blocks = list(region.blocks)
    dominance = DominanceInfo(region) if len(blocks) > 1 else None
    for block in blocks:
        earlier = [b for b in blocks if dominance and dominance.strictly_dominates(b, block)]
        if _is_graph(region.parent):
            earlier = blocks
        elif block is not blocks[0]:  # Even one that is never reached.
            earlier.append(blocks[0])
        added = {value for other in earlier for value in _values(other)} | set(block.args)
        visible |= added
        for op in block.ops:
            _verify(op, visible)
            visible.update(op.results)
        visible.difference_update(added, _values(block))


def _values(block: Block) -> list[SSAValue]:
    return [*block.args, *(result for op in block.ops for result in op.results)]
