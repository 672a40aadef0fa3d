"""Parsing, verifying and printing MLIR text, and `sparsum opt`."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparsum as ss
from sparsum.cli import main
from sparsum.errors import MlirError
from sparsum.mlir import syntax, types
from sparsum.mlir.syntax.dialects.linalg_named import _MEANINGS

TEXTS = Path(__file__).parent / "mlir_text"
needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="MLIR 22 is not installed")


def reprint(text):
    return syntax.show(syntax.parse(text, allow_unregistered=True))


def mlir_opt(text, *flags):
    command = ["mlir-opt-22", "--allow-unregistered-dialect", "--mlir-print-local-scope", *flags]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_same_to_mlir(text, printed):
    flags = "--mlir-print-op-generic", "--split-input-file"
    assert mlir_opt(printed, *flags) == mlir_opt(text, *flags)


@pytest.mark.parametrize("name", ["standard", "sparse", "band"])
def test_printing_is_stable(name):
    text = (TEXTS / f"{name}.mlir").read_text()
    once = reprint(text)
    assert reprint(once) == once
    names = [[op.name for op in syntax.parse(each).walk()] for each in (text, once)]
    assert names[0] == names[1]


@needs_mlir
@pytest.mark.parametrize("name", ["standard", "sparse"])
def test_mlir_reads_the_same_module(name):
    text = (TEXTS / f"{name}.mlir").read_text()
    assert_same_to_mlir(text, reprint(text))


@needs_mlir
@pytest.mark.parametrize("name", ["standard", "sparse"])
@pytest.mark.parametrize("flag", ["--mlir-print-debuginfo", "--mlir-print-op-generic"])
def test_what_mlir_prints_is_read(name, flag):
    # xDSL does not know the generic form of LLVM's globals.
    text = re.sub(r".*@message.*", "", (TEXTS / f"{name}.mlir").read_text())
    assert_same_to_mlir(text, reprint(mlir_opt(text, flag)))


def named_operation(name, source, result):
    """A function with the operation, whose sizes are all dynamic."""
    meaning = _MEANINGS[name]
    shapes = ["?x"] * (meaning.arity + 1)
    if meaning.subscripts:
        first, second, last = ("?x" * len(term) for term in re.split(",|->", meaning.subscripts))
        shapes = [first, second, *[None] * (meaning.arity - 2), last]
    shapes[0] = None if name == "fill" else shapes[0]
    elements = [source] * meaning.arity + [result]
    elements[0] = "i1" if name == "select" else result if name == "fill" else source
    *ins, out = (e if s is None else f"tensor<{s}{e}>" for s, e in zip(shapes, elements))
    notes = ""
    if re.match(r"(depthwise_)?conv_.d_|pooling", name):
        count = sum(map(str.isupper, meaning.subscripts))
        steps = [f"dense<{[n, n + 2, n + 4][:count]}> : tensor<{count}xi64>" for n in (2, 3)]
        notes = "{{strides = {}, dilations = {}}}".format(*steps)
    arguments = ", ".join(f"%a{n}: {type}" for n, type in enumerate([*ins, out]))
    operands = ", ".join(f"%a{n}" for n in range(len(ins)))
    return f"""func.func @{name}({arguments}) -> {out} {{
      %r = linalg.{name} {notes} ins({operands} : {", ".join(ins)})
        outs(%a{len(ins)} : {out}) -> {out}
      return %r : {out}
    }}"""


def meaning_of(op):
    """The maps, the loops and the body, whatever the loops and values are called."""
    maps = " ".join(str(attr.data.results) for attr in op.get_indexing_maps())
    order = list(dict.fromkeys(re.findall(r"position=(\d+)", maps)))
    maps = re.sub(r"position=(\d+)", lambda match: str(order.index(match[1])), maps)
    loops = [op.get_iterator_types().data[int(loop)] for loop in order]

    def tree(value):
        owner = value.owner
        if owner is op.body.block:
            return value.index
        return owner.name, value.type, [*map(tree, owner.operands)]

    return maps, loops, tree(op.body.block.last_op.operands[0])


@needs_mlir
@pytest.mark.parametrize("source, result", [("f32", "f64"), ("i8", "i32")])
def test_named_operations_mean_what_mlir_says(source, result):
    functions = []
    for name, meaning in _MEANINGS.items():
        is_float = meaning.arity == 1 or name == "powf"
        is_integer = "unsigned" in name or meaning.is_quantized
        if name in ("contract", "elementwise") or (is_integer if source == "f32" else is_float):
            continue
        casts = meaning.subscripts or name == "copy"
        functions.append(named_operation(name, source if casts else result, result))
    text = "\n".join(functions)
    assert_same_to_mlir(text, reprint(text))
    generalized = syntax.parse(mlir_opt(text, "--linalg-generalize-named-ops"))
    assert len(functions) > 50
    for ours, theirs in zip(syntax.parse(text).ops, generalized.ops, strict=True):
        named, generic = (function.body.block.last_op.prev_op for function in (ours, theirs))
        assert generic.name == "linalg.generic"
        if named.name not in ("linalg.fill", "linalg.reciprocal"):  # MLIR moves their scalars.
            assert meaning_of(named) == meaning_of(generic), named.name


def encoded(fields, tensor="8x8xf32"):
    return f"func.func private @f(tensor<{tensor}, #sparse_tensor.encoding<{{{fields}}}>>)"


@pytest.mark.parametrize(
    "fields, format",
    [
        ("map = (i, j) -> (j : dense, i : compressed)", "csc"),
        ("map = (i, j) -> (i : compressed(nonunique), j : singleton)", "coo(aos)"),
        ("map = (i, j) -> (i : compressed(nonunique), j : singleton(soa))", "coo"),
        ("map = (i, j) -> (i : compressed, j : singleton)", ("compressed", "singleton")),
        ("map = (i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])", "2:4"),
        ("map = (i, j) -> (j - i : compressed, j : bitmap)", "dia"),
        ("map = (i, j) -> (i : dense, j : hashed)", ("dense", "hashed")),
        ('dimLevelType = ["compressed-nu", "singleton"]', "coo(aos)"),
        ('lvlTypes = ["dense", "compressed_hi"]', ("dense", "loose_compressed")),
        ('dimLevelType = ["dense", "compressed"], dimOrdering = affine_map<(i,j) -> (j,i)>', "csc"),
        (
            "map = {a, b, c, d} (i = a * 2 + c, j = b * 4 + d) -> (a = i floordiv 2 : dense, "
            "b = j floordiv 4 : compressed, c = i mod 2 : dense, d = j mod 4 : dense)",
            "bsr(2,4)",
        ),
    ],
)
def test_encodings_are_formats(fields, format):
    module = syntax.parse(reprint(encoded(f"{fields}, crdWidth = 16")))
    (type,) = module.ops.first.function_type.inputs
    assert types.format_of(type) == ss.Format(format, pos_width=64, crd_width=16)


def refusal(text):
    with pytest.raises(MlirError) as caught:
        syntax.parse(text, "input.mlir")
    return caught.value


CSR = "map = (i, j) -> (i : dense, j : compressed)"


@pytest.mark.parametrize(
    "fields, words",
    [
        ("", "at least one level"),
        ("map = (i, i) -> (i : dense)", "declared twice"),
        ("map = (i, j) -> (i : dense, k : dense)", "'k' is not declared"),
        ("map = (i, j) -> (i : dense)", "hold dimension 1 once"),
        ("map = (i, j) -> (i : dense, j floordiv 2 : dense, j mod 3 : dense)", "dimension 1"),
        ("map = (i, j) -> (i : dense, j : singleton)", "follows a compressed"),
        ("map = (i, j) -> (i : dense, j : batch)", "come before"),
        ("map = (i, j) -> (i : dense, j : tangled)", "unknown level"),
        ("map = (i, j) -> (i : dense, j : compressed(sorted))", "cannot be 'sorted'"),
        ("map = (i, j) -> (i : dense, j : structured[3, 2])", "n <= m"),
        ("map = {a, b} (i = b, j = a) -> (a = i : dense, b = j : dense)", "do not undo"),
        ("map = (i : #sparse_tensor<slice(0, 0, 1)>) -> (i : dense)", "size and stride from 1"),
        ("map = (i) -> (i : compressed)", "1 dimensions, the tensor 2"),
        (f"{CSR}, posWidth = 12", "not 12"),
        (f"{CSR}, {CSR}", "given twice"),
        (f"{CSR}, explicitVal = 1 : i8", "explicitVal is i8, not f32"),
        (f"{CSR}, implicitVal = 2.0 : f32", "only be zero"),
        (f'{CSR}, dimLevelType = ["dense"]', "either map or"),
    ],
)
def test_bad_encodings(fields, words):
    assert words in str(refusal(encoded(fields)))


@pytest.mark.parametrize(
    "line, words",
    [
        ("%r = arith.addf %x, %n : f32", "%n is of type index, not f32"),
        ("%r = arith.addf %x, %nowhere : f32", "%nowhere is not defined"),
        ("%r = arith.addf %x, %late : f32", "not defined on every path"),
        ("%r = arith.extf %x : f32 to f16", "not wider"),
        ("%r = arith.cmpf less, %x, %x : f32", "a predicate is one of"),
        ("%r = arith.constant 256 : i8", "out of range"),
        ("%r, %s = arith.negf %x : f32", "1 results, not 2"),
        ("%r = arith.squeeze %x : f32", "unknown or not supported"),
        ('"other.op"() : () -> ()', "--allow-unregistered-dialect"),
        ("return %x : f32", "nothing may follow"),
        ("func.call @missing() : () -> ()", "@missing"),
        ("%r = scf.if %c -> f32 { scf.yield %x : f32 }", "needs an else"),
        (
            "%r = scf.for %i = %n to %n step %n iter_args(%a = %x) -> f32 {}",
            "must be (f32), not ()",
        ),
        ("%r = tensor.extract %d[%n] : tensor<4x6xf32>", "needs 2 indices"),
        ("%r = tensor.empty() : tensor<?xf32>", "needs 1 sizes"),
        ("%r = tensor.collapse_shape %d [[0, 1]] : tensor<4x6xf32> into tensor<25xf32>", "make up"),
        (
            "%r = tensor.extract_slice %d[3, 0] [2, 6] [1, 1] : tensor<4x6xf32> to tensor<2x6xf32>",
            "past the end of dimension 0",
        ),
        ("%r = vector.splat %x : vector<2xf64>", "not f64"),
        (
            "%v = vector.step : vector<2xindex> "
            "%r = vector.reduction <maxnumf>, %v : vector<2xindex> into index",
            "cannot combine",
        ),
        ("%r = affine.apply affine_map<(i) -> (i * i)>(%n)", "not affine"),
        (
            "%r = linalg.matmul ins(%d, %d : tensor<4x6xf32>, tensor<4x6xf32>) "
            "outs(%d : tensor<4x6xf32>) -> tensor<4x6xf32>",
            "to be 6, but found 4",
        ),
        ("sparse_tensor.print %d : tensor<4x6xf32>", "expected a sparse tensor"),
        ("%r = sparse_tensor.convert %A : !A to tensor<4x7xf32>", "dimension 1 must keep"),
        ("%r = sparse_tensor.values %A : !A to memref<?xf64>", "are of type f32"),
        ("%r = sparse_tensor.positions %A {level = 2 : index} : !A to memref<?xindex>", "no level"),
        ("%r = tensor.dim %A, %n : tensor<4x6xf32>", "tensor<4x6xf32, #CSR>"),
        ("%r = sparse_tensor.concatenate %A {dimension = 0 : index} : !A to !A", "two tensors"),
        ("%r = sparse_tensor.assemble (), %d : (), tensor<4x6xf32> to !A", "(index, index)"),
        (
            "%r = sparse_tensor.select %x : f32 { ^b(%a: f32): sparse_tensor.yield %a : f32 }",
            "(i1)",
        ),
        ("sparse_tensor.foreach in %A : !A do { ^b(%i: index): }", "(index, index, f32)"),
        (
            "sparse_tensor.binary %n, %x : index, f32 to f32 overlap={} left=identity right={}",
            "left",
        ),
        ('vector.print str "' + "never ends " * 20, "string"),
        ("%r = arith.constant dense<" + "[" * 5000, "nested too deeply"),
    ],
)
def test_errors_point_at_their_line(line, words):
    error = refusal(f"""#CSR = #sparse_tensor.encoding<{{{CSR}}}>
        !A = tensor<4x6xf32, #CSR>
        func.func @f(%x: f32, %n: index, %c: i1, %d: tensor<4x6xf32>, %A: !A) {{
          {line}
          %late = arith.negf %x : f32
          return
        }}""")
    header, quoted, caret = str(error).split("\n")
    assert header.startswith(f"input.mlir:4:{error.column}: error: ")
    assert words in header
    assert caret.strip() == "^"
    assert quoted[len(caret) - 1] == line[error.column - 11]


@pytest.mark.parametrize(
    "text, words",
    [
        ("func.func private @f()\nfunc.func private @f()", "defined twice"),
        ("\nfunc.func @f()", "must be private"),
        ("func.func @f() {\n%c = arith.constant 1 }", "cannot end with arith.constant"),
        ("%c = arith.constant 1\nfunc.func @f() -> i64 { return %c : i64 }", "not defined"),
    ],
)
def test_errors_of_structure(text, words):
    assert (refusal(text).line, words in str(refusal(text))) == (2, True)


@pytest.fixture
def opt(monkeypatch, capsys):
    def run(*arguments, text=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        try:
            status = main(["opt", *map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


PARTS = """func.func private @first()
// -----
// expected-error @+1 {{in any words}}
func.func @second()
// -----
"other.op"() : () -> ()
"""


@pytest.mark.parametrize("dash", ["-", "--"])
def test_opt_splits_and_expects(opt, dash):
    flags = [dash + flag for flag in ("split-input-file", "allow-unregistered-dialect")]
    status, output, errors = opt(*flags, text=PARTS)
    assert (status, errors.count("error:")) == (1, 1)
    assert errors.startswith("<stdin>:4:1: error:")
    assert ["@" in part or "other" in part for part in output.split("// -----")] == [1, 0, 1]
    assert opt(*flags, f"{dash}verify-diagnostics", "-", text=PARTS) == (0, output, "")


def test_opt_reports_surprises(opt):
    text = PARTS.replace("func.func @second", "func.func private @second")
    status, _, errors = opt("-split-input-file", "-verify-diagnostics", text=text)
    assert status == 1
    assert re.findall(r"<stdin>:(\d+)", errors) == ["4", "6"]


def test_opt_writes_a_file_only_if_all_is_well(opt, tmp_path):
    source, target = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_bytes(b"\n\xff")
    status, _, errors = opt(source, "-o", target)
    assert (status, target.exists(), "in.mlir:2: error:" in errors) == (1, False, True)
    source.write_text("")
    assert opt(source, "-o", target) == (0, "", "")
    assert target.read_text() == "module {\n}\n"


def test_opt_folds_splats(opt):
    text = """func.func @f(%n: index, %t: tensor<2x3xf32>) {
      %x = arith.constant 2.5 : f32
      %k = arith.constant 7 : i8
      %a = tensor.splat %x : tensor<3xf32>
      %b = linalg.broadcast ins(%a : tensor<3xf32>) outs(%t : tensor<2x3xf32>) dimensions = [0]
      %c = vector.splat %k : vector<2xi8>
      %d = vector.broadcast %c : vector<2xi8> to vector<4x5x2xi8>
      %e = tensor.splat %x[%n] : tensor<?xf32>
      return
    }"""
    assert "%c = vector.broadcast %k : i8 to vector<2xi8>" in opt(text=text)[1]
    assert opt("--canonicalize", text=text)[1].split("\n")[2:6] == [
        "    %x = arith.constant 2.500000e+00 : f32",
        "    %b = arith.constant dense<2.500000e+00> : tensor<2x3xf32>",
        "    %d = arith.constant dense<7> : vector<4x5x2xi8>",
        "    %e = tensor.splat %x[%n] : tensor<?xf32>",
    ]


def test_opt_locates_a_plugins_failure(opt, tmp_path):
    (plugin := tmp_path / "broken.py").write_text("\n1 / 0")
    status, _, errors = opt("--plugin", plugin)
    assert (status, "broken.py:2: the plugin raised ZeroDivisionError" in errors) == (1, True)


def test_other_commands_do_not_import_xdsl():
    code = "import sys, sparsum.cli as c; c._parser(); sys.exit('xdsl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "name", ["invalid", "invalid_encoding", "dense-elements-hex", "dense-elements-type-interface"]
)
def test_llvms_diagnostics(opt, shared, name):
    flags = "-split-input-file", "-verify-diagnostics", "-allow-unregistered-dialect"
    path = shared / "llvm-tests" / "parse" / f"{name}.mlir"
    status, _, errors = opt(path, *flags, "--plugin", TEXTS / "plugin.py")
    assert (status, errors) == (0, "")


@needs_mlir
def test_llvms_programs_round_trip(opt, shared):
    folder = shared / "llvm-tests"
    paths = [*folder.glob("parse/r*.mlir"), *folder.glob("run/*.mlir")]
    text = "\n// -----\n".join(path.read_text() for path in paths)
    status, output, errors = opt("--split-input-file", text=text)
    assert (status, errors, len(paths)) == (0, "", 81)
    assert_same_to_mlir(text, output)
