"""Reading and writing Matrix Market and FROSTT files."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from sparsum.errors import FileError, ShapeError
from sparsum.files import Entries, check_extension, read, write

EXTENSIONS = [".mtx", ".mtx.gz", ".tns", ".tns.gz"]
MATRIX = [[0, 250, 0], [-0.5, 0, 7]]


def mtx(text, banner="coordinate real general"):
    return "a.mtx", f"%%MatrixMarket matrix {banner}\n{text}"


def tns(text):
    return "a.tns", text


def dense(data):
    if isinstance(data, np.ndarray):
        return data
    result = np.zeros(data.shape, data.values.dtype)
    for coord, value in zip(data.coords.T, data.values, strict=True):
        result[tuple(coord)] += value
    return result


@pytest.fixture(params=["plain", "gzipped"])
def load(request, tmp_path):
    def load(sample, shape=None):
        name, text = sample
        data = text if isinstance(text, bytes) else text.encode()
        if request.param == "gzipped":
            name, data = f"{name}.gz", gzip.compress(data)
        (tmp_path / name).write_bytes(data)
        return read(tmp_path / name, shape)

    return load


@pytest.mark.parametrize(
    "sample",
    [
        mtx("2 3 3\n1 2 250\n2 1 -.5\n2 3 7\n"),
        mtx("2 3 4\n2 3 7\n1 2 200\n2 1 -.5\n1 2 50\n"),
        mtx("% note\n\n 2\t3 3 \n\n+1\t02 +2.5E2\n% more\n2 1 -.5 % half\n2 3 7."),
        mtx("2 3 3\n1 2 2.5D+02\n2 1 -5.d-1\n2 3 0.007+003\n"),
        mtx("2 3 3\r1 2 250\r2 1 -.5\r2 3 7\r", "Coordinate DOUBLE General"),
        mtx("2 3\n0\n-.5\n250\n0\n0\n7\n", "array real general"),
        ("A.MTX", "\ufeff%matrixmarket matrix array real general\r\n2 3\r\n0\n-.5\n250\n0\n0\n7"),
        ("a.mtx", mtx("% caf\xe9 \x85\n2 3 3\n1 2 250\n2 1 -.5\n2 3 7\n")[1].encode("latin-1")),
        tns("1 2 250\n2 1 -.5\n2 3 7\n"),
        tns("\ufeff1 2 2.5d2\r\n# note\r\n2 1 -.5\r\n2 3 7\r\n"),
        tns("# sizes\n2 3\n2 3\n1 2 250\n2 1 -.5\n2 3 7\n"),
    ],
)
def test_spellings_of_one_matrix(load, sample):
    np.testing.assert_array_equal(dense(load(sample)), np.array(MATRIX), strict=True)


def test_entries_keep_their_order_duplicates_and_zeros(load):
    coords, values, shape = load(mtx("2 3 3\n2 3 1\n1 1 0\n2 3 2\n"))
    assert (coords.tolist(), values.tolist(), shape) == ([[1, 0, 1], [2, 0, 2]], [1, 0, 2], (2, 3))


@pytest.mark.parametrize(
    ("banner", "text", "expected"),
    [
        ("coordinate pattern general", "1 2 1\n1 2", [[0.0, 1.0]]),
        ("coordinate pattern symmetric", "2 2 2\n1 1\n2 1", [[1.0, 1.0], [1.0, 0.0]]),
        ("coordinate integer general", f"1 1 1\n1 1 {2**63 - 1}", [[2**63 - 1]]),
        ("coordinate integer general", f"1 1 1\n1 1 {2**64 - 1}", [[2**64 - 1]]),
        ("coordinate integer symmetric", "2 2 2\n1 2 3\n2 2 4", [[0, 3], [3, 4]]),
        ("coordinate integer symmetric", "3 3 2\n1 2 3\n3 1 4", [[0, 3, 4], [3, 0, 0], [4, 0, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate complex symmetric", "2 2 1\n2 1 1 2", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 5 0\n2 1 1 2", [[5, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate real symmetric", "1 1 0", [[0.0]]),
        ("array integer symmetric", "3 3\n1\n2\n3\n4\n5\n6", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2\n1 0\n2 3\n4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
    ],
)
def test_fields_and_symmetries(load, banner, text, expected):
    np.testing.assert_array_equal(dense(load(mtx(text, banner))), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("2 5", None, [0.0, 5.0]),
        ("1 1\n3 4", None, [1.0, 0.0, 4.0]),
        ("2 1\n3 4\n1 6", None, [6.0, 1.0, 4.0]),
        ("1 1\n3\n2 4", None, [0.0, 4.0, 0.0]),
        ("1 0\n2", None, [0.0, 0.0]),
        ("2 1\n1 2\n1 1 4", None, [[4.0, 0.0]]),
        ("2 0\n1 2", (2,), [2.0, 0.0]),
        ("2 0\n1 2", (1, 2), [[0.0, 0.0]]),
        ("# extended FROSTT format\n2 0\n1 2", None, [[0.0, 0.0]]),
        ("1 1\n2\n2 3 -4", None, [0, 3 - 4j]),
        ("1 1 2 5", (1, 1, 3), [[[0.0, 5.0, 0.0]]]),
        ("# nothing\n", (2,), [0.0, 0.0]),
        (f"1 {2**53 + 1}\n2 -1", None, [2**53 + 1, -1]),
        (f"1 {2**64 - 1}", None, [2**64 - 1]),
        (f"1 {2**60}\n2 .5", None, [2.0**60, 0.5]),
    ],
)
def test_frostt_forms(load, text, shape, expected):
    np.testing.assert_array_equal(dense(load(tns(text), shape)), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (("a.mtx", ""), "no banner"),
        (("a.mtx", mtx("1 1 0")[1].encode("utf-16")), "UTF-8"),
        (mtx("1 1 0", "coordinate real"), "line 1: the banner must have five words"),
        (mtx("1 1 0", "coordinate float general"), "line 1: unknown field 'float'"),
        (mtx("1 1", "array pattern general"), "line 1: a pattern needs the coordinate form"),
        (mtx("% only a comment"), "no size line"),
        (mtx("2 2\n1 1 1"), "line 2: expected the numbers of rows, columns and entries"),
        (mtx("2 -2 0"), "line 2: size '-2'"),
        (mtx(f"2 {2**63} 0"), "line 2: size '9223372036854775808'"),
        (mtx(f"2 2 {'9' * 5000}"), "line 2: size '999"),
        (mtx(f"2 2 {10**18}\n1 1 1"), f"declares {10**18} entries but holds 1"),
        (mtx(f"{10**9} {10**9}\n1", "array real symmetric"), "truncated"),
        (mtx(f"0 {2**62}", "array real general"), "too large"),
        (mtx("2 2 1\n1 1 1\n\n2 2 1"), "line 5: more entries than the 1 declared"),
        (mtx("2 2 2\n1 1 1\n%\n1 3 1"), r"line 5: coordinate 3 in column 2 .* \(2, 2\)"),
        (mtx("2 2 1\n0 1 1"), "line 3: .* start at 1"),
        (mtx(f"2 2 1\n{-(2**63)} 1 1"), "line 3: .* start at 1"),
        (mtx("2 2 1\n1.5 1 1"), "line 3: coordinate '1.5' is not written as an integer"),
        (mtx("9999 2 1\n\u01fe1 1 1"), "line 3: coordinate .* is not a number"),
        (mtx("2 2 1\n1 1 2,5"), "line 3: value '2,5' has a comma"),
        (mtx("2 2 1\n1 1 25%"), "line 3: value '25%' is not a number"),
        (mtx("2 2 1\n1 1 1_0"), "line 3: value '1_0' is not a number"),
        (mtx("2 2 1\n1 1 2 5"), "line 3: expected 2 coordinates and a value, found '1 1 2 5'"),
        (mtx("2 2 1\n1 1 2", "coordinate pattern general"), "line 3: .* no value"),
        (mtx("2 2 1\n1 1 2", "coordinate complex general"), "line 3: .* imaginary part"),
        (mtx("2 2 1\n1 1 1e3", "coordinate integer general"), "line 3: value '1e3' .* integer"),
        (mtx(f"1 1\n{2**64}", "array integer general"), "line 3: .* does not fit in int64"),
        (mtx("2 3 0", "coordinate real symmetric"), "line 2: .* must be square"),
        (mtx("2 2 2\n2 1 5\n1 2 5", "coordinate real symmetric"), "line 4: .* both listed"),
        (mtx("2 2 1\n1 1 5", "coordinate real skew-symmetric"), "line 3: .* must be zero"),
        (mtx("1 1\n1 2", "array complex hermitian"), "line 3: .* must be real"),
        (mtx(f"2 2\n{-(2**63)}", "array integer skew-symmetric"), "line 3: the negative"),
        (mtx("2 2\n1", "array unsigned-integer skew-symmetric"), "line 3: the negative"),
        (tns(""), "no entries"),
        (tns("5\n"), "line 1: expected 1 coordinate and a value"),
        (tns("1 1 1\n1 2"), "line 2: expected 2 coordinates and a value"),
        (tns("0 1\n1 2"), "line 1: .* start at 1"),
        (tns("1 1 1.#INF"), "line 1: value '1.#INF' is not a number"),
        (tns("2 0\n3 3"), "line 1: .* give its shape"),
        (tns("3 2\n2 2 2\n1 1 1 1"), "declares 2 entries but holds 1"),
        (tns("2 1\n2 2\n3 1 1"), "line 3: coordinate 3"),
        (tns("# extended FROSTT format\n2 5\n"), "no line of sizes"),
        (tns("# extended FROSTT format\n2 5\n3 3\n"), "declares 5 entries but holds 0"),
        (tns("1 1 1d0\n" * 2500 + "1 1 x\n"), "line 2501: value 'x'"),
    ],
)
def test_refusals_name_the_file_line_and_cause(load, sample, message):
    with pytest.raises(FileError, match=message) as caught:
        load(sample)
    assert sample[0] in str(caught.value)


def test_requested_shape(load):
    assert load(mtx("2 3 0"), [2, np.int32(3)]).shape == (2, 3)
    for sample in mtx("2 3 0"), tns("2 1\n2 3\n1 1 1"):
        with pytest.raises(FileError, match=r"is \(2, 3\), not the requested \(3, 3\)"):
            load(sample, (3, 3))
    with pytest.raises(FileError, match="line 1: coordinate 4"):
        load(tns("4 1 1"), (3, 3))
    with pytest.raises(FileError, match="line 1: expected 3 coordinates"):
        load(tns("1 1 1"), (3, 3, 3))
    with pytest.raises(ShapeError):
        load(tns("1 1 1"), (3, -1))


@pytest.mark.parametrize("module", [bz2, lzma])
def test_other_compression(tmp_path, module):
    path = tmp_path / ("a.mtx.bz2" if module is bz2 else "a.mtx.xz")
    write(path, np.eye(2))
    assert module.decompress(path.read_bytes()).startswith(b"%%MatrixMarket")
    assert read(path).tolist() == [[1, 0], [0, 1]]
    for data in path.read_bytes()[:-5], b"plain text":
        path.write_bytes(data)
        with pytest.raises(FileError, match="truncated or corrupt"):
            read(path)


@pytest.mark.parametrize("extension", [".mtx.gz", ".tns.gz"])
def test_damaged_gzip(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    write(path, np.arange(5000.0).reshape(50, 100))
    good = path.read_bytes()
    bad_block, bad_checksum = good[:10] + b"\xff" + good[11:], good[:-8] + bytes(4) + good[-4:]
    for data in good[:5], good[:-100], good[:-1], bad_block, bad_checksum, gzip.decompress(good):
        path.write_bytes(data)
        with pytest.raises(FileError, match=r"corrupt \.gz"):
            read(path)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_missing_file_or_folder(tmp_path, extension):
    path = tmp_path / "absent" / f"a{extension}"
    check_extension(path)
    for action in read, lambda path: write(path, np.eye(2)):
        with pytest.raises(FileNotFoundError, match=path.name):
            action(path)


@pytest.mark.parametrize("name", ["a.csv", "a.gz", "mtx", "a.npz.gz", ""])
def test_unknown_extension(name):
    for action in check_extension, read, lambda path: write(path, np.eye(2)):
        with pytest.raises(FileError, match=r"unknown extension.*\.tns.*\.gz"):
            action(name)


def awkward_values(dtype):
    if dtype.kind == "b":
        return np.array([True, False])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, limits.max - 2, 0], dtype)
    limits = np.finfo(dtype)
    edges = [limits.max, limits.smallest_subnormal, -0.0, np.inf, 0.1, -np.inf, np.nan, 1]
    noise = np.frombuffer(np.random.default_rng(0).bytes(1600), limits.dtype)
    parts = np.concatenate([np.array(edges, limits.dtype), noise[np.isfinite(noise)][:100]])
    return parts.view(dtype.newbyteorder("=")).astype(dtype)


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("code", "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 >f8".split())  # noqa: SIM905
def test_values_round_trip_bit_for_bit(tmp_path, extension, code):
    values = awkward_values(np.dtype(code))
    wide = {"f": "f8", "c": "c16"}.get(values.dtype.kind, "u8" if code == "u8" else "i8")
    path, n = tmp_path / f"a{extension}", len(values)
    for data in Entries(np.indices((1, n))[:, 0], values, (1, n)), values[None]:
        write(path, data)
        back = read(path)
        back = back.values if isinstance(back, Entries) else back
        assert back.dtype == wide
        assert back.tobytes() == values.astype(wide).tobytes()


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    ("coords", "shape"),
    [
        (np.array([[2**63 - 2, 2**53 + 1], [0, 2**62 + 1]]), (2**63 - 1, 2**63 - 1)),
        (np.array([[255, 0, 255], [1, 0, 1]], np.uint8), (300, 5)),
        (np.empty((2, 0), int), (3, 3)),
        (np.empty((2, 0), int), (0, 4)),
    ],
)
def test_coordinates_and_shape_round_trip(tmp_path, extension, coords, shape):
    path, values = tmp_path / f"a{extension}", np.arange(coords.shape[1])
    write(path, Entries(coords, values, shape))
    back = read(path)
    assert (back.coords.tolist(), back.shape) == (coords.tolist(), shape)
    np.testing.assert_array_equal(back.values, values, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3,), (0, 2), (2, 0), (2, 3), (2, 3, 4)])
def test_every_rank(tmp_path, shape):
    array = np.asarray((np.arange(np.prod(shape, dtype=int)) + 2j).reshape(shape[::-1]).T)
    write(tmp_path / "a.tns", array)
    entries = read(tmp_path / "a.tns")
    np.testing.assert_array_equal(dense(entries), array, strict=True)
    for data in array, entries:
        if len(shape) > 2:
            with pytest.raises(FileError, match=r"cannot hold rank 3; a \.tns file can"):
                write(tmp_path / "a.mtx", data)
        else:
            write(tmp_path / "a.mtx", data)
            matrix = array.reshape((*shape, 1, 1)[:2])
            np.testing.assert_array_equal(dense(read(tmp_path / "a.mtx")), matrix, strict=True)


def test_frostt_text(tmp_path):
    write(tmp_path / "a.tns", Entries(np.array([[0], [2], [1]]), np.array([0.1]), (2, 3, 4)))
    expected = "# extended FROSTT format\n# field: real\n3 1\n2 3 4\n1 3 2 0.1\n"
    assert (tmp_path / "a.tns").read_text() == expected


def test_many_batches(tmp_path):
    array = np.arange(40_000).reshape(20, 50, 40)
    write(tmp_path / "a.tns", array)
    with (tmp_path / "a.tns").open("a") as stream:
        stream.write("\f\n")  # A blank line that the scanner refuses
    coords, values, _ = read(tmp_path / "a.tns")
    np.testing.assert_array_equal(values, array.ravel())
    np.testing.assert_array_equal(array[tuple(coords)], values)


@pytest.mark.parametrize("sign", [1, -1, 2])
def test_agrees_with_scipy(tmp_path, sign):
    lower = np.tril(np.random.default_rng(1).normal(size=(6, 6)), -1)
    matrix = lower + sign * lower.T
    for given in matrix, scipy.sparse.coo_array(matrix):
        scipy.io.mmwrite(tmp_path / "a.mtx", given)
        data = read(tmp_path / "a.mtx")
        np.testing.assert_array_equal(dense(data), matrix)
        write(tmp_path / "b.mtx.gz", data)
        back = scipy.sparse.coo_array(scipy.io.mmread(tmp_path / "b.mtx.gz"))
        np.testing.assert_array_equal(back.toarray(), matrix)


def test_values_that_no_file_holds(tmp_path):
    with pytest.raises(FileError, match="cannot hold object values"):
        write(tmp_path / "a.mtx", np.array([[None]]))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_old_file(tmp_path):
    script = """
