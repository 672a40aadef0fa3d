import os

import numpy as np
import pytest
from mlir_kernels import (
    KERNELS,
    MULTIPLY_ADD,
    RECURRENCES,
    function,
    generic,
    instance,
    point_by_point,
    sparse_array,
    type_of,
)
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support import forced_threads

import sparsum as ss
from sparsum.eager import dispatch
from sparsum.errors import MlirError


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def call(text, *args):
    return ss.mlir.compile(text).f(*args)


def dense(result):
    return result.to_numpy() if isinstance(result, ss.Tensor) else np.asarray(result)


def launched(text, *args):
    """The result, and the definitions that were run for it."""
    f = ss.mlir.compile(text).f
    with dispatch.recording() as launches:
        result = f(*args)
    own = [launch for launch in launches if launch.program.purpose.startswith("linalg")]
    return result, [str(launch.program.problem.definition) for launch in own]


def entries(tensor):
    """The stored entries of a vector."""
    return dict(
        zip(
            np.flatnonzero(dense(tensor.pattern())).tolist(),
            tensor.buffers["values"].tolist(),
            strict=True,
        )
    )


@pytest.mark.parametrize("name", KERNELS | RECURRENCES)
def test_a_body_runs_once_for_each_point(name, rng):
    text, arrays, expected = instance((KERNELS | RECURRENCES)[name], rng, dynamic=len(name) % 2)
    assert_array_equal(dense(call(text, *arrays)), expected)


def test_results_that_depend_on_each_other(rng):
    a = sparse_array(rng, 6, 5, dtype=np.float64)
    best, where = np.full(6, -np.inf), np.zeros(6, np.int64)
    body = """%j = linalg.index 1 : index
        %n = arith.index_cast %j : index to i64
        %more = arith.cmpf ogt, %a, %x : f64
        %v = arith.select %more, %a, %x : f64
        %w = arith.select %more, %n, %y : i64
        linalg.yield %v, %w : f64, i64"""
    types = [type_of(a, "CSC"), type_of(best), type_of(where)]
    best, where = call(generic("ij", "i,j;i;i", types, body, outputs=2), a, best, where)
    assert_array_equal(dense(best), a.max(1))
    assert_array_equal(dense(where), a.argmax(1))


A, B = np.array([2.0, 0, -3, 0, 5, 0]), np.array([4.0, 1, 0, 0, -5, 0])
_ONE = "%one = arith.constant 1.0 : f64\n"
_A_PLUS_ONE = _ONE + "%t = arith.addf %a, %one : f64\n"
_AS_FLOAT = "\n %v = arith.uitofp %c : i1 to f64"
_PLUS = "{ ^bb0(%p: f64, %q: f64): %s = arith.addf %p, %q : f64\n sparse_tensor.yield %s : f64 }"
_MINUS = "{ ^bb0(%p: f64): %s = arith.negf %p : f64\n sparse_tensor.yield %s : f64 }"
_BINARY = "%v = sparse_tensor.binary %a, %b : f64, f64 to f64 overlap = {} left = {} right = {}"
_UNARY = _ONE + "%v = sparse_tensor.unary %a : f64 to f64 present = {} absent = {}"
_YIELD_ONE = "{ sparse_tensor.yield %one : f64 }"

PATTERNS = {
    "%v = arith.addf %a, %b : f64": {0: 6, 1: 1, 2: -3, 4: 0},
    "%v = arith.mulf %a, %b : f64": {0: 8, 4: -25},
    "%v = arith.constant 0.0 : f64": {},
    _ONE + "%v = arith.addf %a, %one : f64": dict(enumerate(A + 1)),
    _A_PLUS_ONE + "%v = arith.subf %t, %one : f64": {0: 2, 2: -3, 4: 5},
    _A_PLUS_ONE + "%v = arith.divf %b, %t : f64": {0: 4 / 3, 1: 1, 4: -5 / 6},
    "%c = arith.cmpf olt, %a, %b : f64" + _AS_FLOAT: {0: 1, 1: 1, 2: 1, 4: 0},
    "%c = arith.cmpf oeq, %a, %b : f64" + _AS_FLOAT: dict(enumerate(A == B)),
    _BINARY.format(_PLUS, "identity", _MINUS): {0: 6, 1: -1, 2: -3, 4: 0},
    _BINARY.format(_PLUS, "{}", "{}"): {0: 6, 4: 0},
    _BINARY.format(_PLUS, "{}", "identity"): {0: 6, 1: 1, 4: 0},
    _BINARY.format("{}", "identity", "{}"): {2: -3},
    _BINARY.format("{}", "identity", _MINUS): {1: -1, 2: -3},
    _BINARY.format("{}", "{}", "{}"): {},
    _UNARY.format(_MINUS, "{}"): {0: -2, 2: 3, 4: -5},
    _UNARY.format("{}", _YIELD_ONE): {1: 1, 3: 1, 5: 1},
    _UNARY.format(_MINUS, _YIELD_ONE): {0: -2, 1: 1, 2: 3, 3: 1, 4: -5, 5: 1},
    _ONE + """%v = sparse_tensor.select %a : f64 { ^bb0(%p: f64):
        %k = arith.cmpf ogt, %p, %one : f64\n sparse_tensor.yield %k : i1 }""": {0: 2, 4: 5},
}  # fmt: skip


