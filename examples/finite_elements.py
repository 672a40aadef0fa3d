"""Assembles and solves u - div grad u = f on a mesh of tetrahedra, by conjugate gradients."""

from itertools import permutations

import numpy as np
import scipy.sparse
from harness import Job, main
from scipy.sparse.linalg import cg

import sparsum as ss

TOLERANCE = 1e-8


def places(cells):
    """The row and column of each entry of each cell's 4 x 4 matrix."""
    return cells.repeat(4, axis=1).ravel(), np.tile(cells, 4).ravel()


@ss.jit
def iterate(K, u, r, p, squared):
    q = K @ p
    step = squared / (p @ q)
    r = r - step * q
    left = r @ r
    return u + step * p, r, r + left / squared * p, left


def solve(cells, matrices, f):
    K = ss.from_coords(places(cells), matrices.ravel(), (len(f), len(f)))
    u, r, p, squared = np.zeros_like(f), f, f, f @ f
    enough = TOLERANCE**2 * squared
    while squared > enough:
        u, r, p, squared = iterate(K, u, r, p, squared)
    return u


# The baseline


def in_scipy(cells, matrices, f):
    def run():
        K = scipy.sparse.csr_array((matrices.ravel(), places(cells)), (len(f), len(f)))
        return cg(K, f, rtol=TOLERANCE)[0]

    return run


def cube(side):
    """A grid, with each of its small cubes cut into six tetrahedra."""
    corners = np.arange(side**3, dtype=np.int32).reshape(side, side, side)[:-1, :-1, :-1]
    paths = np.cumsum([(0, *steps) for steps in permutations([1, side, side**2])], 1, np.int32)
    points = np.indices((side, side, side)).reshape(3, -1).T / (side - 1)
    return points, (corners.reshape(-1, 1, 1) + paths).reshape(-1, 4)


def mesh(file, scale):
    """The cells, their matrices of stiffness plus mass, and the load."""
    if file:
        with np.load(file) as arrays:
            points, cells = arrays["points"], arrays["cells"]
    else:
        points, cells = cube(round(50 * scale ** (1 / 3)))
    corners = np.insert(points[cells], 0, 1, axis=2)
    slopes, volumes = np.linalg.inv(corners)[:, 1:], abs(np.linalg.det(corners)) / 6
    matrices = volumes[:, None, None] * (slopes.mT @ slopes + (1 + np.eye(4)) / 20)
    f = np.bincount(cells.ravel(), volumes.repeat(4) / 4) * np.sin(points @ [3, 5, 7])
    return cells, matrices, f


JOBS = [Job("Finite elements", mesh, solve, {"SciPy": in_scipy}, 1e-6)]

if __name__ == "__main__":
    main(JOBS, "an .npz file of `points`, n x 3, and `cells`, m x 4")
