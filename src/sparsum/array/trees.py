"""Arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(tree: Any, leaves: Iterable[Any]) -> Any:
    """The same nesting around other leaves."""
    others = iter(leaves)
    return mapped(lambda _: next(others), tree)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)(mapped(function, item) for item in tree)
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(mapped(function, item) for item in tree)
    if type(tree) is dict:
        return {key: mapped(function, item) for key, item in tree.items()}
    return function(tree)
