"""SuiteSparse:GraphBLAS 10, through its C API, with 32-bit indices.

It has separate kernels for adding a product into a full result, so dense results try those too.
"""

from typing import Any, Self

import numpy as np
import suitesparse_graphblas
from scipy.sparse import csc_array, csr_array
from suitesparse_graphblas import ffi, lib

from benchmarks.inputs import Shape
from benchmarks.libraries import Paths

VERSION = suitesparse_graphblas.__version__

suitesparse_graphblas.initialize()

NULL = ffi.NULL
FP32, FP64 = lib.GrB_FP32, lib.GrB_FP64
TYPES = {"float32": FP32, "float64": FP64, "uint32": lib.GrB_UINT32}
PLUS_32, PLUS_64 = lib.GrB_PLUS_FP32, lib.GrB_PLUS_FP64
PLUS_TIMES_32, PLUS_TIMES_64 = lib.GrB_PLUS_TIMES_SEMIRING_FP32, lib.GrB_PLUS_TIMES_SEMIRING_FP64


def ok(info: int) -> None:
    if info:
        raise RuntimeError(f"GraphBLAS returned {info}")


class Owner:
    """Owns a handle, and keeps alive the arrays that the handle borrows."""

    borrowed: object = None

    def __init__(self, pointer_type: str, new: Any, free: Any, *arguments: Any) -> None:
        self._pointer = ffi.gc(ffi.new(pointer_type), free)
        ok(new(self._pointer, *arguments))
        self.handle = self._pointer[0]


class Vector(Owner):
    def __init__(self, length: int) -> None:
        super().__init__("GrB_Vector*", lib.GrB_Vector_new, lib.GrB_Vector_free, FP64, length)
        self.length = length

    def complete(self, info: int) -> Self:
        """Finish the operation that returned `info`."""
        ok(info or lib.GrB_Vector_wait(self.handle, lib.GrB_MATERIALIZE))
        return self


class Matrix(Owner):
    def __init__(self, element: Any, shape: Shape) -> None:
        super().__init__("GrB_Matrix*", lib.GrB_Matrix_new, lib.GrB_Matrix_free, element, *shape)
        self.element, self.shape = element, shape

    def complete(self, info: int) -> Self:
        """Finish the operation that returned `info`, which includes sorting its result."""
        ok(info or lib.GrB_Matrix_wait(self.handle, lib.GrB_MATERIALIZE))
        return self


class DenseMatrix(Matrix):
    """A result that stands for a dense array, whichever entries it stores."""


class ColumnMatrix(Matrix):
    def __init__(self, element: Any, shape: Shape) -> None:
        super().__init__(element, shape)
        orientation = lib.GrB_STORAGE_ORIENTATION_HINT
        ok(lib.GrB_Matrix_set_INT32(self.handle, lib.GrB_COLMAJOR, orientation))


def lend(vector: Any, array: np.ndarray) -> None:
    """Make a GrB_Vector a read-only view of `array`."""
    data = ffi.new("void**", ffi.from_buffer(array))
    element = TYPES[array.dtype.name]
    ok(
        lib.GxB_Vector_load(
            vector, data, element, array.size, array.nbytes, lib.GxB_IS_READONLY, NULL
        )
    )


def unsigned(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.int32, copy=False).view(np.uint32)


def from_vector(array: np.ndarray) -> Vector:
    vector = Vector(0)
    lend(vector.handle, array)
    vector.length, vector.borrowed = len(array), array
    return vector


def from_parts(shape: Shape, sparsity: int, **parts: np.ndarray) -> Matrix:
    """A matrix held by rows that borrows `parts`, named as in GxB_Container."""
    container = Owner("GxB_Container*", lib.GxB_Container_new, lib.GxB_Container_free)
    fields = container.handle
    fields.nrows, fields.ncols = shape
    fields.nvals, fields.format, fields.orientation = parts["x"].size, sparsity, lib.GrB_ROWMAJOR
    for name, array in parts.items():
        lend(getattr(fields, name), array)
    matrix = Matrix(TYPES[parts["x"].dtype.name], shape)
    matrix.borrowed = parts
    return matrix.complete(lib.GxB_load_Matrix_from_Container(matrix.handle, fields, NULL))


def from_csr(A: csr_array) -> Matrix:
    return from_parts(
        A.shape, lib.GxB_SPARSE, p=unsigned(A.indptr), i=unsigned(A.indices), x=A.data
    )


