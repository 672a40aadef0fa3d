"""The kinds of file by their extensions, and the entry points for those that are text."""

import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sparsum.errors import FileError, ShapeError
from sparsum.files import frostt, matrix_market
from sparsum.files.entries import Array, Entries, Shape
from sparsum.files.fields import Field, field_for
from sparsum.files.source import MAX_SIZE, Source
from sparsum.files.streams import CODECS, replacing

StrPath = str | os.PathLike[str]


class Kind(NamedTuple):
    comment: str
    max_rank: int
    read: Callable[[Source, Shape | None], Entries | Array]
    write: Callable[[BinaryIO, Entries | Array, Field], None]


TEXT = {
    ".mtx": Kind("%", 2, matrix_market.read, matrix_market.write),
    ".tns": Kind("#", MAX_SIZE, frostt.read, frostt.write),
}
HDF5 = (".h5", ".hdf5")
BINSPARSE = (".bsp.npz", *HDF5)
BINARY = (*BINSPARSE, ".npz")


def check_extension(path: StrPath) -> str:
    """The extension that gives the file's kind, which leaves out a text file's compression."""
    name = Path(path).name.lower()
    for extension in *TEXT, *BINARY:
        endings = ("", *CODECS) if extension in TEXT else ("",)
        if name.endswith(tuple(extension + ending for ending in endings)):
            return extension
    known = f"{', '.join(BINARY)}, or {' or '.join(TEXT)} with or without {', '.join(CODECS)}"
    raise FileError(f"{path}: unknown extension: expected {known}")


def read(path: StrPath, shape: Iterable[int] | None = None) -> Entries | Array:
    """The entries of a file, or an array for Matrix Market's array form.

    `shape` is that of a plain FROSTT file, by default its largest coordinates. A file that states
    its shape must agree with it.
    """
    path = Path(path)
    kind = _kind(path)
    return kind.read(Source(path, kind.comment), None if shape is None else _as_shape(shape))


def read_as_listed(path: StrPath) -> tuple[Entries | Array, str]:
    """As `read`, with the file's symmetry. The entries that this implies are left out."""
    path = Path(path)
    if (kind := _kind(path)) is not TEXT[".mtx"]:
        return read(path), "general"
    return matrix_market.read_as_listed(Source(path, kind.comment))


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
    if (extension := check_extension(path)) not in TEXT:
        raise FileError(f"{path}: only a {' or '.join(TEXT)} file will do here")
    return TEXT[extension]


def _as_shape(sizes: Iterable[int]) -> Shape:
    shape = tuple(map(operator.index, sizes))
    if not all(0 <= size <= MAX_SIZE for size in shape):
        raise ShapeError(f"sizes must be from 0 to 2^63 - 1, not {shape}")
    return shape
