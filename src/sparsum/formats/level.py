"""The protocol that every level implements, built in or not.

Four words are kept apart. A *dimension* is an axis of the tensor. A *level* is one layer of its
storage. A *coordinate* is a place along a level. A *position* numbers an entry of a level, and is
the parent of that entry's children in the next level, or its place among the values in the last.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias

from sparsum import loops as ir

# "positions" or "coordinates", for the format's width of those, or else a NumPy integer type.
Holds: TypeAlias = str
PerParent: TypeAlias = Callable[[ir.Expr], ir.Value]


class IndexArray:
    """Declares one of a level's arrays."""

    def __init__(self, holds: Holds) -> None:
        self.holds = holds

    def __get__(self, level: Level | None, owner: type) -> ir.Buffer:
        raise AttributeError("a level's arrays cannot be read before layout() has returned them")


class Entry(NamedTuple):
    """A child. A slot that is not `present` is a hole, whose other fields must still be safe to
    compute."""

    coordinate: ir.Expr
    position: ir.Expr
    present: ir.Expr = ir.TRUE


class Item(NamedTuple):
    """A coordinate to place. A parent's items come in rising order.

    `rank` slots of its parent, and `number` slots of its level, are used by the items before it.
    `previous` is the coordinate of the last of those in its parent, or -1.
    """

    coordinate: ir.Expr
    rank: ir.Expr
    number: ir.Expr
    previous: ir.Expr


class Tally(Protocol):
    """What is known of a level's items before any is placed, and the means to make arrays."""

    parents: ir.Expr

    @property
    def total(self) -> ir.Expr:
        """The slots that all items use."""

    @property
    def most(self) -> ir.Expr:
        """The greatest `items` of any parent."""

    def items(self, parent: ir.Expr) -> ir.Expr:
        """The slots that a parent's items use."""

    def first(self, parent: ir.Expr) -> ir.Expr:
        """A parent's least coordinate, or 0."""

    def last(self, parent: ir.Expr) -> ir.Expr:
        """A parent's greatest coordinate, or -1."""

    def below(self, number: ir.Expr) -> ir.Expr:
        """For a full level, the next level's items under `parent * size + coordinate`."""

    def offsets(self) -> ir.Buffer:
        """`scan(items)`, at no cost."""

    def scan(self, size: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        """Positions: 0, and the running total of `size(n)` for each parent, or `n < count`."""

    def array(self, holds: Holds, value: PerParent, count: ir.Value | None = None) -> ir.Buffer:
        """An array of `value(n)` for each parent, or for each `n < count`."""

    def allocate(self, holds: Holds, *shape: ir.Value, zeroed: bool = False) -> ir.Buffer:
        """A new array with the product of `shape` elements."""

    def each(self, count: ir.Value) -> AbstractContextManager[ir.Expr]:
        """Runs the block for each number below `count`, in parallel."""

    def require(self, condition: ir.Expr, message: str) -> None:
        """Refuses the data with a `ValueError` unless `condition` holds."""


class Level(ABC):
    """One level of a format.

    The methods are traced: they run when a kernel is compiled, on symbolic integers, and what they
    compute is inlined. They run on a copy of the level on which `size`, `above` and each declared
    `IndexArray` can be read. Two levels are equal if their classes and attributes are.
    """

    # Every coordinate is stored. The level must `locate`, and places nothing.
    full = False
    # Slots hold rising coordinates.
    ordered = True
    # Coordinates that were never placed may be stored too, with the value zero.
    pads = False
    # A parent may have any number of children, rather than exactly one.
    branches = True
    # A parent may list one coordinate several times, once for each entry further down.
    nonunique = False
    # A hole's coordinate and position are in range too, so what lies there can be read unmasked.
    readable_holes = False
    # So many neighbouring parents have their children side by side, to be read as vectors.
    lanes = 1

    # Subclasses by their names in lower case, for formats that are written as text.
    named: ClassVar[dict[str, type[Level]]] = {}

    size: ir.Expr  # The extent of the level's coordinates.
    above: Level  # The level above, for one that shares its arrays.

    def __init_subclass__(cls) -> None:
        Level.named[cls.__name__.lower()] = cls

    # Reading

    @abstractmethod
    def count(self, parents: ir.Expr) -> ir.Expr:
        """One more than the last position under the first `parents` positions above."""

    @abstractmethod
    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        """The range of slots that holds the parent's children."""

    @abstractmethod
    def entry(self, parent: ir.Expr, slot: ir.Expr, previous: ir.Expr) -> Entry:
        """The child in a slot. Its coordinate may depend on that of the slot before, `previous`."""

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> Entry:
        """The child at a coordinate, if the level can find it without a search."""
        raise NotImplementedError

    # Writing

    def width(self, coordinate: ir.Expr, previous: ir.Expr) -> ir.Value:
        """The slots that an item uses."""
        return 1

    def layout(self, tally: Tally) -> Mapping[str, ir.Buffer]:
        """The arrays for the tallied items, by name."""
        return {}

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        """Records an item and gives its position.

        It may touch only this parent's storage, since other threads are placing under other
        parents, and it may be asked to place the same item again.
        """
        raise NotImplementedError

    # For the compiler

    def arrays(self) -> dict[str, Holds]:
        """The declared arrays, those of positions first."""
        return dict(self._declared())

    @classmethod
    @lru_cache
    def _declared(cls) -> list[tuple[str, Holds]]:
        members = {name: m for base in cls.__mro__[::-1] for name, m in vars(base).items()}
        declared = [(name, m.holds) for name, m in members.items() if isinstance(m, IndexArray)]
        return sorted(declared, key=lambda pair: pair[1] != "positions")

    def bind(self, size: ir.Expr, arrays: Mapping[str, ir.Buffer], above: Level | None) -> Self:
        """The copy on which the methods are traced."""
        bound = copy.copy(self)
        vars(bound).update(arrays, size=size, above=above)
        return bound

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        arguments = ", ".join(map(repr, vars(self).values()))
        return type(self).__name__.lower() + f"[{arguments}]" * bool(arguments)
