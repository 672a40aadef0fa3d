"""Whatever fails, or runs beside it, an operation gives the right value or a clean error."""

import ctypes
import gc
import multiprocessing
import os
import stat
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from numpy._core import _multiarray_umath
from support import forced_threads, full_disk, python

import sparsum as ss
from sparsum import cli
from sparsum.runtime import recycle

rng = np.random.default_rng(0)
D = rng.integers(1, 4, (40, 40)) * (rng.random((40, 40)) < 0.2) * 1.0
X = rng.integers(4, size=(40, 5)) * 1.0

WORD = ctypes.c_size_t


def api(name, result, *params):
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


class Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 128),
        *((name, WORD) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class Allocator:
    """Stands between NumPy and its own allocator, and fails when `left` runs out."""

    def __init__(self):
        contents = api("PyCapsule_GetPointer", WORD, ctypes.py_object, ctypes.c_char_p)
        table = (WORD * 306).from_address(contents(_multiarray_umath._ARRAY_API, None))
        self.install = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[304])
        usual = contents(ctypes.PYFUNCTYPE(ctypes.py_object)(table[305])(), b"mem_handler")
        self.handler, self.left, self.kept = (
            Handler.from_buffer_copy(Handler.from_address(usual)),
            -1,
            [],
        )
        for name, params in ("malloc", 2), ("calloc", 3):
            self.wrap(name, ctypes.PYFUNCTYPE(WORD, *[WORD] * params))
        new = api("PyCapsule_New", ctypes.py_object, WORD, ctypes.c_char_p, WORD)
        self.capsule = new(ctypes.addressof(self.handler), b"mem_handler", 0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Arrays may outlive the tests.

    def wrap(self, name, signature):
        usual = signature(getattr(self.handler, name))

        def allocate(*args):
            self.left -= 1
            return usual(*args) if self.left else 0

        self.kept.append(signature(allocate))
        setattr(self.handler, name, ctypes.cast(self.kept[-1], ctypes.c_void_p).value)

    @contextmanager
    def failing(self, number):
        self.left, before = number, self.install(self.capsule)
        try:
            yield
        finally:
            self.install(before)


def assigned(a):
    a[3:9, ::2] = 7.0
    return a


def added_in_place(a):
    a += a.T
    return a


fused = ss.jit(lambda a: (a * (X @ X.T)).sum(0) + a.max(1))
OPERATIONS = {
    "product": (lambda a: a @ a, D @ D),
    "dense product": (lambda a: a.T @ X, D.T @ X),
    "sum": (lambda a: a + a.T, D + D.T),
    "entries": (lambda a: ss.from_coords(np.nonzero(D)[::-1], D[D != 0], D.shape), D.T),
    "blocks": (lambda a: a.asformat("bsr(2,2)"), D),
    "hashed": (lambda a: a.asformat(("dense", "hashed")), D),
    "fused": (fused, (D * (X @ X.T)).sum(0) + D.max(1)),
    "rows": (lambda a: a[[5, 1, 5]], D[[5, 1, 5]]),
    "joined": (lambda a: ss.concat([a, a], axis=1), np.hstack([D, D])),
    "assigned": (assigned, assigned(D.copy())),
    "in place": (added_in_place, D + D.T),
    "gradient": (ss.grad(lambda a: (a * a).sum()), 2 * D),
}


def array_bytes():
    gc.collect()
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_allocation_fails_in_turn(name, monkeypatch, request):
    (compute, expected), allocator = OPERATIONS[name], Allocator()
    monkeypatch.setattr(recycle, "SIZES", range(2**62, 2**62))

    def attempt(number):
        a = ss.asarray(D, format="csr")
        try:
            with allocator.failing(number):
                result = compute(a)
        except MemoryError:
            np.testing.assert_array_equal(a.to_numpy(), D)
            return False
        np.testing.assert_array_equal(ss.asarray(result).to_numpy(), expected)
        return allocator.left > 0

    with forced_threads(3):
        for _ in range(10):  # Until all that is cached has been made.
            assert attempt(10**9)
        tracemalloc.start()
        request.addfinalizer(tracemalloc.stop)
        assert next(filter(attempt, count(1))) > 1
        # NumPy reports the last failure as an array at address zero, so let that be a small one.
        with pytest.raises(MemoryError), allocator.failing(1):
            np.empty(1)
        assert array_bytes() <= 8


def job(number):
    dtype, format = "fdil"[number % 4], ("csr", "coo", "dcsc")[number % 3]
    a = ss.asarray(D.astype(dtype), format=format)
    return np.array_equal(a @ X[:, 0].astype(dtype), D @ X[:, 0])


def in_new_process(function, tmp_path):
    """With nothing compiled, in memory or on disk."""
    code = f"import test_faults; print(test_faults.{function.__name__}())"
    path = os.pathsep.join(sys.path)
    return python(code, SPARSUM_CACHE_DIR=str(tmp_path), PYTHONPATH=path) == ["True"]


def threads_and_forks():
    sys.setswitchinterval(1e-4)
    context = multiprocessing.get_context("fork")
    with forced_threads(3), ThreadPoolExecutor(12) as pool:
        results, children = pool.map(job, range(600)), []
        for number in range(4):
            children.append(context.Process(target=lambda n=number: os._exit(not job(n))))
            children[-1].start()
        for child in children:
            child.join(60)
            child.kill()
        return all(results) and all(child.exitcode == 0 for child in children)


def test_threads_compile_at_once_while_the_process_forks(tmp_path):
    assert in_new_process(threads_and_forks, tmp_path)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_tensors_go_to_new_processes_and_back(method):
    a = ss.asarray(D, format="csr")
    with multiprocessing.get_context(method).Pool(1) as pool:
        product = pool.apply_async(ss.einsum, ("ij,jk->ik", a, a)).get(120)
    np.testing.assert_array_equal(product.to_numpy(), D @ D)


def test_a_process_ends_while_its_daemon_threads_are_in_kernels():
    code = """
import threading
a, running = ss.asarray(np.ones((300, 300)), format="csr"), threading.Barrier(4)
def work():
    a @ a
    running.wait()
    while True:
        a @ a
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
running.wait()
print((a @ a).nnz)
"""
    assert python(code) == ["90000"]


def test_a_job_makes_do_when_no_thread_can_start():
    code = """
import threading
from sparsum.runtime import threads
threading.stack_size(2**50)
with threads.forced(4):
    total = ss.asarray(np.ones((99, 99)), format="csr").sum()
print(total.item(), threads.state[threads.Field.STARTED])
"""
    assert python(code) == ["9801.0", "0"]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ss.save("a.mtx", ss.asarray(D, format="csr"))
    (tmp_path / "a.mlir").write_text("func.func @f() { return }")
    return {
        "old.mlir": "opt a.mlir -o old.mlir",
        "old.c": "taco y(i)=A(i,j)*x(j) -write-source=old.c",
        "old.png": "info a.mtx --spy old.png",
        "old.mtx": "einsum ij->ji a.mtx -o old.mtx",
    }


def test_no_command_loses_a_file_to_a_full_disk(commands, tmp_path, capsys):
    for name, line in commands.items():
        (tmp_path / name).write_text("precious")
        with full_disk(10):
            assert cli.main(line.split()) == 1
        assert f"File too large: '{name}'" in capsys.readouterr().err
        assert (tmp_path / name).read_text() == "precious"
    assert len([*tmp_path.iterdir()]) == 2 + len(commands)


def test_a_pipe_is_written_to_and_not_replaced(commands, tmp_path):
    os.mkfifo(pipe := tmp_path / "old.mlir")
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    assert cli.main(commands["old.mlir"].split()) == 0
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    reader.join(60)
    assert "func.func @f" in read[0]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "a.mtx").write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        ss.save(path, D)
    assert path.read_text() == "precious"
