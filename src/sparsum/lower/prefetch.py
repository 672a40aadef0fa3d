"""Fetches the rows of other operands that a sparse loop will ask for next."""

from sparsum import loops as ir
from sparsum.formats.maps import Variable
from sparsum.graph.nodes import Access, Node
from sparsum.loops.expressions import Load
from sparsum.lower.operands import SparseOperand
from sparsum.lower.scope import Scope

_DISTANCE = 16  # In entries: enough to cover a trip to memory.
_LINE_BYTES = 64


def prefetch_ahead(
    index: Variable, node: Node, driver: Access, slot: ir.Expr, scope: Scope
) -> None:
    """The processor cannot guess these addresses, but `driver`'s coordinates spell them out."""
    wanted = (a for a in scope.nest.prefetched if a in node.accesses)
    rows = [
        a
        for a in wanted
        if index in (scope.nest.level_indices[a][:1] if a in scope.sparse else a.indices)
    ]
    if not rows or not scope.nest.traits(driver, scope.paths[driver].depth).flat:
        return
    # Short fibers are the rule, so look beyond this one's end, at any slot of the level.
    last = scope.sparse[driver].counts[scope.paths[driver].depth] - 1
    ahead = ir.let(
        "ahead", scope.fiber(driver).entry(ir.minimum(slot + _DISTANCE, last)).coordinate
    )
    coordinates = {**scope.coordinates, index: ahead}
    lanes = {loop.index: loop.lanes for loop, _, _ in scope.nest.sites}
    for access in rows:
        if access in scope.sparse:
            _prefetch_fiber(scope.sparse[access], ahead)
            continue
        array = scope.dense[access]
        start = array.offset([coordinates.get(i, ir.const(0)) for i in access.indices])
        width = max(lanes.get(i, 1) for i in access.indices)
        for offset in range(0, width, _LINE_BYTES // array.type.itemsize):
            ir.prefetch(array.values.address(start + offset))


def _prefetch_fiber(operand: SparseOperand, coordinate: ir.Expr) -> None:
    parent = operand.level(0).locate(ir.const(0), coordinate).position
    first = ir.let("first", operand.level(1).slots(parent)[0])
    for node in operand.level(1).entry(parent, first, ir.const(-1)).coordinate.walk():
        if isinstance(node, Load):
            ir.prefetch(ir.Buffer(node.memory).address(node.args[0]))
    if operand.values.only is None:
        ir.prefetch(operand.values.words.address(first))
