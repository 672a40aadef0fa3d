"""SciPy. The first path of each kernel is also the reference for every library."""

from typing import Any

import numpy as np
import scipy
from scipy.sparse import coo_array, csr_array

from benchmarks.inputs import Shape
from benchmarks.libraries import Paths
from benchmarks.libraries.fibers import split_into_fibers

VERSION = scipy.__version__

GATHER_BLOCK = 2048  # Entries at a time, so that the rows gathered for them stay in cache


def set_threads(count: int) -> None:
    """SciPy's sparse kernels have only one."""


def export(result: Any) -> Any:
    return result


def spmv(A: csr_array, x: np.ndarray) -> Paths:
    return {"matmul": lambda: A @ x}


def spmv_t(A: csr_array, x: np.ndarray) -> Paths:
    return spmv(A.T, x)  # A view of the same arrays


spmm = spmv


def sddmm(A: csr_array, U: np.ndarray, V: np.ndarray) -> Paths:
    def gather() -> csr_array:
        rows = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
        values = np.empty_like(A.data)
        for start in range(0, A.nnz, GATHER_BLOCK):
            block = slice(start, start + GATHER_BLOCK)
            left, right = U.take(rows[block], axis=0), V.take(A.indices[block], axis=0)
            np.einsum("ek,ek->e", left, right, out=values[block])
        values *= A.data
        return csr_array((values, A.indices, A.indptr), shape=A.shape)

    return {"gather": gather}


def spgemm(A: csr_array) -> Paths:
    def sorted_product() -> csr_array:
        product = A @ A
        product.sort_indices()
        return product

    return {"matmul": sorted_product}


def triangles(L: csr_array) -> Paths:
    return {"matmul": lambda: ((L @ L) * L).data.sum()}


def add(A: csr_array, B: csr_array) -> Paths:
    return {"add": lambda: A + B}


def add3(A: csr_array, B: csr_array, C: csr_array) -> Paths:
    return {"add": lambda: A + B + C}


def multiply(A: csr_array, B: csr_array) -> Paths:
    return {"multiply": lambda: A * B}


def row_sum(A: csr_array) -> Paths:
    return {"sum": lambda: A.sum(axis=1)} | spmv(A, np.ones(A.shape[1]))


def column_sum(A: csr_array) -> Paths:
    return {"sum": lambda: A.sum(axis=0)} | spmv_t(A, np.ones(A.shape[0]))


def coo_to_csr(coords: np.ndarray, values: np.ndarray, shape: Shape) -> Paths:
    def convert() -> csr_array:
        return coo_array((values, tuple(coords)), shape=shape).tocsr()

    # Counting sorts by column and then by row leave nothing for the comparison sort to do.
    def through_csc() -> csr_array:
        entries = coo_array((values, tuple(coords)), shape=shape)
        entries.has_canonical_format = True  # Duplicates are summed at the end instead.
        matrix = entries.tocsc().tocsr()
        matrix.sum_duplicates()
        return matrix

    return {"tocsr": convert, "through CSC": through_csc}


def csr_to_csc(A: csr_array) -> Paths:
    return {"tocsc": A.tocsc}


def mttkrp(T: coo_array, B: np.ndarray, C: np.ndarray) -> Paths:
    slices, j, entries = split_into_fibers(T)

    def by_fibers() -> np.ndarray:
        partial = entries @ C
        partial *= B.take(j, axis=0)
        return slices @ partial

    return {"fibers": by_fibers}
