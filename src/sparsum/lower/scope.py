"""What is known at a point of a nest: the bound indices, and where each operand has got to."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from sparsum import loops as ir
from sparsum.formats.level import Level
from sparsum.formats.maps import Difference, Digit, Variable
from sparsum.graph.nodes import Access, Node, operand_name, support, survives
from sparsum.lower.fiber import Fiber
from sparsum.lower.operands import DenseOperand, SparseOperand
from sparsum.scalar.dtypes import INDEX, UINT64
from sparsum.schedule.nest import Nest


@dataclass(frozen=True)
class Path:
    """The entry that an access has reached after `depth` levels, if it is `present`.

    An entry that is a run has the positions from `position` to `last`. `children` is the next
    level under it, once that has been opened.
    """

    depth: int
    position: ir.Expr
    present: ir.Expr
    last: ir.Expr | None = None
    children: Fiber | None = None
    readable: bool = False  # Its value can be loaded even if it is absent.

    def step(self, first: ir.Expr, end: ir.Expr | None, present: ir.Expr) -> Path:
        """The path one level down, at the slot `first`, or at the run from there to `end`."""
        assert self.children is not None
        fiber = self.children
        position = ir.let("p", ir.masked(fiber.entry(first).position, present))
        last = None if end is None else ir.masked(fiber.entry(end - 1).position, present)
        return Path(self.depth + 1, position, present, None if last is None else ir.let("q", last))


@dataclass(frozen=True)
class Scope:
    """`values` has the elements of accesses whose indices are all bound, zero where absent."""

    nest: Nest
    extents: Mapping[Variable, ir.Expr]
    sparse: Mapping[Access, SparseOperand]
    dense: Mapping[Access, DenseOperand]
    tables: Mapping[tuple[Access, int], ir.Buffer] = field(default_factory=dict)
    coordinates: Mapping[Variable, ir.Expr] = field(default_factory=dict)
    paths: Mapping[Access, Path] = field(default_factory=dict)
    values: Mapping[Access, ir.Expr] = field(default_factory=dict)
    carried: Sequence[ir.Var] = ()

    def present(self, access: Access) -> ir.Expr:
        return self.paths[access].present if access in self.paths else ir.TRUE

    def fiber(self, access: Access) -> Fiber:
        fiber = self.paths[access].children
        assert fiber is not None
        return fiber

    def moved(self, paths: Mapping[Access, Path]) -> Scope:
        return replace(self, paths={**self.paths, **paths})

    def bind(self, index: Variable, coordinate: ir.Expr) -> Scope:
        return replace(self, coordinates={**self.coordinates, index: coordinate})

    @contextmanager
    def deduce(self, trimmed: Variable | None = None) -> Iterator[Scope]:
        """Computes the indices that follow from those bound, and skips points past an edge.

        The loop over a `trimmed` digit has already stopped at the edge.
        """
        known, inside = dict(self.coordinates), ir.expr(True)
        for deduction in self.nest.space.deductions(self.coordinates):
            index, first = deduction.variable, deduction.sources[0]
            value = known[index] = ir.let(str(index), deduction.value(known, self.extents))
            link = deduction.link
            solved = link is not None and (link.clipped or index != link.source)
            if trimmed not in deduction.sources and (
                solved
                or isinstance(first, Difference)
                or (isinstance(first, Digit) and (index, first.divisor) in self.nest.ragged)
            ):
                inside &= ir.cast(value, UINT64) < ir.cast(self.extents[index], UINT64)
        with ir.when(inside, likely=True):
            yield replace(self, coordinates=known)

    @contextmanager
    def guard(self, node: Node, unpredictable: bool = True) -> Iterator[Scope]:
        """Runs the block only where `node` can be stored. What it needs is then known present."""
        condition = support(node, self.present, operator.and_, operator.or_)
        with ir.when(condition, unpredictable=unpredictable):
            unsure = [a for a in node.accesses if self.present(a) is not ir.TRUE]
            needed = [a for a in unsure if not survives(node, a.__eq__)]
            yield self.moved({a: replace(self.paths[a], present=ir.TRUE) for a in needed})

    @contextmanager
    def descend(self, node: Node, guarded: bool) -> Iterator[Scope]:
        """Takes `node`'s operands as far down as the bound indices allow, and loads what it can.

        A look-up can miss. If `guarded`, the block is then skipped unless `node` survives.
        """
        # What is loaded before a guard needs no mask.
        scope = self._load([access for access in node.accesses if access in self.sparse])
        with ExitStack() as guards:
            for access in node.accesses:
                if access not in self.sparse:
                    continue
                while (path := scope.paths[access]).depth < self.nest.depth(
                    access, self.coordinates
                ):
                    found = scope._find(access, scope._open(access, path))
                    found = replace(found, readable=guarded and scope.reads_holes(access, node))
                    scope = scope.moved({access: found})
                    if guarded and found.present is not path.present and not found.readable:
                        # Diagonals and blocks are chosen for being nearly full.
                        irregular = self.sparse[access].type.format.is_permutation
                        scope = guards.enter_context(scope.guard(node, irregular))
            paths = {a: scope._open(a, scope.paths[a]) for a in node.accesses if a in self.sparse}
            scope = scope.moved(paths)._load(node.accesses)
            unsure = any(path.readable and path.present is not ir.TRUE for path in paths.values())
            yield guards.enter_context(scope.guard(node)) if unsure else scope

    def reads_holes(self, access: Access, node: Node) -> bool:
        """Whether the next step reaches a value that is best loaded first and tested after."""
        path, operand = self.paths[access], self.sparse[access]
        return (
            path.depth == len(operand.sizes) - 1
            and path.present is ir.TRUE
            and operand.level(path.depth).readable_holes
            and not survives(node, access.__eq__)
        )

    def open_tables(self) -> Scope:
        """Fills the tables of first levels."""
        return self.moved(
            {a: self._open(a, self.paths[a]) for a, level in self.tables if not level}
        )

    def _open(self, access: Access, path: Path) -> Path:
        """`path` with its children's slots, which are none if it is absent."""
        operand = self.sparse[access]
        if path.children is not None or path.depth == len(operand.sizes):
            return path
        level = operand.level(path.depth)
        last = path.position if path.last is None else path.last
        start = ir.provided(path.present, lambda: level.slots(path.position)[0], 0)
        stop = ir.provided(path.present, lambda: level.slots(last)[1], 0)
        name = f"{operand_name(access.operand)}{path.depth}"
        bounds = ir.let(f"{name}_start", start), ir.let(f"{name}_stop", stop)
        fiber = Fiber(level, path.position, *bounds, self.nest.has_runs(access, path.depth))
        if (table := self.tables.get((access, path.depth))) is not None:
            # No two parents share a slot, so what earlier ones left in the table is out of range.
            with fiber.each("slot") as (slot, entry):
                table[entry.coordinate] = slot + 1
        return replace(path, children=fiber)

    def _find(self, access: Access, path: Path) -> Path:
        """Steps to the child whose coordinate is already bound."""
        assert path.children is not None
        fiber = path.children
        coordinate = self.coordinates[self.nest.level_indices[access][path.depth]]
        if self.nest.traits(access, path.depth).locates:
            return _locate(fiber.level, path, coordinate)
        if (table := self.tables.get((access, path.depth))) is not None:
            # One unsigned comparison, as narrow as the table, tests both ends of the range.
            unsigned, entry = f"u{table.dtype.itemsize}", ir.let("entry", table.load(coordinate))
            rank = ir.cast(entry, unsigned) - ir.cast(fiber.start + 1, unsigned)
            hit = ir.let("hit", rank < ir.cast(fiber.stop - fiber.start, unsigned))
            return path.step(ir.let("slot", ir.cast(entry, INDEX) - 1), None, hit)
        slot = fiber.search(coordinate)
        hit = ir.let("hit", fiber.head(slot) == coordinate)
        return path.step(slot, fiber.seek(slot, coordinate + 1) if fiber.runs else None, hit)

    def _load(self, accesses: Sequence[Access]) -> Scope:
        values = dict(self.values)
        for access in accesses:
            if access not in values and self._has_reached(access):
                name = operand_name(access.operand).lower()
                values[access] = ir.let(name, self._element(access))
        return replace(self, values=values)

    def _has_reached(self, access: Access) -> bool:
        if access in self.sparse:
            return self.paths[access].depth == len(self.sparse[access].sizes)
        return all(index in self.coordinates for index in access.indices)

    def _element(self, access: Access) -> ir.Expr:
        if access in self.dense:
            array = self.dense[access]
            return array.load([self.coordinates[index] for index in access.indices])
        values, path = self.sparse[access].values, self.paths[access]
        value = values.load(path.position, ir.TRUE if path.readable else path.present)
        if path.last is None:
            return value
        total = ir.var("total", value)
        with ir.when(path.present), ir.loop("duplicate", path.position + 1, path.last + 1) as p:
            ir.update(total, values.load(p))
        return total


def _locate(level: Level, path: Path, coordinate: ir.Expr) -> Path:
    """Steps to the child at a coordinate, reading nothing under a parent that is absent."""
    with ir.trace() as steps:
        _, position, present = level.locate(path.position, coordinate)
    if steps and path.present is not ir.TRUE:
        found, hit = ir.var("p", 0), ir.var("hit", False)
        with ir.when(path.present, unpredictable=True):
            ir.emit(*steps)
            ir.assign(found, position)
            ir.assign(hit, present)
        return Path(path.depth + 1, ir.let("p", found), ir.let("hit", hit))
    ir.emit(*steps)
    hit_here = ir.let("hit", path.present & ir.masked(present, path.present))
    return Path(path.depth + 1, ir.let("p", ir.masked(position, path.present)), hit_here)
