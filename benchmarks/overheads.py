"""Measures what is paid besides a kernel's own time: calls, start-up, tuning and memory.

Run it as `python -m benchmarks.overheads`.
"""

import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from functools import partial
from timeit import default_timer

import numpy as np
import scipy.sparse

import sparsum as ss
from benchmarks.formats import race
from benchmarks.inputs import GENERATED
from benchmarks.kernels import KERNELS
from benchmarks.libraries import sparsum as ours
from sparsum.runtime import recycle

_REPEATS = 1000
_STARTS = 15
_FIRST_PRODUCT = {
    "sparsum": "import sparsum as ss; A = ss.from_coords(([0, 1], [1, 0]), [1.0, 2.0], (2, 2))",
    "scipy": "import scipy.sparse as sp; A = sp.csr_array(([1.0, 2.0], ([0, 1], [1, 0])))",
}


def small_calls() -> Iterator[str]:
    S = scipy.sparse.random_array((10, 10), density=0.3, format="csr", rng=0)
    x, U = np.ones(10), np.ones((10, 4))
    programs = {
        "A @ x": (lambda A, x, U: A @ x, False),
        "A + A": (lambda A, x, U: A + A, False),
        "2 * A": (lambda A, x, U: 2 * A, False),
        "jit 2 * (A @ x) + x": (lambda A, x, U: 2 * (A @ x) + x, True),
        "jit A * (U @ U.T)": (lambda A, x, U: A * (U @ U.T), True),
    }

    def repeat(function, A) -> None:
        for _ in range(_REPEATS):
            function(A, x, U)

    for name, (program, fused) in programs.items():
        function, A = ss.jit(program) if fused else program, ss.asarray(S)
        function(A, x, U)
        mine, theirs = race(partial(repeat, function, A), partial(repeat, program, S))
        yield f"10 x 10, {name:22}{mine / _REPEATS * 1e6:7.2f} us, {mine / theirs:.2f} of SciPy's"


def start_up() -> Iterator[str]:
    times: dict[str, list[float]] = {library: [] for library in _FIRST_PRODUCT}
    for _ in range(_STARTS):
        for library, making in _FIRST_PRODUCT.items():
            start = default_timer()
            script = f"import numpy as np; {making}; A @ np.ones(2)"
            subprocess.run([sys.executable, "-c", script], check=True)
            times[library].append(default_timer() - start)
    mine, theirs = (np.quantile(own, 0.25) for own in times.values())
    yield f"a fresh process to its first product: {mine:.3f} s, {mine / theirs:.2f} of SciPy's"


def tuning() -> Iterator[str]:
    for source in (source for source in GENERATED if source.ndim == 2):
        A = ss.asarray(source.large())
        x = np.ones(A.shape[1])
        ss.tune(A)
        tune, product = race(partial(ss.tune, A), partial(ss.matmul, A, x))
        yield f"tuning {source.name}: {tune / product:.0f} products"


def peak_memory() -> Iterator[str]:
    recycle.SIZES = range(0)  # A reused buffer would not be seen.
    for kernel in KERNELS:
        source = next(s for s in GENERATED if s.ndim == kernel.ndim and s.name != "stencil")
        operands = kernel.operands(source.small() if kernel.self_product else source.large())
        (call,) = getattr(ours, kernel.name)(*operands).values()
        call()
        tracemalloc.start()
        size = call().nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"peak of {kernel.name:12}{peak / 1e6:8.1f} MB, for a result of {size / 1e6:.1f} MB"


if __name__ == "__main__":
    for measure in (small_calls, start_up, tuning, peak_memory):
        print(*measure(), sep="\n", flush=True)
