"""Constructors, conversions, result types and ownership."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage
from support import DTYPES, assert_same

import sparsum as ss
from sparsum.eager import dispatch
from sparsum.formats import types
from sparsum.plan import search

M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])


@pytest.fixture
def a():
    return ss.asarray(M, format="csr")


def test_attributes(a):
    assert (a.shape, a.ndim, a.size, a.dtype, a.nnz, a.fill_value) == ((3, 3), 2, 9, float, 4, 0)
    assert a.nbytes == 4 * 4 + 4 * 4 + 4 * 8
    assert {name: buffer.tolist() for name, buffer in a.buffers.items()} == {
        "positions1": [0, 2, 2, 4],
        "coordinates1": [0, 2, 1, 2],
        "values": [1, 2, 3, 4],
    }
    assert repr(a) == "<Tensor of shape (3, 3), float64, 4 entries in csr, 64 bytes>"


def test_format_spellings():
    assert ss.Format("csc") == ss.Format(("dense", "compressed"), order=(1, 0)) == "csc"
    assert ss.Format("coo") == ss.Format(("compressed(nonunique)", "singleton"))
    assert ss.Format("csf") == ss.Format("dcsr") != ss.Format("dcsc")
    assert ss.Format("csr") != ss.Format("csr", pos_width=32)
    odd = ss.Format(("compressed", "dense", "compressed"), order=(2, 0, 1), crd_width=16)
    assert eval(repr(odd), vars(ss)) == odd


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("container", ["array", "matrix"])
def test_scipy_in_and_out(kind, container):
    tensor = ss.asarray(getattr(scipy.sparse, f"{kind}_{container}")(M))
    assert_same(tensor, M)
    assert kind not in ("csr", "csc", "coo") or tensor.format == kind == tensor.to_scipy().format
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), M)


def test_default_formats():
    assert ss.asarray(M).format == "dense"
    assert ss.from_coords([[0], [1]], [1.0], (3, 3)).format == "csr"
    assert ss.from_coords([[0], [1]], [1.0], (10**9, 3)).format == "csf"
    assert ss.from_coords([[0], [1], [2]], [1.0], (3, 3, 3)).format == "csf"


def test_default_format_from_the_environment(monkeypatch):
    monkeypatch.setenv("SPARSUM_DEFAULT_FORMAT", "csf")
    assert ss.asarray(M).format == "csf"


def test_result_types(a):
    x, vector = np.ones(3), ss.asarray([1.0, 0, 0], format="csf")
    for dense in (a @ x, x @ a, a @ M, M @ a, a + M, M - a):
        assert type(dense) is np.ndarray
    for dense in (a.sum(0), a.sum(), a @ ss.asarray(x), a + x):
        assert dense.format.is_dense
    for sparse in (a @ a, a * M, M * a, a + a, -a, 2 * a, a @ vector, a * x):
        assert not sparse.format.is_dense
    assert type(vector @ x) is np.float64
    assert (a.T @ a.T).format == (a.T + a.T).format == "csc"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scalar", [True, 2, 0.5, 1j, np.float32(2), np.int16(2)], ids=repr)
def test_scalars_promote_as_in_numpy(dtype, scalar):
    assert_same(scalar * ss.asarray(M.astype(dtype), format="csr"), scalar * M.astype(dtype))


@pytest.mark.parametrize("format", ["csr", "coo", "dense"])
def test_sum(format):
    tensor = ss.asarray(M, format=format)
    for axis in (None, 0, -1, (0, 1), ()):
        for keepdims in (False, True):
            assert_same(tensor.sum(axis, keepdims=keepdims), M.sum(axis, keepdims=keepdims))
    assert_same(ss.sum(tensor, 0, np.int8), M.sum(0, np.int8))
    assert float(tensor.sum()) == float(np.sum(tensor)) == 10


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 3, 4), (5, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 2), (2, 4, 2)])
def test_matmul_broadcasts(left, right):
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=left), rng.integers(2, size=right)
    assert_same(ss.asarray(x, format="csf") @ ss.asarray(y, format="coo"), x @ y)


@pytest.mark.parametrize(
    "subscripts", ["ij,jk", "ba,aB", "...j,j", "i...,...->...i", " i j , j k "]
)
def test_implicit_outputs_and_ellipses(a, subscripts):
    other = M[0] if subscripts[0] == "." or "->" in subscripts else M
    assert_same(ss.einsum(subscripts, a, other), np.einsum(subscripts, M, other))


def test_transpose_shares_buffers():
    cube = np.arange(24).reshape(2, 3, 4) % 3
    tensor = ss.asarray(cube, format="csf")
    assert_same(tensor.transpose(1, -1, 0), cube.transpose(1, 2, 0))
    assert np.shares_memory(tensor.T.buffers["values"], tensor.buffers["values"])


def test_a_result_on_an_operands_pattern_shares_it(a):
    sampled = ss.einsum("ij,ik,jk->ij", a, M, M)
    assert_same(sampled, M * (M @ M.T))
    assert np.shares_memory(sampled.buffers["coordinates1"], a.buffers["coordinates1"])


def test_singleton_under_dense():
    permutation = np.eye(4)[[2, 0, 3, 1]]
    tensor = ss.asarray(permutation, format=("dense", "singleton"))
    assert_same(
        ss.einsum("ij,jk->ik", tensor, tensor, format=tensor.format), permutation @ permutation
    )
    assert_same(tensor + tensor.T, permutation + permutation.T)
    with pytest.raises(ValueError, match="exactly one"):
        ss.asarray(M, format=("dense", "singleton"))


def test_only_a_dense_last_level_drops_zeros():
    rows = ss.asarray(M, format=("compressed", "dense"))
    assert (rows.nnz, rows.asformat("csr").nnz) == (6, 4)


def test_buffers_cannot_be_written(a):
    for buffer in a.buffers.values():
        with pytest.raises(ValueError):
            buffer.flags.writeable = True
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(a.sum(0))[0] = 1


def test_tensors_are_separate_from_their_sources(a):
    source, buffers = scipy.sparse.csr_array(M), {n: b.copy() for n, b in a.buffers.items()}
    tensors = [ss.asarray(source), ss.from_buffers("csr", (3, 3), buffers), a]
    exported = a.to_scipy()
    for array in (source.data, source.indices, exported.data, exported.indices, *buffers.values()):
        array[:] = 99
    for tensor in tensors:
        assert_same(tensor, M)


def test_copy_false_borrows():
    source = scipy.sparse.csr_array(M)
    assert np.shares_memory(ss.asarray(source, copy=False).buffers["coordinates1"], source.indices)


def test_a_result_keeps_nothing_of_a_scipy_operand():
    source = scipy.sparse.csr_array(M)
    scaled = ss.einsum("ij,j->ij", source, np.ones(3))
    source.indices[:] = 0
    assert_same(scaled, M)


def test_out_takes_part_in_promotion():
    tensor = ss.asarray([[100, 100]], dtype="i1", format="csr")
    assert ss.einsum("ij->i", tensor, out=np.zeros(1, "i8")).tolist() == [200]
    assert tensor.astype(float).sum(1, out=np.zeros(1, "i8")).tolist() == [200]


def test_long_sums_of_float32_do_not_drift():
    row = ss.asarray(np.full((1, 10**6), 0.1, np.float32), format="csr")
    np.testing.assert_allclose(row.sum(1).to_numpy(), [1e5], rtol=1e-6)


def test_a_notebook_gets_a_picture(a):
    assert "data:image/png" in a._repr_html_() and "&lt;Tensor" in a._repr_html_()


def test_out_changes_only_that_tensor(a):
    transposed = a.T
    assert ss.matmul(a, a, out=a) is a
    assert_same(a, M @ M)
    assert_same(transposed, M.T)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t)), ss.Tensor.copy]
)
def test_copies(a, clone):
    assert_same(clone(a) @ a, M @ M)


def test_from_buffers_sorts_and_adds():
    buffers = [[0, 3], [2, 0, 2], [1, 1, 1], [1.0, 5.0, 2.0]]
    assert_same(ss.from_buffers("coo", (3, 2), buffers), np.array([[0.0, 5], [0, 0], [0, 3]]))
    buffers = [[0, 2], [1, 1], [0, 2, 3], [2, 0, 2], [1.0, 5.0, 2.0]]
    assert_same(ss.from_buffers("dcsr", (2, 3), buffers), np.array([[0.0, 0, 0], [5, 0, 3]]))


def test_widths_are_picked_separately(monkeypatch):
    def widths(tensor):
        read_storage(tensor)
        return tensor.buffers["positions1"].itemsize, tensor.buffers["coordinates1"].itemsize

    assert ss.from_coords([[0], [1]], [1.0], (2, 2**31)).buffers["coordinates1"].itemsize == 4
    monkeypatch.setattr(types, "NARROW_LIMIT", 63)
    monkeypatch.setattr(dispatch, "_runners", {})
    monkeypatch.setattr(search, "_best", search._best.__wrapped__)
    monkeypatch.setattr(ss.compiler, "_executable", ss.compiler._executable.__wrapped__)
    column = ss.asarray(np.ones((9, 1)), format="csr")
    assert widths(column) == (4, 4)
    assert widths(column @ column.T) == (8, 4)
    assert widths(ss.asarray(np.eye(2, 100), format="csr")) == (4, 8)
    assert_same(column @ column.T @ column, np.full((9, 1), 9.0))


def csr(positions, coordinates, values=(1.0, 1.0), shape=(2, 2)):
    return lambda a: ss.from_buffers("csr", shape, [positions, coordinates, list(values)])


def corrupt(a):
    source = a.to_scipy()
    source.indices[0] = 7
    return ss.einsum("ij,j", source, np.ones(3))


MISTAKES = [
    (lambda a: a @ np.ones(2), ValueError, "3 is not 2"),
    (lambda a: a @ np.ones(1), ValueError, "3 is not 1"),
    (lambda a: a @ 2, ValueError, "at least one dimension"),
    (lambda a: a + np.ones(2), ValueError, "do not match"),
    (lambda a: a.sum(2), IndexError, "out of bounds"),
    (lambda a: a.sum((0, 0)), ValueError, "repeated"),
    (lambda a: ss.einsum("ijk->i", a), ValueError, "3 subscripts"),
    (lambda a: ss.einsum("ij,j->i", a), ValueError, "2 operands"),
    (lambda a: ss.einsum("ij->k", a), ValueError, "in no operand"),
    (lambda a: ss.einsum("ij->ii", a), ValueError, "twice"),
    (lambda a: ss.einsum("i;j->i", a), ValueError, "letters"),
    (lambda a: ss.einsum("...->", a), ValueError, "needs '...'"),
    (lambda a: ss.einsum("ii,j", np.ones((1, 3)), np.ones(3)), ValueError, "equal dimensions"),
    (lambda a: ss.einsum("ij->i", a, format="csr"), ValueError, "2 dimensions"),
    (lambda a: ss.einsum("ij->i", a, out=np.ones(2)), ValueError, "out has shape"),
    (lambda a: ss.einsum("ij->i", a, out=np.ones(3, int)), TypeError, "cannot be written"),
    (lambda a: ss.from_coords([[7], [0]], [1.0], (2, 2)), ValueError, "coordinate 7"),
    (lambda a: ss.from_coords([[0], [-1]], [1.0], (2, 2)), ValueError, "coordinate -1"),
    (lambda a: ss.from_coords(np.int8([[-1]]), [1.0], (999,)), ValueError, "coordinate -1"),
    (lambda a: ss.from_coords([[0.5], [0]], [1.0], (2, 2)), TypeError, "integers"),
    (lambda a: ss.from_coords([[0], [0]], [1.0, 2.0], (2, 2)), ValueError, "but 2 values"),
    (lambda a: ss.from_coords([[0]], [1.0], (2, 2)), ValueError, "one row for each"),
    (lambda a: ss.from_coords([[0]], [1.0], (-2,)), ValueError, "from 0 to"),
    (csr([0, 1, 2], [0, 7]), ValueError, "outside its dimension"),
    (csr([0, 1, 2], [0, -1]), ValueError, "outside its dimension"),
    (csr([0, 1, 2], [0, 2**32]), ValueError, "does not fit"),
    (csr([0, 2, 1], [0, 1]), ValueError, "position"),
    (csr([0, 9, 2], [0, 1]), ValueError, "invalid buffers"),
    (csr([0, 2, 1, 2], [0, 1], shape=(3, 2)), ValueError, "must not decrease"),
    (csr([1, 1, 2], [0, 1]), ValueError, "start at position 0"),
    (csr([0, 2], [0, 1]), ValueError, "too short"),
    (csr([0, 1, 2], [0]), ValueError, "too short"),
    (csr([0, 1, 2], [0, 1, 1]), ValueError, "longer"),
    (csr([0, 1, 2], [0, 1], [1.0]), ValueError, "fewer values"),
    (corrupt, ValueError, "outside its dimension"),
    (lambda a: ss.from_buffers("csr", (3, 3), {"values": []}), ValueError, "positions1"),
    (lambda a: ss.Format("crs"), ValueError, "unknown format"),
    (lambda a: ss.Format(("dense", "sparse")), ValueError, "unknown level"),
    (lambda a: ss.Format("csr", order=(0, 0)), ValueError, "once"),
    (lambda a: ss.Format("csr", pos_width=12), ValueError, "8, 16, 32 or 64"),
    (lambda a: ss.asarray(["x"]), TypeError, "unsupported dtype"),
    (lambda a: a @ np.ones(3, object), TypeError, "unsupported dtype"),
    (lambda a: a.astype(bool) - a.astype(bool), TypeError, "boolean subtract"),
    (lambda a: a.astype(np.int8) * 1000, OverflowError, "out of bounds"),
    (np.asarray, TypeError, "to_numpy"),
    (bool, ValueError, "not a single number"),
    (lambda a: ss.set_num_threads(0), ValueError, "thread count"),
]


@pytest.mark.parametrize(("mistake", "builtin", "words"), MISTAKES)
def test_mistakes_get_clear_errors(a, mistake, builtin, words):
    with pytest.raises(builtin, match=words) as caught:
        mistake(a)
    assert isinstance(caught.value, ss.SparsumError)
