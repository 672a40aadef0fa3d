"""Whole tensors to and from every kind of file."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from sparsum.eager import conversions, importing, operations, scipy_arrays
from sparsum.eager.operands import Content, element_of, is_sparse
from sparsum.eager.values import stored_once
from sparsum.elements.element import compute_type
from sparsum.errors import ArgumentError, FileError
from sparsum.files import archives, kinds
from sparsum.files.entries import Entries, Shape, Stored
from sparsum.files.streams import replacing
from sparsum.formats.format import Format, as_format


def load(path: Path, shape: Shape | None, format: Format | None) -> Stored:
    """The file's tensor, in `format` if that saves a conversion."""
    if (extension := kinds.check_extension(path)) in kinds.TEXT:
        content = _from_text(path, shape, format)
        return Stored(content, conversions.format_of(content), None)
    with archives.opened(path) as stream:
        found = _from_archive(stream, extension)
    if shape is not None and shape != (stated := found.content.shape):
        raise FileError(f"{path}: the file's shape is {stated}, not the requested {shape}")
    return found


def _from_text(path: Path, shape: Shape | None, format: Format | None) -> Content:
    if not isinstance(found := kinds.read(path, shape), Entries):
        return found
    coords, values, shape = found
    shape = importing.checked_shape(shape)
    format = format or operations.default_format(shape, len(values))
    return importing.from_entries(list(coords), values, shape, format, values.dtype)


def _from_archive(stream: BinaryIO, extension: str) -> Stored:
    """An npz file is known by its content, since other programs name both kinds alike."""
    arrays = (archives.read_hdf5 if extension in kinds.HDF5 else archives.read_npz)(stream)
    if archives.DESCRIPTOR in arrays:
        from sparsum.files import binsparse

        return binsparse.decode(arrays)
    if "format" not in arrays:
        raise FileError(f"it is neither SciPy's nor binsparse, but holds {', '.join(arrays)}")
    from scipy.sparse import load_npz

    stream.seek(0)
    content = stored_once(scipy_arrays.from_scipy(load_npz(stream), None, None, copy=False))
    return Stored(content, conversions.format_of(content), None)


def save(path: Path, tensor: Stored, compress: bool) -> None:
    if (extension := kinds.check_extension(path)) in kinds.BINSPARSE:
        from sparsum.files import binsparse

        write = archives.write_hdf5 if extension in kinds.HDF5 else archives.write_npz
        with replacing(path) as stream:
            write(stream, binsparse.encode(*tensor), compress)
    elif tensor.fill is not None:
        raise _too_plain(path, f"a fill of {tensor.fill}")
    elif extension in kinds.TEXT:
        _to_text(path, tensor.content, compress)
    else:
        _to_scipy(path, tensor.content, compress)


def _to_text(path: Path, content: Content, compress: bool) -> None:
    if compress and path.suffix.lower() in kinds.TEXT:
        raise ArgumentError(f"text is compressed by its name: save it as {path.name}.gz")
    if is_sparse(content):
        coordinates, values = conversions.entries_of(content)
        kinds.write(path, Entries(np.stack(coordinates), values, content.shape))
    else:
        kinds.write(path, conversions.dense(content, compute_type(element_of(content))))


def _to_scipy(path: Path, content: Content, compress: bool) -> None:
    from scipy.sparse import save_npz

    if not content.ndim:
        raise _too_plain(path, "a tensor without dimensions")
    if not is_sparse(content):  # Leaving zeros out would lose their signs.
        format = as_format("csr" if content.ndim == 2 else "coo")
        content = conversions.with_every_entry(content, format)
    with replacing(path) as stream:
        save_npz(stream, scipy_arrays.to_scipy(content, copy=False), compress)


def _too_plain(path: Path, what: str) -> FileError:
    return FileError(f"{path}: this kind of file cannot hold {what}; binsparse (.bsp.npz, .h5) can")
