"""Replaces jumps out of blocks by flags, for targets whose loops can end only at the bottom."""

import operator
from collections.abc import Iterable
from functools import reduce

from sparsum import loops as ir
from sparsum.loops import statements as st


def without_jumps(body: st.Body) -> st.Body:
    """Every block that is left repeats, and its last statement alone can leave it."""
    return _Flags().rewritten(body)


def _exits(statement: st.Stmt) -> list[st.Label]:
    """The blocks around a statement that it can leave."""
    inner = list(st.walk((statement,)))
    own = {block.label for block in inner if isinstance(block, st.Block)}
    return [
        *dict.fromkeys(s.label for s in inner if isinstance(s, st.Leave) and s.label not in own)
    ]


class _Flags:
    def __init__(self) -> None:
        self.left: dict[st.Label, ir.Var] = {}

    def any_left(self, labels: Iterable[st.Label]) -> ir.Expr:
        return reduce(operator.or_, (self.left[label] for label in labels), ir.FALSE)

    def rewritten(self, body: st.Body) -> st.Body:
        with ir.trace() as result:
            for number, statement in enumerate(body, 1):
                self.write(statement)
                if body[number:] and (exits := _exits(statement)):
                    with ir.when(~self.any_left(exits)):
                        ir.emit(*self.rewritten(body[number:]))
                    break
        return tuple(result)

    def write(self, statement: st.Stmt) -> None:
        match statement:
            case st.Leave(label):
                ir.assign(self.left[label], ir.TRUE)
            case st.If(condition, _, (st.Leave(label),), ()):
                ir.assign(self.left[label], condition)
            case st.Block(label, repeats, body):
                self.left[label] = ir.var("left", ir.FALSE)
                body, done = self.rewritten(body), self.any_left([label, *_exits(statement)])
                if repeats:
                    last = st.If(done, False, (st.Leave(label),), ())
                    body = (st.Block(label, True, (*body, last)),)
                ir.emit(*body)
            case st.For() if _exits(statement):
                ir.emit(*self.rewritten(_as_block(statement)))
            case _:
                ir.emit(statement.map_bodies(self.rewritten))


def _as_block(loop: st.For) -> st.Body:
    with ir.trace() as body:
        counter, stop = ir.var(loop.var.name, loop.start), ir.let("stop", loop.stop)
        with ir.while_(counter < stop):
            ir.emit(st.Let(loop.var, counter))
            ir.update(counter, loop.step)
            ir.emit(*loop.body)
    return tuple(body)
