"""Whole programs: what they print, and how they fail."""

import contextlib
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlir_running import MODES, printed, reference, running

import sparsum as ss
from sparsum.cli import main

PROGRAMS = Path(__file__).parent / "mlir_programs"
CSR = "#sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.mlir")), ids=lambda path: path.stem)
def test_programs(path, mode):
    with running(mode):
        assert printed(path.read_text()) == path.with_suffix(".expected").read_text()


# MLIR's own pipeline cannot bufferize the loops of the other programs.
@pytest.mark.parametrize("name", ["control", "runner", "vectors"])
def test_mlir_prints_the_same(name):
    if (output := reference((PROGRAMS / f"{name}.mlir").read_text())) is None:
        pytest.skip("MLIR 22 is not installed")
    assert output == (PROGRAMS / f"{name}.expected").read_text()


def in_a_loop(line):
    """A program whose line 12 is `line`, with %i from 0 to 4."""
    return f"""func.func @main() {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %far = arith.constant 4611686018427387904 : index
      %m = memref.alloc() : memref<4xindex>
      %t = arith.constant dense<[[0, 2], [3, 0]]> : tensor<2x2xindex>
      %s = sparse_tensor.convert %t : tensor<2x2xindex> to tensor<2x2xindex, {CSR}>
      %stored = sparse_tensor.values %s : tensor<2x2xindex, {CSR}> to memref<?xindex>
      scf.for %i = %c0 to %c5 step %c1 {{
        %early = arith.cmpi ult, %i, %c1 : index
        {line}
      }}
      return
    }}"""


FAULTS = {
    "memref.store %i, %m[%i] : memref<4xindex>": "outside dimension 0",
    "%v = tensor.extract %t[%c0, %i] : tensor<2x2xindex>": "outside dimension 1",
    f"%v = tensor.extract %s[%i, %c0] : tensor<2x2xindex, {CSR}>": "outside dimension 0",
    "%v = vector.load %m[%i] : memref<4xindex>, vector<2xindex>": "outside dimension 0",
    "%v = memref.subview %m[0][%c5][%far]"
    " : memref<4xindex> to memref<?xindex, strided<[?]>>": "slice",
    "memref.store %i, %stored[%c0] : memref<?xindex>": "read-only",
    "scf.for %j = %c0 to %c5 step %i {}": "step must be positive",
    'cf.assert %early, "too late"': "too late",
    "%v = memref.alloc(%far) : memref<?xf64>": "available",
    "%v = memref.cast %stored : memref<?xindex> to memref<3xindex>": "sizes do not fit",
    "%v = vector.step : vector<2000000xindex>": "at most",
    "%v = memref.extract_aligned_pointer_as_index %m : memref<4xindex> -> index": "not supported",
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("line", "message"), FAULTS.items())
def test_faults_are_located(line, message, mode):
    with (
        running(mode),
        pytest.raises(ss.SparsumError, match=rf"test.mlir:12:\d+: error.*{message}"),
    ):
        printed(in_a_loop(line))


@pytest.mark.parametrize("mode", MODES)
def test_lanes_narrower_than_bytes_reduce_as_integers(mode):
    line = """%v = arith.constant dense<[6, 3, -1]> : vector<3xi4>
      %r = vector.reduction <and>, %v : vector<3xi4> into i4
      %wide = arith.index_cast %r : i4 to index
      memref.store %wide, %m[%c0] : memref<4xindex>"""
    report = "%x = memref.load %m[%c0] : memref<4xindex>\nvector.print %x : index\nreturn"
    with running(mode):
        assert printed(in_a_loop(line).replace("return", report)) == "2\n"


def test_endless_recursion_is_an_error():
    with pytest.raises(ss.SparsumError, match="nested too deeply"):
        printed("func.func @main() {\n call @main() : () -> ()\n return\n}")


