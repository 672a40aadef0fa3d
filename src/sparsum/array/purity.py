"""Tells whether a function is sure to do the same again, given the same arguments.

It is if every name that it reads stands for a number, a known array function or another such
function, for as long as those names are not bound to anything else.
"""

import builtins
import dis
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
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

    @property
    def is_code(self) -> bool:
        """Whether it is a function, a module or a built-in name, and so is seldom bound again."""
        value = self.value
        return callable(value) or isinstance(value, CodeType | ModuleType) or value is _MISSING


def bindings(function: Any) -> list[Binding] | None:
    """What must stay as it is, or None if the function may depend on more than that."""
    # A module may be handed from one function to another, so all their attributes count for it.
    names: set[str] = set()
    while True:
        known, search = len(names), _Search(names)
        if not search.is_inert(function):
            return None
        if len(names) == known:
            return search.found


class _Search:
    def __init__(self, names: set[str]) -> None:
        self.names = names  # The attributes that may be asked of anything.
        self.found: list[Binding] = []
        self.seen: set[Any] = set()

    def is_inert(self, value: Any) -> bool:
        if isinstance(value, _CONSTANTS) or any(value is known for known in _BUILTINS):
            return True
        if type(value) is tuple:
            return all(map(self.is_inert, value))
        if isinstance(value, type):
            return issubclass(value, np.generic)
        if isinstance(value, ModuleType):
            return value is math or value in self.seen or self._is_inert_module(value)
        if any(value is f for pair in Tensor.functions.items() for f in pair):
            return True
        if hasattr(value, "_like"):  # It is jitted.
            return self.names.isdisjoint(vars(value)) and self.is_inert(value._like)
        return type(value) is FunctionType and (value in self.seen or self._is_pure(value))

    def _is_inert_module(self, module: ModuleType) -> bool:
        if module.__name__ not in ("numpy", "numpy.lib", "numpy.lib.stride_tricks", "sparsum"):
            return False
        self.seen.add(module)
        members = [vars(module).get(name) for name in self.names]
        # NumPy loads `random` and other submodules only when they are first asked for.
        loaded = self.names.intersection(dir(module)) <= vars(module).keys()
        return loaded and all(map(self.is_inert, members))

    def _is_pure(self, function: FunctionType) -> bool:
        self.seen.add(function)
        code = function.__code__
        steps = [step for inner in _codes(code) for step in dis.get_instructions(inner)]
        rebinds = (s.opname == "STORE_DEREF" and s.argval in code.co_freevars for s in steps)
        if any(step.opname in _EFFECTS for step in steps) or any(rebinds) or vars(function):
            return False
        # Whether two arguments are one object is no part of a call's key.
        if any(b.opname == "IS_OP" and a.opname != "LOAD_CONST" for a, b in pairwise(steps)):
            return False
        self.names.update(s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD"))
        # Notebooks reload a function by replacing its code.
        self.found.append(Binding(partial(getattr, function, "__code__"), code))
        globals_read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        readers = {partial(function.__globals__.get, n, _MISSING): n for n in globals_read}
        readers |= dict.fromkeys(_own_variables(function), "")
        for read, name in readers.items():
            try:
                self.found.append(Binding(read, value := read()))
            except ValueError:  # A variable of the enclosing function that has no value yet.
                return False
            if not self.is_inert(getattr(builtins, name, value) if value is _MISSING else value):
                return False
        return True


def _own_variables(function: FunctionType) -> Iterator[partial[Any]]:
    """Readers of its closure and its defaults."""
    for cell in function.__closure__ or ():
        yield partial(getattr, cell, "cell_contents")
    if function.__defaults__:
        yield partial(getattr, function, "__defaults__")
    for name in function.__kwdefaults__ or ():
        yield partial(lambda name: (function.__kwdefaults__ or {}).get(name, _MISSING), name)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
