"""Reshapes the loop IR for the processor: vectors, masks in place of branches, fewer loops."""

from dataclasses import replace

from sparsum.loops import statements as st
from sparsum.vectorize.collapse import collapse
from sparsum.vectorize.jam import jam
from sparsum.vectorize.lanes import spread_over_lanes
from sparsum.vectorize.predicate import predicate
from sparsum.vectorize.specialize import specialize
from sparsum.vectorize.unroll import unroll


def vectorize(kernel: st.Kernel, masked_tails: bool) -> st.Kernel:
    """`masked_tails` says whether the target loads and stores part of a vector cheaply."""

    def rewrite(body: st.Body) -> st.Body:
        rewritten: list[st.Stmt] = []
        for original in body:
            statement = collapse(original) if isinstance(original, st.For) else original
            statement = statement.map_bodies(rewrite)
            if isinstance(statement, st.Block):
                rewritten.append(specialize(statement))
            elif not isinstance(statement, st.For):
                rewritten.append(statement)
            elif statement.lanes > 1:
                rewritten += spread_over_lanes(statement, masked_tails)
            else:
                rewritten += jam(statement, masked_tails) or unroll(statement)
        return tuple(rewritten)

    return replace(
        kernel, body=predicate(rewrite(kernel.body), lambda branch: branch.unpredictable)
    )
