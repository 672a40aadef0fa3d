"""Draws where a tensor's entries are."""

import io

import numpy as np

from sparsum.eager import conversions
from sparsum.eager.operands import Content, broadcast, element_of, is_sparse
from sparsum.elements.element import compute_type
from sparsum.formats.format import as_format

_PAPER, _INK = np.array([248, 249, 252]), np.array([16, 42, 110])
_LEAST_SIDE = 24


def spy(content: Content, side: int) -> bytes:
    """A PNG, `side` pixels along the longer of the first and last axes. Darker is fuller."""
    from PIL import Image

    if not content.ndim:
        content = broadcast(content, (1,))
    if not is_sparse(content):
        content = conversions.convert(content, as_format("coo"), compute_type(element_of(content)))
    coordinates, shape = conversions.entries_of(content)[0], content.shape
    if len(shape) == 1:
        coordinates, shape = (np.zeros_like(coordinates[0]), *coordinates), (1, *shape)
    sizes = [max(shape[axis], 1) for axis in (0, -1)]
    height, width = pixels = [max(round(side * size / max(sizes)), _LEAST_SIDE) for size in sizes]
    cells = np.minimum(sizes, pixels)
    row, column = (
        np.minimum(((coordinates[axis] + 0.5) * (count / size)).astype(np.int64), count - 1)
        for axis, count, size in zip((0, -1), cells, sizes, strict=True)
    )
    counts = np.bincount(row * cells[1] + column, minlength=cells.prod()).reshape(cells)
    # One entry among millions must still show.
    shade = np.where(counts, 0.35 + 0.65 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    colours = (_PAPER + shade[..., None] * (_INK - _PAPER)).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST).save(png, "PNG")
    return png.getvalue()
