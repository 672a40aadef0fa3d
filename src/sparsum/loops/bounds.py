"""Adds a check before each access to a buffer whose length is known, and bounds each open loop.

This is how a level that may be broken is run without taking the process down with it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sparsum.errors import BoundsError
from sparsum.loops import builder as ir
from sparsum.loops import statements as st
from sparsum.loops.expressions import Expr, Load, Memory

_MOST_REPEATS = 1 << 24
_JUNK = 85


def check_bounds(kernel: st.Kernel) -> st.Kernel:
    """For scalar code. Uninitialised buffers get junk, so that reading them shows every time."""
    allocations = (s for s in st.walk(kernel.body) if isinstance(s, st.Allocate))
    lengths = {**kernel.lengths, **{allocate.memory: allocate.count for allocate in allocations}}
    return replace(kernel, body=_checked(kernel.body, lengths))


def _checked(body: st.Body, lengths: Mapping[Memory, Expr]) -> st.Body:
    with ir.trace() as checked:
        for original in body:
            for memory, index, mask in _accesses(original):
                if memory in lengths:
                    inside = (index >= 0) & (index < lengths[memory])
                    ir.require(inside | ~mask, BoundsError, f"an index is outside {memory.name}")
            _emit(original.map_bodies(lambda nested: _checked(nested, lengths)))
    return tuple(checked)


def _emit(statement: st.Stmt) -> None:
    match statement:
        case st.Allocate(memory, count, zeroed) if memory.dtype.kind != "b":
            ir.emit(statement)
            with ir.when(~zeroed), ir.loop("n", 0, count) as n:
                ir.Buffer(memory)[n] = _JUNK
            return
        case st.For(_, start, stop):
            ir.require(stop - start < _MOST_REPEATS, BoundsError, "a loop is endless")
        case st.Block(repeats=True):
            repeats = ir.var("repeats", 0)
            with ir.trace() as counting:
                ir.update(repeats, 1)
                ir.require(repeats < _MOST_REPEATS, BoundsError, "a loop is endless")
            statement = replace(statement, body=(*counting, *statement.body))
    ir.emit(statement)


def _accesses(statement: st.Stmt) -> Iterator[tuple[Memory, Expr, Expr]]:
    """Inner ones first, so that no check loads from a place that has not been checked."""
    for value in statement.expressions():
        for node in reversed(list(value.walk())):
            if isinstance(node, Load):
                yield node.memory, node.args[0], node.args[1]
    if isinstance(statement, st.Store):
        yield statement.memory, statement.index, statement.mask
