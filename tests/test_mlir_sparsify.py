import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from mlir_kernels import (
    ELEMENTS,
    KERNELS,
    RECURRENCES,
    function,
    generic,
    instance,
    sparse_array,
    type_of,
)
from numpy.testing import assert_allclose, assert_array_equal

import sparsum as ss
from sparsum import ir
from sparsum.backend import c
from sparsum.loops import complex as cx
from sparsum.mlir import syntax
from sparsum.mlir.sparsify import sparsify
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import INDEX

needs_mlir = pytest.mark.skipif(
    not (shutil.which("mlir-opt-22") and shutil.which("mlir-runner-22")),
    reason="MLIR 22 is not installed",
)


def sparsified(text):
    module = syntax.parse(text)
    sparsify(module)
    syntax.verify(module)
    return syntax.show(module)


def tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_in_mlir(text):
    lowered = tool("mlir-opt-22", "--sparsifier=enable-runtime-library=false", text=text)
    libraries = "--shared-libs=/usr/lib/llvm-22/lib/libmlir_c_runner_utils.so"
    return tool("mlir-runner-22", "--entry-point-result=void", libraries, text=lowered)


def with_main(text, arrays):
    """The program, with a `main` that calls `@f` on the arrays and prints each element."""
    types = [str(type) for type in syntax.parse(text).body.block.first_op.function_type.inputs]
    lines = []
    for n, (array, type) in enumerate(zip(arrays, types, strict=True)):
        literal = str(array.tolist()).lower()
        lines.append(f"%d{n} = arith.constant dense<{literal}> : {type_of(array)}")
        cast = "sparse_tensor.convert" if "encoding" in type else "tensor.cast"
        lines.append(f"%t{n} = {cast} %d{n} : {type_of(array)} to {type}")
    args, out = ", ".join(f"%t{n}" for n in range(len(arrays))), arrays[-1]
    lines.append(f"%r = call @f({args}) : ({', '.join(types)}) -> {types[-1]}")
    plain = type_of(out, dynamic="?" in types[-1])
    lines.append(f"%out = {cast} %r : {types[-1]} to {plain}")
    lines += [f"%c{n} = arith.constant {n} : index" for n in range(max(out.shape, default=0))]
    for n, at in enumerate(np.ndindex(out.shape)):
        subscripts = ", ".join(f"%c{coordinate}" for coordinate in at)
        lines.append(f"%e{n} = tensor.extract %out[{subscripts}] : {plain}")
        lines.append(f"vector.print %e{n} : {ELEMENTS[out.dtype.name]}")
    return text + "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}\n"


@needs_mlir
@pytest.mark.parametrize("name", KERNELS)
def test_mlir_runs_the_loops_to_the_same_result(name):
    dynamic = len(name) % 2 and name != "blocks"
    text, arrays, expected = instance(KERNELS[name], np.random.default_rng(6), dynamic)
    loops = sparsified(with_main(text, arrays))
    assert "linalg" not in loops
    assert_array_equal(np.array(run_in_mlir(loops).split(), int), expected.ravel())


@needs_mlir
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.bool_])
def test_element_types_that_kernels_hold_in_others(dtype):
    rng = np.random.default_rng(7)
    a, b, out = (sparse_array(rng, 3, 20, dtype=dtype) for _ in range(3))
    name, scalar = "ori" if dtype is np.bool_ else "addf", ELEMENTS[a.dtype.name]
    body = f"%v = arith.{name} %a, %b : {scalar}\n linalg.yield %v : {scalar}"
    text = generic("ij", "i,j;i,j;i,j", [type_of(a, "CD"), type_of(b), type_of(out)], body)
    printed = run_in_mlir(sparsified(with_main(text, [a, b, out])))
    assert_allclose(np.array(printed.split(), float), (a + b).ravel())


