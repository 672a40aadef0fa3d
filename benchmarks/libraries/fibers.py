"""MTTKRP for libraries that have only matrices."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array


class Fibers(NamedTuple):
    """The levels of CSF as matrices: MTTKRP is `slices @ ((entries @ C) * B[j])`."""

    slices: csr_array  # A one for each i and each of its fibers
    j: np.ndarray  # Each fiber's second coordinate
    entries: csr_array  # The tensor's values, by fiber and k


def split_into_fibers(T: coo_array) -> Fibers:
    """Group the sorted entries of `T` by their first two coordinates."""
    i, j, k = (axis.astype(np.int32) for axis in T.coords)
    starts = np.flatnonzero(np.diff(i, prepend=-1) | np.diff(j, prepend=-1))
    count = len(starts)
    fiber = np.arange(count, dtype=np.int32)
    bounds = np.append(starts, T.nnz).astype(np.int32)
    return Fibers(
        slices=csr_array((np.ones(count), (i[starts], fiber)), shape=(T.shape[0], count)),
        j=j[starts].astype(np.intp),
        entries=csr_array((T.data, k, bounds), shape=(count, T.shape[2])),
    )
