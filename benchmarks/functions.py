"""Times the functions of the namespace beside SciPy and pydata/sparse.

Run it as `python -m benchmarks.functions [name ...]`. Each library gets its usual matrix: CSR, or
COO for pydata/sparse. Results are checked against each other before they are timed.
"""

import argparse
import statistics
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import sparse

import sparsum as ss
from benchmarks.inputs import seeded
from benchmarks.timing import time_call

SIZES = {"small": (100, 1000), "large": (100_000, 2_000_000)}
SAME = "="


class Case(NamedTuple):
    """Expressions in `xp`, the library. A rival's is `SAME`, or None if it lacks the function."""

    ours: str
    scipy: str | None = SAME
    pydata: str | None = SAME


def _alike(names: str, arguments: str, scipy: str | None = None) -> dict[str, Case]:
    return {
        name: Case(f"xp.{name}({arguments})", scipy and scipy.format(name))
        for name in names.split()
    }


CASES = {
    "asarray": Case("xp.asarray(D, format='csr')", "xp.csr_array(D)", "xp.COO.from_numpy(D)"),
    "from_coords": Case(
        "xp.from_coords((i, j), v, A.shape)",
        "xp.csr_array((v, (i, j)), A.shape)",
        "xp.COO((i, j), v, A.shape)",
    ),
    "to_numpy": Case("K.to_numpy()", "K.toarray()", "K.todense()"),
    "tocsc": Case("A.tocsc()", SAME, "A.asformat('gcxs', compressed_axes=(1,))"),
    "tocoo": Case("A.tocoo()", SAME, None),
    "astype": Case("A.astype(np.float32)"),
    "copy": Case("A.copy()"),
    "eye": Case("xp.eye(n)", "xp.eye_array(n, format='csr')"),
    "zeros": Case("xp.zeros(A.shape, format='csr')", "xp.csr_array(A.shape)", "xp.zeros(A.shape)"),
    **_alike("zeros_like ones_like", "A"),
    "diags": Case(
        "xp.diags([x, x, x], [-1, 0, 1], A.shape)",
        "xp.diags_array([x, x, x], offsets=[-1, 0, 1], shape=A.shape, format='csr')",
        None,
    ),
    "random": Case(
        "xp.random(A.shape, 10 / n).nnz",
        "xp.random_array(A.shape, density=10 / n, format='csr', rng=0).nnz",
        "xp.random(A.shape, nnz=10 * n).nnz",
    ),
    "block": Case(
        "xp.block([[A, B], [None, A]])", "xp.block_array([[A, B], [None, A]], format='csr')", None
    ),
    "block_diag": Case("xp.block_diag([A, B])", "xp.block_diag([A, B], format='csr')", None),
    "element": Case("A[7, 9]"),
    "row": Case("A[7]"),
    "column": Case("A[:, 7]"),
    "row slice": Case("A[n // 4 : n // 2]"),
    "row steps": Case("A[::2]"),
    "column slice": Case("A[:, n // 4 : n // 2]"),
    "row gather": Case("A[picks]"),
    "row mask": Case("A[mask]"),
    "column gather": Case("A[:, picks]", "A[:, picks].sorted_indices()", None),
    "column mask": Case("A[:, mask]", SAME, None),
    "points": Case("A[i[:n], j[:n]]", SAME, None),
    "mask": Case("A[A > 0.5]", SAME, None),
    "assign points": Case(*["assign(A, (picks, picks[::-1]), 1.0)"] * 2, None),
    "assign row": Case(*["assign(A, 7, x)"] * 2, None),
    "vstack": Case("xp.vstack([A, B])", SAME, "xp.concatenate([A, B])"),
    "hstack": Case("xp.hstack([A, B])", SAME, "xp.concatenate([A, B], 1)"),
    "stack": Case("xp.stack([A, B])", None),
    "reshape": Case("A.reshape((n // 2, 2 * n))"),
    "transpose": Case("A.T"),
    "expand_dims": Case("xp.expand_dims(A, axis=0)"),
    "broadcast_to": Case("xp.broadcast_to(A, (2, n, n))", None),
    "flip": Case("xp.flip(A, axis=0)", "A[::-1]"),
    "roll": Case("xp.roll(A, 5, axis=1)", None),
    "pad": Case("xp.pad(A, 2)", None),
    "tile": Case("xp.tile(A, (2, 1))", "xp.vstack([A, A])"),
    "repeat": Case("xp.repeat(A, 2, axis=0)", "A[np.arange(n).repeat(2)]"),
    "kron": Case("xp.kron(A, E)", "xp.kron(A, E, format='csr')"),
    **_alike("tril triu", "A", "xp.{}(A, format='csr')"),
    "diagonal": Case("A.diagonal()", SAME, "xp.diagonal(A)"),
    "trace": Case("A.trace()", SAME, None),
    "add": Case("A + B"),
    "multiply": Case("A * B"),
    "scale": Case("A * 2.5"),
    "scale rows": Case("A * x[:, None]"),
    "power": Case("A**2"),
    "compare": Case("A > 0.5"),
    "maximum": Case("xp.maximum(A, B)", "A.maximum(B)", "np.maximum(A, B)"),
    "where": Case("xp.where(A > 0.5, A, B)", None),
    "clip": Case("xp.clip(A, 0, 0.5)", "A.minimum(0.5).maximum(0)"),
    "abs": Case("abs(A)"),
    **_alike("sin expm1", "A", "A.{}()"),
    "round": Case("xp.round(A)", "A.rint()"),
    **_alike("exp isnan", "A"),
    "sum": Case("A.sum()"),
    "column sums": Case("A.sum(axis=0)"),
    **_alike("mean max min nanmax", "A, axis=1", "A.{}(axis=1)"),
    "argmax": Case("A.argmax(axis=1)", SAME, None),  # pydata/sparse's is too slow to wait for.
    **_alike("prod any all nansum nanmean", "A, axis=1"),
    # pydata/sparse makes these dense. SciPy's users have the formula that can cancel.
    "var": Case("xp.var(A, axis=1)", "(A**2).mean(axis=1) - A.mean(axis=1) ** 2", None),
    "std": Case("xp.std(A, axis=1)", "((A**2).mean(axis=1) - A.mean(axis=1) ** 2) ** 0.5", None),
    "count_nonzero": Case("xp.count_nonzero(A, axis=1)", "A.count_nonzero(axis=1)", None),
    "diff": Case("xp.diff(A, axis=0)", "A[1:] - A[:-1]"),
    "nonzero": Case("xp.nonzero(A)[1]", "A.nonzero()[1]"),
    "sort": Case("xp.sort(A)", None),
    "unique_values": Case("xp.unique_values(A)", None),
    "unique_counts": Case("xp.unique_counts(A).counts", None),
    "matmul": Case("A @ x"),
    "tensordot": Case("xp.tensordot(A, X, axes=1)", "A @ X"),
    "vecdot": Case("xp.vecdot(A, B)", "(A * B).sum(axis=1)"),
    "outer": Case("xp.outer(A[7], B[9])", "A[[7]].T @ B[[9]]"),
    "matrix_power": Case("xp.linalg.matrix_power(T, 3)", SAME, "T @ T @ T"),
    "norm": Case("xp.linalg.norm(A)", SAME, None),
    "row norms": Case("xp.linalg.norm(A, axis=1)", SAME, None),
}


