"""Fills, ufuncs, reductions and fusion."""

import functools

import numpy as np
import pytest
import scipy.sparse
from support import (
    assert_same,
    forced_threads,
    random_array,
)

import sparsum as ss
from sparsum import compiler

M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])


UFUNCS = sorted(
    {
        u.__name__
        for u in vars(np).values()
        if isinstance(u, np.ufunc) and u.nout == 1 and not u.signature
    }
    - {"isnat"}
)


@pytest.mark.parametrize("name", UFUNCS)
def test_every_ufunc(name):
    ufunc = getattr(np, name)
    dtype = float if "d" * ufunc.nin + "-" in "".join(ufunc.types) else int
    arrays = [(M / 4 if dtype is float else M).astype(dtype), (M.T + np.eye(3)).astype(dtype)][
        : ufunc.nin
    ]
    with np.errstate(all="ignore"):
        expected = ufunc(*arrays)
    tensors = [ss.asarray(array, format="csr") for array in arrays]
    for result in (
        getattr(ss, name)(*tensors),
        ss.jit(lambda *xs: ufunc(*(x * 1 for x in xs)))(*tensors),
    ):
        assert result.dtype == expected.dtype and not result.format.is_dense
        np.testing.assert_allclose(
            result.to_numpy(), expected, rtol=1e-3 if result.dtype == "f2" else 1e-14
        )


def csr(rows, **options):
    return ss.asarray(np.array(rows, float), format="csr", **options)


def test_fills_follow_from_fills():
    quotient = csr([[6, 2, 0, 0]]) / csr([[3, 0, 5, 0]])
    np.testing.assert_array_equal(quotient.to_numpy(), [[2, np.inf, 0, np.nan]])
    assert (quotient.nnz, (csr(M) + 1).nnz, np.exp(csr(M)).fill_value) == (3, 4, 1)
    assert not np.signbit((-csr(M)).fill_value)


def test_an_absorbing_fill_absorbs_stored_infinities():
    stored_zero = ss.from_coords([[0], [0]], [0.0], (1, 2))
    np.testing.assert_array_equal((csr([[0, 0]]) / stored_zero).to_numpy(), [[0, np.nan]])
    assert_same(csr([[0, 1]]) / np.array([[0.0, 2]]), np.array([[0, 0.5]]))
    assert csr([[np.inf, 0]]).prod().item() == 0


def test_reductions_see_absent_entries():
    a = csr([[-4, 0, -2], [-1, -6, -3], [0, 0, 0]])
    assert (a.max(1).tolist(), a.prod(1).tolist(), a.all(1).tolist()) == (
        [0, -1, 0],
        [0, -18, 0],
        [0, 1, 0],
    )
    np.testing.assert_allclose(np.exp(csr([[-40, -40]])).sum().item(), 2 * np.exp(-40))
    assert csr(np.zeros((2, 0))).prod(1).tolist() == [1, 1]
    with pytest.raises(ValueError, match="no elements"):
        csr(np.zeros((2, 0))).max(1)


@pytest.mark.parametrize("format", ["csc", "bsr(2,2)", "dia", "dense", "compressed,dense"])
def test_conversions_keep_the_fill(format):
    shifted = (csr(M) + 7).asformat(format)
    for same in (shifted, shifted.asformat("coo"), shifted.T.T.copy(), shifted.astype("f4")):
        np.testing.assert_array_equal(same.to_numpy(), M + 7)
    assert format == "dense" or shifted.asformat("coo").nnz == 4


def test_pattern_with_fill_and_prune():
    a = csr(M) - csr(np.diag([1, 0, 0]))
    assert (a.nnz, a.prune().nnz, ss.count_nonzero(a).item()) == (4, 3, 3)
    assert_same(a.pattern(), M != 0)
    assert a.with_fill(9).to_numpy()[0].tolist() == [0, 9, 2]