@pytest.mark.parametrize("number", range(len(PATTERNS)))
def test_patterns_follow_from_patterns(number):
    body, expected = list(PATTERNS.items())[number]
    types = [type_of(A, "SV")] * 3
    result = call(generic("i", "i;i;i", types, body + "\n linalg.yield %v : f64"), A, B, A * 0)
    assert entries(result) == expected


def test_an_absent_zero_absorbs_and_has_no_sign():
    body = """%p = arith.mulf %a, %b : f64
        %n = arith.negf %p : f64
        %v = math.tanh %n : f64
        linalg.yield %v : f64"""
    weights = np.array([1, np.inf, 1, np.nan, 1, -1])
    text = generic("i", "i;i;i", [type_of(A, "SV"), type_of(A), type_of(A)], body)
    result = dense(call(text, A, weights, A + 9))
    assert_allclose(result, np.tanh(-A))
    assert not np.signbit(result[A == 0]).any()


@pytest.mark.parametrize("encoding", ["-", "SV"])
@pytest.mark.parametrize(
    ("region", "fold"),
    [
        ("%s = arith.muli %p, %q : i32", lambda old, new: old * new),
        ("%c = arith.cmpi slt, %p, %q : i32\n %s = arith.select %c, %q, %p : i32", max),
        (
            "%d = arith.addi %p, %p : i32\n %s = arith.subi %d, %q : i32",
            lambda old, new: 2 * old - new,
        ),
    ],
)
def test_reduce_folds_present_values_from_its_own_seed(region, fold, encoding, rng):
    a, out = sparse_array(rng, 8, 3), np.full(8, 7, np.int32)
    a[2] = 0
    body = f"""%seed = arith.constant -2 : i32
        %v = sparse_tensor.reduce %x, %a, %seed : i32 {{ ^bb0(%p: i32, %q: i32):
          {region}
          sparse_tensor.yield %s : i32 }}
        linalg.yield %v : i32"""
    result = call(generic("ij", "i,j;i", [type_of(a, "CSC"), type_of(out, encoding)], body), a, out)
    (expected,) = point_by_point(
        "ij", "i,j;i", [a, out * 0 - 2], lambda a, x: fold(x, a) if a else x
    )
    if encoding == "SV":
        assert entries(result) == {i: expected[i] for i in range(8) if a[i].any()}
    else:
        assert_array_equal(dense(result), expected)


def test_a_sum_of_products_into_zeros_is_one_plain_kernel(rng):
    a, b = sparse_array(rng, 5, 6), sparse_array(rng, 6, 4)
    types = [type_of(a, "CSR"), type_of(b), type_of(a @ b)]
    text = generic("ijk", "i,k;k,j;i,j", types, MULTIPLY_ADD)
    result, definitions = launched(text, a, b, a @ b * 0)
    assert definitions == ["out(i,j) = sum(k: A(i,k) * B(k,j))"]
    assert_array_equal(dense(result), a @ b)


def test_a_reduction_skips_absent_entries_of_a_huge_vector():
    vector, start = (
        ss.from_coords([[5, 2**39]], np.array([-3, -4], np.int32), (2**40,)),
        np.int32(-9),
    )
    body = "%v = arith.maxsi %x, %a : i32\n linalg.yield %v : i32"
    text = generic("i", "i;", ["tensor<?xi32, #SV>", "tensor<i32>"], body)
    assert dense(call(text, vector, np.asarray(start))) == 0


