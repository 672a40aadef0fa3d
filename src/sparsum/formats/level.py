"""The protocol that every level implements, built in or not.

Four words are kept apart. A *dimension* is an axis of the tensor. A *level* stores one dimension.
A *coordinate* is a place along it. A *position* numbers an entry of a level, and is the parent of
that entry's children in the next level, or its place among the values in the last.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self, TypeAlias

from sparsum import loops as ir

Holds: TypeAlias = Literal["positions", "coordinates"]


class IndexArray:
    """Declares one of a level's arrays. What it `holds` decides which of the two widths it has."""

    def __init__(self, holds: Holds) -> None:
        self.holds = holds

    def __get__(self, level: Level | None, owner: type) -> ir.Buffer:
        raise AttributeError("a level's arrays exist only while a kernel is being traced")


class Entry(NamedTuple):
    coordinate: ir.Expr
    position: ir.Expr


class Item(NamedTuple):
    """A coordinate to place: the `rank`-th of its parent and the `number`-th of its level."""

    coordinate: ir.Expr
    rank: ir.Expr
    number: ir.Expr


class Tally(Protocol):
    """What is known of a level's items before any is placed."""

    parents: ir.Expr
    total: ir.Expr

    def offsets(self) -> ir.Buffer:
        """For each parent, and one past the last, how many items come before its own."""

    def allocate(self, holds: Holds, count: ir.Value) -> ir.Buffer:
        """A new, uninitialised array."""

    def require_each(self, count: int, message: str) -> None:
        """Refuses the data unless every parent has this many items."""


@dataclass(frozen=True, repr=False)
class Level(ABC):
    """One level of a format.

    The methods are traced: they run once, when a kernel is compiled, on symbolic integers, and
    what they compute is inlined. They run on a copy of the level on which `size`, the extent of
    its dimension, and each declared `IndexArray` can be read.
    """

    # Every coordinate is stored, so `locate` replaces iteration and nothing is placed.
    full = False
    # A parent may have any number of children, rather than exactly one.
    branches = True
    # A parent may list one coordinate several times, once for each entry further down.
    nonunique = False

    @property
    def size(self) -> ir.Expr:
        size: ir.Expr = self.__dict__["_size"]
        return size

    @abstractmethod
    def count(self, parents: ir.Expr) -> ir.Expr:
        """How many positions lie under the first `parents` positions of the level above."""

    @abstractmethod
    def slots(self, parent: ir.Expr) -> tuple[ir.Value, ir.Value]:
        """The range of slots that holds the parent's children, in order of coordinate."""

    @abstractmethod
    def entry(self, parent: ir.Expr, slot: ir.Expr) -> Entry:
        """The child in a slot."""

    def locate(self, parent: ir.Expr, coordinate: ir.Expr) -> ir.Expr:
        """The position of a coordinate. Only a full level has this."""
        raise NotImplementedError(f"{self} has no locate()")

    def layout(self, tally: Tally) -> Mapping[str, ir.Buffer]:
        """The arrays for the tallied items, by name."""
        raise NotImplementedError(f"{self} cannot be written: it has no layout()")

    def place(self, parent: ir.Expr, item: Item) -> ir.Expr:
        """Records an item and gives its position.

        It may touch only this parent's storage, since other threads are placing under other
        parents, and it may be asked to place the same item again.
        """
        raise NotImplementedError(f"{self} cannot be written: it has no place()")

    def __repr__(self) -> str:
        return type(self).__name__.lower() + "(nonunique)" * self.nonunique

    @classmethod
    def arrays(cls) -> dict[str, Holds]:
        members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
        return {name: m.holds for name, m in members.items() if isinstance(m, IndexArray)}

    def bind(self, size: ir.Expr, arrays: Mapping[str, ir.Buffer]) -> Self:
        """The copy on which the methods are traced."""
        bound = copy.copy(self)
        bound.__dict__.update(arrays, _size=size)
        return bound
