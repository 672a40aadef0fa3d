"""Turns an expression into what the caller gets: a tensor, an array, or a write to `out`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from sparsum.array.tensor import Result, Tensor, expression_of, lazy_of, view_of
from sparsum.eager import values
from sparsum.eager.importing import MAX_RANK
from sparsum.eager.operands import is_on_gpu, is_sparse
from sparsum.eager.operations import DENSE
from sparsum.errors import (
    ArgumentError,
    ShapeError,
    TracingError,
    UnsupportedTypeError,
)
from sparsum.formats.format import Format
from sparsum.lazy import elementwise, implicit, structure, tape
from sparsum.lazy.base import Constant, Lazy, Leaf
from sparsum.lazy.stored import Stored
from sparsum.lazy.views import View
from sparsum.scalar.dtypes import Array


def compute(
    build: Callable[..., Lazy],
    operands: Sequence[Any],
    out: Any = None,
    format: Format | None = None,
) -> Result:
    """The result of an expression: now, or inside `jit`, when it is needed."""
    return settle(build(*lazies_of(operands)), operands, out, format)


def settle(
    lazy: Lazy, operands: Sequence[Any], out: Any = None, format: Format | None = None
) -> Result:
    if lazy.ndim > MAX_RANK:
        raise ShapeError(f"a tensor has at most {MAX_RANK} dimensions, not {lazy.ndim}")
    lazy.stand_alone()
    if any(isinstance(operand, Tensor) and operand.is_traced for operand in operands):
        lazy = lazy.shallow()
        if out is not None:
            return assign(out, Tensor(lazy), "same_kind")
        is_view = len(operands) == 1 and (
            isinstance(lazy, View | structure.Strided | Leaf) or lazy is operands[0]._data
        )
        return view_of(operands[0], lazy) if is_view else Tensor(lazy)
    return deliver(tensor_of(lazy, operands, format), operands, out)


def tensor_of(lazy: Lazy, operands: Sequence[Any], format: Format | None = None) -> Tensor:
    """The expression computed, and sharing no memory with an array among the operands."""
    if format is None and (unevaluated := implicit.kept(lazy)):
        return Tensor(unevaluated)
    # A sum knows which elements have no terms. Any other dense result has its zeros dropped.
    has_pattern = lazy.is_sparse or any(isinstance(f, Stored) for f in elementwise.factors_of(lazy))
    if format is not None and not format.is_dense and not has_pattern:
        lazy = structure.reformatted(lazy, format)
    content = lazy.evaluated().content if format is None else lazy.compute_as(format)
    if isinstance(content, np.ndarray) and _is_shared(content, operands):
        content = tape.call(partial(values.cast, dtype=lazy.dtype, copy=True), content)
    tensor = Tensor(content, DENSE, lazy.fill)
    return tensor if format is None else tensor.asformat(format)


def _is_shared(array: Array, operands: Sequence[Any]) -> bool:
    """Beside an array the result is one too, and writing to it must not change a tensor either."""
    if not any(isinstance(o, np.ndarray) for o in operands):
        return False
    given = (o._data if isinstance(o, Tensor) else o for o in operands)
    held = chain.from_iterable(o.held if isinstance(o, implicit.Implicit) else [o] for o in given)
    return any(isinstance(o, np.ndarray) and np.may_share_memory(o, array) for o in held)


def lazies_of(operands: Sequence[Any], elementwise: bool = False) -> list[Lazy]:
    """Beside a traced tensor, an array is read only later, by when it may have been changed."""
    if any(isinstance(o, Tensor) and o.is_traced for o in operands):
        mutable = (isinstance(o, np.ndarray) and o.flags.writeable for o in operands)
        operands = [o.copy("K") if copy else o for o, copy in zip(operands, mutable, strict=True)]
        if elementwise and _needs_no_values(lazies := list(map(expression_of, operands))):
            return lazies
    return list(map(lazy_of, operands))


def _needs_no_values(lazies: Sequence[Lazy]) -> bool:
    """Beside arrays, a traced scalar can wait. Beside a fill, its value decides the pattern, and
    between Python's numbers the arithmetic is Python's."""
    has_fill = any(x.ndim and (x.has_sparse or isinstance(x, Constant)) for x in lazies)
    return not has_fill and not all(getattr(x, "weak", None) for x in lazies)


def deliver(result: Tensor, operands: Sequence[Any], out: Any = None) -> Result:
    """Hands over a result that is complete, which is why `out` may alias an operand."""
    if out is not None:
        return assign(out, result, "same_kind")
    if isinstance(result._data, implicit.Implicit):
        return result
    if is_sparse(data := result._stored) or not any(isinstance(o, np.ndarray) for o in operands):
        return result
    if is_on_gpu(data):  # The arrays were only scalars.
        return result
    array = data if isinstance(data, np.ndarray) else result.to_numpy()
    return array if array.ndim else array[()]


def assign(out: Any, result: Tensor, casting: Any) -> Any:
    if not isinstance(out, Tensor | np.ndarray):
        raise UnsupportedTypeError(f"out must be a Tensor or an ndarray, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ShapeError(f"out has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise UnsupportedTypeError(f"a result of {result.dtype} cannot be written to {out.dtype}")
    if result.is_traced and not (isinstance(out, Tensor) and out.is_traced):
        raise TracingError(
            "inside jit, an array that is not an argument cannot be changed in place: "
            "write y = y + x for y += x"
        )
    if isinstance(out, Tensor) and len(out._views or ()) > 1:
        raise TracingError(
            "inside jit, an array cannot be changed in place while a view shares its memory: "
            "write y = y + x for y += x"
        )
    if isinstance(out, np.ndarray):
        if not out.flags.writeable:
            raise ArgumentError("out is read-only")
        out[...] = Leaf(result._stored, result._fill or 0).to_numpy()
    elif out.is_traced:
        typed = Tensor(elementwise.cast(lazy_of(result), out.dtype))
        out._become(typed)
    else:
        typed = result._recoded(out.element_type).asformat(out.format)
        out._become(typed)
    return out
