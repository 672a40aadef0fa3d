"""SciPy's npz, and binsparse in npz and HDF5."""

import json
import pickle
import re
from pathlib import Path

import binsparse
import h5py
import numpy as np
import pytest
import scipy.sparse
from binsparse.conversions import from_scipy, to_scipy

import sparsum as ss
from sparsum.cli import main
from sparsum.errors import FileError
from sparsum.formats.levels.compressed import Compressed

M = np.array([[1.5, 0, -2, 0, 0], [0, 0, 0, 0, 0], [0, 3, 0, 0, 4]])
T = np.arange(24.0).reshape(2, 3, 4) % 5 * (np.arange(4) % 2)
STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=[".bsp.npz", ".h5"])
def path(request, tmp_path):
    return tmp_path / f"a{request.param}"


def assert_identical(a, b):
    assert (a.shape, a.format, a.element_type) == (b.shape, b.format, b.element_type)
    assert a.fill_value.tobytes() == b.fill_value.tobytes()
    if a.size < 10**6:
        assert a.to_numpy().tobytes() == b.to_numpy().tobytes()
    # Values past a block's edge mean nothing, and a codebook may have two codes for one value.
    loose = ["values"] * (a.format == "bsr(2,2)" or isinstance(a.element_type, ss.Codebook))
    for name in a.buffers.keys() - loose:
        assert a.buffers[name].tobytes() == b.buffers[name].tobytes()


def assert_round_trip(path, tensor, **options):
    ss.save(path, tensor, **options)
    assert_identical(ss.load(path), tensor)


@pytest.mark.parametrize(
    "format",
    [
        *["csr", "csc", "coo", "dcsc", "dense", "coo(aos)", "dia", "ell", "sell(4,8)", "2:4"],
        *["bsr(2,2)", "compressed,dense", "hashed,delta[8]", "batch,loose_compressed"],
        ss.Format("dense", order=(1, 0)),
        ss.Format("csr", pos_width=8, crd_width=16),
    ],
    ids=str,
)
def test_formats_keep_their_fill_and_bits(path, format):
    odd = M.copy()
    odd[0, 0], odd[2, 1] = -0.0, np.array(0xFFF8_0000_0000_0123, "u8").view("f8")
    rows = ss.from_buffers("csr", M.shape, [[0, 2, 2, 4], [0, 2, 1, 4], odd[M != 0]], fill_value=7)
    assert_round_trip(path, rows.asformat(format))


@pytest.mark.parametrize("format", ["csf", "coo", "csl", "dense", "dense,compressed,dense"])
def test_order_of_dimensions(path, format):
    assert_round_trip(path, ss.asarray(T, format=ss.Format(format, order=(1, 2, 0))), compress=True)


@pytest.mark.parametrize(
    "dtype",
    [*"?bQfFDe", "bfloat16", "float8_e4m3fn", "int4", "packed_bool", ss.Codebook([0, 0.1, 3.0])],
    ids=str,
)
@pytest.mark.parametrize("format", ["csr", "dense"])
def test_element_types(path, dtype, format):
    assert_round_trip(path, ss.asarray(abs(M), format=format, dtype=dtype, fill_value=3))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2"])
def test_every_code_of_a_narrow_float(path, dtype):
    dtype = getattr(ss, dtype).dtype
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    ss.save(path, codes.view(dtype))
    back = ss.load(path).to_numpy()
    with np.errstate(invalid="ignore"):
        both_nan = np.isnan(back) & np.isnan(codes.view(dtype))
    assert (both_nan | (back.view(codes.dtype) == codes)).all()


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (0, 3), (2, 0, 2)])
def test_small_shapes(path, shape, compress):
    for format in "dense", "csf":
        assert_round_trip(path, ss.asarray(np.full(shape, 2j), format=format), compress=compress)


def test_what_is_stored_once_stays_small(path):
    n = 2**40
    ss.save(path, ss.full((n, n), 2.5, dtype="float16"))
    splat = ss.load(path)
    assert (splat.shape, splat.dtype, splat.fill_value, splat.nbytes) == ((n, n), "e", 2.5, 2)
    assert_round_trip(path, ones := ss.from_coords([[0, 5, n - 1], [n - 1, 2, 0]], 1.0, (n, n)))
    assert ss.load(path).nbytes == ones.nbytes
    for repeated in ss.broadcast_to(ss.asarray(M, format="csr") + 1, (2, 3, 5)), ss.arange(4):
        assert_round_trip(path, repeated)


