"""Recognises a contraction of nothing but arrays, which NumPy orders and hands to BLAS."""

import math
from collections.abc import Callable, Mapping, Sequence
from string import ascii_letters

import numpy as np

from sparsum.eager import devices
from sparsum.eager.operands import Broadcast, Content, base_of, is_on_gpu
from sparsum.formats.storage import Storage
from sparsum.graph.nodes import PINNED, Access, Definition, Index, Map, Reduce
from sparsum.runtime import memory
from sparsum.scalar.dtypes import Array
from sparsum.scalar.operators import ADD

# Without a limit of our own, NumPy would rather loop over all indices than make a large temporary.
_OPTIMIZE = ("greedy", 2**31)


def contraction(
    definition: Definition, operands: Sequence[Content], extents: Mapping[Index, int]
) -> Callable[..., Array] | None:
    match definition.value:
        case Reduce(op=op, args=(Map(is_product=True, args=args),)) if op is ADD:
            # NumPy multiplies the last two first, swapped. Reversed, A @ B comes out row by row.
            factors = [factor for factor in args[::-1] if isinstance(factor, Access)]
        case _:
            return None
    arrays = [operands[factor.operand] for factor in factors]
    terms = [[index for index in factor.indices if index != PINNED] for factor in factors]
    plain = all(
        type(base_of(a)) is np.ndarray and a.dtype == definition.value.dtype for a in arrays
    )
    on_gpu = all(
        is_on_gpu(a)
        and not isinstance(a, Storage | Broadcast)
        and a.dtype == definition.value.dtype
        for a in arrays
    )
    if on_gpu:  # cuBLAS has only these types.
        plain = (
            definition.value.dtype.kind in "fc"
            and all(extents.values())
            and not any(PINNED in f.indices for f in factors)
        )
    reuses = len({frozenset(term) for term in terms if term}) > 1
    covers = {index for term in terms for index in term} == extents.keys()
    if not (plain and reuses and covers and len(factors) == len(args) and len(extents) <= 52):
        return None
    letters = dict(zip(extents, ascii_letters, strict=False))
    *inputs, output = ("".join(map(letters.__getitem__, t)) for t in (*terms, definition.indices))

    text = f"{','.join(inputs)}->{output}"
    if on_gpu:
        return lambda *operands: devices.einsum(text, [operands[f.operand] for f in factors])

    # Before 2.4, NumPy would sum over an index of one operand inside the loops over the other's.
    kept = ["".join(i for i in term if text.count(i) > 1) for term in inputs]
    rest = f"{','.join(kept)}->{output}"

    def compute(*operands: Content) -> Array:
        size = math.prod(extents[index] for index in definition.indices)
        memory.ensure_room(size * definition.value.dtype.itemsize, "a dense product")
        bases = [np.asarray(base_of(operand)) for operand in operands]
        squeezed = (
            bases[f.operand][tuple(0 if i == PINNED else slice(None) for i in f.indices)]
            for f in factors
        )
        summed = (
            array if old == new else np.einsum(f"{old}->{new}", array)
            for array, old, new in zip(squeezed, inputs, kept, strict=True)
        )
        return np.asarray(np.einsum(rest, *summed, optimize=_OPTIMIZE))

    return compute
