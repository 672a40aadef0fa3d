"""The largest entries, of tensors and of products that are never built."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage
from support import forced_threads, pick, random_array, random_format

import sparsum as ss
from sparsum.lazy import blocks
from sparsum.runtime import recycle

FORMATS = ["csr", "csr", "dcsc", "coo", "bsr(2,2)", ("dense", "hashed")]


def assert_largest(result, values, stored, k):
    """A NaN is largest, and a tie goes to the lowest coordinate."""
    order = np.lexsort((-np.nan_to_num(values.astype(float), nan=np.inf), ~stored))
    kept = stored & (np.argsort(order) < k)
    dense, pattern = read_storage(result)
    np.testing.assert_array_equal(pattern, kept)
    np.testing.assert_allclose(dense[kept], values[kept])
    assert result.dtype == values.dtype


@pytest.mark.parametrize("seed", range(30))
def test_random_tensors(seed):
    rng = np.random.default_rng([9, seed])
    shape = [pick(rng, [0, 1, 5, 40, 40]) for _ in range(pick(rng, [1, 2, 2, 3]))]
    array = random_array(rng, shape, np.dtype(pick(rng, ["f8", "f4", "i1", "u8", "?"])), 0.5)
    if array.dtype.kind == "f":
        array[array == 1] = np.nan
    tensor = ss.asarray(array, format=pick(rng, ["dense", random_format(rng, len(shape))]))
    k = pick(rng, [0, 1, 3, 7, 10**30])
    with forced_threads(3):
        assert_largest(ss.topk(tensor, k), *read_storage(tensor), k)


PROGRAMS = {
    "neighbours": lambda t, u: t @ t.T,
    "normalised": lambda t, u: (n := t / (1 + t.sum(1, keepdims=True))) @ n.T,
    "threshold": lambda t, u: ((s := t @ t.T) * (s > 2)).prune(),
    "not yet seen": lambda t, u: ((t @ t.T @ t) * ~t.pattern()).prune(),
    "dense": lambda t, u: u @ u.T,
    "dense, not yet seen": lambda t, u: np.where(t.pattern(), -np.inf, u @ u.T[:, :50]),
    "some columns": lambda t, u: (t @ t.T)[:, 60:3:-2],
    "twice": lambda t, u: -ss.topk(t @ t.T, 9),
    "transposed between": lambda t, u: ss.topk(t @ t.T, 9).T,
    "three axes": lambda t, u: np.einsum("ij,jk,jl->ikl", t, u[:50], t.T),
}


@pytest.mark.parametrize("format", ["csr", "dcsc"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fused_product_gives_what_the_whole_one_does(name, format, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ENTRIES", 600)
    rng, program = np.random.default_rng(0), PROGRAMS[name]
    t = ss.asarray(abs(random_array(rng, (70, 50), np.dtype(float), 0.1)), format=format)
    u = rng.integers(5, size=(70, 3)).astype(float)
    whole = read_storage(ss.asarray(program(t, u)))
    fused = ss.jit(lambda t, u: ss.topk(program(t, u), 4))(t, u)
    if name == "normalised":  # Rounding may break its ties another way.
        np.testing.assert_allclose(np.sort(fused.to_numpy())[:, -4:], np.sort(whole[0])[:, -4:])
    else:
        assert_largest(fused, *whole, 4)


@pytest.mark.parametrize("seed", range(10))
def test_random_products_in_one_kernel(seed):
    rng = np.random.default_rng([10, seed])
    rows, columns = pick(rng, [(), (9,), (9,), (3, 4)]), pick(rng, [30, 900, 900])
    dtype, k = np.dtype(pick(rng, ["f8", "f4", "i2", "?"])), pick(rng, [1, 3, 40])
    a, b = (
        ss.asarray(random_array(rng, shape, dtype, pick(rng, [0.1, 0.8])), format=pick(rng, names))
        for shape, names in (((*rows, 50), ["csf", "coo"]), ((50, columns), FORMATS))
    )
    scale = pick(rng, [np.ones, np.arange])(columns).astype(
        dtype
    )  # Ever larger ones fill the list.
    program = pick(rng, [lambda a, b, s: a @ (b * s), lambda a, b, s: (a[..., 3:] @ b[3:]) * s])
    with forced_threads(3):
        fused = ss.jit(lambda *args: ss.topk(program(*args), k))(a, b, scale)
    assert_largest(fused, *read_storage(ss.asarray(program(a, b, scale))), k)


def test_rising_values_and_a_vast_axis():
    wide = ss.from_coords(
        [np.zeros(2000, int), np.arange(2000) << 30], np.arange(2000) // 3, (1, 2**50)
    )
    for k in (4, 2**40):
        result = ss.jit(lambda a, b, k=k: ss.topk(a @ b, k))(ss.asarray([[2]], format="csr"), wide)
        expected = [1995, 1996, 1998, 1999] if k == 4 else range(2000)
        np.testing.assert_array_equal(result.buffers["coordinates1"] >> 30, expected)


@pytest.mark.parametrize(
    "product",
    [lambda t: t @ t.T, lambda t: (((s := t @ t.T) * (s > 0.1)).prune())[:, 1:]],
    ids=["plain", "pruned"],
)
def test_memory_is_for_the_result_and_one_block(product, monkeypatch):
    monkeypatch.setattr(recycle, "SIZES", range(0))
    ss.set_num_threads(1)
    t = ss.asarray(scipy.sparse.random_array((8000, 40), density=0.2, format="csr", rng=0))
    tracemalloc.start()
    result = ss.jit(lambda t: ss.topk(product(t), 10))(t)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nnz > 79_000 and peak < 60e6  # The product would take 600 MB.


def test_bad_arguments():
    for tensor, k, error in (
        ([1.0], -1, ValueError),
        ([1.0], 1.5, ValueError),
        ([1j], 1, TypeError),
    ):
        with pytest.raises(error):
            ss.topk(ss.asarray(tensor), k)
