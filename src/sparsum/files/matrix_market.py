"""Matrix Market: a banner, a size line, then coordinate entries or the elements by columns."""

import sys
from collections.abc import Collection
from types import SimpleNamespace
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from sparsum.files.body import Body
from sparsum.files.entries import Array, Entries, Shape
from sparsum.files.fields import FIELDS, PATTERN, REAL, Field
from sparsum.files.source import Line, Source, quote
from sparsum.files.symmetry import SYMMETRIES, mirror_entries, mirror_triangle, triangle_size

BANNER = "%%MatrixMarket matrix coordinate real general"
FIELD_NAMES = FIELDS | {"double": REAL}


class Banner(NamedTuple):
    form: str
    field: Field
    symmetry: str


def read(source: Source, shape: Shape | None, mirror: bool = True) -> Entries | Array:
    form, field, symmetry = _banner(source)
    line = next(source.lines(), None)
    if line is None:
        raise source.error("truncated: there is no size line")
    if form == "array":
        sizes = source.sizes(line, 2, "the numbers of rows and columns")
    else:
        sizes = source.sizes(line, 3, "the numbers of rows, columns and entries")
    stated = sizes[:2]
    source.check_shape(stated, shape, line)
    if symmetry != "general" and stated[0] != stated[1]:
        raise source.error(f"a {symmetry} matrix must be square, not {stated}", line)
    if form == "array":
        return _read_array(Body(source, line.number, 0, field), stated, symmetry)
    body = Body(source, line.number, 2, field)
    entries = Entries(*body.read(sizes[2], stated), stated)
    return (
        mirror_entries(entries, symmetry, body.error)
        if mirror and symmetry != "general"
        else entries
    )


def read_as_listed(source: Source) -> tuple[Entries | Array, str]:
    return read(source, None, mirror=False), _banner(source).symmetry


def _read_array(body: Body, shape: Shape, symmetry: str) -> Array:
    rows, cols = shape
    count = rows * cols if symmetry == "general" else triangle_size(rows, symmetry)
    _, values = body.read(count, None)
    if max(shape) * values.itemsize > sys.maxsize:  # NumPy's limit, even with no elements
        raise body.source.error(f"shape {shape} is too large for a dense array")
    if symmetry == "general":
        return np.ascontiguousarray(values.reshape(shape, order="F"))
    return mirror_triangle(values, rows, symmetry, body.error)


def _banner(source: Source) -> Banner:
    line = next(filter(_is_banner, source.preamble()), None)
    if line is None:
        raise source.error(f"no banner: expected UTF-8 text that starts like {BANNER!r}")
    if len(line.words) != 5:
        raise source.error(f"the banner must have five words, like {BANNER!r}", line)

    def choice(position: int, what: str, known: Collection[str]) -> str:
        word = line.words[position].lower()
        if word not in known:
            raise source.error(f"unknown {what} {quote(word)}: expected {', '.join(known)}", line)
        return word

    choice(1, "object", ["matrix"])
    form = choice(2, "form", ["coordinate", "array"])
    field = FIELD_NAMES[choice(3, "field", FIELD_NAMES)]
    if form == "array" and field is PATTERN:
        raise source.error("a pattern needs the coordinate form, not the array form", line)
    return Banner(form, field, choice(4, "symmetry", SYMMETRIES))


def _is_banner(line: Line) -> bool:
    return bool(line.words) and line.words[0].lower() == "matrixmarket"


def write(stream: BinaryIO, data: Entries | Array, field: Field) -> None:
    """Write data of rank 2 or less, with axes of size 1 appended to make it a matrix."""
    # Importing SciPy takes longer than reading most files, so only writers pay for it.
    from scipy.io import mmwrite
    from scipy.sparse import coo_array

    rows, cols = (*data.shape, 1, 1)[:2]
    matrix: coo_array | Array
    if isinstance(data, Entries):
        row, col = np.pad(data.coords, ((0, 2 - len(data.shape)), (0, 0)))
        values = data.values.astype(field.dtype, copy=False)
        matrix = coo_array((values, (row, col)), shape=(rows, cols))
        form, sizes = "coordinate", f"{rows} {cols} 0"
    else:
        matrix = data.astype(field.dtype, copy=False).reshape(rows, cols)
        form, sizes = "array", f"{rows} {cols}"
    if matrix.size:
        # Given a stream that can seek, SciPy does, which fails while bz2 or xz is being written.
        mmwrite(cast(BinaryIO, SimpleNamespace(write=stream.write)), matrix, symmetry="general")
    else:  # SciPy would call every empty sparse matrix real.
        stream.write(f"%%MatrixMarket matrix {form} {field.name} general\n{sizes}\n".encode())
