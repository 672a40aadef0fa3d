"""Keeps some of an expression's entries: the largest, or those that differ from the fill."""

from functools import partial

import numpy as np

from sparsum.eager import operations
from sparsum.eager.operands import Content, base_of
from sparsum.errors import ArgumentError, DeviceError, ShapeError, UnsupportedTypeError
from sparsum.formats.storage import Storage
from sparsum.lazy import blocks, derivable, structure
from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.kernel import Kernel
from sparsum.lazy.patterns import Filtered


@derivable.step
def largest(value: Lazy, k: int) -> Lazy:
    if not isinstance(k, int | np.integer) or k < 0:
        raise ArgumentError(f"k must be a whole number from 0 up, not {k!r}")
    if not value.ndim:
        raise ShapeError("topk needs a tensor with at least one dimension")
    if value.dtype.kind == "c":
        raise UnsupportedTypeError("complex numbers have no order, so none is the largest")
    if value.on_gpu:
        raise DeviceError("topk cannot be done on the GPU: call to_device('cpu') first")
    fill = value.fill if value.is_sparse else 0
    if not k or not value.size:
        return Filtered(value, Constant(np.False_, value.shape), fill)
    return blocks.Selection(value, partial(_keep_largest, k=min(int(k), value.shape[-1])), fill)


def _keep_largest(value: Lazy, k: int) -> Content:
    """The kernel that computes a sparse value picks from it too, and stores nothing else."""
    source = value if value.is_sparse and value.readers <= 1 else value.evaluated()
    kernel = Kernel(source, source)
    node = source.node(kernel, kernel.indices, as_factor=True)
    (kernel.kept,) = kernel.new_indices([k], ["kept"])
    stored = [base for base in map(base_of, kernel.operands) if isinstance(base, Storage)]
    size = max((max(base.counts) for base in stored), default=value.size)
    return kernel.run(node, operations.default_format(value.shape, size))


@derivable.step
def pruned(value: Lazy) -> Lazy:
    if not value.is_sparse:
        return value
    if not blocks.has_large_product(value):
        return structure.without(value, value.fill)
    return blocks.Selection(
        value, lambda part: structure.without(part.evaluated(), part.fill).compute(), value.fill
    )
