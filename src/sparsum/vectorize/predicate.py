"""Turns a branch around straight-line code into masks on that code."""

from dataclasses import replace

from sparsum import loops as ir
from sparsum.loops import statements as st


def predicate(branch: st.If) -> st.Body:
    """The branch-free form of `branch`, or `branch` itself if it guards control flow."""
    if branch.otherwise or not all(
        isinstance(statement, st.Let | st.Assign | st.Store) for statement in branch.body
    ):
        return (replace(branch, unpredictable=False),)
    with ir.trace() as body:
        taken = ir.let("taken", branch.condition)
        for original in branch.body:
            statement = original.map_expressions(lambda value: ir.masked(value, taken))
            if isinstance(statement, st.Assign | st.Store):
                statement = replace(statement, mask=statement.mask & taken)
            ir.emit(statement)
    return tuple(body)
