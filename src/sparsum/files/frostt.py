"""FROSTT: an entry on each line. MLIR puts two lines first: the rank and count, then the sizes."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import BinaryIO

import numpy as np

from sparsum.errors import FileError
from sparsum.files.body import Body
from sparsum.files.entries import Array, Entries, Shape
from sparsum.files.fields import COMPLEX, FIELDS, INTEGER, REAL, Field
from sparsum.files.source import Line, Source

# Two comments settle what the numbers alone leave open. The first is the one that MLIR writes.
SIZED = "extended FROSTT format"
FIELD = "field: {}"

BATCH = 1 << 14


def read(source: Source, shape: Shape | None) -> Entries:
    comments = {" ".join(line.words) for line in source.preamble()}
    field = next((f for name, f in FIELDS.items() if FIELD.format(name) in comments), None)
    head = list(islice(source.lines(), 3))
    if _has_size_lines(source, head, SIZED in comments, shape):
        return _read_sized(source, head, field, shape)
    return _read_plain(source, head, field, shape)


def _has_size_lines(source: Source, head: list[Line], marked: bool, shape: Shape | None) -> bool:
    """A first line of two numbers is either a rank and a count, or an entry of a plain vector."""
    if not head or len(head[0].words) != 2:
        return False
    if marked:
        return True
    if any(len(line.words) != 2 for line in head):
        return head[0].words[0] == str(len(head[1].words))
    if len(head) == 2 and head[0].words == ["2", "0"] and all(map(str.isdigit, head[1].words)):
        if shape is None:
            cause = "this is either an empty matrix or a vector with two entries: give its shape"
            raise source.error(cause, head[0])
        return len(shape) == 2
    return False


def _read_sized(
    source: Source, head: list[Line], field: Field | None, shape: Shape | None
) -> Entries:
    rank, count = source.sizes(head[0], 2, "the rank and the number of entries")
    if rank and len(head) < 2:
        raise source.error("truncated: there is no line of sizes")
    line = head[1] if rank else head[0]  # A scalar's line of sizes is blank.
    stated = source.sizes(line, rank, f"{rank} sizes") if rank else ()
    source.check_shape(stated, shape, line)
    first = next(source.lines(line.number), None)
    if field is None and first is not None and len(first.words) == rank + COMPLEX.width:
        field = COMPLEX
    return Entries(*_read_body(source, line.number, rank, field, count, stated), stated)


def _read_plain(
    source: Source, head: list[Line], field: Field | None, shape: Shape | None
) -> Entries:
    if shape is not None:
        return Entries(*_read_body(source, 0, len(shape), field, None, shape), shape)
    if not head:
        raise source.error("there are no entries to take a shape from: give the shape")
    rank = max(len(head[0].words) - (field or REAL).width, 1)
    coords, values = _read_body(source, 0, rank, field, None, None)
    return Entries(coords, values, tuple(int(top) + 1 for top in coords.max(axis=1)))


def _read_body(
    source: Source,
    after: int,
    rank: int,
    field: Field | None,
    count: int | None,
    shape: Shape | None,
) -> tuple[Array, Array]:
    """Values of no stated field are real, unless they are integers that float64 may round."""
    body = Body(source, after, rank, field or REAL)
    coords, values = body.read(count, shape)
    if field is None and 2**53 <= np.abs(values).max(initial=0) <= 2**64:
        with suppress(FileError):
            return replace(body, field=INTEGER).read(count, shape)
    return coords, values


def write(stream: BinaryIO, data: Entries | Array, field: Field) -> None:
    """Write MLIR's form, since only that keeps the shape."""
    coords, values, shape = data if isinstance(data, Entries) else _every_element(data)
    header = [f"# {SIZED}", f"# {FIELD.format(field.name)}", f"{len(shape)} {len(values)}"]
    stream.write("\n".join([*header, " ".join(map(str, shape)), ""]).encode())
    # %r gives the shortest digits that read back as the same float.
    line = b" ".join([b"%d"] * len(shape) + [b"%r"] * field.width) + b"\n"
    for start in range(0, len(values), BATCH):
        batch = slice(start, start + BATCH)
        parts = field.split(values[batch])
        columns = (coords[:, batch].astype(np.int64) + 1).tolist() + parts.T.tolist()
        stream.write(line * len(parts) % tuple(chain.from_iterable(zip(*columns, strict=True))))


def _every_element(array: Array) -> Entries:
    """Zeros included, since a dense tensor stores them."""
    return Entries(np.argwhere(np.ones(array.shape, bool)).T, array.ravel(), array.shape)