def test_compression_and_options(path):
    tensor = ss.asarray(np.eye(200))
    ss.save(path, tensor)
    size = path.stat().st_size
    assert_round_trip(path, tensor, compress=True)
    assert path.stat().st_size < size / 10
    assert ss.load(path, format="csc", shape=(200, 200)).nnz == 200
    with pytest.raises(FileError, match="not the requested"):
        ss.load(path, shape=(2, 2))
    with pytest.raises(ValueError, match=r"a\.mtx\.gz"):
        ss.save(path.with_name("a.mtx"), tensor, compress=True)


def test_a_users_level_is_restored_if_it_is_defined(path, monkeypatch):
    class Private(Compressed):
        pass

    assert_round_trip(path, ss.asarray(M, format=("dense", Private())))
    monkeypatch.delitem(ss.Level.named, "private")
    with pytest.warns(UserWarning, match="unknown level.*loaded as csr"):
        assert ss.load(path).tolist() == M.tolist()


def test_a_users_element_type_loads_as_plain_values(path):
    class Halves(ss.ElementType):
        bits, compute = 8, np.float32

        def decode(self, code):
            return ss.ir.cast(code, np.float32) / 2

        def encode(self, value):
            return ss.ir.cast(value * 2, np.int32)

    ss.save(path, tensor := ss.asarray(abs(M), format="csr", dtype=Halves()))
    with pytest.warns(UserWarning, match="Halves are loaded as float32"):
        assert_identical(ss.load(path).astype(Halves()), tensor)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_binsparse_library_in_both_directions(path, format):
    matrix = scipy.sparse.coo_array(M).asformat(format)
    matrix.sum_duplicates()
    binsparse.save_binsparse(from_scipy(matrix), path)
    assert_identical(ss.load(path), ss.asarray(matrix))
    for own in format, "ell", "dia":
        ss.save(path, ss.asarray(M, format=own))
        assert to_scipy(binsparse.load_binsparse(path)).toarray().tolist() == M.tolist()


def foreign(folder, notes=None, arrays=(), **changes):
    """A file as another program writes it, of [[1, 0], [2, 3]]."""
    given = {"pointers_to_1": [0, 1, 3], "indices_1": [0, 0, 1], "values": [1, 2, 3]} | dict(arrays)
    header = {"version": "0.1", "format": "CSR", "shape": [2, 2], "number_of_stored_values": 3}
    types = {name: str(np.asarray(array).dtype) for name, array in given.items()}
    header |= changes | {"data_types": types | changes.get("data_types", {})}
    descriptor = {"binsparse": header} | ({"sparsum": notes} if notes else {})
    np.savez(folder / "a.npz", binsparse=json.dumps(descriptor), **given)
    return folder / "a.npz"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [[1, 0], [2, 3]]),
        ({"format": "CSC"}, [[1, 2], [0, 3]]),
        ({"structure": "symmetric_lower"}, [[1, 2], [2, 3]]),
        ({"structure": "skew_symmetric_lower", "arrays": {"values": [0, 2, 0]}}, [[0, -2], [2, 0]]),
        (
            {"structure": "symmetric_lower", "data_types": {"values": "iso[bint8]"}}
            | {"arrays": {"values": np.uint8([1])}},
            [[True, True], [True, True]],
        ),
        (
            {"index_base": 1, "arrays": {"pointers_to_1": [1, 2, 4], "indices_1": [1, 1, 2]}},
            [[1, 0], [2, 3]],
        ),
        ({"fill": True, "arrays": {"fill_value": [9]}}, [[1, 9], [2, 3]]),
        ({"arrays": {"indices_1": [0, 1, 0]}}, [[1, 0], [3, 2]]),
        (
            {"format": "DMAT", "number_of_stored_values": 4, "arrays": {"values": [5]}}
            | {"data_types": {"values": "iso[int64]"}},
            [[5, 5], [5, 5]],
        ),
    ],
)
def test_what_the_standard_allows(tmp_path, changes, expected):
    assert ss.load(foreign(tmp_path, **changes)).tolist() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "7.0"}, "unsupported Binsparse version"),
        ({"notes": {"version": 2}}, "needs a later Sparsum"),
        ({"format": "ELL"}, "unrecognized format"),
        ({"structure": "toeplitz"}, "unknown structure"),
        ({"structure": "skew_symmetric_lower"}, "must be zero"),
        ({"shape": [2, 2.5]}, "sequence of integers"),
        ({"shape": [2**40, 2]}, "too short"),
        ({"number_of_stored_values": 10**15}, "has size 3"),
        ({"arrays": {"indices_1": [0, 0, 2]}}, "outside its dimension"),
        ({"arrays": {"pointers_to_1": [0, 3, 1]}}, "invalid buffers"),
        ({"arrays": {"values": [1, 2.5, 3]}, "data_types": {"values": "int64"}}, "declared"),
        ({"fill": True}, "fill_value"),
        ({"fill": 1, "arrays": {"fill_value": [9]}}, "true or false"),
        ({"fill": True, "arrays": {"fill_value": [0.5]}}, "not a value of int64"),
    ],
)
def test_refusals(tmp_path, changes, message):
    with pytest.raises(FileError, match=rf"a\.npz.*{message}"):
        ss.load(foreign(tmp_path, **changes))


