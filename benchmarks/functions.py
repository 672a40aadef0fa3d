"""Times the functions of the namespace beside SciPy and pydata/sparse.

Run it as `python -m benchmarks.functions [name ...]`. Each library gets its usual matrix: CSR, or
COO for pydata/sparse. `--format` and `--sizes` try others. Results are checked against each other
before they are timed.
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

SIZES = {  # Rows, columns and entries.
    "small": (100, 100, 1000),
    "large": (100_000, 100_000, 2_000_000),
    "wide": (200, 1_000_000, 2_000_000),
    "tall": (1_000_000, 200, 2_000_000),
    "hypersparse": (4_000_000, 4_000_000, 20_000),
}
SAME = "="


class Case(NamedTuple):
    """Expressions in `xp`, the library. A rival's is `SAME`, or None if it lacks the function."""

    ours: str
    scipy: str | None = SAME
    pydata: str | None = SAME


def _alike(
    names: str, arguments: str, scipy: str | None = None, pydata: str | None = SAME
) -> dict[str, Case]:
    """A rival's expression has `{}` for the name."""
    return {
        name: Case(f"xp.{name}({arguments})", *(t and t.format(name) for t in (scipy, pydata)))
        for name in names.split()
    }


def _operators(**symbols: str) -> dict[str, Case]:
    return {name: Case(f"A {symbol} B") for name, symbol in symbols.items()}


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
    **_alike("ones empty", "A.shape"),
    "full": Case("xp.full(A.shape, 2.0)", None),
    **_alike("zeros_like ones_like empty_like", "A"),
    "full_like": Case("xp.full_like(A, 2.0)", None),
    "from_buffers": Case(
        "xp.from_buffers('csr', A.shape, buffers)", "checked(buffers[::-1], A.shape)", None
    ),
    "diag": Case("xp.diag(x)", "xp.diags_array(x, format='csr')", None),
    "diags": Case(
        "xp.diags([x, x, x], [-1, 0, 1], (n, n))",
        "xp.diags_array([x, x, x], offsets=[-1, 0, 1], shape=(n, n), format='csr')",
        None,
    ),
    "random": Case(
        "xp.random(A.shape, len(v) / (m * n)).nnz",
        "xp.random_array(A.shape, density=len(v) / (m * n), format='csr', rng=0).nnz",
        "xp.random(A.shape, nnz=len(v)).nnz",
    ),
    "block": Case(
        "xp.block([[A, B], [None, A]])", "xp.block_array([[A, B], [None, A]], format='csr')", None
    ),
    "block_diag": Case("xp.block_diag([A, B])", "xp.block_diag([A, B], format='csr')", None),
    "element": Case("A[7, 9]"),
    "row": Case("A[7]"),
    "column": Case("A[:, 7]"),
    "row slice": Case("A[m // 4 : m // 2]"),
    "row steps": Case("A[::2]"),
    "column slice": Case("A[:, n // 4 : n // 2]"),
    "row gather": Case("A[rows]"),
    "row mask": Case("A[row_mask]"),
    "column gather": Case("A[:, columns]", "A[:, columns].sorted_indices()", None),
    "column mask": Case("A[:, column_mask]", SAME, None),
    "points": Case("A[points]", SAME, None),
    "mask": Case("A[A > 0.5]", SAME, None),
    "assign points": Case(*["assign(A, pairs, 1.0)"] * 2, None),
    "assign row": Case(*["assign(A, 7, x)"] * 2, None),
    "assign element": Case(*["assign(A, (7, 9), 1.0)"] * 2, None),
    "take": Case("xp.take(A, rows, axis=0)", "A[rows]"),
    **_alike("concat concatenate", "[A, B]", "xp.vstack([A, B])"),
    "vstack": Case("xp.vstack([A, B])", SAME, "xp.concatenate([A, B])"),
    "hstack": Case("xp.hstack([A, B])", SAME, "xp.concatenate([A, B], 1)"),
    "stack": Case("xp.stack([A, B])", None),
    "reshape": Case("A.reshape((m // 2, 2 * n))"),
    "ravel": Case("xp.ravel(K)", "K.reshape(-1)", "K.flatten()"),
    "transpose": Case("A.T"),
    "matrix_transpose": Case("xp.matrix_transpose(A)", "A.T"),
    "permute_dims": Case("xp.permute_dims(A, (1, 0))"),
    "swapaxes": Case("xp.swapaxes(A, 0, 1)", SAME, "A.swapaxes(0, 1)"),
    "moveaxis": Case("xp.moveaxis(A, 0, 1)", None),
    "squeeze": Case("xp.squeeze(A[None], 0)", None),
    "unstack": Case("xp.unstack(A[:10])[7]", None),
    "broadcast_arrays": Case("xp.broadcast_arrays(A, A[7])[0]", None),
    "expand_dims": Case("xp.expand_dims(A, axis=0)"),
    "broadcast_to": Case("xp.broadcast_to(A, (2, m, n))", None),
    "flip": Case("xp.flip(A, axis=0)", "A[::-1]"),
    "roll": Case("xp.roll(A, 5, axis=1)", None),
    "pad": Case("xp.pad(A, 2)", None),
    "tile": Case("xp.tile(A, (2, 1))", "xp.vstack([A, A])"),
    "repeat": Case("xp.repeat(A, 2, axis=0)", "A[np.arange(m).repeat(2)]"),
    "kron": Case("xp.kron(A, E)", "xp.kron(A, E, format='csr')"),
    **_alike("tril triu", "A", "xp.{}(A, format='csr')"),
    "diagonal": Case("A.diagonal()", SAME, "xp.diagonal(A)"),
    "trace": Case("A.trace()", SAME, None),
    **_operators(add="+", subtract="-", multiply="*", less="<", greater=">", not_equal="!="),
    **_alike("equal less_equal greater_equal logical_and logical_or logical_xor", "A, B"),
    **_alike("atan2 copysign hypot logaddexp nextafter", "A, B", None, "np.{}(A, B)"),
    **_alike("floor_divide remainder", "A, 0.3"),
    **_alike("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", "N, 3"),
    "bitwise_invert": Case("~N", None),
    "divide": Case("A / 2.5"),
    "negative": Case("-A"),
    "scale": Case("A * 2.5"),
    "scale rows": Case("A * y[:, None]"),
    "power": Case("A**2"),
    "compare": Case("A > 0.5"),
    **_alike("maximum minimum", "A, B", "A.{}(B)", "np.{}(A, B)"),
    "where": Case("xp.where(A > 0.5, A, B)", None),
    "clip": Case("xp.clip(A, 0, 0.5)", "A.minimum(0.5).maximum(0)"),
    "abs": Case("abs(A)"),
    **_alike("sin tan sinh tanh expm1 log1p sqrt sign floor ceil trunc conj", "A", "A.{}()"),
    **_alike("arcsin arctan arcsinh arctanh deg2rad rad2deg", "A", "A.{}()", "np.{}(A)"),
    **_alike("real imag", "Z", "Z.{}"),
    "square": Case("xp.square(A)", "A.power(2)"),
    "round": Case("xp.round(A)", "A.rint()"),
    **_alike("exp cos cosh acos isnan isinf isfinite signbit logical_not positive", "A"),
    **_alike("log log2 log10 acosh reciprocal", "P", None, "np.{}(P)"),
    "sum": Case("A.sum()"),
    "column sums": Case("A.sum(axis=0)"),
    **_alike("mean max min nanmax nanmin", "A, axis=1", "A.{}(axis=1)"),
    # pydata/sparse's are too slow to wait for.
    **_alike("argmax argmin", "A, axis=1", "A.{}(axis=1)", None),
    **_alike("prod any all nansum nanprod nanmean", "A, axis=1"),
    # pydata/sparse makes these dense. SciPy's users have the formula that can cancel.
    "var": Case("xp.var(A, axis=1)", "(A**2).mean(axis=1) - A.mean(axis=1) ** 2", None),
    "std": Case("xp.std(A, axis=1)", "((A**2).mean(axis=1) - A.mean(axis=1) ** 2) ** 0.5", None),
    "count_nonzero": Case("xp.count_nonzero(A, axis=1)", "A.count_nonzero(axis=1)", None),
    "diff": Case("xp.diff(A, axis=0)", "A[1:] - A[:-1]"),
    "nonzero": Case("xp.nonzero(A)[1]", "A.nonzero()[1]"),
    "argwhere": Case("xp.argwhere(A)", None),
    "sort": Case("xp.sort(A)", None),
    "unique_values": Case("xp.unique_values(A)", None),
    "unique_counts": Case("xp.unique_counts(A).counts", None),
    "matmul": Case("A @ x"),
    "dot": Case("xp.dot(A, x)", "A.dot(x)"),
    "einsum": Case("xp.einsum('ij,ij->i', A, B)", "(A * B).sum(axis=1)"),
    "tensordot": Case("xp.tensordot(A, X, axes=1)", "A @ X"),
    "vecdot": Case("xp.vecdot(A, B)", "(A * B).sum(axis=1)"),
    "outer": Case("xp.outer(K[7], K[9])", "K[[7]].T @ K[[9]]"),
    "matrix_power": Case("xp.linalg.matrix_power(T, 3)", SAME, "T @ T @ T"),
    "norm": Case("xp.linalg.norm(A)", SAME, None),
    "row norms": Case("xp.linalg.norm(A, axis=1)", SAME, None),
}


