"""A format: one level for each dimension, and the order in which the dimensions are stored."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import TypeAlias

from sparsum.errors import FormatError
from sparsum.formats.compressed import Compressed
from sparsum.formats.dense import Dense
from sparsum.formats.level import Holds, Level
from sparsum.formats.singleton import Singleton

FormatLike: TypeAlias = "Format | str | Sequence[str | Level]"

_LEVELS: dict[str, Level] = {
    repr(level): level
    for level in (Dense(), Compressed(), Compressed(True), Singleton(), Singleton(True))
}


def _coo(rank: int) -> tuple[Level, ...]:
    if rank < 2:
        return (Compressed(),) * rank
    return (Compressed(True), *(Singleton(True),) * (rank - 2), Singleton())


_MATRIX_FORMATS: dict[str, tuple[tuple[Level, ...], tuple[int, ...]]] = {
    "csr": ((Dense(), Compressed()), (0, 1)),
    "csc": ((Dense(), Compressed()), (1, 0)),
    "dcsr": ((Compressed(), Compressed()), (0, 1)),
    "dcsc": ((Compressed(), Compressed()), (1, 0)),
}
_FORMATS_OF_ANY_RANK: dict[str, Callable[[int], tuple[Level, ...]]] = {
    "dense": lambda rank: (Dense(),) * rank,
    "coo": _coo,
    "csf": lambda rank: (Compressed(),) * rank,
}


class Format:
    """How a tensor is stored.

    `spec` is a name such as `"csr"`, or one level for each dimension, outermost first. Level `l`
    stores dimension `order[l]`. Widths are in bits; one that is not given is picked to fit.
    `"dense"`, `"coo"` and `"csf"` take their rank from the tensor that they are used for.
    """

    is_dense: bool  # Whether every element is stored.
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
            order = spec.order if order is None and spec._family is None else order
            spec = spec._family or spec.levels
        self._widths = _width(pos_width), _width(crd_width)
        self._family: str | None = None
        if isinstance(spec, str):
            name = spec.strip().lower()
            if name in _MATRIX_FORMATS:
                spec, usual = _MATRIX_FORMATS[name]
                order = usual if order is None else order
            elif name not in _FORMATS_OF_ANY_RANK:
                known = ", ".join([*_MATRIX_FORMATS, *_FORMATS_OF_ANY_RANK])
                raise FormatError(f"unknown format {spec!r}: use {known}, or a tuple of levels")
            elif order is None:
                self._family, self.is_dense, self.key = name, name == "dense", (name, self._widths)
                return
            else:
                spec = _FORMATS_OF_ANY_RANK[name](len(order))
        if not isinstance(spec, Sequence):
            raise FormatError(f"a format is a name or a sequence of levels, not {spec!r}")
        self._levels = tuple(map(_level, spec))
        self._order = _permutation(order, len(self._levels))
        self.is_dense = all(level.full for level in self._levels)
        self.key = (self._levels, self._order, self._widths)

    @property
    def levels(self) -> tuple[Level, ...]:
        if self._family is not None:
            raise FormatError(f"{self._family} has no levels until for_rank() gives it a rank")
        return self._levels

    @property
    def order(self) -> tuple[int, ...]:
        return self._order if self.levels else ()

    @property
    def pos_width(self) -> int | None:
        return self._widths[0]

    @property
    def crd_width(self) -> int | None:
        return self._widths[1]

    @property
    def groups(self) -> tuple[range, ...]:
        """The levels, with those that list one entry together (as COO's do) in one range."""
        groups: list[range] = []
        for number, level in enumerate(self.levels):
            if groups and not level.branches and self.levels[groups[-1].start].nonunique:
                groups[-1] = range(groups[-1].start, number + 1)
            else:
                groups.append(range(number, number + 1))
        return tuple(groups)

    @property
    def holds_any_pattern(self) -> bool:
        """Whether every set of coordinates can be stored without adding or losing one."""
        heads = [self.levels[group.start] for group in self.groups]
        return bool(heads) and not heads[-1].full and all(level.branches for level in heads)

    def arrays(self) -> dict[str, Holds]:
        """The index arrays of all levels, named as in `Tensor.buffers`."""
        return {
            f"{name}{number}": holds
            for number, level in enumerate(self.levels)
            for name, holds in level.arrays().items()
        }

    def for_rank(self, rank: int) -> Format:
        """This format for a tensor with `rank` dimensions."""
        if self._family is not None:
            return _with_rank(self._family, rank, *self._widths)
        if len(self.levels) != rank:
            raise FormatError(f"{self} has {len(self.levels)} levels, but the tensor has {rank}")
        return self

    def transposed(self, axes: Sequence[int]) -> Format:
        """The format in which the same buffers hold the tensor with its axes permuted."""
        return Format(self, order=[axes.index(dimension) for dimension in self.order])

    @property
    def name(self) -> str | None:
        """The usual name of these levels in this order, if they have one."""
        if self._family is not None:
            return self._family
        rank = len(self.levels)
        known = {
            n: (levels(rank), tuple(range(rank))) for n, levels in _FORMATS_OF_ANY_RANK.items()
        }
        # A later name wins, so one compressed level is csf, and two are dcsr.
        names = {layout: name for name, layout in (known | _MATRIX_FORMATS).items()}
        return names.get((self.levels, self.order)) if rank else "dense"

    def __eq__(self, other: object) -> bool:
        """Names compare too: `t.format == "csr"`."""
        if isinstance(other, str) and other in (*_MATRIX_FORMATS, *_FORMATS_OF_ANY_RANK):
            other = Format(other)
        if not isinstance(other, Format):
            return NotImplemented
        if self._family is None and other._family is not None:
            return self.key == other.for_rank(len(self.levels)).key
        if other._family is None and self._family is not None:
            return other == self
        return self.key == other.key

    def __hash__(self) -> int:
        # A format without a rank equals its forms of every rank, so little can be hashed.
        return hash(self._widths)

    def __repr__(self) -> str:
        spec = self.name or tuple(map(repr, self.levels))
        return f"Format({', '.join([repr(spec), *self._options()])})"

    def __str__(self) -> str:
        spec = self.name or f"({', '.join(map(repr, self.levels))})"
        return " ".join([spec, *self._options()])

    def _options(self) -> list[str]:
        reordered = self.name is None and list(self.order) != sorted(self.order)
        order = self.order if reordered else None
        options = {"order": order, "pos_width": self.pos_width, "crd_width": self.crd_width}
        return [f"{name}={value}" for name, value in options.items() if value is not None]


def as_format(spec: FormatLike) -> Format:
    """`Format(spec)`, without building one again for a format or a name."""
    if isinstance(spec, Format):
        return spec
    return _named(spec) if isinstance(spec, str) else Format(spec)


_named = lru_cache(Format)


@cache
def _with_rank(family: str, rank: int, pos_width: int | None, crd_width: int | None) -> Format:
    return Format(family, order=range(rank), pos_width=pos_width, crd_width=crd_width)


def _level(spec: str | Level) -> Level:
    if isinstance(spec, Level):
        return spec
    if isinstance(spec, str) and (level := _LEVELS.get(re.sub(r"\s", "", spec))):
        return level
    raise FormatError(f"unknown level {spec!r}: use {', '.join(_LEVELS)}, or a Level object")


def _permutation(order: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    if order is None:
        return tuple(range(rank))
    if sorted(order) != list(range(rank)):
        raise FormatError(f"order {tuple(order)} must name each of {rank} dimensions once")
    return tuple(map(int, order))


def _width(bits: int | None) -> int | None:
    if bits not in (None, 8, 16, 32, 64):
        raise FormatError(f"an index width is 8, 16, 32 or 64 bits, not {bits!r}")
    return bits
