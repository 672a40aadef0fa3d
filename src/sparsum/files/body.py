"""The part that both kinds of file share: an entry on each line, coordinates before value.

The scanner reads all usual text. From the first block that it refuses, `np.loadtxt` reads batches
of lines, and then single words to find the fault.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsum.errors import FileError
from sparsum.files.entries import Array, Shape, joined
from sparsum.files.fields import INTEGER, UNSIGNED, Field
from sparsum.files.scanner import scan
from sparsum.files.source import MAX_SIZE, Line, Source, quote

BATCH = 1024

# Fortran writes 1.5D+02, and leaves the letter out to make room for a third digit: 1.5-102.
D_EXPONENT = re.compile(r"(?<=[0-9.])[dD](?=[-+]?[0-9])")
BARE_EXPONENT = re.compile(r"(\.[0-9]+)([-+][0-9]{3})(?!\S)")


@dataclass(frozen=True)
class Body:
    """The lines past line number `after`, each `rank` coordinates and a value of `field`."""

    source: Source
    after: int
    rank: int
    field: Field

    def read(self, count: int | None, shape: Shape | None) -> tuple[Array, Array]:
        """Zero-based coordinates, and values. `count` and `shape` are checked, never trusted."""
        try:
            runs = list(self._runs((MAX_SIZE,) * self.rank if shape is None else shape))
        except FileError:
            if self.field is INTEGER:
                with suppress(FileError):
                    return replace(self, field=UNSIGNED).read(count, shape)
            raise
        empty = np.empty((self.rank, 0), np.int32), np.empty((0, self.field.width), self.field.part)
        coords, parts = zip(empty, *runs, strict=True)
        if count is not None:
            self._check_count(sum(map(len, parts)), count)
        return joined(coords, 1), self.field.join(joined(parts, 0))

    def error(self, cause: str, entry: int) -> FileError:
        """An error at the line of the entry with this index."""
        return self.source.error(cause, next(islice(self._lines(), entry, None), None))

    def _lines(self) -> Iterator[Line]:
        return self.source.lines(self.after)

    @property
    def _row(self) -> np.dtype[Any]:
        value = ("value", self.field.part, (self.field.width,))
        return np.dtype([("coords", np.int64, (self.rank,)), value])

    def _runs(self, shape: Shape) -> Iterator[tuple[Array, Array]]:
        if self.field is UNSIGNED or not self.rank + self.field.width:
            yield from self._batches(shape)
            return
        parse = partial(_parse, dtype=np.float64)
        for number, block in enumerate(self.source.blocks(self.after)):
            try:
                yield from scan(block, self.source.comment, shape, self.field, parse)
            except ValueError:
                done = islice(self.source.blocks(self.after), number)
                after = self.after + sum(len(block.splitlines()) for block in done)
                yield from replace(self, after=after)._batches(shape)
                return

    def _batches(self, shape: Shape) -> Iterator[tuple[Array, Array]]:
        lines = self._lines()
        while batch := list(islice(lines, BATCH)):
            try:
                table = _parse([" ".join(line.words) for line in batch], self._row)
            except ValueError:
                for line in batch:
                    self._check_line(line)
                raise
            self._check_range(table["coords"].T, shape, batch)
            yield table["coords"].T - 1, table["value"]

    def _check_line(self, line: Line) -> None:
        roles = [("coordinate", np.int64)] * self.rank
        expected = [*roles, *[("value", self.field.part)] * self.field.width]
        if len(line.words) != len(expected):
            found = quote(" ".join(line.words))
            raise self.source.error(f"expected {self._layout()}, found {found}", line)
        for word, (role, dtype) in zip(line.words, expected, strict=True):
            if not _is_a(word, dtype):
                raise self.source.error(f"{role} {quote(word)} {_fault(word, dtype)}", line)

    def _layout(self) -> str:
        coords = f"{self.rank} coordinate{'s' * (self.rank != 1)} and " if self.rank else ""
        return coords + ("no value", "a value", "a real and an imaginary part")[self.field.width]

    def _check_count(self, found: int, count: int) -> None:
        if found < count:
            raise self.source.error(f"truncated: it declares {count} entries but holds {found}")
        if found > count:
            raise self.error(f"more entries than the {count} declared", count)

    def _check_range(self, coords: Array, shape: Shape, lines: list[Line]) -> None:
        outside = (coords < 1) | (coords > np.array(shape, np.int64)[:, None])
        if not outside.any():
            return
        entry = int(outside.any(axis=0).argmax())
        axis = int(outside[:, entry].argmax())
        coord = coords[axis, entry]
        why = "coordinates start at 1" if coord < 1 else f"the shape is {shape}"
        cause = f"coordinate {coord} in column {axis + 1} is out of range: {why}"
        raise self.source.error(cause, lines[entry])


def _parse(lines: list[str], dtype: DTypeLike) -> Array:
    text = "\n".join(lines)
    if not text.isascii():
        # NumPy's integer parser takes some letters past U+00FF for digits.
        raise ValueError("numbers are written in ASCII")
    lines = BARE_EXPONENT.sub(r"\1e\2", D_EXPONENT.sub("e", text)).split("\n")
    with warnings.catch_warnings():
        # Before 2.3, NumPy truncates 2.5 to the integer 2 unless this warning is an error.
        warnings.filterwarnings("error", r"loadtxt\(\)", DeprecationWarning)
        return np.loadtxt(lines, dtype, comments=None, ndmin=1)


def _is_a(word: str, dtype: DTypeLike) -> bool:
    try:
        _parse([word], dtype)
    except ValueError:
        return False
    return True


def _fault(word: str, dtype: DTypeLike) -> str:
    """Why `word` is not a `dtype`."""
    if re.fullmatch(r"[-+]?[0-9]+", word):
        return f"does not fit in {np.dtype(dtype)}"
    if _is_a(word, np.float64):
        return "is not written as an integer"
    if "," in word:
        return "has a comma: use a decimal point, and only spaces between numbers"
    return "is not a number"
