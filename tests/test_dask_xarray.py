"""Tensors as Dask's chunks, on a real local cluster, and as xarray's data."""

import os
import re
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.sparse.linalg import svds

import sparsum as ss

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
xr = pytest.importorskip("xarray")

PAGE = (Path(__file__).parent.parent / "docs/interop.md").read_text("utf-8")
MANUAL = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))

rng = np.random.default_rng(0)
M = np.where(rng.random((8, 6)) < 0.3, rng.normal(size=(8, 6)), 0)
X = rng.random((6, 3))


def assert_same(result, expected, is_sparse):
    assert (isinstance(result, ss.Tensor) and not result.format.is_dense) == is_sparse
    np.testing.assert_allclose(ss.asarray(result).to_numpy(), expected, atol=1e-12, strict=True)


@pytest.fixture(scope="module")
def client():
    loopback = "127.0.0.1"
    with mock.patch.dict(os.environ):  # A cluster sets variables in this process too.
        os.environ.pop("SPARSUM_NUM_THREADS", None)
        with (
            distributed.LocalCluster(
                n_workers=2,
                threads_per_worker=2,
                host=loopback,
                dashboard_address=f"{loopback}:0",
                worker_dashboard_address=f"{loopback}:0",
            ) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            yield client


def test_a_cluster_computes_on_one_thread_for_each_task(client):
    def jobs(array):
        d = da.from_array(array, chunks=(4, 3))
        sparse = [
            np.exp(d) * 2,
            d * array,
            d.T @ d,
            da.tensordot(d, d.T, 1),
            da.concatenate([d, d]),
        ]
        return sparse, [d.sum(0), d.max(1), d.mean(), d @ X, da.tensordot(d, d, 2)]

    for is_sparse, ours, theirs in zip((True, False), jobs(ss.asarray(M, format="csr")), jobs(M)):
        for result, job in zip(client.compute(ours, sync=True), theirs):
            assert_same(result, job.compute(scheduler="sync"), is_sparse)

    def extra_threads():
        from sparsum.runtime import threads

        ss.asarray(np.ones((1000, 1000)), format="csr") @ np.ones(1000)
        return int(threads.state[threads.Field.STARTED])

    assert list(client.run(extra_threads).values()) == [0, 0]


def test_the_manual_runs_on_a_cluster(client):
    with dask.config.set(scheduler=client):
        exec(MANUAL + "    whole = X.compute()\n", names := {})
    assert names["whole"].format == "csr"
    assert names["largest"] == pytest.approx(svds(names["whole"], 1)[1][0], rel=1e-4)


def test_the_manuals_job_holds_few_blocks_at_once(monkeypatch):
    load, blocks, alive = ss.load, [], []

    def counting(path):
        blocks.append(weakref.ref(block := load(path)))
        alive.append(sum(ref() is not None for ref in blocks))
        return block

    monkeypatch.setattr(ss, "load", counting)
    with dask.config.set(scheduler="sync"):
        exec(MANUAL, {})
    assert len(alive) == 5 * 8
    assert max(alive) <= 2


def test_dask_knows_a_tensors_size_and_identity():
    from dask.base import tokenize
    from dask.sizeof import sizeof

    A = ss.asarray(M, format="csr")
    assert sizeof(A) == A.nbytes
    assert tokenize(A) == tokenize(A)
    assert len({tokenize(t) for t in (A, A.with_fill(1), A * 2, A.T)}) == 4


@pytest.mark.parametrize(
    ("code", "is_sparse"),
    [
        ("a + d", True),
        ("d.rechunk((5, 5))[1:7:2, [4, 0]]", True),
        ("da.einsum('ij,kj->ik', d, d)", True),
        ("da.einsum('ij,jk->ik', d.astype('f4'), X.astype('f4'), dtype='f8')", False),
        ("da.zeros_like(d) + da.full_like(d, 2)", True),
        ("d.var(0)", False),
        ("d.argmax(1)", False),
    ],
)
def test_dask_functions(code, is_sparse):
    result, expected = (
        eval(code, globals() | {"a": a, "d": da.from_array(a, (4, 3))}).compute(scheduler="sync")
        for a in (ss.asarray(M, format="csr"), M)
    )
    assert_same(result, expected, is_sparse)


@pytest.mark.parametrize(
    ("code", "is_sparse"),
    [
        ("np.exp(x).T.isel(row=[1, 3])", True),
        ("xr.concat([x, x.where(x > 0)], 'row').fillna(0)", True),
        ("x.stack(both=('row', 'column'))", True),
        ("x.rolling(row=2).sum()", True),
        ("x.where(x != 0).mean('row')", False),
        ("x.where(x <= 0).argmax('column')", False),
        ("x.where(x <= 0).cumsum('row')", False),
        ("x.groupby('group').sum()", False),
        ("x @ xr.DataArray(X, dims=('column', 'k'))", False),
        ("x.chunk(row=3).sum('row').compute(scheduler='sync')", False),
    ],
)
def test_xarray(code, is_sparse):
    labels = {"dims": ("row", "column"), "coords": {"group": ("row", np.arange(8) % 3)}}
    result, expected = (
        eval(code, globals() | {"x": xr.DataArray(data, **labels)})
        for data in (ss.asarray(M, format="csr"), M)
    )
    assert result.dims == expected.dims
    assert_same(result.data, expected.data, is_sparse)


@pytest.mark.parametrize("function", [np.nanargmin, np.nanargmax, np.nancumsum, np.nancumprod])
def test_skipping_nan(function):
    dense = np.array([[np.nan, 2, np.nan], [0, np.nan, -1]])
    tensor = ss.asarray(dense, format="csr", fill_value=np.nan)
    for axis in None, 0, 1:
        assert_same(function(tensor, axis), function(dense, axis), False)
    with pytest.raises(ValueError, match="All-NaN"):
        np.nanargmax(tensor[:1], axis=0)
