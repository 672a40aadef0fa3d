"""Constants, and the types and levels that users add to MLIR text."""

import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import sparsum as ss
from sparsum.errors import MlirError
from sparsum.mlir import plugins, syntax, types

TEXTS = Path(__file__).parent / "mlir_text"


@pytest.fixture(autouse=True, scope="module")
def plugin():
    plugins.load(TEXTS / "plugin.py")


def read(constant):
    """The attribute, and its text as printed."""
    module = syntax.parse(f"%c = arith.constant {constant}")
    printed = syntax.show(module).split("arith.constant ")[1].removesuffix("\n}\n")
    return module.ops.first.properties["value"], printed


@pytest.mark.parametrize(
    "constant, expected",
    [
        ("dense<[[1, -2], [255, 4]]> : tensor<2x2xi8>", np.int8([[1, -2], [-1, 4]])),
        ("dense<[0x10, 2]> : vector<2xindex>", np.int64([16, 2])),
        ("dense<[-8, 7, 15]> : tensor<3xi4>", np.array([-8, 7, -1], ml_dtypes.int4)),
        ("dense<[1., 0xFF80]> : tensor<2xbf16>", np.array([1, -np.inf], ml_dtypes.bfloat16)),
        ("dense<[0.1, 1.0e9]> : tensor<2xf16>", np.float16([0.1, np.inf])),
        ("dense<(1.0, -2.0)> : tensor<3xcomplex<f32>>", np.complex64([1 - 2j] * 3)),
        ('dense<"0x0000803F"> : tensor<2x1xf32>', np.float32([[1], [1]])),
        ('dense<"0x05"> : tensor<3xi1>', np.array([True, False, True])),
        ('dense<"0xFF"> : tensor<20xi1>', np.ones(20, bool)),
        ("dense<> : tensor<2x0xf64>", np.zeros((2, 0))),
        ("dense<3> : tensor<ui16>", np.array(3, np.uint16)),
        ("dense<tensor<2xf32> : [1.0 : f32, 2.0 : f32]>", np.float32([1, 2])),
        ("dense<tensor<1xcomplex<f64>> : [[1.0, 2.0]]>", np.array([1 + 2j])),
        ("sparse<[[1, 0], [0, 1]], [5, 6]> : tensor<2x2xi32>", np.int32([[0, 6], [5, 0]])),
        ("sparse<[0, 2], 1.5> : tensor<3xf64>", np.array([1.5, 0, 1.5])),
        ("sparse<> : tensor<2xf32>", np.zeros(2, np.float32)),
        ("dense<tensor<2x!test.dense_element> : [1 : i32, -2 : i32]>", np.int32([1, -2])),
        ("dense<tensor<3x!ss.steps<4>> : 0.3 : f32>", np.float32([0.25] * 3)),
    ],
)
def test_constants(constant, expected):
    attr, printed = read(constant)
    np.testing.assert_array_equal(types.array_of(attr), expected, strict=True)
    assert read(printed) == (attr, printed)


def test_only_users_types_print_type_first():
    assert read("dense<tensor<2xi8> : [1 : i8, 2 : i8]>")[1] == "dense<[1, 2]> : tensor<2xi8>"
    text = "dense<tensor<2x1x!test.dense_element> : [[1 : i32], [2 : i32]]>"
    assert read(text)[1] == text


def test_a_users_type_is_packed():
    attr, _ = read("dense<tensor<3x!ss.steps<2>> : [0.5 : f32, 1.1 : f32, 99.0 : f32]>")
    assert attr.data.data == bytes([0x21, 0x0F])
    assert attr.get_values() == (0.5, 1.0, 7.5)


def test_a_splat_takes_no_room():
    attr, printed = read("dense<2> : tensor<1000000x1000000xi16>")
    assert (attr.data.data, printed[:8]) == (b"\x02\x00", "dense<2>")
    assert types.array_of(attr)[999_999, 5] == next(attr.iter_values()) == 2


