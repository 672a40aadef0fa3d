"""The half of a Matrix Market matrix that its symmetry lets the file leave out."""

from collections.abc import Callable

import numpy as np

from sparsum.files.body import Body
from sparsum.files.entries import Array, Entries

SKEW = "skew-symmetric"
REFLECT: dict[str, Callable[[Array], Array]] = {
    "symmetric": np.positive,
    SKEW: np.negative,
    "hermitian": np.conjugate,
}
SYMMETRIES = ("general", *REFLECT)


def triangle_size(n: int, symmetry: str) -> int:
    """How many elements the array form lists. A skew matrix omits its diagonal of zeros."""
    return n * (n - 1 if symmetry == SKEW else n + 1) // 2


def mirror_triangle(body: Body, values: Array, n: int, symmetry: str) -> Array:
    """The dense matrix whose lower triangle, column after column, is `values`."""
    col, row = np.triu_indices(n, 1 if symmetry == SKEW else 0)
    _check_values(body, values, row == col, symmetry)
    matrix = np.zeros((n, n), values.dtype)
    matrix[col, row] = REFLECT[symmetry](values)
    matrix[row, col] = values
    return matrix


def mirror_entries(body: Body, entries: Entries, symmetry: str) -> Entries:
    """The listed entries, followed by the reflections of those off the diagonal."""
    coords, values, shape = entries
    diagonal = coords[0] == coords[1]
    _check_values(body, values, diagonal, symmetry)
    _check_listed_once(body, coords, symmetry)
    return Entries(
        np.concatenate([coords, coords.compress(~diagonal, axis=1)[::-1]], axis=1),
        np.concatenate([values, REFLECT[symmetry](values[~diagonal])]),
        shape,
    )


def _check_values(body: Body, values: Array, diagonal: Array, symmetry: str) -> None:
    def refuse(wrong: Array, cause: str) -> None:
        if wrong.any():
            raise body.error(cause, int(wrong.argmax()))

    if symmetry == "hermitian":
        refuse(diagonal & (values.imag != 0), "the diagonal of a hermitian matrix must be real")
    if symmetry == SKEW:
        refuse(diagonal & (values != 0), f"the diagonal of a {SKEW} matrix must be zero")
        if values.dtype.kind in "iu":
            wraps = (values != 0) & ((values > 0) == (-values > 0))
            refuse(wraps, f"the negative of this value does not fit in {values.dtype}")


def _check_listed_once(body: Body, coords: Array, symmetry: str) -> None:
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
        raise body.error(f"{cause}: list one, or change {symmetry!r} to 'general'", entry)
