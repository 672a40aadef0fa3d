"""Gives a block a copy of its own for the usual value of a flag that it tests over and over."""

from dataclasses import replace

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops


def specialize(block: st.Block) -> st.Stmt:
    flag = block.usually
    if not isinstance(flag, ex.Var) or flag not in set(st.free_names(block.body)):
        return block

    def knowing(value: ex.Expr) -> st.Body:
        def rule(node: ex.Expr) -> ex.Expr | None:
            is_either = isinstance(node, ex.Apply) and node.op is ops.OR and node.args[1] is flag
            return node.args[0] | value if is_either else None

        def rewrite(body: st.Body) -> st.Body:
            known = (s.map_expressions(lambda e: ex.rewrite(e, rule)) for s in body)
            return tuple(statement.map_bodies(rewrite) for statement in known)

        return (replace(block, body=rewrite(block.body), usually=None),)

    return st.If(flag, False, knowing(ex.TRUE), knowing(ex.FALSE))
