"""Small inputs of the kinds that other sparse systems get wrong, each in every format."""

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage
from support import assert_same, forced_threads

import sparsum as ss
from sparsum import compiler
from sparsum.array.tensor import data_of
from sparsum.eager import dispatch
from sparsum.eager.operations import DENSE, Request
from sparsum.graph import nodes
from sparsum.scalar.operators import ADD, MULTIPLY

FLOAT = np.dtype(float)


@pytest.fixture(params=["csr", "csc", "coo", "dcsr", "dcsc"])
def matrix(request):
    return lambda rows, dtype=float: ss.asarray(rows, dtype=dtype, format=request.param)


def floats(rows):
    return np.array(rows, float)


def test_sparse_result(matrix):
    a, b = matrix([[0, 2, 3], [0, 0, 0]]), matrix([[9, 9, 9], [0, 0, 5], [7, 0, 1]])
    product = ss.einsum("ij,jk->ik", a, b, format="csr")
    assert_same(product, floats([[21, 0, 13], [0, 0, 0]]))
    assert product.buffers["coordinates1"].tolist() == [0, 2]


def test_outer_reduction(matrix):
    a = matrix([[1, 0, 2], [0, 0, 0], [3, 0, 4]])
    gram = ss.einsum("ki,kj->ij", a, a, format="dcsr")
    assert_same(gram, floats([[10, 0, 14], [0, 0, 0], [14, 0, 20]]))
    assert gram.nnz == 4


def test_a_sum_covers_only_its_own_scope(matrix):
    b, c, d = matrix([[2, 0, 1], [0, 0, 0]]), floats([1, 5, 3]), floats([10, 20])
    terms = [nodes.access(n, indices, FLOAT) for n, indices in enumerate(["ij", "j", "i"])]
    value = nodes.combine(ADD, [nodes.total(nodes.combine(MULTIPLY, terms[:2]), "j"), terms[2]])
    request = Request(nodes.Definition(("i",), value), {"i": 2, "j": 3}, DENSE, "a test")
    operands = [data_of(b), c, d]
    assert_same(dispatch.program(request, operands).compile()(*operands), floats([15, 20]))
    assert_same(b @ c + d, floats([15, 20]))


def test_broadcast(matrix):
    assert_same(matrix([[1], [2]]) * floats([[3, 4]]), floats([[3, 4], [6, 8]]))


def test_two_orders(matrix):
    a = matrix([[0, 1, 0], [0, 0, 2], [4, 0, 8]])
    assert_same(a + a.T, floats([[0, 1, 4], [1, 0, 2], [4, 2, 16]]))


def test_diagonal(matrix):
    assert_same(ss.einsum("ii->i", matrix([[0, 6, 0], [1, 2, 0], [0, 3, 5]])), floats([0, 2, 5]))


def test_products_wrap_before_they_are_promoted(matrix):
    a, b = matrix([[100, 100]], np.int8), matrix([[1], [1]], np.int8)
    assert_same(a @ b @ floats([1]), floats([-56]))


def test_duplicates_add_before_anything_sees_them():
    a = ss.from_coords([[0, 0, 0], [1, 0, 1]], [2.0, 1.0, -3.0], (1, 2), format="coo")
    assert a.nnz == 2
    assert_same(a * a, floats([[1, 1]]))


def test_duplicates_add_after_the_cast():
    source = scipy.sparse.coo_array(([0.6, 0.6], ([0, 0], [0, 0])), shape=(1, 1))
    assert_same(ss.asarray(source, dtype=np.int64), np.array([[0]]))


def test_unsorted_scipy_operand_is_left_alone(matrix):
    a = scipy.sparse.csr_array(([5.0, 6.0, 7.0], [3, 0, 2], [0, 3]), shape=(1, 4))
    for product in (
        matrix([[2, 0, 0, 10]]) * a,
        ss.asarray(a, copy=False) * matrix([[2, 0, 0, 10]]),
    ):
        assert_same(product, floats([[12, 0, 0, 50]]))
    assert a.indices.tolist() == [3, 0, 2] and a.data.tolist() == [5, 6, 7]
    assert a.indices.flags.writeable and a.data.flags.writeable


def test_stored_zeros_stay(matrix):
    vector = ss.from_coords([[0, 2]], [0.0, 4.0], (3,))
    assert vector.nnz == vector.asformat("coo").nnz == vector.to_scipy().nnz == 2
    a = matrix([[1, 0], [0, 2]])
    assert (a - a).nnz == (a * 0).nnz == (a - a).asformat("dcsc").nnz == 2


def test_absent_entries_absorb_infinity(matrix):
    x, absent = floats([np.inf, 3]), matrix([[0, 2]])
    stored = ss.from_coords([[0, 0], [0, 1]], [0.0, 2.0], (1, 2), format=absent.format)
    assert_same(absent @ x, floats([6]))
    assert_same(stored @ x, floats([np.nan]))
    assert_same(absent * matrix([[np.nan, 3]]), floats([[0, 6]]))
    assert_same(absent @ np.repeat(x, 5).reshape(2, 5), np.full((1, 5), 6.0))


def test_idle_lanes_and_empty_sums_absorb_infinity():
    row = np.r_[0.0, np.ones(41)]
    assert_same(ss.asarray([row], format="csr") @ np.r_[np.inf, np.ones(41)], floats([41]))
    a = ss.asarray([[0.0, 0.0], [1.0, 1.0]], format="csr")
    assert_same(ss.einsum("ij,i->i", a, floats([np.inf, 2])), floats([0, 4]))


def test_a_scalar_is_not_absorbed(matrix):
    with np.errstate(invalid="ignore"):
        assert_same(matrix([[0, 2]]) * np.inf, floats([[np.nan, np.inf]]))
    assert_same(matrix([[0, 2]]) + 1, floats([[1, 3]]))


