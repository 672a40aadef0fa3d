"""The GPU's mappings, in the executor or, with `--gpu`, on hardware. The property tests and those
of `jit` also run a slice of their cases here."""

import copy
import functools
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import assert_same, random_array

import sparsum as ss
from sparsum.backend import ptx
from sparsum.eager import dispatch
from sparsum.errors import DeviceError, ScheduleError
from sparsum.formats.level import Entry
from sparsum.gpu import arrays, calls, driver, sweep, warps

FLOAT = np.dtype("f4")
RNG = np.random.default_rng(7)
SHORT = random_array(RNG, (70, 60), FLOAT, 0.03)
LONG = random_array(RNG, (9, 120), FLOAT, 0.9)
SKEWED = random_array(RNG, (400, 700), FLOAT, 0.002)
SKEWED[[3, 399]] = 1
MATRICES = {"short": SHORT, "long": LONG, "skewed": SKEWED}


def gpu(array, format="dense", **options):
    return ss.asarray(array, format=format, **options).to_device("cuda")


def dense(*shape, dtype=FLOAT):
    return random_array(np.random.default_rng(shape), shape, np.dtype(dtype), 1.0)


@pytest.fixture
def layouts(cuda, monkeypatch):
    """The layouts that have been chosen."""
    chosen, compile = [], calls.executable
    monkeypatch.setattr(calls, "executable", lambda n, at: chosen.append(at) or compile(n, at))
    return chosen


@ss.jit
def sampled(A, U, V):
    return A * (U @ V.T)


@ss.jit
def attention(A, Q, K, V):
    weights = A.pattern() * np.exp(Q @ K.T / 64)
    return (weights @ V) / np.maximum(weights.sum(1, keepdims=True), 1e-9)


@pytest.mark.parametrize(
    ("name", "format", "group", "shared"),
    [
        ("short", "csr", 1, False),
        ("long", "csr", 32, False),
        ("long", "sell", 1, False),
        ("skewed", "csr", 2, True),
        ("long", "coo", 32, True),
    ],
)
def test_rows_get_threads_by_their_lengths(layouts, name, format, group, shared):
    x = dense((matrix := MATRICES[name]).shape[1])
    assert_same(gpu(matrix, format) @ gpu(x), matrix @ x)
    assert (layouts[-1].group, layouts[-1].cut is not None) == (group, shared)


@pytest.mark.parametrize("format", ["csr", "dcsr"])
def test_skewed_rows_are_shared_out(layouts, format):
    a, (U, V) = gpu(SKEWED, format), (dense(n, 8) for n in SKEWED.shape)
    assert_same(a @ gpu(V), SKEWED @ V)
    assert_same(sampled(a, gpu(U), gpu(V)), SKEWED * (U @ V.T))
    assert [layout.cut is not None for layout in layouts] == [True, True]
    assert_same(a.max(1), SKEWED.max(1))


@pytest.mark.parametrize(("columns", "group", "width"), [(64, 16, 4), (200, 32, 4), (7, 8, 1)])
def test_lanes_run_along_dense_rows(layouts, columns, group, width):
    U, V = (dense(n, columns) for n in SHORT.shape)
    assert_same(gpu(SHORT, "csr") @ gpu(V), SHORT @ V)
    assert_same(ss.einsum("ij,ik,jk->ij", gpu(SHORT, "csr"), gpu(U), gpu(V)), SHORT * (U @ V.T))
    assert {(layout.group, layout.width) for layout in layouts} == {(group, width)}


def test_rows_out_of_line_are_not_loaded_widely(layouts):
    X = dense(60, 20)
    view = driver.cupy().asarray(X, blocking=True)[:, 1:17]
    assert_same(gpu(SHORT, "csr") @ view, SHORT @ X[:, 1:17])
    assert layouts[-1].width == 1


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f8", "c8", "c16"])
def test_every_type_is_shuffled_and_added_atomically(cuda, dtype):
    matrix = LONG.astype(int).astype(dtype)
    for a, b in ((gpu(matrix, "csr"), matrix), (gpu(matrix, "csr").T, matrix.T)):
        x = dense(b.shape[1], dtype=dtype)
        assert_same(a @ gpu(x), b @ x)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("reduction", [np.sum, np.max, np.min, np.any, np.argmax])
def test_reductions(cuda, reduction, axis):
    assert_same(reduction(gpu(LONG, "csr"), axis), reduction(LONG, axis))


@pytest.mark.parametrize("format", ["csr", "dcsc", "coo", "ell", "dense,hashed", "bsr(2,2)"])
def test_sparse_results(cuda, format):
    a, b = gpu(SHORT[:60], "csr"), gpu(SHORT[10:], "csr")
    assert_same(ss.einsum("ij,jk->ik", a, b, format=format), SHORT[:60] @ SHORT[10:])
    assert_same((a + b).asformat(format) * a.T, (SHORT[:60] + SHORT[10:]) * SHORT[:60].T)


