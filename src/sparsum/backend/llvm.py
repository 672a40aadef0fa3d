"""Statements and functions of the loop IR as the text of an LLVM module.

A kernel, and the body of each parallel loop, becomes a *task*: a function
`(context, words, part, worker) -> status` that finds its operands in `words`. A status above
zero is the number of the `Fail` that was reached; -1 means that Python has an exception set.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sparsum.backend.llvm_values import POINTER, WORD, Register, Type, ValueWriter, type_of, zero
from sparsum.backend.target import Target
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import INDEX

KERNEL = "sparsum_kernel"
ALLOCATE = "sparsum_allocate"
PARALLEL = "sparsum_parallel"

_CONTEXT = Register(WORD, "%context")


@dataclass
class Module:
    """LLVM text, with the statements that its allocation numbers and statuses stand for."""

    pause: str = ""
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    allocations: list[st.Allocate] = field(default_factory=list)
    failures: list[st.Fail] = field(default_factory=list)

    @property
    def text(self) -> str:
        zeros = "@zeros = internal constant [16 x i8] zeroinitializer"
        return "\n\n".join([zeros, *self.definitions, "\n".join(self.declarations)]) + "\n"


def emit_kernel(kernel: st.Kernel) -> Module:
    module = Module()
    _emit_task(module, KERNEL, kernel.params, kernel.body, ())
    return module


def emit_functions(functions: Iterable[st.Function], target: Target) -> Module:
    module = Module(target.pause)
    for function in functions:
        writer = FunctionWriter(module)
        params = [str(writer.parameter(param)) for param in function.params]
        writer.define(f"define i64 @{function.name}({', '.join(params)}) nounwind", function.body)
    return module


def unaliased(params: Iterable[Register]) -> str:
    """A list of parameters, which promises that no two of its pointers reach the same memory."""
    return ", ".join(f"ptr noalias {p.name}" if p.type == POINTER else str(p) for p in params)


def _type_of_name(name: ex.Var | ex.Memory) -> Type:
    return POINTER if isinstance(name, ex.Memory) else type_of(name.dtype, name.lanes)


def _record(names: Sequence[ex.Var | ex.Memory]) -> str:
    return "{" + ", ".join(str(_type_of_name(name)) for name in names) + "}"


def _emit_task(
    module: Module,
    symbol: str,
    words: Sequence[ex.Var | ex.Memory],
    body: st.Body,
    numbers: tuple[ex.Var, ...],
) -> None:
    """Writes a task as two functions, because LLVM takes `noalias` only from parameters."""
    free = set(st.free_names(body))
    used = {field: name for field, name in enumerate(words) if name in free}

    inner = FunctionWriter(module)
    params = [inner.parameter(name) for name in (*used.values(), *numbers)]
    fixed = [_CONTEXT, Register(POINTER, "%sink")]
    listed = unaliased([*fixed, *params])
    inner.define(f"define internal i64 @{symbol}.body({listed}) noinline nounwind", body)

    outer = FunctionWriter(module)
    outer.stack.append("  %sink = alloca [16 x i8], align 16")
    for number, name in used.items():
        address = outer.field(_record(words), Register(POINTER, "%words"), number)
        fixed.append(outer.write(type := _type_of_name(name), f"load {type}, {address}, align 8"))
    passed = ", ".join([*map(str, fixed), *["i64 %part", "i64 %worker"][: len(numbers)]])
    status = outer.write(WORD, f"call i64 @{symbol}.body({passed})")
    header = f"define i64 @{symbol}({_CONTEXT}, ptr %words, i64 %part, i64 %worker) nounwind"
    outer.define(header, (), status)


class FunctionWriter(ValueWriter):
    """Mutable variables live on the stack, from where LLVM promotes them to registers."""

    def __init__(self, module: Module) -> None:
        super().__init__(module.declarations)
        self.module = module
        self.stack: list[str] = []
        self.exits: dict[st.Label, str] = {}
        for reserved in ("context", "sink"):
            self.fresh(reserved)

    def parameter(self, name: ex.Var | ex.Memory) -> Register:
        register = Register(_type_of_name(name), self.fresh(name.name))
        if isinstance(name, ex.Var):
            self.bind(name, register)
        else:
            self.bound[name] = register
        return register

    def define(self, header: str, body: st.Body, status: Register | None = None) -> None:
        self.body(body)
        lines = [header + " {", *self.stack, *self.lines, f"  ret {status or 'i64 0'}", "}"]
        self.module.definitions.append("\n".join(lines))

    def reserve(self, hint: str, type: object) -> Register:
        slot = Register(POINTER, self.fresh(hint))
        self.stack.append(f"  {slot.name} = alloca {type}")
        return slot

    def field(self, record: str, base: Register, number: int) -> Register:
        return self.write(POINTER, f"getelementptr {record}, {base}, i32 0, i32 {number}")

    def bind(self, var: ex.Var, value: Register) -> None:
        self.bound[var] = self.reserve(var.name, value.type) if var.mutable else value
        if var.mutable:
            self.lines.append(f"  store {value}, {self.bound[var]}")

    def as_pointer(self, address: ex.Expr) -> Register:
        return self.write(POINTER, f"inttoptr {self.value(address)} to ptr")

    # Control flow

    def start(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")

    def fall_into(self, label: str) -> None:
        self.lines.append(f"  br label {label}")
        self.start(label)

    def branch(self, condition: Register, otherwise: str) -> None:
        """Carries on if `condition` holds."""
        then = self.fresh("then")
        self.lines.append(f"  br {condition}, label {then}, label {otherwise}")
        self.start(then)

    def end_with(self, terminator: str, following: str | None = None) -> None:
        self.lines.append(f"  {terminator}")
        self.start(following or self.fresh("unreachable"))

    def return_if(self, condition: Register, status: Register) -> None:
        onward = self.fresh("onward")
        self.branch(condition, onward)
        self.end_with(f"ret {status}", onward)

    # Statements

    def body(self, body: st.Body) -> None:
        for statement in body:
            getattr(self, f"emit_{type(statement).__name__.lower()}")(statement)

    def emit_let(self, let: st.Let) -> None:
        self.bind(let.var, self.value(let.value))
        if not let.var.mutable:
            self.load_apart(let.var, let.value)

    def emit_assign(self, assign: st.Assign) -> None:
        old, value, mask, op = self.value(assign.var), assign.value, assign.mask, assign.op
        if not ex.is_true(mask) and op is ops.ADD and value.dtype.kind == "f":
            # Masking the term rather than the sum keeps the select out of the chain of additions.
            nothing = ex.splat(ex.const(-0.0, value.dtype), value.lanes)
            value, mask = ex.select(mask, value, nothing), ex.TRUE
        new = self.accumulate(op, old, value) if op else self.value(value)
        if not ex.is_true(mask):
            new = self.select(self.value(mask), new, old)
        self.lines.append(f"  store {new}, {self.bound[assign.var]}")

    def emit_store(self, store: st.Store) -> None:
        where = store.memory, store.index, store.mask
        if store.op is None:
            self.store(*where, self.value(store.value))
        else:
            self.store(*where, self.accumulate(store.op, self.load(*where), store.value))

    def emit_prefetch(self, prefetch: st.Prefetch) -> None:
        read, keep_near, data = (Register(Type("i32"), flag) for flag in "031")
        address = self.as_pointer(prefetch.address)
        self.call(None, "llvm.prefetch.p0", address, read, keep_near, data)

    def emit_pause(self, _: st.Pause) -> None:
        if self.module.pause:
            self.lines.append(f"  call void @llvm.{self.module.pause}")

    def emit_for(self, loop: st.For) -> None:
        counter, stop = self.reserve(loop.var.name, WORD), self.value(loop.stop)
        self.lines.append(f"  store {self.value(loop.start)}, {counter}")
        head, done = self.fresh("for"), self.fresh("done")
        self.fall_into(head)
        now = self.bound[loop.var] = self.write(WORD, f"load i64, {counter}")
        self.branch(self.binary("icmp slt", now, stop), done)
        self.body(loop.body)
        following = self.binary("add nsw", now, Register(WORD, str(loop.step)))
        self.lines.append(f"  store {following}, {counter}")
        self.end_with(f"br label {head}" + self.unrolling(loop.unroll), done)

    def unrolling(self, times: int) -> str:
        if times == 1:
            return ""
        node = f"!{len(self.declarations)}"
        self.declare(f'{node} = distinct !{{{node}, !{{!"llvm.loop.unroll.count", i32 {times}}}}}')
        return f", !llvm.loop {node}"

    def emit_if(self, branch: st.If) -> None:
        otherwise, done = self.fresh("else"), self.fresh("done")
        self.branch(self.value(branch.condition), otherwise)
        self.body(branch.body)
        self.end_with(f"br label {done}", otherwise)
        self.body(branch.otherwise)
        self.fall_into(done)

    def emit_block(self, block: st.Block) -> None:
        head = self.fresh(block.label.name)
        done = self.exits[block.label] = self.fresh("done")
        self.fall_into(head)
        self.body(block.body)
        self.end_with(f"br label {head if block.repeats else done}", done)

    def emit_leave(self, leave: st.Leave) -> None:
        self.end_with(f"br label {self.exits[leave.label]}")

    def emit_return(self, statement: st.Return) -> None:
        self.end_with(f"ret {self.value(statement.value)}")

    def emit_fail(self, fail: st.Fail) -> None:
        self.module.failures.append(fail)
        self.end_with(f"ret i64 {len(self.module.failures)}")

    def emit_parallel(self, loop: st.Parallel) -> None:
        numbers = loop.defines()
        captured = [name for name in st.free_names(loop.body) if name not in set(numbers)]
        task = Register(POINTER, f"@task{len(self.module.definitions)}")
        _emit_task(self.module, task.name[1:], captured, loop.body, numbers)
        words = self.reserve("words", _record(captured))
        for number, name in enumerate(captured):
            value = self.value(name) if isinstance(name, ex.Var) else self.bound[name]
            self.lines.append(f"  store {value}, {self.field(_record(captured), words, number)}")
        sizes = self.value(loop.parts), self.value(loop.workers)
        status = self.call(WORD, PARALLEL, _CONTEXT, task, words, *sizes)
        self.return_if(self.binary("icmp ne", status, zero(WORD)), status)

    def emit_allocate(self, allocate: st.Allocate) -> None:
        number = Register(WORD, str(len(self.module.allocations)))
        self.module.allocations.append(allocate)
        count, zeroed = map(self.value, (allocate.count, ex.cast(allocate.zeroed, INDEX)))
        data = self.call(POINTER, ALLOCATE, _CONTEXT, number, count, zeroed)
        self.return_if(self.binary("icmp eq", data, zero(POINTER)), Register(WORD, "-1"))
        self.bound[allocate.memory] = data

    def emit_local(self, local: st.Local) -> None:
        size = local.count * local.memory.dtype.itemsize
        self.bound[local.memory] = self.reserve(local.memory.name, f"[{size} x i8], align 16")

    def emit_external(self, external: st.External) -> None:
        self.declare(f"@{external.memory.name} = external global i8")
        self.bound[external.memory] = Register(POINTER, f"@{external.memory.name}")

    def emit_view(self, view: st.View) -> None:
        # The empty instruction keeps the address in one register, for `lower.team.take_next`.
        kept_apart = f'call ptr asm "", "=r,0"({self.as_pointer(view.address)}) memory(none)'
        self.bound[view.memory] = self.write(POINTER, kept_apart)

    def emit_call(self, call: st.Call) -> None:
        args = [self.value(arg) for arg in call.args]
        if isinstance(call.callee, str) and call.callee == "_setjmp":
            self.declare("declare i64 @_setjmp(i64) returns_twice")
            self.bound[call.result] = self.write(WORD, f"call i64 @_setjmp({args[0]})")
        elif isinstance(call.callee, str):
            self.bound[call.result] = self.call(WORD, call.callee, *args)
        else:
            callee, listed = self.as_pointer(call.callee).name, ", ".join(map(str, args))
            self.bound[call.result] = self.write(WORD, f"call i64 {callee}({listed})")

    def emit_atomic(self, atomic: st.Atomic) -> None:
        pointer, value = self.as_pointer(atomic.address), self.value(atomic.value)
        if atomic.kind == "load":
            instruction = f"load atomic i64, {pointer} seq_cst, align 8"
        elif atomic.kind == "replace":
            expected = self.value(atomic.expected)
            exchange = f"cmpxchg {pointer}, {expected}, {value} seq_cst seq_cst"
            pair = self.write(Type("{i64, i1}"), exchange)
            instruction = f"extractvalue {pair}, 0"
        else:
            kind = "xchg" if atomic.kind == "exchange" else atomic.kind
            instruction = f"atomicrmw {kind} {pointer}, {value} seq_cst"
        self.bound[atomic.result] = self.write(WORD, instruction)
