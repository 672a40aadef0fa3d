"""Fetches the memory that a sparse loop will ask for next."""

from functools import partial

from sparsum import loops as ir
from sparsum.formats.level import Level
from sparsum.formats.maps import Variable
from sparsum.graph.nodes import Access, Node
from sparsum.loops.expressions import Load
from sparsum.loops.statements import LINE_BYTES
from sparsum.lower.operands import SparseOperand
from sparsum.lower.scope import Scope

_DISTANCE = 16  # In entries: enough to cover a trip to memory.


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
    ahead = _coordinate_at(slot + _DISTANCE, driver, scope.paths[driver].depth, scope)
    coordinates = {**scope.coordinates, index: ahead}
    lanes = {loop.index: loop.lanes for loop, _, _ in scope.nest.sites}
    for access in rows:
        if access in scope.sparse:
            _prefetch_fiber(scope.sparse[access], ahead)
            continue
        array = scope.dense[access]
        start = array.offset([coordinates.get(i, ir.const(0)) for i in access.indices])
        width = max(lanes.get(i, 1) for i in access.indices)
        for offset in range(0, width, LINE_BYTES // array.type.itemsize):
            ir.prefetch(array.values.address(start + offset))


def coordinates_ahead(scope: Scope, distance: int) -> dict[Variable, ir.Expr]:
    """The point at which the innermost loops will be, as far as their operands tell."""
    nest, known = scope.nest, dict(scope.coordinates)
    for access, levels in nest.level_indices.items():
        for number in nest.sparse[access].format.groups[-1]:
            traits, path = nest.traits(access, number), scope.paths[access]
            if traits.flat and traits.compact and path.depth == len(levels):
                at = path.position + distance
                # An operand that is absent here may have no entry to read at all.
                known[levels[number]] = ir.provided(
                    path.present, partial(_coordinate_at, at, access, number, scope), 0
                )
    return known


def _coordinate_at(slot: ir.Expr, access: Access, level: int, scope: Scope) -> ir.Expr:
    """Short fibers are the rule, so this looks beyond the present one, at any slot of the level."""
    operand = scope.sparse[access]
    slot = ir.let("slot", ir.minimum(slot, operand.counts[level] - 1))
    return ir.let("ahead", operand.level(level).entry(slot, slot, ir.const(-1)).coordinate)


def prefetch_entry(level: Level, position: ir.Expr) -> None:
    """Fetches what a flat level keeps for one position."""
    for node in level.entry(position, position, ir.const(-1)).coordinate.walk():
        if isinstance(node, Load):
            ir.prefetch(ir.Buffer(node.memory).address(node.args[0]))


def _prefetch_fiber(operand: SparseOperand, coordinate: ir.Expr) -> None:
    parent = operand.level(0).locate(ir.const(0), coordinate).position
    first = ir.let("first", operand.level(1).slots(parent)[0])
    prefetch_entry(operand.level(1), first)
    if operand.values.only is None:
        ir.prefetch(operand.values.words.address(first))
