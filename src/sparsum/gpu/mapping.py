"""Chooses, from the structure of a nest and its operands, what each thread of a GPU does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsum.formats.maps import Variable, extent_of
from sparsum.formats.types import SparseType
from sparsum.graph.nodes import Access, Index, Map, Node, survives
from sparsum.loops.grid import WARP, has_atomic
from sparsum.plan.lanes import is_contiguous, is_unrolled, with_loops
from sparsum.scalar.operators import ADD
from sparsum.schedule.commands import Grid
from sparsum.schedule.nest import Fold, Nest, Site, Write

WIDEST_LOAD = 16  # In bytes.

_BLOCK, _LARGEST_BLOCK = 128, 1024
_STEPS_PER_SHARE = 32  # A share begins with a search, which this many steps repay.
# Past this many steps in one lane, the rest of the GPU may be left waiting for it.
_LONGEST_WALK = 256


class Layout(NamedTuple):
    """How a nest lies on the grid.

    A `group` of threads in one warp takes each iteration of the outermost loop; or, with a `share`,
    that many of the entries of `cut`. Its threads take turns along the loops that have lanes, and
    `width` iterations at a turn.
    """

    group: int = 1
    width: int = 1
    block: int = _BLOCK
    cut: Access | None = None
    share: int = 0

    def __str__(self) -> str:
        who = {1: "a thread", WARP: "a warp"}.get(self.group, f"{self.group} threads")
        what = f"share of {self.share} entries of {self.cut}" if self.cut else "outermost iteration"
        wide = f", loading {self.width} at a time" if self.width > 1 else ""
        return f"grid: {who} for each {what}{wide}, in blocks of {self.block}"


class Facts(NamedTuple):
    """What is known of one call.

    `counts` has the positions in each level of each operand, and `longest` finds the most entries
    in a row of one. `aligned` says that every row of every dense operand can be loaded widely.
    """

    extents: Mapping[Index, int]
    counts: Sequence[Sequence[int]]
    longest: Callable[[int], int] = lambda _: 0
    aligned: bool = True


def lay_out(nest: Nest, facts: Facts, grid: Grid | None) -> tuple[Nest, Layout]:
    """The nest with the GPU's lanes in place of the planner's, and the rest of its mapping."""
    planned = {loop.index for loop, _, _ in nest.sites if loop.lanes > 1}
    nest = replace(_with_lanes(nest, dict.fromkeys(planned, 1)), prefetched=())
    if nest.assembles or not nest.loops or (nest.accumulates and not _can_collide(nest)):
        return nest, Layout()
    nest, layout = _as_asked(nest, grid) if grid else _as_suits(nest, facts, planned)
    if layout.cut and nest.write is Write.OVERWRITE:
        nest = replace(nest, write=Write.UPDATE)
    return nest, layout


def _as_suits(nest: Nest, facts: Facts, planned: set[Variable]) -> tuple[Nest, Layout]:
    # The outermost loop goes to the groups. Only a lone sum to a scalar has lanes along it too.
    is_lone_sum = len(nest.sites) == 1 and not nest.indices
    sites = nest.sites if is_lone_sum else nest.sites[1:]
    dense = [s for s in sites if is_contiguous(nest, s) and not is_unrolled(s[0])]
    lengths = {site[0].index: _length(nest, site, facts) for site in sites}
    if along := [loop.index for loop, _, _ in dense if lengths[loop.index] > 1]:
        width = _width(nest, along, facts)
        longest = max(lengths[index] for index in {*along} & planned or along)
        layout = Layout(_group(longest / width), width)
        nest, walkers = _with_lanes(nest, dict.fromkeys(along, layout.group * width)), 1
    else:
        along = [site[0].index for site in sites if _can_spread(nest, site)]
        index = max(along, key=lengths.__getitem__, default=nest.order[0])
        # Each lane needs two steps to repay the shuffles that add up the lanes.
        layout = Layout(_group(lengths[index] / 2) if along else 1)
        nest, walkers = _with_lanes(nest, {index: layout.group}), layout.group
    cut = _cuttable(nest)
    most = _LONGEST_WALK * walkers
    if cut and (nest.sparse[cut].has_runs(0) or facts.longest(cut.operand) > most):
        layout = layout._replace(cut=cut, share=_STEPS_PER_SHARE * walkers)
    return nest, layout


def _as_asked(nest: Nest, grid: Grid) -> tuple[Nest, Layout]:
    layout = Layout()
    if grid.lanes:
        index, command = grid.lanes
        if not any(site[0].index == index and _can_spread(nest, site) for site in nest.sites):
            command.refuse("threads cannot take turns along a loop that merges or decodes")
        if command.args[2] == "NoRaces" and index not in nest.space.known(nest.indices):
            command.refuse(f"{index} is summed: use Atomics, Temporary or ParallelReduction")
        nest, layout = _with_lanes(nest, {index: WARP}), Layout(WARP)
    if grid.share:
        size, command = grid.share
        if (cut := _cuttable(nest)) is None:
            command.refuse("only the entries of one matrix, under a plain sum, can be shared out")
        if command.args[2] == "NoRaces" and _is_divided(nest, cut):
            command.refuse("shares of entries meet within rows: use Atomics")
        layout = layout._replace(cut=cut, share=size)
    if grid.groups:
        warps = -(-grid.groups * layout.group // WARP)
        layout = layout._replace(block=min(warps * WARP, _LARGEST_BLOCK))
    return nest, layout


def has_races(nest: Nest, layout: Layout) -> bool:
    """Whether two threads can reach the same element of a dense result."""
    if layout.cut and _is_divided(nest, layout.cut):
        return True
    if not nest.accumulates:
        return False
    # An element stays with one lane if it is always reached at the same turn of the same loop.
    spread = [site for site in nest.sites[: len(nest.loops)] if site[0].lanes > 1]
    steady = all(
        _is_plain(nest) and loop.index in nest.indices and not nest.merged(loop.index, node, bound)
        for loop, node, bound in spread
    )
    return not steady or nest.order[0] not in nest.space.known(nest.indices)


def _is_divided(nest: Nest, cut: Access) -> bool:
    """Whether shares of these entries can reach the same element of the result."""
    return not nest.space.known(nest.indices).issuperset(nest.level_indices[cut])


def _with_lanes(nest: Nest, lanes: Mapping[Variable, int]) -> Nest:
    return with_loops(nest, {index: {"lanes": count} for index, count in lanes.items()})


def _can_collide(nest: Nest) -> bool:
    return has_atomic(nest.op, nest.value.dtype)


def _group(steps: float) -> int:
    """The least power of two that covers the steps, up to a warp."""
    return min(1 << max(int(steps + 0.5) - 1, 0).bit_length(), WARP)


def _length(nest: Nest, site: Site, facts: Facts) -> float:
    """The iterations of an average run of a loop."""
    loop, node, bound = site
    if (driver := nest.driver(loop.index, node, bound)) is None:
        return float(extent_of(loop.index, facts.extents.__getitem__))
    level, counts = nest.depth(driver, bound), (1, *facts.counts[driver.operand])
    parents, children = counts[level], counts[level + 1]
    if level == 1 and nest.sparse[driver].has_runs(0):
        parents = min(parents, extent_of(nest.level_indices[driver][0], facts.extents.__getitem__))
    return children / max(parents, 1)


def _can_spread(nest: Nest, site: Site) -> bool:
    """Whether the loop is counted, and neighbouring threads would not rather have other parents."""
    loop, node, bound = site
    if (driver := nest.driver(loop.index, node, bound)) is None:
        return not nest.merged(loop.index, node, bound) and not is_unrolled(loop)
    level = nest.depth(driver, bound)
    return not (
        nest.sparse[driver].has_runs(level)
        or nest.traits(driver, level).sequential
        or nest.level(driver, level).lanes > 1
    )


def _width(nest: Nest, along: Sequence[Variable], facts: Facts) -> int:
    """The elements in a wide load, if all such loads would be whole and aligned."""
    moved = [a.dtype for a in nest.value.accesses if {*a.indices} & {*along}]
    width = WIDEST_LOAD // max(dtype.itemsize for dtype in (*moved, nest.value.dtype))
    real = all(node.dtype.kind != "c" for node in nest.value.walk())
    floats = real and {dtype.kind for dtype in (*moved, nest.value.dtype)} == {"f"}
    stored = {index for access in nest.sparse for index in access.indices}
    whole = all(i not in stored and facts.extents.get(str(i), 1) % width == 0 for i in along)
    return width if _is_plain(nest) and whole and facts.aligned and floats else 1


def _is_plain(nest: Nest) -> bool:
    """Whether each loop runs over a whole index, from zero."""
    return all(isinstance(loop.index, str) for loop, _, _ in nest.sites) and not nest.links


def _has_rows(type: SparseType) -> bool:
    """Whether it is a matrix whose entries lie in order, one row after another."""
    traits = type.format.traits
    return len(traits) == 2 and all(t.compact for t in traits) and traits[1].flat


def _cuttable(nest: Nest) -> Access | None:
    """The operand whose entries can be cut anywhere, with the pieces' results then combined."""
    for access, type in nest.sparse.items():
        if not _has_rows(type):
            continue
        rows, columns = nest.level_indices[access]
        if rows != nest.order[0] or survives(nest.value, access.__eq__):
            continue
        sites = [site for site in nest.sites if site[0].index == columns]
        stepped = all(access in nest.merged(loop.index, node, bound) for loop, node, bound in sites)
        if driver := nest.driver(rows, nest.value, ()):
            leads = driver == access
        else:
            leads = type.format.levels[0].full and not nest.merged(rows, nest.value, ())
        combines = columns in nest.order or (
            _is_linear(nest, nest.value, columns) and _adds_up(nest)
        )
        if sites and stepped and leads and combines:
            return access
    return None


def _adds_up(nest: Nest) -> bool:
    return nest.write is not Write.SHARE and nest.op.reorderable and _can_collide(nest)


def _is_linear(nest: Nest, node: Node, index: Variable) -> bool:
    """Whether `node` over the whole of a loop is the nest's operator over its parts."""
    if isinstance(node, Fold) and node.op is nest.op:
        return node.loop.index == index or _is_linear(nest, node.args[0], index)
    is_product = isinstance(node, Map) and node.is_product and nest.op is ADD
    return is_product and sum(_is_linear(nest, arg, index) for arg in node.args) == 1
