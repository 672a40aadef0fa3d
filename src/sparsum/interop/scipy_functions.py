"""SciPy's own functions, made to take and give tensors."""

from collections.abc import Callable, Container
from functools import cache, wraps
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
        if not isinstance(found, type):
            return _converting(found, name in iterative) if callable(found) else found
        is_array = name.endswith(("array", "_matrix"))
        return _StandIn(name, (), {"original": found}) if is_array else found

    return attribute


class _StandIn(type):
    """One of SciPy's classes, to be called or to be asked of by `isinstance`."""

    original: type

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return _converting(cls.original, False)(*args, **options)

    def __instancecheck__(cls, x: Any) -> bool:
        if not isinstance(x, Tensor):
            return isinstance(x, cls.original)
        own = f"{(x.format.name or '')[:3]}_array"
        return not x.format.is_dense and cls.__name__ in ("sparray", own)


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
    """An old `spmatrix` stays one, or its `*` would silently change its meaning."""
    if type(value) is tuple:
        return tuple(map(_imported, value))
    scipy = import_module("scipy.sparse")
    if isinstance(value, scipy.sparray) and value.format not in _BUILDERS:
        return asarray(value)
    return _deferring(value.format)(value) if isinstance(value, scipy.spmatrix) else value


@cache
def _deferring(format: str) -> Any:
    """SciPy's matrix class, but for `diags(d) @ A`, where it would not give the tensor its turn."""
    kind: Any = getattr(import_module("scipy.sparse"), f"{format}_matrix")

    class Matrix(kind):  # type: ignore[misc]
        def __matmul__(self, other: Any) -> Any:
            defers = isinstance(other, Tensor) and not other.format.is_dense
            return NotImplemented if defers else super().__matmul__(other)

        def __reduce__(self) -> Any:
            return kind, (kind(self),)

    return Matrix
