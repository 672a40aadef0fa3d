"""Random operands large enough for the paths that only pay at some size, against SciPy."""

import os

import numpy as np
import pytest
import scipy.sparse
from support import forced_threads, pick

import sparsum as ss

CASES = int(os.environ.get("SPARSUM_CASES", "80"))


def random_entries(rng, n):
    """Whole values, with duplicates, in rows that are empty, short or very long."""
    count = pick(rng, [3 * n, 80_000, 150_000])
    rows = (n * rng.random(count) ** pick(rng, [1, 1, 2])).astype(int)
    columns = (rows + rng.integers(pick(rng, [40, 300, n]), size=count)) % n
    dtype = pick(rng, ["f8", "f8", "f4", "i4", "i8", "c16"])
    return rng.integers(1, 4, count).astype(dtype), (rows, columns)


# Each takes two matrices and a dense factor.
PROGRAMS = [
    lambda a, b, u: a @ b,
    lambda a, b, u: a + b,
    lambda a, b, u: a - b + a.T,
    lambda a, b, u: a * b,
    lambda a, b, u: ((a @ b) * a).sum(),
    lambda a, b, u: a * (u @ u[::-1].T),
    lambda a, b, u: (a * (u @ u.T)).sum(1),
    lambda a, b, u: a @ u + b.T @ u,
    lambda a, b, u: a.sum(0) + b.sum(1) + a.T @ u[:, 0],
]


def dense(result):
    if isinstance(result, ss.Tensor):
        return result.to_numpy()
    return result.toarray() if scipy.sparse.issparse(result) else result


@pytest.mark.parametrize("seed", range(CASES // 3))
def test_against_scipy(seed):
    rng = np.random.default_rng([11, seed])
    n = pick(rng, [700, 2000, 4100])
    (values, coords), (_, others) = random_entries(rng, n), random_entries(rng, n)
    entries = [(values, coords), (np.resize(values, len(others[0])), others)]
    formats = [pick(rng, ["csr", "csr", "csr", "csc", "dcsr", "coo"]) for _ in entries]
    ours = [ss.from_coords(c, v, (n, n), format=f) for (v, c), f in zip(entries, formats)]
    theirs = [scipy.sparse.csr_array(pair, (n, n)) for pair in entries]
    assert [t.nnz for t in ours] == [s.nnz for s in theirs]
    u = rng.integers(2, size=(n, pick(rng, [5, 16, 32, 64]))).astype(values.dtype)
    program = PROGRAMS[seed % len(PROGRAMS)]
    expected = dense(program(*theirs, u))
    for threads in (1, 3):
        ss.set_num_threads(threads)
        result = ss.jit(program)(*ours, u)
        np.testing.assert_allclose(dense(result), expected, 1e-5 * (values.dtype == "f4"))
        if isinstance(result, ss.Tensor) and result.ndim == 2:
            again = ss.from_buffers(result.format, result.shape, result.buffers)
            np.testing.assert_equal(again.buffers, result.buffers)  # It was sorted already.


def test_a_product_wider_than_one_word_of_flags():
    rng, n = np.random.default_rng(0), 600_000
    a = scipy.sparse.random_array((300, 2000), density=0.02, format="csr", rng=rng)
    b = scipy.sparse.random_array((2000, n), density=2e-4, format="csr", rng=rng)
    assert "flags" in ss.source("ij,jk->ik", a, b, stage="nest")
    product, expected = (ss.asarray(a) @ ss.asarray(b)).to_scipy(), (a @ b).sorted_indices()
    np.testing.assert_array_equal(product.indices, expected.indices)
    np.testing.assert_allclose(product.data, expected.data)


@pytest.mark.parametrize("format", ["coo", "dcsr"])
def test_threads_see_disorder_between_their_shares(format):
    tensor = ss.from_coords([range(12), range(12)], np.arange(1.0, 13), (12, 12), format=format)
    for place in range(11):
        buffers = {name: array.copy() for name, array in tensor.buffers.items()}
        for name in ("coordinates0", "coordinates1", "values"):
            buffers[name][place : place + 2] = buffers[name][place : place + 2][::-1].copy()
        with forced_threads(3):
            np.testing.assert_equal(
                ss.from_buffers(format, (12, 12), buffers).buffers, tensor.buffers
            )


@pytest.mark.parametrize("shape", [(60_000, 50), (300, 300, 9)])
def test_a_list_with_short_runs_is_taken_one_by_one(shape):
    rng = np.random.default_rng(0)
    full = rng.integers(-9, 9, shape) * (rng.random(shape) < 0.1) * 1.0
    listed, x = ss.asarray(full, format="coo"), rng.integers(5, size=shape[-1]) * 1.0
    programs = [
        lambda t: t @ x,
        lambda t: t.T @ np.ones(len(full)),
        lambda t: ss.asarray(t).asformat("csr" if t.ndim == 2 else "dense,dense,compressed"),
        lambda t: (t * x).sum(tuple(range(1, t.ndim))) ** 2,
        lambda t: t.max(-1),
        lambda t: t.sum(0),
    ]
    assert "one by one" in ss.jit(programs[3]).explain(listed)
    for program in programs:
        with forced_threads(3):
            np.testing.assert_array_equal(dense(ss.jit(program)(listed)), dense(program(full)))


@pytest.mark.parametrize("format", ["csr", "csf", "coo", "bsr(2,3)"])
def test_a_small_result_is_gathered_without_sorting(format):
    rng = np.random.default_rng(0)
    full = rng.integers(-2, 3, (4000, 20, 30)) * (rng.random((4000, 20, 30)) < 0.1)
    full[:, 3], full[:, :, ::7] = 0, 0
    tensor = ss.asarray(full, format="csf")
    assert "several indices" in ss.source("ijk->jk", tensor, format=format, stage="nest")
    total = ss.einsum("ijk->jk", tensor, format=format)
    np.testing.assert_array_equal(total.to_numpy(), full.sum(0))
    np.testing.assert_array_equal(tensor.max(0).to_numpy(), full.max(0))
    np.testing.assert_array_equal(tensor.sum(0).pattern().to_numpy(), full.any(0))


@pytest.mark.parametrize("rows", [9_000, 200_000])
def test_only_the_long_rows_among_short_ones_take_vectors(rows):
    rng = np.random.default_rng(0)
    coords = (rows * rng.random(30_000) ** 6).astype(int), rng.integers(500, size=30_000)
    a = scipy.sparse.csr_array((rng.integers(-9, 9, 30_000) * 1.0, coords), (rows, 500))
    tensor, x = ss.asarray(a), rng.integers(5, size=500) * 1.0
    assert "lanes from" in ss.source("ij,j->i", tensor, x, stage="nest")
    np.testing.assert_array_equal(tensor @ x, a @ x)
    np.testing.assert_array_equal(dense(tensor.max(1)), a.max(1).toarray())
