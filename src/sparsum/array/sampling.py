"""Tensors with entries at random places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsum.array.creation import finished
from sparsum.array.tensor import Tensor
from sparsum.eager import entries, importing
from sparsum.eager.entries import Entries
from sparsum.elements.element import compute_type
from sparsum.elements.registry import ElementLike, as_element
from sparsum.errors import ArgumentError, ShapeError
from sparsum.formats.format import FormatLike
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64, INT64


def random(
    shape: int | Sequence[int],
    density: float = 0.01,
    *,
    format: FormatLike | None = None,
    dtype: ElementLike | None = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> Tensor:
    """A tensor with `round(density * size)` entries, at places that are all equally likely.

    `data_sampler(size=n)` gives their values, which are otherwise uniform from 0 to 1, or for
    integers, from 1 to 100. `rng` is a seed or a NumPy generator.
    """
    sizes, generator = importing.checked_shape(shape), np.random.default_rng(rng)
    if not 0 <= density <= 1 or not sizes:
        raise ArgumentError("random needs a dimension, and a density from 0 to 1")
    element, count = (
        as_element(FLOAT64 if dtype is None else dtype),
        round(density * math.prod(sizes)),
    )
    memory.ensure_room(count * 8 * (len(sizes) + 3), "a random tensor")
    coordinates = _distinct_points(generator, sizes, count)
    plain = compute_type(element)
    if data_sampler is not None:
        values = np.array(data_sampler(size=count), plain)
    elif plain.kind in "fc":
        values = generator.random(count * (1 + (plain.kind == "c")), np.finfo(plain).dtype).view(
            plain
        )
    else:
        values = generator.integers(1, 100, count, endpoint=True).astype(plain)
    if values.shape != (count,):
        raise ShapeError(f"data_sampler gave shape {values.shape} for {count} values")
    made = Entries(coordinates, values, sizes).like(None, ordered=True)
    return finished(Tensor(made).astype(element), format)


def _distinct_points(generator: np.random.Generator, shape: tuple[int, ...], count: int) -> Any:
    """In order. Any that are drawn twice are drawn again."""
    size = math.prod(shape)
    if size >= 2**63:
        points = np.zeros((len(shape), 0), INT64)
        while missing := count - points.shape[1]:
            drawn = generator.integers(0, shape, (missing, len(shape))).T
            points = np.unique(np.hstack([points, drawn]), axis=1)
        return points
    if count > size // 8:
        chosen = np.sort(generator.choice(size, count, replace=False, shuffle=False))
        return entries.unraveled(chosen, shape)
    chosen = np.zeros(0, INT64)
    while missing := count - len(chosen):
        drawn = np.sort(generator.integers(size, size=missing))
        chosen = np.sort(np.concatenate([chosen, drawn]), stable=True) if len(chosen) else drawn
        chosen = chosen[np.concatenate([[True], chosen[1:] != chosen[:-1]])]
    return entries.unraveled(chosen, shape)
