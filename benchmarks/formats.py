"""Times conversions and the products of other formats beside SciPy's.

Run it as `python -m benchmarks.formats`. A ratio above 1 means that Sparsum is faster.
"""

from collections.abc import Callable, Iterator
from statistics import geometric_mean
from timeit import default_timer
from typing import Any

import numpy as np
import scipy.sparse

import sparsum as ss

Job = Callable[[], Any]
Cell = tuple[str, str, Job, Job]

_ROUNDS, _SECONDS = 5, 0.3


class Listing(ss.Level):
    """A copy of `compressed` from outside the package."""

    positions = ss.IndexArray("positions")
    coordinates = ss.IndexArray("coordinates")

    def count(self, parents: Any) -> Any:
        return self.positions[parents]

    def slots(self, parent: Any) -> Any:
        return self.positions[parent], self.positions[parent + 1]

    def entry(self, parent: Any, slot: Any, previous: Any) -> ss.Entry:
        return ss.Entry(self.coordinates[slot], slot)

    def layout(self, tally: Any) -> Any:
        coordinates = tally.allocate("coordinates", tally.total)
        return {"positions": tally.offsets(), "coordinates": coordinates}

    def place(self, parent: Any, item: Any) -> Any:
        self.coordinates[item.number] = item.coordinate
        return item.number


def with_random_values(pattern: Any) -> scipy.sparse.csr_array:
    matrix = scipy.sparse.csr_array(pattern, dtype=float)
    matrix.sum_duplicates()
    matrix.data = np.random.default_rng(0).uniform(0.5, 1.5, matrix.nnz)
    return matrix


def banded(side: int) -> scipy.sparse.csr_array:
    """The seven-point stencil on a cube."""
    offsets = [-side * side, -side, -1, 0, 1, side, side * side]
    return with_random_values(
        scipy.sparse.diags_array([1.0] * 7, offsets=offsets, shape=(side**3,) * 2)
    )


def blocked(side: int, block: int) -> scipy.sparse.csr_array:
    return with_random_values(scipy.sparse.kron(banded(side), np.ones((block, block))))


def scattered(rows: int) -> scipy.sparse.csr_array:
    return with_random_values(scipy.sparse.random_array((rows, rows), density=12 / rows, rng=0))


def in_scipy(matrix: Any, format: str) -> Any:
    if format.startswith("bsr"):
        blocks = matrix.tobsr(tuple(ss.Format(format).sizes(matrix.shape)[2:]))
        blocks.sort_indices()  # Results are sorted, and only this one of SciPy's is not already.
        return blocks
    converted = matrix.asformat(format)
    if matrix.format == "bsr":
        converted.eliminate_zeros()  # As Sparsum does when it leaves dense blocks.
    return converted


def conversions(name: str, matrix: Any, formats: list[str]) -> Iterator[Cell]:
    for format in formats:
        for start, end in (("csr", format), (format, "csr")):
            theirs = in_scipy(matrix, start)
            ours = ss.asarray(theirs)
            yield (
                f"{start} to {end}",
                name,
                lambda t=ours, f=end: t.asformat(f),
                lambda m=theirs, f=end: in_scipy(m, f),
            )


def products(name: str, matrix: Any, format: str) -> Iterator[Cell]:
    theirs = in_scipy(matrix, format)
    ours, rng = ss.asarray(theirs), np.random.default_rng(1)
    for label, shape in (("x", matrix.shape[:1]), ("X", (matrix.shape[0], 16))):
        x = rng.random(shape)
        yield f"{format} @ {label}", name, lambda x=x: ours @ x, lambda x=x: theirs @ x


def own_level(name: str, matrix: Any) -> Iterator[Cell]:
    """Here the peer is the built-in level."""
    copy, built_in = (
        ss.asarray(matrix, format=("dense", level)) for level in (Listing(), "compressed")
    )
    x = np.ones(matrix.shape[0])
    yield "own level @ x", name, lambda: copy @ x, lambda: built_in @ x
    yield "own level + itself", name, lambda: copy + copy, lambda: built_in + built_in


def cells() -> Iterator[Cell]:
    for size, side, rows in (("small", 20, 5_000), ("large", 80, 300_000)):
        matrix = scattered(rows)
        yield from conversions(f"{size} scattered", matrix, ["csc", "coo", "bsr(2,2)"])
        yield from own_level(f"{size} scattered", matrix)
        matrix = banded(side)
        yield from conversions(f"{size} banded", matrix, ["coo", "dia"])
        yield from products(f"{size} banded", matrix, "dia")
        for block in (2, 3, 6):
            matrix, format = blocked(round(side / block ** (2 / 3)), block), f"bsr({block},{block})"
            yield from conversions(f"{size} blocked", matrix, [format])
            yield from products(f"{size} blocked", matrix, format)


def check(ours: Any, theirs: Any) -> None:
    ours, theirs = (r.to_scipy() if isinstance(r, ss.Tensor) else r for r in (ours, theirs))
    if not isinstance(ours, np.ndarray):
        ours, theirs = ours.tocsr(), theirs.tocsr()
    assert abs(ours - theirs).max() <= 1e-12 * abs(theirs).max()


def race(*jobs: Job) -> list[float]:
    """The lower quartile of each job's times. They take turns, so that drift affects both."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(_ROUNDS):
        for job, own in zip(jobs, times, strict=True):
            end = default_timer() + _SECONDS / _ROUNDS / len(jobs)
            while (start := default_timer()) < end:
                job()
                own.append(default_timer() - start)
    return [float(np.quantile(own, 0.25)) for own in times]


def main() -> None:
    print(f"{'job':22}{'input':18}{'ours (ms)':>10}{'peer (ms)':>11}{'ratio':>7}")
    ratios: dict[str, list[float]] = {}
    for job, name, ours, theirs in cells():
        check(ours(), theirs())
        quick, slow = race(ours, theirs)
        kind = (
            "conversions"
            if " to " in job
            else "own level"
            if "own" in job
            else f"{job[:3]} products"
        )
        ratios.setdefault(kind, []).append(slow / quick)
        print(
            f"{job:22}{name:18}{1e3 * quick:10.3f}{1e3 * slow:11.3f}{slow / quick:7.2f}", flush=True
        )
    for kind, own in ratios.items():
        print(f"{kind}: geometric mean {geometric_mean(own):.2f}, {min(own):.2f} to {max(own):.2f}")


if __name__ == "__main__":
    main()
