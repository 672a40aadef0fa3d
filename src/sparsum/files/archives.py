"""Files of named arrays: NumPy's npz, and HDF5. Nothing in them is ever unpickled."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparsum.errors import FileError, OutOfMemoryError
from sparsum.files.entries import Array
from sparsum.files.streams import GZIP_LEVEL, reading
from sparsum.runtime import memory

# The name of binsparse's JSON, which is an array of text in npz and an attribute in HDF5.
DESCRIPTOR = "binsparse"

# How a heap of HDF5 starts, and the header of it or of an object: a number, and a size.
_HEAP, _HEADER = b"GCOL\1\0\0\0", struct.Struct("<H6xQ")


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file, for libraries that report its faults with exceptions of every type."""
    with reading(path) as stream:
        try:
            yield stream
        except MemoryError as error:
            raise OutOfMemoryError(f"{path}: {error}") from None
        except Exception as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise FileError(f"{path}: cannot be read as a tensor: {cause}") from error


def read_npz(stream: BinaryIO) -> Mapping[str, Array]:
    archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
    assert archive.zip is not None
    memory.ensure_room(sum(member.file_size for member in archive.zip.infolist()), "unpacking")
    return archive


def write_npz(stream: BinaryIO, arrays: Mapping[str, Any], compress: bool) -> None:
    (np.savez_compressed if compress else np.savez)(stream, **arrays)


def read_hdf5(stream: BinaryIO) -> Mapping[str, Array]:
    """The descriptor, and those arrays of the root group that binsparse could mean."""
    import h5py

    with h5py.File(_CheckedHeaps(stream), "r") as file:
        if DESCRIPTOR not in file.attrs:
            raise FileError(f"its root has no {DESCRIPTOR!r} attribute")
        arrays = {DESCRIPTOR: np.asarray(file.attrs[DESCRIPTOR])}
        for name in file:
            if name.startswith(("values", "fill_value", "indices_", "pointers_to_")):
                linked = not isinstance(file.get(name, getlink=True), h5py.HardLink)
                if linked or file[name].external or file[name].is_virtual:
                    raise FileError(f"{name} is stored outside the file, or is a link")
                memory.ensure_room(file[name].nbytes, f"the array {name}")
                arrays[name] = np.asarray(file[name])
        return arrays


class _CheckedHeaps:
    """HDF5 keeps text in heaps. It steps from object to object by their sizes, so free space of
    size zero would hold it for ever, deaf to Ctrl-C."""

    def __init__(self, stream: Any) -> None:
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell
        self._stream = stream

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), self._stream.readinto(buffer)
        if bytes(memoryview(buffer)[:8]) == _HEAP:
            self._check(start)
        return int(count)

    def _check(self, start: int) -> None:
        self.seek(start)
        end, place = start + _HEADER.unpack(self.read(_HEADER.size))[1], start + _HEADER.size
        while place + _HEADER.size <= end:
            self.seek(place)
            number, size = _HEADER.unpack(self.read(_HEADER.size))
            if not (number or size) or size > end - place:
                raise FileError(f"its heap is damaged at byte {place}")
            place += _HEADER.size + size + -size % 8 if number else size


def write_hdf5(stream: BinaryIO, arrays: Mapping[str, Array], compress: bool) -> None:
    import h5py

    filters = {"compression": "gzip", "compression_opts": GZIP_LEVEL, "shuffle": True}
    with h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            if name == DESCRIPTOR:
                file.attrs[name] = array.item()
            else:
                file.create_dataset(name, data=array, **(filters if compress else {}))