@pytest.mark.parametrize("type, dtype", [("f64", np.float64), ("i1", bool), ("i16", np.int16)])
def test_large_constants_are_hex(type, dtype):
    numbers = np.random.default_rng(0).integers(-1, 2, (1000, 1000)).astype(dtype)
    _, printed = read(f"dense<{(numbers * 1).tolist()}> : tensor<1000x1000x{type}>")
    assert printed.startswith('dense<"0x')
    start = time.process_time()
    attr, again = read(printed)
    assert time.process_time() - start < 1
    assert again == printed
    assert np.array_equal(types.array_of(attr), numbers)


@pytest.mark.parametrize(
    "constant, words",
    [
        ("dense<[1, 2]> : tensor<3xi32>", "of shape"),
        ("dense<[[1], 2]> : tensor<2x1xi32>", "one shape"),
        ("dense<[1.5]> : tensor<1xi32>", "are integers"),
        ("dense<[-1]> : tensor<1xui8>", "does not fit"),
        ("dense<true> : tensor<1xi8>", "true and false"),
        ("dense<1.0> : tensor<1xcomplex<f32>>", "real, imag"),
        ("dense<0x1FFFF> : tensor<1xf16>", "not the bits"),
        ("dense<1> : tensor<?xi32>", "static"),
        ("dense<> : tensor<1xi32>", "takes 4 bytes"),
        ('dense<"0x010"> : tensor<1xi16>', "pairs of hexadecimal"),
        ('dense<"0x010203"> : tensor<2xi16>', "not 3"),
        ("sparse<[[0, 2]], [1]> : tensor<2x2xi32>", "lies outside"),
        ("sparse<[[0]], [1]> : tensor<2x2xi32>", "2 coordinates"),
        ("sparse<[0, 1], [1, 2, 3]> : tensor<2xi32>", "of shape"),
        ("dense<1> : tensor<1x!test.dense_element>", "is written dense<tensor"),
        ("dense<tensor<1x!test.dense_element> : [1 : i64]>", "of type i32"),
        ("dense<tensor<1x!ss.steps> : [1.0 : f32]>", "does not take"),
        ("dense<tensor<1x!no.such> : [1 : i32]>", "not registered"),
    ],
)
def test_bad_constants(constant, words):
    with pytest.raises(MlirError, match=words):
        read(constant)


def test_a_plugins_level_and_type_run():
    module = ss.mlir.compile("""
      #Runs = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : run) }>
      !Stored = tensor<2x3x!ss.steps<2>, #Runs>
      func.func @f(%d: tensor<2x3xf32>) -> (index, tensor<2x3xf32>) {
        %s = sparse_tensor.convert %d : tensor<2x3xf32> to !Stored
        %n = sparse_tensor.number_of_entries %s : !Stored
        %r = sparse_tensor.convert %s : !Stored to tensor<2x3xf32>
        return %n, %r : index, tensor<2x3xf32>
      }""")
    count, rounded = module["f"](np.float32([[0, 1.4, 0], [2.2, 0, 0]]))
    assert (count, np.asarray(rounded).tolist()) == (3, [[0, 1.5, 0], [2, 0, 0]])


# Levels that the text defines

