"""Index notation and schedules."""

import numpy as np
import pytest
from support import assert_same, random_array

import sparsum as ss
from sparsum.errors import ScheduleError

M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])

# Each with the indices of its operands, and its meaning in NumPy.
STATEMENTS = {
    "y(i) = A(i,j) * x(j)": lambda A, x: A @ x,
    "C(i,k) = A(i,j) * B(j,k)": lambda A, B: A @ B,
    "C(i,j) = A(i,j) + B(j,i) - 2 * D(i,j)": lambda A, B, D: A + B.T - 2 * D,
    "C(i,j) = A(i,j) * U(i,k) * V(j,k)": lambda A, U, V: A * (U @ V.T),
    "a(i) = B(i,j) * c(j) + d(i)": lambda B, c, d: B @ c + d,
    "a(i) = B(i,j) * c(j) + 1": lambda B, c: B @ c + 1,
    "s = A(i,j) * B(i,j)": lambda A, B: (A * B).sum(),
    "A(i,l) = T(i,j,k) * B(j,l) * C(k,l)": lambda T, B, C: np.einsum("ijk,jl,kl->il", T, B, C),
}


@pytest.mark.parametrize("text", STATEMENTS)
def test_without_a_schedule(text):
    kernel, rng = ss.kernel(text), np.random.default_rng(0)
    elements = ss.notation.syntax.elements(kernel.statement.value)
    arrays = {
        e.name: random_array(rng, (4,) * len(e.subscripts), np.dtype(float), 0.5) for e in elements
    }
    tensors = {name: ss.asarray(array, format="csf") for name, array in arrays.items()}
    assert_same(kernel(**tensors), STATEMENTS[text](**arrays))


@pytest.mark.parametrize("schedule", [(), "reorder(j,i)"])
def test_affine_subscripts(schedule):
    signal, taps = np.array([1.0, 0, 0, 2, 0, 0, 3, 0]), np.array([1.0, 10, 100])
    kernel = ss.kernel("y(i) = x(2*i + j + 1) * w(j)", formats={"x": "csf"}, schedule=schedule)
    assert_same(kernel(x=signal, w=taps), np.correlate(signal[1:], taps)[::2])


@pytest.mark.parametrize(
    "wrong", [{"expression": None}, {"formats": "csr"}, {"schedule": [3]}, {"schedule": {"a", "b"}}]
)
def test_arguments_of_the_wrong_type(wrong):
    with pytest.raises(TypeError) as refusal:
        ss.kernel(**{"expression": "a(i) = b(i)"} | wrong)
    assert isinstance(refusal.value, ss.SparsumError)


def test_a_schedule_shapes_the_loops():
    schedule = [
        "split(i,i0,i1,2)",
        "bound(k,kb,3,MaxExact)",
        "reorder(i0,i1,j,kb)",
        "vectorize(kb)",
        "unroll(j,2)",
    ]
    kernel = ss.kernel("C(i,k) = A(i,j) * B(j,k)", formats={"A": "csr"}, schedule=schedule)
    A = ss.asarray(M, format="csr")
    assert_same(kernel(A=A, B=M), M @ M)
    loops = [
        line.strip() for line in kernel.source(A=A, B=M, stage="nest").splitlines() if "for" in line
    ]
    assert loops[:3] == ["for i/2:", "for i:", "for j unrolled 2 times:"] and "lanes" in loops[3]


def test_precompute_makes_a_temporary():
    text, formats = "y(i) = A(i,j) * (B(j,k) * x(k))", {"A": "csr", "B": "csr"}
    kernel = ss.kernel(text, formats=formats, schedule="precompute(B(j,k)*x(k),j,jw)")
    assert_same(kernel(A=M, B=M, x=M[0]), M @ M @ M[0])
    assert "kernel 2" in kernel.explain(A=M, B=M, x=M[0])


@pytest.mark.parametrize("text", ["C(i,k) = A(i,j) * B(j,k)", "y(j) = A(i,j) * B(i,j)"])
def test_the_planners_own_schedule_gives_its_own_plan(text):
    operands = {"A": ss.asarray(np.eye(99), format="csr"), "B": np.ones((99, 99))}
    explanation = ss.kernel(text).explain(**operands)
    (schedule,) = (line[10:] for line in explanation.splitlines() if line.startswith("schedule: "))
    again = ss.kernel(text, schedule=schedule).explain(**operands)
    assert again[again.index("schedule") :] == explanation[explanation.index("schedule") :]


def test_sixteen_operands():
    rows = np.eye(16)
    kernel = ss.kernel("y(i) = " + " + ".join(f"x{n}(i)" for n in range(16)))
    operands = {f"x{n}": ss.asarray(row, format="csf") for n, row in enumerate(rows)}
    assert_same(kernel(**operands), np.ones(16))
    assert "kernel 2" not in kernel.explain(**operands)


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("tile(i)", "unknown command"),
        ("split(i,a,b)", "write it as"),
        ("split(z,a,b,4)", "no loop z"),
        ("split(i,j,b,4)", "not a new name"),
        ("split(i,a,b,0)", "positive"),
        ("split(i,a,b,4),reorder(b,a)", "must stay inside"),
        ("fuse(j,i,f)", "directly inside"),
        ("pos(j,p,c)", "not a sparse operand"),
        ("reorder(j,i)", "only part of the expression"),
        ("parallelize(j,CPUThread,Atomics)", "outermost"),
        ("parallelize(i,TPU,NoRaces)", "CPUThread, CPUVector"),
        ("vectorize(i)", "side by side"),
        ("bound(i,b,2,MaxExact)", "i goes to 3"),
        ("precompute(B(i,j)*d(j),j,w)", "not part of"),
    ],
)
def test_illegal_schedules_are_refused_with_the_reason(schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        ss.kernel("a(i) = B(i,j) * c(j) + d(i)", formats={"B": "csr"}, schedule=schedule)(
            B=M, c=M[0], d=M[0]
        )


def test_threads_on_a_sum_need_a_race_strategy():
    with pytest.raises(ScheduleError, match="j is summed"):
        ss.kernel("y(i) = A(i,j)", schedule="reorder(j,i),parallelize(j,CPUThread,NoRaces)")(A=M)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y(i)", "needs the form"),
        ("y(i) = A(i,j) *", "column"),
        ("y(i) = A(i,j) ** 2", "column 1"),
        ("y(i) = A(i, j - 1)", "subscript"),
        ("y(i,i) = A(i,i)", "twice"),
        ("y(k) = A(i,j)", "how far k"),
        ("y(i) = A(i)", "1 subscripts"),
        ("y(i) = __import__('os')", "subscript"),
    ],
)
def test_mistakes_in_notation(text, words):
    with pytest.raises(ValueError, match=words):
        ss.kernel(text)(A=M)


@pytest.mark.parametrize(
    "schedule",
    [
        "precompute(B(j,k)*x(k),j,jw),unroll(jw,2)",
        "split(i,i0,i1,2),bound(i1,inner,2,MaxExact),bound(i0,outer,2,MaxExact)",
    ],
)
def test_schedules_as_taco_users_write_them(schedule):
    chain = ss.kernel("y(i) = A(i,j) * B(j,k) * x(k)", formats={"A": "csr"}, schedule=schedule)
    assert_same(chain(A=M, B=M, x=M[2]), M @ M @ M[2])
