"""Programs written for SciPy give the same values after `A = ss.asarray(A)`."""

import copy

import numpy as np
import pytest
import scipy.sparse

import sparsum as ss
import sparsum.scipy

PROGRAMS = [
    "best = A[0, 0]; total = best; total += 1; result = [float(best), float(total)]",
    "total = A.argmax(); total /= 2; total += 0.25; result = total",
    "result = len({A[0, 0], A[0, 0], *A.argmax(axis=1)})",
    "A.data[A.indptr[1] : A.indptr[2]] *= 2; result = A",
    "part = A.data[2:9]; part /= 2; part[1:][0] = 7; result = A",
    "B = A.copy(); A.data.fill(1); result = A + B",
    "A.data[0] = np.nan; np.nan_to_num(A.data, copy=False); result = A",
    "A.data[0] = np.nan; result = np.nan_to_num(A.data).sum() + np.isnan(A.data).sum()",
    "np.putmask(A.data, A.data > 0.5, 2); result = A",
    "np.copyto(A.data, A.data[::-1]); result = A",
    "result = A.sum(axis=1); result.sort()",
    "result = A.sum(axis=1); result.fill(result.itemsize)",
    "result = np.ones(A.shape); A.toarray(out=result)",
    "result = round(A, 1)",
    "result = A.sum(axis=1); np.add.at(result, [0, 0, 2], A.sum(axis=0)[:3])",
    "result = A.sum(axis=1); np.copyto(result, 0, where=result > 1); np.put(result, 1, 5)",
    "result = A.sum(axis=1); result[0] = np.inf; np.nan_to_num(result, copy=False, posinf=2)",
]


def matrix():
    return scipy.sparse.random_array((6, 6), density=0.6, format="csr", rng=0)


@pytest.mark.parametrize("program", PROGRAMS)
def test_same_values_as_scipy(program):
    scopes = [{"np": np, "A": A} for A in (matrix(), ss.asarray(matrix()))]
    for scope in scopes:
        exec(program, scope)
    expected, found = (ss.asarray(scope["result"]).to_numpy() for scope in scopes)
    np.testing.assert_allclose(found, expected)


def test_idioms_of_the_old_matrix_class():
    S = scipy.sparse.csr_matrix(matrix())
    for call in (lambda A: A.getrow(-1), lambda A: A.getcol(2), lambda A: A.sum(axis=1).A1):
        expected, found = (ss.asarray(call(A)).to_numpy() for A in (S, ss.asarray(S)))
        np.testing.assert_allclose(found, expected, strict=True)


def test_numpy_writes_to_one_tensor_alone():
    array = np.zeros(3)
    x = ss.asarray(array, format="dense")
    y = x[:]
    np.add.at(x, [0, 0], 1)
    assert (x.tolist(), y.tolist(), array.tolist()) == ([2, 0, 0], [0, 0, 0], [0, 0, 0])


def test_a_slice_of_the_values_changes_no_other_tensor():
    A = ss.asarray(matrix())
    B, part = A.T, A.data[:3]
    part *= 0
    assert np.array_equal(B.T.to_numpy(), matrix().toarray())
    A *= 2
    with pytest.raises(ValueError, match="read-only"):
        part += 1


def test_only_a_number_can_be_hashed():
    with pytest.raises(TypeError, match="hashed"):
        hash(ss.asarray(matrix()))


def test_a_pydata_operand_names_the_way_in():
    other = pytest.importorskip("sparse").COO(matrix())
    with pytest.raises(TypeError, match="asarray"):
        ss.asarray(matrix()) @ other


@pytest.mark.parametrize("k", [2**63 - 1, 2**70])
def test_a_triangle_past_the_edge_is_everything(k):
    A = ss.asarray(matrix())
    assert np.array_equal(ss.tril(A, k), A)
    assert np.array_equal(ss.triu(A, -k), A)


def test_argmax_of_a_matrix_with_too_many_rows_to_list():
    A = ss.from_coords([[0, 2**39], [0, 7]], [1.0, 2.0], (2**40, 2**10))
    assert (A.argmax(), A.argmin()) == (2**49 + 7, 1)


@pytest.mark.parametrize("name", ["vstack", "hstack", "kron", "tril", "triu"])
def test_constructors_take_a_format_as_in_scipy(name):
    S = matrix()
    args = [[S, S]] if name.endswith("stack") else [S, S] if name == "kron" else [S, 1]
    expected, found = (getattr(xp, name)(*args, format="csc") for xp in (scipy.sparse, ss))
    assert found.format == "csc"
    assert np.array_equal(found.toarray(), expected.toarray())


