"""Gradients against finite differences."""

import os

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage
from support import pick

import sparsum as ss
from sparsum.eager import dispatch
from sparsum.lazy.slopes import SLOPES

CASES = int(os.environ.get("SPARSUM_CASES", "80"))


def check(function, *args):
    """Along a random direction within each argument's pattern."""
    rng = np.random.default_rng(0)
    for number, found in enumerate(ss.grad(function, range(len(args)))(*args)):
        arg = args[number]
        direction, dense = rng.standard_normal(np.shape(arg)), ss.asarray(found).to_numpy()
        if isinstance(arg, ss.Tensor):
            np.testing.assert_array_equal(read_storage(found)[1], read_storage(arg)[1])
            direction *= read_storage(arg)[1]
        step = ss.asarray(direction, format="csf") if isinstance(arg, ss.Tensor) else direction
        ends = [
            float(function(*args[:number], arg + h * step, *args[number + 1 :]))
            for h in (1e-6, -1e-6)
        ]
        expected = (ends[0] - ends[1]) / 2e-6
        assert dense.shape == np.shape(arg)
        np.testing.assert_allclose(
            (dense * direction).sum(), expected, 1e-4, 1e-7 * (1 + abs(ends[0]))
        )


def sparse(rng, shape, format="csf"):
    return ss.asarray(rng.uniform(0.2, 0.9, shape) * (rng.random(shape) < 0.5), format=format)


def random_program(rng, depth):
    """A smooth function of four operands whose sides all have one length."""
    if not depth:
        number = rng.integers(4)
        return lambda xs: xs[number]
    f, g = (
        random_program(rng, rng.integers(depth)) if n else random_program(rng, depth - 1)
        for n in (0, 1)
    )
    unary = pick(rng, [np.sin, np.tanh, np.square, np.negative, np.cos])
    binary = pick(rng, [np.add, np.subtract, np.multiply, np.multiply, np.logaddexp])
    reduction, axis = pick(rng, [np.sum, np.mean, np.sum, np.prod]), pick(rng, [0, -1, None])
    return pick(
        rng,
        [
            lambda xs: unary(f(xs)),
            lambda xs: binary(f(xs), g(xs)),
            lambda xs: binary(f(xs), g(xs)),
            lambda xs: f(xs) / (2 + np.square(g(xs))),
            lambda xs: f(xs) @ g(xs) if np.ndim(f(xs)) and np.ndim(g(xs)) else f(xs),
            lambda xs: reduction(f(xs), axis if np.ndim(f(xs)) else None),
            lambda xs: np.transpose(f(xs)),
            lambda xs: f(xs)[::-1] if np.ndim(f(xs)) else f(xs),
            lambda xs: np.tril(f(xs)) if np.ndim(f(xs)) == 2 else f(xs),
            lambda xs: np.where(xs[0] != 0, f(xs), g(xs)),
        ],
    )


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_random_expressions(seed):
    rng = np.random.default_rng([8, seed])
    formats = pick(rng, ["csr", "csc", "coo"]), pick(rng, ["csr", "dcsr"])
    args = [
        *(sparse(rng, (4, 4), f) for f in formats),
        rng.random((4,) * pick(rng, [1, 2])),
        np.array(0.7),
    ]
    program = random_program(rng, 3)
    check(lambda *xs: np.sum(np.sin(program(xs))), *args)


@pytest.mark.parametrize("name", SLOPES)
def test_every_slope(name):
    ufunc, rng = getattr(np, name), np.random.default_rng(1)
    args = rng.uniform(0.2, 0.9, (ufunc.nin, 5)) + (name == "arccosh")
    check(lambda *xs: np.sum(ufunc(*xs)), *args)


def attention(a, h, w):
    scores = np.exp((a * (h @ w[:, 0] + (h @ w[:, 1])[:, None])).with_fill(-np.inf))
    return np.tanh(scores / (scores.sum(1, keepdims=True) + 1e-9) @ h).sum()


