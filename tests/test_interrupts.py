"""Ctrl-C ends any kernel at once, and leaves everything usable."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mlir_running import running
from support import forced_threads

import sparsum as ss
from sparsum.runtime import interrupts, threads
from sparsum.runtime.state import Field

# Shared machines stall, so this only tells an interruption from none.
PATIENCE = 60


@pytest.fixture(autouse=True)
def usual_handler():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def assert_interrupted(function, error=KeyboardInterrupt, number=signal.SIGINT):
    """The signal is sent only once a kernel is running, which would otherwise take many minutes."""
    sent, done = [], threading.Event()

    def send():
        while not done.wait(0.01):
            if threads.state[Field.MAIN_CALL] == interrupts._OLD:
                sent.append(time.monotonic())
                os.kill(os.getpid(), number)
                break

    threading.Thread(target=send).start()
    try:
        with pytest.raises(error):
            function()
    finally:
        done.set()
    assert time.monotonic() - sent[0] < PATIENCE


def gaps(lengths):
    """A call that sums |a - b| over all pairs in each row, and so is quadratic in their lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = np.concatenate([np.arange(n) for n in lengths])
    a = ss.from_coords([rows, columns], 1.0 + columns % 2, (len(lengths), 2**22), format="csr")
    return lambda: _gaps(a)


@ss.jit
def _gaps(a):
    return (a[:, :, None] * a[:, None, :] * abs(a[:, :, None] - a[:, None, :])).sum((1, 2))


@pytest.mark.parametrize(
    ("count", "lengths"),
    [(1, [10**6]), (3, [10**6] * 3), (3, [10**6, 2, 2]), (2, [2] * 600_000 + [10**6])],
    ids=["one thread", "all threads", "one long row", "a long last row"],
)
def test_a_kernel_is_interrupted(count, lengths):
    long, short = gaps(lengths), gaps([4] * len(lengths))
    with forced_threads(count):
        assert_interrupted(long)
        assert (np.asarray(short()) == 16).all()


PROGRAM = """
#V = #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>
func.func @churn(%n: index, %every: index) -> (f64, tensor<?xf64, #V>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  %none = tensor.empty(%n) : tensor<?xf64, #V>
  %r:2 = scf.for %i = %c0 to %n step %every iter_args(%x = %one, %t = %none)
      -> (f64, tensor<?xf64, #V>) {
    %y = scf.for %j = %c0 to %every step %c1 iter_args(%z = %x) -> f64 {
      %c = math.cos %z : f64
      scf.yield %c : f64
    }
    %u = tensor.insert %y into %t[%i] : tensor<?xf64, #V>
    scf.yield %y, %u : f64, tensor<?xf64, #V>
  }
  %made = sparse_tensor.load %r#1 hasInserts : tensor<?xf64, #V>
  return %r#0, %made : f64, tensor<?xf64, #V>
}
"""


@pytest.mark.parametrize("every", [2**10, 2**50], ids=["calling back", "one long iteration"])
def test_a_compiled_mlir_loop_is_interrupted(every):
    churn = ss.mlir.compile(PROGRAM).churn
    with running("native"):
        before = churn(1000, 10)
        assert_interrupted(lambda: churn(2**60, every))
        after = churn(1000, 10)
    assert before[0] == after[0] and after[1].nnz == 100


@pytest.mark.parametrize("count", [1, 3])
def test_a_handler_that_returns_lets_the_kernel_go_on(count):
    """It even runs kernels of its own, and the second time it stops the outer one."""
    long, short, seen = gaps([10**6] * 3), gaps([4] * 3), []

    def handler(number, frame):
        seen.append(np.asarray(short()).tolist())
        if len(seen) == 2:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    before = signal.signal(signal.SIGALRM, handler)
    try:
        with forced_threads(count):
            assert_interrupted(long, TimeoutError, signal.SIGALRM)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert seen == [[16] * 3] * 2


def test_being_looked_at_changes_no_result():
    """A storm of the watcher's signal, on every instruction that it happens to hit."""
    job, done = gaps([300] * 40), threading.Event()
    job()
    assert_interrupted(gaps([10**6]))  # The handler is installed on first need.

    def storm():
        while not done.wait(0.0001):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGURG)

    with ThreadPoolExecutor(1) as pool, forced_threads(3):
        pool.submit(storm)
        try:
            assert all((np.asarray(job()) == 300**2).all() for _ in range(30))
        finally:
            done.set()


def test_other_threads_carry_on():
    job, done = gaps([1000] * 10), threading.Event()
    job()

    def work():
        return [(np.asarray(job()) == 1000**2).all() for _ in iter(done.is_set, True)]

    with ThreadPoolExecutor(1) as pool, forced_threads(3):
        results = pool.submit(work)
        try:
            assert_interrupted(gaps([10**6] * 3))
        finally:
            done.set()
    assert results.result() and all(results.result())


def interrupted_in_child():
    with forced_threads(2):
        assert_interrupted(gaps([10**6] * 2))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_from_another_thread():
    gaps([4])()
    child = multiprocessing.get_context("fork").Process(target=interrupted_in_child, daemon=True)
    (thread := threading.Thread(target=child.start)).start()
    thread.join()
    child.join(60)
    assert child.exitcode == 0
