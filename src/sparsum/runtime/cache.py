"""Object code on disk, named by a hash of the LLVM text, the processor and the toolchain.

Hashing the text itself means that no change to a level, a rule or the compiler can leave a stale
entry. The cache only ever saves time: whatever goes wrong with it, the code is compiled afresh.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from sparsum.backend import machine
from sparsum.backend.target import Target

MAX_BYTES = 256 << 20
_SUFFIX = ".kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(os.environ.get("SPARSUM_CACHE_DIR") or user_cache_path("sparsum"))


def object_code(text: str, target: Target) -> bytes:
    key = hashlib.sha256(f"{machine.TOOLCHAIN}\n{target}\n{text}".encode()).hexdigest()
    path = directory() / (key + _SUFFIX)
    with suppress(OSError):
        if (code := _read(path)) is not None:
            return code
    code = machine.object_code(text, target)
    with suppress(OSError):
        _write(path, code)
        if key.startswith("0"):  # One write in sixteen pays for listing the directory.
            _evict(path.parent)
    return code


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with path.open("rb") as file:
        # An entry is machine code, so one that another user could have written is not run.
        status = os.fstat(file.fileno())
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return None
        checksum, code = file.read(_DIGEST_BYTES), file.read()
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    import tempfile  # It is slow to import, and a warm cache does without it.

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    with open(handle, "wb") as file:
        file.write(_checksum(path, code) + code)
    os.replace(temporary, path)


def _evict(folder: Path) -> None:
    """Keeps the newest entries that fit in `MAX_BYTES`."""
    entries = {path: path.stat() for path in folder.glob("*" + _SUFFIX)}
    total = 0
    for path in sorted(entries, key=lambda path: entries[path].st_mtime, reverse=True):
        total += entries[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
