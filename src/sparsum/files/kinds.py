"""The entry points, which choose a kind of file by its extension."""

import gzip
import operator
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sparsum.errors import FileError, ShapeError
from sparsum.files import frostt, matrix_market
from sparsum.files.streams import replacing
from sparsum.files.entries import Array, Entries, Shape
from sparsum.files.fields import Field, field_for
from sparsum.files.source import MAX_SIZE, Source

StrPath = str | os.PathLike[str]


class Kind(NamedTuple):
    comment: str
    max_rank: int
    read: Callable[[Source, Shape | None], Entries | Array]
    write: Callable[[BinaryIO, Entries | Array, Field], None]


KINDS = {
    ".mtx": Kind("%", 2, matrix_market.read, matrix_market.write),
    ".tns": Kind("#", MAX_SIZE, frostt.read, frostt.write),
}


def check_extension(path: StrPath) -> None:
    """Raise the `FileError` that `read` and `write` would for an unknown extension."""
    _kind(Path(path))


def read(path: StrPath, shape: Iterable[int] | None = None) -> Entries | Array:
    """The entries of a file, or an array for Matrix Market's array form.

    `shape` is that of a plain FROSTT file, by default its largest coordinates. A file that states
    its shape must agree with it.
    """
    path = Path(path)
    kind = _kind(path)
    with _unzipping(path):
        return kind.read(Source(path, kind.comment), None if shape is None else _as_shape(shape))


def read_as_listed(path: StrPath) -> tuple[Entries | Array, str]:
    """As `read`, with the file's symmetry. The entries that this implies are left out."""
    path = Path(path)
    if (kind := _kind(path)) is not KINDS[".mtx"]:
        return read(path), "general"
    with _unzipping(path):
        return matrix_market.read_as_listed(Source(path, kind.comment))


@contextmanager
def _unzipping(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileError(f"{path}: truncated or corrupt gzip data ({error})") from error


def write(path: StrPath, data: Entries | Array) -> None:
    """Write every value exactly. If that fails, what was at `path` is left as it was."""
    path = Path(path)
    kind = _kind(path)
    rank = len(data.shape)
    if rank > kind.max_rank:
        raise FileError(f"{path}: this kind of file cannot hold rank {rank}; a .tns file can")
    dtype = (data.values if isinstance(data, Entries) else data).dtype
    field = field_for(dtype)
    if field is None:
        raise FileError(f"{path}: cannot hold {dtype} values; cast them to float64 or complex128")
    with replacing(path) as stream:
        kind.write(stream, data, field)


def _kind(path: Path) -> Kind:
    extension = Path(path.name.removesuffix(".gz")).suffix.lower()
    if extension not in KINDS:
        known = ", ".join(f"{name}, {name}.gz" for name in KINDS)
        raise FileError(f"{path}: unknown extension: expected one of {known}")
    return KINDS[extension]


def _as_shape(sizes: Iterable[int]) -> Shape:
    shape = tuple(map(operator.index, sizes))
    if not all(0 <= size <= MAX_SIZE for size in shape):
        raise ShapeError(f"sizes must be from 0 to 2^63 - 1, not {shape}")
    return shape
