"""Passes that make a kernel raise where it would have crashed, or never ended.

They come last, so they see the accesses that are really made, lane by lane.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sparsum.errors import BoundsError
from sparsum.loops import builder as ir
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.loops.expressions import Expr, Memory
from sparsum.loops.verify import MalformedKernel
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX, UINT64

_MOST_REPEATS = 1 << 24
_JUNK = 85


class _Span(NamedTuple):
    """The indices that a memory has. A view, or an array that runs backwards, has negative ones."""

    first: Expr
    length: Expr

    def holds(self, index: Expr) -> Expr:
        offset = index - ex.splat(self.first, index.lanes)
        return ex.cast(offset, UINT64) < ex.splat(ex.cast(self.length, UINT64), index.lanes)


def check_bounds(kernel: st.Kernel) -> st.Kernel:
    """Uninitialised buffers also get junk, so that reading them shows every time."""
    checker = _Checker()
    with ir.trace() as body:
        for param in kernel.params:
            if isinstance(param, Memory):
                checker.define(param, _declared(param))
        ir.emit(*checker.checked(kernel.body))
    return replace(kernel, body=tuple(body))


class _Checker:
    def __init__(self) -> None:
        self.spans: dict[Memory, _Span] = {}

    def define(self, memory: Memory, span: _Span) -> None:
        self.spans[memory] = _Span(ir.let("first", span.first), ir.let("length", span.length))

    def checked(self, body: st.Body) -> st.Body:
        with ir.trace() as checked:
            for statement in body:
                for access in _accesses(statement):
                    self.check(*access)
                ir.emit(statement.map_bodies(self.checked))
                match statement:
                    case st.View(memory, address):
                        self.define(memory, self.viewed(memory, address))
                    case st.Allocate(memory, count, zeroed):
                        self.allocated(memory, count, zeroed)
                    case st.Local(memory, count):
                        self.allocated(memory, ex.const(count), ex.FALSE)
        return tuple(checked)

    def check(self, verb: str, memory: Memory, index: Expr, mask: Expr) -> None:
        span = self.spans.get(memory) or _declared(memory)
        if isinstance(index, ex.Ramp) and ex.is_true(mask):  # Far quicker to compile.
            safe = span.holds(index.args[0]) & span.holds(index.args[0] + (index.lanes - 1))
        else:
            safe = span.holds(index) | ~mask
        if safe.lanes > 1:
            safe = ex.Across(BOOL, 1, (safe,), ops.AND)
        ir.require(safe, BoundsError, f"a kernel was about to {verb} outside {memory.name}")

    def allocated(self, memory: Memory, count: Expr, zeroed: Expr) -> None:
        self.define(memory, _Span(ex.const(0), count))
        with ir.when(~zeroed), ir.loop("n", 0, count) as n:
            ir.Buffer(memory)[n] = _JUNK

    def viewed(self, view: Memory, address: Expr) -> _Span:
        """A view may reach all of the memory that its address was taken from."""
        match address:
            case ex.Address(memory=memory, args=(index,)):
                first, length = self.spans[memory]
                old, new = memory.dtype.itemsize, view.dtype.itemsize
                return _Span((first - index) * old // new, length * old // new)
            case ex.Select(args=(condition, yes, no)):
                pairs = zip(self.viewed(view, yes), self.viewed(view, no), strict=True)
                return _Span(*(ex.select(condition, *pair) for pair in pairs))
        return _declared(view)


def _declared(memory: Memory) -> _Span:
    size, zero = memory.dtype.itemsize, ex.const(0)
    if memory.constant is not None:
        return _Span(zero, ex.const(len(memory.constant) // size))
    if memory.axes is None:
        raise MalformedKernel(f"nothing says how large {memory.name} is")
    reaches = [(extent - 1) * (stride // size) for extent, stride in memory.axes]
    first = sum((ex.minimum(reach, 0) for reach in reaches), zero)
    exists = math.prod(ex.cast(extent > 0, INDEX) for extent, _ in memory.axes)
    return _Span(first, (sum(map(abs, reaches), zero) + 1) * exists)


def _accesses(statement: st.Stmt) -> Iterator[tuple[str, Memory, Expr, Expr]]:
    """Inner ones first, so that no check loads from a place that has not been checked."""
    for value in statement.expressions():
        for node in reversed(list(value.walk())):
            if isinstance(node, ex.Load):
                yield "read", node.memory, node.args[0], node.args[1]
    if isinstance(statement, st.Store):
        yield "write", statement.memory, statement.index, statement.mask


def limit_loops(kernel: st.Kernel) -> st.Kernel:
    """For small operands, on which a loop that runs for long would never end."""
    return replace(kernel, body=_limited(kernel.body))


def _limited(body: st.Body) -> st.Body:
    with ir.trace() as limited:
        for original in body:
            match statement := original.map_bodies(_limited):
                case st.For(_, start, stop):
                    ir.require(stop - start < _MOST_REPEATS, BoundsError, "a loop is endless")
                case st.Block(repeats=True):
                    repeats = ir.var("repeats", 0)
                    with ir.trace() as counting:
                        ir.update(repeats, 1)
                        ir.require(repeats < _MOST_REPEATS, BoundsError, "a loop is endless")
                    statement = replace(statement, body=(*counting, *statement.body))
            ir.emit(statement)
    return tuple(limited)
