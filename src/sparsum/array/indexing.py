"""Subscripts, assignment, and the functions that are subscripts by another name."""

import operator
from typing import Any

import numpy as np

from sparsum.array.manipulation import flat, flat_unless
from sparsum.array.methods import implements
from sparsum.array.numpy_like import axis_of
from sparsum.array.repeats import replayed
from sparsum.array.results import assign, compute, lazies_of, settle
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.eager import importing, scipy_arrays
from sparsum.errors import IndexingError, ShapeError
from sparsum.formats.storage import Storage
from sparsum.lazy import indexing
from sparsum.lazy.base import Lazy
from sparsum.lazy.elementwise import cast
from sparsum.scalar.dtypes import BOOL, INT64


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Tensor) or scipy_arrays.is_scipy(item)


def _is_mask(item: Any) -> bool:
    return bool((item if _is_tensor(item) else importing.dense_array(item)).dtype == BOOL)


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple([lazy_of(item) if _is_tensor(item) else item for item in key])
    return lazy_of(key) if _is_tensor(key) else key


@implements(operator.getitem)
def getitem(x: Any, key: Any) -> Result:
    if isinstance(x, Tensor) and type(x._data) is Storage:
        found = indexing.at_once(x._data, x._fill or 0, key)
        if found is not None:
            return Tensor(found, fill=x._fill)
    return _subscript(x, key)


@replayed
def _subscript(x: Any, key: Any) -> Result:
    return compute(lambda x: indexing.subscript(x, _key(key)), [x])


@implements(operator.setitem)
def setitem(x: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, list | tuple):  # A type common to its items might not hold them all.
        value = importing.dense_array(value, x.dtype)
    old, new = lazies_of([x, value])
    changed = indexing.assigned(old, _key(key), new)
    operands = [x, value][: 1 + _is_tensor(value)]
    assign(x, Tensor(changed) if x.is_traced else settle(changed, operands), "no")


@implements()
def take(x: Any, /, indices: Any, axis: int | None = None) -> Result:
    """As `numpy.take`."""
    if _is_mask(indices):  # Here it stands for zeros and ones.
        indices = compute(lambda mask: cast(mask, INT64), [indices])
    if axis is None:
        return compute(lambda x: indexing.subscript(flat(x), (_key(indices),)), [x])
    return getitem(x, (*[slice(None)] * axis_of(axis, np.ndim(x)), indices))


@implements()
def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Result:
    """As `numpy.take_along_axis`."""

    def build(x: Lazy) -> Lazy:
        x, own = flat_unless(x, axis)
        if np.ndim(indices) != x.ndim:
            raise ShapeError(f"the indices must have {x.ndim} dimensions, as the tensor does")
        if _is_mask(indices):
            raise IndexingError("the indices must be integers, not a mask")
        sizes = [1 if a == own else size for a, size in enumerate(x.shape)]
        key: list[Any] = [*np.ix_(*map(np.arange, sizes))]
        key[own] = indices
        return indexing.subscript(x, _key(tuple(key)))

    return compute(build, [x])
