"""Threads and memory."""

import functools
import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from support import forced_threads, python

import sparsum as ss
from sparsum.runtime import memory, recycle

S = scipy.sparse.random_array((3000, 3000), density=0.01, format="csr", rng=0)
X = np.random.default_rng(0).random((3000, 20))


def bits(result):
    buffers = result.buffers.values() if isinstance(result, ss.Tensor) else [result]
    return [buffer.tobytes() for buffer in buffers]


@pytest.mark.parametrize(
    "compute",
    [
        lambda a: a @ X[:, 0],
        lambda a: a @ X,
        lambda a: a @ a,
        lambda a: a + a.T,
        lambda a: a.sum(),
        lambda a: a.asformat("coo").sum(1),
        lambda a: ss.einsum("ij,jk,ik->", a, a, a),
        lambda a: ss.from_coords([S.indices % 50] * 2, S.data, (50, 50)),
        lambda a: ss.from_coords([S.indices % 50] * 3, S.data, (50, 50, 50)),
    ],
)
def test_bits_do_not_depend_on_the_thread_count(compute):
    results = []
    for count in (1, 2, 7, 64):
        ss.set_num_threads(count)
        results.append(bits(compute(ss.asarray(S))))
    assert all(result == results[0] for result in results)


def test_scattering_repeats_for_one_thread_count():
    ss.set_num_threads(5)
    a = ss.asarray(S).T
    assert len({bits(a @ X[:, 0])[0] for _ in range(50)}) == 1


@pytest.mark.parametrize("format", ["csr", "dcsr", "coo"])
def test_products_with_long_and_short_rows(format):
    """Enough rows to run out of stamps, and rows on both sides of each sorting threshold."""
    rng, n = np.random.default_rng(1), 300_000
    rows = np.r_[rng.integers(n, size=n), np.repeat(np.arange(200), np.arange(200))]
    source = scipy.sparse.coo_array(
        (np.ones(len(rows)), (rows, rng.integers(n, size=len(rows)))), (n, n)
    )
    ss.set_num_threads(1)
    a = ss.asarray(source, format=format)
    product, expected = (
        (a @ a).asformat("csr").to_scipy(),
        (source @ source).tocsr().sorted_indices(),
    )
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(product, name), getattr(expected, name))


def test_many_python_threads():
    a = ss.asarray(S)

    def job(number):
        width = 1 + number % 20
        return np.allclose(a @ X[:, :width], S @ X[:, :width]) and (a + a).nnz == S.nnz

    with forced_threads(4), ThreadPoolExecutor(8) as pool:
        assert all(pool.map(job, range(200)))


def test_the_gil_is_released():
    """This thread is never asked to yield, so the other can only run inside a kernel."""
    a, ready, ran = ss.asarray(S), threading.Lock(), []
    ss.set_num_threads(1)
    a.sum()
    ready.acquire()
    other = threading.Thread(target=lambda: ran.append(ready.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        ready.release()
        for _ in range(10_000):
            if a.sum() is not None and ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def threaded_product(dtype):
    a = ss.asarray(np.ones((1, 100000), dtype), format="csc")
    return (a @ np.ones(100000, dtype)).item()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork():
    with forced_threads(3):
        assert threaded_product(float) == 100000
        with multiprocessing.get_context("fork").Pool(2) as pool:
            # The second type has not been compiled before the fork.
            assert pool.map_async(threaded_product, [float, np.uint32]).get(60) == [100000] * 2
        assert threaded_product(float) == 100000


def test_workers_start_only_for_large_jobs():
    code = """
from sparsum.runtime import threads
for n in (10, 1000):
    ss.asarray(np.ones((n, n)), format="csr") @ np.ones(n)
    print(threads.state[threads.Field.STARTED])
"""
    assert python(code, SPARSUM_NUM_THREADS="3") == ["0", "2"]


@pytest.mark.parametrize(
    "compute",
    [
        lambda a: a @ a,
        lambda a: a + a,
        lambda a: a @ X,
        lambda a: a.asformat("csc"),
        lambda a: ss.einsum("ij,ik,jk->ij", a, X, X),
    ],
)
def test_peak_memory_is_the_result_and_workspaces(compute, monkeypatch):
    monkeypatch.setattr(recycle, "SIZES", range(0))
    a = ss.asarray(S)
    ss.set_num_threads(2)
    compute(a)
    tracemalloc.start()
    result = compute(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    stages = 2 * 12 * 2**18 * (result.shape == a.shape and result.format == "csr")
    assert peak <= result.nbytes + 2 * 24 * 4096 + stages + 10_000


def test_a_result_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**25)
    column = ss.asarray(np.ones((4000, 1)), format="csr")
    with pytest.raises(MemoryError, match=r"matrix product \(coordinates\) needs 0.06 GiB"):
        column @ column.T
    assert (column.T @ column).item() == 4000


def test_memory_is_recycled_only_after_its_last_view():
    new = functools.partial(recycle.empty, 50_000, np.dtype(float), 400_000)
    first = new()
    address, view = first.ctypes.data, first[10:].view()
    del first
    assert new().ctypes.data != address
    del view
    assert address in [array.ctypes.data for array in (new(), new())]


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_result_too_large_for_the_stage_is_counted_first(format, monkeypatch):
    monkeypatch.setattr(recycle, "SIZES", range(0))
    column = scipy.sparse.coo_array((np.arange(1.0, 1501), (range(1500), [0] * 1500)), (1500, 1500))
    a, b = (ss.asarray(m, format=format) for m in (column, column.T))
    assert ((a @ b).to_scipy() != column @ column.T).nnz == 0
    tracemalloc.start()
    result = a @ b
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 1.05 * result.nbytes
