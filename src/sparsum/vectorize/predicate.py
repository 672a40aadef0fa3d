"""Turns a branch around straight-line code into masks on that code."""

from collections.abc import Callable
from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import statements as st


def predicate(body: st.Body, chosen: Callable[[st.If], bool]) -> st.Body:
    """`body` without the chosen branches, except those that guard control flow or vectors."""
    with ir.trace() as rewritten:
        for original in body:
            statement = original.map_bodies(lambda nested: predicate(nested, chosen))
            if isinstance(statement, st.If) and chosen(statement) and _is_straight(statement):
                _emit_masked(statement)
            else:
                ir.emit(statement)
    return tuple(rewritten)


def _is_straight(branch: st.If) -> bool:
    simple = (isinstance(statement, st.Let | st.Assign | st.Store) for statement in branch.body)
    values = (value for statement in branch.body for value in statement.expressions())
    scalar = all(node.lanes == 1 for value in values for node in value.walk())
    return not branch.otherwise and all(simple) and scalar


def _emit_masked(branch: st.If) -> None:
    taken = ir.let("taken", branch.condition)
    for original in branch.body:
        statement = original.map_expressions(lambda value: ir.masked(value, taken))
        if isinstance(statement, st.Assign) or (
            isinstance(statement, st.Store) and not statement.memory.forgiving
        ):
            statement = replace(statement, mask=statement.mask & taken)
        ir.emit(statement)
