"""Times the kernels beside SciPy's on operands unlike those of the main benchmark.

Run it as `python -m benchmarks.variants`. A ratio above 1 means that Sparsum is faster.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import sparsum as ss
from benchmarks.formats import race, scattered, with_random_values
from benchmarks.inputs import seeded

Cell = tuple[str, Callable[..., Any], tuple[Any, ...], tuple[Any, ...]]

ROWS = 100_000
OPERATIONS = {
    "A @ x": lambda A, B, x: A @ x,
    "A.T @ x": lambda A, B, x: A.T @ x,
    "A + B": lambda A, B, x: A + B,
    "A * B": lambda A, B, x: A * B,
    "A @ B": lambda A, B, x: in_order(A @ B),
    "A.sum(1)": lambda A, B, x: A.sum(1),
}


def in_order(product: Any) -> Any:
    """Results are sorted, and of SciPy's only this one is not already."""
    if not isinstance(product, ss.Tensor):
        product.sort_indices()
    return product


def every_operation(name: str, A: Any, format: Any = None, skip: str = "") -> Iterator[Cell]:
    B = A.tocsr()[::-1].asformat(A.format)
    x = seeded().random(A.shape[0]).astype(A.dtype)
    ours = (ss.asarray(A, format=format), ss.asarray(B, format=format), x)
    for text, operation in OPERATIONS.items():
        if text != skip:
            yield f"{name}: {text}", operation, ours, (A, B, x)


def cells() -> Iterator[Cell]:
    rng, A = seeded(), scattered(ROWS)
    for width in (1, 3, 8, 100, 512):
        X = rng.random((ROWS, width), np.float32)
        single = A.astype(np.float32)
        yield f"width {width}: A @ X", operator.matmul, (ss.asarray(single), X), (single, X)
    for dtype in ("float32", "complex128", "int32"):
        yield from every_operation(dtype, (A * 9).astype(dtype))
    for name, theirs in (("coo", "coo"), ("csc", "csc"), ("dcsr", "csr")):
        yield from every_operation(name, A.asformat(theirs), name)
    wide = scipy.sparse.csr_array((A.data, A.indices.astype(np.int64), A.indptr.astype(np.int64)))
    yield from every_operation("64-bit", wide, ss.Format("csr", pos_width=64, crd_width=64))

    side = 2_000_000
    columns = np.arange(side)
    arrow = scipy.sparse.coo_array((np.ones(side), (np.where(columns % 20, 0, columns), columns)))
    arrow.resize(side, side)
    yield from every_operation("one huge row", with_random_values(arrow), skip="A @ B")

    few = scipy.sparse.coo_array((rng.random(ROWS), rng.integers(20 * side, size=(2, ROWS))))
    few.resize(20 * side, 20 * side)
    ours, theirs = (ss.asarray(few, format="dcsr"),) * 2, (few.tocsr(),) * 2
    yield "hypersparse: A + A", operator.add, ours, theirs
    yield "hypersparse: A @ A", operator.matmul, ours, theirs

    vector = scipy.sparse.random_array((ROWS,), density=0.01, rng=0).tocsr()
    ours = (ss.asarray(vector, format="csf"), ss.asarray(A))
    yield "sparse vector: x @ A", operator.matmul, ours, (vector, A)
    yield "sparse vector: A @ x", operator.matmul, ours[::-1], (A, vector)

    before = ss.get_num_threads()
    ss.set_num_threads(8 * before)
    yield from every_operation(f"{8 * before} threads", A)
    ss.set_num_threads(before)


def main() -> None:
    for name, operation, ours, theirs in cells():
        result = ss.asarray(operation(*ours))
        np.testing.assert_allclose(result.sum().item(), operation(*theirs).sum(), rtol=1e-3)
        mine, scipys = race(partial(operation, *ours), partial(operation, *theirs))
        print(f"{name:28}{mine * 1e3:10.3f} ms{scipys / mine:8.2f}", flush=True)


if __name__ == "__main__":
    main()
