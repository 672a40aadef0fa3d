"""A call that is replayed from its tape gives what it would have given afresh."""

import numpy as np
import pytest

import sparsum as ss
from sparsum.lazy import kernel

CALLS = [
    lambda A, x: A.max(1),
    lambda A, x: A.argmin(axis=0),
    lambda A, x: A.var(axis=(1,)),
    lambda A, x: A[1:4, ::2],
    lambda A, x: A * x,
    lambda A, x: np.maximum(A, A.T),
    lambda A, x: np.vstack([A, A.T]),
    lambda A, x: np.roll(A, (1, 2), (1, 0)),
    lambda A, x: np.tril(A, -1),
    lambda A, x: np.ones_like(A),
    lambda A, x: A[None, :, None],
    lambda A, x: np.imag(A * 1j),
]
DEPEND_ON_DATA = [
    lambda A, x: A.argmax(),
    lambda A, x: A[A > 0.5],
    lambda A, x: A[[A[0].argmax(), A[1].argmax()]],
    lambda A, x: A[x.argsort()],
    lambda A, x: A * np.ones_like(A.max(1)),
    lambda A, x: A[x.argsort()[:3] - 6],
    lambda A, x: np.diag(A.max(1), 1) + np.diag(A.min(0), -1),
    lambda A, x: np.full_like(A, A.max()),
    lambda A, x: A.sum(-1) * A.sum(axis=0),
    lambda A, x: np.clip(A, 0, A.mean()),
    lambda A, x: np.linalg.norm(A),
]


def examples(fill):
    rng = np.random.default_rng(0)
    for _ in range(4):
        A = ss.random((6, 6), 0.5, rng=rng).with_fill(fill)
        yield A, rng.random(6)


@pytest.mark.parametrize("fill", [0, 0.25])
@pytest.mark.parametrize("call", CALLS + DEPEND_ON_DATA)
def test_each_call_sees_its_own_operands(call, fill):
    for A, x in examples(fill):
        np.testing.assert_allclose(ss.asarray(call(A, x)).to_numpy(), call(A.to_numpy(), x))


@pytest.mark.parametrize("call", CALLS)
def test_a_repeat_builds_no_kernel(call, monkeypatch):
    A, x = next(examples(0))
    expected, _ = call(A, x), call(A, x)
    monkeypatch.setattr(kernel.Kernel, "run", None)
    assert np.array_equal(call(A, x).to_numpy(), expected.to_numpy())


def test_repeats_still_write_to_out():
    A, x = next(examples(0))
    expected, out = A.to_numpy(), ss.zeros(6)
    for _ in range(4):
        A *= x
        expected *= x
        assert A.max(1, out=out) is out
        np.testing.assert_allclose(out, expected.max(1))


def test_repeated_results_are_separate_values():
    for _ in range(4):
        Z = ss.zeros((3, 3), format="csr")
        assert Z.nnz == 0
        Z[0, 1] = 1


def test_a_repeated_splat_has_the_value_of_its_own_call():
    for value in (1, 1, 1, 1.0, True, 2, *[ss.asarray([n, 0]) for n in range(4)]):
        made, expected = ss.full((3, 2), value), np.full((3, 2), value)
        assert made.dtype == expected.dtype and made.tolist() == expected.tolist()


def test_an_array_of_axes_is_read_each_time():
    A, _ = next(examples(0))
    for axis in (0, 0, 0, 1):
        for axes in (np.array([axis]), ss.asarray([axis])):
            assert np.array_equal(A.max(axes), A.to_numpy().max(axis))
