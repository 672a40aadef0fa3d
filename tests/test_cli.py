"""`sparsum einsum`, and `load` and `save` beneath it."""

import numpy as np
import pytest
import scipy.io
from PIL import Image
from support import assert_same

import sparsum as ss
from sparsum.cli import main

M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ss.save("A.mtx", ss.asarray(M, format="csr"))


@pytest.mark.parametrize("name", ["t.mtx", "t.mtx.gz", "t.tns", "t.tns.gz"])
@pytest.mark.parametrize("format", ["csc", "coo", "dense"])
def test_round_trip(name, format):
    ss.save(name, ss.asarray(M, format=format))
    assert_same(ss.load(name), M)
    assert ss.load(name, format="dcsc").format == "dcsc"


def test_product_of_files():
    assert main(["einsum", "ij,jk->ik", "A.mtx", "A.mtx", "-o", "C.mtx.gz"]) == 0
    np.testing.assert_array_equal(scipy.io.mmread("C.mtx.gz").toarray(), M @ M)


def test_a_column_serves_as_a_vector():
    ss.save("x.mtx", np.array([1.0, 2, 3]))
    assert main(["einsum", "ij,j->i", "A.mtx", "x.mtx", "-o", "y.tns"]) == 0
    assert_same(ss.load("y.tns"), M @ [1, 2, 3])


def test_printing(capsys):
    assert main(["einsum", "ij->", "A.mtx"]) == 0
    assert main(["einsum", "ij->i", "A.mtx", "--print", "graph"]) == 0
    assert capsys.readouterr().out == "10.0\nout(i) = sum(j: A(i,j))\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ij->i", "missing.mtx"], "missing.mtx"),
        (["ijk->i", "A.mtx"], "3 subscripts"),
        (["ij->i", "A.mtx", "-o", "out.xyz"], "out.xyz"),
        (["ij->ij", "A.mtx", "--format", "nope"], "unknown format"),
    ],
)
def test_a_mistake_is_one_line(capsys, arguments, words):
    assert main(["einsum", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("sparsum: error:") and words in line


def test_real_matrices_squared(shared):
    """Up to a size that keeps the text files small."""
    compared = 0
    for path in (shared / "matrices").glob("*.mtx.gz"):
        rows, columns, entries, *_ = scipy.io.mminfo(path)
        if rows == columns and entries < 50_000:
            assert main(["einsum", "ij,jk->ik", str(path), str(path), "-o", "C.mtx"]) == 0
            matrix = scipy.io.mmread(path).tocsr()
            error = abs(scipy.io.mmread("C.mtx") - matrix @ matrix)
            assert (error - 1e-12 * (abs(matrix) @ abs(matrix))).max() <= 0
            compared += 1
    assert compared


def test_info(capsys):
    assert main(["info", "A.mtx", "--spy", "A.png"]) == 0
    lines = {line[:16].strip(): line[16:].strip() for line in capsys.readouterr().out.splitlines()}
    assert (lines["shape"], lines["per row"]) == ("3 x 3", "0 to 2, mean 1.33, 1 empty")
    assert (lines["csr"], lines["dense"], lines["symmetry"]) == ("64", "72", "none")
    darkness = 255 - np.asarray(Image.open("A.png").convert("L"))[133::267, 133::267]
    np.testing.assert_array_equal(darkness > 100, M != 0)
