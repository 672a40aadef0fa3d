"""A format: levels, and the map from the tensor's dimensions to them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from sparsum.errors import FormatError
from sparsum.formats import maps, spelling
from sparsum.formats.level import Holds, Level
from sparsum.formats.spelling import Layout
from sparsum.formats.traits import Traits, traits_of

FormatLike: TypeAlias = "Format | str | Sequence[str | Level] | Layout"

MAX_LEVELS = 64


class Format:
    """How a tensor is stored.

    `spec` is a name such as `"csr"`; or one level for each dimension, outermost first; or a map in
    MLIR's syntax. `order` lists the dimensions in the order in which they are stored. Widths are
    in bits, and one that is not given is picked to fit. Names such as `"dense"`, `"coo"` and
    `"csf"` take their rank from the tensor that they are used for.
    """

    pos_width: int | None
    crd_width: int | None
    _layout: Layout
    is_dense: bool  # Whether every element is stored, as in an array.
    key: Hashable  # Tells apart formats that `==` does not, such as `"csf"` and `"dcsr"`.

    def __init__(
        self,
        spec: FormatLike,
        *,
        order: Sequence[int] | None = None,
        pos_width: int | None = None,
        crd_width: int | None = None,
    ) -> None:
        if isinstance(spec, Format):
            pos_width = spec.pos_width if pos_width is None else pos_width
            crd_width = spec.crd_width if crd_width is None else crd_width
            spec = spec._family or spec._layout
        self.pos_width, self.crd_width = _width(pos_width), _width(crd_width)
        self._family: str | None = None
        if isinstance(spec, str) and (name := spelling.compact(spec).lower()) in spelling.FAMILIES:
            if order is None:
                self._family, self.is_dense = name, name == "dense"
                self.key = (name, pos_width, crd_width)
                return
            spec = spelling.FAMILIES[name](np.size(order))
        self._layout = _reordered(_invertible(_layout_of(spec)), order)
        self.is_permutation = all(isinstance(variable, int) for variable in self.map)
        self.is_dense = self.is_permutation and all(map(_is_plain_dense, self.levels))
        self.key = (self._layout, pos_width, crd_width)

    @property
    def levels(self) -> tuple[Level, ...]:
        return self._ranked.levels

    @property
    def map(self) -> tuple[maps.Variable, ...]:
        """What each level's coordinate is, in terms of the numbers of the dimensions."""
        return self._ranked.map

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The dimensions, in the order in which the levels first mention them."""
        return _order(self.map)

    @cached_property
    def rank(self) -> int:
        return len(self.order)

    @property
    def _ranked(self) -> Layout:
        if self._family is not None:
            raise FormatError(f"{self._family} has no levels until for_rank() gives it a rank")
        return self._layout

    @cached_property
    def traits(self) -> tuple[Traits, ...]:
        return traits_of(self.levels)

    @cached_property
    def groups(self) -> tuple[range, ...]:
        """The levels, with those that list one entry together (as COO's do) in one range."""
        groups: list[range] = []
        for number, level in enumerate(self.levels):
            if groups and not level.branches and self.levels[groups[-1].start].nonunique:
                groups[-1] = range(groups[-1].start, number + 1)
            else:
                groups.append(range(number, number + 1))
        return tuple(groups)

    @cached_property
    def pads(self) -> bool:
        """Whether it may store zeros that it was not given."""
        return not self.levels or self.levels[-1].pads

    @cached_property
    def is_compact(self) -> bool:
        """Whether each value is an entry, with no holes between them."""
        return all(traits.compact for traits in self.traits) and (
            self.is_permutation or not self.pads
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether any loop nest can read and write it as it stands."""
        simple = (t.compact and t.shareable and t.mergeable for t in self.traits)
        return self.is_permutation and all(simple)

    @cached_property
    def holds_any_pattern(self) -> bool:
        """Whether every set of coordinates can be stored without adding, losing or refusing one."""
        heads = (self.traits[group.start] for group in self.groups)
        return not self.pads and not any("require" in traits.asks for traits in heads)

    def arrays(self) -> dict[str, Holds]:
        """The index arrays of all levels, named as in `Tensor.buffers`."""
        return {
            f"{name}{number}": holds
            for number, level in enumerate(self.levels)
            for name, holds in level.arrays().items()
        }

    def sizes(self, shape: Sequence[Any]) -> list[Any]:
        """The extent of each level, for a shape of numbers or of traced values."""
        return [maps.extent_of(variable, shape.__getitem__) for variable in self.map]

    def check_shape(self, shape: Sequence[int]) -> None:
        if max(self.sizes(shape), default=0) >= 2**63:
            raise FormatError(f"shape {tuple(shape)} has too many diagonals for 64-bit coordinates")

    def for_rank(self, rank: int) -> Format:
        """This format for a tensor with `rank` dimensions."""
        if self._family is not None:
            return _with_rank(self._family, rank, self.pos_width, self.crd_width)
        if self.rank != rank:
            raise FormatError(f"{self} stores {self.rank} dimensions, but the tensor has {rank}")
        return self

    def transposed(self, axes: Sequence[int]) -> Format:
        """The format in which the same buffers hold the tensor with its axes permuted."""
        return Format(self, order=[axes.index(dimension) for dimension in self.order])

    @property
    def name(self) -> str | None:
        """The usual name of this format, if it has one."""
        return self._family or _name(self._layout, self.rank)

    def __eq__(self, other: object) -> bool:
        """Text compares too: `t.format == "csr"`."""
        if isinstance(other, str):
            try:
                other = as_format(other)
            except FormatError:
                return False
        if not isinstance(other, Format):
            return NotImplemented
        if self._family is None and other._family is not None:
            return self.key == other.for_rank(self.rank).key
        if other._family is None and self._family is not None:
            return other == self
        return self.key == other.key

    def __hash__(self) -> int:
        return hash(self._hashed_name)

    @cached_property
    def _hashed_name(self) -> str | None:
        """SciPy's users write `t.format in {"csr", "csc"}`. But a format without a rank equals its
        forms of every rank, some of which coincide, so all the rest must hash alike."""
        return "dense" if self.is_dense else self.name if self.name in ("csr", "csc") else "coo"

    def __repr__(self) -> str:
        return f"Format({', '.join([repr(self._text), *self._widths])})"

    def __str__(self) -> str:
        return " ".join([self._text, *self._widths])

    @property
    def _text(self) -> str:
        return self.name or spelling.write_map(self._layout, self.rank)

    @property
    def _widths(self) -> list[str]:
        widths = {"pos_width": self.pos_width, "crd_width": self.crd_width}
        return [f"{name}={bits}" for name, bits in widths.items() if bits]


def as_format(spec: FormatLike) -> Format:
    """`Format(spec)`, without building one again for a format or a name."""
    if isinstance(spec, Format):
        return spec
    # Text with levels in it is read afresh, since a user may have redefined one.
    is_name = isinstance(spec, str) and ("," not in spec or spec.startswith("bsr("))
    return _named(spec) if is_name and "->" not in spec else Format(spec)


_named = lru_cache(Format)
_name = lru_cache(spelling.name_of)


@lru_cache(4096)
def _with_rank(family: str, rank: int, pos_width: int | None, crd_width: int | None) -> Format:
    return Format(family, order=range(rank), pos_width=pos_width, crd_width=crd_width)


def _is_plain_dense(level: Level) -> bool:
    return level.full and level.ordered and not level.arrays()


def _layout_of(spec: object) -> Layout:
    if isinstance(spec, Layout):
        return spec
    if isinstance(spec, str):
        return spelling.read(spec)
    if not isinstance(spec, Sequence):
        raise FormatError(f"a format is a name, a sequence of levels or a map, not {spec!r}")
    return Layout(spelling.read_levels(spec), tuple(range(len(spec))))


@lru_cache
def _order(variables: tuple[maps.Variable, ...]) -> tuple[int, ...]:
    # Of a difference, the subtracted dimension comes first, so that DIA's order is (0, 1).
    return tuple(dict.fromkeys(d for v in variables for d in maps.dimensions_of(v)[::-1]))


def _invertible(layout: Layout) -> Layout:
    """`layout`, if the levels say where each entry is, and none of them says it again."""
    if len(layout.levels) > MAX_LEVELS:
        raise FormatError(f"a format has at most {MAX_LEVELS} levels, not {len(layout.levels)}")
    dimensions = _order(layout.map)
    deductions = list(maps.deduce(layout.map, dimensions))
    used = [
        source
        for deduction in deductions
        for source in deduction.sources
        if not isinstance(source, int)
    ]
    plain = [variable for variable in layout.map if isinstance(variable, int)]
    if len(plain) + len(deductions) != len(dimensions) or len(plain) + len(used) != len(layout.map):
        text = spelling.write_map(layout, len(dimensions))
        raise FormatError(f"the levels of {text} must determine each dimension exactly once")
    return layout


def _reordered(layout: Layout, order: Sequence[int] | None) -> Layout:
    if order is None:
        return layout
    current = _order(layout.map)
    if not isinstance(order, Iterable) or sorted(order) != sorted(current):
        raise FormatError(f"order {order} must name each of {len(current)} dimensions once")
    names = [int(order[current.index(dimension)]) for dimension in range(len(current))]
    return Layout(layout.levels, tuple(maps.renamed(variable, names) for variable in layout.map))


def _width(bits: int | None) -> int | None:
    if bits is not None and (isinstance(bits, float) or bits not in (8, 16, 32, 64)):
        raise FormatError(f"an index width is 8, 16, 32 or 64 bits, not {bits!r}")
    return bits
