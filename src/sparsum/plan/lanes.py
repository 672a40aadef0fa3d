"""Chooses the loops that run in vector lanes, and the operands worth prefetching."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sparsum.formats.maps import Digit, Variable
from sparsum.formats.types import DenseType, OperandType
from sparsum.graph.nodes import Access, Index, Map, Node
from sparsum.loops.statements import LINE_BYTES
from sparsum.plan.problem import Problem
from sparsum.scalar.operators import FLOOR_DIVIDE, MAXIMUM, MINIMUM, MODULO
from sparsum.schedule.nest import Fold, Loop, Nest, Site, Write

_MOST_REGISTERS = 4
_MOST_LANES = 64
_GATHER_LANES, _STREAM_LANES = 4, 8
_LONG_FIBER = 14
_CACHE_BYTES = 1 << 20
_REREADS = 16
_STREAMED_ENTRIES = 1 << 20

# Branch prediction learns the fibers of a small operand, and short ones are then quicker scalar.
SMALL_OPERAND, _SHORT_FIBER = 1 << 16, 8
_TINY_OPERAND = 1 << 13  # A second form of a loop is not worth compiling for it.


def with_lanes(problem: Problem, nest: Nest) -> Nest:
    """Lanes go along a dense index; or across the parents of a sliced level; or along sums."""
    sites = nest.sites
    for site in reversed(sites):
        if (
            not is_unrolled(site[0])
            and problem.size(site[0].index) > 1
            and is_contiguous(nest, site)
        ):
            return _with_dense_lanes(problem, nest, site[0].index)
    if lanes := _lanes_across_parents(nest):
        return _assign(nest, {nest.order[0]: lanes})
    if _maps_values(nest):
        return _assign(nest, {nest.order[-1]: _STREAM_LANES})
    along_sums = {site[0].index: _along_sum(problem, nest, site) for site in sites}
    return replace(with_loops(nest, along_sums), prefetched=_scattered_fibers(problem, nest))


def with_unrolling(problem: Problem, nest: Nest) -> Nest:
    """In a long, simple innermost loop, the counting is a good part of the instructions."""
    if not nest.sites or nest.one_by_one:
        return nest
    loop, node, bound = nest.sites[-1]
    if loop.lanes > 1 or (driver := nest.driver(loop.index, node, bound)) is None:
        return nest
    level = nest.depth(driver, bound)
    is_long = problem.fanouts(driver)[level] > _LONG_FIBER and problem.entries >= SMALL_OPERAND
    simple = nest.traits(driver, level).flat and not nest.sparse[driver].has_runs(level)
    return with_loops(nest, {loop.index: {"unroll": 4}}) if is_long and simple else nest


def with_streams(problem: Problem, nest: Nest) -> Nest:
    """Marks the large operands that are read once. A plain sum gains even within the cache."""
    loops = tuple(loop.index for loop, _, _ in nest.sites)
    least = SMALL_OPERAND if len(nest.value.accesses) == 1 else _STREAMED_ENTRIES
    streamed = (
        access
        for access, levels in nest.level_indices.items()
        if levels[:1] == loops[:1]
        and {*levels} == {*loops[: len(levels)]}
        and problem.operands[access.operand].counts[-1] > least
        and not problem.vectors.warps
    )
    return replace(nest, streamed=tuple(streamed))


def _scattered_fibers(problem: Problem, nest: Nest) -> tuple[Access, ...]:
    """Large matrices whose rows are picked by another operand's coordinates."""
    picked = {
        loop.index for loop, node, bound in nest.sites[1:] if nest.driver(loop.index, node, bound)
    }
    return tuple(
        access
        for access, levels in nest.level_indices.items()
        if len(levels) == 2
        and levels[0] in picked
        and nest.level(access, 0).full
        and nest.traits(access, 1).flat
        and problem.operands[access.operand].counts[-1] * 12 > _CACHE_BYTES
    )


def reread_operands(nest: Nest, extents: Mapping[Index, int], entries: int) -> frozenset[int]:
    """The matrices whose rows are whole cache lines, each picked often by a sparse coordinate."""
    wide = {loop.index for loop, _, _ in nest.sites if loop.lanes > 1}
    picked = {
        loop.index for loop, node, bound in nest.sites[1:] if nest.driver(loop.index, node, bound)
    }
    return frozenset(
        access.operand
        for access in nest.value.accesses
        if access not in nest.sparse and len(access.indices) == 2
        for row, column in [access.indices]
        if row in picked
        and column in wide
        and extents[column] * access.dtype.itemsize % LINE_BYTES == 0
        and entries >= max(SMALL_OPERAND, _REREADS * extents[row])
        # Copying one that is not in cache costs more than its rows' straddling does.
        and extents[row] * extents[column] * access.dtype.itemsize <= 2 * _CACHE_BYTES
    )


