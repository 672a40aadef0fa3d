"""SciPy's classes and solvers, PyTorch, pydata/sparse, and limits on threads."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import linalg
from test_runtime import python

import sparsum as ss

M = np.array([[1.0, 0, 2, 0, 0, 0], [0, 0, 0, 0, 0, 0], [0, 3, 0, 0, 4, 0], [5, 0, 0, 0, 0, 6]])
SPD = np.diag(np.arange(4.0, 24)) + np.eye(20, k=1) + np.eye(20, k=-1)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("copy", [True, False])
def test_every_scipy_class(name, kind, copy):
    tensor = ss.asarray(getattr(scipy.sparse, f"{name}_{kind}")(M), copy=copy)
    back = tensor.to_scipy(copy=copy)
    assert back.format == ("csr" if name in ("lil", "dok") else name)
    assert back.toarray().tolist() == M.tolist()
    assert (back @ np.ones(6)).tolist() == M.sum(1).tolist()


def arrays_of(matrix):
    return [matrix.data, *(matrix.coords if matrix.format == "coo" else [matrix.indices])]


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr"])
def test_scipy_buffers_are_shared_only_on_request(name, index):
    rows, columns = np.array(M.nonzero(), index)
    matrix = scipy.sparse.coo_array((M[M != 0], (rows, columns))).asformat(name)
    for copy_in, copy_out in (False, False), (False, True), (None, False):
        back = ss.asarray(matrix, copy=copy_in).to_scipy(copy=copy_out)
        shared = {np.shares_memory(*pair) for pair in zip(arrays_of(matrix), arrays_of(back))}
        assert shared == {copy_in is False and not copy_out}
        assert back.data.flags.writeable == copy_out
        assert matrix.data.flags.writeable


def test_borrowed_coordinates_are_checked_and_left_alone():
    matrix = scipy.sparse.coo_array(([1.0, 2, 4], ([1, 0, 1], [1, 0, 1])))
    assert ss.asarray(matrix, copy=False).tolist() == [[2, 0], [0, 5]]
    assert matrix.row.tolist() == [1, 0, 1]
    matrix.row[0] = 7
    with pytest.raises(ValueError, match="outside"):
        ss.asarray(matrix, copy=False)


@pytest.mark.parametrize("wrap", [lambda t: t, ss.aslinearoperator], ids=["as it is", "operator"])
@pytest.mark.parametrize(("format", "fill"), [("csr", 0), ("dia", 0), ("csc", 0.5), ("dense", 0)])
def test_solvers(wrap, format, fill):
    dense, b = SPD + fill, np.arange(20.0)
    matrix = wrap(ss.asarray(dense, format=format, fill_value=fill))
    for solve in linalg.cg, linalg.gmres, linalg.bicg, linalg.minres:
        np.testing.assert_allclose(dense @ solve(matrix, b, rtol=1e-11)[0], b, atol=1e-6)
    np.testing.assert_allclose(dense @ linalg.lsqr(matrix, b, atol=0, btol=0)[0], b, atol=1e-6)
    largest = np.linalg.eigvalsh(dense)[-3:]
    np.testing.assert_allclose(np.sort(linalg.eigsh(matrix, 3, v0=b)[0]), largest)
    np.testing.assert_allclose(np.sort(linalg.svds(matrix, 3, v0=b)[1]), largest)


@pytest.mark.parametrize("fill", [0, 2 - 1j])
def test_linear_operator(fill):
    dense = M * (1 + 2j) + fill
    tensor = ss.asarray(dense, format="csr", fill_value=fill)
    operator = ss.aslinearoperator(tensor)
    assert isinstance(operator, linalg.LinearOperator)
    X, Y = np.arange(18).reshape(6, 3) * 1j + 1, np.arange(8).reshape(4, 2) - 1j
    for x, y in (X, Y), (X[:, 0], Y[:, 0]), (X[:, :1], Y[:, :1]):
        np.testing.assert_allclose(operator @ x, dense @ x, strict=True)
        np.testing.assert_allclose(operator.H @ y, dense.conj().T @ y, strict=True)
        np.testing.assert_allclose(operator.T @ y, dense.T @ y, strict=True)
    values = np.linalg.svd(dense, compute_uv=False)[1::-1]
    np.testing.assert_allclose(np.sort(linalg.svds(tensor, 2, v0=np.ones(4))[1]), values)
    with pytest.raises(ValueError, match="is a matrix"):
        ss.aslinearoperator(np.ones(3))


def test_a_block_is_one_product():
    shapes = []

    class Watched(ss.Tensor):
        def __matmul__(self, other):
            shapes.append(other.shape)
            return M @ other

    ss.aslinearoperator(Watched(M)).matmat(np.ones((6, 5)))
    assert shapes == [(6, 5)]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:Sparse .* beta state")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
@pytest.mark.parametrize(("batch", "inner"), [((), ()), ((2,), ()), ((), (3,)), ((2, 1), (2,))])
def test_torch_layouts(torch, layout, batch, inner):
    shape = (*batch, *M.shape, *inner)
    dense = M.reshape(M.shape + (1,) * len(inner)) * np.arange(1, np.prod(shape) + 1).reshape(shape)
    options = {"layout": getattr(torch, f"sparse_{layout}"), "dense_dim": len(inner)}
    blocks = {"blocksize": (2, 3)} if layout[0] == "b" else {}
    source = torch.from_numpy(dense).to_sparse(**options, **blocks)
    tensor = ss.asarray(source)
    assert tensor.tolist() == dense.tolist()
    back = tensor.to_torch()
    assert back.to_dense().tolist() == dense.tolist()
    if not batch + inner and layout != "bsc":
        assert (back.layout, tensor.format.name[:3]) == (source.layout, layout)
        borrowed = ss.asarray(source, copy=False).buffers["values"]
        assert np.shares_memory(borrowed, source.values().numpy())
        assert not np.shares_memory(tensor.buffers["values"], source.values().numpy())


@pytest.mark.parametrize("name", ["bool", "int8", "float16", "bfloat16", "float32", "complex64"])
def test_torch_dtypes(torch, name):
    dense = torch.from_numpy(M).to(getattr(torch, name))
    for source in dense, dense.T, dense.to_sparse():
        tensor = ss.asarray(source)
        back = tensor.to_torch()
        assert (tensor.dtype.name, back.dtype, back.layout) == (name, dense.dtype, source.layout)
        assert torch.equal(back.to_dense(), source.to_dense())


def test_torch_oddities(torch):
    repeated = torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 2.0, 4.0], (3,), check_invariants=False)
    assert ss.asarray(repeated, dtype=int, format="dense").tolist() == [2, 0, 5]
    assert ss.asarray(torch.tensor([1j]).conj()).tolist() == [-1j]
    assert ss.asarray(torch.tensor(3.0).to_sparse()).item() == 3
    with pytest.raises(ValueError, match="detach"):
        ss.asarray(torch.ones(2, requires_grad=True))
    with pytest.raises(ValueError, match="outside"):
        ss.asarray(torch.sparse_coo_tensor([[7]], [1.0], (3,), check_invariants=False))
    with pytest.raises(ValueError, match="fill"):
        (ss.asarray(M, format="csr") + 1).to_torch()


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "ell", "dense"])
def test_pydata_keeps_the_fill(format):
    sparse = pytest.importorskip("sparse")
    array = (ss.asarray(M, format=format) + 1).to_pydata()
    assert isinstance(array, sparse.GCXS if format in ("csr", "csc") else sparse.COO)
    tensor = ss.asarray(array)
    assert tensor.tolist() == (M + 1).tolist()
    assert tensor.format == (format if format in ("csr", "csc") else "coo")
    assert tensor.fill_value == array.fill_value == (format != "dense")


def test_pydata_classes():
    sparse = pytest.importorskip("sparse")
    dense = np.where(M, M, np.nan).reshape(2, 3, 4)
    listed = sparse.COO.from_numpy(dense, fill_value=np.nan)
    for array in listed, sparse.DOK.from_coo(listed):
        tensor = ss.asarray(array, format="csf", dtype="f4")
        np.testing.assert_array_equal(tensor.to_numpy(), dense.astype("f4"), strict=True)
        assert tensor.nnz == 6
    assert np.shares_memory(ss.asarray(listed, copy=False).buffers["values"], listed.data)
    assert ss.asarray(sparse.full((), 3.0)).item() == 3


@pytest.mark.parametrize(
    ("own", "openmp", "expected"), [("", "5", "5"), ("", "7,2", "7"), ("3", "5", "3")]
)
def test_omp_num_threads(own, openmp, expected):
    code = "print(ss.get_num_threads())"
    assert python(code, SPARSUM_NUM_THREADS=own, OMP_NUM_THREADS=openmp) == [expected]


def test_threadpoolctl_imported_later_limits_the_first_kernel():
    pytest.importorskip("threadpoolctl")
    code = """
