"""Subscripts and assignment agree with NumPy, in any format and with any fill."""

import os

import numpy as np
import pytest
from support import assert_same, pick, random_array

import sparsum as ss

FORMATS = {1: ["csf"], 2: ["csr", "csc", "coo", "dense"], 3: ["csf", "dense"]}
M = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 0], [5, 0, 0, 6]])


def random_key(rng, shape):
    def item(size):
        ends = (pick(rng, [None, rng.integers(-size - 1, size + 2)]) for _ in range(2))
        return pick(
            rng,
            [
                int(rng.integers(-size, size)),
                slice(None),
                slice(*ends, pick(rng, [1, 1, -1, 2])),
                rng.integers(-size, size, 3),
                rng.integers(0, size, (2, 1)).tolist(),
            ],
        )

    items = [item(size) for size in shape]
    if rng.random() < 0.2:
        rank = rng.integers(1, len(shape) + 1)
        items = [rng.random(shape[:rank]) < 0.5, *[slice(None, None, -1)] * (len(shape) - rank)]
    if rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), pick(rng, [None, Ellipsis]))
    return tuple(items)


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 6, pick(rng, [1, 2, 2, 2, 3])).tolist())
    fill = pick(rng, [0.0, 0.0, 2.0])
    array = random_array(rng, shape, np.dtype(float), 0.5) + fill
    tensor = ss.asarray(array, format=pick(rng, FORMATS[len(shape)]), fill_value=fill)
    return rng, array, tensor, random_key(rng, shape)


@pytest.mark.parametrize("seed", range(CASES := int(os.environ.get("SPARSUM_CASES", 20))))
def test_subscripts(seed):
    _, array, tensor, key = random_case(seed)
    assert_same(tensor[key], array[key])


@pytest.mark.parametrize("seed", range(CASES))
def test_assignment(seed):
    rng, array, tensor, key = random_case(1000 + seed)
    value = random_array(rng, np.shape(array[key])[rng.integers(2) :], array.dtype, 0.7)
    before, expected, format = tensor[...], array.copy(), tensor.format
    tensor[key] = ss.asarray(value, format=pick(rng, ["dense", "csf"]))
    expected[key] = value
    assert_same(tensor, expected)
    assert_same(before, array)
    assert tensor.format == format


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "bsr(2,2)", "dia", "ell"])
def test_formats(format):
    A, rows = ss.asarray(M, format=format), np.array([3, 0, 0, 2])
    for key in (rows, np.s_[:, rows], np.ix_(rows, rows), (rows, rows[::-1]), (2, 1)):
        assert_same(A[key], M[key])
    A[1, 3] = 7
    assert (A[1, 3], A.format, A.sum()) == (7, format, 28)


def test_sparse_masks():
    A = ss.asarray(M, format="csr")
    assert A[A > 3].tolist() == [4, 5, 6]
    A[A > 3] = -1
    assert_same(A, np.where(M > 3, -1, M))
    A[A == 0] = 9
    assert (A.fill_value, A.nnz) == (9, 6)


def test_stored_zeros_and_single_values_are_kept():
    A = ss.from_coords([[0, 1], [1, 0]], 0.0, (2, 2))
    assert A[[1, 1, 0]].nnz == 3
    assert_same(A.pattern()[[1, 1, 0]], [[True, False], [True, False], [False, True]])


def test_huge_shapes():
    A = ss.from_coords([[5, 2**39], [7, 2**38]], [1.0, 2.0], (2**40, 2**40))
    A[3, 2**39] = 4
    A[5] = 0
    assert A[[2**39, 3], [2**38, 2**39]].tolist() == [2, 4]
    assert (A.nnz, A[[3, 3]].nnz, A[:, [2**38]].nnz) == (2, 2, 1)


@pytest.mark.parametrize(
    "key", [4, -5, [0, 4], (0, 0, 0), 1.5, [0.5], "a", [True, False], ([0, 1], [0, 1, 2])]
)
def test_bad_subscripts(key):
    A = ss.asarray(M, format="csr")
    for attempt in (lambda: A[key], lambda: A.__setitem__(key, 1)):
        with pytest.raises(IndexError) as caught:
            attempt()
        assert isinstance(caught.value, ss.SparsumError)
    with pytest.raises(ValueError, match="broadcast"):
        A[0] = [1, 2]
    assert_same(A, M)


def test_jit_sees_new_indices_and_writes_back():
    @ss.jit
    def pick_and_clear(A, rows):
        total = A[rows].sum()
        A[rows] = 0
        return total

    A = ss.asarray(M, format="csr")
    assert [pick_and_clear(A, np.array([row])) for row in (0, 2, 0, 3)] == [3, 7, 0, 11]
    assert A.nnz == 0


def test_assignment_stores_nothing_where_a_mask_is_false():
    A = ss.asarray(M, format="csr")
    A[ss.asarray(np.arange(1, 17).reshape(4, 4), format="csr") == 2] = 7
    assert (A.nnz, A[0, 1]) == (np.count_nonzero(M) + 1, 7)
