"""Finds the element type that a `dtype=` argument means."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sparsum.elements import floats, integers
from sparsum.elements.element import Element, ElementType
from sparsum.errors import UnsupportedTypeError
from sparsum.scalar.dtypes import native_type

ElementLike: TypeAlias = DTypeLike | ElementType

_NAMED = {
    repr(element): element
    for module in (floats, integers)
    for element in vars(module).values()
    if isinstance(element, ElementType)
}
_PLAIN = {np.dtype(code): native_type(code) for code in "?bhilBHILfdFD"}


def as_element(spec: ElementLike) -> Element:
    if isinstance(spec, np.dtype) and spec in _PLAIN:
        return _PLAIN[spec]
    if isinstance(spec, ElementType):
        return spec
    if isinstance(spec, type) and issubclass(spec, ElementType):
        raise UnsupportedTypeError(f"a dtype is an instance of an element type: {spec.__name__}()")
    if isinstance(spec, str) and spec in _NAMED:
        return _NAMED[spec]
    try:
        dtype = np.dtype(spec)
    except TypeError:
        return native_type(spec)
    # `name` is slow, and only a two-byte float or one of ml_dtypes' can be in the table.
    unusual = dtype.char == "e" or dtype.isbuiltin == 2
    return _NAMED[dtype.name] if unusual and dtype.name in _NAMED else native_type(dtype)
