"""MLIR functions called from Python, checked against NumPy."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
from mlir_running import MODES, running

import sparsum as ss
from sparsum.mlir.run import Host


def encoding(levels, dimensions="i, j"):
    return f"#sparse_tensor.encoding<{{map = ({dimensions}) -> ({levels})}}>"


CSR = encoding("i : dense, j : compressed")
VECTOR = encoding("i : compressed", "i")
MATRICES = {
    "csr": CSR,
    "dcsc": encoding("j : compressed, i : compressed"),
    "coo": encoding("i : compressed(nonunique), j : singleton"),
    "loose coo": encoding("i : loose_compressed(nonunique), j : singleton"),
    "batch": encoding("i : batch, j : compressed"),
    "bsr": encoding(
        "i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense, j mod 3 : dense"
    ),
    "dense": encoding("j : dense, i : dense"),
}


def function(arguments, result, body):
    """The body leaves its result in %r."""
    return ss.mlir.compile(
        f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    ).f


def matrix(shape=(4, 6), seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(1, 9, shape) * (rng.random(shape) < 0.4) * 1.0


MATVEC = f"""
func.func @matvec(%A: tensor<?x6xf64, {CSR}>, %x: tensor<6xf64>, %y: tensor<?xf64>)
    -> tensor<?xf64> {{
  %r = linalg.matvec ins(%A, %x : tensor<?x6xf64, {CSR}>, tensor<6xf64>)
      outs(%y : tensor<?xf64>) -> tensor<?xf64>
  return %r : tensor<?xf64>
}}
func.func @poke(%t: tensor<2xi8>, %m: memref<2xi8>, %v: i8) -> (tensor<2xi8>, tensor<2xi8>) {{
  %c0 = arith.constant 0 : index
  memref.store %v, %m[%c0] : memref<2xi8>
  return %t, %t : tensor<2xi8>, tensor<2xi8>
}}
func.func @same(%A: tensor<?x?xf64, {CSR}>) -> tensor<?x?xf64, {CSR}> {{
  return %A : tensor<?x?xf64, {CSR}>
}}"""


@pytest.mark.parametrize(
    "make", [sp.csr_array, sp.coo_matrix, np.asarray, lambda a: ss.asarray(a, format="dcsc")]
)
def test_operands_of_any_kind(make):
    A, x, y = matrix(), np.arange(6.0), np.ones(4)
    assert ss.mlir.compile(MATVEC).matvec(make(A), x.tolist(), y).tolist() == (A @ x + 1).tolist()
    assert y.tolist() == [1] * 4


def walks(monkeypatch):
    """The functions that are walked from now on, rather than repeated from a tape."""
    walked, enter = [], Host.enter
    monkeypatch.setattr(Host, "enter", lambda *args: walked.append(args[1]) or enter(*args))
    return walked


def test_a_repeated_call_skips_the_walk_but_not_the_data(monkeypatch):
    f, walked = ss.mlir.compile(MATVEC).matvec, walks(monkeypatch)
    A, x = ss.asarray(matrix(), format="csr"), np.arange(6.0)
    for scale, y in enumerate([0, 0, 0, 1, 2, 3]):
        assert (f(A, scale * x, np.full(4, y * 1.0)) == scale * matrix() @ x + y).all()
    assert len(walked) == 2  # Adding to zeros takes one kernel less.
    for _ in range(2):
        assert (f(A.asformat("csc"), x, np.ones(4)) == matrix() @ x + 1).all()
        with pytest.raises(ss.SparsumError, match="has size 5"):
            f(A, x, np.ones(5))


def test_repeated_calls_follow_scalars_and_give_new_results(monkeypatch):
    type, walked = f"tensor<4x6xf64, {CSR}>", walks(monkeypatch)
    module = ss.mlir.compile(f"""
    func.func @f(%A: {type}, %x: tensor<6xf64>, %v: f64) -> (tensor<4xf64>, {type}) {{
      %empty = tensor.empty() : tensor<4xf64>
      %y = linalg.fill ins(%v : f64) outs(%empty : tensor<4xf64>) -> tensor<4xf64>
      %r = linalg.matvec ins(%A, %x : {type}, tensor<6xf64>) outs(%y : tensor<4xf64>)
          -> tensor<4xf64>
      %square = arith.mulf %A, %A : {type}
      return %r, %square : tensor<4xf64>, {type}
    }}""")
    for scale, v in enumerate([0.0, 0.0, 2.0, 2.0, 0.0], 1):
        A = scale * matrix()
        y, square = module.f(ss.asarray(A, format="csr"), np.ones(6), v)
        assert (y == A.sum(1) + v).all() and (square.to_numpy() == A * A).all()
        y[:] = -1
    assert len(walked) == 2


def test_results_share_nothing_with_arguments():
    module, array = ss.mlir.compile(MATVEC), np.array([1, 2], np.int8)
    first, second = module["poke"](array, array, 255)
    first[1] = 7
    assert (array.tolist(), first.tolist(), second.tolist()) == ([-1, 2], [1, 7], [1, 2])
    A = sp.csr_array(matrix())
    same = module.same(A)
    A.data[:], A.indices[:] = 0, 0
    assert (same.to_numpy() == matrix()).all()


def test_arguments_are_checked():
    module, A, x, y = ss.mlir.compile(MATVEC), matrix(), np.ones(6), np.ones(4)
    pair = np.zeros(2, np.int8)
    for call, error, message in [
        (lambda: module.matvec(A, x), TypeError, "3 arguments"),
        (lambda: module.matvec(A.T, x, y), ValueError, r"argument 1 .* shape \(6, 4\)"),
        (lambda: module.matvec(A, x.astype("f"), y), TypeError, "argument 2 .* float32"),
        (lambda: module.matvec(A, x, x), ValueError, ":4:"),
        (lambda: module.matvec(ss.asarray(A, format="csr") + 1, x, y), ValueError, "fill"),
        (lambda: module.poke(pair, [0, 0], 1), TypeError, "NumPy array"),
        (lambda: module.poke(pair, pair, 256), OverflowError, "8 bits"),
        (lambda: module.poke(pair, pair, 0.5), TypeError, "float64"),
        (lambda: module.poke(pair, np.broadcast_to(pair, 2), 1), ValueError, "read-only"),
        (lambda: module.missing, AttributeError, "@missing"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MATRICES)
def test_loops_over_entries(name, mode):
    """Adds each entry to the element that a look-up gives for its place."""
    type = f"tensor<4x6xf64, {MATRICES[name]}>"
    f = function(
        f"%A: {type}, %out: tensor<4x6xf64>",
        "tensor<4x6xf64>",
        f"""
      %r = sparse_tensor.foreach in %A init(%out) : {type}, tensor<4x6xf64> -> tensor<4x6xf64> do {{
      ^bb0(%i: index, %j: index, %v: f64, %t: tensor<4x6xf64>):
        %other = affine.apply affine_map<(j) -> (5 - j)>(%j)
        %w = tensor.extract %A[%i, %other] : {type}
        %s = arith.mulf %v, %w : f64
        %u = arith.addf %s, %v : f64
        %next = tensor.insert %u into %t[%i, %j] : tensor<4x6xf64>
        sparse_tensor.yield %next : tensor<4x6xf64>
      }}""",
    )
    with running(mode):
        for A in (matrix(), matrix(seed=1), np.zeros((4, 6))):
            assert (f(A, np.zeros((4, 6))) == A * A[:, ::-1] + A).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["csr", "coo"])
def test_iterate(name, mode):
    """The sum of each row's number times its total, with the rows counted in thousands."""
    format = MATRICES[name]
    type, rows = f"tensor<4x6xf64, {format}>", f"<{format}, lvls = 0>"
    f = function(
        f"%A: {type}, %zero: f64, %step: f64",
        "f64",
        f"""
      %rows = sparse_tensor.extract_iteration_space %A lvls = 0
          : {type} -> !sparse_tensor.iter_space{rows}
      %r = sparse_tensor.iterate %row in %rows iter_args(%outer = %zero)
          : !sparse_tensor.iter_space{rows} -> f64 {{
        %columns = sparse_tensor.extract_iteration_space %A at %row lvls = 1
            : {type}, !sparse_tensor.iterator{rows} -> !sparse_tensor.iter_space<{format}, lvls = 1>
        %start = arith.addf %outer, %step : f64
        %total = sparse_tensor.iterate %it in %columns at(%j) iter_args(%sum = %start)
            : !sparse_tensor.iter_space<{format}, lvls = 1> -> f64 {{
          %v = sparse_tensor.extract_value %A at %it
              : {type}, !sparse_tensor.iterator<{format}, lvls = 1>
          %n = arith.index_cast %j : index to i64
          %x = arith.sitofp %n : i64 to f64
          %s = math.fma %v, %x, %sum : f64
          sparse_tensor.yield %s : f64
        }}
        sparse_tensor.yield %total : f64
      }}""",
    )
    A = matrix() * [[1], [0], [1], [1]]
    visited = 4 if name == "csr" else A.any(1).sum()
    with running(mode):
        assert f(A, 0, 1000) == (A @ np.arange(6)).sum() + 1000 * visited