def test_a_large_product_expands_sorts_and_combines(cuda):
    coords = np.random.default_rng(1).integers(3000, size=(2, 2000))
    a = ss.from_coords(coords, 1.0, (3000, 3000))
    there = a.to_device("cuda")
    assert "sort(A)" in ss.source("ij,jk->ik", there, there, stage="grid")
    assert ((there @ there).to_scipy() != (a @ a).to_scipy()).nnz == 0


def test_huge_shapes_cost_only_their_entries(cuda):
    a = ss.from_coords([[5, 2**39], [2**39, 7]], [2.0, 3.0], (2**40, 2**40), format="coo")
    a = a.to_device("cuda")
    assert ((a + a.T).nnz, (a @ a).sum().item()) == (4, 6)
    with pytest.raises(MemoryError, match="GPU"):
        a.asformat("csr")


def test_attention(cuda):
    Q, K, V = dense(70, 16), dense(60, 16), dense(60, 32)
    expected = attention(ss.asarray(SHORT, format="csr"), Q, K, V)
    operands = gpu(SHORT, "csr"), gpu(Q), gpu(K), gpu(V)
    assert "grid: " in attention.explain(*operands)
    for result in (attention(*operands), attention(*operands)):
        assert result.device == "cuda"
        np.testing.assert_allclose(result.to_numpy(), expected, rtol=1e-4, atol=1e-5)


def test_a_dense_result_is_replayed_on_new_operands(cuda, monkeypatch):
    a, Q, K, V = ss.asarray(SHORT, format="csr"), dense(70, 16), dense(60, 16), dense(60, 32)
    expected = attention(a, Q, -K, V + 1)
    attention(a.to_device("cuda"), gpu(Q), gpu(K), gpu(V))
    monkeypatch.setattr(attention, "_trace", None)
    result = attention(a.to_device("cuda"), gpu(Q), gpu(-K), gpu(V + 1))
    np.testing.assert_allclose(result.to_numpy(), expected, rtol=1e-4, atol=1e-5)


def test_a_product_in_another_semiring(cuda):
    def shortest(A, B):
        return np.min(A[:, :, None] + B[None, :, :], axis=1)

    here = ss.asarray(SHORT[:60], format="csr").with_fill(np.inf)
    there, dense = here.to_device("cuda"), here.to_numpy()
    assert_same(ss.jit(shortest)(there, there).to_numpy(), shortest(dense, dense))


class Mirrored(ss.Level):
    """A user's level: every coordinate, stored from last to first."""

    full = pads = True

    def count(self, parents):
        return parents * self.size

    def slots(self, parent):
        return 0, self.size

    def entry(self, parent, slot, previous):
        return self.locate(parent, slot)

    def locate(self, parent, coordinate):
        return Entry(coordinate, (parent + 1) * self.size - 1 - coordinate)


def test_a_users_level(cuda):
    a, x = gpu(LONG, "csr").asformat(("compressed", Mirrored())), dense(120)
    np.testing.assert_array_equal(a.buffers["values"].get(), LONG[:, ::-1].ravel())
    assert_same(a @ gpu(x), LONG @ x)


@pytest.mark.parametrize(
    "expression",
    [
        "(A + 1) @ x",
        "(A - A.mean(0)) @ x",
        "(A + 1).asformat('dense')",
        "A[2:5, ::3] * 2",
        "A[2, 3]",
        "np.conj(X) @ np.fabs(-x)",
        "np.tril(A + 1).sum(0)",
        "X * A.sum(keepdims=True)",
        "np.tril(A).T @ A",
        "X @ x + X.argmax(1)",
        "np.zeros_like(A) + A.astype(ss.bfloat16)",
        "ss.grad(lambda A, x: np.square(A @ x).sum())(A, x)",
    ],
)
def test_other_operations_agree_with_the_cpu(cuda, expression):
    here = {
        "A": ss.asarray(LONG[:8], format="csr"),
        "X": ss.asarray(LONG),
        "x": ss.asarray(dense(120)),
    }
    there = {name: tensor.to_device("cuda") for name, tensor in here.items()}
    expected, result = (eval(expression, {"np": np, "ss": ss} | names) for names in (here, there))
    assert result.device == "cuda" or not result.ndim
    assert_same(result.to_numpy(), expected.to_numpy())


