"""The number types of a file, under Matrix Market's names for them."""

from typing import Any, NamedTuple

import numpy as np

from sparsum.files.entries import Array


class Field(NamedTuple):
    """A value is `width` numbers of type `part` in the text, and a `dtype` in memory."""

    name: str
    dtype: type[np.number[Any]]
    part: type[np.number[Any]]
    width: int

    def join(self, parts: Array) -> Array:
        """The values for a contiguous (n, width) array of numbers."""
        if self.width == 0:
            return np.broadcast_to(self.dtype(1), len(parts))
        # A view, because `real + 1j * imag` turns an infinite part into NaN.
        return parts.view(self.dtype)[:, 0]

    def split(self, values: Array) -> Array:
        """The inverse of `join`."""
        return np.ascontiguousarray(values, self.dtype).view(self.part).reshape(-1, self.width)


PATTERN = Field("pattern", np.float64, np.float64, 0)
INTEGER = Field("integer", np.int64, np.int64, 1)
UNSIGNED = Field("unsigned-integer", np.uint64, np.uint64, 1)  # SciPy's addition to the standard
REAL = Field("real", np.float64, np.float64, 1)
COMPLEX = Field("complex", np.complex128, np.float64, 2)

FIELDS = {field.name: field for field in (PATTERN, INTEGER, UNSIGNED, REAL, COMPLEX)}


def field_for(dtype: np.dtype[Any]) -> Field | None:
    """The first field that holds every value of `dtype` exactly, if one does."""
    return next(
        (f for f in (INTEGER, UNSIGNED, REAL, COMPLEX) if np.can_cast(dtype, f.dtype)), None
    )