def test_a_fill_is_never_lost_on_export(tmp_path):
    for export in (ss.Tensor.to_scipy, lambda t: ss.save(tmp_path / "a.mtx", t)):
        with pytest.raises(ValueError, match=r"to_numpy|binsparse"):
            export(csr(M) + 1)


def test_in_place_operators_change_one_tensor():
    a, x = csr(M), np.ones((3, 3))
    transposed = a.T
    a *= a
    x += a
    assert_same(a, M * M)
    assert_same(x, M * M + 1)
    assert_same(transposed, M.T)


@pytest.fixture(scope="module")
def large():
    """Anything that visits all its elements would never finish."""
    n, rng = 10**6, np.random.default_rng(0)
    rows = rng.integers(n - 9, size=200_000) // 5 * 5 % 50_000
    coords = np.array([rows + rng.integers(5, size=len(rows)) for _ in range(2)])
    a = ss.from_coords(coords, rng.random(len(rows)), (n, n))
    return a, a.to_scipy(), rng.random((n, 2)), rng.random((n, 2))


def test_fused_programs_build_nothing_large(large):
    a, s, u, v = large
    rows, columns = s.tocoo().coords
    sampled = np.einsum("ek,ek->e", u[rows], v[columns])
    product = ss.jit(lambda a, u, v: a * (u @ v.T))
    np.testing.assert_allclose(product(a, u, v).buffers["values"], s.data * sampled)
    loss = ss.jit(lambda a, u, v: ((a != 0) * (a - u @ v.T) ** 2).sum())
    np.testing.assert_allclose(loss(a, u, v), ((s.data - sampled) ** 2).sum())
    triangles = ss.jit(lambda a: ((a @ a) * a).sum())
    np.testing.assert_allclose(triangles(a).item(), ((s @ s) * s).sum())
    for explanation in (product.explain(a, u, v), loss.explain(a, u, v), triangles.explain(a)):
        assert "kernel 2" not in explanation and "step 2" not in explanation


def test_fills_cost_no_more_than_their_entries(large):
    a, s, u, _ = large
    x = u[:, 0]
    np.testing.assert_allclose((a + 1) @ x, s @ x + x.sum())
    np.testing.assert_allclose(np.exp(a).sum().item(), 1e12 + np.expm1(s.data).sum())
    nearest = ss.jit(lambda w, d: (w + d[None, :]).min(axis=1))(a.with_fill(np.inf), x)
    expected = np.full(len(x), np.inf)
    np.minimum.at(expected, s.tocoo().row, s.data + x[s.indices])
    np.testing.assert_array_equal(nearest, expected)


def test_min_plus_product():
    w = np.where(M != 0, M, np.inf)
    paths = ss.jit(lambda w: (w[:, :, None] + w[None]).min(1))(csr(w, fill_value=np.inf))
    np.testing.assert_array_equal(paths.to_numpy(), (w[:, :, None] + w[None]).min(1))
    assert paths.fill_value == np.inf


def test_a_chain_is_two_products_with_a_vector():
    s = scipy.sparse.random_array((3000, 3000), density=0.02, format="csr", rng=0)
    chain, x = ss.jit(lambda a, x: a @ a @ x), np.ones(3000)
    np.testing.assert_allclose(chain(s, x), s @ (s @ x))
    assert "workspace" not in chain.explain(s, x)


def test_nothing_moves_across_a_change_of_dtype():
    a, b = (ss.asarray(m, dtype="i1", format="csr") for m in ([[100, 100]], [[1], [1]]))
    assert ss.jit(lambda a, b, x: a @ b @ x)(a, b, np.ones(1)).tolist() == [-56]


def test_scalars_are_arguments():
    scaled = ss.jit(lambda a, c: {"sum": a * c + a, "both": (c, a.T)})
    scaled(csr(M), 1.5)
    before = compiler._executable.cache_info().misses
    assert_same(scaled(csr(M), 3.0)["sum"], 4 * M)
    assert compiler._executable.cache_info().misses == before


