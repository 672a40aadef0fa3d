"""NumPy's functions give on a tensor what they give on its dense form."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_same, dense_form, python

import sparsum as ss
from sparsum.array import ufuncs
from sparsum.eager import pieces
from sparsum.runtime import threads

M = np.array([[1.0, 0, -2, 0], [0, 0, 0, 0], [0, 3, 4, 0], [5, 0, -1, 3]])
HOLES = np.where(M == 3, np.nan, M)
STAY_SPARSE = [
    "np.reshape(x, (2, -1))",
    "x.reshape(2, 2, 4).reshape(8, 2, order='F')",
    "x.ravel()",
    "np.squeeze(x[None, :, :1])",
    "np.moveaxis(x.reshape(2, 2, 4), 0, -1).mT",
    "np.flip(x)",
    "np.concatenate([x, x[:1], x[:0]])",
    "np.hstack([x, x.T, np.ones((4, 1), int)])",
    "np.concatenate([x, x + 1], None)",
    "np.stack([x, x.T], 1)",
    "np.stack([x, x.T])",
    "np.split(x, [1], 1)[1]",
    "np.unstack(x)[3]",
    "np.roll(x, (1, -1), (0, 1))",
    "np.roll(x, 3)",
    "np.tile(x, (2, 3))",
    "np.repeat(x, 2, 0)",
    "np.repeat(x, 2, 1)",
    "np.repeat(x, [0, 2, 1, 3], 1)",
    "np.pad(x, ((1, 2), (0, 3)))",
    "np.pad(x, 1, constant_values=(1, 2))",
    "np.pad(x, 2, 'reflect')",
    "np.kron(x, x[:2])",
    "np.kron(x[0], x)",
    "np.take(x, [1, -1], 1)",
    "np.take(x, [3, 0, 0], 1)",
    "np.diagonal(x, -1)",
    "np.diag(x[3], 1)",
    "np.sort(x)",
    "np.sort(x, 0)",
    "np.diff(x, 2, 0, append=1)",
    "np.tensordot(x, x, (0, 1))",
    "np.outer(x[0], x[2])",
    "np.add.outer(x[0], x[2])",
    "np.linalg.matrix_power(x, 3)",
    "np.linalg.matrix_power(x, 0)",
    "np.linalg.cross(x[:, :3], x[:, 1:])",
    "np.clip(x, -1, 3)",
    "np.round(x / 3, 1)",
    "(x * 1j).imag + (x + 1j).conj().real",
    "np.isin(x, x[0])",
    "np.divmod(x, 2)[0]",
    "np.multiply(x, 2, dtype=np.float32)",
    "np.unique(x, return_inverse=True)[1]",
    "np.searchsorted(np.sort(x[3]), x, 'right')",
    "np.zeros_like(x) + np.full_like(x, 3, int)",
]
OTHERS = [
    "np.take(x, [True, False, True, True], 0)",
    "np.concatenate([x.astype(np.float32), x * 1.1], dtype=complex)",
    "(x > 0) ** 2",
    "np.sum(x, 0, where=np.array([True, False, True, True]))",
    "np.add.reduce(x, where=x < 4, keepdims=True)",
    "x.mean(1, where=np.tri(4, dtype=bool))",
    "np.mean(x, where=x != 0)",
    "x.min(1, where=x > 0, initial=9)",
    "np.all(x, 0, where=np.eye(4, dtype=bool))",
    "np.var(x)",
    "x.std(1, ddof=1, keepdims=True)",
    "np.var(x.reshape(2, 2, 4), 1)",
    "np.var(x * 1j + x.T, 0)",
    "np.cumsum(x, 1)",
    "np.argsort(x, stable=True)",
    "np.take_along_axis(x, np.array([[0], [3], [1], [1]]), 1)",
    "np.stack(np.nonzero(x))",
    "np.stack(np.unique(x, True, False, True))",
    "np.trace(x, 1)",
    "np.vecdot(x, x.T)",
    "x.dot(np.arange(4))",
    "np.count_nonzero(x, 0)",
    "np.linalg.norm(x)",
    "np.linalg.norm(x, 1)",
    "np.linalg.norm(x, -np.inf)",
    "np.linalg.norm(x, 3, axis=1)",
    "np.ptp(x, 1)",
    "np.average(x, 1, [1, 2, 3, 4], keepdims=True) + np.average(x, weights=x * x) + np.average(x)",
    "np.vdot(x * 1j, x.T)",
    "np.linalg.multi_dot([x, x.T, x])",
    "np.cov(x) + np.cov(x * (1 + 1j), rowvar=False, ddof=0)",
    "np.corrcoef(x, rowvar=False)",
    "np.fliplr(x) + np.flipud(x) + np.atleast_2d(x[0]) + np.atleast_1d(x[3])",
    "np.hsplit(x, 2)[1] + np.vsplit(x, [2])[0].T",
    "np.append(x, np.column_stack([x[0], x.T[:, 1:]]), axis=0)",
    "np.append(x, 7)",
    "np.hstack(np.array_split(x, 3, 1)[::-1])",
    "np.compress([True, False, True], x, 1) + np.delete(x, [0, -1], axis=1)",
    "np.delete(x, slice(1, None, 3))",
    "np.isneginf(x) + np.sinc(x) + np.isreal(x)",
    "(np.fill_diagonal(y := x.copy(), [8, 0, 9]), y)[1]",
    "np.array_equal(x, x.T) + 2 * np.allclose(x, x + 1e-12)",
]


def check(text, array, format, fill):
    expected = np.asarray(eval(text, {"np": np, "x": array}))
    result = eval(text, {"np": np, "x": ss.asarray(array, format=format, fill_value=fill)})
    np.testing.assert_allclose(dense_form(result), expected, 1e-14, strict=True)
    return result


@pytest.mark.parametrize(("format", "fill"), [("csr", 0), ("coo", 3), ("dense", 0)])
@pytest.mark.parametrize("text", STAY_SPARSE + OTHERS)
def test_agrees_with_numpy(text, format, fill):
    result = check(text, M, format, fill)
    if text in STAY_SPARSE and format != "dense":
        assert not result.format.is_dense


@pytest.mark.parametrize("format", ["csc", "bsr(2,2)", "dia"])
@pytest.mark.parametrize("text", ["np.vstack([x, x])", "np.hstack([x, x])", "x.reshape(2, 8)"])
def test_other_formats(text, format):
    check(text, M, format, 0)


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("name", ["nansum", "nanprod", "nanmean", "nanmax", "nanvar", "sort"])
def test_nans(name, fill):
    check(f"np.{name}(x, 1)", HOLES, "csr", fill)


@pytest.mark.parametrize("format", ["bsr(2,2)", ("compressed", "dense")])
@pytest.mark.parametrize("first", ["csr", "csc", "coo"])
def test_joining_keeps_the_zeros_of_blocks(first, format):
    parts = [ss.asarray(M, format=own, fill_value=3) for own in (first, format)]
    for join in np.vstack, np.hstack:
        assert_same(joined := join(parts), join([M, M]))
        assert joined.format == first


def test_the_buffers_of_repeated_blocks_keep_their_zeros():
    A = ss.broadcast_to(ss.asarray(M, format="bsr(2,2)", fill_value=3), (2, 4, 4))
    assert_same(ss.from_buffers(A.format, A.shape, A.buffers, fill_value=3), [M, M])


def test_variance_is_stable_and_fuses():
    A = ss.asarray(M, format="csr")
    np.testing.assert_allclose(ss.var(A + 1e9, axis=1), M.var(1), 1e-9)
    deviation = ss.jit(lambda A: np.std(2 * A, axis=0))
    for factor in (1, 3):
        np.testing.assert_allclose(deviation(A * factor), 2 * factor * M.std(0))


def test_jit_replays_rearrangements_on_new_data():
    joined = ss.jit(lambda A: np.concatenate([A, A[1:3] * 2]).reshape(3, 8)[[2, 0]] + 1)
    for array in (M, M.T, M[::-1]):
        expected = joined.__wrapped__(array)
        assert_same(joined(ss.asarray(array, format="csr")), expected)


def test_a_replay_may_meet_too_few_entries_for_csr():
    def changed(A):
        column = A.prune().reshape(-1, 1)
        column[1, 0] = 5
        return ss.repeat(column, 2, 1)

    A = ss.asarray(np.arange(1.0, 200_001).reshape(200, -1), format="csr")
    jitted = ss.jit(changed)
    for limit in (1e6, 1e6, 1e6, 3):
        A.data = np.where(A.data < limit, A.data, 0)
        assert np.array_equal(jitted(A), changed(A))


def test_huge_shapes_cost_only_their_entries():
    n = 2**30
    A = ss.from_coords([[5, n - 1], [7, n - 1]], [1.0, -2.0], (n, n))
    assert A.ravel()[n * n - 1] == -2
    assert ss.concat([A, A], axis=1)[5, n + 7] == ss.roll(A, 2, 0)[7, 7] == 1
    assert ss.sort(A)[n - 1, 0] == ss.kron(A, A)[6 * n - 1, 8 * n - 1] == -2
    assert ss.unique_counts(A).counts.tolist() == [1, n * n - 2, 1]
    assert float(A.var()) == pytest.approx(5 / n**2, abs=0)
    assert (A.trace(), ss.pad(A, 1).nnz, ss.ones_like(A).nnz) == (-2, 2, 0)
    assert ss.random((n, n, n), 1e-26, rng=0).nnz == 12
    with pytest.raises(MemoryError):
        ss.cumsum(A, 0)


def test_constructors_agree_with_scipy():
    A, S = ss.asarray(M, format="csr"), sp.csr_array(M)
    bands = ([[1, 2, 0], [4], [5, 6]], [0, -2, 2])
    pairs = [
        (ss.eye(3, 5, k=-1), sp.eye_array(3, 5, k=-1)),
        (ss.eye(3, k=7, dtype=bool), sp.csr_array((3, 3), dtype=bool)),
        (
            ss.diags(*bands, (3, 4), dtype=float),
            sp.diags_array(bands[0], offsets=bands[1], shape=(3, 4), dtype=float),
        ),
        (ss.diags([1.0, 2], -1), sp.diags_array([1.0, 2], offsets=-1)),
        (ss.block_diag([A, M[:1], A.T]), sp.block_diag([S, M[:1], S.T])),
        (
            ss.block([[A, None], [A[:2], S[:2, :1]]]),
            sp.block_array([[S, None], [S[:2], S[:2, :1]]]),
        ),
    ]
    for ours, theirs in pairs:
        assert_same(ours, theirs.toarray())
        assert ours.format == "csr"


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_random(density):
    A = ss.random((40, 50), density, rng=1)
    assert np.count_nonzero(dense_form(A)) == A.nnz == 2000 * density
    assert ss.array_equal(A, ss.random((40, 50), density, rng=1))
    assert not ss.array_equal(A, ss.random((40, 50), density, rng=2))


def test_default_format(monkeypatch):
    assert ss.zeros((10**6, 10**6)).nbytes == 8
    monkeypatch.setenv("SPARSUM_DEFAULT_FORMAT", "csf")
    ones = ss.ones((2, 3), dtype=ss.int8)
    assert (ones.format, ones.nnz, ones.fill_value) == ("csf", 0, 1)
    assert ones.__array_namespace__() is ss


@pytest.mark.parametrize(
    "text",
    [
        "A.diagonal(1)",
        "A.multiply(A.T).power(2).maximum(3 * A).toarray()",
        "np.stack(A.nonzero())",
        "A.count_nonzero(axis=1) + A.count_nonzero() + A.trace()",
        "np.concatenate([A.tocsc().indptr, A.indices, A.tocoo().row, A.data])",
        "A.tobsr((2, 2)).data",
        "A[3].data * A[3].coords[0]",
        "A.data *= 2; A.data[A.data < 0] = 0; A.eliminate_zeros(); A = A.data",
        "d = A.data; d[0] = 7; d += d[0]; np.sqrt(d, out=d); A = A.toarray()",
        "A.data = A.data > 1; A = A.toarray()",
        "A.setdiag([7, 8], -1); A.resize(3, 6); A = A.toarray()",
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scipy_code_runs(text):
    A = ss.asarray(M, format="csr")
    shares = A.T
    scopes = [{"np": np, "A": A}, {"np": np, "A": sp.csr_array(M)}]
    for scope in scopes:
        exec(text if "A = " in text else f"A = {text}", scope)
    np.testing.assert_array_equal(scopes[0]["A"], scopes[1]["A"])
    assert_same(shares, M.T)


def test_a_change_that_would_be_lost_is_refused():
    A = ss.asarray(M, format="csr")
    old = A.data
    A *= 2
    for array in (old, A.indices):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(TypeError):
        np.add.at(A, 0, 1)


def test_pickle_copy_and_dlpack():
    A = ss.asarray(M, format="csc", fill_value=3)
    for other in (pickle.loads(pickle.dumps(A)), copy.copy(A), copy.deepcopy(A)):
        assert (other.format, other.fill_value) == ("csc", 3)
        other[0, 0] = 9
        assert (other[0, 0], A[0, 0]) == (9, 1)
    assert np.shares_memory(np.from_dlpack(ss.from_dlpack(M)), M)
    assert np.from_dlpack(A.buffers["values"]).size == A.nnz
    with pytest.raises(BufferError):
        np.from_dlpack(A)


def test_out_and_where():
    A = ss.asarray(M, format="csr")
    assert np.negative(A, out=A, where=A > 0) is A
    assert_same(A, -abs(M))


@pytest.mark.parametrize(
    "text",
    [
        "A.reshape(3, 5)",
        "A.reshape(-1, -1)",
        "ss.concat([A, A[0]])",
        "ss.concat([])",
        "ss.stack([A, A[:2]])",
        "ss.squeeze(A, 0)",
        "ss.repeat(A, [1, 2], 0)",
        "ss.pad(A, -1)",
        "ss.var(A, 2)",
        "A.astype(int) ** -1",
        "A.max(where=A > 0)",
        "A[0].sum(where=A > 0)",
        "ss.tensordot(A, A[:2], 1)",
        "ss.linalg.norm(A, 2)",
        "ss.block([[A, A[:2]]])",
        "ss.diags([[1, 2]], [0], (3, 3))",
        "A.to_device('moon')",
    ],
)
def test_bad_arguments(text):
    with pytest.raises(ValueError) as caught:
        eval(text, {"ss": ss, "A": ss.asarray(M, format="csr")})
    assert isinstance(caught.value, ss.SparsumError)


@pytest.mark.parametrize("text", ["ss.sort(A)", "ss.cumsum(A)"])
def test_grad_refuses_what_it_cannot_follow(text):
    with pytest.raises(TypeError, match="grad"):
        ss.grad(eval(f"lambda A: {text}.sum()"))(ss.asarray(M, format="csr"))


def test_grad_of_a_norm():
    gradient = ss.grad(ss.linalg.norm)(ss.asarray(M, format="csr"))
    np.testing.assert_allclose(gradient.to_numpy(), M / np.linalg.norm(M))


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_long_arrays_are_shared_out_in_pieces(format, monkeypatch):
    monkeypatch.setattr(pieces, "LENGTH", 7)
    monkeypatch.setattr(ufuncs, "_SMALL", 0)
    A = ss.random((12, 10), 0.6, rng=0, format=format) * (1 + 2j)
    calls = [np.sin, np.real, np.sum, np.nonzero, np.argwhere, lambda x: x.copy()]
    calls += [lambda x: np.repeat(x, 3, 1), lambda x: np.repeat(x.T, 2, 0)]
    calls += [lambda x: np.ceil(x.real), lambda x: np.ceil(1.1 * x.real)]
    calls += [lambda x: x.reshape(5, 4, 6), lambda x: np.hypot(x.imag, 2), np.log]
    with threads.forced(3), np.errstate(divide="ignore"):
        for call in calls:
            np.testing.assert_allclose(ss.asarray(call(A)).to_numpy(), call(A.to_numpy()))
    assert not np.shares_memory(A.copy().buffers["values"], A.buffers["values"])


def test_a_union_of_slices_takes_time_for_its_entries_alone():
    A = ss.from_coords([[5, 2**39], [7, 2**38]], [1.0, 2.0], (2**40, 2**40))
    for result in ss.diff(A), ss.diff(A, axis=0), ss.jit(lambda A: A[1:, 1:] - A[:-1, :-1])(A):
        assert (result.nnz, result.sum(), result.min()) == (4, 0, -2)


def test_long_arrays_as_python_exits():
    code = """
