"""Named formats, the less usual levels, maps, and levels written outside the package."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from storage import read_storage
from support import Listing, assert_same, broken, forced_threads

import sparsum as ss
from sparsum import lower
from sparsum.formats import spelling

M = np.array([[1.0, 0, 2, 0, 0], [0, 0, 0, 0, 0], [0, 3, 4, 0, 7], [5, 0, 0, 0, 6]])
EXACT = ["csr", "coo(aos)", "dia", "ell", "sell", "2:4", "dense,hashed", "bitmap,delta"]


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(EXACT, 2))[::3])
def test_conversions_keep_stored_zeros_and_holes(source, target):
    pattern = M != 0
    tensor = ss.from_coords(np.nonzero(M), M[pattern] - 3, M.shape, format=source).asformat(target)
    dense, stored = read_storage(tensor)
    np.testing.assert_array_equal(stored, pattern)
    np.testing.assert_array_equal(dense, (M - 3) * pattern)


@pytest.mark.parametrize("format", EXACT)
def test_holes_absorb_infinity(format):
    assert_same(ss.asarray(M, format=format) @ np.array([1, 1, 1, np.inf, 1]), M.sum(1))


@pytest.mark.parametrize(
    "name", [*EXACT, "bsr(2,3)", "sell(4,32)", "1:8", "csl", "batch,compressed(nonordered)"]
)
def test_formats_print_as_they_are_read(name):
    format = ss.Format(name).for_rank(2)
    assert ss.Format(str(format)) == format
    assert ss.Format(str(format.transposed((1, 0)))).transposed((1, 0)) == format


def test_a_map_finds_its_name():
    outer, inner = "i floordiv 2 : dense, j floordiv 2 : compressed", "i mod 2:dense, j mod 2:dense"
    assert ss.Format(f"(i, j) -> ({outer}, {inner})").name == "bsr(2,2)"
    assert ss.Format("csl").for_rank(3) == ss.Format(
        ("compressed", "compressed(nonunique)", "singleton")
    )


def test_layouts():
    def buffers(format):
        return {name: b.tolist() for name, b in ss.asarray(M, format=format).buffers.items()}

    assert buffers("coo(aos)")["coordinates0"] == [0, 0, 0, 2, 2, 1, 2, 2, 2, 4, 3, 0, 3, 4]
    assert buffers("dense,loose_compressed")["positions1"] == [0, 2, 2, 2, 2, 5, 5, 7]
    assert buffers("dense,delta")["differences1"] == [0, 2, 0, 1, 2, 0, 4]
    assert buffers("sell(2,4)")["coordinates0"] == [2, 0, 3, 1]
    assert buffers("sell(2,4)")["values"] == [3, 1, 4, 2, 7, 0, 5, 0, 6, 0]
    assert buffers("ell")["values"] == [1, 2, 0, 0, 0, 0, 3, 4, 7, 5, 6, 0]


def test_delta_steps_across_wide_gaps():
    columns = [10**6, 10**6 + 254, 10**6 + 509, 10**6 + 2000]
    tensor = ss.from_coords(
        [[0] * 4, columns], [1.0, 2, 3, 4], (1, 2 * 10**6), format="dense,delta[8]"
    )
    assert tensor.nnz == 4 and tensor.to_scipy().col.tolist() == columns


def test_loose_buffers_may_have_gaps_and_any_order():
    buffers = [[3, 5, 0, 1], [2, 9, 9, 1, 0], [5.0, 9, 9, 6, 7]]
    assert_same(
        ss.from_buffers("dense,loose_compressed", (2, 3), buffers),
        np.array([[7.0, 6, 0], [0, 0, 5]]),
    )


def test_a_hash_table_from_outside_is_rebuilt():
    """This one is full and in the wrong order, so probing it would never end."""
    tensor = ss.from_buffers(("hashed",), (9,), [[0, 2], [4, 4], [1, 1], [1.0, 2.0]])
    assert_same(tensor * ss.asarray(np.arange(9.0), format="csf"), 12 * np.eye(9)[4])


@pytest.mark.parametrize("kind", ["bsr", "dia"])
def test_scipy_formats_arrive_and_leave_as_they_are(kind):
    rng = np.random.default_rng(0)
    if kind == "bsr":
        source = scipy.sparse.random_array((12, 18), density=0.1, rng=rng).tobsr((2, 3))
    else:  # Rubbish past the edges, a zero, offsets out of order, and rows that are too short.
        source = scipy.sparse.dia_array((rng.integers(3, size=(4, 15)), [2, -3, 30, 0]), (12, 18))
    tensor = ss.asarray(source)
    assert tensor.format == {"bsr": "bsr(2,3)", "dia": "dia"}[kind]
    assert tensor.nnz == (source.nnz if kind == "bsr" else np.count_nonzero(source.toarray()))
    assert_same(tensor, source.toarray())
    assert tensor.to_scipy().format == kind
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), source.toarray())


def test_what_scipy_cannot_hold_leaves_as_coo():
    assert ss.from_coords([[0], [1]], [0.0], (2, 2), format="dia").to_scipy().nnz == 1
    np.testing.assert_array_equal(ss.asarray(M, format="bsr(3,3)").to_scipy().toarray(), M)


def test_blocks_stay_blocks():
    a = ss.asarray(M, format="bsr(2,2)")
    assert (a + a).format == (a * 2).format == a.format
    assert_same(a + a, 2 * M)


@pytest.mark.parametrize(
    ("format", "choice"),
    [
        ("bsr(3,3)", "for i/3"),
        ("dia", "sum(j-i:"),
        ("sell", "for i in 8 lanes"),
        ("2:4", "sum(j%4:"),
    ],
)
def test_products_follow_the_storage(format, choice):
    source = scipy.sparse.diags_array([1.0, 2.0], offsets=[0, 5], shape=(3000, 3000))
    tensor, x = ss.asarray(source, format=format), np.arange(3000.0)
    plan = ss.source("ij,j->i", tensor, x, stage="nest")
    assert choice in plan and "step" not in plan, plan
    with forced_threads(3):
        assert_same(tensor @ x, source @ x)


N = 10**6
REFUSALS = [
    (lambda: ss.asarray([[1, 1, 1, 0]], format="2:4"), ValueError, "at most 2 entries"),
    (lambda: ss.asarray(np.ones((1, 5)), format="dense,structured[2,4]"), ValueError, "mod 4"),
    (lambda: ss.asarray(np.eye(300), format=ss.Format("sell", crd_width=8)), ValueError, "8-bit"),
    (lambda: ss.from_coords([[0] * N, range(N)], 1.0, (N, N), format="ell"), MemoryError, "to ell"),
    (lambda: ss.from_coords([[0] * N, range(N)], 1.0, (N, N), format="dia"), MemoryError, "to dia"),
    (
        lambda: ss.from_coords([[0], [0]], 1.0, (2**40,) * 2, format="bitmap,bitmap"),
        MemoryError,
        "needs",
    ),
    (lambda: ss.Format("(i, j) -> (i : dense)"), ValueError, "every dimension"),
    (lambda: ss.Format("(i) -> (i floordiv 2 : dense)"), ValueError, "exactly once"),
    (
        lambda: ss.Format("(i) -> (i floordiv 2 : dense, i mod 3 : dense)"),
        ValueError,
        "exactly once",
    ),
    (
        lambda: ss.Format("(i, j) -> (i : dense, j : dense, j - i : dense)"),
        ValueError,
        "exactly once",
    ),
    (lambda: ss.Format("(i, j) -> (i * 2 : dense, j : dense)"), ValueError, "cannot store"),
    (lambda: ss.Format("bsr(0,2)"), ValueError, "does not divide"),
    (lambda: ss.Format("compressed,batch"), ValueError, "come before"),
    (lambda: ss.Format("dense,singleton(aos)"), ValueError, "must follow"),
    (lambda: ss.Format("dense,hashed(nonunique)"), ValueError, "does not take"),
    (lambda: ss.from_buffers("2:4", (1, 4), [[5, 0], [1.0, 0]]), ValueError, "outside"),
    (
        lambda: ss.from_buffers("dia", (2, 2), [[0, 1], [2], [1, 1], [1.0, 1]]),
        ValueError,
        "outside",
    ),
    (lambda: ss.from_buffers("ell", (1, 4), [[2], [3], [0, 1], [1.0, 1]]), ValueError, "too short"),
]


@pytest.mark.parametrize(("attempt", "builtin", "words"), REFUSALS)
def test_refusals_name_their_cause(attempt, builtin, words):
    with pytest.raises(builtin, match=words) as caught:
        attempt()
    assert isinstance(caught.value, ss.SparsumError)


@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij,jk->ik", "ij,ij->ij", "ij,ji->"])
def test_a_users_copy_of_compressed_gets_the_same_code(subscripts):
    source = scipy.sparse.random_array((999, 999), density=0.1, format="csr", rng=0)

    def code(level):
        a = ss.asarray(source, format=("dense", level))
        return ss.source(subscripts, a, np.ones(999) if ",j-" in subscripts else a, stage="llvm")

    assert code(Listing()) == code("compressed")


def test_an_edited_level_gets_new_kernels():
    def stored(shift):
        class Shifted(Listing):
            def entry(self, parent, slot, previous):
                return ss.Entry(self.coordinates[slot] - shift, slot)

            def place(self, parent, item):
                return super().place(parent, item._replace(coordinate=item.coordinate + shift))

        tensor = ss.asarray([0.0, 5], format="(i) -> (i : shifted)")
        assert ss.asarray([[1.0]], format="shifted,dense").format.levels[0] == Shifted()
        return tensor.buffers["coordinates0"].tolist(), tensor @ np.array([1.0, 2])

    assert [stored(10), stored(20)] == [([11], 10), ([21], 10)]


@pytest.mark.parametrize(
    "name", ["hashed", "bitmap", "delta[8]", "sliced", "singleton", "structured[9,23]"]
)
def test_built_in_levels_pass_the_check(name):
    assert ss.testing.check_level(*spelling.read_levels([name])) is None


BROKEN = [
    (broken(entry=lambda s, p, slot, _: ss.Entry(s.coordinates[slot + 1], slot)), "too short"),
    (
        broken(entry=lambda s, p, slot, _: ss.Entry(s.coordinates[slot] // 2, slot)),
        "does not give back",
    ),
    (broken(place=lambda s, p, item: item.number + 10**9), "place.*outside values"),
    (broken(slots=lambda s, p: (s.positions[p], s.positions[p + 1] - 1)), "slots"),
    (broken(locate=lambda s, p, c: ss.Entry(c, s.positions[p], c < 0)), "locate.. disagrees"),
    (broken(layout=lambda s, tally: {}), "must return positions, coordinates"),
    (broken(count=lambda s, parents: 0 if parents == 0 else 1), "truth value"),
]


@pytest.mark.parametrize(("level", "words"), BROKEN)
def test_a_broken_level_is_found(level, words):
    with pytest.raises(AssertionError, match=words):
        ss.testing.check_level(level)


def test_a_place_that_cannot_be_repeated_is_found():
    class Toggling(type(spelling.read_levels(["bitmap"])[0])):
        def place(self, parent, item):
            position = parent * self.size + item.coordinate
            self.present[position] = self.present[position] ^ 1
            return position

    with pytest.raises(AssertionError, match="second place"):
        ss.testing.check_level(Toggling())


def test_the_largest_shapes():
    def corners(n, format):
        return ss.from_coords(
            [[0, n - 1], [n - 1, 0]], [1.0, 2], (n, n), format=f"(i, j) -> ({format})"
        )

    blocks = "i floordiv 2:compressed, j floordiv 2:compressed, i mod 2:dense, j mod 2:dense"
    assert corners(2**63 - 1, blocks).sum() == 3
    with pytest.raises(ValueError, match="too many diagonals"):
        corners(2**62 + 1, "j - i:compressed, j:compressed")


def test_lowering_names_no_level():
    imported = {
        node.module
        for path in Path(lower.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
    }
    assert "sparsum.formats.level" in imported
    assert not {name for name in imported if ".levels" in name or ".spelling" in name}