@pytest.mark.parametrize(
    ("dtype", "add"), [(np.bool_, "addi"), (np.float16, "addf"), (np.int8, "addi")]
)
def test_narrow_sums_wrap_or_round_at_every_step(dtype, add):
    a = np.array([[100, 100, 0, 0], [1, 0, 1, 1]] if add == "addi" else [[2048, 1, 1, 0]]).astype(
        dtype
    )
    out, scalar = np.zeros(len(a), dtype), type_of(a).split("x")[-1][:-1]
    body = f"%v = arith.{add} %x, %a : {scalar}\n linalg.yield %v : {scalar}"
    result = call(generic("ij", "i,j;i", [type_of(a, "CSR"), type_of(out)], body), a, out)
    step = np.bitwise_xor if dtype is np.bool_ else np.add
    assert_array_equal(dense(result), point_by_point("ij", "i,j;i", [a, out], step)[0])


def test_a_body_may_branch_loop_call_and_look_up():
    table, a = np.arange(10.0) * 10, np.array([3, 0, 99, 1, -1])
    body = """%at = arith.index_cast %a : i64 to index
        %found = tensor.extract %table[%at] : tensor<10xf64>
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index
        %many = scf.for %n = %c0 to %c3 step %c1 iter_args(%s = %found) -> f64 {
          %d = func.call @twice(%s) : (f64) -> f64
          scf.yield %d : f64
        }
        %small = arith.cmpi slt, %at, %c3 : index
        %v = scf.if %small -> f64 { scf.yield %many : f64 } else { scf.yield %found : f64 }
        linalg.yield %v : f64"""
    text = generic("i", "i;i", [type_of(a, "SV"), "tensor<5xf64>"], body)
    text = text.replace("@f(", "@f(%table: tensor<10xf64>, ")
    text += "func.func @twice(%x: f64) -> f64 { %y = arith.addf %x, %x : f64\n return %y : f64 }"
    assert_array_equal(dense(call(text, table, a, np.zeros(5))), [30, 0, 0, 80, 0])


def test_shared_values_are_traced_once():
    steps = (f"%s{n + 1} = arith.addi %s{n}, %s{n} : i64" for n in range(60))
    body = "\n".join(["%s0 = arith.muli %a, %b : i64", *steps, "linalg.yield %s60 : i64"])
    a, b = A.astype(np.int64), B.astype(np.int64)
    result = call(generic("i", "i;i;i", [type_of(a, "SV")] * 3, body), a, b, a * 0)
    assert_array_equal(dense(result), a * b << 60)


def named(name, arrays, encodings, attributes=""):
    *inputs, out = types = [type_of(a, e) for a, e in zip(arrays, encodings.split(), strict=True)]
    names = ", ".join(f"%t{n}" for n in range(len(inputs)))
    operands = f"ins({names} : {', '.join(inputs)}) outs(%t{len(inputs)} : {out})"
    return dense(
        call(
            function(types, [out], f"%r0 = linalg.{name} {attributes} {operands} -> {out}"), *arrays
        )
    )


def test_convolutions_and_pooling_with_strides_and_dilations(rng):
    image, weights = sparse_array(rng, 2, 9, 8, 3), sparse_array(rng, 2, 3, 3, 4)
    windows = sliding_window_view(image, (3, 3), (1, 2))[:, ::3, ::2, :, ::2]
    expected = np.einsum("nhwcij,ijcf->nhwf", windows, weights)
    steps = "{strides = dense<[3, 2]> : tensor<2xi64>, dilations = dense<[2, 1]> : tensor<2xi64>}"
    result = named("conv_2d_nhwc_hwcf", [image, weights, expected * 0], "C4 - C4", steps)
    assert_array_equal(result, expected)
    first = [
        image.transpose(0, 3, 1, 2),
        weights.transpose(3, 2, 0, 1),
        expected.transpose(0, 3, 1, 2),
    ]
    assert_array_equal(named("conv_2d_nchw_fchw", first, "- - -", steps), 2 * first[2])
    pooled = windows.max((4, 5))
    result = named("pooling_nhwc_max", [image, weights[..., 0, 0], pooled - 99], "C4 - -", steps)
    assert_array_equal(result, pooled)


