"""Stands in for `scipy.sparse.linalg`."""

from sparsum.interop.scipy_functions import attributes_of
from sparsum.interop.solvers import aslinearoperator as aslinearoperator

_ITERATIVE = (
    "bicg", "bicgstab", "cg", "cgs", "eigs", "eigsh", "gcrotmk", "gmres", "lgmres", "lobpcg",
    "lsmr", "lsqr", "minres", "qmr", "svds", "tfqmr",
)  # fmt: skip

__getattr__ = attributes_of("scipy.sparse.linalg", _ITERATIVE)
