"""Sparse tensors beside broadcast arrays stay unevaluated, and their sums stay accurate."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from support import pick

import sparsum as ss
from sparsum.lazy import background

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
    "not separable": lambda x: np.tanh(x + x.mean(0) * x.mean(1, keepdims=True)),
}


def elements(result):
    return result.to_numpy() if isinstance(result, ss.Tensor) else result


@pytest.mark.parametrize("centring", CENTRINGS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_numpy(program, centring, monkeypatch):
    monkeypatch.setattr(background, "_SMALL", 0)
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
