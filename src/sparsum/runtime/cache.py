"""Bytes on disk, named by a hash of everything that decides them.

Object code is named by the LLVM text, the processor and the toolchain, so no change to a level, a
rule or the compiler can leave a stale entry. The cache only ever saves time: whatever goes wrong
with it, the entry is made afresh.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from sparsum.backend import machine
from sparsum.backend.target import Target

MAX_BYTES = 256 << 20
# Each folder keeps to its share, so a write lists only a few neighbours.
_FOLDERS = 64
_SUFFIX = ".kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """Raises `OSError` if it lies in the home folder, and this user has none."""
    try:
        return Path(os.environ.get("SPARSUM_CACHE_DIR") or user_cache_path("sparsum")).expanduser()
    except RuntimeError as error:
        raise OSError(error) from None


def object_code(text: str, target: Target, optimized: bool = True) -> bytes:
    key = _code_key(text, target, optimized)
    return remembered(key, lambda: machine.object_code(text, target, optimized))


def stored_optimized(text: str, target: Target) -> bytes | None:
    return load(_code_key(text, target, optimized=True))


def _code_key(text: str, target: Target, optimized: bool) -> str:
    return f"{machine.TOOLCHAIN}\n{target}\n{optimized}\n{text}"


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    if (content := load(key)) is None:
        store(key, content := make())
    return content


def load(key: str) -> bytes | None:
    """What this user stored under the key, if it is still there and whole."""
    with suppress(OSError), (path := _path(key)).open("rb") as file:
        # An entry is machine code, so one that another user could have written is not run.
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            return None
        checksum, content = file.read(_DIGEST_BYTES), file.read()
        if checksum == _checksum(path, content):
            with suppress(OSError):
                os.utime(path)  # Eviction goes by the last use.
            return content
    return None


def store(key: str, content: bytes) -> None:
    """Other processes see all of the entry or none of it."""
    import tempfile  # It is slow to import, and a warm cache does without it.

    with suppress(OSError):
        path = _path(key)
        entry = _checksum(path, content) + content
        for folder in (directory(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _evict(path.parent, MAX_BYTES // _FOLDERS - len(entry))
        handle, temporary = tempfile.mkstemp(_SUFFIX, path.stem, path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(entry)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _path(key: str) -> Path:
    digest = hashlib.sha256(key.encode()).digest()
    return directory() / f"{digest[0] % _FOLDERS:02}" / (digest.hex() + _SUFFIX)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _evict(folder: Path, room: int) -> None:
    """Keeps the entries last used that fit in `room` bytes, and any file that is not an entry."""
    entries = []
    for path in folder.glob("[0-9a-f]" * 2 * _DIGEST_BYTES + "*" + _SUFFIX):
        with suppress(FileNotFoundError):  # Another process is at work too.
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (room := room - status.st_size) < 0:
            path.unlink(missing_ok=True)
