"""Runs the fibers of neighbouring parents as one loop, where nothing tells them apart.

    for i in a .. b:                        for slot in f(a) .. f(b):
      for slot in f(i) .. f(i + 1):   ->      body
        body

A short fiber ends in a mispredicted branch, so this is most of the time of a column sum or a
histogram. It relies on `f` never falling, as the slots of a validated level do not.
"""

from dataclasses import replace

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st


def collapse(outer: st.For) -> st.Stmt:
    """The single loop, or `outer` itself if it does not have the form above."""
    *lets, inner = outer.body
    if not isinstance(inner, st.For) or outer.step > 1 or outer.lanes > 1:
        return outer
    known: dict[ex.Expr, ex.Expr] = {}
    for let in lets:
        if not isinstance(let, st.Let) or let.var.mutable:
            return outer
        known[let.var] = ex.rewrite(let.value, known.get)
    if {outer.var, *known} & {*st.free_names(inner.body)}:
        return outer

    def start_at(index: ex.Expr) -> ex.Expr:
        return ex.rewrite(
            ex.rewrite(inner.start, known.get), lambda v: index if v is outer.var else None
        )

    if not ex.same(start_at(outer.var + 1), ex.rewrite(inner.stop, known.get)):
        return outer
    whole = replace(inner, start=start_at(outer.start), stop=start_at(outer.stop))
    return st.If(outer.start < outer.stop, False, (whole,), ())
