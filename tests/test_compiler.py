"""The stages: what they print, what they choose, and what they may depend on."""

import numpy as np
import pytest
import scipy.sparse

import sparsum as ss
from sparsum import compiler
from sparsum import loops as ir
from sparsum.array.tensor import data_of
from sparsum.backend.target import Target, host
from sparsum.eager import dispatch, operations
from sparsum.loops.verify import MalformedKernel, verify

S = scipy.sparse.random_array((2000, 2000), density=0.02, format="csr", rng=0)
X = np.random.default_rng(0).random((2000, 24))


@pytest.fixture(scope="module")
def a():
    return ss.asarray(S)


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("graph", "out(i) = sum(j: A(i,j) * B(j))"),
        ("nest", "for i, threads balanced by A(i,j):"),
        ("loops", "parallel part"),
        ("vector", "add_across"),
        ("llvm", "x double>"),
        ("asm", "sparsum_kernel"),
    ],
)
def test_every_stage_prints(a, stage, words):
    assert words in ss.source("ij,j->i", a, X[:, 0].copy(), stage=stage)


@pytest.mark.parametrize(
    ("subscripts", "operands", "choices", "steps"),
    [
        ("ij,jk->ik", "aX", ["for i,", "for k in", "each element once"], 1),
        ("ij,jk->ik", "aa", ["dense workspace"], 1),
        ("ij,ik,jk->ij", "aXX", ["pattern of an operand", "sum(k in"], 1),
        ("ij,jk,ik->", "aaa", ["in a table"], 1),
        ("ij,ji->ij", "aa", ["scattered"], 2),
        ("ki,kj->ij", "aa", ["scattered", "dense workspace"], 2),
    ],
)
def test_plans(a, subscripts, operands, choices, steps):
    text = ss.source(subscripts, *({"a": a, "X": X}[name] for name in operands), stage="nest")
    assert all(choice in text for choice in choices), text
    assert text.count("out: ") == steps


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), "fmla"),
        (Target("x86_64-unknown-linux-gnu", "x86-64", "+sse2"), "mulpd"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+avx512f"), "zmm"),
    ],
)
def test_other_processors_get_their_own_vectors(a, target, instruction):
    operands = [data_of(a), X]
    program = dispatch.program(operations.einsum(operands, "ij,jk->ik", None), operands, target)
    assert instruction in program.source("asm")


def test_scalar_tails(a, monkeypatch):
    """The code for processors without masked loads, run on this one."""
    plain = Target(host().triple, host().cpu, "")
    monkeypatch.setattr(compiler, "host", lambda: plain)
    monkeypatch.setattr(compiler, "_executable", compiler._executable.__wrapped__)
    monkeypatch.setattr(dispatch, "_runners", {})
    np.testing.assert_allclose(a @ X[:, :21], S @ X[:, :21])
    np.testing.assert_allclose(a @ X[:, 0], S @ X[:, 0])
    np.testing.assert_allclose((a @ a).to_numpy(), (S @ S).toarray())


@pytest.mark.parametrize("subscripts", ["ij,kl->ij", "ij,kk->ij", "ij,jk,k->i", "ij,k->i"])
def test_a_sum_is_not_repeated_inside_loops_that_it_ignores(a, subscripts):
    terms = subscripts.partition("->")[0].split(",")
    operands = [a if len(term) == 2 else X[:, 0] for term in terms]
    assert "step 2" in ss.source(subscripts, *operands, stage="nest")
    arrays = [S.toarray() if len(term) == 2 else X[:, 0] for term in terms]
    result = ss.asarray(ss.einsum(subscripts, *operands)).to_numpy()
    np.testing.assert_allclose(result, np.einsum(subscripts, *arrays, optimize=True))


def test_the_verifier_rejects_a_race():
    with ir.trace() as body:
        total = ir.var("total", 0)
        with ir.parallel(2, 2):
            ir.update(total, 1)
    with pytest.raises(MalformedKernel, match="race"):
        verify(ir.Kernel((), tuple(body), ()))


def test_traced_values_refuse_python_branches():
    with pytest.raises(TypeError, match="select"):
        bool(ir.word("n") < 3)