def assign(matrix: Any, key: Any, value: Any) -> Any:
    copy = matrix.copy()
    copy[key] = value
    return copy


def operands(n: int, entries: int) -> dict[str, Any]:
    rng = seeded()
    A, B, T = (
        sp.random_array((n, n), density=k / n**2, format="csr", rng=rng)
        for k in (entries, entries, 2 * n)
    )
    listed, order = A.tocoo(), rng.permutation(A.nnz)
    K = sp.random_array((min(n, 2000),) * 2, density=0.05, format="csr", rng=rng)
    return {
        "A": A,
        "B": B,
        "T": T,
        "K": K,
        "E": sp.csr_array([[1.0, 2], [0, 3]]),
        "i": listed.row[order],
        "j": listed.col[order],
        "v": listed.data[order],
        "x": rng.random(n),
        "X": rng.random((n, 8)),
        "D": K.toarray(),
        "picks": rng.permutation(n)[: n // 2],
        "mask": rng.random(n) < 0.5,
        "n": n,
        "np": np,
        "assign": assign,
    }


def scope(given: dict[str, Any], xp: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: convert(v) if sp.issparse(v) else v for name, v in given.items()} | {"xp": xp}


def fingerprint(result: Any) -> float:
    """A sum of the elements that depends on where they are."""
    tensor = ss.asarray(result)
    for size in tensor.shape[::-1]:
        tensor = tensor @ np.linspace(1, 2, size)
    return float(tensor)


def measure(case: Case, scopes: list[dict[str, Any]], budget: float) -> list[float | None]:
    times: list[float | None] = []
    expected = fingerprint(eval(case.ours, scopes[0]))
    for text, names in zip(case, scopes, strict=True):
        if text is None:
            times.append(None)
            continue
        call = eval(f"lambda: {case.ours if text == SAME else text}", names)
        np.testing.assert_allclose(fingerprint(call()), expected, 1e-5, err_msg=text)
        times.append(time_call(call, budget).seconds)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run, or else all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each timing")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sp.SparseEfficiencyWarning)
    for size in options.sizes:
        given = operands(*SIZES[size])
        scopes = [
            scope(given, ss, ss.asarray),
            scope(given, sp, sp.csr_array),
            scope(given, sparse, sparse.COO.from_scipy_sparse),
        ]
        print(f"\n| {size.title()}, ms | Sparsum | SciPy | pydata/sparse | Speed-up |")
        print("|---|--:|--:|--:|--:|")
        ratios = {}
        for name in options.names or CASES:
            ours, *theirs = times = measure(CASES[name], scopes, options.budget)
            ratios[name] = min(filter(None, theirs)) / ours
            cells = " | ".join("" if time is None else f"{time * 1e3:.3g}" for time in times)
            print(f"| {name} | {cells} | {ratios[name]:.2f} |", flush=True)
        slower = ", ".join(name for name, ratio in ratios.items() if ratio < 1) or "none"
        mean, median = (f(ratios.values()) for f in (statistics.geometric_mean, statistics.median))
        print(f"\nGeometric mean {mean:.2f}, median {median:.2f}. Slower: {slower}.")


if __name__ == "__main__":
    main()