def test_explain_names_dense_visits():
    assert "visits every j" in ss.jit(lambda a, x: (a + x).sum(1)).explain(csr(M), M)


def test_a_branch_on_data_is_refused():
    with pytest.raises(TypeError, match=r"np\.where"):
        ss.jit(lambda a: a if a.sum() > 0 else -a)(csr(M))


KEYS = [
    np.s_[1:],
    np.s_[::2, 1:-1],
    np.s_[..., ::-3],
    np.s_[2],
    np.s_[:, -1],
    np.s_[3, 4],
    np.s_[5:2],
    np.s_[None, 1:4:2, None],
]


@pytest.mark.parametrize("format", ["csr", "dcsc", "coo", "bsr(2,2)", "dense,hashed", "dense"])
def test_slices(format):
    array = random_array(np.random.default_rng(0), (6, 7), np.dtype(float), 0.5)
    tensor = ss.asarray(array, format=format)
    for key in KEYS:
        assert_same(tensor[key], array[key])
    fused = ss.jit(lambda a: (a[1:][::2] * a[:-1:2] + 1)[:, 1:].sum(0))
    assert_same(fused(tensor), fused(array))


@pytest.mark.parametrize("formats", [("csr", "dense"), ("dense", "dcsr"), ("coo", "csc")])
def test_convolution(formats):
    rng = np.random.default_rng(0)
    image, weights = (random_array(rng, s, np.dtype(float), 0.4) for s in ((9, 8), (3, 2)))

    def convolve(image, weights):
        windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)
        return np.einsum("ijkl,kl->ij", windows[::2], weights)

    tensors = [ss.asarray(array, format=format) for array, format in zip((image, weights), formats)]
    assert_same(ss.jit(convolve)(*tensors), convolve(image, weights))


@pytest.mark.parametrize("shape", [(7,), (4, 5), (3, 1, 4)])
@pytest.mark.parametrize("fill", [0, 2])
def test_argmin_and_argmax(shape, fill):
    array = random_array(np.random.default_rng(fill), shape, np.dtype(float), 0.6) + fill
    array.flat[-2] = np.nan if fill else -9
    tensor = ss.asarray(array, format="csf", fill_value=fill)
    for axis in (None, 0, -1):
        assert_same(np.argmax(tensor, axis).to_numpy(), np.argmax(array, axis))
        assert_same(tensor.argmin(axis).to_numpy(), np.argmin(array, axis))


def test_argmax_sees_absent_entries_and_wide_offsets():
    assert csr([[-4, 0, -2], [-1, -6, -3], [0, 0, 0]]).argmax(1).tolist() == [1, 0, 0]
    assert ss.from_coords([[69999], [69999]], [1.0], (70000, 70000)).argmax().item() == 4899999999


@pytest.mark.parametrize("format", ["csr", "csc", "dense,hashed"])
@pytest.mark.parametrize(
    "step",
    [
        lambda out, x: x - out,
        lambda out, x: out * x + x,
        lambda out, x: -(-np.maximum(x, -out) + x),
    ],
)
def test_reductions_that_cannot_skip(format, step):
    array = random_array(np.random.default_rng(1), (5, 40), np.dtype(float), 0.4)
    with forced_threads(3):
        for axis in (0, 1):
            expected = functools.reduce(step, np.moveaxis(array, axis, 0), 1.0)
            assert_same(
                ss.operator(step).reduce(ss.asarray(array, format=format), axis, initial=1),
                expected,
            )


