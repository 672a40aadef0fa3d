"""Tells whether a function is sure to do the same again, given the same arguments.

It is if every name that it reads stands for a number, a known array function or another such
function, for as long as those names are not bound to anything else.
"""

import builtins
import dis
import math
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from sparsum.array.tensor import Tensor

_BUILTINS = (abs, bool, complex, enumerate, float, int, len, list, max, min, range, sum, tuple, zip)
_CONSTANTS = (type(None), bool, int, float, complex, str, np.number, np.bool_, np.dtype, np.ufunc)
_EFFECTS = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME")
_MISSING = object()


class Binding(NamedTuple):
    """A name that the function reads, which must still give `value`."""

    read: Callable[[], Any]
    value: Any


def bindings(function: Any) -> list[Binding] | None:
    """What must stay as it is, or None if the function may depend on more than that."""
    found: list[Binding] = []
    return found if _is_inert(function, (), found, set()) else None


def _is_inert(value: Any, names: tuple[str, ...], found: list[Binding], seen: set[Any]) -> bool:
    """`names` are the attributes that may be asked of it."""
    if isinstance(value, _CONSTANTS) or any(value is known for known in _BUILTINS):
        return True
    if type(value) is tuple:
        return all(_is_inert(item, names, found, seen) for item in value)
    if isinstance(value, type):
        return issubclass(value, np.generic)
    if isinstance(value, ModuleType):
        return _is_inert_module(value, names, found, seen)
    if any(value is f for pair in Tensor.functions.items() for f in pair):
        return True
    if hasattr(value, "_like"):  # It is jitted.
        return _is_inert(value._like, names, found, seen)
    return type(value) is FunctionType and (value in seen or _is_pure(value, found, seen))


def _is_inert_module(
    module: ModuleType, names: tuple[str, ...], found: list[Binding], seen: set[Any]
) -> bool:
    if module is math or (module, names) in seen:
        return True
    if module.__name__ not in ("numpy", "numpy.lib", "numpy.lib.stride_tricks", "sparsum"):
        return False
    seen.add((module, names))
    members = (vars(module).get(name) for name in names)
    # NumPy loads `random` and other submodules only when they are first asked for.
    loaded = all(name in vars(module) or name not in dir(module) for name in names)
    return loaded and all(_is_inert(member, names, found, seen) for member in members)


def _is_pure(function: FunctionType, found: list[Binding], seen: set[Any]) -> bool:
    seen.add(function)
    code = function.__code__
    steps = [step for inner in _codes(code) for step in dis.get_instructions(inner)]
    rebinds = (s.opname == "STORE_DEREF" and s.argval in code.co_freevars for s in steps)
    if any(step.opname in _EFFECTS for step in steps) or any(rebinds) or vars(function):
        return False
    globals_read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    names = tuple({s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD")})
    readers = {partial(function.__globals__.get, n, _MISSING): n for n in globals_read}
    readers |= {partial(getattr, cell, "cell_contents"): "" for cell in function.__closure__ or ()}
    values = [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
    for read, name in readers.items():
        try:
            found.append(Binding(read, value := read()))
        except ValueError:  # A variable of the enclosing function that has no value yet.
            return False
        values.append(getattr(builtins, name, value) if value is _MISSING else value)
    return all(_is_inert(value, names, found, seen) for value in values)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
