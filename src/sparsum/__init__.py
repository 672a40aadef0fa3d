"""A sparse tensor compiler: einsum over any storage format, as vectorized, threaded native code."""

from sparsum import loops as ir
from sparsum import testing
from sparsum.array.functions import (
    arange,
    asarray,
    broadcast_to,
    einsum,
    from_buffers,
    from_coords,
    full,
    load,
    save,
    source,
    sum,
)
from sparsum.array.tensor import Tensor, matmul
from sparsum.elements.codebook import Codebook
from sparsum.elements.element import ElementType
from sparsum.elements.floats import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float16
from sparsum.elements.integers import int4, packed_bool, uint4
from sparsum.errors import SparsumError
from sparsum.formats.format import Format
from sparsum.formats.level import Entry, IndexArray, Level
from sparsum.runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Codebook",
    "ElementType",
    "Entry",
    "Format",
    "IndexArray",
    "Level",
    "SparsumError",
    "Tensor",
    "arange",
    "asarray",
    "bfloat16",
    "broadcast_to",
    "einsum",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "from_buffers",
    "from_coords",
    "full",
    "get_num_threads",
    "int4",
    "ir",
    "load",
    "matmul",
    "packed_bool",
    "save",
    "set_num_threads",
    "source",
    "sum",
    "testing",
    "uint4",
]
