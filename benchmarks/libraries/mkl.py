"""Intel MKL's inspector-executor routines, through ctypes, with 32-bit indices.

Only the sparse product calls `mkl_sparse_order`. Sums and conversions come out sorted, as the check
confirms on every run, and ordering them again would nearly double the time of a transposition.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_double, c_float, c_int, c_void_p
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.ctypeslib import as_array
from scipy.sparse import coo_array, csr_array

from benchmarks.inputs import Shape
from benchmarks.libraries import Paths
from benchmarks.libraries.fibers import split_into_fibers

PACKAGE = distribution("mkl")
VERSION = PACKAGE.version

# From mkl_spblas.h and mkl_service.h
ZERO_BASED = 0
AS_IS, TRANSPOSE = 10, 11
MEMORY_NONE = 80
ROW_MAJOR = 101
INTERFACE_LP64 = 0

EXPECTED_CALLS = 1_000_000  # So many that any analysis is worth its cost


class Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


GENERAL = Description(type=20, mode=42, diag=50)


def load_runtime() -> ctypes.CDLL:
    path = next(file for file in PACKAGE.files if file.name.startswith("libmkl_rt."))
    runtime = ctypes.CDLL(str(path.locate()))
    runtime.MKL_Set_Interface_Layer(INTERFACE_LP64)
    return runtime


lib = load_runtime()


def ok(status: int) -> None:
    if status:
        raise RuntimeError(f"MKL returned status {status}")


def pointer(array: np.ndarray) -> Any:
    """Several times cheaper than `array.ctypes`, which would show on the small inputs."""
    return byref(ctypes.c_char.from_buffer(array))


class Matrix:
    """Owns the handle that `make` writes, and keeps alive the arrays that the handle borrows."""

    def __init__(self, make: Callable[[Any], int], borrowed: object = None) -> None:
        self._as_parameter_ = c_void_p()
        self.borrowed = borrowed
        ok(make(byref(self._as_parameter_)))

    def __del__(self) -> None:
        if self._as_parameter_:
            lib.mkl_sparse_destroy(self)


class Transposed:
    """A matrix in CSC, held as its transpose in CSR."""

    def __init__(self, transpose: Matrix) -> None:
        self.transpose = transpose


def from_csr(A: csr_array) -> Matrix:
    create = lib.mkl_sparse_s_create_csr if A.dtype == np.float32 else lib.mkl_sparse_d_create_csr
    starts = A.indptr.astype(np.int32, copy=False)
    arrays = (starts, starts[1:], A.indices.astype(np.int32, copy=False), A.data)
    return Matrix(lambda out: create(out, ZERO_BASED, *A.shape, *map(pointer, arrays)), arrays)


def ordered(matrix: Matrix) -> Matrix:
    ok(lib.mkl_sparse_order(matrix))
    return matrix


def converted(matrix: Matrix, operation: int) -> Matrix:
    return Matrix(lambda out: lib.mkl_sparse_convert_csr(matrix, operation, out))


def plus(a: Matrix, b: Matrix) -> Matrix:
    return Matrix(lambda out: lib.mkl_sparse_d_add(AS_IS, a, c_double(1), b, out))


def to_csr(matrix: Matrix) -> csr_array:
    base, rows, columns = c_int(), c_int(), c_int()
    starts, ends, indices = (POINTER(c_int)() for _ in range(3))
    values = POINTER(c_double)()
    outputs = (base, rows, columns, starts, ends, indices, values)
    ok(lib.mkl_sparse_d_export_csr(matrix, *map(byref, outputs)))
    indptr = np.insert(as_array(ends, (rows.value,)), 0, starts[0])
    entries = (int(indptr[-1]),)
    arrays = (as_array(values, entries), as_array(indices, entries), indptr)
    return csr_array(arrays, shape=(rows.value, columns.value), copy=True)


def times_vector(matrix: Matrix, operation: int, x: np.ndarray, length: int) -> Callable:
    mv, one, zero, source = lib.mkl_sparse_d_mv, c_double(1), c_double(0), pointer(x)

    def product() -> np.ndarray:
        y = np.empty(length)
        ok(mv(operation, one, matrix, GENERAL, source, zero, pointer(y)))
        return y

    return product


def times_matrix(matrix: Matrix, X: np.ndarray, rows: int) -> np.ndarray:
    single = X.dtype == np.float32
    mm, real = (lib.mkl_sparse_s_mm, c_float) if single else (lib.mkl_sparse_d_mm, c_double)
    width = X.shape[1]
    Y = np.empty((rows, width), X.dtype)
    source, target = (pointer(X), width, width), (pointer(Y), width)
    ok(mm(AS_IS, real(1), matrix, GENERAL, ROW_MAJOR, *source, real(0), *target))
    return Y


def hinted_for_vectors(A: csr_array, operation: int) -> Matrix:
    matrix = from_csr(A)
    if operation == TRANSPOSE:
        # No library may keep a transposed copy, which MKL otherwise makes here.
        ok(lib.mkl_sparse_set_memory_hint(matrix, MEMORY_NONE))
    ok(lib.mkl_sparse_set_mv_hint(matrix, operation, GENERAL, EXPECTED_CALLS))
    ok(lib.mkl_sparse_optimize(matrix))
    return matrix


def hinted_for_matrices(A: csr_array, width: int) -> Matrix:
    matrix = from_csr(A)
    ok(lib.mkl_sparse_set_mm_hint(matrix, AS_IS, GENERAL, ROW_MAJOR, width, EXPECTED_CALLS))
    ok(lib.mkl_sparse_optimize(matrix))
    return matrix


def vector_paths(A: csr_array, operation: int, x: np.ndarray, length: int) -> Paths:
    return {
        "mv": times_vector(from_csr(A), operation, x, length),
        "hinted mv": times_vector(hinted_for_vectors(A, operation), operation, x, length),
    }


def set_threads(count: int) -> None:
    lib.MKL_Set_Num_Threads(count)


def export(result: np.ndarray | Matrix | Transposed) -> Any:
    if isinstance(result, Transposed):
        return to_csr(result.transpose).T
    return to_csr(result) if isinstance(result, Matrix) else result


def spmv(A: csr_array, x: np.ndarray) -> Paths:
    return vector_paths(A, AS_IS, x, A.shape[0])


def spmv_t(A: csr_array, x: np.ndarray) -> Paths:
    return vector_paths(A, TRANSPOSE, x, A.shape[1])


def spmm(A: csr_array, X: np.ndarray) -> Paths:
    plain, hinted, rows = from_csr(A), hinted_for_matrices(A, X.shape[1]), A.shape[0]
    return {
        "mm": lambda: times_matrix(plain, X, rows),
        "hinted mm": lambda: times_matrix(hinted, X, rows),
    }


def spgemm(A: csr_array) -> Paths:
    a = from_csr(A)
    return {"spmm": lambda: ordered(Matrix(lambda out: lib.mkl_sparse_spmm(AS_IS, a, a, out)))}


def add(A: csr_array, B: csr_array) -> Paths:
    a, b = map(from_csr, (A, B))
    return {"add": lambda: plus(a, b)}


def add3(A: csr_array, B: csr_array, C: csr_array) -> Paths:
    a, b, c = map(from_csr, (A, B, C))
    return {"add": lambda: plus(plus(a, b), c)}


def row_sum(A: csr_array) -> Paths:
    return spmv(A, np.ones(A.shape[1]))


def column_sum(A: csr_array) -> Paths:
    return spmv_t(A, np.ones(A.shape[0]))


def coo_to_csr(coords: np.ndarray, values: np.ndarray, shape: Shape) -> Paths:
    arguments = (ZERO_BASED, *shape, len(values), *map(pointer, (*coords, values)))

    def convert() -> Matrix:
        entries = Matrix(lambda out: lib.mkl_sparse_d_create_coo(out, *arguments))
        return converted(entries, AS_IS)

    return {"convert_csr": convert}


def csr_to_csc(A: csr_array) -> Paths:
    a = from_csr(A)
    return {"convert_csr": lambda: Transposed(converted(a, TRANSPOSE))}


def mttkrp(T: coo_array, B: np.ndarray, C: np.ndarray) -> Paths:
    fibers = split_into_fibers(T)
    slices, entries = (hinted_for_matrices(M, C.shape[1]) for M in (fibers.slices, fibers.entries))

    def by_fibers() -> np.ndarray:
        partial = times_matrix(entries, C, len(fibers.j))
        partial *= B.take(fibers.j, axis=0)
        return times_matrix(slices, partial, T.shape[0])

    return {"fibers": by_fibers}
