"""The loop IR as a function in MLIR's scf, arith, memref and vector dialects.

Variables that change become the results and arguments of the regions that assign them.
"""

import json
from collections.abc import Sequence

from sparsum import loops as ir
from sparsum.backend.arguments import used_parameters
from sparsum.backend.exits import without_jumps
from sparsum.backend.mlir_values import (
    Place,
    Register,
    ValueWriter,
    listed,
    memref_type,
    types_of,
)
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar.dtypes import DType


def has_vectors_for(kernel: st.Kernel) -> bool:
    """MLIR has no vectors of complex numbers, and no way to gather from a constant."""
    values = (value for statement in st.walk(kernel.body) for value in statement.expressions())
    return not any(
        node.dtype.kind == "c" or (isinstance(node, ex.Load) and node.memory.constant is not None)
        for value in values
        for node in value.walk()
    )


def function(name: str, kernel: st.Kernel, private: bool = False) -> str:
    """It takes the parameters that are used, and returns new memrefs, which the caller frees."""
    writer = Writer(kernel.results)
    params = [writer.declare(kernel.params[number]) for number in used_parameters(kernel)]
    writer.body(without_jumps(kernel.body))
    results = [writer.places[result].memref for result in kernel.results]
    return writer.function(name, params, results, private)


class Writer(ValueWriter):
    """Memory is freed at the end of the body that allocates it, unless it is to be `kept`."""

    def __init__(self, kept: Sequence[ex.Memory] = ()) -> None:
        super().__init__()
        self.kept = kept

    def declare(self, param: ex.Var | ex.Memory) -> Register:
        if isinstance(param, ex.Var):
            self.bound[param] = self.fresh(param.name, "index")
            return self.bound[param]
        self.places[param] = Place(self.fresh(param.name, memref_type(param.dtype)))
        return self.places[param].memref

    def function(
        self, name: str, params: Sequence[Register], results: Sequence[Register], private: bool
    ) -> str:
        self.end("return", results)
        signature = listed([f"{param}: {param.type}" for param in params])
        visibility = "private " if private else ""
        head = f"func.func {visibility}@{name}({signature}) -> ({types_of(results)}) {{"
        constants = (
            f"  {register} = {operation}" for operation, register in self.constants.items()
        )
        return "\n".join([head, *constants, *self.lines, "}"])

    def end(self, terminator: str, values: Sequence[Register]) -> None:
        self.line(f"{terminator} {listed(values)} : {types_of(values)}" if values else terminator)

    def body(self, body: st.Body) -> None:
        for statement in body:
            self.statement(statement)
        for statement in body:
            if isinstance(statement, st.Allocate | st.Local) and statement.memory not in self.kept:
                self.free(self.places[statement.memory].memref)

    def statement(self, statement: st.Stmt) -> None:
        match statement:
            case st.Let(var, value):
                self.bound[var] = self.value(value)
            case st.Assign(var, value, mask, op):
                new = value if op is None else ex.apply(op, var, value)
                self.bound[var] = self.value(new if ex.is_true(mask) else ex.select(mask, new, var))
            case st.Store(memory, index, value, mask, op):
                mask = mask if ex.is_true(mask) else self.held(mask)
                everywhere = mask if index.lanes > 1 else ex.TRUE
                old = ex.Load(memory.dtype, index.lanes, (index, everywhere), memory)
                self.store(memory, index, mask, value if op is None else ex.apply(op, old, value))
            case st.For():
                self.counted(statement, ex.const(statement.step))
            case st.If():
                self.branch(statement)
            case st.Block():
                self.repeat(statement)
            case st.Parallel():
                self.parallel(statement)
            case st.Allocate(memory, count, zeroed):
                self.places[memory] = Place(self.allocate(memory.name, memory.dtype, count))
                self.fill(memory, count, 0, zeroed)
            case st.Local(memory, length):
                count = ex.const(length)
                self.places[memory] = Place(self.allocate(memory.name, memory.dtype, count))
            case st.View(memory, address):
                self.places[memory] = self.place(address)
            case st.Fail():
                self.require(ex.FALSE, statement.message)
            case st.Prefetch():
                pass
            case _:
                raise NotImplementedError(statement)

    def require(self, condition: ex.Expr, message: str) -> None:
        text = json.dumps(message.encode("ascii", "replace").decode())
        self.line(f"cf.assert {self.value(condition)}, {text}")

    # Memory

    def allocate(self, hint: str, dtype: DType, count: ex.Expr) -> Register:
        type = memref_type(dtype)
        return self.write(type, f"memref.alloc({self.value(count)}) : {type}", hint)

    def fill(self, memory: ex.Memory, count: ex.Expr, value: ir.Value, wanted: ex.Expr) -> None:
        with ir.trace() as filling, ir.when(wanted), ir.loop("n", 0, count) as n:
            ir.Buffer(memory)[n] = value
        self.body(tuple(filling))

    def free(self, memref: Register) -> None:
        self.line(f"memref.dealloc {memref} : {memref.type}")

    def place(self, address: ex.Expr) -> Place:
        """Lowering takes addresses only to choose between two places, or to name one."""
        if isinstance(address, ex.Address):
            memref, offset = self.places[address.memory]
            return Place(memref, self.held(offset + address.args[0]))
        assert isinstance(address, ex.Select)
        condition, (yes, no) = self.held(address.args[0]), map(self.place, address.args[1:])
        type, choice = yes.memref.type, listed([self.value(condition), yes.memref, no.memref])
        memref = self.write(type, f"arith.select {choice} : {type}")
        return Place(memref, self.held(ex.select(condition, yes.offset, no.offset)))

    # Control flow

    def changed(self, statement: st.Stmt) -> list[ex.Var]:
        """The variables from outside that a statement assigns."""
        inner = list(st.walk((statement,)))
        own = {name for nested in inner for name in nested.defines()}
        return [
            *dict.fromkeys(s.var for s in inner if isinstance(s, st.Assign) and s.var not in own)
        ]

    def current(self, variables: Sequence[ex.Var]) -> list[Register]:
        return [self.bound[var] for var in variables]

    def renamed(self, variables: Sequence[ex.Var]) -> dict[ex.Var, Register]:
        return {var: self.fresh(var.name, self.bound[var].type) for var in variables}

    def enter(self, variables: Sequence[ex.Var]) -> str:
        """Makes the variables arguments of a region, and says what they start as."""
        inside = self.renamed(variables)
        starts = listed([f"{inside[var]} = {self.bound[var]}" for var in variables])
        self.bound |= inside
        return starts

    def counted(self, loop: st.For, step: ex.Expr) -> None:
        start, stop, by = map(self.value, (loop.start, loop.stop, step))
        results = self.renamed(changed := self.changed(loop))
        counter = self.bound[loop.var] = self.fresh(loop.var.name, "index")
        carried = f" iter_args({self.enter(changed)}) -> ({types_of(results.values())})"
        head = f"scf.for {counter} = {start} to {stop} step {by}{carried if changed else ''} {{"
        self.opening(results.values(), head)
        with self.region():
            self.body(loop.body)
            self.end("scf.yield", self.current(changed))
        self.bound |= results

    def branch(self, branch: st.If) -> None:
        condition, changed = self.value(branch.condition), self.changed(branch)
        results, before = self.renamed(changed), {var: self.bound[var] for var in changed}
        types = f" -> ({types_of(results.values())})" if changed else ""
        self.opening(results.values(), f"scf.if {condition}{types} {{")
        arms = [branch.body, branch.otherwise] if changed or branch.otherwise else [branch.body]
        for number, arm in enumerate(arms, 1):
            self.bound |= before
            with self.region("}" if number == len(arms) else "} else {"):
                self.body(arm)
                self.end("scf.yield", self.current(changed))
        self.bound |= results

    def repeat(self, block: st.Block) -> None:
        *body, last = block.body
        assert isinstance(last, st.If)
        changed = self.changed(block)
        results, again = self.renamed(changed), self.renamed(changed)
        types = types_of(results.values())
        head = f"scf.while ({self.enter(changed)}) : ({types}) -> ({types}) {{"
        self.opening(results.values(), head)
        with self.region("} do {"):
            self.body(tuple(body))
            self.end(f"scf.condition({self.value(~last.condition)})", self.current(changed))
        self.line(f"^bb0({listed([f'{arg}: {arg.type}' for arg in again.values()])}):")
        with self.region():
            self.end("scf.yield", [*again.values()])
        self.bound |= results

    def parallel(self, loop: st.Parallel) -> None:
        """Workers take the parts in turn."""
        zero, one, workers = ex.const(0), ex.const(1), self.held(loop.workers)
        worker = self.bound[loop.worker] = self.fresh("worker", "index")
        bounds = "({}) to ({}) step ({})".format(*map(self.value, (zero, workers, one)))
        self.line(f"scf.parallel ({worker}) = {bounds} {{")
        with self.region():
            self.counted(st.For(loop.part, loop.worker, loop.parts, 1, 1, loop.body), workers)
            self.line("scf.reduce")