def is_unrolled(loop: Loop) -> bool:
    """Whether the loop runs over the side of a small block that does not fill a vector."""
    return (
        isinstance(loop.index, Digit)
        and (loop.index.modulus or math.inf) < 16
        and loop.index.modulus != 8
    )


def lanes_for(problem: Problem, nest: Nest, site: Site) -> int:
    """The lanes that a loop can have, whether or not they pay; or 0."""
    if is_contiguous(nest, site):
        return _dense_lanes(problem, nest, site[0].index)
    return _GATHER_LANES if _gathers(nest, site) else 0


def _dense_lanes(problem: Problem, nest: Nest, index: Variable) -> int:
    in_register = problem.vectors.bytes // max(node.dtype.itemsize for node in nest.value.walk())
    most = min(_MOST_REGISTERS * in_register, _MOST_LANES)
    # Without masks, the lanes must not outnumber the least extent that rounds to this one.
    wanted = 1 << max((problem.size(index) - 1).bit_length() - (not problem.vectors.masked), 0)
    if isinstance(index, Digit) and index.modulus == 8:
        return 8
    # A load has to wait for an earlier store with idle lanes, and a scatter soon rereads its rows.
    if nest.accumulates and index in nest.indices and not problem.vectors.warps:
        in_register = 2
    return min(max(wanted, in_register, 2), most)


def _with_dense_lanes(problem: Problem, nest: Nest, index: Variable) -> Nest:
    lanes = _dense_lanes(problem, nest, index)
    # The processor's own window reaches far enough ahead if a row takes few instructions.
    long_rows = lanes * nest.value.dtype.itemsize >= _MOST_REGISTERS * problem.vectors.bytes
    large = [
        access
        for access in nest.value.accesses
        if long_rows
        and access not in nest.sparse
        and len(access.indices) == 2
        and index in access.indices
        and math.prod(map(problem.size, access.indices)) * access.dtype.itemsize > _CACHE_BYTES
    ]
    # A known width needs no loop and no mask, and lets a row stay in registers between uses.
    known = index in problem.exact and index not in problem.sparse_indices
    fixed = ((str(index), problem.size(index)),) * known
    if (
        known
        and index not in nest.order
        and lanes * nest.value.dtype.itemsize == 2 * problem.vectors.bytes
    ):
        lanes //= 2  # Two products then add up in one register.
    return replace(_assign(nest, {index: lanes}), prefetched=tuple(large), fixed=fixed)


def is_contiguous(nest: Nest, site: Site) -> bool:
    """Whether consecutive values of the loop are consecutive in every operand that they move."""
    loop, node, bound = site
    if nest.merged(loop.index, node, bound) or nest.is_tile(loop.index):
        return False
    order = list(dict.fromkeys(other.index for other, _, _ in nest.sites))
    moved = {v for v, loops in nest.space.needs(order).items() if loop.index in loops}
    stepping = nest.space.steps_with(loop.index, order)

    def is_adjacent(type: OperandType, indices: tuple[Index, ...]) -> bool:
        axes = [axis for axis, index in enumerate(indices) if index in moved]
        return not axes or (
            isinstance(type, DenseType)
            and axes == [type.unit_axis]
            and indices[axes[0]] in stepping
        )

    stores = loop in nest.loops and nest.indices and nest.write is not Write.SHARE
    if stores and not (moved & {*nest.indices} and is_adjacent(nest.result, nest.indices)):
        return False
    for access in node.accesses:
        if access not in nest.sparse:
            if not is_adjacent(nest.operands[access.operand], access.indices):
                return False
        elif levels := [n for n, index in enumerate(nest.level_indices[access]) if index in moved]:
            last = len(nest.level_indices[access]) - 1
            direct = nest.traits(access, last).locates_directly and nest.level(access, last).ordered
            if levels != [last] or not direct or nest.level_indices[access][last] not in stepping:
                return False
    # A level that a loop inside steps through would have to differ from lane to lane.
    inner = (nest.merged(other.index, n, b) for other, n, b in nest.sites if loop.index in b)
    return not any(
        nest.level_indices[a][level] in moved for merged in inner for a, level in merged.items()
    )


