"""The largest entries along the last axis of a stored tensor."""

from dataclasses import replace

from sparsum.compiler import executable
from sparsum.eager import conversions, dispatch, operations, values
from sparsum.eager.operands import Content, element_of, is_sparse
from sparsum.elements.element import compute_type
from sparsum.formats.format import Format
from sparsum.formats.storage import Storage, pack
from sparsum.formats.types import NARROW_LIMIT
from sparsum.scalar.dtypes import INT32, INT64
from sparsum.schedule.nest import Largest


def keep_largest(content: Content, k: int) -> Content:
    """`k` is at least one."""
    element, shape = element_of(content), content.shape
    if is_sparse(content):
        format = conversions.format_of(content)
        if format != "csr":
            format = operations.default_format(shape, conversions.count_entries(content))
        plain = conversions.astype(content, compute_type(element))
        ready = isinstance(plain, Storage) and plain.type.format == format
        source = plain if ready else dispatch.run(operations.copy, [plain], format, False)
    else:
        format = Format(["dense"] * (len(shape) - 1) + ["compressed"])
        source = values.as_storage(conversions.dense(content, compute_type(element)))
        wide = INT64 if source.counts[-1] > NARROW_LIMIT else INT32
        type = replace(source.type, positions=wide, coordinates=wide)
        source = Storage(type, shape, (), source.values, source.counts)
    assert isinstance(source, Storage)
    *last, kept = executable(Largest(source.type))((pack(min(k, shape[-1])), source), "topk")
    type = replace(source.type, format=format.for_rank(len(shape)), uniform=False)
    result = Storage(
        type, shape, (*source.arrays[:-2], *last), kept, (*source.counts[:-1], len(kept))
    )
    return values.recode(result, element)
