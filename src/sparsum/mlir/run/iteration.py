"""Loops over stored entries: `foreach`, `iterate` and `coiterate`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np
from xdsl.ir import Attribute, Operation

from sparsum.mlir.run import layout, sparse
from sparsum.mlir.run.attributes import format_of, rank_of, setting, split
from sparsum.mlir.run.layout import PlainLevel, Tree
from sparsum.mlir.run.machine import Machine, Value, Values, handles

_END = np.int64(2**63 - 1)


class Run(NamedTuple):
    """An iterator: the positions of one coordinate, which are several only in a COO level."""

    start: Value
    stop: Value


class Space(NamedTuple):
    """So many `levels` under the positions of a `parent`."""

    levels: Sequence[PlainLevel]
    parent: Run


def _tree(m: Machine, tensor: Value, type: Attribute) -> Tree:
    format = m.program.note(sparse.encoded_format, type)
    tree: Tree = m.derive(tensor, lambda data: layout.tree(data, format))
    return tree


def _children(m: Machine, level: PlainLevel, parent: Run) -> Run:
    if level.starts is None:
        return Run(m.convert(parent.start * level.width), m.convert(parent.stop * level.width))
    start, stop = m.load(level.starts, [parent.start]), m.load(level.stops, [parent.stop - 1])
    return Run(m.convert(start), m.convert(stop))


def _coordinate(m: Machine, level: PlainLevel, children: Run, position: Value) -> Value:
    if level.coordinates is None:
        return position - children.start
    return m.convert(m.load(level.coordinates, [position]))


def _head(m: Machine, level: PlainLevel, children: Run, position: Value) -> Value:
    """The coordinate at a position, or one above all others past the last."""
    read = partial(_coordinate, m, level, children, position)
    return m.provided(position < children.stop, read, _END)


def _run_at(
    m: Machine, level: PlainLevel, children: Run, position: Value, coordinate: Value
) -> Run:
    if level.unique:
        return Run(position, position + 1)
    (stop,) = m.repeat(
        [position + 1],
        lambda at: (_head(m, level, children, at[0]) == coordinate, at),
        lambda at: [at[0] + 1],
    )
    return Run(position, stop)


def _walk(
    m: Machine, space: Space, carried: Values, body: Callable[[Values, Run, Values], Values]
) -> Values:
    """Runs `body(coordinates, iterator, carried)` for each point, in the order of storage."""
    if not space.levels:
        return body((), space.parent, carried)
    level, *below = space.levels
    children = _children(m, level, space.parent)

    def visit(position: Value, carried: Values) -> Values:
        coordinate = _coordinate(m, level, children, position)
        run = _run_at(m, level, children, position, coordinate)
        inner = _walk(m, Space(below, run), carried, lambda c, *rest: body((coordinate, *c), *rest))
        return [run.stop, *inner]

    if level.unique:
        return m.count(*children, carried, lambda at, carried: visit(at, carried)[1:])
    _, *results = m.repeat(
        [children.start, *carried],
        lambda state: (state[0] < children.stop, state),
        lambda state: visit(state[0], state[1:]),
    )
    return results


def _root(m: Machine) -> Run:
    return Run(m.convert(0), m.convert(1))


def look_up(m: Machine, tensor: Value, type: Attribute, indices: Values) -> Value:
    """An element of a sparse tensor, by a binary search in each level."""
    m.check(tensor.shape, indices)
    format, tree = format_of(type), _tree(m, tensor, type)
    assert format is not None
    zero = m.convert(0, type)

    def descend(wanted: Values, run: Run) -> Value:
        if not wanted:
            return m.load(tree.values, [run.start])
        level = tree.levels[-len(wanted)]
        children = _children(m, level, run)
        found = Run(*(_search(m, level, children, wanted[0] + n) for n in (0, 1)))
        return m.provided(found.start < found.stop, partial(descend, wanted[1:], found), zero)

    return descend(layout.to_levels(format.map, indices), _root(m))


def _search(m: Machine, level: PlainLevel, children: Run, coordinate: Value) -> Value:
    """The first position whose coordinate is not below this one."""

    def halve(bounds: Values) -> Values:
        low, high = bounds
        middle = low + (high - low) // 2
        right = _coordinate(m, level, children, middle) < coordinate
        return [m.select(right, middle + 1, low), m.select(right, high, middle)]

    return m.repeat(children, lambda bounds: (bounds[0] < bounds[1], bounds), halve)[0]


@handles("sparse_tensor.foreach", traceable=True)
def _foreach(m: Machine, op: Operation, tensor: Value, *carried: Value) -> Values:
    entries = tensor.counts[-1] if hasattr(tensor, "counts") else getattr(tensor, "size", None)
    return m.loop(op, _run_foreach, [tensor, *carried], entries)


def _run_foreach(m: Machine, op: Operation, tensor: Value, *carried: Value) -> Values:
    type, region = op.operand_types[0], op.regions[0]
    if (format := format_of(type)) is None:
        return _foreach_plain(m, op, tensor, carried)
    tree = _tree(m, tensor, type)

    def body(coordinates: Values, run: Run, carried: Values) -> Values:
        indices = layout.to_dimensions(format.map, coordinates)
        visit = partial(m.run, region, [*indices, m.load(tree.values, [run.start]), *carried])
        if format.is_permutation:
            return visit()
        inside = (index < size for index, size in zip(indices, tensor.shape, strict=True))
        return m.branch(reduce(and_, inside), visit, lambda: carried)

    return _walk(m, Space(tree.levels, _root(m)), carried, body)


def _foreach_plain(m: Machine, op: Operation, tensor: Value, carried: Values) -> Values:
    """Visits what a `sparse<>` constant lists, or else every element."""
    region, map = op.regions[0], setting(op, "order")
    order = [e.position for e in map.results] if map else [*range(rank_of(op.operand_types[0]))]
    if (constant := sparse.listing_of(op.operands[0])) is not None:
        coordinates, values = m.from_host(lambda _: sparse.listed(constant, order))

        def entry(n: Value, carried: Values) -> Values:
            indices = [m.read(coordinates, [axis, n]) for axis in range(len(order))]
            return m.run(region, [*indices, m.read(values, [n]), *carried])

        return m.count(0, values.shape[0], carried, entry)

    def element(point: Values, carried: Values) -> Values:
        indices = layout.to_dimensions(order, point)
        return m.run(region, [*indices, m.read(tensor, indices), *carried])

    return m.nest(layout.to_levels(order, tensor.shape), carried, element)


@handles("sparse_tensor.extract_iteration_space", traceable=True)
def _space(m: Machine, op: Operation, tensor: Value, parent: Run | None = None) -> Space:
    levels = _tree(m, tensor, op.operand_types[0]).levels
    return Space(levels[setting(op, "loLvl") : setting(op, "hiLvl")], parent or _root(m))


@handles("sparse_tensor.extract_value", traceable=True)
def _value(m: Machine, op: Operation, tensor: Value, iterator: Run) -> Value:
    return m.load(_tree(m, tensor, op.operand_types[0]).values, [iterator.start])


def _used(op: Operation, coordinates: Values) -> Values:
    return [c for level, c in enumerate(coordinates) if setting(op, "crdUsedLvls") >> level & 1]


@handles("sparse_tensor.iterate", traceable=True)
def _iterate(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_iterate, args, None)


def _run_iterate(m: Machine, op: Operation, space: Space, *carried: Value) -> Values:
    def body(coordinates: Values, run: Run, carried: Values) -> Values:
        return m.run(op.regions[0], [*carried, *_used(op, coordinates), run])

    return _walk(m, space, carried, body)


@handles("sparse_tensor.coiterate", traceable=True)
def _coiterate(m: Machine, op: Operation, *args: Value) -> Values:
    return m.loop(op, _run_coiterate, args, None)


def _run_coiterate(m: Machine, op: Operation, *args: Value) -> Values:
    """At each point, runs the case with the most iterators, of those that all have it."""
    spaces, carried = split(args, len(args) - len(op.results))
    cases = list(zip(setting(op, "cases"), op.regions, strict=True))
    cases.sort(key=lambda case: case[0].bit_count())

    def body(coordinates: Values, runs: Sequence[Run], carried: Values) -> Values:
        choose: Callable[[], Values] = partial(list, carried)
        for members, region in cases:
            own = [run for n, run in enumerate(runs) if members >> n & 1]
            given = [*carried, *_used(op, coordinates), *own]
            applies = reduce(and_, (run.start < run.stop for run in own), np.True_)
            choose = partial(m.branch, applies, partial(m.run, region, given), choose)
        return choose()

    return _merge(m, spaces, carried, body)


def _merge(
    m: Machine,
    spaces: Sequence[Space],
    carried: Values,
    body: Callable[[Values, Sequence[Run], Values], Values],
) -> Values:
    """As `_walk`, for each point that any space has. The others' iterators are empty there."""
    if not spaces[0].levels:
        return body((), [space.parent for space in spaces], carried)
    fibers = [(levels[0], _any_children(m, levels[0], parent)) for levels, parent in spaces]

    def test(state: Values) -> tuple[Value, Values]:
        has_more = (at < children.stop for at, (_, children) in zip(state, fibers, strict=False))
        return reduce(or_, has_more), state

    def step(state: Values) -> Values:
        positions, carried = split(state, len(fibers))
        heads = [_head(m, *fiber, at) for fiber, at in zip(fibers, positions, strict=True)]
        coordinate = reduce(lambda a, b: m.select(a < b, a, b), heads)
        runs = [
            Run(at, m.select(head == coordinate, _run_at(m, *fiber, at, coordinate).stop, at))
            for fiber, at, head in zip(fibers, positions, heads, strict=True)
        ]
        below = [Space(space.levels[1:], run) for space, run in zip(spaces, runs, strict=True)]
        inner = _merge(m, below, carried, lambda c, *rest: body((coordinate, *c), *rest))
        return [*(run.stop for run in runs), *inner]

    starts = [children.start for _, children in fibers]
    return m.repeat([*starts, *carried], test, step)[len(fibers) :]


def _any_children(m: Machine, level: PlainLevel, parent: Run) -> Run:
    exists = parent.start < parent.stop
    return Run(*m.branch(exists, partial(_children, m, level, parent), lambda: parent))
