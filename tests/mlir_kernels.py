"""Writes `linalg.generic` operations as text, and computes what they mean point by point."""

import re
from itertools import product

import numpy as np

ENCODINGS = "".join(
    f"#{name} = #sparse_tensor.encoding<{{map = {levels}}}>\n"
    for name, levels in {
        "SV": "(i) -> (i : compressed)",
        "CSR": "(i, j) -> (i : dense, j : compressed)",
        "CSC": "(i, j) -> (j : dense, i : compressed)",
        "DCSR": "(i, j) -> (i : compressed, j : compressed)",
        "CD": "(i, j) -> (i : compressed, j : dense)",
        "DD": "(i, j) -> (j : dense, i : dense)",
        "COO": "(i, j) -> (i : compressed(nonunique), j : singleton)",
        "BSR": "(i, j) -> (i floordiv 2 : dense, j floordiv 2 : compressed,"
        " i mod 2 : dense, j mod 2 : dense)",
        "CSF": "(i, j, k) -> (i : compressed, j : compressed, k : compressed)",
        "C4": "(i, j, k, l) -> (i : dense, j : compressed, k : compressed, l : compressed)",
    }.items()
)
ELEMENTS = {"bool": "i1", "int8": "i8", "int32": "i32", "int64": "i64", "float16": "f16"} | {
    "float32": "f32",
    "float64": "f64",
    "complex128": "complex<f64>",
}


def sparse_array(rng, *shape, dtype=np.int32, density=0.4):
    values = rng.integers(1, 6, shape) * rng.choice([-1, 1], shape)
    return (values * (rng.random(shape) < density)).astype(dtype)