def from_dense(X: np.ndarray) -> Matrix:
    return from_parts(X.shape, lib.GxB_FULL, x=X)


def pointer(ctype: str, array: np.ndarray) -> Any:
    return ffi.from_buffer(f"{ctype}[]", array)


def to_numpy(vector: Vector) -> np.ndarray:
    at, values = np.empty(vector.length, np.uint64), np.empty(vector.length)
    count = ffi.new("GrB_Index*", vector.length)
    outputs = (pointer("GrB_Index", at), pointer("double", values), count)
    ok(lib.GrB_Vector_extractTuples_FP64(*outputs, vector.handle))
    dense = np.zeros(vector.length)
    dense[at[: count[0]]] = values[: count[0]]
    return dense


def to_scipy(matrix: Matrix) -> csr_array | csc_array:
    by_column = isinstance(matrix, ColumnMatrix)
    layout, kind = (lib.GrB_CSC_FORMAT, csc_array) if by_column else (lib.GrB_CSR_FORMAT, csr_array)
    single = matrix.element == FP32
    ctype, write = ("float", "FP32") if single else ("double", "FP64")
    sizes = [ffi.new("GrB_Index*") for _ in range(3)]
    ok(lib.GrB_Matrix_exportSize(*sizes, layout, matrix.handle))
    indptr, indices = (np.empty(size[0], np.int64) for size in sizes[:2])
    values = np.empty(sizes[2][0], np.float32 if single else np.float64)
    outputs = (pointer("GrB_Index", indptr), pointer("GrB_Index", indices), pointer(ctype, values))
    ok(getattr(lib, f"GrB_Matrix_export_{write}")(*outputs, *sizes, layout, matrix.handle))
    return kind((values, indices, indptr), shape=matrix.shape)


def descriptor(field: int, value: int) -> Owner:
    settings = Owner("GrB_Descriptor*", lib.GrB_Descriptor_new, lib.GrB_Descriptor_free)
    ok(lib.GrB_Descriptor_set_INT32(settings.handle, value, field))
    return settings


def elementwise(function: Any, operator: Any, a: Matrix, b: Matrix) -> Matrix:
    c = Matrix(a.element, a.shape)
    return c.complete(function(c.handle, NULL, NULL, operator, a.handle, b.handle, NULL))


def plus(a: Matrix, b: Matrix) -> Matrix:
    return elementwise(lib.GrB_Matrix_eWiseAdd_BinaryOp, PLUS_64, a, b)


def times(a: Matrix, b: Matrix) -> Matrix:
    operator = lib.GrB_TIMES_FP32 if a.element == FP32 else lib.GrB_TIMES_FP64
    return elementwise(lib.GrB_Matrix_eWiseMult_BinaryOp, operator, a, b)


def mxm(
    c: Matrix, a: Matrix, b: Matrix, *, mask: Any = NULL, accumulate: Any = NULL, how: Any = NULL
) -> int:
    semiring = PLUS_TIMES_32 if c.element == FP32 else PLUS_TIMES_64
    return lib.GrB_mxm(c.handle, mask, accumulate, semiring, a.handle, b.handle, how)


def vector_paths(A: csr_array, x: np.ndarray, length: int, how: Any) -> Paths:
    a, u = from_csr(A), from_vector(x)

    def product(accumulate: Any) -> Vector:
        y = Vector(length)
        if accumulate != NULL:
            ok(lib.GrB_Vector_assign_FP64(y.handle, NULL, NULL, 0, lib.GrB_ALL, length, NULL))
        return y.complete(
            lib.GrB_mxv(y.handle, NULL, accumulate, PLUS_TIMES_64, a.handle, u.handle, how)
        )

    return {"mxv": lambda: product(NULL), "mxv into zeros": lambda: product(PLUS_64)}


def sum_paths(A: csr_array, length: int, how: Any) -> Paths:
    a, monoid = from_csr(A), lib.GrB_PLUS_MONOID_FP64

    def reduce() -> Vector:
        y = Vector(length)
        return y.complete(lib.GrB_Matrix_reduce_Monoid(y.handle, NULL, NULL, monoid, a.handle, how))

    return {"reduce": reduce}


def set_threads(count: int) -> None:
    ok(lib.GrB_Global_set_INT32(lib.GrB_GLOBAL, count, lib.GxB_NTHREADS))


