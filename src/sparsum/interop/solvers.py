"""A matrix as one of SciPy's linear operators. Only `@` and `.T` are asked of it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsum.array.functions import asarray
from sparsum.array.methods import implements
from sparsum.array.tensor import Tensor
from sparsum.eager.scipy_arrays import is_scipy
from sparsum.errors import ShapeError

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@implements("matvec")
def product(matrix: Tensor, x: Any) -> Any:
    return (matrix @ x).to_scipy() if is_scipy(x) else np.asarray(matrix @ np.asarray(x))


@implements("rmatvec", "rmatmat")
def adjoint_product(matrix: Tensor, x: Any) -> Any:
    """Conjugates the vectors, which are smaller than the matrix."""
    if matrix.dtype.kind != "c":
        return product(matrix.T, x)
    return product(matrix.T, x.conj()).conj()


def aslinearoperator(matrix: Any, /) -> "LinearOperator[Any]":
    """The matrix as a `scipy.sparse.linalg.LinearOperator`, which multiplies a block at once."""
    from scipy.sparse.linalg import LinearOperator

    matrix = matrix if isinstance(matrix, Tensor) else asarray(matrix)
    if matrix.ndim != 2:
        raise ShapeError(f"a linear operator is a matrix, not a tensor of shape {matrix.shape}")
    forward, adjoint = partial(product, matrix), partial(adjoint_product, matrix)
    return LinearOperator(
        matrix.shape, forward, adjoint, matmat=forward, rmatmat=adjoint, dtype=matrix.dtype
    )
