"""Users' element types and levels, by the names that MLIR text gives them."""

import re
import runpy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparsum.elements.element import ElementType
from sparsum.errors import ArgumentError

_REGISTERED: dict[str, ElementType] = {}
# Classes are only weakly held by their bases, so a plugin's globals must be kept.
_LOADED: list[dict[str, Any]] = []


def load(path: str | Path) -> None:
    """Runs a Python file for the classes that it defines and the types that it registers."""
    source = Path(path).resolve(strict=True)
    try:
        _LOADED.append(runpy.run_path(str(source), run_name=source.stem))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(source)]
        where = f"{path}:{lines[-1]}" if lines else path
        raise ArgumentError(f"{where}: the plugin raised {type(error).__name__}: {error}") from None


def register(name: str, element: ElementType) -> None:
    """Makes `!name` stand for `element`. As in MLIR, the name has the form `dialect.type`."""
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", name, re.ASCII):
        raise ArgumentError(f"a type's name looks like 'my.fixed', not like {name!r}")
    if not isinstance(element, ElementType):
        raise ArgumentError(f"only an instance of an ElementType can be a type, not {element!r}")
    _REGISTERED[name] = element


def registered(name: str) -> ElementType | None:
    return _REGISTERED.get(name)


def element_class(name: str) -> type[ElementType] | None:
    """The latest subclass that `ss.` and its own name in lower case spell."""
    named = {f"ss.{cls.__name__.lower()}": cls for cls in _descendants(ElementType)}
    return named.get(name)


def _descendants(cls: Any) -> Iterator[type[ElementType]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)