@pytest.mark.parametrize("mode", MODES)
def test_coiterate(mode):
    """The product where both are stored, and the first where only it is."""
    type, space = f"tensor<?xf64, {VECTOR}>", f"!sparse_tensor.iter_space<{VECTOR}, lvls = 0>"
    at = f"{type}, !sparse_tensor.iterator<{VECTOR}, lvls = 0>"
    f = function(
        f"%a: {type}, %b: {type}, %n: index",
        type,
        f"""
      %none = tensor.empty(%n) : {type}
      %x = sparse_tensor.extract_iteration_space %a lvls = 0 : {type} -> {space}
      %y = sparse_tensor.extract_iteration_space %b lvls = 0 : {type} -> {space}
      %made = sparse_tensor.coiterate (%x, %y) at(%i) iter_args(%t = %none)
          : ({space}, {space}) -> {type}
      case %p, _ {{
        %v = sparse_tensor.extract_value %a at %p : {at}
        %u = tensor.insert %v into %t[%i] : {type}
        sparse_tensor.yield %u : {type}
      }}
      case %p, %q {{
        %v = sparse_tensor.extract_value %a at %p : {at}
        %w = sparse_tensor.extract_value %b at %q : {at}
        %m = arith.mulf %v, %w : f64
        %u = tensor.insert %m into %t[%i] : {type}
        sparse_tensor.yield %u : {type}
      }}
      %r = sparse_tensor.load %made hasInserts : {type}""",
    )
    a, b = matrix((2, 200))
    with running(mode):
        result = f(a, b, 200)
    assert (result.to_numpy() == a * np.where(b, b, 1)).all() and result.nnz == np.count_nonzero(a)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("names", [("csr", "coo"), ("coo", "loose coo")])
