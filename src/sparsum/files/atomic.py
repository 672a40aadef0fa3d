"""Writing a file so that a reader sees all of it or none of it."""

import gzip
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

# Columns of digits gain little from gzip's slower levels.
GZIP_LEVEL = 4


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes, gzipped if the name says so, become `path` when the block succeeds."""
    target = path.resolve()  # A symbolic link stays one.
    # `tempfile` would make the file private, whatever the umask.
    temporary = target.with_name(f".sparsum-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            if path.suffix == ".gz":
                # No name and no time, so that equal tensors give equal files.
                with gzip.GzipFile("", "wb", GZIP_LEVEL, stream, mtime=0) as packed:
                    yield cast(BinaryIO, packed)
            else:
                yield stream
        temporary.replace(target)
    except OSError as error:
        # The temporary name would mean nothing to the caller.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
