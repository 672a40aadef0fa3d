"""Reshapes tensors, and joins them into larger ones."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from sparsum.eager import conversions, entries, operations, rows
from sparsum.eager.operands import Content, element_of
from sparsum.errors import ShapeError
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage
from sparsum.lazy import derivable
from sparsum.lazy.base import Constant, Lazy, Leaf, Shape
from sparsum.lazy.elementwise import apply, cast, promoted
from sparsum.lazy.structure import applied, in_numpy, with_fill_of, with_new_axes
from sparsum.lazy.views import view

# With a dense level for each part of the row, a Kronecker product's positions are already CSR's.
_BY_ROW = Format(("dense", "dense", "compressed(nonunique)", "singleton"))


@derivable.step
def reshape(x: Lazy, shape: Shape) -> Lazy:
    """Adding and dropping axes of one element is a view, and fuses."""
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        long = (axis for axis, size in enumerate(shape) if size != 1)
        return (
            x
            if shape == x.shape
            else view(x, shape, [None if n == 1 else next(long) for n in x.shape])
        )
    derivable.looked_at(x)
    if isinstance(x, Constant):
        return Constant(x.value, shape)
    if x.is_sparse:
        return applied(partial(entries.reshape, shape=shape), x)
    return in_numpy(lambda array: array.reshape(shape), x.size, x)


def concatenate(parts: Sequence[Lazy], axis: int) -> Lazy:
    return joined(axis, *parts)


@derivable.step
def joined(axis: int, *parts: Lazy) -> Lazy:
    rest = {(*part.shape[:axis], part.ndim, *part.shape[axis + 1 :]) for part in parts}
    if len(rest) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ShapeError(f"shapes {shapes} must agree in all but axis {axis}")
    *starts, size = accumulate((part.shape[axis] for part in parts), initial=0)
    shape = tuple(size if a == axis else n for a, n in enumerate(parts[0].shape))
    if not any(part.is_sparse for part in parts):
        return in_numpy(lambda *a: np.concatenate(a, axis), math.prod(shape), *_promoted(parts))
    corners = [[start * (a == axis) for a in range(len(shape))] for start in starts]
    return placed(parts, corners, shape)


def placed(
    parts: Sequence[Lazy], corners: Sequence[Sequence[int]], shape: Shape, fill: Any = None
) -> Lazy:
    """A sparse tensor with each part at its corner, and `fill` elsewhere. Without one, the parts
    must cover it, and the largest sparse part gives the fill."""
    if max(shape) >= 2**63:
        raise ShapeError(f"shape {shape} is too large for 64-bit coordinates")
    parts = _promoted(parts)
    if fill is None:
        fill = max((part for part in parts if part.is_sparse), key=lambda part: part.size).fill
    model = next((n for n, part in enumerate(parts) if part.is_sparse), 0)
    join = partial(_placed, corners=corners, shape=shape, model=model)
    return applied(join, *(with_fill_of(part, parts[0].dtype.type(fill)) for part in parts))


def _placed(*parts: Content, corners: Sequence[Sequence[int]], shape: Shape, model: int) -> Content:
    like, count = parts[model], sum(map(conversions.count_entries, parts))
    format = operations.format_like(like, shape, count)
    # Lists that share rows are merged as CSR sooner than they could be sorted.
    shares_rows = format == "coo" and len(shape) == 2 and any(left for _, left in corners)
    by_rows = operations.default_format(shape, count) if shares_rows else format
    has_runs = by_rows == "csr" or by_rows == "csc"
    if not has_runs or not all(isinstance(element_of(part), np.dtype) for part in parts):
        return entries.placed(parts, corners, shape, like)
    alike = [_with_all_entries(part, by_rows) for part in parts]
    if by_rows == "csc":
        return rows.placed([p.T for p in alike], [c[::-1] for c in corners], shape[::-1]).T
    return _with_all_entries(rows.placed(alike, corners, shape), format)


def _with_all_entries(part: Content, format: Format) -> Storage:
    """A conversion would drop the zeros of a block, though they may not be the fill."""
    if not (isinstance(part, Storage) and part.type.format == format):
        part = conversions.with_every_entry(part, format.for_rank(2))
    assert isinstance(part, Storage)
    return part


def _promoted(parts: Sequence[Lazy]) -> list[Lazy]:
    dtype = promoted(parts)
    return [cast(part, dtype) for part in parts]


def kron(a: Lazy, b: Lazy) -> Lazy:
    """The outer product, with each axis of `a` merged with that of `b`."""
    rank = max(a.ndim, b.ndim)
    a, b = (with_new_axes(x, range(rank - x.ndim)) for x in (a, b))
    shape = tuple(m * n for m, n in zip(a.shape, b.shape, strict=True))
    if max(shape, default=0) >= 2**63:
        raise ShapeError(f"shape {shape} is too large for 64-bit coordinates")
    left, right = (with_new_axes(x, range(first, 2 * rank, 2)) for x, first in ((a, 1), (b, 0)))
    product = apply(np.multiply, left, right)
    if rank != 2 or not (a.is_sparse and b.is_sparse) or derivable.is_followed(product):
        return reshape(product, shape)
    count = math.prod(conversions.count_entries(x.evaluated().content) for x in (a, b))
    if operations.default_format(shape, count) != "csr" or product.dtype != product.computes_in:
        return reshape(product, shape)
    return applied(_merged, Leaf(product.compute(_BY_ROW), product.fill))


def _merged(content: Storage) -> Storage:
    positions, *parts = content.arrays
    columns = entries.raveled(parts, content.shape[2:], content.counts[-1])
    return rows.matrix(positions, columns, content.values, math.prod(content.shape[2:]))