def test_coiterate_over_two_levels(names, mode):
    """The difference where both are stored, and the second where only it is."""
    encodings = [MATRICES[name] for name in names]
    a, b = (f"tensor<4x6xf64, {e}>" for e in encodings)
    x, y = (f"!sparse_tensor.iter_space<{e}, lvls = 0 to 2>" for e in encodings)
    p, q = (space.replace("iter_space", "iterator") for space in (x, y))
    out = "tensor<4x6xf64>"
    f = function(
        f"%a: {a}, %b: {b}",
        out,
        f"""
      %none = arith.constant dense<0.0> : {out}
      %x = sparse_tensor.extract_iteration_space %a lvls = 0 to 2 : {a} -> {x}
      %y = sparse_tensor.extract_iteration_space %b lvls = 0 to 2 : {b} -> {y}
      %r = sparse_tensor.coiterate (%x, %y) at(%i, %j) iter_args(%t = %none) : ({x}, {y}) -> {out}
      case _, %q {{
        %w = sparse_tensor.extract_value %b at %q : {b}, {q}
        %u = tensor.insert %w into %t[%i, %j] : {out}
        sparse_tensor.yield %u : {out}
      }}
      case %p, %q {{
        %v = sparse_tensor.extract_value %a at %p : {a}, {p}
        %w = sparse_tensor.extract_value %b at %q : {b}, {q}
        %d = arith.subf %v, %w : f64
        %u = tensor.insert %d into %t[%i, %j] : {out}
        sparse_tensor.yield %u : {out}
      }}""",
    )
    A, B = matrix(seed=1), matrix(seed=2)
    A[1] = B[3] = 0
    with running(mode):
        assert (f(A, B) == np.where(A * B, A - B, B)).all()


