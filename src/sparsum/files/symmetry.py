"""The half of a matrix that its symmetry lets a file leave out."""

from collections.abc import Callable

import numpy as np

from sparsum.errors import FileError
from sparsum.files.entries import Array, Entries, joined

# Makes the error for a cause, at the entry with some index.
Blame = Callable[[str, int], FileError]

SKEW = "skew-symmetric"
REFLECT: dict[str, Callable[[Array], Array]] = {
    "symmetric": np.asarray,
    SKEW: np.negative,
    "hermitian": np.conjugate,
}
SYMMETRIES = ("general", *REFLECT)


def triangle_size(n: int, symmetry: str) -> int:
    """How many elements the array form lists. A skew matrix omits its diagonal of zeros."""
    return n * (n - 1 if symmetry == SKEW else n + 1) // 2


def mirror_triangle(values: Array, n: int, symmetry: str, blame: Blame) -> Array:
    """The dense matrix whose lower triangle, column after column, is `values`."""
    col, row = np.triu_indices(n, 1 if symmetry == SKEW else 0)
    _check_values(blame, values, row == col, symmetry)
    matrix = np.zeros((n, n), values.dtype)
    matrix[col, row] = REFLECT[symmetry](values)
    matrix[row, col] = values
    return matrix


def mirror_entries(entries: Entries, symmetry: str, blame: Blame) -> Entries:
    """The listed entries, followed by the reflections of those off the diagonal."""
    coords, values, shape = entries
    diagonal = coords[0] == coords[1]
    _check_values(blame, values, diagonal, symmetry)
    _check_listed_once(blame, coords, symmetry)
    others, reflected = coords, values
    if diagonal.any():
        off = np.flatnonzero(~diagonal)
        others, reflected = coords.take(off, axis=1), values[off]
    both = joined([values, REFLECT[symmetry](reflected)], 0)
    return Entries(joined([coords, others[::-1]], 1), both, shape)


def _check_values(blame: Blame, values: Array, diagonal: Array, symmetry: str) -> None:
    def refuse(wrong: Array, cause: str) -> None:
        if wrong.any():
            raise blame(cause, int(wrong.argmax()))

    if symmetry == "hermitian":
        refuse(diagonal & (values.imag != 0), "the diagonal of a hermitian matrix must be real")
    if symmetry == SKEW:
        refuse(diagonal & (values != 0), f"the diagonal of a {SKEW} matrix must be zero")
        if values.dtype.kind in "iu":
            wraps = (values != 0) & ((values > 0) == (-values > 0))
            refuse(wraps, f"the negative of this value does not fit in {values.dtype}")


def _check_listed_once(blame: Blame, coords: Array, symmetry: str) -> None:
    """Allow either triangle, but not both (i, j) and (j, i), which mirroring would double."""
    upper = coords[0] < coords[1]
    if not upper.any() or not (coords[0] > coords[1]).any():
        return
    pairs = np.sort(coords, axis=0)
    order = np.lexsort(pairs)
    clash = ~np.diff(pairs[:, order]).any(axis=0) & np.diff(upper[order])
    if clash.any():
        entry = int(order[1:][clash].min())
        i, j = coords[:, entry] + 1
        cause = f"({i}, {j}) and ({j}, {i}) are both listed"
        raise blame(f"{cause}: list one, or change {symmetry!r} to 'general'", entry)