@pytest.mark.parametrize("name", ["matvec", "sparse product", "maximum"])
def test_the_loops_are_over_buffers_and_run_here_too(name):
    text, arrays, expected = instance(KERNELS[name], np.random.default_rng(8))
    loops = sparsified(text)
    for word in ("sparse_tensor.positions", "sparse_tensor.values", "scf.for", "memref.load"):
        assert word in loops
    assert ("sparse_tensor.assemble" in loops) == (name == "sparse product")
    assert_array_equal(ss.asarray(ss.mlir.compile(loops).f(*arrays)).to_numpy(), expected)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("in minus out", "negates its accumulator"),
        ("horner", "associative"),
        ("last", "overwrites"),
    ],
)
def test_a_reduction_that_cannot_skip_is_left_with_a_remark(name, reason, capsys):
    text, _, _ = instance(RECURRENCES[name], np.random.default_rng(9))
    assert sparsified(text) == syntax.show(syntax.parse(text))
    first_line = capsys.readouterr().err.splitlines()[0]
    assert ": remark: " in first_line
    assert reason in first_line


@needs_mlir
@pytest.mark.parametrize(("format", "dynamic"), [("CSR", False), ("CSC", True)])
def test_a_padded_sparse_tensor(format, dynamic):
    a = sparse_array(np.random.default_rng(3), 3, 4)
    expected = np.pad(a, ((1, 2), (2, 0)))
    old, new = type_of(a, format, dynamic), type_of(expected, format, dynamic)
    out = type_of(expected, dynamic=dynamic)
    body = f"""%zero = arith.constant 0 : i32
      %padded = tensor.pad %t0 low[1, 2] high[2, 0] {{
      ^bb0(%i: index, %j: index):
        tensor.yield %zero : i32
      }} : {old} to {new}
      %r0 = linalg.copy ins(%padded : {new}) outs(%t1 : {out}) -> {out}"""
    text = function([old, out], [out], body)
    loops = sparsified(with_main(text, [a, expected * 0]))
    assert "linalg" not in loops and "tensor.pad" not in loops
    assert_array_equal(np.array(run_in_mlir(loops).split(), int), expected.ravel())


def test_a_dense_kernel_is_left_without_a_remark(capsys):
    text, _, _ = instance(RECURRENCES["dense horner"], np.random.default_rng(9))
    assert sparsified(text) == syntax.show(syntax.parse(text))
    assert not capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_c_stage_counts_bits_and_takes_complex_numbers_apart(tmp_path):
    """Only MLIR's operations lead to these operators."""
    z, n = ir.Memory("z", np.dtype(complex)), ir.Var(INDEX, 1, (), "n")
    with ir.trace() as body:
        _, imaginary = cx.parts(ir.Buffer(z)[0])
        ones = ir.apply(ops.ONES, ir.cast(n, np.uint64))
        ir.Buffer(z)[1] = cx.make(imaginary, ir.cast(ones, np.float64))
    source = c.PRELUDE + c.function("kernel", ir.Kernel((z, n), tuple(body), ()))
    source += "void call(double _Complex *z, int64_t n) { kernel(0, z, n); }"
    tool("gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"{tmp_path}/k.so", text=source)
    numbers = np.array([1 + 2j, 0])
    ctypes.CDLL(f"{tmp_path}/k.so").call(numbers.ctypes, ctypes.c_int64(-(2**62) + 5))
    assert numbers[1] == 2 + 4j


def test_new_functions_avoid_names_that_are_taken():
    text, _, _ = instance(KERNELS["matvec"], np.random.default_rng(9))
    assert "call @sparsified1(" in sparsified(text + "func.func private @sparsified0_0()")


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("csr", "float64"), ("coo", "complex64"), ("bsr(2,2)", "bool"), ("sell", "float16")],
)
def test_the_mlir_stage_is_valid(format, dtype):
    a = ss.asarray(np.eye(8), format=format, dtype=dtype)
    for program in (lambda a: a @ np.ones(8, dtype), lambda a: a + a.T):
        text = ss.jit(program).source(a, stage="mlir")
        assert "scf.parallel" in syntax.show(syntax.parse(text))
        if shutil.which("mlir-opt-22"):
            tool("mlir-opt-22", text=text)