@pytest.mark.parametrize("name", ["csr", "bsr", "dense"])
@pytest.mark.parametrize(
    ("place", "key", "part"),
    [
        ("[1, 0][2, 3][2, 2]", np.s_[1::2, ::2], f"tensor<2x3xf64, {CSR}>"),
        ("[0, 1][3, 2][1, 1]", np.s_[:3, 1:3], "tensor<3x2xf64>"),
        ("[2, 1][1, 4][1, 1]", np.s_[2, 1:5], "tensor<4xf64>"),
        ("[3, 5][1, 1][1, 1]", np.s_[3, 5], "tensor<f64>"),
    ],
)
def test_a_slice_replaces_entries(place, key, part, name):
    type = f"tensor<4x6xf64, {MATRICES[name]}>"
    line = f"%r = tensor.insert_slice %part into %A{place} : {part} into {type}"
    expected = matrix()
    expected[key] = -matrix(seed=3)[key] - (name == "bsr")
    result = function(f"%A: {type}, %part: {part}", type, line)(matrix(), expected[key])
    assert (result.to_numpy() == expected).all()
    assert name != "csr" or result.nnz == np.count_nonzero(expected)


def test_an_insertion_replaces_an_entry():
    type = f"tensor<4x6xf64, {CSR}>"
    f = function(
        f"%A: {type}, %i: index, %v: f64", type, f"%r = tensor.insert %v into %A[%i, %i] : {type}"
    )
    A, expected = ss.asarray(matrix() + np.eye(4, 6), format="csr"), matrix() + np.eye(4, 6)
    expected[1, 1] = -5
    assert (f(A, 1, -5).to_numpy() == expected).all() and A.to_numpy()[1, 1] > 0


CUBE = encoding("i : compressed, k : compressed, j : compressed", "i, j, k")
REARRANGEMENTS = {
    f"tensor.collapse_shape %A [[0, 1]] : TYPE into tensor<24xf64, {VECTOR}>": np.ravel,
    f"tensor.expand_shape %A [[0], [1, 2]] output_shape [4, 2, 3]"
    f" : TYPE into tensor<4x2x3xf64, {CUBE}>": lambda a: a.reshape(4, 2, 3),
    f"tensor.reshape %A(%shape) : (TYPE, tensor<3xi32>) -> tensor<3x1x8xf64, {CUBE}>": lambda a: (
        a.reshape(3, 1, 8)
    ),
    f"tensor.extract_slice %A[1, 0][2, 3][2, 2] : TYPE to tensor<2x3xf64, {CSR}>": lambda a: a[
        1::2, ::2
    ],
    f"sparse_tensor.convert %A : TYPE to tensor<4x6xi8, {CSR}>": lambda a: a.astype(np.int8),
    "tensor.pad %A low[1, 0] high[0, 2] {\n^bb0(%i: index, %j: index):\ntensor.yield %fill : f64\n}"
    f" : TYPE to tensor<5x8xf64, {CSR}>": lambda a: np.pad(a, ((1, 0), (0, 2))),
}


@pytest.mark.parametrize("name", ["dcsc", "bsr", "dense"])
@pytest.mark.parametrize("line", REARRANGEMENTS, ids=lambda line: line.split()[0])
def test_rearrangements(line, name):
    type, result = f"tensor<4x6xf64, {MATRICES[name]}>", line[line.rindex(" tensor<") :]
    f = function(
        f"%A: {type}, %shape: tensor<3xi32>, %fill: f64",
        result,
        "%r = " + line.replace("TYPE", type),
    )
    found, expected = f(matrix(), [3, 1, 8], 0).to_numpy(), REARRANGEMENTS[line](matrix())
    assert found.dtype == expected.dtype and found.tolist() == expected.tolist()


