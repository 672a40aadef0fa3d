"""More than 2^31 entries. `SPARSUM_LARGE=1` runs this, which needs 10 GB of memory."""

import os

import numpy as np
import pytest
from support import assert_same

import sparsum as ss

pytestmark = pytest.mark.skipif("SPARSUM_LARGE" not in os.environ, reason="it needs 10 GB")


def test_positions_beyond_32_bits():
    rng, format = np.random.default_rng(0), ss.Format("csr", crd_width=8)
    u, v = (rng.integers(1, 8, size, np.int8) for size in (8_700_000, 256))
    v[::37] = 0
    x, y = rng.integers(9, size=len(v)), rng.integers(9, size=len(u))

    # The operands are narrow, so only counting shows that the result cannot be.
    A = ss.einsum("i,j->ij", *(ss.asarray(a, format="csf") for a in (u, v)), format=format)
    assert A.nnz == A.buffers["positions1"][-1] == len(u) * np.count_nonzero(v) > 2**31

    assert_same(A @ x, u * (v @ x))
    assert_same(y @ A, (y @ u) * v)
    assert_same(A.sum(), u.sum() * v.sum())
    assert_same(A.max(1), u * v.max())
    assert_same(A[-3:], np.outer(u[-3:], v))
    assert_same(A[[-1, 0]], np.outer(u[[-1, 0]], v))
    assert_same(A[-1, -1], u[-1] * v[-1])

    corner = ss.from_coords([[len(u) - 1], [0]], np.int8([100]), A.shape)
    B = ss.jit(lambda a, b: a + b, format=format)(A, corner)
    assert A.nnz + 1 == B.nnz
    del A
    B = ss.from_buffers(format, B.shape, B.buffers)
    assert_same(B[-1], np.append(np.int8(100), u[-1] * v[1:]))
    squares = ss.jit(lambda b: (b * b).sum(0))(B)
    assert_same(squares, np.append(np.int8([100]) ** 2, _sums_of_squares(u, v[1:])))


def _sums_of_squares(u, v):
    """They wrap, as 8-bit products do."""
    return np.bincount(u) @ np.outer(np.arange(8, dtype=np.int8), v) ** 2