@pytest.mark.parametrize(
    "function",
    [
        attention,
        lambda a, h, w: (
            (np.maximum(a.with_fill(-np.inf).max(1), 0) @ h).sum() + (a * h[:, 0]).min()
        ),
        lambda a, h, w: (ss.topk(a @ h @ h.T, 2) ** 2).sum(),
        lambda a, h, w: np.einsum("ii,ij->", a, h) + a[1, 2] * h[0, 1] + np.sqrt(a).sum(),
        lambda a, h, w: np.sin(np.lib.stride_tricks.sliding_window_view(a, 3, 1)[:, ::2] @ w).sum(),
        lambda a, h, w: (((a - a.mean(0)) @ h) ** 2).sum() + ((a @ a) * a).sum(),
        lambda a, h, w: np.sin((a - a.mean(0)) / (1 + a.var(0)) @ h).sum() + h.std(ddof=1),
        lambda a, h, w: np.sin(np.concatenate([a * h[:, 0], a]).reshape(24, 3) @ w).sum(),
        lambda a, h, w: np.sin(a[[0, 0, 4]] @ np.roll(h, 1, 0) @ w[:, [[1], [1]]][..., 0]).sum(),
        lambda a, h, w: (a[[0, 1, 1], [2, 3, 3]] * h[[5, 5, 1], 0] / h.sum()).sum() * w.sum(),
        lambda a, h, w: np.sin(np.cumsum(a, 0) @ h.cumsum(-1)).sum() + np.cumsum(w[0]).sum(),
        lambda a, h, w: np.sin(np.diff(a * h[:, 0], 2) @ np.diff(h * h, 2, 0) @ w).sum(),
        lambda a, h, w: np.sin((a * h[:, 0]).tocsc() @ h + np.exp(a).asformat("dense") @ h).sum(),
        lambda a, h, w: np.sin(ss.from_coords([[4, 0, 4], [1, 2, 1]], h[1], (6, 3)) @ w).sum(),
        lambda a, h, w: (np.corrcoef(a * h[:, 0] + np.eye(6)) @ h @ w).sum(),
        lambda a, h, w: np.average(a, 1, h[:, 0]) @ np.append(w[0], h[2:, 1]) * np.ptp(h),
        lambda a, h, w: np.sin(np.diag(w[:, 0] - 1, 3) @ np.diag(a[1, :5], -1) @ h).sum(),
        lambda a, h, w: np.sin(np.stack([a, a * a]) @ h).sum() + np.sin(np.kron(a, a)).sum(),
        lambda a, h, w: np.sin(np.tile(a, (2, 1)) * np.repeat(a, 2, 0) @ h).sum(),
        lambda a, h, w: np.sin(np.pad(a, (1, 0)) @ np.pad(h, (0, 1), "edge")).sum(),
    ],
)
def test_programs(function):
    rng = np.random.default_rng(2)
    check(function, sparse(rng, (6, 6), "csr"), rng.random((6, 3)), rng.random((3, 2)))


def test_memory_follows_the_entries():
    n, rng = 10**6, np.random.default_rng(0)
    s = scipy.sparse.random_array((n, n), density=1e-7, format="csr", rng=0)
    u, v = rng.random((2, n, 2))
    loss = ss.value_and_grad(lambda a, u, v: ((a != 0) * (a - u @ v.T) ** 2).sum(), (0, 1))
    value, (by_a, by_u) = loss(s, u, v)
    rows, columns = s.tocoo().coords
    error = scipy.sparse.csr_array(
        (s.data - (u[rows] * v[columns]).sum(1), s.indices, s.indptr), s.shape
    )
    np.testing.assert_allclose(value, (error.data**2).sum())
    np.testing.assert_allclose(by_a.to_scipy().data, 2 * error.data)
    np.testing.assert_allclose(by_u, -2 * error @ v)
    assert ss.grad(attention, 1)(s, u, np.ones((2, 2))).shape == u.shape
    scaled = ss.grad(lambda a, v: (((a - a.mean(0)) / (1 + a.var(0)) @ v) ** 2).sum())
    assert scaled(s, v).nnz == s.nnz


def test_gradients_share_no_memory():
    by_a, by_b = ss.grad(lambda a, b: np.sin(a + b.T).sum(), (0, 1))(np.eye(2), np.eye(2))
    assert not np.shares_memory(by_a, by_b)


@pytest.mark.parametrize(
    ("function", "arg", "words"),
    [
        (lambda x: x * 2, np.ones(2), "scalar"),
        (np.sum, np.ones(2, int), "floating"),
        (lambda x: np.sort(x)[0] * x.sum(), np.ones(2), "grad"),
        (lambda x: x.asformat("csf").sum(), np.zeros(2), "drops zeros"),
        (lambda x: ss.operator(lambda a: a * a)(x).sum(), np.ones(2), "no derivative"),
        (lambda x: ss.grad(lambda y: (y * y).sum())(x).sum(), np.ones(2), "gradient of a gradient"),
    ],
)
def test_what_has_no_gradient_is_refused(function, arg, words):
    with pytest.raises(ss.SparsumError, match=words):
        ss.grad(function)(arg)


def test_torch_sees_the_same_gradients():
    torch = pytest.importorskip("torch")
    from sparsum.torch import wrap

    rng = np.random.default_rng(3)
    a, layer = sparse(rng, (6, 6), "csr"), wrap(lambda a, h, w, c: np.tanh(a @ (h @ w) * c))
    h, w = (torch.tensor(rng.random(shape), requires_grad=True) for shape in ((6, 3), (3, 2)))
    assert torch.autograd.gradcheck(lambda h, w: layer(a, h, w, 0.5), (h, w))
    doubled = wrap(lambda a: a * 2)(a.to_torch().requires_grad_())
    np.testing.assert_array_equal(doubled.detach().to_dense(), 2 * a.to_numpy())
    before = a.to_numpy()
    wrap(lambda a: a)(a).values().zero_()
    np.testing.assert_array_equal(a.to_numpy(), before)


