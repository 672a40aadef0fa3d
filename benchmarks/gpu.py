"""Times SpMV, SpMM, SDDMM and an attention layer on a GPU beside cuSPARSE, with device events.

    python -m benchmarks.gpu [--small]

CuPy and PyTorch each call cuSPARSE. Every result is first checked against SciPy and NumPy.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

import sparsum as ss
from benchmarks import inputs
from sparsum.gpu import driver

WIDTH, CALLS, ROUNDS = 64, 20, 7
MATRICES = {
    "stencil": lambda small: inputs.stencil(4 if small else 100),
    "uniform": lambda small: inputs.uniform((n := 50 if small else 10**6, n), 16 * n),
    "rmat": lambda small: inputs.rmat(6 if small else 20, 16),
}
# For each kernel, a call that gives its dense result or its values.
Calls = dict[str, Callable[[], Any]]


@ss.jit
def sddmm(A, Q, K):
    return A * (Q @ K.T)


@ss.jit
def attention(A, Q, K, V):
    weights = A.pattern() * np.exp(Q @ K.T / WIDTH)
    return (weights @ V) / np.maximum(weights.sum(1, keepdims=True), 1e-9)


def reference(A, x, Q, K, V) -> dict[str, np.ndarray]:
    rows, columns = A.tocoo().coords
    scores = sum(Q[rows, k] * K[columns, k] for k in range(WIDTH))
    weights = sparse.csr_array((np.exp(scores / WIDTH), A.indices, A.indptr), A.shape)
    layer = weights @ V / np.maximum(weights.sum(1)[:, None], 1e-9)
    return {"spmv": A @ x, "spmm": A @ V, "sddmm": A.data * scores, "attention": layer}


def with_sparsum(A, *arrays) -> Calls:
    A, x, Q, K, V = (ss.asarray(operand).to_device("cuda") for operand in (A, *arrays))
    return {
        "spmv": lambda: A @ x,
        "spmm": lambda: A @ V,
        "sddmm": lambda: sddmm(A, Q, K),
        "attention": lambda: attention(A, Q, K, V),
    }


def with_cupy(A, x, Q, K, V) -> Calls:
    """CuPy has no SDDMM."""
    import cupy
    from cupyx import cusparse
    from cupyx.scipy.sparse import csr_matrix

    A, x, V = csr_matrix(sparse.csr_matrix(A)), cupy.asarray(x), cupy.asarray(V, order="F")
    return {"spmv": partial(cusparse.spmv, A, x), "spmm": partial(cusparse.spmm, A, V)}


def with_torch(A, *arrays, device="cuda") -> Calls:
    import torch

    starts, columns, values, x, Q, K, V = (
        torch.from_numpy(array).to(device) for array in (A.indptr, A.indices, A.data, *arrays)
    )
    on_pattern = partial(torch.sparse_csr_tensor, starts, columns, size=A.shape)
    matrix, ones = on_pattern(values), torch.ones_like(x)

    def scores():
        return torch.sparse.sampled_addmm(matrix, Q, K.T, beta=0).values()

    def layer():
        weights = on_pattern(torch.exp(scores() / WIDTH))
        return weights @ V / (weights @ ones).clamp_min(1e-9)[:, None]

    return {
        "spmv": lambda: matrix @ x,
        "spmm": lambda: matrix @ V,
        "sddmm": lambda: scores() * values,
        "attention": layer,
    }


def on_host(result: Any) -> np.ndarray:
    if isinstance(result, ss.Tensor):
        return result.to_numpy() if result.format.is_dense else result.to_scipy().data
    return result.cpu().numpy() if hasattr(result, "cpu") else result.get()


def milliseconds(call: Callable[[], Any], calls: int) -> float:
    """The median over rounds. All three libraries queue their work on the default stream."""
    cuda, rounds = driver.cupy().cuda, []
    for _ in range(ROUNDS if calls > 1 else 1):
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        for _ in range(calls):
            call()
        stop.record()
        stop.synchronize()
        rounds.append(cuda.get_elapsed_time(start, stop) / calls)
    return statistics.median(rounds)


def compare(name: str, small: bool, libraries: dict[str, Callable[..., Calls]]) -> None:
    A, rng = MATRICES[name](small).astype(np.float32), inputs.seeded()
    shapes = [A.shape[1:], (A.shape[0], WIDTH), *[(A.shape[1], WIDTH)] * 2]
    arrays = [inputs.random_values(rng, *shape).astype(np.float32) for shape in shapes]
    prepared = {library: prepare(A, *arrays) for library, prepare in libraries.items()}
    for kernel, expected in reference(A, *arrays).items():
        times = {}
        for library, calls in prepared.items():
            if call := calls.get(kernel):
                np.testing.assert_allclose(on_host(call()), expected, rtol=2e-3, err_msg=library)
                times[library] = milliseconds(call, 1 if small else CALLS)
        own = times.pop("sparsum")
        others = "".join(f", {n} {t:.3f} ms ({t / own:.2f}x)" for n, t in times.items())
        print(f"{name:8} {kernel:9} sparsum {own:.3f} ms{others}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="only check, on tiny inputs")
    small = parser.parse_args().small
    try:
        properties = driver.cupy().cuda.runtime.getDeviceProperties(driver.device_number())
    except ss.SparsumError as error:
        print(f"Skipped, and nothing was timed: {error}")
        return
    libraries = {"sparsum": with_sparsum, "cupy": with_cupy}
    if find_spec("torch") and __import__("torch").cuda.is_available():
        libraries["torch"] = with_torch
    else:
        print("PyTorch with CUDA is not installed, so it is left out.", file=sys.stderr)
    print(f"{properties['name'].decode()}, float32, dense width {WIDTH}")
    for name in MATRICES:
        compare(name, small, libraries)


if __name__ == "__main__":
    main()
