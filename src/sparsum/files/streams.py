"""Opens files to read, with progress on a terminal, and to write, all at once or not at all."""

import bz2
import gzip
import io
import lzma
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from sparsum.errors import FileError

# Columns of digits gain little from gzip's slower levels.
GZIP_LEVEL = 4
# The seconds of reading after which progress is shown, and the bytes that never take so long.
PATIENCE, SMALL = 0.5, 1 << 20

CODECS: dict[str, Callable[[BinaryIO, Any], Any]] = {
    # No name and no time, so that equal tensors give equal files.
    ".gz": lambda stream, mode: gzip.GzipFile("", mode, GZIP_LEVEL, stream, mtime=0),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, decompressed if its name says so."""
    with _watched(path) as stream:
        if (codec := CODECS.get(path.suffix.lower())) is None:
            yield stream
            return
        try:
            with codec(stream, "rb") as unpacked:
                yield unpacked
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # The system's, rather than the decoder's
                raise
            raise FileError(f"{path}: truncated or corrupt {path.suffix} data ({error})") from error


@contextmanager
def _watched(path: Path) -> Iterator[BinaryIO]:
    if (size := path.stat().st_size) < SMALL or not (sys.stderr and sys.stderr.isatty()):
        with path.open("rb") as stream:
            yield stream
        return
    from tqdm import tqdm

    bar = tqdm(desc=path.name, total=size, unit="B", unit_scale=True, delay=PATIENCE, leave=False)

    class Counted(io.FileIO):
        def readinto(self, buffer: Any) -> int:
            bar.update(count := super().readinto(buffer) or 0)
            return count

    with bar, io.BufferedReader(Counted(path)) as counted:
        yield counted


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes, compressed if the name says so, become `path` if the block succeeds."""
    codec = CODECS.get(path.suffix.lower())
    try:
        # A device or a pipe has nothing to lose, and must stay what it is.
        is_special = path.exists() and not path.is_file()
        with path.open("wb") if is_special else _renamed(path.resolve()) as stream:
            with codec(stream, "wb") if codec else nullcontext(stream) as packed:
                yield packed
    except OSError as error:
        # The temporary name would mean nothing to the caller.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def replace(path: str | Path, content: bytes) -> None:
    with replacing(Path(path)) as stream:
        stream.write(content)


@contextmanager
def _renamed(target: Path) -> Iterator[BinaryIO]:
    # `tempfile` would make the file private, whatever the umask.
    temporary = target.with_name(f".sparsum-{secrets.token_hex(8)}")
    try:
        with temporary.open("x+b") as stream:
            with suppress(FileNotFoundError):
                target.open("r+b").close()  # Renaming would not respect a read-only file.
                shutil.copymode(target, temporary)
            yield stream
            # Or else a power cut could keep the new name and lose the bytes.
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()