def test_a_stopped_value_is_a_constant():
    a, x = sparse(np.random.default_rng(0), (4, 4), "csr"), np.arange(4.0)

    def loss(a, x, stop=ss.stop_gradient):
        return (stop(a * a) * a).sum() + stop(x) @ x + stop(x.sum()) * x[0] + (stop(a) @ stop(x))[0]

    value, (by_a, by_x) = ss.value_and_grad(loss, (0, 1))(a, x)
    np.testing.assert_allclose(value, float(loss(a, x, lambda same: same)))
    np.testing.assert_allclose(by_a.to_numpy(), a.to_numpy() ** 2)
    np.testing.assert_allclose(by_x, x + np.array([6, 0, 0, 0]))


@pytest.mark.parametrize("inner", [lambda a: a, np.tanh])
def test_sparse_products_are_masked_on_the_way_back(inner):
    """With a full row and column, any product of it with itself would be full."""
    n, zeros = 300, np.zeros(299, int)
    places = np.arange(1, n)
    a = ss.from_coords([[*zeros, *places], [*places, *zeros]], np.full(2 * n - 2, 0.5), (n, n))

    def loss(a):
        b = inner(a)
        return (b * (b @ b.T)).sum()

    with dispatch.recording() as launches:
        ss.grad(loss)(a)
    assert max(launch.result.nbytes for launch in launches) < 2 * a.nbytes
    check(loss, a + ss.eye(n, format="csr"))


def test_a_zero_on_a_diagonal_has_a_gradient():
    weights = np.arange(9.0).reshape(3, 3)
    assert ss.grad(lambda v: (np.diag(v) * weights).sum())(np.zeros(3)).tolist() == [0, 4, 8]


def test_nested_arguments_have_nested_gradients():
    a, x = sparse(np.random.default_rng(0), (4, 4), "csr"), np.arange(4.0)
    found = ss.grad(lambda p: (p["a"] @ p["rest"][0]).sum() * p["rest"][1])(
        {"a": a, "rest": [x, 2.0]}
    )
    np.testing.assert_allclose(found["a"].to_numpy(), 2 * x * (a.to_numpy() != 0))
    np.testing.assert_allclose(found["rest"][0], 2 * a.to_numpy().sum(0))
    np.testing.assert_allclose(found["rest"][1], (a @ x).sum())


def test_torch_gets_the_gradient_of_what_was_computed():
    torch = pytest.importorskip("torch")
    from sparsum.torch import wrap

    x, rng = torch.ones(40, dtype=torch.float64, requires_grad=True), np.random.default_rng(0)
    array, tensor, scale = np.full(40, 2.0), ss.eye(40), 3

    def layer(inputs, *, tensor):
        return tensor @ (inputs["x"] * inputs["array"]) * scale * (rng.random(40) < 0.5)

    y = wrap(layer)({"x": x, "array": array}, tensor=tensor)
    array[:], scale = 0, 0
    tensor *= 5
    y.sum().backward()
    assert y.max() == 6 and torch.equal(x.grad, y)


def test_writes_in_place_do_not_spoil_a_gradient_for_torch():
    torch = pytest.importorskip("torch")
    from sparsum.torch import wrap

    x = torch.zeros(3, requires_grad=True)
    wrap(np.exp)(x).add_(5).sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
    y = wrap(np.square)(argument := x * 1)
    argument += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    with pytest.raises(ValueError, match="read-only"):
        wrap(lambda x: np.add(x, 1, out=x))(torch.zeros(3))


@pytest.mark.parametrize("reads_a_variable", [False, True])
def test_constants_may_change_before_the_backward_pass(reads_a_variable):
    torch = pytest.importorskip("torch")
    from sparsum.torch import wrap

    scale = 1
    layer = wrap(
        (lambda a, x, c: a @ x * c * scale) if reads_a_variable else (lambda a, x, c: a @ x * c)
    )
    for _ in range(3):  # The later calls may be replays.
        x = torch.ones(3, dtype=torch.float64, requires_grad=True)
        a, c, scale = ss.eye(3), np.full(3, 2.0), 1
        y = layer(a, x, c)
        a *= 5
        c[:], scale = 0, 7
        y.sum().backward()
        assert x.grad.tolist() == [2, 2, 2]


def test_torch_replays_a_function_that_reads_only_code(monkeypatch):
    torch = pytest.importorskip("torch")
    from sparsum.torch import wrap

    activation = np.tanh
    layer, x = wrap(lambda x: activation(abs(x))), torch.ones(3, requires_grad=True)
    layer(x).sum().backward()
    monkeypatch.setattr("sparsum.torch.followed", None)
    layer(x).sum().backward()
    np.testing.assert_allclose(x.grad, 2 / np.cosh(1) ** 2, 1e-6)
    y, activation = layer(x), np.sin
    with pytest.raises(ss.SparsumError, match="redefined"):
        y.sum().backward()