@pytest.mark.parametrize(
    ("module", "name", "broken", "fault"),
    [
        (sweep, "has_races", lambda *_: False, "race"),
        (arrays.DeviceArray, "aligned", True, "aligned 16"),
        (warps, "WARP", 16, "shuffle"),
    ],
)
def test_the_executor_finds_faults(cuda, request, monkeypatch, module, name, broken, fault):
    if request.config.getoption("--gpu"):
        pytest.skip("tests the executor")
    monkeypatch.setattr(module, name, broken)
    monkeypatch.setattr(calls, "executable", calls.executable.__wrapped__)
    request.addfinalizer(dispatch._runners.clear)
    a, X = gpu(SHORT[:50], "csr"), driver.cupy().asarray(dense(60, 13))[:, 1:]
    with pytest.raises(AssertionError, match=fault):
        a.T @ gpu(dense(50)), ss.einsum("ij,jk,jk->i", a, X, X), a @ X


def test_a_failure_on_the_device_is_raised(cuda):
    with pytest.raises(ValueError, match="8-bit"):
        gpu(np.ones((20, 20)), "csr").asformat(ss.Format("csr", pos_width=8))


BY_ENTRIES = (
    "fuse(i,j,f),pos(f,fpos,A),split(fpos,block,f1,2048),split(f1,warp,f2,256),"
    "split(f2,thread,nz,8),reorder(block,warp,thread,nz),parallelize(block,GPUBlock,IgnoreRaces),"
    "parallelize(warp,GPUWarp,IgnoreRaces),parallelize(thread,GPUThread,{})"
)
BY_ROWS = "split(i,i0,i1,64),parallelize(i0,GPUBlock,NoRaces),parallelize(i1,GPUThread,{})"
BY_WARPS = (
    "split(i,i0,i1,8),parallelize(i0,GPUBlock,NoRaces),parallelize(i1,GPUWarp,NoRaces),"
    "parallelize(j,GPUThread,{})"
)


def spmv(schedule):
    return ss.kernel("y(i) = A(i,j) * x(j)", schedule=schedule)


