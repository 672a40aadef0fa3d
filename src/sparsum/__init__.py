"""A sparse tensor compiler: einsum over any storage format, as vectorized, threaded native code."""

from sparsum.array.functions import (
    asarray,
    einsum,
    from_buffers,
    from_coords,
    load,
    save,
    source,
    sum,
)
from sparsum.array.tensor import Tensor, matmul
from sparsum.errors import SparsumError
from sparsum.formats.format import Format
from sparsum.formats.level import Level
from sparsum.runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Format",
    "Level",
    "SparsumError",
    "Tensor",
    "asarray",
    "einsum",
    "from_buffers",
    "from_coords",
    "get_num_threads",
    "load",
    "matmul",
    "save",
    "set_num_threads",
    "source",
    "sum",
]