def assign(matrix: Any, key: Any, value: Any) -> Any:
    copy = matrix.copy()
    copy[key] = value
    return copy


def checked(buffers: Any, shape: tuple[int, int]) -> Any:
    """What `from_buffers` does, in SciPy."""
    matrix = sp.csr_array(buffers, shape, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    return matrix


def operands(m: int, n: int, entries: int, format: str) -> dict[str, Any]:
    rng = seeded()

    def matrix(m: int, n: int, entries: int) -> Any:
        return sp.random_array((m, n), density=entries / (m * n), format=format, rng=rng)

    A, side = matrix(m, n, entries), min(max(m, n), 2000)
    listed, by_row, order = A.tocoo(), A.tocsr(), rng.permutation(A.nnz)
    i, j = listed.row[order], listed.col[order]
    rows, columns = rng.permutation(m)[: m // 2], rng.permutation(n)[: n // 2]
    K = matrix(side, side, side**2 // 20)
    return {
        "A": A,
        "B": matrix(m, n, entries),
        "N": (A * 100).astype(int),
        "Z": A * (1 + 2j),
        "T": matrix(n, n, min(2 * n, entries)),
        "K": K,
        "E": sp.csr_array([[1.0, 2], [0, 3]]).asformat(format),
        "D": K.toarray(),
        "buffers": (by_row.indptr, by_row.indices, by_row.data),
        "i": i,
        "j": j,
        "v": listed.data[order],
        "points": (i[: entries // 20], j[: entries // 20]),
        "x": rng.random(n),
        "y": rng.random(m),
        "X": rng.random((n, 8)),
        "rows": rows,
        "columns": columns,
        "pairs": (rows[: len(columns)], columns[: len(rows)]),
        "row_mask": rng.random(m) < 0.5,
        "column_mask": rng.random(n) < 0.5,
        "m": m,
        "n": n,
        "np": np,
        "assign": assign,
        "checked": checked,
    }


def scope(given: dict[str, Any], xp: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    names = {name: convert(v) if sp.issparse(v) else v for name, v in given.items()}
    return names | {"xp": xp} | ({} if xp is sp else {"P": names["A"] + 1})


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
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "large"])
    parser.add_argument("--format", default="csr", choices=["csr", "csc", "coo"])
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each timing")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sp.SparseEfficiencyWarning)
    for size in options.sizes:
        given = operands(*SIZES[size], options.format)
        scopes = [
            scope(given, ss, ss.asarray),
            scope(given, sp, lambda matrix: matrix),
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