@pytest.mark.parametrize(
    ("schedule", "layout"),
    [
        (BY_ROWS.format("NoRaces"), (1, 64, 0)),
        (BY_WARPS.format("Temporary"), (32, 256, 0)),
        (BY_WARPS.format("ParallelReduction"), (32, 256, 0)),
        (BY_ENTRIES.format("Atomics"), (1, 256, 8)),
    ],
)
def test_schedules(layouts, schedule, layout):
    x = dense(120)
    assert_same(spmv(schedule)(A=gpu(LONG, "csr"), x=gpu(x)), LONG @ x)
    assert (layouts[-1].group, layouts[-1].block, layouts[-1].share) == layout


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        (BY_WARPS.format("NoRaces"), "j is summed"),
        (BY_ENTRIES.format("NoRaces"), "meet within rows"),
        ("reorder(j,i),parallelize(j,GPUBlock,NoRaces)", "j is summed"),
        ("parallelize(i,GPUThread,NoRaces)", "goes to GPUBlock"),
        ("parallelize(i,GPUBlock,NoRaces),parallelize(j,GPUBlock,Atomics)", "already"),
        ("parallelize(i,GPUBlock,NoRaces),parallelize(i,GPUWarp,NoRaces)", "in that order"),
    ],
)
def test_refused_schedules(cuda, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        spmv(schedule)(A=gpu(LONG, "csr"), x=gpu(dense(120)))


def test_devices_do_not_mix(cuda):
    a, here = gpu(LONG, "csr"), ss.asarray(LONG, format="csr")
    for mixed in (
        lambda: a @ dense(120),
        lambda: here * a,
        lambda: sampled(a, dense(9, 4), gpu(dense(120, 4))),
    ):
        with pytest.raises(DeviceError, match="both the CPU and the GPU"):
            mixed()
    with pytest.raises(DeviceError, match="schedule is for a GPU"):
        spmv(BY_ROWS.format("NoRaces"))(A=here, x=dense(120))


@pytest.mark.parametrize(
    "operation",
    [
        lambda a, x: np.logaddexp(a, a),
        lambda a, x: np.logaddexp(x, x),
        lambda a, x: np.asarray(x),
        lambda a, x: ss.topk(a, 2),
        lambda a, x: np.linalg.norm(np.linalg.inv(x)),
        lambda a, x: np.add(x, x, out=np.empty((4, 4), FLOAT)),
    ],
)
def test_nothing_falls_back_to_numpy(cuda, operation):
    with pytest.raises(DeviceError, match=re.escape("to_device('cpu')")):
        operation(gpu(LONG, "csr"), gpu(dense(4, 4)))


def test_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    driver._connection.cache_clear()
    with pytest.raises(DeviceError, match="needs CuPy"):
        gpu(LONG)


def test_tensors_travel(cuda):
    a = gpu(LONG, "csr") + 2
    for same in (a, a.copy(), copy.deepcopy(a), pickle.loads(pickle.dumps(a)), a.astype("f2")):
        assert (same.device, same.fill_value, same.to_device("cpu").device) == ("cuda", 2, "cpu")
        np.testing.assert_array_equal(same.to_numpy(), LONG + 2)
    assert "GPU" in repr(a) and a.nbytes == a.to_device("cpu").nbytes


def test_arrays_pass_without_copies(cuda):
    cupy = driver.cupy()
    x = cupy.asarray(dense(120), blocking=True)
    assert cupy.from_dlpack(ss.asarray(x)).data.ptr == x.data.ptr
    y = gpu(LONG, "csr") @ x
    assert cupy.from_dlpack(y).data.ptr == y.buffers["values"].data.ptr
    np.testing.assert_array_equal(cupy.from_dlpack(y).get(), LONG @ dense(120))


def test_a_consumer_can_ask_for_a_copy(cuda):
    cupy, x = driver.cupy(), gpu(dense(120))
    copied = cupy.from_dlpack(x, copy=True)
    assert copied.data.ptr != cupy.from_dlpack(x, copy=False).data.ptr
    np.testing.assert_array_equal(copied.get(), dense(120))


def test_what_dlpack_cannot_say_of_a_torch_array(cuda):
    torch = pytest.importorskip("torch")

    class AsIfOnGPU(torch.Tensor):
        def __dlpack_device__(self):
            return 2, driver.device_number()

        def __dlpack__(self, **options):
            exported = np.from_dlpack(self.as_subclass(torch.Tensor))
            return driver.cupy().asarray(exported, blocking=True).__dlpack__(**options)

    a, x = gpu(LONG, "csr"), torch.full([120], 1j).as_subclass(AsIfOnGPU)
    assert_same(a @ x.conj().imag, -LONG.sum(1))
    assert_same(a @ x.conj(), -1j * LONG.sum(1))
    with pytest.raises(ss.SparsumError, match="detach"):
        a @ x.requires_grad_()


def test_a_range_that_is_sent_there_is_computed_there(cuda):
    doubled = ss.arange(120, dtype=FLOAT, device="cuda") * 2
    assert doubled.device == "cuda"
    assert_same(gpu(LONG, "csr") @ doubled, LONG @ np.arange(0, 240, 2, dtype=FLOAT))
    with pytest.raises(MemoryError):
        ss.arange(2**50, device="cuda")


def test_a_scan_that_does_not_fit(cuda, monkeypatch):
    def full(words):
        raise MemoryError

    monkeypatch.setattr(driver.cupy(), "cumsum", full)
    with pytest.raises(ss.SparsumError, match="does not fit on the GPU"):
        gpu(SHORT[:9], "csr") + gpu(SHORT[9:18], "csr")


def test_torch_arrays_pass_in_stream_order(cuda, request):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs a real GPU")
    if not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("needs a PyTorch that is built for CUDA")
    a = gpu(LONG, "csr")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(120, device="cuda")
        torch.cuda._sleep(10**8)
        x += 1
        y = torch.from_dlpack(a @ x).cpu()
    np.testing.assert_array_equal(y.numpy(), LONG.sum(1))


@functools.cache
def modules():
    """PTX for each mapping and each way to write a result, from operands on the CPU."""
    a, X = ss.asarray(LONG, format="csr"), dense(120, 64)
    coo, bytes = a.asformat("coo"), a.astype("i1")
    return {
        "shfl.sync": ss.source("ij,j->i", a, dense(120), stage="ptx"),
        "ld.global.nc.v": ss.source("ij,jk->ik", a, X, stage="ptx"),
        ".add.f32": ss.source("ij,j->i", coo, dense(120), stage="ptx"),
        ".cas.": ss.source("ij,i->j", bytes, dense(9, dtype="i1"), stage="ptx"),
        "sparsum_3": ss.source("ij,kj->ik", a, coo, format="sell", stage="ptx"),
        "maxntid 256": spmv(BY_ENTRIES.format("Atomics")).source(A=a, x=dense(120), stage="ptx"),
        "st.global": attention.source(a, dense(9, 64), X, X, stage="ptx"),
    }


def test_ptx_needs_no_gpu():
    for instruction, text in modules().items():
        assert ".entry sparsum_0" in text and instruction in text


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_ptx_assembles(architecture, tmp_path):
    for module in re.split(r"(?m)^(?=\.version)", "\n".join(modules().values()))[1:]:
        (source := tmp_path / "kernel.ptx").write_text(module)
        linking = ["--compile-only"] * bool(ptx.missing_functions(module))
        command = ["ptxas", f"-arch={architecture}", *linking, "-o", tmp_path / "cubin", source]
        subprocess.run(command, check=True)
