"""Removes statements whose results nothing uses.

Lowering writes the same nest to count entries and to place them. This pass is what makes the
counting copy cheap to read and to compile: its values were never stored, so they go.
"""

from collections import defaultdict
from dataclasses import replace

from sparsum.loops import statements as st
from sparsum.loops.expressions import Memory, Var


def prune(kernel: st.Kernel) -> st.Kernel:
    return replace(kernel, body=_keep(kernel.body, _needed(kernel.body)))


def _needed(body: st.Body) -> set[st.Stmt]:
    """Statements with effects, and all that they depend on through data or control."""
    writers: dict[Var | Memory, list[st.Stmt]] = defaultdict(list)
    parents: dict[st.Stmt, st.Stmt] = {}
    pending = []
    for statement in st.walk(body):
        for nested in statement.bodies():
            parents.update(dict.fromkeys(nested, statement))
        if isinstance(statement, st.Let | st.Assign):
            writers[statement.var].append(statement)
        elif not statement.nests:
            pending.append(statement)

    needed = set()
    while pending:
        statement = pending.pop()
        if statement not in needed:
            needed.add(statement)
            pending += [parents[statement]] if statement in parents else []
            for name in statement.uses():
                pending += writers.pop(name, ())
    return needed


def _keep(body: st.Body, needed: set[st.Stmt]) -> st.Body:
    return tuple(s.map_bodies(lambda inner: _keep(inner, needed)) for s in body if s in needed)
