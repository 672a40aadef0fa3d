"""Constructors: constant tensors, grids, and matrices of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from sparsum.array.functions import asarray, chosen_format, full, on_device
from sparsum.array.manipulation import broadcast_arrays, reshape
from sparsum.array.methods import as_numpy, implements
from sparsum.array.numpy_like import own_errors
from sparsum.array.repeats import replayed
from sparsum.array.results import compute
from sparsum.array.tensor import Result, Tensor, lazy_of
from sparsum.eager import devices, importing, operations
from sparsum.elements.registry import ElementLike
from sparsum.errors import ArgumentError, ShapeError
from sparsum.formats.format import FormatLike
from sparsum.lazy import joining, structure
from sparsum.lazy.base import Lazy, Leaf
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64


def _constant(name: str, value: int) -> Any:
    def function(
        shape: int | Sequence[int],
        dtype: ElementLike | None = None,
        *,
        format: FormatLike | None = None,
        device: Any = None,
    ) -> Tensor:
        dtype = FLOAT64 if dtype is None else dtype
        return full(shape, value, dtype=dtype, format=chosen_format(format), device=device)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.{name}`: a splat, or in a sparse format, all fill."
    return function


zeros, ones, empty = _constant("zeros", 0), _constant("ones", 1), _constant("empty", 0)


@implements()
@replayed
def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: ElementLike | None = None,
    *,
    shape: Any = None,
    format: FormatLike | None = None,
    device: Any = None,
    order: Any = None,
) -> Tensor:
    """As `numpy.full_like`, but `order` is ignored. A sparse `x` gives a sparse result."""
    lazy = lazy_of(x)
    shape = lazy.shape if shape is None else importing.checked_shape(shape)
    if format is None and lazy.is_sparse and shape:
        model = lazy.content if isinstance(lazy, Leaf) else None
        format = operations.format_like(model, shape, 0)
    dtype = lazy.dtype if dtype is None else dtype
    device = device or ("cuda" if lazy.on_gpu else None)
    made = full(shape, fill_value, dtype=dtype, format=format, device=device)
    return Tensor(lazy_of(made)) if isinstance(x, Tensor) and x.is_traced else made


def _like(name: str, value: int) -> Any:
    def function(
        x: Any,
        /,
        dtype: ElementLike | None = None,
        *,
        shape: Any = None,
        format: FormatLike | None = None,
        device: Any = None,
        order: Any = None,
    ) -> Tensor:
        return full_like(x, value, dtype, shape=shape, format=format, device=device)

    return as_numpy(name, replayed(function))


zeros_like, ones_like = _like("zeros_like", 0), _like("ones_like", 1)
empty_like = _like("empty_like", 0)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """As `numpy.linspace`."""
    memory.ensure_room(16 * num, "linspace")
    with own_errors():
        return asarray(np.linspace(start, stop, num, endpoint, dtype=dtype), device=device)


@implements()
def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Result, ...]:
    """As `numpy.meshgrid`. Nothing is stored for the repeats."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2] if indexing == "ij" else axes[:2][::-1]
    shapes = ([-1 if a == axis else 1 for a in range(len(axes))] for axis in axes)
    return broadcast_arrays(*map(reshape, arrays, shapes))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A dense tensor on the memory of any array that speaks DLPack."""
    if isinstance(x, Tensor) or devices.is_gpu_array(x):
        return asarray(x, copy=copy, device=device)
    return asarray(np.from_dlpack(x, copy=copy), format="dense", device=device)


def finished(content: Any, format: FormatLike | None, device: Any = None) -> Tensor:
    tensor = content if isinstance(content, Tensor) else Tensor(content)
    return on_device(tensor if format is None else tensor.asformat(format), device)


def _matrices(parts: Sequence[Lazy]) -> list[Lazy]:
    if not parts or any(part.ndim > 2 for part in parts):
        raise ShapeError("there must be at least one block, and each must be a matrix")
    return [structure.with_new_axes(part, range(2 - part.ndim)) for part in parts]


def block_diag(blocks: Sequence[Any], /, *, format: FormatLike | None = None) -> Tensor:
    """A sparse matrix with these along its diagonal, as `scipy.sparse.block_diag`."""

    def build(*given: Lazy) -> Lazy:
        parts = _matrices(given)
        edges = (accumulate([part.shape[axis] for part in parts], initial=0) for axis in (0, 1))
        *corners, shape = zip(*edges, strict=True)
        return joining.placed(parts, corners, shape, fill=0)

    return finished(compute(build, list(blocks)), format)


def block(blocks: Sequence[Sequence[Any]], /, *, format: FormatLike | None = None) -> Tensor:
    """A sparse matrix from rows of blocks, as `scipy.sparse.block_array`. `None` is all zeros."""
    if not all(isinstance(row, list | tuple) and len(row) == len(blocks[0]) for row in blocks):
        raise ShapeError("the blocks must be a list of equally long lists")
    given = {(i, j): b for i, row in enumerate(blocks) for j, b in enumerate(row) if b is not None}

    def build(*lazies: Lazy) -> Lazy:
        parts, edges = _matrices(lazies), []
        for axis, count in enumerate((len(blocks), len(blocks[0]))):
            pairs = {(place[axis], p.shape[axis]) for place, p in zip(given, parts, strict=True)}
            if len(sizes := dict(pairs)) < len(pairs):
                raise ShapeError(f"blocks in one {('row', 'column')[axis]} differ in size")
            edges.append([0, *accumulate(sizes.get(n, 0) for n in range(count))])
        corners = [(edges[0][i], edges[1][j]) for i, j in given]
        return joining.placed(parts, corners, (edges[0][-1], edges[1][-1]), fill=0)

    return finished(compute(build, list(given.values())), format)
