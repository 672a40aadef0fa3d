"""Writes out short loops of known length, such as those over a block."""

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st

_MOST_STATEMENTS = 600


def unroll(loop: st.For) -> st.Body:
    if not (isinstance(loop.start, ex.Const) and isinstance(loop.stop, ex.Const)):
        return (loop,)
    values = range(loop.start.value, loop.stop.value, loop.step)
    if len(values) > 16 or len(values) * len([*st.walk(loop.body)]) > _MOST_STATEMENTS:
        return (loop,)
    return tuple(s for value in values for s in (st.Let(loop.var, ex.const(value)), *loop.body))
