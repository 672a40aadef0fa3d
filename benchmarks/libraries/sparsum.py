"""Sparsum, through its public interface, with one path for each kernel."""

from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

import sparsum as ss
from benchmarks.inputs import Shape
from benchmarks.libraries import Paths

VERSION = version("sparsum")


def set_threads(count: int) -> None:
    ss.set_num_threads(count)


def export(result: Any) -> Any:
    if not isinstance(result, ss.Tensor):
        return np.asarray(result)
    return result.to_numpy() if result.format.is_dense else result.to_scipy()


def spmv(A: csr_array, x: np.ndarray) -> Paths:
    a = ss.asarray(A)
    return {"matmul": lambda: a @ x}


def spmv_t(A: csr_array, x: np.ndarray) -> Paths:
    a = ss.asarray(A)
    return {"matmul": lambda: a.T @ x}


def spmv_tuned(A: csr_array, x: np.ndarray) -> Paths:
    a = ss.tune(A)
    return {"matmul": lambda: a @ x}


def spmv_t_tuned(A: csr_array, x: np.ndarray) -> Paths:
    a = ss.tune(A, lambda a: a.T @ x)
    return {"matmul": lambda: a.T @ x}


spmm = spmv


def sddmm(A: csr_array, U: np.ndarray, V: np.ndarray) -> Paths:
    a = ss.asarray(A)
    fused = ss.jit(lambda a, U, V: a * (U @ V.T))
    return {"jit": lambda: fused(a, U, V)}


def spgemm(A: csr_array) -> Paths:
    a = ss.asarray(A)
    return {"matmul": lambda: a @ a}


def triangles(L: csr_array) -> Paths:
    lower = ss.asarray(L)
    fused = ss.jit(lambda L: ((L @ L) * L).sum())
    return {"jit": lambda: fused(lower)}


def add(A: csr_array, B: csr_array) -> Paths:
    a, b = map(ss.asarray, (A, B))
    return {"add": lambda: a + b}


def add3(A: csr_array, B: csr_array, C: csr_array) -> Paths:
    a, b, c = map(ss.asarray, (A, B, C))
    fused = ss.jit(lambda a, b, c: a + b + c)
    return {"jit": lambda: fused(a, b, c)}


def multiply(A: csr_array, B: csr_array) -> Paths:
    a, b = map(ss.asarray, (A, B))
    return {"multiply": lambda: a * b}


def row_sum(A: csr_array) -> Paths:
    a = ss.asarray(A)
    return {"sum": lambda: a.sum(axis=1)}


def column_sum(A: csr_array) -> Paths:
    a = ss.asarray(A)
    return {"sum": lambda: a.sum(axis=0)}


def coo_to_csr(coords: np.ndarray, values: np.ndarray, shape: Shape) -> Paths:
    return {"from_coords": lambda: ss.from_coords(coords, values, shape, format="csr")}


def csr_to_csc(A: csr_array) -> Paths:
    a = ss.asarray(A)
    return {"asformat": lambda: a.asformat("csc")}


def mttkrp(T: coo_array, B: np.ndarray, C: np.ndarray) -> Paths:
    t = ss.from_coords(np.array(T.coords, np.int32), T.data, T.shape, format="csf")
    return {"einsum": lambda: ss.einsum("ijk,jr,kr->ir", t, B, C)}
