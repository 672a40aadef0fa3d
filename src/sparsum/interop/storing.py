"""`load` and `save`. The `files` package is slow to import, so they do that on first use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsum.array.functions import asarray
from sparsum.array.tensor import Tensor, as_fill, wrap
from sparsum.eager import importing
from sparsum.formats.format import FormatLike, as_format


def load(
    path: str | os.PathLike[str],
    *,
    format: FormatLike | None = None,
    shape: Sequence[int] | None = None,
) -> Tensor:
    """Reads a Matrix Market, FROSTT, SciPy npz or binsparse file."""
    from sparsum import files

    format = None if format is None else as_format(format)
    found = files.load(
        Path(path), None if shape is None else importing.checked_shape(shape), format
    )
    fill = None if found.fill is None else as_fill(found.fill, found.content.dtype)
    tensor = wrap(found.content, found.format, fill)
    return tensor if format is None else tensor.asformat(format)


def save(path: str | os.PathLike[str], tensor: Any, *, compress: bool = False) -> None:
    """Writes a file of the kind that its extension names. A failure leaves an old file intact.

    `compress` is for npz and HDF5. A text file is compressed if its name says so.
    """
    from sparsum import files

    files.check_extension(path)
    is_array = isinstance(tensor, (list, tuple, np.ndarray))
    tensor = asarray(tensor, format="dense" if is_array else None, device="cpu")
    fill = None if tensor.format.is_dense or tensor.fill_value == 0 else tensor.fill_value
    files.save(Path(path), files.Stored(tensor._stored, tensor.format, fill), compress)
