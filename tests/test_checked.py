"""Checked mode: an access outside a buffer raises, and one at its very edge does not."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlir_running import running
from support import broken, forced_threads

import sparsum as ss
from sparsum import ir
from sparsum.errors import BoundsError
from sparsum.files import scanner
from sparsum.formats.types import DenseType
from sparsum.loops import statements as st
from sparsum.loops.bounds import check_bounds
from sparsum.loops.verify import MalformedKernel
from sparsum.lower.operands import Parameters
from sparsum.mlir.run.tracer import Tracer
from sparsum.runtime.checks import checking
from sparsum.runtime.code import compiling
from sparsum.runtime.launch import loaded
from sparsum.vectorize import vectorize


@pytest.fixture(autouse=True)
def checked():
    with checking(check_bounds):
        yield


def compiled(write, masked_tails=True):
    """`write(x, n)` as a function of a vector and a number, and its vector loops."""
    with ir.trace() as body:
        parameters = Parameters()
        x = parameters.dense("x", DenseType(np.dtype(np.int64), 1, None))
        write(x.values, parameters.word("n"))
    kernel = vectorize(ir.Kernel(tuple(parameters.words), tuple(body), ()), masked_tails)
    with compiling:
        run = loaded(kernel)
    return lambda x, n: run((x, np.int64(n).tobytes()), "a test"), kernel


def stream(x, n):
    with ir.loop("k", 0, n, lanes=8) as k:
        x[k] = 1


def gather(x, n):
    total = ir.var("total", 0)
    with ir.loop("k", 0, n, lanes=8) as k:
        ir.update(total, x[n - 1 - k])
    x[0] = total


def scatter(x, n):
    with ir.loop("k", 0, n, lanes=8) as k:
        x[n - 1 - k] = k


def on_a_worker(x, n):
    with ir.parallel(3, 3) as (part, _), ir.when(part == 2):
        stream(x, n)


@pytest.mark.parametrize("masked_tails", [True, False])
@pytest.mark.parametrize("write", [stream, gather, scatter, on_a_worker])
def test_one_element_too_many_is_caught_in_any_lane(write, masked_tails):
    run, kernel = compiled(write, masked_tails)
    assert any(value.lanes == 8 for s in st.walk(kernel.body) for value in s.expressions())
    for length in range(1, 18):
        room = np.zeros(length + 1, np.int64)
        with forced_threads(3):
            run(room[:-1], length)
            with pytest.raises(BoundsError, match="outside x"):
                run(room[:-1], length + 1)
        assert room[-1] == 0


def either(x, n):
    scratch = ir.allocate("scratch", x.dtype, 2)
    return ir.view("either", x.dtype, ir.select(n < 0, x.address(4), scratch.address()))


@pytest.mark.parametrize(
    ("element", "x", "inside"),
    [
        (lambda x, n: x[n], np.zeros(0, int), range(0)),
        (lambda x, n: x[n], np.zeros(5, int)[::-2], range(-4, 1)),
        (lambda x, n: x[n], np.broadcast_to(0, 5), range(1)),
        (lambda x, n: x.pinned(2).pinned(1)[n], np.zeros(5, int), range(-3, 2)),
        (lambda x, n: either(x, n)[n], np.zeros(5, int), range(-4, 2)),
        (lambda x, n: ir.local("scratch", x.dtype, 3)[n], np.zeros(5, int), range(3)),
        (lambda x, n: ir.lookup([5, 6, 7], n), np.zeros(5, int), range(3)),
        (lambda x, n: x.load(n, n > 3), np.zeros(5, int), range(-6, 5)),
    ],
)
def test_each_kind_of_memory_has_its_own_bounds(element, x, inside):
    run, _ = compiled(lambda x, n: ir.let("value", element(x, n)))
    for n in range(-6, 7):
        if n in inside:
            run(x, n)
        else:
            with pytest.raises(BoundsError, match="read outside"):
                run(x, n)


def test_no_memory_goes_unchecked():
    with pytest.raises(MalformedKernel, match="how large anywhere"):
        compiled(lambda x, n: ir.view("anywhere", x.dtype, n))


def use_a_broken_level(threads=1, subscripts="ij,j->i"):
    """Its last row has a coordinate that is far too large."""

    def entry(level, parent, slot, _):
        return ss.Entry(level.coordinates[slot] + ir.select(parent == 39, 2**40, 0), slot)

    a = ss.asarray(np.arange(1600.0).reshape(40, 40), format=("dense", broken(entry=entry)))
    with forced_threads(threads):
        ss.einsum(subscripts, a, np.ones(40), format="dense")


@pytest.mark.parametrize(
    ("threads", "subscripts"), [(1, "ij,j->i"), (3, "ij,j->i"), (3, "ij,i->j")]
)
def test_a_broken_level_raises(threads, subscripts):
    with pytest.raises(IndexError, match="outside"):
        use_a_broken_level(threads, subscripts)


def test_the_environment_turns_it_on():
    done = subprocess.run(
        [sys.executable, "-c", "import test_checked; test_checked.use_a_broken_level()"],
        cwd=Path(__file__).parent,
        env={**os.environ, "SPARSUM_CHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "BoundsError: a kernel was about to read" in done.stderr


def test_the_file_scanner_is_checked():
    kernel = scanner._kernel.__wrapped__(np.dtype(np.int32), False)
    unfinished = np.frombuffer(b"1 2", np.uint8)  # Its callers always end a block with a break.
    with pytest.raises(BoundsError, match="outside text"):
        kernel((np.array([37, 1]).tobytes(), unfinished, np.array([5])), "a file")


def test_a_compiled_mlir_loop_is_checked(monkeypatch):
    text = """func.func @clear(%m: memref<?xf64>, %n: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f64
      scf.for %i = %c0 to %n step %c1 { memref.store %zero, %m[%i] : memref<?xf64> }
      return
    }"""
    monkeypatch.setattr(Tracer, "require", lambda *_: None)  # The program's own checks are lost.
    room = np.ones(4)
    with running("native"), pytest.raises(ss.SparsumError, match="write outside memref"):
        ss.mlir.compile(text).clear(room[:3], 4)
    assert room.tolist() == [0, 0, 0, 1]