def test_a_large_dense_product_goes_to_blas(rng):
    a, b, out = rng.random((40, 50)), rng.random((60, 50)), np.zeros((60, 40))
    body = MULTIPLY_ADD.replace("i %", "f %").replace("i32", "f64")
    text = generic("ijk", "i,k;j,k;j,i", [type_of(a), type_of(b), type_of(out)], body)
    result, definitions = launched(text, a, b, out)
    assert not definitions
    assert_allclose(dense(result), b @ a.T)


def test_digits_of_loops_keep_an_operand_sparse():
    n, x = 10**6, np.ones(2 * 10**6, np.int32)
    A = ss.from_coords([[5], [7]], np.int32([3]), (n, n))
    types = [type_of(np.zeros((1, 1), np.int32), "CSR", True), type_of(x), type_of(x)]
    text = generic("ij", "i floordiv 2,j floordiv 2;j;i", types, MULTIPLY_ADD)
    y = call(text, A, x, 0 * x)
    assert y.nonzero()[0].tolist() == [10, 11] and y[10] == y[11] == 6


def test_a_sparse_result_of_dense_operands_has_no_zeros():
    a, none = np.int32([[0, 2, 3], [4, 0, 3]]), np.zeros((2, 3), np.int32)
    plain, sparse = type_of(a), type_of(a, "CSR")
    body = "%v = arith.subi %a, %b : i32\n linalg.yield %v : i32"
    text = generic("ij", "i,j;i,j;i,j", [plain, plain, sparse], body)
    assert call(text, a, none + 3, none).buffers["values"].tolist() == [-3, -1, 1, -3]
    fused = text.replace("return %r0", f"%s = arith.addi %r0, %r0 : {sparse}\n return %s")
    result, kernels = launched(fused, a, none + 3, none)
    assert result.buffers["values"].tolist() == [-6, -2, 2, -6] and len(kernels) == 1


def test_a_broadcast_takes_no_room_for_each_element():
    huge = "tensor<1000000000000x6xf64>"
    body = f"""%e = tensor.empty() : {huge}
        %b = linalg.broadcast ins(%t0 : tensor<6xf64>) outs(%e : {huge}) dimensions = [0]
        %n = arith.negf %b : {huge}
        %c = arith.constant 4 : index
        %r0 = tensor.extract %n[%c, %c] : {huge}"""
    assert call(function(["tensor<6xf64>"], ["f64"], body), A) == -A[4]


def test_operations_on_memrefs_write_in_place():
    a, out = np.arange(6.0).reshape(2, 3), np.ones((2, 2))
    body = """%b = memref.alloc() : memref<3x2xf64>
        linalg.transpose ins(%t0 : memref<2x3xf64>) outs(%b : memref<3x2xf64>) permutation = [1, 0]
        linalg.matmul ins(%t0, %b : memref<2x3xf64>, memref<3x2xf64>) outs(%t1 : memref<2x2xf64>)"""
    call(function(["memref<2x3xf64>", "memref<2x2xf64>"], [], body), a, out)
    assert_array_equal(out, a @ a.T + 1)


def test_loops_with_no_points_leave_the_result_alone():
    a, b, out = np.zeros((2, 0), np.int32), np.zeros((0, 3), np.int32), np.full((2, 3), 4, np.int32)
    assert_array_equal(named("matmul", [a, b, out], "CSR - -"), out)


@pytest.mark.parametrize(
    ("maps", "sizes", "message"),
    [("i;k;i", (5, 2, 4), "has size 4, but d0 goes to 5"), ("i+k;k;i", (5, 3, 4), "reaches 5")],
)
def test_loops_that_would_leave_an_operand_are_refused(maps, sizes, message):
    text = generic("ik", maps, ["tensor<?xi32>"] * 3, MULTIPLY_ADD)
    with pytest.raises(MlirError, match=rf":\d+:\d+: error: .*{message}"):
        call(text, *(np.ones(size, np.int32) for size in sizes))


def test_an_unsupported_operation_in_a_body_is_named():
    text = generic("i", "i;i", [type_of(A)] * 2, "vector.print %a : f64\n linalg.yield %a : f64")
    with pytest.raises(MlirError, match=r"vector\.print is not supported"):
        call(text, A, A)


