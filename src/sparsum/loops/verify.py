"""Checks the loop IR's rules, so that a faulty pass or level fails here and not in machine code."""

from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar.dtypes import BOOL, INDEX


class MalformedKernel(AssertionError):
    pass


def verify(kernel: st.Kernel) -> None:
    _verify_body(kernel.body, {*kernel.params}, None)


def _verify_body(body: st.Body, outer: set[object], shared: set[object] | None) -> None:
    """`outer` is in scope. Inside a parallel loop, `shared` is what was in scope before it."""
    scope = set(outer)
    for statement in body:
        for name in statement.uses():
            _expect(name in scope, f"{name.name} is used outside its scope")
        _verify_types(statement)
        match statement:
            case st.Assign(var):
                _expect(var.mutable and var in scope, f"{var.name} cannot be assigned here")
                _expect(shared is None or var not in shared, f"threads race on {var.name}")
            case st.Leave(label):
                _expect(label in scope and label not in (shared or ()), "no such block to leave")
            case st.Allocate() | st.Parallel():
                _expect(shared is None, "a parallel loop can neither allocate nor fork again")
        if not statement.nests:
            scope.update(statement.defines())
        labels = [statement.label] if isinstance(statement, st.Block) else []
        for nested in statement.bodies():
            inner = {*scope, *statement.defines(), *labels}
            _verify_body(nested, inner, scope if isinstance(statement, st.Parallel) else shared)


def _verify_types(statement: st.Stmt) -> None:
    match statement:
        case st.Let(var, value) | st.Assign(var, value):
            same = (var.dtype, var.lanes) == (value.dtype, value.lanes)
            _expect(same, f"{var.name} is given a value of another type")
        case st.Store(memory, index, value, mask):
            _expect(value.dtype == memory.dtype, f"{memory.name} holds another type")
            _expect(index.lanes == value.lanes == mask.lanes, "a store mixes lane counts")
        case st.If(condition):
            _expect((condition.dtype, condition.lanes) == (BOOL, 1), "a branch needs one bool")
        case st.For(_, start, stop):
            bounds = {(bound.dtype, bound.lanes) for bound in (start, stop)}
            _expect(bounds == {(INDEX, 1)}, "a loop's bounds must be scalar indices")
    for expression in statement.expressions():
        for node in expression.walk():
            if isinstance(node, ex.Apply | ex.Select | ex.Load):
                _expect({arg.lanes for arg in node.args} == {node.lanes}, "lane counts differ")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise MalformedKernel(otherwise)
