"""PyTorch's sparse CSR tensors on the CPU."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array, csc_array, csr_array
from torch import Tensor, from_numpy

from benchmarks.inputs import Shape
from benchmarks.libraries import Paths
from benchmarks.libraries.fibers import split_into_fibers

VERSION = str(torch.__version__)

warnings.filterwarnings("ignore", "Sparse CS. tensor support is in beta")
torch.sparse.check_sparse_tensor_invariants.disable()


def from_csr(A: csr_array) -> Tensor:
    """With 32-bit indices, which torch passes to MKL without a copy."""
    indptr, indices = (from_numpy(part.astype(np.int32)) for part in (A.indptr, A.indices))
    return torch.sparse_csr_tensor(indptr, indices, from_numpy(A.data), A.shape)


def for_products(A: csr_array) -> Tensor:
    """In COO, because torch neither sorts a product of CSR matrices nor offers a way to."""
    return from_csr(A).to_sparse_coo()


def set_threads(count: int) -> None:
    torch.set_num_threads(count)


def export(result: Tensor) -> Any:
    match result.layout:
        case torch.sparse_csr:
            kind, parts = csr_array, (result.values(), result.col_indices(), result.crow_indices())
        case torch.sparse_csc:
            kind, parts = csc_array, (result.values(), result.row_indices(), result.ccol_indices())
        case _:
            return result.numpy()
    return kind(tuple(part.numpy() for part in parts), shape=tuple(result.shape))


def spmv(A: csr_array, x: np.ndarray) -> Paths:
    a, v = from_csr(A), from_numpy(x)
    return {"mv": lambda: torch.mv(a, v)}


def spmv_t(A: csr_array, x: np.ndarray) -> Paths:
    a, v = from_csr(A), from_numpy(x)
    return {"mv": lambda: torch.mv(a.t(), v)}


def spmm(A: csr_array, X: np.ndarray) -> Paths:
    a, x = from_csr(A), from_numpy(X)
    return {"mm": lambda: a @ x, "mm with reduce": lambda: torch.sparse.mm(a, x, "sum")}


def sddmm(A: csr_array, U: np.ndarray, V: np.ndarray) -> Paths:
    a, u, v = from_csr(A), from_numpy(U), from_numpy(V)

    def sampled() -> Tensor:
        dots = torch.sparse.sampled_addmm(a, u, v.T, beta=0)
        dots.values().mul_(a.values())
        return dots

    return {"sampled_addmm": sampled}


def spgemm(A: csr_array) -> Paths:
    a = for_products(A)
    return {"mm": lambda: (a @ a).to_sparse_csr()}


def triangles(L: csr_array) -> Paths:
    lower = for_products(L)
    return {"mm": lambda: ((lower @ lower) * lower).sum()}


def add(A: csr_array, B: csr_array) -> Paths:
    a, b = map(from_csr, (A, B))
    return {"add": lambda: a + b}


def add3(A: csr_array, B: csr_array, C: csr_array) -> Paths:
    a, b, c = map(from_csr, (A, B, C))
    return {"add": lambda: a + b + c}


def multiply(A: csr_array, B: csr_array) -> Paths:
    a, b = map(from_csr, (A, B))
    return {"mul": lambda: a * b}


def row_sum(A: csr_array) -> Paths:
    a = from_csr(A)
    return {"sum": lambda: a.sum(1, keepdim=True).to_dense()[:, 0]} | spmv(A, np.ones(A.shape[1]))


def column_sum(A: csr_array) -> Paths:
    a = from_csr(A)
    return {"sum": lambda: a.sum(0, keepdim=True).to_dense()[0]} | spmv_t(A, np.ones(A.shape[0]))


def coo_to_csr(coords: np.ndarray, values: np.ndarray, shape: Shape) -> Paths:
    at, x = from_numpy(coords), from_numpy(values)
    return {"to_sparse_csr": lambda: torch.sparse_coo_tensor(at, x, shape).to_sparse_csr()}


def csr_to_csc(A: csr_array) -> Paths:
    return {"to_sparse_csc": from_csr(A).to_sparse_csc}


def mttkrp(T: coo_array, B: np.ndarray, C: np.ndarray) -> Paths:
    fibers = split_into_fibers(T)
    slices, entries = from_csr(fibers.slices), from_csr(fibers.entries)
    j, b, c = map(from_numpy, (fibers.j, B, C))
    return {"fibers": lambda: slices @ (entries @ c).mul_(b.index_select(0, j))}
