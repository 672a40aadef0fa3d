"""The limits in docs/limits.md, and names that must not become code."""

import shutil
import subprocess
from functools import reduce

import numpy as np
import pytest
from support import Listing

import sparsum as ss
from sparsum import cli
from sparsum.mlir import syntax
from sparsum.runtime import memory

D = np.array([[0.5, 0, 0.25], [0, 0, 1]])


def chain(count):
    return "a = " + " * ".join(f"B(i{n},i{n + 1})" for n in range(count - 1))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda n: ss.full((1,) * n, 1.0), 64),
        (lambda n: ss.asarray(D, format="csr")[(None,) * (n - 2)], 64),
        (lambda n: ss.asarray(D, format="csr")[(slice(None), *[None] * (n - 2))], 64),
        (lambda n: ss.expand_dims(ss.asarray(D), axis=tuple(range(min(n, 70) - 2))), 64),
        (lambda n: ss.full((n,), 1.0), 2**63 - 1),
        (lambda n: ss.Format(["compressed"] * n), 64),
        (lambda n: ss.Format("csf", order=range(n)), 64),
        (lambda n: ss.Format("csr".ljust(n)), 10_000),
        (lambda n: ss.source(",".join("i" * n), *[D[0]] * n, stage="graph"), 64),
        (lambda n: ss.kernel("a = " + "-" * n + "b"), 128),
        (lambda n: ss.kernel("a = " + "b" * n), 20_000),
        (lambda n: ss.kernel(chain(n)), 64),
        (lambda n: ss.kernel("a(i) = b(i)", schedule=["reorder(i)"] * n), 64),
        (lambda n: ss.kernel("a(i) = b(i)", schedule=f"unroll(i,{n})"), 256),
        (lambda n: ss.kernel("a(i) = b(i,j)", schedule=f"unroll(i,16), unroll(j,{n})"), 16),
        (ss.set_num_threads, 256),
    ],
)
def test_each_limit_is_where_it_is_said_to_be(make, limit):
    make(limit)
    for size in (limit + 1, limit * 200):
        with pytest.raises(ss.SparsumError) as refusal:
            make(size)
        assert len(str(refusal.value)) < 2000


def test_tiles_of_tiles_cannot_overflow():
    with pytest.raises(ss.SparsumError, match="fewer than 2"):
        ss.kernel("a(i) = b(i)", schedule=f"split(i,j,k,{2**40}), split(j,l,m,{2**40})")


def test_the_deepest_notation_runs():
    deepest = ss.kernel("A(i,j) = " + " + ".join(["B(i,j)"] * 128))
    np.testing.assert_array_equal(deepest(B=ss.asarray(D, format="csr")).to_numpy(), 128 * D)


def test_a_long_name():
    k = "k" * 2000
    product = ss.kernel(f"A(i,j) = B(i,{k}) * B(j,{k}j)")(B=ss.asarray(D, format="csr"))
    np.testing.assert_array_equal(product.to_numpy(), np.outer(D.sum(1), D.sum(1)))


def test_a_long_loop_is_traced_in_pieces():
    def iterated(a):
        return reduce(lambda x, _: np.sin(x), range(600), a)

    a, slope, x = ss.asarray(D, format="csr"), 1, D
    for _ in range(600):
        slope, x = slope * np.cos(x), np.sin(x)
    np.testing.assert_allclose(ss.jit(iterated)(a).to_numpy(), x)
    gradient = ss.grad(lambda a: iterated(a).sum())(a)
    np.testing.assert_allclose(gradient.to_numpy(), slope * (D != 0))


def test_an_archive_that_would_fill_the_memory_is_not_unpacked(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", format="csr", data=np.zeros(2**23))
    with memory.limited(2**25), pytest.raises(MemoryError, match=r"a\.npz: unpacking needs"):
        ss.load(tmp_path / "a.npz")


@pytest.mark.parametrize(("own", "limited"), [("", ""), ("job/step", "job"), ("job", "job")])
def test_a_limit_on_any_control_group_around_the_process(own, limited, tmp_path, monkeypatch):
    (tmp_path / own).mkdir(parents=True, exist_ok=True)
    (tmp_path / own / "memory.max").write_text("max\n")
    (tmp_path / limited / "memory.max").write_text("5000\n")
    (tmp_path / limited / "memory.stat").write_text("anon 1000\nfile 3000\n")
    (tmp_path / "membership").write_text(f"1:net_cls:/\n0::/{own}\n")
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    assert memory.available_bytes() == 4000


def test_a_heap_that_hdf5_would_walk_for_ever(tmp_path):
    ss.save(path := tmp_path / "a.h5", D)
    content = path.read_bytes()
    start = content.index(b"GCOL") + 16
    path.write_bytes(content[:start] + bytes(16) + content[start + 16 :])
    with pytest.raises(ValueError, match=f"heap is damaged at byte {start}"):
        ss.load(path)


HOSTILE = 'x"; */ }\n<script>EVIL(é, \\22, %0) //\0'


def compiles(source):
    command = ["gcc", "-fsyntax-only", "-Werror", "-fopenmp", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_names_of_levels_arrays_and_operators_stay_text():
    def layout(self, tally):
        tally.require(tally.total < 4, HOSTILE)
        return Listing.layout(self, tally) | {HOSTILE: tally.allocate("positions", 1, zeroed=True)}

    def place(self, parent, item):
        return Listing.place(self, parent, item) + getattr(self, HOSTILE)[0]

    def function(x):
        return x * x

    members = {HOSTILE: ss.IndexArray("positions"), "layout": layout, "place": place}
    format = ("dense", type(HOSTILE[:-1], (Listing,), members)())
    function.__name__ = HOSTILE
    a, squared = ss.asarray(D, format=format), ss.jit(ss.operator(function), format=format)
    np.testing.assert_array_equal(squared(a).to_numpy(), D * D)
    with pytest.raises(ValueError, match="EVIL"):
        ss.asarray(D + 1, format=format)
    assert "<script>" not in a._repr_html_() and "&lt;script&gt;" in a._repr_html_()
    assert "EVIL(" not in squared.source(a, stage="llvm") + squared.source(a, stage="c")
    syntax.parse(squared.source(a, stage="mlir"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(
    "names",
    [
        "int for double if while",
        "int64_t arena_t size_t taco_tensor_t uint8_t",
        "kernel1 omp_get_max_threads int32_t omp_get_thread_num calloc",
        "_Bool __attribute__ __int128 _Complex __func__",
        "math_errhandling errno isnan NULL I",
        "MAX M_PI INT64_MAX dimensions vals",
    ],
)
def test_names_that_mean_something_in_c(names, capsys):
    a, b, c, i, j = names.split()
    line = f"{a}({i},{j})={b}({i},{j})+{c}({i},{j}) -f={a}:ds -f={b}:ds -f={c}:ds -print-kernels"
    assert cli.main(["taco", *line.split()]) == 0
    compiles(capsys.readouterr().out)
