"""Searches and running totals that skip NaN, which are xarray's default for floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsum.array import statistics
from sparsum.array.methods import as_numpy
from sparsum.array.results import compute
from sparsum.array.tensor import Result
from sparsum.errors import ArgumentError
from sparsum.lazy.elementwise import apply
from sparsum.lazy.moments import replacing_nan


def _replacing(name: str, neutral: float) -> Callable[..., Result]:
    plain = getattr(statistics, name.removeprefix("nan"))

    def function(x: Any, /, axis: int | None = None, *args: Any, **options: Any) -> Result:
        if "arg" in name and compute(lambda x: apply(np.isnan, x), [x]).all(axis).any():
            raise ArgumentError("All-NaN slice encountered")
        return plain(compute(lambda x: replacing_nan(x, neutral), [x]), axis, *args, **options)

    return as_numpy(name, function)


nanargmin, nanargmax = _replacing("nanargmin", np.inf), _replacing("nanargmax", -np.inf)
nancumsum, nancumprod = _replacing("nancumsum", 0), _replacing("nancumprod", 1)
