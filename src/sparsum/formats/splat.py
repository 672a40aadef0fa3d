"""Tensors that store nothing for each element."""

from __future__ import annotations

import numpy as np

from sparsum.scalar.dtypes import Array


class Steps:
    """The vector `start + step * n`. A kernel is given just those two numbers."""

    ndim, device = 1, "cpu"

    def __init__(self, start_and_step: Array, length: int) -> None:
        self.numbers, self.shape, self.dtype = start_and_step, (length,), start_and_step.dtype
        self.arguments = (start_and_step,)
        self.signature = (Steps, self.dtype, length)

    def to_numpy(self) -> Array:
        start, step = self.numbers
        counts = np.arange(self.shape[0]).astype(self.dtype)
        return np.asarray(start + step * counts)
