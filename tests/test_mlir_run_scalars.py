"""Every scalar operation, on the host and compiled, against Python's arithmetic and MLIR's."""

import cmath
import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from mlir_running import MODES, printed, reference, running

import sparsum as ss
from sparsum.mlir import syntax

DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


def tabulate(lines, type, result, points):
    """The value of each line, which reads %a and %b, at each point. Both modes must agree."""
    body = "".join(
        f"%v{n} = {line}\n%n{n} = arith.constant {n} : index\n"
        f"memref.store %v{n}, %out[%n{n}, %i] : memref<?x?x{result}>\n"
        for n, line in enumerate(lines)
    )
    text = f"""
    func.func @f(%in: memref<?x2x{type}>, %out: memref<?x?x{result}>) {{
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %n = memref.dim %in, %0 : memref<?x2x{type}>
      scf.for %i = %0 to %n step %1 {{
        %a = memref.load %in[%i, %0] : memref<?x2x{type}>
        %b = memref.load %in[%i, %1] : memref<?x2x{type}>
        {body}
      }}
      return
    }}"""
    tables = []
    for mode in MODES:
        tables.append(np.zeros((len(lines), len(points)), DTYPES[result]))
        with running(mode):
            ss.mlir.compile(text).f(np.array(points, DTYPES[type]), tables[-1])
    for line, host, native in zip(lines, *tables):
        assert list(map(repr, host.tolist())) == list(map(repr, native.tolist())), line
    return tables[0].tolist()


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each takes the operands as signed, then as unsigned, and then the width.
INTEGER = {
    "arith.addi %a, %b": lambda a, b, x, y, w: a + b,
    "arith.subi %a, %b": lambda a, b, x, y, w: a - b,
    "arith.muli %a, %b": lambda a, b, x, y, w: a * b,
    "arith.divsi %a, %b": lambda a, b, x, y, w: truncated(a, b),
    "arith.divui %a, %b": lambda a, b, x, y, w: x // y,
    "arith.remsi %a, %b": lambda a, b, x, y, w: a - b * truncated(a, b),
    "arith.remui %a, %b": lambda a, b, x, y, w: x % y,
    "arith.floordivsi %a, %b": lambda a, b, x, y, w: a // b,
    "arith.ceildivsi %a, %b": lambda a, b, x, y, w: -(-a // b),
    "arith.ceildivui %a, %b": lambda a, b, x, y, w: -(-x // y),
    "arith.minsi %a, %b": lambda a, b, x, y, w: min(a, b),
    "arith.maxui %a, %b": lambda a, b, x, y, w: max(x, y),
    "arith.xori %a, %b": lambda a, b, x, y, w: a ^ b,
    "arith.shli %a, %b": lambda a, b, x, y, w: a << y if y < w else None,
    "arith.shrsi %a, %b": lambda a, b, x, y, w: a >> y if y < w else None,
    "arith.shrui %a, %b": lambda a, b, x, y, w: x >> y if y < w else None,
    "math.absi %a": lambda a, b, x, y, w: abs(a),
    "math.ctlz %a": lambda a, b, x, y, w: w - x.bit_length(),
    "math.cttz %a": lambda a, b, x, y, w: (x & -x).bit_length() - 1 if x else w,
    "math.ctpop %a": lambda a, b, x, y, w: x.bit_count(),
    "math.ipowi %a, %b": lambda a, b, x, y, w: pow(a, abs(b), 2**w) * (b >= 0 or abs(a) == 1),
}
HIGH_HALVES = {"mulsi": lambda a, b, x, y, w: a * b >> w, "mului": lambda a, b, x, y, w: x * y >> w}


@pytest.mark.parametrize("width", [1, 8, 32, 64])
def test_integers_wrap_and_never_trap(width):
    type, least = f"i{width}", -(2 ** (width - 1))
    numbers = {n for n in (0, 1, -1, 3, -7, least, -least - 1) if least <= n < -least}
    points = list(itertools.product(numbers, repeat=2))
    rules = {f"{line} : {type}": rule for line, rule in INTEGER.items()}
    for name, high in HIGH_HALVES.items():
        both = f"arith.addi %a, %b : {type}\n%{name}:2 = arith.{name}_extended %a, %b : {type}"
        rules[both] = INTEGER["arith.addi %a, %b"]
        rules[f"arith.ori %{name}#1, %{name}#1 : {type}"] = high
    for (line, rule), row in zip(rules.items(), tabulate(list(rules), type, type, points)):
        for (a, b), found in zip(points, row):
            undefined = b == 0 and ("div" in line or "rem" in line)
            expected = None if undefined else rule(a, b, a % 2**width, b % 2**width, width)
            assert expected is None or (found - expected) % 2**width == 0, (line, a, b)


def test_comparisons():
    points = list(itertools.product([-1, 0, 5], repeat=2))
    names = [sign + name for sign in "su" for name in ("lt", "le", "gt", "ge")]
    table = tabulate([f"arith.cmpi {n}, %a, %b : i8" for n in names], "i8", "i1", points)
    for name, row in zip(names, table):
        read = (lambda n: n % 256) if name[0] == "u" else int
        assert row == [getattr(operator, name[1:])(read(a), read(b)) for a, b in points]

    points = list(itertools.product([-1, 0, math.nan], repeat=2))
    names = [kind + name for kind in "ou" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    table = tabulate([f"arith.cmpf {n}, %a, %b : f32" for n in names], "f32", "i1", points)
    for name, row in zip(names, table):
        holds = getattr(operator, name[1:])
        assert row == [name[0] == "u" if math.isnan(a + b) else holds(a, b) for a, b in points]


REAL = {
    "arith.addf %a, %b": np.add,
    "arith.divf %a, %b": np.divide,
    "arith.remf %a, %b": np.fmod,
    "arith.maximumf %a, %b": np.maximum,
    "arith.minnumf %a, %b": np.fmin,
    "math.atan2 %a, %b": np.arctan2,
    "math.powf %a, %b": np.power,
    "math.copysign %a, %b": np.copysign,
    "math.fma %a, %b, %a": lambda a, b: a * b + a,
    "math.rsqrt %a": lambda a, _: 1 / np.sqrt(a),
    "math.round %a": lambda a, _: np.trunc(a + np.copysign(0.5, a)),
    "math.roundeven %a": lambda a, _: np.rint(a),
    "math.erf %a": lambda a, _: np.vectorize(math.erf)(a),
    "math.asinh %a": lambda a, _: np.arcsinh(a),
    **{
        f"math.{name} %a": lambda a, _, name=name: getattr(np, name)(a)
        for name in ("exp", "expm1", "log1p", "log2", "cbrt", "tanh", "cos", "ceil", "sqrt")
    },
}


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
def test_floats_are_rounded_to_their_type(type):
    dtype = DTYPES[type]
    points = list(itertools.product([0.0, 0.3, -2.5, 7, math.inf, math.nan], repeat=2))
    table = tabulate([f"{line} : {type}" for line in REAL], type, type, points)
    a, b = np.array(points, dtype).astype(float).T
    for (line, rule), row in zip(REAL.items(), table):
        with np.errstate(all="ignore"):
            expected = rule(a, b).astype(dtype).astype(float)
        np.testing.assert_allclose(
            row, expected, 4 * float(ml_dtypes.finfo(dtype).eps), 0, True, line
        )


def test_narrowing_rounds_once():
    above_a_tie = 1 + 2**-11 + 2**-40
    assert tabulate(["arith.truncf %a : f64 to f16"], "f64", "f16", [(above_a_tie, 0)]) == [
        [1 + 2**-10]
    ]


COMPLEX = {
    "div %a, %b": operator.truediv,
    "mul %a, %b": operator.mul,
    "pow %a, %b": operator.pow,
    "conj %a": lambda a, _: a.conjugate(),
    "sign %a": lambda a, _: a / abs(a),
    "rsqrt %a": lambda a, _: a**-0.5,
    "expm1 %a": lambda a, _: cmath.exp(a) - 1,
    "log1p %a": lambda a, _: cmath.log(1 + a),
    **{
        f"{name} %a": lambda a, _, name=name: getattr(cmath, name)(a)
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
    },
}


@pytest.mark.parametrize(("type", "tolerance"), [("complex<f32>", 1e-4), ("complex<f64>", 1e-12)])
def test_complex_functions(type, tolerance):
    points = list(itertools.product([1 + 2j, -3 + 0.5j, 0.1 - 0.2j, -4 - 1j, 2], repeat=2))
    table = tabulate([f"complex.{line} : {type}" for line in COMPLEX], type, type, points)
    for (line, rule), row in zip(COMPLEX.items(), table):
        np.testing.assert_allclose(row, [rule(*p) for p in points], tolerance, 0, True, line)


CASTS = """
func.func @main() {
  %i = arith.constant -3 : i8
  %t = arith.constant true
  %f = arith.constant -2.75 : f32
  %z = arith.constant -0.0 : f32
  %big = arith.constant 3.0e9 : f64
  %k = complex.constant [3.0 : f32, -4.0 : f32] : complex<f32>
  %h = arith.truncf %f : f32 to bf16
  %e = arith.extsi %i : i8 to i32
  %s, %carry = arith.addui_extended %i, %i : i8, i1
  vector.print %s : i8
  vector.print %carry : i1
"""
RESULTS = {
    "arith.extui %i : i8 to i32": 253,
    "arith.extsi %t : i1 to i64": -1,
    "arith.index_castui %i : i8 to index": 253,
    "arith.index_cast %i : i8 to index": 2**64 - 3,
    "arith.trunci %i : i8 to i1": 1,
    "arith.uitofp %i : i8 to f32": 253,
    "arith.sitofp %t : i1 to f64": -1,
    "arith.fptosi %f : f32 to i16": -2,
    "arith.fptoui %big : f64 to i32": 3 * 10**9 - 2**32,
    "arith.extf %z : f32 to f64": "-0",
    "arith.bitcast %f : f32 to i32": int(np.float32(-2.75).view(np.int32)),
    "arith.bitcast %h : bf16 to i16": int(np.float32(-2.75).view(np.int32)) >> 16,
}


def test_casts():
    lines = (
        f"%r{n} = {line}\nvector.print %r{n} : {line.split()[-1]}" for n, line in enumerate(RESULTS)
    )
    text = CASTS + "\n".join(lines) + "\nreturn\n}"
    assert printed(text).split() == ["-6", "1", *map(str, RESULTS.values())]
    assert reference(text) in (None, printed(text))


@pytest.mark.parametrize(("wide", "narrow"), [("f64", "f32"), ("f64", "f16"), ("f32", "bf16")])
def test_rounding_modes(wide, narrow):
    modes = ["downward", "upward", "toward_zero", "to_nearest_away", "to_nearest_even"]
    info = ml_dtypes.finfo(DTYPES[narrow])
    step, tiny, most = float(info.eps), float(info.smallest_subnormal), float(info.max)
    rows = {
        1 + step / 2: [1, 1 + step, 1, 1 + step, 1],
        1 + step * 3 / 4: [1, 1 + step, 1, 1 + step, 1 + step],
        1 + step: [1 + step] * 5,
        tiny / 4: [0, tiny, 0, 0, 0],
        most * (1 + step / 8): [most, math.inf, most, most, most],
        math.inf: [math.inf] * 5,
    }
    rows |= {-x: [-row[n] for n in (1, 0, 2, 3, 4)] for x, row in rows.items()}
    lines = [f"arith.truncf %a {mode} : {wide} to {narrow}" for mode in modes]
    found = tabulate(lines, wide, narrow, [(x, x) for x in rows])
    assert list(map(list, zip(*found))) == list(rows.values())
    text = f"func.func @f(%a: {wide}) {{\n%r = {lines[1]}\nreturn\n}}"
    assert lines[1] in syntax.show(syntax.parse(text))