def _lanes_across_parents(nest: Nest) -> int:
    """The lanes that the only sparse operand's second level asks for, if it can have them."""
    if len(nest.sparse) != 1 or len(nest.loops) != 1 or nest.write is not Write.OVERWRITE:
        return 0
    driver = nest.driver(nest.order[0], nest.value, ())
    levels = () if driver is None else nest.sparse[driver].format.levels
    return levels[1].lanes * (levels[1].lanes > 1) if len(levels) == 2 and levels[0].full else 0


def _maps_values(nest: Nest) -> bool:
    """Whether each value of the result follows from the same one of the operand, and scalars."""
    if nest.write is not Write.SHARE or len(nest.sites) != len(nest.loops):
        return False
    loop, node, bound = nest.sites[-1]
    driver = nest.driver(loop.index, node, bound)
    if driver is None or any(a.indices for a in node.accesses if a != driver):
        return False
    # These call the C library, which takes one lane at a time.
    ops = {n.op for n in node.walk() if isinstance(n, Map)}
    if any(op.library or op in (MODULO, FLOOR_DIVIDE) for op in ops):
        return False
    traits = nest.traits(driver, level := nest.depth(driver, bound))
    return traits.flat and traits.compact and not nest.sparse[driver].has_runs(level)


def _along_sum(problem: Problem, nest: Nest, site: Site) -> dict[str, int]:
    """The changes to a loop that sums over a fiber."""
    if nest.one_by_one or (driver := _gathers(nest, site)) is None:
        return {}
    counts, length = problem.operands[driver.operand].counts, problem.fanouts(driver)[-1]
    looks_up = any(access in nest.sparse for access in site[1].accesses if access != driver)
    lanes = _GATHER_LANES * (1 + looks_up)
    mostly_short = len(counts) > 1 and counts[-1] < counts[-2]
    if site[1].accesses == (driver,):  # There is nothing to gather.
        # A minimum or a maximum takes many cycles, so several must be under way at once.
        is_slow = any(isinstance(n, Fold) and n.op in (MINIMUM, MAXIMUM) for n in nest.value.walk())
        lanes = _STREAM_LANES * (_MOST_REGISTERS if is_slow and length > 2 * _MOST_LANES else 1)
    elif length <= _SHORT_FIBER + 1 and counts[-1] < SMALL_OPERAND:
        if counts[-1] < _TINY_OPERAND or problem.schedule:
            return {}
        mostly_short = True
    return {"lanes": lanes, "least": _LONG_FIBER if mostly_short and not problem.schedule else 0}


def _gathers(nest: Nest, site: Site) -> Access | None:
    """The operand over whose last level the loop is an innermost sum in registers, if it is."""
    loop, node, bound = site
    if any(isinstance(inner, Fold) for inner in node.walk()):
        return None
    if loop in nest.loops and (nest.indices or loop != nest.loops[-1]):
        return None
    if (driver := nest.driver(loop.index, node, bound)) is None:
        return None
    level, levels = nest.depth(driver, bound), nest.level_indices
    descending = [a for a in node.accesses if a in levels and nest.depth(a, bound) < len(levels[a])]
    tabled = {
        a for a, number in nest.tables if number == nest.depth(a, bound) == len(levels[a]) - 1
    }
    is_last = {*descending} - tabled == {driver} and level == len(levels[driver]) - 1
    is_simple = not nest.sparse[driver].has_runs(level) and nest.traits(driver, level).mergeable
    return driver if is_last and is_simple else None


def _assign(nest: Nest, lanes: Mapping[Variable, int]) -> Nest:
    return with_loops(nest, {index: {"lanes": count} for index, count in lanes.items()})


def with_loops(nest: Nest, changes: Mapping[Variable, Mapping[str, int]]) -> Nest:
    def changed(loop: Loop) -> Loop:
        return replace(loop, **changes.get(loop.index, {}))

    def rewrite(node: Node) -> Node:
        node = replace(node, args=tuple(map(rewrite, node.args)))
        return replace(node, loop=changed(node.loop)) if isinstance(node, Fold) else node

    return replace(nest, loops=tuple(map(changed, nest.loops)), value=rewrite(nest.value))
