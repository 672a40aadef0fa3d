"""Element types, splats and values that are stored once."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from support import assert_same, forced_threads

import sparsum as ss

FLOATS = [ss.float16, ss.bfloat16, ss.float8_e5m2, ss.float8_e4m3fn, ss.float4_e2m1fn]
M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])


def vector(values, element):
    return ss.from_coords([np.arange(len(values))], values, (len(values),), dtype=element)


def every_value(element):
    return np.arange(2**element.bits).astype(f"u{element.dtype.itemsize}").view(element.dtype)


@pytest.mark.parametrize("element", FLOATS, ids=repr)
def test_every_code_decodes_as_in_numpy(element):
    with np.errstate(invalid="ignore"):
        expected = every_value(element).astype(np.float32)
        decoded = vector(expected, element).astype(np.float32).buffers["values"]
    np.testing.assert_array_equal(decoded, expected)
    np.testing.assert_array_equal(np.signbit(decoded), np.signbit(expected))


@pytest.mark.parametrize("element", FLOATS, ids=repr)
def test_ties_and_overflow_round_as_in_numpy(element):
    with np.errstate(invalid="ignore", over="ignore"):
        exact = np.unique(every_value(element).astype(np.float32))
        exact = exact[np.isfinite(exact)]
        ties = np.r_[exact[:-1] / 2 + exact[1:] / 2, exact[-1] + (exact[-1] - exact[-2]) / 2]
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        values = np.concatenate([ties, *near, np.float32([np.inf, -np.inf, 3e38, 1e-45])])
        expected = values.astype(element.dtype).astype(np.float32)
    np.testing.assert_array_equal(vector(values, element).astype(np.float32).to_numpy(), expected)


def test_sums_are_kept_in_the_wide_type():
    """In bfloat16, 256 + 1 is 256."""
    ones = ss.asarray(np.ones((1, 1024)), format="csr", dtype=ml_dtypes.bfloat16)
    assert_same(ones @ np.ones(1024, ml_dtypes.bfloat16), np.array([1024], ml_dtypes.bfloat16))
    assert_same(ones.astype("int4") @ np.ones(1024, np.int32), np.int32([1024]))


class Bits(ss.ElementType):
    compute = np.int64

    def __init__(self, bits):
        self.bits = bits

    def decode(self, code):
        return code

    def encode(self, value):
        return value


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 7, 12, 16, 31, 32, 64])
def test_threads_pack_any_width(bits):
    values = np.random.default_rng(bits).integers(2 ** min(bits, 52), size=1003)
    with forced_threads(7):
        tensor = vector(values, Bits(bits))
        assert tensor @ np.ones(1003, np.int64) == values.sum()
    assert 0 <= tensor.buffers["values"].nbytes - 1003 * bits / 8 < 8
    np.testing.assert_array_equal(tensor.to_numpy(), values)
    rebuilt = ss.from_buffers(tensor.format, tensor.shape, tensor.buffers)
    assert rebuilt.element_type == Bits(bits)
    np.testing.assert_array_equal(rebuilt.to_numpy(), values)


@pytest.mark.parametrize("format", ["csr", "dense", "bsr(2,2)"])
@pytest.mark.parametrize(
    "element", [ss.int4, ss.float4_e2m1fn, ss.Codebook([0.0, 4, 3, 2, 1])], ids=repr
)
def test_packed_tensors_survive_everything(format, element):
    tensor = ss.asarray(M, format=format, dtype=element)
    for same in (
        tensor.asformat("coo"),
        tensor.T.T,
        pickle.loads(pickle.dumps(tensor)),
        tensor.copy(),
    ):
        assert same.element_type == element
        assert_same(same, M.astype(element.dtype))
    assert_same(tensor.T, M.T.astype(element.dtype))
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), M)


def test_a_codebook_of_integers_picks_the_nearest():
    assert ss.asarray([1.9, 300, -5], dtype=ss.Codebook(np.uint8([0, 2, 200]))).tolist() == [
        2,
        200,
        0,
    ]


def test_decode_may_divide_by_its_code():
    class Reciprocal(Bits):
        def decode(self, code):
            return 120 // ss.ir.cast(code, np.int32)

        def encode(self, value):
            return 120 // value

    tensor = ss.asarray(np.tri(50) * 3, format="csr", dtype=Reciprocal(32))
    assert_same(tensor @ np.ones(50), 3.0 * np.arange(1, 51))


def test_a_codebook_without_zero():
    element = ss.Codebook(np.float32([5, 7]))
    tensor = ss.asarray(np.diag([5.9, 6.0, 6.1]), format="csr", dtype=element)
    assert_same(tensor, np.diag(np.float32([5, 5, 7])))
    assert_same(tensor + ss.asarray(M, format="csr"), np.diag([5, 5, 7]) + M)
    for padded in ("bsr(2,2)", "dense"):
        with pytest.raises(ValueError, match="zeros"):
            tensor.asformat(padded)


def test_splats_store_nothing_for_each_element():
    n = 2**40
    a, twos = ss.from_coords([[5, 7], [n - 1, 3]], [2.0, 3.0], (n, n)), ss.full((n, n), 2.0)
    assert twos.nbytes == (twos * twos - 1).nbytes == 8 and ss.arange(n).nbytes == 16
    assert (a * twos).sum() == 10 and (twos * twos - 1).sum() == 3.0 * n * n
    assert ss.einsum("ij,j->", a, ss.arange(n)) == 2 * (n - 1) + 9
    assert twos.sum(0).nbytes == 8
    stack = ss.broadcast_to(a, (n, n, n))
    assert (stack.nnz, stack.nbytes, stack.sum()) == (2 * n, a.nbytes, 5.0 * n)
    for too_large in (
        twos.to_numpy,
        lambda: stack.asformat("csf"),
        lambda: stack + a,
        lambda: stack * 2,
    ):
        with pytest.raises(MemoryError):
            too_large()


@pytest.mark.parametrize("arguments", [(5,), (2, 11, 3), (5, -4, -2), (3, 1), (0.1, 1.05, 0.1)])
@pytest.mark.parametrize("dtype", [None, np.float32, np.int8])
def test_arange(arguments, dtype):
    expected = np.arange(*arguments, dtype=dtype)
    steps = ss.arange(*arguments, dtype=dtype)
    assert_same(steps, expected)
    assert_same(ss.asarray(np.eye(len(expected), dtype=bool), format="csr") @ steps, expected)


def test_broadcast_tensors_transpose_and_convert():
    stack = ss.broadcast_to(ss.asarray(M[:, :1], format="csr"), (2, 3, 4)).transpose(2, 0, 1)
    assert_same(stack, np.broadcast_to(M[:, :1], (2, 3, 4)).transpose(2, 0, 1))
    assert_same(
        ss.broadcast_to(M, (2, 3, 3)).T.astype(int), np.broadcast_to(M, (2, 3, 3)).T.astype(int)
    )
    with pytest.raises(ValueError, match="cannot be broadcast"):
        ss.broadcast_to(M, (3, 4))


def test_equal_values_are_stored_once():
    source = scipy.sparse.csr_array(1.0 * (M != 0))
    mask = ss.asarray(source)
    for tensor in (
        mask,
        mask.asformat("csc"),
        2 * mask,
        mask.astype("i8"),
        mask.copy(),
        ss.asarray(source.tocoo(), format="csr"),
    ):
        assert tensor.nbytes == 4 * 4 + 4 * 4 + 8
        assert len(tensor.buffers["values"]) == 4
    assert_same(mask + ss.asarray(M.T, format="csr"), (M != 0) + M.T)
    assert mask.to_scipy().data.flags.writeable
    assert vector(np.array([0.0, -0.0, 0.0, 0.0]), None).buffers["values"].strides == (8,)


def test_joining_does_not_round_to_one_part_s_codes():
    coded = ss.asarray([[1.0, 0]], format="csr", dtype=ss.Codebook([1.0, 2.0]))
    plain = ss.asarray([[0, 7.5]], format="csr")
    assert ss.concat([coded, plain]).tolist() == [[1, 0], [0, 7.5]]
