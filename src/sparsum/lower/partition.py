"""Estimates the work in a nest, and splits its outermost loop into parts of equal work."""

import math
import operator

from sparsum import loops as ir
from sparsum.formats.maps import Digit, Variable
from sparsum.graph.nodes import Access, Node, support
from sparsum.lower.fiber import bisect
from sparsum.lower.iterate import Window, plain
from sparsum.lower.scope import Scope
from sparsum.lower.team import even_share
from sparsum.scalar.dtypes import FLOAT64, INDEX
from sparsum.schedule.nest import Loop, Write

# In iterations of a simple loop. These only weigh threads and their shares; unlike the planner's
# costs they are applied to true sizes, so they need not allow for rounding.
_LOOP_START = 4
_MERGE_STEP = 3.0
_ASSEMBLY = 2.0

# Threads that scatter at random trade a cache line or two of each parent. That matters until the
# result is too large to stay in one core's cache anyway.
_TRADE, _SCATTER_GRAINS = 40.0, 72.0
_SAMPLES = 32


def estimate_work(scope: Scope, grain: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """The nest's work in simple iterations, and the terms that it writes, if all fibers of a level
    were equally long."""
    visits: dict[tuple[Variable, ...], ir.Expr] = {(): ir.expr(1.0)}
    work, nest = ir.expr(0.0), scope.nest
    for loop, node, bound in nest.sites:
        count = ir.let("visits", visits[bound] * _trips(loop, node, bound, scope))
        visits[(*bound, loop.index)] = count
        merged = nest.merged(loop.index, node, bound)
        unrolled = not merged and isinstance(loop.index, Digit) and loop.index.modulus
        if not unrolled and (
            not merged or any(nest.level(*key).branches for key in merged.items())
        ):
            work += visits[bound] * _LOOP_START
        work += count * (_MERGE_STEP if len(merged) > 1 else 1.0)
    if nest.assembles:
        work += visits[nest.order] * _ASSEMBLY
    if nest.write is Write.SCATTER:
        parents = math.prod(ir.cast(scope.extents[v], FLOAT64) for v in nest.result_levels[:-1])
        trading = ir.minimum(parents * _TRADE, _SCATTER_GRAINS * ir.cast(grain, FLOAT64))
        work = ir.maximum(work - ir.select(_keeps_to_itself(scope), 0.0, trading), 0.0)
    work, terms = (
        ir.cast(ir.minimum(count, 2.0**60), INDEX) for count in (work, visits[nest.order])
    )
    return ir.let("work", work), ir.let("terms", terms)


def _keeps_to_itself(scope: Scope) -> ir.Expr:
    """Whether a sample says that early entries go to early parents, as in a banded matrix."""
    operand = next(iter(scope.sparse.values()), None)
    if operand is None or not operand.type.format.traits[-1].flat:
        return ir.FALSE
    level, half = operand.level(len(operand.sizes) - 1), ir.let("half", operand.counts[-1] // 2)
    rising = ir.var("rising", 0)
    with ir.loop("sample", 0, ir.minimum(half, _SAMPLES)) as sample:
        slot = ir.let("slot", half // _SAMPLES * sample)
        early, late = (level.entry(slot, at, ir.const(-1)).coordinate for at in (slot, slot + half))
        ir.update(rising, early < late)
    return rising >= _SAMPLES * 7 // 8


def _trips(loop: Loop, node: Node, bound: tuple[Variable, ...], scope: Scope) -> ir.Expr:
    merged = scope.nest.merged(loop.index, node, bound)
    extent = ir.cast(scope.extents[loop.index], FLOAT64)
    if scope.nest.is_tile(loop.index):  # The loop inside is reckoned over all tiles.
        return ir.expr(1.0)
    if not merged:
        return extent if loop.lanes == 1 else extent * (4 / max(loop.lanes, 4)) + 1.0

    def length(access: Access) -> ir.Expr:
        if access not in merged:
            return extent
        parents, children = _distinct(access, scope)[merged[access] :][:2]
        return children // ir.maximum(parents, 1.0)

    return support(node, length, ir.minimum, operator.add)


def _distinct(access: Access, scope: Scope) -> list[ir.Expr]:
    """At most how many nodes the root and each level have, with a run counted as one."""
    operand, nodes = scope.sparse[access], [ir.expr(1.0)]
    for level, (count, size) in enumerate(zip(operand.counts, operand.sizes, strict=True)):
        slots, points = ir.cast(count, FLOAT64), nodes[-1] * ir.cast(size, FLOAT64)
        nodes.append(ir.minimum(slots, points) if operand.type.has_runs(level) else slots)
    return nodes


def window(scope: Scope, part: ir.Expr, parts: ir.Expr) -> Window:
    """The share of the outermost loop that falls to `part`."""
    nest = scope.nest
    loop = nest.loops[0]
    driver = plain(loop, nest.value, scope)
    whole = Window(ir.const(0), scope.extents[loop.index])
    if driver is not None:
        whole = Window(scope.fiber(driver).start, scope.fiber(driver).stop)

    ends = ir.local("ends", INDEX, 2)
    ends[0], ends[1] = whole.start, whole.stop
    with ir.loop("side", ir.cast(part == 0, INDEX), 2 - ir.cast(part + 1 == parts, INDEX)) as side:
        if nest.leader is None:
            share = even_share(whole.stop - whole.start, part + side, parts)
            ends[side] = whole.start + (share & -loop.lanes)  # Whole vectors.
        else:
            slot = _balanced_slot(nest.leader, scope, part + side, parts)
            in_slots = driver is not None
            if loop.lanes > 1 and scope.fiber(nest.leader).level.full:
                slot &= -loop.lanes
            if nest.one_by_one:  # A run's entries may all go to one place.
                slot = (fiber := scope.fiber(nest.leader)).search(fiber.head(slot))
            ends[side] = (
                slot if in_slots else ir.minimum(scope.fiber(nest.leader).head(slot), whole.stop)
            )
    return Window(ir.let("start", ends[0]), ir.let("stop", ends[1]))


def _balanced_slot(leader: Access, scope: Scope, part: ir.Expr, parts: ir.Expr) -> ir.Expr:
    """The slot of the leader's first level at which `part` begins."""
    operand, fiber = scope.sparse[leader], scope.fiber(leader)

    def work_before(slot: ir.Expr) -> ir.Expr:
        return _LOOP_START * (slot - fiber.start) + operand.entries_under(0, slot - fiber.start)

    share = ir.let("share", even_share(work_before(fiber.stop), part, parts))
    return bisect(fiber.start, fiber.stop, lambda slot: work_before(slot) < share)
