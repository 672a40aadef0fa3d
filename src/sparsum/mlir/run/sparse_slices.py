"""Takes slices out of sparse tensors, and puts them in."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute, Operation

from sparsum.eager import conversions, operations
from sparsum.eager.entries import Entries
from sparsum.errors import ArgumentError
from sparsum.formats.storage import Storage
from sparsum.lazy import indexing
from sparsum.lazy.base import Leaf
from sparsum.mlir.run import entries, host
from sparsum.mlir.run.attributes import (
    element_of,
    format_of,
    setting,
)
from sparsum.mlir.run.drafts import copy
from sparsum.mlir.run.machine import Machine, Pick, Value, handles
from sparsum.mlir.run.sparse import as_type, from_entries
from sparsum.runtime.calls import Result
from sparsum.scalar.dtypes import INDEX


class Slice(Storage):
    """A copy of part of a tensor, with the offset and the step of each dimension."""

    origin: Sequence[tuple[int, int]]


def sliced(tensor: Result, picks: Sequence[Pick], old: Attribute, new: Attribute) -> Result:
    key = tuple(host.as_slice(*pick) if isinstance(pick, tuple) else int(pick) for pick in picks)
    if not isinstance(tensor, Storage):
        part = as_type(copy(tensor[(*key, ...)]), old, new)
    else:
        format = format_of(new) or operations.DENSE
        content = indexing.subscript(Leaf(tensor), key).compute(format)
        part = conversions.convert(content, format, element_of(new))
    if isinstance(part, Storage):
        part = Slice(part.type, part.shape, part.arrays, part.values, part.counts)
        before = getattr(tensor, "origin", [(0, 1)] * tensor.ndim)
        part.origin = [
            (offset + pick[0] * step, pick[2] * step)
            for pick, (offset, step) in zip(picks, before, strict=True)
            if isinstance(pick, tuple)
        ]
    return part


def patched(tensor: Result, part: Result, picks: Sequence[Pick], type: Attribute) -> Result:
    """`tensor` with the entries of `part` in place of all its own in a slice."""
    old, old_values, shape = Entries.of(tensor)
    if part.ndim:
        given, new_values, _ = entries.of(part, range(part.ndim), isinstance(part, Storage))
    else:
        given, new_values = [], part[part != 0]  # type: ignore[index]
    in_part, outside, new = iter(given), np.zeros(len(old_values), bool), []
    for coordinates, pick in zip(old, picks, strict=True):
        if isinstance(pick, tuple):
            (offset, size, step), within = map(np.int64, pick), next(in_part).astype(INDEX)
        else:
            (offset, size, step), within = (
                map(np.int64, (pick, 1, 1)),
                np.zeros_like(new_values, INDEX),
            )
        steps, remainder = np.divmod(coordinates.astype(INDEX) - offset, step or 1)
        outside |= (remainder != 0) | (steps < 0) | (steps >= size)
        new.append(offset + step * within)
    pairs = zip([*old, old_values], [*new, new_values], strict=True)
    *merged, listed = (np.append(own[outside].astype(added.dtype), added) for own, added in pairs)
    return from_entries(Entries(merged, listed, shape), type)


@handles("sparse_tensor.slice.offset", "sparse_tensor.slice.stride", traceable=True)
def _slice_part(m: Machine, op: Operation, tensor: Value) -> Value:
    def part(tensor: Result) -> np.int64:
        if not isinstance(tensor, Slice):
            raise ArgumentError("only a sparse slice made by tensor.extract_slice knows its place")
        offset, step = tensor.origin[setting(op, "dim")]
        return np.int64(step if op.name.endswith("stride") else offset)

    return m.derive(tensor, part)