def test_short_diagonals_of_a_huge_matrix():
    A = ss.diags([[1.0, 0.0], [3.0]], [2**40 - 2, 1 - 2**40], (2**40, 2**40))
    assert (A.nnz, A[0, -2], A[-1, 0]) == (2, 1, 3)


@pytest.mark.parametrize("shape", [(5, 5), (2, 90), (90, 2), (0, 3)])
@pytest.mark.parametrize("offsets", [[1, -1, 0], [4], [100]])
def test_diagonals_in_any_order(shape, offsets):
    numbers = range(1, len(offsets) + 1)
    expected = sum(n * np.eye(*shape, k) for n, k in zip(numbers, offsets, strict=True))
    assert np.array_equal(ss.diags(numbers, offsets, shape).to_numpy(), expected)


@pytest.mark.parametrize("fill", [0, 2, np.nan])
@pytest.mark.parametrize("format", ["csr", "csc", ss.Format("csr", pos_width=8)])
def test_assignment_in_a_loop(format, fill):
    rng, A = np.random.default_rng(0), ss.full((5, 7), fill, dtype=float, format=format)
    expected, own = A.to_numpy(), A.format
    for _ in range(60):
        before, old = A.T, expected.copy()
        point = rng.integers(-5, 5), rng.integers(-7, 7)
        A[point] = expected[point] = rng.choice([fill, 0, 1, 3])
        np.testing.assert_array_equal(A.to_numpy(), expected)
        np.testing.assert_array_equal(before.to_numpy().T, old)
        assert A.nnz == (~np.isclose(expected, fill, equal_nan=True)).sum()
    assert A.format == own


WHOLE_PROGRAMS = {
    "pagerank": """
M = sp.diags_array(1 / A.sum(axis=1)) @ A
result = np.full(6, 1 / 6)
for _ in range(5):
    result = 0.85 * (result @ M) + 0.15 / 6""",
    "laplacian": """
W = (A + A.T) / 2
D = sp.diags_array(1 / np.sqrt(W.sum(axis=1)))
L = sp.eye_array(6) - D @ W @ D
result = [sp.linalg.eigsh(L, k=2, sigma=s, v0=np.arange(6.0))[0] for s in (None, -0.1)]""",
    "boundary values": """
K = (A @ A.T + sp.eye_array(6)).tolil()
K[0, :] = 0
K[0, 0] = 1
result = sp.linalg.spsolve(K.tocsr(), A.sum(axis=0))""",
    "preconditioning": """
K = sp.block_array([[A + 3 * sp.eye_array(6), A], [None, sp.eye_array(6)]], format="csc")
M = sp.linalg.LinearOperator(K.shape, sp.linalg.spilu(K).solve)
result = sp.linalg.gmres(K, np.ones(12), M=M, rtol=1e-12)[0]""",
    "graph": """
tree = sp.csgraph.minimum_spanning_tree(A)
assert sp.issparse(tree) and not sp.issparse(A.sum(axis=0)) and tree.format in {"csr", "csc"}
result = sp.csgraph.dijkstra(tree + tree.T, indices=A.argmax(axis=1))""",
    "builder": """
K = sp.lil_array((6, 6))
K[1, 2] = 3
K.rows[1][0] = 4
result = sp.csr_array(K) @ A""",
    "old matrix": "result = sp.csr_matrix(A) * sp.csr_matrix(A)",
    "old scaling": """
D = sp.diags(1 / np.ravel(A.sum(axis=1)))
result = D @ A @ copy.deepcopy(D) + sp.identity(6, format="csr").dot(A)""",
    "classes": """
kinds = sp.csr_array, sp.csc_array, sp.csr_matrix, sp.sparray, sp.spmatrix
result = [isinstance(x, k) for k in kinds for x in (A, A.T, A.sum(0), sp.csr_matrix(A))]""",
    "transposed lists": "B = A[:4].tocoo().T; result = [B.row, B.col, B.data]",
    "blocks again": "result = A.tobsr((2, 3)).tobsr().blocksize",
    "layouts": "A.check_format(); result = [*A.todia().offsets, *A.tobsr((2, 3)).blocksize]",
}


@pytest.mark.parametrize("program", WHOLE_PROGRAMS.values(), ids=WHOLE_PROGRAMS)
def test_programs_that_call_scipys_functions(program):
    def result(sp, A):
        exec(program, scope := {"np": np, "sp": sp, "A": A, "copy": copy})
        return ss.asarray(scope["result"]).to_numpy()

    expected = result(scipy.sparse, matrix())
    np.testing.assert_allclose(result(sparsum.scipy, ss.asarray(matrix())), expected, atol=1e-12)