def type_of(array, encoding="-", dynamic=False):
    sizes = "".join("?x" if dynamic else f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{ELEMENTS[array.dtype.name]}{f', #{encoding}' * (encoding != '-')}>"


def function(types, results, body):
    """`@f`, whose arguments are `%t0` and so on, and whose results are `%r0` and so on."""
    params = ", ".join(f"%t{n}: {type}" for n, type in enumerate(types))
    names, kinds = ", ".join(f"%r{n}" for n in range(len(results))), ", ".join(results)
    ending = f"return {names} : {kinds}" if results else "return"
    return f"{ENCODINGS}func.func @f({params}) -> ({kinds}) {{\n{body}\n{ending}\n}}\n"


def generic(loops, maps, types, body, outputs=1):
    """`maps` are separated by `;`. The body's arguments are `%a`, `%b`... and `%x`, `%y`."""
    maps, count = maps.split(";"), len(types) - outputs
    attributes = ", ".join(f"affine_map<({', '.join(loops)}) -> ({map})>" for map in maps)
    kinds = ", ".join('"parallel"' if loop in maps[-1] else '"reduction"' for loop in loops)
    names = [*"abcd"[:count], *"xy"[:outputs]]
    scalars = (re.match(r"tensor<(?:[\d?]+x)*(complex<\w+>|\w+)", type)[1] for type in types)
    args = ", ".join(f"%{name}: {scalar}" for name, scalar in zip(names, scalars, strict=True))

    def group(word, numbers):
        values, own = ", ".join(f"%t{n}" for n in numbers), ", ".join(types[n] for n in numbers)
        return f"{word}({values} : {own})" if numbers else ""

    results = types[count:]
    operation = f"""{", ".join(f"%r{n}" for n in range(outputs))} = linalg.generic
        {{indexing_maps = [{attributes}], iterator_types = [{kinds}]}}
        {group("ins", range(count))} {group("outs", range(count, len(types)))} {{
      ^bb0({args}):
        {body}
      }} -> ({", ".join(results)})"""
    return function(types, results, operation)


def point_by_point(loops, maps, arrays, step, outputs=1):
    """Runs `step` on dense arrays, once for each point of the loops, in the written order."""
    maps = [m.replace("floordiv", "//").replace("mod", "%") for m in maps.split(";")]
    results = [m.split(",") for m in maps]
    extents = {
        name.strip(): size
        for names, array in zip(results, arrays, strict=True)
        for name, size in zip(names, array.shape, strict=False)
    }
    arrays = [array.copy() for array in arrays]
    for point in product(*(range(extents[loop]) for loop in loops)):
        places = [
            eval(f"({m},)" if m.strip() else "()", dict(zip(loops, point, strict=True)))
            for m in maps
        ]
        with np.errstate(all="ignore"):
            new = step(*(array[at] for array, at in zip(arrays, places, strict=True)))
        for n, value in enumerate([new] if outputs == 1 else new, len(arrays) - outputs):
            arrays[n][places[n]] = value
    return arrays[-outputs:]


def _op(name, type="i32", args="%x, %a"):
    return f"%v = arith.{name} {args} : {type}\n linalg.yield %v : {type}"


MULTIPLY_ADD = "%p = arith.muli %a, %b : i32\n" + _op("addi", args="%x, %p")


_PRODUCTS = MULTIPLY_ADD, lambda a, b, x: x + a * b
_DIFFERENCE = _op("subi", args="%a, %b"), lambda a, b, x: a - b
_LEAST_UNSIGNED = _op("minui"), lambda a, x: min(a, x, key=np.uint32)


# For each: the loops, the maps, the operands' shapes and encodings, and the body, twice.
KERNELS = {
    "matvec": ("ij", "i,j;j;i", "4,6 CSR; 6 -; 4 -", *_PRODUCTS),
    "transposed": ("ij", "i,j;i;j", "4,6 COO; 4 -; 6 -", *_PRODUCTS),
    "sparse product": ("ijk", "k,i;k,j;i,j", "5,4 CSR; 5,6 DCSR; 4,6 CSR", *_PRODUCTS),
    "blocks": ("ijk", "i,k;k,j;i,j", "4,6 BSR; 6,4 CSR; 4,4 BSR", *_PRODUCTS),
    "dense levels": ("ijk", "i,k;k,j;i,j", "4,6 DD; 6,9 CD; 4,9 DD", *_PRODUCTS),
    "strided": ("ik", "2*i+3*k+1;k;i", "16 SV; 3 -; 4 SV", *_PRODUCTS),
    "reversed": ("i", "6-i;i;i", "7 SV; 7 -; 7 -", *_PRODUCTS),
    "two reversed": ("ik", "6-i-k;k;i", "7 SV; 3 -; 5 -", *_PRODUCTS),
    "constant row": ("i", "2,i;i,i;i", "4,5 DCSR; 5,5 CSC; 5 SV", *_PRODUCTS),
    "digits": ("i", "i floordiv 3,i mod 3;i floordiv 2;i", "4,3 CSR; 6 -; 12 SV", *_PRODUCTS),
    "cut loops": ("ij", "(i+3) floordiv 2,(j-1) mod 3+2;j;i", "6,6 CSR; 17 SV; 7 SV", *_PRODUCTS),
    "tiled": ("ij", "i mod 4,j mod 3;i,j;i,j", "4,6 DCSR; 9,7 CSR; 9,7 CSR", *_PRODUCTS),
    "circular": ("ij", "(i+j) mod 5;j;i", "5 SV; 3 -; 5 -", *_PRODUCTS),
    "scattered": ("ij", "i;j;i+j", "4 SV; 3 -; 6 -", *_PRODUCTS),
    "diagonal result": ("i", "i;i,i", "4 SV; 4,4 -", "linalg.yield %a : i32", lambda a, x: a),
    "out minus in": ("ij", "i,j;i", "4,6 CSC; 4 -", _op("subi"), lambda a, x: x - a),
    "maximum": ("ij", "i,j;i", "9,2 DCSR; 9 -", _op("maxsi"), max),
    "sparse minimum": ("ij", "i,j;j", "2,9 CSR; 9 SV", _op("minsi"), min),
    "unsigned minimum": ("ij", "i,j;i", "9,2 CSR; 9 -", *_LEAST_UNSIGNED),
    "product": ("ij", "i,j;i", "9,2 CSR; 9 -", _op("muli"), lambda a, x: a * x),
    "and": ("ij", "i,j;j", "2,9 CSR; 9 -", _op("andi"), lambda a, x: a & x),
    "xor": ("ijk", "i,j,k;", "3,4,5 CSF; -", _op("xori"), lambda a, x: a ^ x),
    "repeated": ("ij", "i;i,j", "4 -; 4,6 DD", "linalg.yield %a : i32", lambda a, x: a),
    "union": ("ij", "i,j;j,i;i,j", "4,6 CSR; 6,4 CSR; 4,6 COO", *_DIFFERENCE),
    "broadcast": ("ij", "j;i,j", "6 SV; 4,6 CSC", _op("maxsi"), max),
}  # fmt: skip

_HORNER = "%two = arith.constant 2 : i32\n %t = arith.muli %x, %two : i32\n" + _op(
    "addi", args="%t, %a"
)

_NEGATING = _op("subi", args="%a, %x"), lambda a, x: a - x

# Reductions that have to see every element, in order.
RECURRENCES = {
    "in minus out": ("ij", "i,j;i", "4,7 DCSR; 4 -", *_NEGATING),
    "horner": ("ij", "i,j;", "3,4 CSC; -", _HORNER, lambda a, x: 2 * x + a),
    "horner by columns": ("ij", "i,j;j", "3,20 CSR; 20 SV", _HORNER, lambda a, x: 2 * x + a),
    "dense horner": ("ij", "i,j;j", "5,40 -; 40 -", _HORNER, lambda a, x: 2 * x + a),
    "last": ("ij", "i,j;i", "5,40 CSR; 5 -", "linalg.yield %a : i32", lambda a, x: a),
    "windows": ("ik", "i+k;k;i", "9 SV; 3 -; 7 -", _HORNER, lambda a, b, x: 2 * x + a),
}  # fmt: skip


def instance(kernel, rng, dynamic=False):
    """The text, its operands as arrays, and the result."""
    loops, maps, operands, body, step = kernel
    specs = [operand.split() for operand in operands.split(";")]
    shapes = [eval(f"({spec[0]},)") if len(spec) > 1 else () for spec in specs]
    arrays = [np.asarray(sparse_array(rng, *shape, density=0.6)) for shape in shapes]
    types = [type_of(a, spec[-1], dynamic) for a, spec in zip(arrays, specs, strict=True)]
    return generic(loops, maps, types, body), arrays, point_by_point(loops, maps, arrays, step)[0]
