"""SciPy's own functions, made to take and give tensors."""

from collections.abc import Callable, Container
from functools import wraps
from importlib import import_module
from typing import Any

from sparsum.array.functions import asarray
from sparsum.array.tensor import Tensor

# These stay SciPy's, since they are made to be filled an element at a time.
_BUILDERS = ("lil", "dok")


def attributes_of(module: str, iterative: Container[str] = ()) -> Callable[[str], Any]:
    """The `__getattr__` of a module that stands in for one of SciPy's. An `iterative` function
    only multiplies by its first argument, which therefore stays a tensor."""

    def attribute(name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        found = getattr(import_module(module), name)
        is_function = callable(found) and not isinstance(found, type)
        converts = is_function or name.endswith(("_array", "_matrix"))
        return _converting(found, name in iterative) if converts else found

    return attribute


def _converting(function: Callable[..., Any], is_iterative: bool) -> Callable[..., Any]:
    @wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        kept = int(is_iterative and options.get("sigma") is None)  # A shift needs a factorization.
        given = {name: _exported(value) for name, value in options.items()}
        return _imported(function(*args[:kept], *_exported(args[kept:]), **given))

    return call


def _exported(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_exported, value))
    if not isinstance(value, Tensor):
        return value
    return value.to_numpy()[()] if value.format.is_dense else value.to_scipy()


def _imported(value: Any) -> Any:
    """An old `spmatrix` is left alone, or its `*` would silently change its meaning."""
    if type(value) is tuple:
        return tuple(map(_imported, value))
    is_array = isinstance(value, import_module("scipy.sparse").sparray)
    return asarray(value) if is_array and value.format not in _BUILDERS else value
