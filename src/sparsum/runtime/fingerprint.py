"""Names a job, and the compiler that lowers it, in a way that holds in every process."""

import hashlib
import sys
import time
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path

import numpy as np

from sparsum.backend.target import host
from sparsum.elements.element import ElementType
from sparsum.formats import types
from sparsum.formats.format import Format
from sparsum.formats.level import Level

# All the source that has a say in a kernel's text.
_PACKAGES = (
    *("scalar", "loops", "elements", "formats", "graph"),
    *("schedule", "lower", "vectorize", "backend", "runtime"),
)
_IMPORTED = time.time()


class _Foreign(Exception):
    """Part of a job is code from elsewhere, such as a user's level, which may have been edited."""


def fingerprint(job: object) -> str | None:
    """None if the job is not made of the compiler's own parts alone."""
    try:
        return f"{_compiler()}\n{types.NARROW_LIMIT} {types.STAGE_LIMIT}\n{_spelled(job)}"
    except _Foreign:
        return None


@cache
def _compiler() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    if not (paths := sorted(path for name in _PACKAGES for path in (root / name).rglob("*.py"))):
        raise _Foreign
    for path in (root / "stages.py", *paths):
        digest.update(path.read_bytes())
        if path.stat().st_ctime > _IMPORTED:  # After an upgrade, this process runs other code.
            raise _Foreign
    return f"{digest.hexdigest()}\n{sys.version}\n{np.__version__}\n{host()}"


def _spelled(value: object) -> str:
    match value:
        case None | bool() | int() | float() | str() | bytes() | Enum() | np.dtype():
            return repr(value)
        case tuple():
            return f"{type(value).__name__}({','.join(map(_spelled, value))})"
        case frozenset():
            return f"{{{','.join(sorted(map(_spelled, value)))}}}"
        case Format():
            return _spelled(value.key)
        case Level() | ElementType():
            return _own_class(value) + _spelled(tuple(sorted(vars(value).items())))
        case _ if is_dataclass(value):
            given = (getattr(value, f.name) for f in fields(value) if f.init and f.compare)
            return _own_class(value) + _spelled(tuple(given))
    raise _Foreign


def _own_class(value: object) -> str:
    module = type(value).__module__
    if not module.startswith(tuple(f"sparsum.{name}." for name in _PACKAGES)):
        raise _Foreign
    return f"{module}.{type(value).__qualname__}"
