"""Reshapes the loop IR for the processor: vectors, masks in place of branches, fewer loops."""

from dataclasses import replace

from sparsum.loops import statements as st
from sparsum.vectorize.collapse import collapse
from sparsum.vectorize.lanes import spread_over_lanes
from sparsum.vectorize.predicate import predicate
from sparsum.vectorize.unroll import unroll


def vectorize(kernel: st.Kernel, masked_tails: bool) -> st.Kernel:
    """`masked_tails` says whether the target loads and stores part of a vector cheaply."""

    def rewrite(body: st.Body) -> st.Body:
        rewritten: list[st.Stmt] = []
        for original in body:
            collapsed = collapse(original) if isinstance(original, st.For) else original
            statement = collapsed.map_bodies(rewrite)
            if isinstance(statement, st.For) and statement.lanes > 1:
                rewritten += spread_over_lanes(statement, masked_tails)
            elif isinstance(statement, st.For):
                rewritten += unroll(statement)
            elif isinstance(statement, st.If) and statement.unpredictable:
                rewritten += predicate(statement)
            else:
                rewritten.append(statement)
        return tuple(rewritten)

    return replace(kernel, body=rewrite(kernel.body))
