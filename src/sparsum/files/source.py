"""A text file as numbered lines of words, and errors that point into it."""

import codecs
import io
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from sparsum.errors import FileError
from sparsum.files.entries import Shape
from sparsum.files.streams import reading

MAX_SIZE = 2**63 - 1
BLOCK = 1 << 21

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")


class Line(NamedTuple):
    number: int
    words: list[str]


def quote(text: str) -> str:
    """Text for a message, shortened because a binary file may be one enormous word."""
    return reprlib.repr(text)


@dataclass(frozen=True)
class Source:
    """Each traversal opens the file anew, so its text is never in memory all at once."""

    path: Path
    comment: str

    def preamble(self) -> list[Line]:
        """The comments that come before anything else, without their markers."""
        comments = takewhile(lambda line: line.words[0].startswith(self.comment), self._split())
        return [Line(n, " ".join(words).lstrip(self.comment).split()) for n, words in comments]

    def lines(self, after: int = 0) -> Iterator[Line]:
        """The lines past line number `after` that hold something other than a comment."""
        for number, words in self._split(after):
            # A marker inside a word starts no comment, or "1.#INF" would be read as 1.
            if data := list(takewhile(lambda word: word[0] != self.comment, words)):
                yield Line(number, data)

    def blocks(self, after: int) -> Iterator[bytes]:
        """The text past line number `after`, in pieces that each end with a line break."""
        with reading(self.path) as stream:
            block = stream.read(BLOCK).removeprefix(codecs.BOM_UTF8)
            while block:
                block += stream.readline()
                block += b"" if block.endswith(b"\n") else b"\n"
                ends = [line.end() for line in islice(_LINE.finditer(block), after)]
                after -= len(ends)
                if rest := block[max(ends, default=0) :]:
                    yield rest
                block = stream.read(BLOCK)

    def sizes(self, line: Line, count: int, meaning: str) -> Shape:
        """The `count` sizes that `line` must consist of."""
        if len(line.words) != count:
            raise self.error(f"expected {meaning}, found {quote(' '.join(line.words))}", line)
        for word in line.words:
            if not re.fullmatch(r"\+?[0-9]{1,64}", word) or int(word) > MAX_SIZE:
                raise self.error(f"size {quote(word)} is not an integer from 0 to 2^63 - 1", line)
        return tuple(map(int, line.words))

    def check_shape(self, stated: Shape, requested: Shape | None, line: Line) -> None:
        if requested is not None and requested != stated:
            raise self.error(f"the file's shape is {stated}, not the requested {requested}", line)

    def error(self, cause: str, line: Line | None = None) -> FileError:
        place = f"{self.path}, line {line.number}" if line else self.path
        return FileError(f"{place}: {cause}")

    def _split(self, after: int = 0) -> Iterator[Line]:
        with reading(self.path) as raw, io.TextIOWrapper(raw, "utf-8-sig", "replace") as stream:
            for number, text in islice(enumerate(stream, 1), after, None):
                if words := text.split():
                    yield Line(number, words)
