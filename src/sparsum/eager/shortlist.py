"""Reads a tensor's structure from a sample, and names the formats that are worth timing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sparsum.eager import dispatch, operations, values
from sparsum.elements.codebook import ExactCodebook
from sparsum.elements.element import Element, ElementType
from sparsum.formats.format import Format, as_format
from sparsum.formats.storage import Storage
from sparsum.scalar.dtypes import INT64, Array

# Runs of rows are sampled whole, and start at multiples of every block size that is tried.
_RUN, _RUNS, _MOST_ENTRIES = 24, 16, 4096
_BLOCKS = (8, 6, 4, 3, 2)
_FULL_ENOUGH = 0.45
_FEW_VALUES, _LONG_ROW = 256, 128
_DIAGONAL_PIECES = "(i, j) -> (i floordiv 8 : dense, j - i : compressed, i mod 8 : bitmap)"


class Candidate(NamedTuple):
    format: Format
    element: Element
    reason: str


def survey(data: Storage, fill: Any) -> tuple[list[str], list[Candidate]]:
    """What was seen, in words, and the candidates."""
    facts = [f"shape {data.shape}, {data.type.element}"]
    hypersparse = data.ndim == 2 and operations.default_format(data.shape, data.counts[-1]) != "csr"
    if data.ndim != 2 or hypersparse or not data.counts[-1]:
        formats = list(_any_rank(data))
    else:
        rows = (
            data
            if data.type.format == "csr"
            else dispatch.run(operations.copy, [data], as_format("csr"), False)
        )
        assert isinstance(rows, Storage)
        formats = list(_for_matrix(rows, fill, facts))
    element = data.type.element
    candidates = [Candidate(f, element, why) for f, why in formats if f != data.type.format]
    if codebook := _codebook(data):
        facts.append(f"values: at most {len(codebook.table)} distinct")
        candidates.append(Candidate(data.type.format, codebook, "few distinct values"))
    return facts, candidates


def _any_rank(data: Storage) -> Iterator[tuple[Format, str]]:
    for first in range(data.ndim):
        order = [first, *(axis for axis in range(data.ndim) if axis != first)]
        yield Format("csf", order=order), f"axis {first} outermost"
    yield as_format("coo").for_rank(data.ndim), "for short fibers"


def _for_matrix(rows: Storage, fill: Any, facts: list[str]) -> Iterator[tuple[Format, str]]:
    lengths, (i, j) = np.diff(rows.arrays[0]), _sample(rows)
    narrow = 16 if max(rows.shape) <= 2**16 else None
    facts.append(f"rows: {lengths.min():,} to {lengths.max():,} entries, mean {lengths.mean():.3g}")
    yield Format("csr", crd_width=narrow), "rows, with the narrowest coordinates"
    if operations.default_format(rows.shape[::-1], rows.counts[-1]) == "csr":
        yield Format("csc", crd_width=narrow), "columns"
    # Uneven rows need narrower slices, sorted over a wider window, to keep the padding small.
    slices = "sell(8,4096)" if lengths.std() > lengths.mean() / 3 else "sell(16,512)"
    if lengths.mean() < _LONG_ROW:
        yield Format(slices, crd_width=narrow), "rows side by side"
    if not len(i):
        return
    pieces = _fullness(i // 8, j - i, 8)
    facts.append(
        f"diagonals in a sample: {len(np.unique(j - i)):,}, up to {abs(j - i).max():,} away"
    )
    facts.append(f"pieces of 8 along them: {pieces:.0%} full")
    if pieces >= _FULL_ENOUGH:
        yield Format(_DIAGONAL_PIECES), "pieces of diagonals, which need no gather"
    whole = (n for n in _BLOCKS if not np.remainder(rows.shape, n).any())
    if size := next((n for n in whole if _fullness(i // n, j // n, n * n) == 1), None):
        facts.append(f"blocks: {size} x {size}, full")
        # A later conversion takes values that equal the fill for padding, so there must be none.
        stored = values.decode(rows.values, rows.type.element, rows.counts[-1])
        if fill == fill and not (stored == fill).any():
            yield Format(f"bsr({size},{size})", crd_width=narrow), "full blocks"


def _sample(rows: Storage) -> tuple[Array, Array]:
    positions, coordinates = rows.arrays
    height, i, j = rows.shape[0], [np.empty(0, INT64)], [np.empty(0, INT64)]
    for run in np.unique(np.linspace(0, (height - 1) // _RUN, _RUNS + 2, dtype=int)).tolist():
        ends = positions[run * _RUN : (run + 1) * _RUN + 1].astype(INT64)
        if ends[-1] - ends[0] <= _MOST_ENTRIES:
            i.append(np.repeat(np.arange(len(ends) - 1) + run * _RUN, np.diff(ends)))
            j.append(coordinates[ends[0] : ends[-1]].astype(INT64))
    return np.concatenate(i), np.concatenate(j)


def _fullness(outer: Array, inner: Array, size: int) -> float:
    """The share of the slots that are used, in groups of `size` with these two coordinates."""
    keys = np.sort(outer * (int(np.ptp(inner)) + 1) + inner)
    return len(keys) / (size * (1 + np.count_nonzero(np.diff(keys))))


def _codebook(data: Storage) -> ExactCodebook | None:
    """One that holds every value exactly."""
    type, stored = data.type, data.values
    if isinstance(type.element, ElementType) or type.uniform or not type.format.is_compact:
        return None
    if stored.dtype.kind not in "iuf" or stored.itemsize < 4 or not len(stored):
        return None
    if len(np.unique(stored[:: len(stored) // 1024 + 1])) > _FEW_VALUES:
        return None
    table = np.unique(stored)
    exact = np.isfinite(table).all() and not np.signbit(stored[stored == 0]).any()
    return ExactCodebook(table) if exact and len(table) <= _FEW_VALUES else None
