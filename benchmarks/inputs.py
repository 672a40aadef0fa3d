"""The sparse inputs: generated from a seed, or read from a folder.

Only a file's pattern is used. All values are drawn from U(0.5, 1.5), so no sum cancels and one
relative tolerance suits every result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from scipy import sparse

Shape = tuple[int, ...]
Sparse = sparse.csr_array | sparse.coo_array


@dataclass(frozen=True)
class Input:
    """A matrix or 3-tensor that is not made until a kernel needs it."""

    name: str
    ndim: int
    large: Callable[[], Sparse]
    small: Callable[[], Sparse]


def seeded() -> np.random.Generator:
    """A fresh generator, so that what is drawn does not depend on what else was selected."""
    return np.random.default_rng(0)


def random_values(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.uniform(0.5, 1.5, shape)


def from_pattern(coords: Sequence[np.ndarray], shape: Shape, rng: np.random.Generator) -> Sparse:
    """Random values at the distinct `coords`, in order: CSR for a matrix, COO otherwise."""
    keys = np.sort(np.ravel_multi_index(tuple(coords), shape))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    distinct = tuple(axis.astype(np.int32) for axis in np.unravel_index(keys, shape))
    entries = sparse.coo_array((random_values(rng, len(keys)), distinct), shape=shape)
    return entries.tocsr() if len(shape) == 2 else entries


def stencil(side: int) -> Sparse:
    """The 27-point stencil on a cube."""
    line = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = sparse.kron(sparse.kron(line, line, format="coo"), line, format="coo")
    return from_pattern(cube.coords, cube.shape, seeded())


def uniform(shape: Shape, entries: int) -> Sparse:
    rng = seeded()
    return from_pattern([rng.integers(size, size=entries) for size in shape], shape, rng)


def rmat(scale: int, edges_per_row: int) -> Sparse:
    """A power-law graph with Graph500's quadrant probabilities: 0.57, 0.19, 0.19 and 0.05."""
    rng = seeded()
    quadrants = np.repeat(np.arange(4, dtype=np.uint8), [57, 19, 19, 5])
    rows, columns = np.zeros((2, edges_per_row << scale), np.int32)
    for _ in range(scale):
        quadrant = rng.choice(quadrants, len(rows))
        rows += rows + (quadrant >> 1)
        columns += columns + (quadrant & 1)
    return from_pattern((rows, columns), (1 << scale, 1 << scale), rng)


GENERATED = [
    Input("stencil", 2, large=partial(stencil, 60), small=partial(stencil, 30)),
    Input(
        "uniform",
        2,
        large=partial(uniform, (300_000, 300_000), 4_800_000),
        small=partial(uniform, (40_000, 40_000), 320_000),
    ),
    Input("rmat", 2, large=partial(rmat, 18, 18), small=partial(rmat, 13, 8)),
    Input(
        "tensor",
        3,
        large=partial(uniform, (2_000, 200, 20_000), 4_200_000),
        small=partial(uniform, (500, 60, 5_000), 300_000),
    ),
]


# No rule or constant of the compiler was chosen by timing these.
HELD_OUT = {"rmat", "af23560", "bayer10", "maros-r7", "pubmed", "wiki-Vote", "WN18RR"}


def read_matrix_market(path: Path) -> Sparse:
    matrix = sparse.coo_array(scipy.io.mmread(path, spmatrix=False))
    return from_pattern(matrix.coords, matrix.shape, seeded())


def read_frostt(path: Path) -> Sparse:
    coords = np.loadtxt(path, ndmin=2)[:, :-1].T.astype(np.int64) - 1
    return from_pattern(coords, tuple(int(axis.max()) + 1 for axis in coords), seeded())


READERS = {".mtx": (2, read_matrix_market), ".tns": (3, read_frostt)}


def in_folder(folder: Path) -> list[Input]:
    """One input for each .mtx or .tns file, gzipped or not. Each has only one size."""
    found = []
    for path in sorted(folder.iterdir()):
        plain = Path(path.name.removesuffix(".gz"))
        if plain.suffix in READERS:
            ndim, reader = READERS[plain.suffix]
            read = partial(reader, path)
            found.append(Input(plain.stem, ndim, large=read, small=read))
    return found