BAND = (TEXTS / "band.mlir").read_text().split("func.func @main")[0]
# Two slots a row, in which -1 is a hole. There is no way to look a coordinate up.
PAIRS = """
#Band = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : custom(slots = @s, entry = @e)) }>
func.func @s(%none: memref<?xindex>, %columns: memref<?xi32>, %n: index, %row: index)
    -> (index, index) {
  %start = affine.apply affine_map<(i) -> (2 * i)>(%row)
  %stop = affine.apply affine_map<(i) -> (2 * i + 2)>(%row)
  return %start, %stop : index, index
}
func.func @e(%none: memref<?xindex>, %columns: memref<?xi32>, %n: index, %row: index, %slot: index)
    -> (index, i1) {
  %column = memref.load %columns[%slot] : memref<?xi32>
  %j = arith.index_cast %column : i32 to index
  %zero = arith.constant 0 : index
  %present = arith.cmpi sge, %j, %zero : index
  %safe = scf.if %present -> index { scf.yield %j : index } else { scf.yield %zero : index }
  return %safe, %present : index, i1
}
"""
USES = """
!Band = tensor<4x4xf64, #Band>
!Dense = tensor<4x4xf64>
!CSR = tensor<4x4xf64, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>
func.func @f(%p: tensor<?xindex>, %c: tensor<?xi32>, %v: tensor<?xf64>, %B: !CSR, %D: !Dense)
    -> (!Dense, !Dense, !CSR) {
  %A = sparse_tensor.assemble (%p, %c), %v
    : (tensor<?xindex>, tensor<?xi32>), tensor<?xf64> to !Band
  %zero = arith.constant dense<0.0> : !Dense
  %empty = tensor.empty() : !CSR
  %dense = sparse_tensor.convert %A : !Band to !Dense
  %product = linalg.matmul ins(%A, %D : !Band, !Dense) outs(%zero : !Dense) -> !Dense
  %both = linalg.mul ins(%B, %A : !CSR, !Band) outs(%empty : !CSR) -> !CSR
  return %dense, %product, %both : !Dense, !Dense, !CSR
}
"""
MATRIX = np.array([[4.0, 1, 0, 0], [1, 0, 2, 0], [0, 0, 0, 0], [0, 0, 3, 5]])
OTHER = np.arange(16.0).reshape(4, 4) % 3


def use(level, starts, firsts, values):
    arrays = np.int64(starts), np.int32(firsts), np.float64(values)
    return ss.mlir.compile(level + USES)["f"](*arrays, ss.asarray(OTHER, format="csr"), OTHER)


@pytest.mark.parametrize(
    "level, buffers",
    [
        (BAND, ([0, 2, 5, 5, 7], [0, 0, 0, 2], [4, 1, 1, 0, 2, 3, 5])),
        (PAIRS, ([], [0, 1, 0, 2, -1, -1, 2, 3], [4, 1, 1, 2, 9, 9, 3, 5])),
    ],
    ids=["band", "pairs"],
)
def test_functions_define_a_level(level, buffers):
    results = [ss.asarray(result).to_numpy() for result in use(level, *buffers)]
    np.testing.assert_array_equal(results, [MATRIX, MATRIX @ OTHER, MATRIX * OTHER])


@pytest.mark.parametrize(
    "level, starts, firsts, words",
    [
        (BAND, [0, 2, 5], [0, 0, 0, 2], "too short"),
        (BAND, [0, 5, 2, 5, 7], [0, 0, 0, 2], "@slots must give rising ranges"),
        (BAND, [0, 2, 5, 5, 7], [0, 0, 0, 3], "outside its dimension"),
        (BAND, [0, 2, 5, 5, 9], [0, 0, 0, 0], "fewer values"),
        (BAND.replace("subi %coord", "addi %coord"), [0, 2, 5, 5, 7], [0, 0, 0, 2], "@locate"),
        (PAIRS, [], [1, 0, -1, -1, -1, -1, -1, -1], "@e must give rising coordinates"),
    ],
    ids=range(6),
)
def test_a_levels_functions_are_held_to_their_promises(level, starts, firsts, words):
    with pytest.raises(MlirError, match=words):
        use(level, starts, firsts, np.ones(8))


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("entry = @entry", "entry = @absent", "@absent must be a function with a body"),
        ("entry = @entry, ", "", "names functions for slots and entry"),
        ("entry = @entry", "entry = @shift", "and then size, parent, slot"),
        ("i : dense", "i : compressed", "only with dense"),
        ("return %slot", "vector.print %slot : index\nreturn %slot", "no vector.print"),
    ],
)
def test_bad_level_functions(old, new, words):
    with pytest.raises(MlirError, match=words):
        syntax.parse(BAND.replace(old, new))