def export(result: Vector | Matrix | float) -> Any:
    match result:
        case Vector():
            return to_numpy(result)
        case DenseMatrix():
            return to_scipy(result).toarray()
        case Matrix():
            return to_scipy(result)
    return np.float64(result)


def spmv(A: csr_array, x: np.ndarray) -> Paths:
    return vector_paths(A, x, A.shape[0], NULL)


def spmv_t(A: csr_array, x: np.ndarray) -> Paths:
    return vector_paths(A, x, A.shape[1], lib.GrB_DESC_T0)


def spmm(A: csr_array, X: np.ndarray) -> Paths:
    a, x, shape = from_csr(A), from_dense(X), (A.shape[0], X.shape[1])
    everywhere = (lib.GrB_ALL, shape[0], lib.GrB_ALL, shape[1])

    def product(accumulate: Any) -> Matrix:
        y = DenseMatrix(FP32, shape)
        if accumulate != NULL:
            ok(lib.GrB_Matrix_assign_FP32(y.handle, NULL, NULL, 0, *everywhere, NULL))
        return y.complete(mxm(y, a, x, accumulate=accumulate))

    return {"mxm": lambda: product(NULL), "mxm into zeros": lambda: product(PLUS_32)}


def sddmm(A: csr_array, U: np.ndarray, V: np.ndarray) -> Paths:
    a, u, v = from_csr(A), from_dense(U), from_dense(V)

    def masked() -> Matrix:
        dots = Matrix(FP32, a.shape)
        ok(mxm(dots, u, v, mask=a.handle, how=lib.GrB_DESC_ST1))
        return times(a, dots)

    return {"masked mxm": masked}


def spgemm(A: csr_array) -> Paths:
    a = from_csr(A)
    sort_each_row = descriptor(lib.GxB_SORT, True)

    def product(how: Any) -> Matrix:
        c = Matrix(FP64, a.shape)
        return c.complete(mxm(c, a, a, how=how))

    return {"mxm": lambda: product(NULL), "sorting mxm": lambda: product(sort_each_row.handle)}


def triangles(L: csr_array) -> Paths:
    """L holds ones, so masking by it is multiplying by it. L @ L.T has the same masked sum."""
    lower = from_csr(L)

    def count(how: Any) -> float:
        wedges, total = Matrix(FP64, L.shape), ffi.new("double*")
        ok(mxm(wedges, lower, lower, mask=lower.handle, how=how))
        ok(lib.GrB_Matrix_reduce_FP64(total, NULL, lib.GrB_PLUS_MONOID_FP64, wedges.handle, NULL))
        return total[0]

    return {
        "masked saxpy": lambda: count(lib.GrB_DESC_S),
        "masked dot": lambda: count(lib.GrB_DESC_ST1),
    }


def add(A: csr_array, B: csr_array) -> Paths:
    a, b = map(from_csr, (A, B))
    return {"eWiseAdd": lambda: plus(a, b)}


def add3(A: csr_array, B: csr_array, C: csr_array) -> Paths:
    a, b, c = map(from_csr, (A, B, C))
    return {"eWiseAdd": lambda: plus(plus(a, b), c)}


def multiply(A: csr_array, B: csr_array) -> Paths:
    a, b = map(from_csr, (A, B))
    return {"eWiseMult": lambda: times(a, b)}


def row_sum(A: csr_array) -> Paths:
    return sum_paths(A, A.shape[0], NULL) | spmv(A, np.ones(A.shape[1]))


def column_sum(A: csr_array) -> Paths:
    return sum_paths(A, A.shape[1], lib.GrB_DESC_T0) | spmv_t(A, np.ones(A.shape[0]))


def coo_to_csr(coords: np.ndarray, values: np.ndarray, shape: Shape) -> Paths:
    i, j, x = map(from_vector, (*unsigned(coords), values))

    def build() -> Matrix:
        c = Matrix(FP64, shape)
        return c.complete(
            lib.GxB_Matrix_build_Vector(c.handle, i.handle, j.handle, x.handle, PLUS_64, NULL)
        )

    return {"build": build}


def csr_to_csc(A: csr_array) -> Paths:
    a = from_csr(A)

    def copy_by_columns() -> Matrix:
        c = ColumnMatrix(FP64, a.shape)
        return c.complete(lib.GrB_transpose(c.handle, NULL, NULL, a.handle, lib.GrB_DESC_T0))

    return {"transpose": copy_by_columns}