def test_a_chain_of_elementwise_operations_is_one_kernel(rng):
    a, b = rng.random((3, 4)), rng.random((4, 3))
    wide, tall = "tensor<?x?xf64>", "tensor<4x3xf64>"
    body = f"""%s = math.sqrt %t0 : {wide}
        %q = arith.mulf %s, %s : {wide}
        %u = linalg.transpose ins(%q : {wide}) outs(%t1 : {tall}) permutation = [1, 0]
        %n = linalg.map ins(%u : {tall}) outs(%t1 : {tall}) (%e: f64, %o: f64) {{
          %i = linalg.index 0 : index
          %k = arith.index_cast %i : index to i64
          %f = arith.sitofp %k : i64 to f64
          %v = arith.addf %e, %f : f64
          linalg.yield %v : f64
        }}
        %w = linalg.sub ins(%n, %t1 : {tall}, {tall}) outs(%t1 : {tall}) -> {tall}
        %r0 = linalg.transpose ins(%w : {tall}) outs(%t0 : {wide}) permutation = [1, 0]"""
    result, definitions = launched(function([wide, tall], [wide], body), a, b)
    assert len(definitions) == 1
    assert_allclose(dense(result), a + np.arange(4) - b.T)


def test_fusion_keeps_the_pattern_that_a_stored_result_would_have():
    type = type_of(A, "SV")
    body = f"%e = math.exp %t0 : {type}\n %r0 = math.log %e : {type}"
    result, definitions = launched(function([type], [type], body), A)
    assert (len(definitions), result.nnz) == (1, len(A))
    assert_allclose(dense(result), A)


def test_a_result_with_two_readers_is_stored():
    type = type_of(A)
    body = f"%r0 = math.exp %t0 : {type}\n %r1 = arith.negf %r0 : {type}"
    (first, second), definitions = launched(function([type], [type] * 2, body), A)
    assert len(definitions) == 2
    assert_allclose([dense(first), dense(second)], [np.exp(A), -np.exp(A)])


_STEPS = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
}
_FORMATS = [["-"], ["-", "SV", "SV"], ["-", "CSR", "CSC", "DCSR", "CD", "COO"], ["-", "CSF"]]


def random_kernel(rng):
    """As an item of `KERNELS`."""
    extents = {loop: int(rng.choice([1, 3, 4, 18])) for loop in "ijk"[: rng.integers(1, 4)]}
    loops = "".join(extents)
    maps = [
        list(rng.permutation([*loops])),
        *(list(rng.choice([*loops], rng.integers(3))) for _ in "bc"),
    ]
    maps.append(list(rng.permutation([*loops])[: rng.integers(len(loops) + 1)]))
    if maps[1] and rng.random() < 0.3:
        step, other = rng.integers(1, 3), rng.choice([*loops])
        name = f"{maps[1][0]}*{step}+{other}"
        extents[name], maps[1][0] = step * extents[maps[1][0]] + extents[other], name
    shapes = (",".join(str(extents[index]) for index in map) for map in maps)
    operands = [f"{s} {rng.choice(_FORMATS[len(m)])}" for s, m in zip(shapes, maps, strict=True)]
    names, steps = ["a", "b", "c", "zero", "two"], []
    for number in range(count := rng.integers(1, 6)):
        pair = [names[-1] if number else "a", rng.choice(names)]
        if rng.random() < (0.8 if number == count - 1 else 0.1):
            pair[1] = "x"
        steps.append((f"v{number}", rng.choice([*_STEPS, "addi", "muli"]), *rng.permutation(pair)))
        names.append(f"v{number}")
    lines = ["%zero = arith.constant 0 : i32", "%two = arith.constant 2 : i32"]
    lines += ["%{} = arith.{} %{}, %{} : i32".format(*step) for step in steps]

    def step(a, b, c, x):
        known = {"a": a, "b": b, "c": c, "x": x, "zero": np.int32(0), "two": np.int32(2)}
        for name, op, left, right in steps:
            known[name] = _STEPS[op](known[left], known[right])
        return known[name]

    body = "\n".join([*lines, f"linalg.yield %{names[-1]} : i32"])
    return loops, ";".join(map(",".join, maps)), ";".join(operands), body, step


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPARSUM_CASES", "200")) // 10))
def test_random_kernels(seed):
    rng = np.random.default_rng(seed)
    text, arrays, expected = instance(random_kernel(rng), rng, dynamic=seed % 2)
    with forced_threads(1 + seed % 3):
        assert_array_equal(dense(call(text, *arrays)), expected, text)