import errno, resource, sys, numpy as np, scipy.io
from sparsum import save as write
import binsparse, h5py
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for path in sys.argv[1:]:
    for n in 5, 200:
        try:
            write(path, np.random.default_rng(0).random((n, n)))
        except OSError as error:
            print(errno.errorcode[error.errno])
"""
    paths = [tmp_path / f"a{extension}" for extension in (*EXTENSIONS, ".bsp.npz", ".h5")]
    for path in paths:
        path.write_text("old")
    output = subprocess.check_output([sys.executable, "-B", "-c", script, *paths], text=True)
    assert output.split() == ["EFBIG"] * 12
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "old")


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_permissions_and_links(tmp_path):
    path, link, usual = tmp_path / "a.mtx", tmp_path / "link.mtx", tmp_path / "usual"
    usual.touch()
    write(path, np.eye(2))
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    write(link, np.eye(3))
    assert link.is_symlink()
    assert (read(path).shape, path.stat().st_mode & 0o777) == ((3, 3), 0o640)


@pytest.mark.skipif("SPARSUM_SHARED" not in os.environ, reason="SPARSUM_SHARED is not set")
def test_shared_cases():
    cases = Path(os.environ["SPARSUM_SHARED"], "cases", "files")
    for path in (cases / "same").iterdir():
        assert dense(read(path)).tolist() == [[150, 0, -2.5], [0, 0, 0], [0, 4, 0]], path
    for path in (cases / "refuse").iterdir():
        with pytest.raises(FileError, match=path.name):
            read(path)
