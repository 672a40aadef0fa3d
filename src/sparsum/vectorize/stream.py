"""Prefetches ahead of each vector that is loaded from a streamed buffer.

Vector loops outrun the processor's own prefetcher, which also stops at the end of each page. Scalar
ones would spend more on the instructions than they saved.
"""

from collections.abc import Iterator

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.loops.builder import Buffer

_DISTANCE = 768  # In elements.


def fetches_for(value: ex.Expr) -> Iterator[st.Prefetch]:
    for node in value.walk():
        match node:
            case ex.Load(memory=memory, args=(ex.Ramp(args=(first,)), _)) if memory.streamed:
                for lane in range(0, node.lanes, st.LINE_BYTES // memory.dtype.itemsize):
                    yield st.Prefetch(Buffer(memory).address(first + (_DISTANCE + lane)))
