"""Sparse tensors beside broadcast arrays stay unevaluated, and their sums stay accurate."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from support import pick

import sparsum as ss
from sparsum.lazy import background, blocks

PROGRAMS = {
    "product": lambda z, v, u: z @ v,
    "transposed product": lambda z, v, u: u.T @ z,
    "sums": lambda z, v, u: z.sum(0) @ v + z.sum() + z.sum(1)[3],
    "variances": lambda z, v, u: (z**2).sum(0) + (z * z).mean(0),
    "gram": lambda z, v, u: z.T @ z,
    "weighted": lambda z, v, u: (z * v[:, 0]).sum(1),
    "extremes": lambda z, v, u: abs(z).max(0) - z.min(),
    "einsum": lambda z, v, u: np.einsum("ij,jk,ik->k", z, v, u),
}
CENTRINGS = {
    "columns": lambda x: (x - x.mean(0)) / (1 + abs(x).mean(0)),
    "rows and columns": lambda x: x - x.mean(0) - x.mean(1, keepdims=True) + x.mean(),
    "scaled both ways": lambda x: (x - x.mean(0)) * x.sum(1, keepdims=True),
    "outer product": lambda x: x - np.outer(x.sum(1), x.mean(0)),
    "not separable": lambda x: np.tanh(x + x.mean(0) * x.mean(1, keepdims=True)),
}


def elements(result):
    return result.to_numpy() if isinstance(result, ss.Tensor) else result


@pytest.mark.parametrize("centring", CENTRINGS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_numpy(program, centring, monkeypatch):
    monkeypatch.setattr(background, "SMALL", 0)
    rng = np.random.default_rng([len(program), len(centring)])
    array = rng.random((90, 70)) * (rng.random((90, 70)) < 0.1)
    array[:, 0] = pick(rng, [0, 1e3]) + rng.random(90)
    x, v, u = (
        ss.asarray(array, format=pick(rng, ["csr", "csc", "coo"])),
        rng.random((70, 2)),
        rng.random((90, 2)),
    )
    centre, use = CENTRINGS[centring], PROGRAMS[program]
    expected = use(centre(array), v, u)
    for result in (
        use(centre(x), v, u),
        use(ss.jit(centre)(x), v, u),
        ss.jit(lambda x, v, u: use(centre(x), v, u))(x, v, u),
    ):
        np.testing.assert_allclose(
            elements(result), expected, 1e-9, 1e-12 * abs(expected).max() + 1e-11
        )


def test_nothing_as_large_as_the_shape_is_made():
    rng = np.random.default_rng(0)
    s = scipy.sparse.random_array((10**6, 10**5), density=3e-6, format="csr", rng=rng)
    mean, v, u = s.mean(0), rng.random(10**5), rng.random(10**6)
    x = ss.asarray(s)
    z = (x - x.mean(0)) / (1 + mean)
    assert "unevaluated" in repr(z) and z.nbytes < 2 * x.nbytes and z.format == "dense"
    np.testing.assert_allclose(z @ v, s @ (v / (1 + mean)) - mean @ (v / (1 + mean)))
    np.testing.assert_allclose(z.T @ u, (s.T @ u - mean * u.sum()) / (1 + mean), atol=1e-12)
    np.testing.assert_allclose(
        (z * z).mean(0).to_numpy(), ((s * s).mean(0) - mean**2) / (1 + mean) ** 2
    )
    assert z.max().item() > 0.9 and z[5].shape == (10**5,)
    with pytest.raises(MemoryError):
        z.to_numpy()


def test_large_means_do_not_cancel():
    rng = np.random.default_rng(0)
    array = np.zeros((1000, 400), np.float32)
    array[:, :3] = 1e4 + rng.standard_normal((1000, 3))
    array[:, 3:] = rng.random((1000, 397)) * (rng.random((1000, 397)) < 0.02)
    array[7, 2] = 0
    mean = array.mean(0, dtype=float).astype(np.float32)
    z, exact = ss.asarray(array, format="csr") - mean, (array - mean).astype(float)
    gram, v = exact.T @ exact, rng.standard_normal(400).astype(np.float32)
    scale = np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    assert (z.T @ z).dtype == np.float32 and (
        abs((z.T @ z).to_numpy() - gram) <= 1e-5 * scale
    ).all()
    np.testing.assert_allclose((z * z).sum(0).to_numpy(), gram.diagonal(), 1e-5)
    np.testing.assert_allclose(z @ v, exact @ v, 1e-5, 1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_later_writes_do_not_change_it(fused):
    array, mean = np.eye(3), np.arange(3.0)
    x = ss.asarray(array, format="csr")
    z = (ss.jit(np.subtract) if fused else np.subtract)(x, mean)
    mean += 5
    x *= 2
    assert isinstance(z, ss.Tensor) and np.array_equal(z.to_numpy(), array - np.arange(3.0))


def test_a_column_with_a_large_mean_is_stored_in_full():
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((2000, 300), density=0.02, dtype=np.float32, rng=0).toarray()
    x[1:, 3], x[:, 4] = 1e4 + rng.random(1999), 1e4 + rng.random(2000)
    z, exact = ss.asarray(x, format="csr") - x.mean(0), (x - x.mean(0)).astype(float)
    assert background.split(z._data.value).summands
    for v in rng.random((3, 2000), np.float32):  # The later products are replayed.
        np.testing.assert_allclose(z.T @ v, exact.T @ v, 1e-3, 1e-3)


def test_a_subscript_builds_only_what_it_picks():
    x = scipy.sparse.random_array((10**6, 10**5), density=1e-7, format="csr", rng=0)
    rows = [x.tocoo().row[0], 7]
    picked = (ss.asarray(x) - x.mean(0))[rows]
    np.testing.assert_allclose(elements(picked), x[rows].toarray() - x.mean(0))


@pytest.mark.parametrize("name", CENTRINGS)
def test_a_pickle_is_unevaluated_too(name):
    x = ss.asarray(scipy.sparse.random_array((900, 700), density=0.01, format="csr", rng=0))
    z, v = ss.jit(CENTRINGS[name])(x), np.arange(700.0)
    product = z @ v
    copy = pickle.loads(text := pickle.dumps(z))
    assert len(text) < 3 * x.nbytes and "unevaluated" in repr(copy)
    np.testing.assert_array_equal(copy @ v, product)
    np.testing.assert_array_equal(copy.to_numpy(), z.to_numpy())


def residual(x, u, v):
    return x - 0.5 * u @ v.T


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_low_rank_term_agrees_with_numpy(program):
    rng = np.random.default_rng(len(program))
    array = rng.random((500, 400)) * (rng.random((500, 400)) < 0.02)
    u, v = rng.standard_normal((2, 500, 3))
    x, v, use = ss.asarray(array, format="csr"), v[:400], PROGRAMS[program]
    expected, z = use(residual(array, u, v), v, u), ss.jit(residual)(x, u, v)
    assert "unevaluated" in repr(z)
    fused = ss.jit(lambda x, u, v: use(residual(x, u, v), v, u))
    for result in (use(z, v, u), fused(x, u, v)):
        np.testing.assert_allclose(elements(result), expected, 0, 1e-12 * abs(expected).max())


def test_a_low_rank_term_is_never_built():
    rng = np.random.default_rng(0)
    s = scipy.sparse.random_array((10**6, 10**5), density=1e-6, format="csr", rng=rng)
    u, v, w = rng.random((10**6, 2)), rng.random((10**5, 2)), rng.random(10**5)
    z = ss.jit(residual)(ss.asarray(s), u, v)
    np.testing.assert_allclose(z @ w, s @ w - u @ (w @ v) / 2)
    np.testing.assert_allclose(z[::2, w > 0.5] @ w[w > 0.5], (z @ (w * (w > 0.5)))[::2])
    squares = (s * s).sum() - (u * (s @ v)).sum() + ((u.T @ u) * (v.T @ v)).sum() / 4
    value, by_u = ss.value_and_grad(lambda u, v, x: (residual(x, u, v) ** 2).sum())(u, v, s)
    np.testing.assert_allclose(value, squares)
    np.testing.assert_allclose(by_u, u @ (v.T @ v) / 2 - s @ v, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_close_low_rank_fit_does_not_cancel(dtype):
    rng = np.random.default_rng(0)
    u, v = (np.eye(4, dtype=dtype)[rng.integers(4, size=n)] * 1024 for n in (600, 500))
    array = (u @ v.T / 2) * (1 + np.finfo(dtype).eps ** 0.5 * rng.random((600, 500), dtype))
    z, exact = ss.jit(residual)(ss.asarray(array, format="csr"), u, v), residual(array, u, v)
    close = {"rtol": 1e3 * np.finfo(dtype).eps}
    np.testing.assert_allclose((z**2).sum().item(), (exact**2).sum(dtype=float), **close)
    np.testing.assert_allclose(z @ np.ones(500, dtype), exact.sum(1, dtype=float), **close)


@pytest.mark.parametrize("name", CENTRINGS)
@pytest.mark.parametrize(
    "key", [np.s_[::-2], np.s_[5:, np.arange(700) % 3 > 0], np.ix_(range(600), [*range(300)] * 2)]
)
def test_a_large_subscript_stays_unevaluated(name, key):
    s = scipy.sparse.random_array((900, 700), density=0.01, format="csr", rng=0)
    picked = ss.jit(CENTRINGS[name])(ss.asarray(s))[key]
    assert "unevaluated" in repr(picked)
    np.testing.assert_allclose(picked.to_numpy(), CENTRINGS[name](s.toarray())[key], atol=1e-14)


def test_any_and_all_skip_the_absent_elements():
    x = ss.from_coords([[3], [5]], [np.nan], (10**7, 10**6))
    z = x - np.arange(10.0**6)
    assert np.isnan(z).any() and not (z <= 0).all() and (z <= 0).all(0).sum() == 10**6 - 1


@pytest.mark.parametrize("options", [{}, {"rowvar": False}, {"bias": True}, {"ddof": 3}])
def test_covariances_with_large_means(options):
    rng = np.random.default_rng(0)
    array = (rng.random((300, 400)) * (rng.random((300, 400)) < 0.05)).astype(np.float32)
    array[0], array[:, 0] = 1e4 + rng.random(400), 1e4 + rng.random(300)
    x, expected = ss.asarray(array, format="csr"), np.cov(array, **options)
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    found = np.cov(x, **options)
    assert found.dtype == expected.dtype and (abs(elements(found) - expected) < 1e-12 * scale).all()


@pytest.mark.parametrize("shape", [(5,), (1, 5), (3, 5)])
@pytest.mark.parametrize("rowvar", [True, False])
@pytest.mark.parametrize("dtype", [int, complex])
def test_small_covariances_agree_with_numpy(shape, rowvar, dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(4, size=shape) * dtype(1 + 1j if dtype is complex else 1) for _ in "xy")
    for function in (np.cov, np.corrcoef) if rowvar or shape != (1, 5) else ():
        for arrays in ((x,), (x, y)):
            found = function(*(ss.asarray(a, format="csf") for a in arrays), rowvar=rowvar)
            np.testing.assert_allclose(
                elements(found), function(*arrays, rowvar=rowvar), strict=True, atol=1e-12
            )


def test_a_slice_of_a_diagonal_picks_along_both_its_axes():
    rng = np.random.default_rng(0)
    array, mean = (
        rng.random((4, 4, 40_000)) * (rng.random((4, 4, 40_000)) < 0.01),
        rng.random(40_000),
    )
    picked = ss.jit(lambda x, mean: np.einsum("iij->ij", x - mean)[1:])
    found = picked(ss.asarray(array, format="csf"), mean)
    np.testing.assert_array_equal(elements(found), np.einsum("iij->ij", array - mean)[1:])


def centred(rng, shape=(600, 250)):
    dense = rng.integers(-3, 4, shape) * (rng.random(shape) < 0.03).astype(float)
    return scipy.sparse.csr_array(dense), rng.integers(-3, 4, shape[1]).astype(float)


@pytest.mark.parametrize("program", [lambda z, v: z, lambda z, v: z.T, lambda z, v: z.ravel()])
def test_an_array_from_jit_is_not_its_computed_elements(program):
    s, mean = centred(np.random.default_rng(0))
    z = ss.asarray(s) - mean
    z.to_numpy()
    ss.jit(program)(z, mean)[...] = 7
    np.testing.assert_array_equal(z.to_numpy(), s.toarray() - mean)


def test_later_writes_to_borrowed_values_do_not_change_it():
    s, mean = centred(np.random.default_rng(0))
    x, expected = ss.asarray(s, copy=False), s.toarray() - mean
    z, transposed = x - mean, x.T - mean[:, None]
    s.data[:] = 9
    np.testing.assert_array_equal(z.to_numpy(), expected)
    np.testing.assert_array_equal(transposed.to_numpy(), expected.T)


def test_updates_averages_and_positions_do_not_build_it():
    x = ss.from_coords([[0, 1, 5], [0, 0, 2]], [-4.0, -4.0, 8.0], (10**6, 10**5))
    before = x - np.ones(10**5)
    z = before.copy()
    z /= np.full(10**5, 2.0)
    z *= 4
    assert z[5, 2] == 14 and before[5, 2] == 7
    assert np.ptp(z, 0).tolist()[:3] == [8, 0, 16] and z.argmax(0).tolist()[:3] == [2, 0, 5]
    assert np.average(z, 0, np.ones(10**6))[1] == -2


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("with_nan", [False, True])
def test_positions_and_largest_entries_agree_with_numpy(format, with_nan, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ENTRIES", 20_000)
    s, mean = centred(np.random.default_rng(1))
    if with_nan:
        s.data[40], mean[7] = np.nan, np.nan
    x, expected = ss.asarray(s, format=format), s.toarray() - mean
    z = x - mean
    for find, axis in [(np.argmax, 0), (np.argmin, 0), (np.argmax, 1), (np.argmin, None)]:
        np.testing.assert_array_equal(elements(find(z, axis)), find(expected, axis))
    np.testing.assert_array_equal(ss.topk(z, 3).to_numpy(), ss.topk(expected, 3).to_numpy())
    assert z.nbytes < expected.nbytes / 4