FILES = f"""
func.func private @getTensorFilename(index) -> !llvm.ptr
func.func @copy() -> index {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %in = call @getTensorFilename(%c0) : (index) -> !llvm.ptr
  %out = call @getTensorFilename(%c1) : (index) -> !llvm.ptr
  %t = sparse_tensor.new %in : !llvm.ptr to tensor<2x?xf32, {CSR}>
  sparse_tensor.out %t, %out : tensor<2x?xf32, {CSR}>, !llvm.ptr
  %n = sparse_tensor.number_of_entries %t : tensor<2x?xf32, {CSR}>
  return %n : index
}}"""


def test_the_command_reads_and_writes_files(tmp_path, monkeypatch, capsys):
    program, source, copy = (tmp_path / name for name in ("copy.mlir", "in.mtx", "out.tns"))
    program.write_text(FILES)
    source.write_text("%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 5\n2 1 7\n")
    command = ["run", str(program), "--entry", "copy"]
    monkeypatch.delenv("TENSOR0", raising=False)
    assert main(command) == 1
    assert re.search(r"copy.mlir:6:\d+: error: .*TENSOR0", capsys.readouterr().err)

    monkeypatch.setenv("TENSOR0", str(source))
    monkeypatch.setenv("TENSOR1", str(copy))
    assert main(command) == 0
    output = capsys.readouterr()
    assert output.out == "2\n" and "remark" in output.err and "symmetric" in output.err
    assert ss.load(copy).to_numpy().tolist() == [[5, 0], [7, 0]]

    source.write_text("%%MatrixMarket matrix coordinate real general\n3 2 0\n")
    assert main(command) == 1
    assert "shape (3, 2)" in capsys.readouterr().err
    assert main(command[:2]) == 1
    assert "no function @main; it has @copy" in capsys.readouterr().err


def test_the_command_takes_plugins(tmp_path, capsys):
    (tmp_path / "plugin.py").write_text(
        "from sparsum.formats.levels.hashed import Hashed\nclass Scattered(Hashed): pass\n"
    )
    type = "tensor<5xi32, #sparse_tensor.encoding<{map = (i) -> (i : scattered)}>>"
    (tmp_path / "a.mlir").write_text(f"""func.func @main() {{
      %d = arith.constant dense<[0, 4, 0, 0, 9]> : tensor<5xi32>
      %s = sparse_tensor.convert %d : tensor<5xi32> to {type}
      sparse_tensor.foreach in %s : {type} do {{
      ^bb0(%i: index, %v: i32):
        vector.print %i : index punctuation <comma>
        vector.print %v : i32
      }}
      return
    }}""")
    assert main(["run", str(tmp_path / "a.mlir"), "--plugin", str(tmp_path / "plugin.py")]) == 0
    assert capsys.readouterr().out == "1, 4\n4, 9\n"


def test_importing_sparsum_leaves_xdsl_alone():
    code = "import sys, sparsum.cli; sparsum.mlir.compile; sys.exit('xdsl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_shared_cases(shared):
    paths = sorted((shared / "cases" / "mlir").glob("*.mlir"))
    assert paths
    for path in paths:
        if path.with_suffix(".error").exists():
            with pytest.raises(ss.SparsumError, match=r"test.mlir:\d+:\d+: error"):
                printed(path.read_text())
        else:
            assert printed(path.read_text()) == path.with_suffix(".expected").read_text(), path.name


def test_programs_of_llvm(shared, monkeypatch):
    if not shutil.which("FileCheck-22"):
        pytest.skip("FileCheck is not installed")
    monkeypatch.chdir(folder := shared / "llvm-tests" / "run")
    index = dict(line.split("\t")[:2] for line in Path("INDEX.tsv").read_text().splitlines())
    failed = []
    for path in sorted(folder.glob("*.mlir")):
        for name, value in re.findall(r"(\w+)=(\S+)", index.get(path.stem, "")):
            monkeypatch.setenv(name, value)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main(["run", path.name]) == 0
        check = subprocess.run(["FileCheck-22", path], input=output.getvalue(), text=True)
        failed += [path.stem] * bool(check.returncode)
    # That one checks the order in which unstable sorts leave ties.
    assert failed == ["sparse_rewrite_sort_coo"]