def test_huge_shapes_are_never_made_dense():
    n, coo = 2**40, MATRICES["coo"]
    type, result = f"tensor<{n}x{n}xf32, {coo}>", f"tensor<{n}x{n // 4}x4xf32, {CUBE}>"
    f = function(
        "",
        result,
        f"""
      %c = arith.constant sparse<[[{n - 1}, 6]], [2.0]> : tensor<{n}x{n}xf32>
      %A = sparse_tensor.convert %c : tensor<{n}x{n}xf32> to {type}
      %r = tensor.expand_shape %A [[0], [1, 2]] output_shape [{n}, {n // 4}, 4]
          : {type} into {result}""",
    )
    buffers = f().buffers
    assert [buffers[f"coordinates{level}"].tolist() for level in range(3)] == [[n - 1], [2], [1]]


def test_equal_values_come_in_a_plain_memref():
    type, result = f"tensor<4x6xf64, {CSR}>", "memref<?xf64>"
    f = function(f"%A: {type}", result, f"%r = sparse_tensor.values %A : {type} to {result}")
    assert f(np.eye(4, 6)).strides == (8,)


def test_batches_have_buffers_of_their_own():
    type = f"tensor<2x5xf64, {MATRICES['batch']}>"
    kinds = "(tensor<2x2xi32>, tensor<2x3xi32>), tensor<2x3xf64>"
    module = ss.mlir.compile(
        f"""
    func.func @f(%p: tensor<2x2xi32>, %c: tensor<2x3xi32>, %v: tensor<2x3xf64>)
        -> ({type}, memref<2x?xindex>) {{
      %t = sparse_tensor.assemble (%p, %c), %v : {kinds} to {type}
      %back = sparse_tensor.positions %t {{level = 1 : index}} : {type} to memref<2x?xindex>
      return %t, %back : {type}, memref<2x?xindex>
    }}""".replace(")}>", "), posWidth = 32, crdWidth = 32}>").replace("xindex>", "xi32>")
    )
    values = [[1, 2, 9], [3, 9, 9]]
    tensor, positions = module.f([[0, 2], [0, 1]], [[0, 4, 77], [2, 77, 77]], values)
    assert tensor.to_numpy().tolist() == [[1, 0, 0, 0, 2], [0, 0, 3, 0, 0]]
    assert positions.tolist() == [[0, 2], [0, 1]]
    for bad in ([[0, 3], [0, 1]], [[0, 2], [0, 4]], [[2, 0], [0, 1]], [[0, -1], [0, 1]]):
        with pytest.raises(ss.SparsumError, match=r":4:\d+: error: invalid buffers"):
            module.f(bad, [[0, 4, 77], [2, 77, 77]], values)


def test_tensors_of_vectors():
    type = "tensor<?xvector<2xf32>>"
    f = function(
        "%v: vector<2xf32>, %n: index, %i: index",
        type,
        f"""
      %t = tensor.splat %v[%n] : {type}
      %e = tensor.extract %t[%i] : {type}
      %s = arith.mulf %e, %e : vector<2xf32>
      %r = tensor.insert %s into %t[%i] : {type}""",
    )
    assert f([2, 3], 3, 1).tolist() == [[2, 3], [4, 9], [2, 3]]


@pytest.mark.parametrize("format", ["", f", {VECTOR}"])
def test_a_million_insertions_are_compiled_and_never_copied(format):
    type = f"tensor<?xindex{format}>"
    f = function(
        "%start: index, %n: index, %step: index",
        type,
        f"""
      %none = tensor.empty(%n) : {type}
      %r = scf.for %i = %start to %n step %step iter_args(%t = %none) -> {type} {{
        %u = tensor.insert %i into %t[%i] : {type}
        scf.yield %u : {type}
      }}""",
    )
    started = time.process_time()
    assert f(0, 10**6, 1).sum() == 10**6 * (10**6 - 1) // 2
    assert time.process_time() - started < 5  # The host would take ten times as long.