def test_fixed_widths_never_wrap():
    with pytest.raises(ValueError, match="8-bit positions"):
        ss.asarray(np.ones((20, 20)), format=ss.Format("csr", pos_width=8))
    with pytest.raises(ValueError, match="8-bit positions"):
        ss.asarray(np.ones((1, 300)), format=ss.Format("csr", pos_width=8))
    with pytest.raises(ValueError, match="8-bit coordinates"):
        ss.from_coords([[256]], [1.0], (300,), format=ss.Format("csf", crd_width=8))
    column = ss.asarray(np.ones((20, 1)), format="csr")
    with pytest.raises(ValueError, match="8-bit positions"):
        ss.einsum("ik,jk->ij", column, column, format=ss.Format("csr", pos_width=8))


def test_fixed_widths_are_unsigned():
    full = ss.asarray(np.ones((1, 255)), format=ss.Format("csr", pos_width=8, crd_width=8))
    assert_same(full @ np.ones(255), floats([255]))
    last = ss.from_coords([[255]], [2.0], (300,), format=ss.Format("csf", crd_width=8))
    assert last @ np.arange(300.0) == 510


def test_wide_offsets():
    a = ss.from_coords([[69999], [69999]], [3.0], (70000, 70000))
    assert (a @ a).to_scipy().tocsr()[69999, 69999] == 9
    assert (a.T @ np.arange(70000.0))[69999] == 3 * 69999


def test_empty(matrix):
    a, b = matrix(np.zeros((2, 0))), matrix(np.zeros((0, 3)))
    assert_same(a @ b, np.zeros((2, 3)))
    assert_same(a.sum(1), np.zeros(2))
    assert_same(b @ np.ones((3, 4)), np.zeros((0, 4)))


def test_dtypes(matrix):
    a = matrix([[100, 100, 0]], np.int8)
    assert_same(a.sum(), np.int64(200))
    assert_same(a @ np.ones(3, np.int8), np.array([-56], np.int8))


def test_out_may_alias_an_operand(matrix):
    a, x = matrix([[0, 1], [1, 0]]), floats([3, 8])
    assert ss.matmul(a, x, out=x) is x and x.tolist() == [8, 3]
    assert ss.einsum("ij,j->i", a, x, out=x) is x and x.tolist() == [3, 8]


def test_layouts(matrix):
    packed = np.zeros(3, [("flag", "u1"), ("x", "f8")])
    packed["x"] = [5, 3, 1]
    unaligned = np.frombuffer(b"\0" + floats([5, 3, 1]).tobytes(), float, offset=1)
    for x in (np.arange(6)[::-2], np.array([5, 3, 1], ">f8"), packed["x"], unaligned):
        assert_same(matrix([[1, 0, 10]]) @ x, floats([15]))
    assert_same(matrix([[1, 0, 10]]) @ np.broadcast_to(2.0, (3, 2)), floats([[22, 22]]))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_threads_do_not_race(threads):
    a = ss.asarray(np.ones((1, 100000)), format="csc")
    with forced_threads(threads):
        assert_same(a @ np.ones(100000), floats([100000]))


@pytest.mark.parametrize("format", ["coo", "dcsr", "dcsc"])
def test_huge_shape(format):
    n = 2**40
    a = ss.from_coords([[5, n - 1], [n - 1, 7]], [2.0, 3.0], (n, n), format=format)

    def entries(tensor):
        listed = tensor.to_scipy()
        return list(zip(*map(list, listed.coords), listed.data))

    assert entries(a + a) == [(5, n - 1, 4), (n - 1, 7, 6)]
    assert entries(a.T) == [(7, n - 1, 3), (n - 1, 5, 2)]
    assert entries(a @ a) == [(5, 7, 6)]
    assert entries(a + a.T) == [(5, n - 1, 2), (7, n - 1, 3), (n - 1, 5, 2), (n - 1, 7, 3)]
    assert a.sum() == 5 and ss.einsum("ii->", a) == 0
    for too_large in (a.to_numpy, lambda: a.asformat("csr"), lambda: a.sum(0)):
        with pytest.raises(MemoryError, match="needs"):
            too_large()


def test_code_is_linear_in_the_operands():
    def fused_sum(count):
        rng = np.random.default_rng(count)
        arrays = rng.integers(3, size=(count, 50)) * 1.0
        operands = [data_of(ss.asarray(array, format="csf")) for array in arrays]
        value = nodes.combine(ADD, [nodes.access(n, "i", FLOAT) for n in range(count)])
        request = Request(nodes.Definition(("i",), value), {"i": 50}, ss.Format("csf"), "a test")
        program = dispatch.program(request, operands)
        assert_same(ss.Tensor(program.compile()(*operands)), arrays.sum(0))
        return len(program.source("llvm").splitlines())

    four, eight, sixteen = map(fused_sum, (4, 8, 16))
    assert sixteen - eight <= 2.05 * (eight - four)


@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij,jk->ik", "ij,ij->ij"])
def test_new_shapes_rarely_recompile(subscripts):
    rng = np.random.default_rng(0)
    before = compiler._executable.cache_info().misses
    for rows, columns in rng.integers(1, 200, (1000, 2)):
        array = (rng.random((rows, columns)) < 0.1) * 1.0
        other = np.ones((columns, rows) if "k" in subscripts else columns)
        a = ss.asarray(array, format="csr")
        result = ss.einsum(subscripts, a, a if subscripts == "ij,ij->ij" else other)
    assert np.sum(result if isinstance(result, np.ndarray) else read_storage(result)[0]) >= a.nnz
    assert compiler._executable.cache_info().misses - before <= 8
