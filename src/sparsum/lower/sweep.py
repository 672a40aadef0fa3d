"""Runs a nest's loops, in parallel, and hands each value to a sink."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from enum import Enum, auto

from sparsum import loops as ir
from sparsum.formats.maps import Variable, dimensions_of, extent_of
from sparsum.formats.types import SparseType
from sparsum.graph.nodes import PINNED, Access, operand_name
from sparsum.lower.evaluate import Term, evaluate
from sparsum.lower.iterate import Window, iterate
from sparsum.lower.operands import DenseOperand, Parameters, SparseOperand
from sparsum.lower.partition import estimate_work, window
from sparsum.lower.scope import Path, Scope
from sparsum.lower.team import MAX_PARTS
from sparsum.schedule.nest import Loop, Nest

Coordinates = Mapping[Variable, ir.Expr]

# Spare parts let threads even out what the estimate misses.
_PARTS_PER_WORKER = 8
_REPEATABLE_PARTS = 256
_COMBINING = 1


class Sink:
    """Receives the values of one sweep."""

    def part(self, part: ir.Expr, worker: ir.Expr) -> AbstractContextManager[None]:
        """Wraps everything that one part does."""
        return nullcontext()

    def inside(self, index: Variable, coordinates: Coordinates) -> AbstractContextManager[None]:
        """Wraps everything done under one coordinate of a level of a sparse result."""
        return nullcontext()

    def take(self, term: Term, scope: Scope) -> None:
        """Receives a term that may be absent."""
        with ir.when(term.present, unpredictable=True):
            self.insert(term.value, scope.coordinates)

    def wants(self, value: ir.Expr) -> ir.Expr:
        """False only if inserting this value would change nothing, now or later in this parent."""
        return ir.TRUE

    def insert(self, value: ir.Expr, coordinates: Coordinates) -> None:
        raise NotImplementedError


class Parts(Enum):
    """How the number of parts is chosen."""

    MANY = auto()
    ONE_PER_WORKER = auto()  # For parts with private copies of something large.
    REPEATABLE = auto()  # From the work alone, so that a sum rounds alike on any thread count.
    ONE = auto()


class Sweeper:
    """A nest with its operands. After `divide`, every sweep splits it into the same parts."""

    def __init__(self, nest: Nest, parameters: Parameters) -> None:
        self.nest, self.team = nest, parameters.team
        given = {index: parameters.word(f"extent_{index}") for index in nest.all_indices}
        given |= {index: ir.const(size) for index, size in nest.fixed}
        extents = {
            variable: ir.let(f"extent_{variable}", extent_of(variable, given.__getitem__))
            for variable in nest.space.variables
            if given.keys() >= {*dimensions_of(variable)}
        }
        operands = [parameters.operand(operand_name(n), t) for n, t in enumerate(nest.operands)]
        accessed = {access: operands[access.operand] for access in nest.value.accesses}
        sparse = {a: o for a, o in accessed.items() if isinstance(o, SparseOperand)}
        dense = {a: o for a, o in accessed.items() if isinstance(o, DenseOperand)}
        for access in nest.streamed:
            sparse[access].stream()
        roots = dict.fromkeys(sparse, Path(0, ir.const(0), ir.TRUE))
        self.scope = Scope(nest, extents, sparse, dense, {}, {PINNED: ir.const(0)}, roots)
        self.work, self.terms = estimate_work(self.scope, self.team.grain)
        self._is_divided = False

    def divide(self, rule: Parts, private: ir.Value = 0) -> None:
        """Chooses threads and parts, given how many elements each thread needs to itself.

        The first choice stands.
        """
        if self._is_divided:
            return
        self._is_divided = True
        # A table of a first level is filled once, and then only read.
        own = [key for key in self.nest.tables if key[1] > 0]
        private = sum(map(self._table_size, own), ir.expr(private))
        if rule is Parts.ONE_PER_WORKER:
            # The copies travel between cores to be combined, which costs more than filling them.
            private = _COMBINING * (private + self.team.grain)
        serial = rule is Parts.ONE or not self._can_split()
        self.workers = ir.const(1) if serial else self.team.workers(self.work, private)
        enough = ir.maximum(1, ir.minimum(self.work // self.team.grain, MAX_PARTS))
        if serial or rule is Parts.ONE_PER_WORKER:
            parts = self.workers
        elif rule is Parts.REPEATABLE:
            parts = ir.minimum(enough, _REPEATABLE_PARTS)
        else:
            many = ir.minimum(enough, self.workers * _PARTS_PER_WORKER)
            parts = ir.select(self.workers > 1, many, 1)
        if self.nest.share and rule is Parts.MANY and not serial:
            parts = ir.maximum(1, ir.minimum(self.work // self.nest.share, MAX_PARTS))
        self.parts = ir.let("parts", parts)

        self._own_tables = {key: self._table(key, self.workers) for key in own}
        shared = {key: self._table(key, 1) for key in self.nest.tables if key not in own}
        self.scope = replace(self.scope, tables=shared).open_tables()

    def sweep(self, sink: Sink) -> None:
        with self._inside(self.nest.loops, sink) as scope:
            sink.take(evaluate(self.nest.value, scope), scope)

    def sweep_operands(self, sink: Sink) -> None:
        """Runs the last loop over each operand in turn, which is quicker than merging them."""
        *outer, last = self.nest.loops
        with self._inside(outer, sink) as scope:
            for access in self.nest.value.accesses:
                with iterate(last, access, scope) as inner:
                    sink.insert(inner.values[access], inner.coordinates)

    @contextmanager
    def _inside(self, loops: Sequence[Loop], sink: Sink) -> Iterator[Scope]:
        with ir.parallel(self.parts, self.workers) as (part, worker), ExitStack() as nesting:
            nesting.enter_context(sink.part(part, worker))
            scope = nesting.enter_context(self._root(worker))
            for loop in loops:
                share = self._window(scope, part) if loop is loops[0] else None
                scope = nesting.enter_context(iterate(loop, self.nest.value, scope, share))
                if loop.index in self.nest.entered:
                    level = self.nest.entered[loop.index]
                    nesting.enter_context(sink.inside(level, scope.coordinates))
            yield scope

    def _window(self, scope: Scope, part: ir.Expr) -> Window | None:
        return window(scope, part, self.parts)

    def _can_split(self) -> bool:
        """Whether the outermost loop can start anywhere, and its parts write side by side."""
        nest = self.nest
        if not nest.loops:
            return False
        if any(
            nest.traits(*key).sequential
            for key in nest.merged(nest.order[0], nest.value, ()).items()
        ):
            return False
        return (
            not (nest.assembles and isinstance(nest.result, SparseType))
            or nest.result.format.traits[0].shareable
        )

    @contextmanager
    def _root(self, worker: ir.Expr) -> Iterator[Scope]:
        tables = dict(self.scope.tables)
        for key, all_workers in self._own_tables.items():
            tables[key] = all_workers.pinned(worker * self._table_size(key))
        with replace(self.scope, tables=tables).deduce() as deduced:
            with deduced.descend(self.nest.value, guarded=True) as scope:
                yield scope

    def _table_size(self, key: tuple[Access, int]) -> ir.Expr:
        access, level = key
        return self.scope.sparse[access].sizes[level]

    def _table(self, key: tuple[Access, int], copies: ir.Value) -> ir.Buffer:
        dtype = self.nest.sparse[key[0]].positions
        return ir.allocate("table", dtype, self._table_size(key) * copies, zeroed=True)
