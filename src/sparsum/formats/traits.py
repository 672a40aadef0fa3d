"""What the compiler may do with a level, found by tracing its methods once.

An author cannot get these wrong, as they could a flag, and a level written outside the package
gets every fast path that its code allows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from sparsum import loops as ir
from sparsum.errors import FormatError
from sparsum.formats.level import Entry, Holds, Item, Level, PerParent
from sparsum.loops import statements as st
from sparsum.loops.expressions import Load, same
from sparsum.scalar.dtypes import INDEX

T = TypeVar("T")


@dataclass(frozen=True)
class Traits:
    locates: bool
    locates_directly: bool  # Without a loop or a branch.
    plain: bool  # An entry is one expression, without statements.
    holes: bool  # A slot may not be present.
    sequential: bool  # A coordinate depends on the one before.
    flat: bool  # A slot is a position, and says all there is to know of its entry.
    compact: bool  # Every position is an entry, in order, and none is left out.
    mergeable: bool  # It can be stepped through beside others, and searched.
    asks: frozenset[str]  # What `layout` reads from its tally.
    numbered: bool  # Writing needs the items to be counted.
    follows: bool  # Writing needs the coordinates in the counting sweep, or `previous`.
    by_number: bool  # An item is placed from its coordinate and number alone.
    shareable: bool  # Several threads may place under one parent.


@lru_cache(4096)
def traits_of(levels: tuple[Level, ...]) -> tuple[Traits, ...]:
    bound: list[Level] = []
    for level in levels:
        arrays = {name: _array() for name in level.arrays()}
        bound.append(level.bind(ir.word("size"), arrays, bound[-1] if bound else None))
    return tuple(map(_examine, bound))


def _examine(level: Level) -> Traits:
    parent, slot, previous = map(ir.word, ("parent", "slot", "previous"))
    entry, reading = _traced(lambda: level.entry(parent, slot, previous))
    _expect(isinstance(entry, Entry), level, "entry() must return an Entry")
    read = _mentioned(reading, entry)
    holes, sequential = entry.present is not ir.TRUE, previous in read
    (_, stop), _ = _traced(lambda: level.slots(parent))
    (next_start, _), _ = _traced(lambda: level.slots(parent + 1))
    abutting = same(ir.expr(stop), ir.expr(next_start))

    locates = type(level).locate is not Level.locate
    _expect(locates or not level.full, level, "locate() is needed, since it is full")
    locating = _traced(lambda: level.locate(parent, slot))[1] if locates else []

    tally = _Spy()
    _traced(lambda: level.layout(tally))
    item = Item(*map(ir.word, Item._fields))
    width, _ = _traced(lambda: ir.expr(level.width(item.coordinate, item.previous)))
    position, placing = _traced(lambda: parent if level.full else _place(level, parent, item))
    _expect(isinstance(position, ir.Expr), level, "place() must return the item's position")
    placed = _mentioned(placing, [position, width])
    follows = (
        bool({"first", "last"} & tally.asked)
        or item.previous in placed
        or not same(width, ir.const(1))
    )
    return Traits(
        locates=locates,
        locates_directly=locates and all(isinstance(s, st.Let) for s in locating),
        plain=not reading,
        holes=holes,
        sequential=sequential,
        flat=entry.position is slot and parent not in read and not sequential,
        compact=level.ordered
        and (level.full or (entry.position is slot and abutting and not holes)),
        mergeable=level.ordered and not holes and not sequential,
        asks=frozenset(tally.asked),
        numbered=bool(tally.asked - {"below", "require"} or {item.rank, item.number} & placed),
        follows=follows,
        by_number=not level.full
        and not follows
        and not {item.rank, *[parent] * level.branches} & placed,
        shareable=not follows and (not level.branches or _stores_apart(placing, item)),
    )


def _expect(holds: bool, level: Level, otherwise: str) -> None:
    if not holds:
        raise FormatError(f"in {type(level).__name__}, {otherwise}")


def _place(level: Level, parent: ir.Expr, item: Item) -> ir.Expr:
    """A level that can only be read has no `place`. Writing it is refused when that is tried."""
    return parent if type(level).place is Level.place else level.place(parent, item)


def _stores_apart(body: Sequence[st.Stmt], item: Item) -> bool:
    """Whether each item writes only to elements of its own, and reads none that others write."""
    own: set[object] = {item.coordinate, item.rank, item.number}
    stores = [s for s in body if isinstance(s, st.Store)]
    for statement in body:
        if isinstance(statement, st.Let) and own & {*statement.uses()}:
            own.add(statement.var)
    nodes = (n for s in st.walk(tuple(body)) for value in s.expressions() for n in value.walk())
    loaded = {node.memory for node in nodes if isinstance(node, Load)}
    return not any(statement.nests for statement in body) and all(
        s.op is None and s.memory not in loaded and own & {*s.index.walk()} for s in stores
    )


def _traced(method: Callable[[], T]) -> tuple[T, list[st.Stmt]]:
    with ir.trace() as body:
        return method(), body


def _mentioned(body: Sequence[st.Stmt], results: Iterable[ir.Value]) -> set[object]:
    in_results = (node for result in results for node in ir.expr(result).walk())
    return {*st.free_names(tuple(body)), *in_results}


def _array() -> ir.Buffer:
    return ir.Buffer(ir.Memory("array", INDEX), length=ir.word("length"))


class _Spy:
    """A tally that notes what it is asked."""

    def __init__(self) -> None:
        self.parents: ir.Expr = ir.word("parents")
        self.asked: set[str] = set()

    def _ask(self, name: str) -> ir.Expr:
        self.asked.add(name)
        return ir.word(name)

    @property
    def total(self) -> ir.Expr:
        return self._ask("total")

    @property
    def most(self) -> ir.Expr:
        return self._ask("most")

    def items(self, parent: ir.Expr) -> ir.Expr:
        return self._ask("items")

    def first(self, parent: ir.Expr) -> ir.Expr:
        return self._ask("first")

    def last(self, parent: ir.Expr) -> ir.Expr:
        return self._ask("last")

    def below(self, number: ir.Expr) -> ir.Expr:
        return self._ask("below")

    def offsets(self) -> ir.Buffer:
        return self.scan(self.items)

    def scan(self, size: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        size(ir.word("n"))
        return _array()

    def array(self, holds: Holds, value: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        return self.scan(value)

    def allocate(self, holds: Holds, *shape: ir.Value, zeroed: bool = False) -> ir.Buffer:
        return _array()

    @contextmanager
    def each(self, count: ir.Value) -> Iterator[ir.Expr]:
        yield ir.word("n")

    def require(self, condition: ir.Expr, message: str) -> None:
        self._ask("require")
