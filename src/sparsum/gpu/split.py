"""Splits a kernel between the host, which allocates and launches, and the device.

Each parallel loop becomes a grid function, and so does each stretch of serial code between them,
for one thread. What serial code computes stays on the device, in the *state*. The host fetches it
only to size a buffer or a grid, so a kernel whose sizes it knows never waits for the device.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from sparsum import loops as ir
from sparsum.errors import DeviceError
from sparsum.gpu.mapping import Layout
from sparsum.gpu.warps import reductions, thread_of
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.loops.evaluate import evaluate
from sparsum.loops.grid import AtomicStore, GridFunction, Scan
from sparsum.loops.verify import verify
from sparsum.scalar.dtypes import INDEX

Name: TypeAlias = ir.Var | ir.Memory
# A number that the host works out from the words and addresses that it has.
Formula: TypeAlias = Callable[[Mapping[Name, int]], int]

_SLOT_WORDS = 2  # Room for a value of any type. The first slot holds the number of a failure.


class Launch(NamedTuple):
    function: GridFunction
    blocks: Formula


class Reserve(NamedTuple):
    memory: ir.Memory
    elements: Formula
    zeroed: Formula


class Accumulate(NamedTuple):
    memory: ir.Memory
    elements: Formula


class Refuse(NamedTuple):
    condition: Formula
    failure: st.Fail


class Fetch(NamedTuple):
    """Waits for the device, raises any failure, and reads these words of the state."""

    words: Mapping[ir.Var, int]


@dataclass
class Script:
    """What the host does for one call. `state` has `state_words`, all zero at first."""

    kernel: ir.Kernel
    steps: list[Launch | Reserve | Accumulate | Refuse | Fetch] = field(default_factory=list)
    failures: list[st.Fail] = field(default_factory=list)
    state: ir.Memory = field(default_factory=lambda: ir.Memory("state", INDEX))
    state_words: int = 0

    @property
    def functions(self) -> list[GridFunction]:
        return [step.function for step in self.steps if isinstance(step, Launch)]


def split(kernel: ir.Kernel, layout: Layout) -> Script:
    splitter = _Splitter(kernel, layout)
    for statement in kernel.body:
        splitter.take(statement)
    return splitter.finish()


class _Splitter:
    def __init__(self, kernel: ir.Kernel, layout: Layout) -> None:
        self.script, self.layout = Script(kernel), layout
        statements = list(st.walk(kernel.body))
        written = {s.memory for s in statements if isinstance(s, st.Store)}
        # What never changes during the call, and so can be computed again wherever it is needed.
        self.steady: set[Name] = {*kernel.params} - written
        self.recipes: dict[Name, st.Let] = {}
        self.serial: list[st.Stmt] = []
        self.slots: dict[ir.Var, int] = {}
        self.fetched: set[ir.Var] = set()
        self.may_have_failed = False

    def take(self, statement: st.Stmt) -> None:
        steps = self.script.steps
        match statement:
            case st.Let(var) if not var.mutable and self.steady.issuperset(statement.uses()):
                self.recipes[var] = statement
                self.steady.add(var)
            case st.Allocate(memory, count, zeroed):
                reserve = Reserve(memory, self._formula(count), self._formula(zeroed))
                self._check()  # A size that has been refused must not be allocated.
                steps.append(reserve)
            case st.If(condition, _, (st.Fail() as failure,), ()):
                steps.append(Refuse(self._formula(condition), failure))
            case st.Local(memory, size):
                steps.append(Reserve(memory, lambda _: size, lambda _: False))
            case Scan(memory, count):
                self._flush()
                steps.append(Accumulate(memory, self._formula(count)))
            case st.Parallel():
                self._launch(statement, self.layout)
            case st.For() if loop := self._as_parallel(statement):
                self._launch(loop, Layout())
            case _:
                self.serial.append(statement)

    def finish(self) -> Script:
        self._flush()
        self._check()
        if self.slots or self.script.failures:
            self.script.state_words = _SLOT_WORDS * (len(self.slots) + 1)
        return self.script

    def _as_parallel(self, loop: st.For) -> st.Parallel | None:
        """A loop that fills a buffer or folds one, with a thread for each iteration."""
        folds = all(isinstance(statement, st.Let | st.Assign) for statement in loop.body)
        if not (folds or loop.lanes > 1) or (totals := reductions(loop)) is None:
            return None
        self._flush()
        count = ir.maximum(loop.stop - loop.start, 0)
        with ir.trace() as body, ir.parallel(count, count) as (part, _):
            ir.emit(st.Let(loop.var, loop.start + part))
            for s in loop.body:
                if isinstance(s, st.Assign) and s.var in totals:
                    s = AtomicStore(self._slot(s.var).memory, ir.const(0), s.value, s.mask, s.op)
                ir.emit(s)
        self.fetched -= totals.keys()
        assert isinstance(body[0], st.Parallel)
        return body[0]

    # The device's side

    def _launch(self, loop: st.Parallel, layout: Layout) -> None:
        blocks = self._formula((loop.workers * layout.group + layout.block - 1) // layout.block)
        self._flush()
        self._check()
        block, thread = ir.word("block"), ir.word("thread")
        body = thread_of(loop, layout, block, thread)
        self.script.steps.append(Launch(self._function(body, block, thread, layout.block), blocks))

    def _flush(self) -> None:
        """Launches the serial code so far, which ends by saving the variables that it set."""
        if not self.serial:
            return
        serial, self.serial = tuple(self.serial), []
        assigned = {s.var for s in st.walk(serial) if isinstance(s, st.Assign)} & self.slots.keys()
        changed = [s.var for s in serial if isinstance(s, st.Let)]
        changed += [var for var in self.slots if var in assigned]
        with ir.trace() as saving:
            for var in changed:
                self._slot(var)[0] = var
        self.fetched -= {*changed}
        function = self._function((*serial, *saving), ir.word("block"), ir.word("thread"), 1)
        self.script.steps.append(Launch(function, lambda _: 1))

    def _slot(self, var: ir.Var) -> ir.Buffer:
        word = self.slots.setdefault(var, _SLOT_WORDS * (len(self.slots) + 1))
        return ir.view("slot", var.dtype, ir.Buffer(self.script.state).address(word))

    def _function(self, body: st.Body, block: ir.Var, thread: ir.Var, size: int) -> GridFunction:
        if any(isinstance(s, st.Allocate | st.Parallel | Scan) for s in st.walk(body)):
            raise DeviceError("on a GPU, a level cannot allocate or fork inside a branch or a loop")
        body = (*self._preamble(body), *self._reporting(body))
        params = tuple(n for n in st.free_names(body) if n is not block and n is not thread)
        verify(ir.Kernel((*params, block, thread), body, ()))
        name = f"sparsum_{len(self.script.functions)}"
        return GridFunction(name, params, body, block, thread, size)

    def _preamble(self, body: st.Body) -> list[st.Stmt]:
        """Defines what `body` takes from the code before it: by a recipe, or from the state."""
        statements = list(st.walk(body))
        wanted = {*st.free_names(body), *(s.var for s in statements if isinstance(s, st.Assign))}
        wanted -= {name for statement in statements for name in statement.defines()}
        for var, recipe in reversed(self.recipes.items()):
            if var in wanted:
                wanted.update(recipe.uses())
        with ir.trace() as preamble:
            ir.emit(*(recipe for var, recipe in self.recipes.items() if var in wanted))
            for var in [var for var in self.slots if var in wanted]:
                ir.emit(st.Let(var, self._slot(var).load(0)))
        return preamble

    def _reporting(self, body: st.Body) -> st.Body:
        """`body`, with a thread that fails leaving the reason in the state."""
        with ir.trace() as rewritten:
            for statement in body:
                if isinstance(statement, st.Fail):
                    self.script.failures.append(statement)
                    self.may_have_failed = True
                    ir.Buffer(self.script.state)[0] = len(self.script.failures)
                    ir.return_(0)
                else:
                    ir.emit(statement.map_bodies(self._reporting))
        return tuple(rewritten)

    # The host's side

    def _check(self) -> None:
        if any(isinstance(statement, st.Fail) for statement in st.walk(tuple(self.serial))):
            self._flush()
        if self.may_have_failed:
            self._fetch()

    def _fetch(self) -> None:
        words = {var: word for var, word in self.slots.items() if var.dtype == INDEX}
        self.script.steps.append(Fetch(words))
        self.fetched, self.may_have_failed = {*words}, False

    def _formula(self, value: ir.Expr) -> Formula:
        value = self._inlined(ir.cast(value, INDEX))
        names = list(dict.fromkeys(node for node in value.walk() if isinstance(node, ir.Var)))
        loads = any(isinstance(node, ex.Load) for node in value.walk())
        if loads or any(name.mutable or name.dtype != INDEX for name in names):
            self.serial.append(st.Let(size := ir.word("size"), value))
            value, names = size, [size]
        if {*names} - self.steady - self.fetched:
            self._flush()
            self._fetch()

        @lru_cache(maxsize=64)
        def compute(*words: int) -> int:
            return int(evaluate((), [value], dict(zip(names, words, strict=True)))[0])

        return lambda known: compute(*[known[name] for name in names])

    def _inlined(self, value: ir.Expr) -> ir.Expr:
        def rule(node: ir.Expr) -> ir.Expr | None:
            recipe = self.recipes.get(node) if isinstance(node, ir.Var) else None
            return None if recipe is None else self._inlined(recipe.value)

        return ex.rewrite(value, rule)
