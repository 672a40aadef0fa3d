"""The kernels, and the operands that each one derives from an input."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import coo_array, csr_array

from benchmarks.inputs import Shape, from_pattern, random_values, seeded

Operands = tuple[Any, ...]

WIDTH = 32  # Columns of every dense matrix


@dataclass(frozen=True)
class Kernel:
    name: str
    formula: str
    operands: Callable[[Any], Operands]
    ndim: int = 2
    # Multiplying a matrix by itself needs a square one, and work that outgrows the entries.
    self_product: bool = False
    # The kernel that peers run beside this one, which then counts in no overall mean.
    rival: str | None = None

    def accepts(self, shape: Shape) -> bool:
        return len(shape) == self.ndim and (not self.self_product or shape[0] == shape[1])


def alone(A: csr_array) -> Operands:
    return (A,)


def with_vector(axis: int) -> Callable[[csr_array], Operands]:
    return lambda A: (A, random_values(seeded(), A.shape[axis]))


def with_factors(*axes: int, dtype: type) -> Callable[[Any], Operands]:
    """The input, then one dense matrix with a row for each coordinate of each of `axes`."""

    def operands(A: csr_array | coo_array) -> Operands:
        rng = seeded()
        factors = (random_values(rng, A.shape[axis], WIDTH) for axis in axes)
        return tuple(operand.astype(dtype, copy=False) for operand in (A, *factors))

    return operands


def with_shifted(*distances: int) -> Callable[[csr_array], Operands]:
    return lambda A: (A, *(shifted(A, distance) for distance in distances))


def shifted(A: csr_array, distance: int) -> csr_array:
    """`A` with a random half of its entries moved right, wrapping around at the edge."""
    rng = np.random.default_rng(distance)
    rows, columns = A.tocoo(copy=False).coords
    moved = columns + distance * rng.integers(2, size=A.nnz, dtype=np.int32)
    return from_pattern((rows, moved % A.shape[1]), A.shape, rng)


def lower_triangle(A: csr_array) -> Operands:
    L = sparse.tril(A + A.T, k=-1, format="csr")
    L.data[:] = 1
    return (L,)


def shuffled_entries(A: csr_array) -> Operands:
    order = seeded().permutation(A.nnz)
    coords = np.stack([axis[order] for axis in A.tocoo(copy=False).coords])
    return coords, A.data[order], A.shape


KERNELS = [
    Kernel("spmv", "A @ x", with_vector(1)),
    Kernel("spmv_t", "A.T @ x", with_vector(0)),
    Kernel("spmm", "A @ X, float32", with_factors(1, dtype=np.float32)),
    Kernel("sddmm", "A * (U @ V.T), float32", with_factors(0, 1, dtype=np.float32)),
    Kernel("spgemm", "A @ A", alone, self_product=True),
    Kernel("triangles", "((L @ L) * L).sum()", lower_triangle, self_product=True),
    Kernel("add", "A + B", with_shifted(1)),
    Kernel("add3", "A + B + C", with_shifted(1, 2)),
    Kernel("multiply", "A * B", with_shifted(1)),
    Kernel("row_sum", "A.sum(axis=1)", alone),
    Kernel("column_sum", "A.sum(axis=0)", alone),
    Kernel("coo_to_csr", "shuffled COO to CSR", shuffled_entries),
    Kernel("csr_to_csc", "CSR to CSC", alone),
    Kernel("mttkrp", "ijk,jr,kr->ir", with_factors(1, 2, dtype=np.float64), ndim=3),
    Kernel("spmv_tuned", "A @ x after tune", with_vector(1), rival="spmv"),
    Kernel("spmv_t_tuned", "A.T @ x after tune", with_vector(0), rival="spmv_t"),
]
RIVALS = {kernel.name: kernel.rival for kernel in KERNELS if kernel.rival}


def function_for(library: ModuleType, kernel: str) -> Callable[..., Any] | None:
    return getattr(library, kernel, None) or getattr(library, RIVALS.get(kernel, kernel), None)
