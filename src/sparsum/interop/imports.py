"""Runs code when the program imports a library, so that Sparsum need not import it first."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[Any], None]

_hooks: dict[str, Hook] = {}


def when_imported(name: str) -> Callable[[Hook], Hook]:
    """Calls the function once with the module of this name: now, or as soon as it is imported."""

    def register(hook: Hook) -> Hook:
        if module := sys.modules.get(name):
            hook(module)
        else:
            _hooks[name] = hook
        return hook

    return register


class _Finder:
    """Leaves the search to the other finders, and adds a step to the loading."""

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        specs = (finder.find_spec(name, *where) for finder in sys.meta_path if finder is not self)
        if (spec := next(filter(None, specs), None)) and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if hook := _hooks.pop(module.__name__, None):
                    hook(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