def test_declared_algebra_skips_absent_entries(large):
    a, s, _, _ = large
    norm = ss.operator(
        lambda a, b: np.sqrt(a * a + b**2), identity=0, associative=True, commutative=True
    )
    np.testing.assert_allclose(norm.reduce(a, 1).to_numpy(), np.sqrt((s * s).sum(1)))
    harmonic = ss.operator(lambda a, b: np.where(a + b != 0, 2 * a * b / (a + b), 0), absorbing=0)
    assert harmonic(a, a.T).nnz == (s * s.T).nnz


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "f8"])
def test_kernels_divide_and_shift_as_numpy_does(dtype):
    edges = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype != "f8" else [np.inf, 0.5]
    numbers = np.append(np.array([-7, -1, 0, 1, 2, 7, 64]).astype(dtype), np.array(edges, dtype))
    a, b = np.meshgrid(numbers, numbers)
    for ufunc in (
        np.remainder,
        np.floor_divide,
        *[np.left_shift, np.right_shift] * (dtype != "f8"),
    ):
        with np.errstate(all="ignore"):
            assert_same(ss.jit(lambda a, b, f=ufunc: f(+a, b))(a, b), ufunc(a, b))


def test_an_operator_means_what_it_does_in_numpy():
    numbers, counts = (M - 2).astype(int), np.full((3, 3), 3, "i1")
    for function in (lambda a, n: a // n + a % n + (n << 6), lambda a, n: np.logaddexp(a, 2.0**a)):
        result = ss.operator(functools.partial(function))(ss.asarray(numbers, format="csr"), counts)
        assert_same(result, function(numbers, counts))
    halving = ss.operator(lambda out, x: out / 2 + x)
    assert halving.reduce(ss.asarray([1, 0, 1], format="csf"), initial=0.5).item() == 1.3125
    with pytest.raises(TypeError, match=r"np\.where"):
        ss.operator(lambda a, b: a if a > b else b)(csr(M), csr(M))


def test_an_array_is_read_as_it_was_when_it_was_used():
    def program(a):
        scale = np.ones(3)
        first = a @ scale
        scale *= 10
        return first + a @ scale

    assert_same(ss.jit(program)(csr(M)), program(M))


def test_arguments_change_in_place_under_jit():
    def step(a, x, y):
        y += a @ x
        x *= 2
        a *= 3

    a, x, y = csr(M), np.ones(3), np.ones(3)
    ss.jit(step)(a, x, y)
    assert (x.tolist(), y.tolist(), a.tolist()) == ([2, 2, 2], [4, 1, 8], (3 * M).tolist())

    def through_a_view(x):
        tail = x[1:]
        tail += 1

    with pytest.raises(TypeError, match="view"):
        ss.jit(through_a_view)(x)


def test_what_jit_cannot_fuse_it_computes():
    def program(a, x):
        return np.cumsum(a @ x) + (ss.asarray(a * 2, format="csc") @ x).max(initial=100)

    assert_same(ss.jit(program)(csr(M), np.ones(3)), np.cumsum(M.sum(1)) + 100)
    with pytest.raises(TypeError, match="median"):
        ss.jit(np.median)(csr(M))


@pytest.mark.parametrize("ufunc", [np.logical_xor, np.bitwise_xor, np.bitwise_and, np.bitwise_or])
def test_bitwise_reductions(ufunc):
    array = M.astype(int) + 3
    assert_same(
        ufunc.reduce(ss.asarray(array, format="csr", fill_value=3), 1), ufunc.reduce(array, 1)
    )


def test_skipping_a_fill_cancels_nothing():
    n = 1000
    x = np.random.default_rng(0).random(n)
    x[0] = 1e20
    a = np.exp(ss.from_coords([range(n), [0] * n], np.full(n, -100.0), (n, n)))
    for product in (a @ x, ss.jit(lambda a, x: (a * x).sum(1))(a, x)):
        np.testing.assert_allclose(product, a.to_numpy() @ x, rtol=1e-13)


def test_no_plan_is_as_large_as_the_shape(large):
    a, s, u, v = large
    rows, columns = s.tocoo().coords
    x, sampled = u[:, 0], np.einsum("ek,ek->e", u[rows], v[columns])
    programs = {
        lambda a, u, v: (u @ v.T) @ u[:, 0]: u @ (v.T @ x),
        lambda a, u, v: (u @ v.T).sum(): u.sum(0) @ v.sum(0),
        lambda a, u, v: ((a + 1) * u[:, 0]).sum(1): s @ x + x.sum(),
        lambda a, u, v: (a * (1 + np.logaddexp(u @ v.T, 1))).sum(): (
            s.data * (1 + np.logaddexp(sampled, 1))
        ).sum(),
        lambda a, u, v: (a * (u[:, None] + v).max(-1)).sum(): (
            s.data * (u[rows] + v[columns]).max(1)
        ).sum(),
    }
    for program, expected in programs.items():
        np.testing.assert_allclose(ss.jit(program)(a, u, v), expected)
    assert "refused" in ss.jit(lambda a, u: u[:, 0] * u[:, :1] + 1).explain(a, u)


def test_work_on_a_repeated_array_is_done_once():
    assert "exp" not in ss.jit(lambda a, x: a @ np.exp(x)).explain(csr(M), np.ones((3, 4)))


SCALE = 2.0


def test_a_repeated_call_sees_all_that_has_changed(monkeypatch):
    state, x = {"shift": 1.0}, np.ones(3)
    pure = ss.jit(lambda a, x, c: (SCALE * (a @ x) + c, (a * x).sum(), np.sqrt(a.T * a)))
    for a, c in ((M, 1.0), (M.T, 1.0), (M, 0.0), (M * 2, 0.0), (M * 3, 0.0)):
        for result, expected in zip(pure(csr(a), x, c), pure.__wrapped__(a, x, c)):
            assert_same(result, expected)
            assert isinstance(result, ss.Tensor) == (expected.ndim == 2)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_same(pure(csr(M), x, 0.0)[0], 5 * M.sum(1))

    shifted, normalized = ss.jit(lambda a: a + state["shift"]), ss.jit(lambda a: a * a.max())
    for shift in (1.0, 2.0):
        state["shift"] = shift
        assert_same(shifted(csr(M)), M + shift)
        assert_same(normalized(csr(M * shift)), M * shift**2 * 4)
    noisy = ss.jit(lambda x: x + np.random.default_rng().random())
    assert noisy(x)[0] != noisy(x)[0]


def test_a_pure_function_is_traced_once(monkeypatch):
    product = ss.jit(lambda a, x: np.maximum(a @ x[1:], 0))
    product(csr(M), np.ones(4))
    monkeypatch.delattr(type(product), "_trace")
    assert_same(product(csr(M.T), np.arange(4.0)), M.T @ [1.0, 2, 3])


def test_writing_to_a_result_changes_nothing_else():
    given, outside = ss.asarray(M, format="dense"), ss.asarray(M, format="dense")

    def several(t, x):
        y = t * x
        return y, y.copy(), y.T.copy(), t.copy(), t.T

    for function in map(ss.jit, (several, lambda t, x: (t * x, outside, outside.T))):
        for _ in range(2):
            first, *others = function(given, np.ones(3))
            for other in others:
                other[...] = -1
            assert first.tolist() == given.tolist() == outside.tolist() == M.tolist()


def test_changes_in_place_reach_every_name_or_raise():
    @ss.jit
    def bump(x, y):
        same = x.astype(float, copy=False)
        same += 1
        x[0] = 7
        return y * 1

    both = np.zeros((3, 2))
    bump(both[:, 0], both[:, 1])
    assert both.T.tolist() == [[7, 1, 1], [0, 0, 0]]
    with pytest.raises(TypeError, match="shares its memory"):
        bump(both[:, 0], both[0])
    assert both.T.tolist() == [[7, 1, 1], [0, 0, 0]]


def test_a_repeated_call_sees_changes_to_the_function_itself():
    def scale(x, a=1, *, b=1):
        return x * a * b

    @ss.jit
    def marked(x):
        return x * marked.factor

    x, scaled = np.ones(1), ss.jit(scale)
    for n in (1, 2):
        marked.factor, scale.__defaults__ = n, (n,)
        assert marked(x) == scaled(x) == n
    scale.__kwdefaults__["b"] = 3
    assert scaled(x) == 6
    scale.__code__ = (lambda x, a=1, *, b=1: -x).__code__
    assert scaled(x) == -1

    def noise(xp):
        return xp.random.random()

    noisy, same = ss.jit(lambda x: x * noise(np)), ss.jit(lambda x, y: x * (x is y))
    assert noisy(x) != noisy(x)
    assert (same(x, x.copy()), same(x, x)) == (0, 1)


@pytest.mark.parametrize("function", [lambda a: a + 1, np.log])
@pytest.mark.parametrize("odd", [[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [-1, 1], [0, 1]])
def test_a_sum_over_a_fill_keeps_infinities_apart(function, odd):
    a, x = scipy.sparse.random_array((400, 300), density=0.03, rng=0).toarray(), np.ones(300)
    x[:2] = odd
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(function(csr(a)) @ x, (function(a) * x).sum(1))


def test_an_operator_sees_a_changed_global(monkeypatch):
    scaled = ss.operator(lambda x: x * SCALE)
    for scale in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_same(scaled(csr(M) + 1), (M + 1) * scale)


def solver_step(a, x, rate):
    y = a @ x
    return x - rate * y / (x @ y), y @ y


@pytest.mark.parametrize("kind", [float, np.float32, np.float64, np.array])
def test_real_scalars_are_replayed_whatever_their_values(kind, monkeypatch):
    a, x = ss.asarray(np.eye(3, dtype=np.float32) + 1, format="csr"), np.arange(3, dtype=np.float32)
    step = ss.jit(solver_step)
    for number, rate in enumerate(map(kind, [0.5, 0.25, -3.0, 0.0])):
        for found, expected in zip(step(a, x, rate), solver_step(a.to_numpy(), x, rate)):
            np.testing.assert_allclose(found, expected, 1e-6, strict=True)
        if number:
            monkeypatch.setattr(step, "_trace", None)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x, c: x * c if c > 1 else x - c,
        lambda a, x, c: (a + c) @ x,
        lambda a, x, c: x * (1 - c),
        lambda a, x, c: (a * (x.sum() * c) + c).sum(0) * x,
    ],
)
def test_a_scalar_whose_value_matters_is_looked_at_each_time(function):
    a, x = np.eye(3, dtype=np.float32), np.arange(3, dtype=np.float32)
    jitted = ss.jit(function)
    for c in (0.5, 2.0, 0.0, 3.0):
        found = jitted(ss.asarray(a, format="csr"), x, c)
        np.testing.assert_allclose(found, function(a, x, c), 1e-6, strict=True)


