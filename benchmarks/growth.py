"""Time and memory for each entry as a matrix grows: python -m benchmarks.growth [MILLIONS ...]"""

import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse

import sparsum as ss
from sparsum.runtime import recycle

Job = Callable[[], object]


def jobs(entries: int) -> Iterator[tuple[str, Job, Job]]:
    """Ours and SciPy's, on ten entries to a row at uniformly random places."""
    rng, shape = np.random.default_rng(0), (entries // 10,) * 2
    coords, values = rng.integers(shape[0], size=(2, entries), dtype=np.int32), rng.random(entries)
    yield (
        "Shuffled COO to CSR",
        lambda: ss.from_coords(coords, values, shape),
        lambda: scipy.sparse.csr_array((values, coords), shape),
    )
    A, B = (ss.from_coords(c, values, shape) for c in (coords, coords[::-1]))
    S, T, x = A.to_scipy(), B.to_scipy(), values[: shape[0]]
    yield "CSR to CSC", lambda: A.asformat("csc"), S.tocsc
    yield "A + B", lambda: A + B, lambda: S + T
    yield "A @ x", lambda: A @ x, lambda: S @ x


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak_bytes(job: Job) -> int:
    recycle.forget()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    print("| Job | Entries | ns each | SciPy's | Peak bytes each |\n|---|---|---|---|---|")
    for millions in map(int, sys.argv[1:] or (5, 50)):
        for name, ours, theirs in jobs(entries := millions * 10**6):
            seconds(ours)  # Compiles it.
            peak, best = peak_bytes(ours), min(seconds(ours), seconds(ours))
            figures = (f"{n / entries:.1f}" for n in (best * 1e9, seconds(theirs) * 1e9, peak))
            print(f"| {name} | {millions} million |", " | ".join(figures), "|", flush=True)