def test_damaged_files(path):
    ss.save(path, M)
    for data in b"", b"text", path.read_bytes()[:-40]:
        path.write_bytes(data)
        with pytest.raises(FileError, match=path.name):
            ss.load(path)


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    path, objects = tmp_path / "a.npz", np.array([Marker()] * 3)
    for write in (
        lambda: path.write_bytes(pickle.dumps(Marker())),
        lambda: foreign(tmp_path, arrays={"values": objects}),
        lambda: np.savez(path, binsparse=objects),
        lambda: np.savez(path, format="coo", shape=[3, 3], data=objects, row=[0] * 3, col=[0] * 3),
    ):
        write()
        with pytest.raises(FileError):
            ss.load(path)
    assert not (tmp_path / "unpickled").exists()


def test_hdf5_does_not_read_other_files(tmp_path):
    ss.save(path := tmp_path / "a.h5", np.zeros(4, np.uint8))
    (tmp_path / "other").write_bytes(b"data")
    with h5py.File(path, "r+") as file:
        del file["values"]
        file.create_dataset("values", (4,), np.uint8, external=str(tmp_path / "other"))
    with pytest.raises(FileError, match="outside the file"):
        ss.load(path)


def test_files_of_version_1_still_open():
    """These files are never written again: they stand for the ones that users have."""
    blocks = ss.asarray(M, format=ss.Format("bsr(2,2)", crd_width=8), dtype="bfloat16")
    assert_identical(ss.load(STORED / "v1-blocks.h5"), blocks.with_fill(-np.inf))
    coded = ss.asarray(T, format=ss.Format("csf", order=(1, 2, 0)), dtype=ss.Codebook([1.0, 3.5]))
    assert_identical(ss.load(STORED / "v1-codebook.bsp.npz"), coded)
    splat = ss.load(STORED / "v1-splat.bsp.npz")
    assert (splat.shape, splat.fill_value, splat.nbytes) == ((2**40, 3), 2j, 16)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_npz_in_both_directions(tmp_path, format, compress):
    path, matrix = tmp_path / "a.npz", scipy.sparse.coo_matrix(M.astype("F")).asformat(format)
    scipy.sparse.save_npz(path, matrix, compress)
    assert_identical(ss.load(path), ss.asarray(matrix))
    ss.save(path, ss.asarray(matrix), compress=compress)
    back = scipy.sparse.load_npz(path)
    assert (back.format, back.dtype, back.toarray().tolist()) == (format, "F", M.tolist())


@pytest.mark.parametrize("array", [-M, -M[0], -T])
def test_scipy_npz_keeps_the_zeros_of_a_dense_tensor(tmp_path, array):
    ss.save(tmp_path / "a.npz", array)
    assert ss.load(tmp_path / "a.npz").buffers["values"].tobytes() == array.tobytes()


@pytest.mark.parametrize("name", ["a.npz", "a.mtx", "a.tns.gz"])
def test_a_fill_is_never_dropped(tmp_path, name):
    with pytest.raises(FileError, match=r"fill of 1\.0; binsparse \(\.bsp\.npz"):
        ss.save(tmp_path / name, ss.asarray(M, format="csr") + 1)
    assert not list(tmp_path.iterdir())


def test_info_shows_a_fill(path, capsys):
    ss.save(path, ss.asarray(M, format="csr") + 1)
    assert main(["info", str(path), "--spy", str(path.with_name("a.png"))]) == 0
    assert re.search(r"entries +4 .*\nfill +1\.0", capsys.readouterr().out)