import sys
from sparsum.runtime import threads
print(*sys.modules.keys() & {"threadpoolctl", "dask", "scipy", "torch", "h5py", "tqdm"})
from threadpoolctl import threadpool_limits
for limit in 1, 2, None:
    with threadpool_limits(limit):
        ss.asarray(np.ones((1000, 1000)), format="csr") @ np.ones(1000)
    print(threads.state[threads.Field.STARTED])
"""
    assert python(code, SPARSUM_NUM_THREADS="3") == ["0", "1", "2"]


def test_threads_inside_other_kernels_count_against_the_limit():
    code = """
from sparsum.runtime import threads
for others in 3, 2, 1, 0:
    threads.state[threads.Field.CALLERS] = others
    y = ss.asarray(np.ones((1000, 1000)), format="csr") @ np.ones(1000)
    assert (y == 1000).all() and threads.state[threads.Field.CALLERS] == others
    print(threads.state[threads.Field.STARTED])
"""
    assert python(code, SPARSUM_NUM_THREADS="3") == ["0", "0", "1", "2"]


def test_the_holes_of_dia_are_not_exported():
    A = (ss.asarray(np.diag([-1.0, 0, 2]), format="dia") + 1).with_fill(0)
    assert np.array_equal(A.to_scipy().toarray(), np.diag([0, 0, 3]))
