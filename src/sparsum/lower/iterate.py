"""One loop over the coordinates at which an expression can be stored.

There is no merge lattice. However many operands meet in a loop, there is one copy of its body,
which sees a presence flag for each. The next coordinate comes from the same and/or formula as the
flags: a union takes the least of its operands' next coordinates, an intersection the greatest.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from sparsum import loops as ir
from sparsum.formats.maps import Digit
from sparsum.graph.nodes import Access, Node, operand_name, support
from sparsum.lower.fiber import END, Fiber
from sparsum.lower.prefetch import prefetch_ahead
from sparsum.lower.scope import Path, Scope
from sparsum.schedule.nest import Loop

_FEW_CURSORS = 4


@dataclass
class Window:
    """The part of a loop that one thread runs: slots if the loop is `plain`, else coordinates."""

    start: ir.Expr
    stop: ir.Expr


def plain(loop: Loop, node: Node, scope: Scope) -> Access | None:
    """The driver, if each of its slots is one iteration."""
    driver = scope.nest.driver(loop.index, node, scope.coordinates)
    return None if driver is None or scope.fiber(driver).runs else driver


@contextmanager
def iterate(loop: Loop, node: Node, scope: Scope, window: Window | None = None) -> Iterator[Scope]:
    """Runs the block at each coordinate. `node` must be able to be stored somewhere in `scope`."""
    merged = list(scope.nest.merged(loop.index, node, scope.coordinates))
    if tile := scope.nest.tile_around(loop.index, scope.coordinates):
        window = _tile_window(loop, node, tile, scope)
    if cut := not merged and window is None and _last_block(loop, scope):
        window = cut
    visit: AbstractContextManager[Scope]
    if not merged:
        visit = _every_coordinate(loop, scope, window)
    elif (driver := scope.nest.driver(loop.index, node, scope.coordinates)) is None:
        visit = _merge(loop, node, merged, scope, window)
    elif scope.fiber(driver).runs:
        visit = _every_run(loop, driver, scope, window)
    else:
        visit = _every_slot(loop, node, driver, scope, window)
    with (
        visit as bound,
        bound.deduce(loop.index if cut else None) as deduced,
        deduced.descend(node, guarded=True) as inner,
    ):
        yield inner


def _last_block(loop: Loop, scope: Scope) -> Window | None:
    """Lanes across a block stop at the edge, since they could not all skip what lies past it."""
    digit = loop.index
    if loop.lanes == 1 or not isinstance(digit, Digit) or digit.divisor > 1 or not digit.modulus:
        return None
    block = scope.coordinates.get(Digit(digit.of, digit.modulus, None))
    if block is None or (digit.of, digit.modulus) not in scope.nest.ragged:
        return None
    left = scope.extents[digit.of] - block * digit.modulus
    return Window(ir.const(0), ir.let("stop", ir.minimum(left, digit.modulus)))


def _tile_window(loop: Loop, node: Node, tile: Digit, scope: Scope) -> Window:
    size = tile.divisor // (loop.index.divisor if isinstance(loop.index, Digit) else 1)
    start = ir.let("start", scope.coordinates[tile] * size)
    stop = ir.let("stop", ir.minimum(start + size, scope.extents[loop.index]))
    if (driver := plain(loop, node, scope)) is None:
        return Window(start, stop)
    return Window(scope.fiber(driver).search(start), scope.fiber(driver).search(stop))


@contextmanager
def _every_coordinate(loop: Loop, scope: Scope, window: Window | None) -> Iterator[Scope]:
    window = window or Window(ir.const(0), scope.extents[loop.index])
    with ir.loop(
        str(loop.index), window.start, window.stop, lanes=loop.lanes, unroll=loop.unroll
    ) as coordinate:
        yield scope.bind(loop.index, coordinate)


@contextmanager
def _every_slot(
    loop: Loop, node: Node, access: Access, scope: Scope, window: Window | None
) -> Iterator[Scope]:
    fiber = scope.fiber(access)
    depth = scope.paths[access].depth
    if window is not None:
        fiber = replace(fiber, start=window.start, stop=window.stop)
    traits, holes = scope.nest.traits(access, depth), scope.reads_holes(access, node)
    with fiber.each(
        _slot_name(access, scope),
        holes,
        lanes=loop.lanes,
        unroll=loop.unroll,
        aligned=fiber.level.full,  # Its slots start at zero, and its parts at whole vectors.
        overlaps=traits.flat and traits.compact,
        least=loop.least,
    ) as (slot, entry):
        prefetch_ahead(loop.index, node, access, slot, scope)
        path = Path(depth + 1, entry.position, entry.present, readable=holes)
        yield scope.bind(loop.index, entry.coordinate).moved({access: path})


@contextmanager
def _every_run(loop: Loop, access: Access, scope: Scope, window: Window | None) -> Iterator[Scope]:
    fiber = scope.fiber(access)
    if window is not None:
        fiber = replace(fiber, start=fiber.search(window.start), stop=fiber.search(window.stop))
    slot = ir.var(_slot_name(access, scope), fiber.start)
    with ir.while_(slot < fiber.stop):
        first = ir.let("first", slot)
        coordinate = ir.let(str(loop.index), fiber.entry(first).coordinate)
        ir.assign(slot, end := fiber.scan_past(first + 1, coordinate))
        path = scope.paths[access].step(first, end, ir.TRUE)
        yield scope.bind(loop.index, coordinate).moved({access: path})


def _slot_name(access: Access, scope: Scope) -> str:
    return f"{operand_name(access.operand)}{scope.paths[access].depth}_slot"


class _Cursor:
    """A place in a fiber, which only moves forward."""

    def __init__(self, name: str, path: Path, fiber: Fiber, window: Window | None) -> None:
        self.path, self.fiber = path, fiber
        self.slot = ir.var(name, fiber.start if window is None else fiber.search(window.start))
        self.head = ir.var("head", fiber.head(self.slot))

    def catch_up(self, coordinate: ir.Expr) -> None:
        with ir.when(self.head < coordinate):
            ir.assign(self.slot, self.fiber.seek(self.slot + 1, coordinate))
            ir.assign(self.head, self.fiber.head(self.slot))

    def take(self, coordinate: ir.Expr, certain: bool, skipping: bool, roomy: ir.Expr) -> Path:
        """Moves past `coordinate`, and gives the path through it."""
        hit = ir.TRUE if certain else ir.let("hit", self.head == coordinate)
        fiber, first, end = self.fiber, ir.let("first", self.slot), None
        if not fiber.runs:
            # This load does not wait for `hit`, which halves the latency of a step.
            ir.assign(self.head, fiber.peek(first + 1, roomy), hit)
            ir.update(self.slot, hit)
        else:
            # A run that may not be read in full must not be walked in full either.
            if skipping:
                end = fiber.seek(first, coordinate + 1)
            else:
                end = fiber.scan_past(first + hit, coordinate)
            ir.assign(self.slot, end)
            ir.assign(self.head, fiber.head(end))
        return self.path.step(first, end, hit)


@contextmanager
def _merge(
    loop: Loop, node: Node, merged: list[Access], scope: Scope, window: Window | None
) -> Iterator[Scope]:
    cursors = {
        access: _Cursor(_slot_name(access, scope), scope.paths[access], scope.fiber(access), window)
        for access in merged
    }
    unvisited = ir.var("unvisited", 0 if window is None else window.start)
    stop = scope.extents[loop.index] if window is None else window.stop
    roomy = _has_room(loop, merged, scope)
    with ir.block(f"merge_{loop.index}", repeats=True, usually=roomy) as leave_if:
        heads = {access: cursor.head for access, cursor in cursors.items()}
        candidate, skipping = _next_coordinate(node, heads, unvisited, scope)
        coordinate = ir.let(str(loop.index), candidate)
        leave_if(coordinate >= stop)
        ir.assign(unvisited, coordinate + 1)
        paths = {}
        for access, cursor in cursors.items():
            if skipping:
                cursor.catch_up(coordinate)
            paths[access] = cursor.take(coordinate, candidate is heads[access], skipping, roomy)
        inner = scope.bind(loop.index, coordinate).moved(paths)
        with inner.guard(node) if skipping else nullcontext(inner) as guarded:
            yield guarded


def _has_room(loop: Loop, merged: list[Access], scope: Scope) -> ir.Expr:
    """Whether other parents' slots follow each fiber, so that a cursor can look past its end.

    It is worth a second copy of the loop only for an innermost one that runs many times.
    """
    nest, room = scope.nest, ir.expr(True)
    if loop is not nest.sites[-1][0] or len(merged) > _FEW_CURSORS:
        return ir.FALSE
    for access in merged:
        depth, operand = scope.paths[access].depth, scope.sparse[access]
        traits, level = nest.traits(access, depth), nest.level(access, depth)
        if not (depth and traits.flat and traits.compact and traits.plain and level.branches):
            return ir.FALSE
        room &= scope.fiber(access).stop + 2 <= operand.counts[depth]
    return ir.let("roomy", room)


def _next_coordinate(
    node: Node, heads: dict[Access, ir.Var], unvisited: ir.Expr, scope: Scope
) -> tuple[ir.Expr, bool]:
    """The least coordinate at which `node` might be stored, and whether that can skip a head."""
    skipping, leading = False, set()

    def earliest(access: Access) -> ir.Expr:
        if access in heads:
            leading.add(access)
            return heads[access]
        return ir.select(scope.present(access), unvisited, END)

    def both(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        nonlocal skipping
        if a is unvisited or b is unvisited or a is b:
            return b if a is unvisited else a
        skipping = True
        return ir.maximum(a, b)

    def either(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return a if a is b else ir.minimum(a, b)

    candidate = support(node, earliest, both, either)
    return candidate, skipping or leading != heads.keys()