def test_a_product_with_two_readers_is_computed_once():
    a = ss.asarray(np.eye(3) + 1, format="csr")
    assert ss.jit(solver_step).explain(a, np.ones(3), 0.5).count("float64 csr") == 1


def test_a_long_loop_can_be_traced():
    def power_method(a, x):
        for _ in range(400):
            x = a @ x
            x = x / x.sum()
        return x

    a, x = np.eye(3) + np.arange(3), np.ones(3)
    np.testing.assert_allclose(ss.jit(power_method)(csr(a), x), power_method(a, x))


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x * x, lambda x: x * x + x])
def test_a_dense_result_drops_its_zeros_for_a_sparse_format(function):
    x = np.array([1.0, 0, 0, 2])
    result = ss.jit(function, format="csf")(x)
    assert result.nnz == 2 and np.array_equal(result.to_numpy(), function(x))


def test_the_text_of_a_real_argument_is_its_own():
    scaled = ss.jit(lambda x, c: x * len(f"{c}"))
    assert [scaled(np.ones(1), c)[0] for c in (1.5, 2.5, 3.25, 4.5)] == [3, 3, 4, 3]


def test_optimizing_a_hot_kernel_changes_no_bits():
    power = ss.operator(lambda a: 8.0**a - 1)
    a = ss.asarray(np.random.default_rng(0).random((10, 10)) * 30, format="csr")
    assert len({power(a).to_numpy().tobytes() for _ in range(12)}) == 1