import atexit
ss.set_num_threads(2)
A = ss.asarray(np.arange(1.0, 2**20))
atexit.register(lambda: print(int(A.astype("f4")[-1])))"""
    assert python(code) == [str(2**20 - 1)]


def test_a_masked_sum_takes_time_for_its_entries_alone():
    A = ss.from_coords([[5, 2**39], [1, 2]], [1.0, 2.0], (2**40, 3))
    assert A.sum(0, where=np.array([True, True, False])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("format", ["csf", "dense"])
def test_python_integers_keep_all_64_bits(format):
    big = 2**63 + 1
    x = ss.asarray([0, 1, big], dtype="uint64", format=format)
    assert (x + big).tolist() == [big, big + 1, 2]
    assert (x == big - 1).tolist() == [False] * 3
    assert np.where(x == 1, 2**64 - 1, x).tolist() == [0, 2**64 - 1, big]
    x[0], x[1:] = big + 2, [big + 4, 1.0]
    assert x.tolist() == [big + 2, big + 4, 1]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("A.astype('int8').__setitem__(0, [300, 0, 0, 0])", OverflowError),
        ("A + 10**400", OverflowError),
        ("A.__setitem__(0, 1j)", TypeError),
        ("ss.concat([A, A], dtype=int)", TypeError),
        ("np.frompyfunc(abs, 1, 1)(A)", TypeError),
        ("A.sum(where=A)", TypeError),
        ("ss.take_along_axis(A[0], M[0] > 0)", IndexError),
    ],
)
def test_numbers_of_the_wrong_kind(text, error):
    with pytest.raises(error) as caught:
        eval(text, {"np": np, "ss": ss, "M": M, "A": ss.asarray(M, format="csr")})
    assert isinstance(caught.value, ss.SparsumError)


def test_a_copy_does_not_follow_a_borrowed_array():
    x = ss.asarray(array := M.copy(), format="dense")
    copies = [x.astype(float), x.flatten(), x.reshape(-1, copy=True), ss.astype(array, float)]
    array[...] = 9
    assert [each.max() for each in copies] == [M.max()] * 4


def test_the_namespace_lists_only_its_own_names():
    assert {"add", "asarray"} <= {*dir(ss)}
    assert not {"lazy", "Any"} & {*dir(ss)}
    assert not hasattr(ss, "import_module")
