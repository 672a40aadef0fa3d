"""The scalar loop IR as C with OpenMP, for people to read and to compile elsewhere."""

import math
import re
from collections.abc import Iterator
from itertools import chain, count

import numpy as np

from sparsum.backend.arguments import used_parameters
from sparsum.backend.names import identifier
from sparsum.loops import expressions as ex
from sparsum.loops import printer
from sparsum.loops import statements as st
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX, DType
from sparsum.scalar.operators import Operator

PRELUDE = """\
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#else
static inline int omp_get_thread_num(void) { return 0; }
static inline int omp_get_max_threads(void) { return 1; }
#endif

#define MIN(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define MAX(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

/* The buffers of one call, which are freed together unless the result keeps them. */
typedef struct { void *buffers[1024]; int count; } arena_t;

static inline void *take(arena_t *arena, int64_t count, size_t size, bool zeroed) {
  if (arena->count == sizeof arena->buffers / sizeof(void *)) return NULL;
  void *buffer = zeroed ? calloc(count + 1, size) : malloc((count + 1) * size);
  return arena->buffers[arena->count++] = buffer;
}
"""

_TYPES = {
    "b1": "bool",
    "f4": "float",
    "f8": "double",
    "c8": "float _Complex",
    "c16": "double _Complex",
}
_FUNCTIONS = {ops.SQRT: "sqrt", ops.ABSOLUTE: "fabs"} | {op: op.name for op in ops.ROUNDINGS}
_MACROS = {ops.MINIMUM: "MIN", ops.MAXIMUM: "MAX"}
_BUILTINS = {
    ops.TRAILING_ZEROS: "__builtin_ctzll({0})",
    ops.LEADING_ZEROS: "({0} ? __builtin_clzll({0}) : 64)",
    ops.ONES: "__builtin_popcountll({0})",
    ops.COMPLEX: "__builtin_complex({0}, {1})",
    ops.IMAGINARY: "__imag__({0})",
}
_RESERVED = frozenset(
    """auto bool break case char const continue default do double else enum extern false float for
    goto if inline int long register restrict return short signed sizeof static struct switch true
    typedef union unsigned void volatile while arena failed take keep run fresh free memcpy memset
    malloc calloc sqrt fabs rint floor ceil trunc linux unix asm typeof""".split()  # noqa: SIM905
)
# Macros, types and functions of C, of its libraries, and of the generated file.
_LIKE_RESERVED = re.compile(r"^[^a-z]{3,}$|^(_|omp_|math_)|(_t|_run|kernel\d*)$")


def c_type(dtype: DType) -> str:
    return _TYPES.get(f"{dtype.kind}{dtype.itemsize}", f"{dtype.name}_t")


def literal(value: complex, dtype: DType) -> str:
    if dtype == BOOL:
        return str(bool(value)).lower()
    if dtype.kind in "iu":
        limits: dict[complex, str] = {2**63 - 1: "INT64_MAX", -(2**63): "INT64_MIN"}
        return limits.get(value, f"{value}ULL" if int(value.real) >= 2**63 else str(value))
    if value.imag:
        real = np.finfo(dtype).dtype
        parts = (f"({c_type(real)}){literal(part, real)}" for part in (value.real, value.imag))
        return f"__builtin_complex({', '.join(parts)})"
    if math.isnan(value.real):
        return "NAN"
    if math.isinf(value.real):
        return "-INFINITY" if value.real < 0 else "INFINITY"
    return repr(float(value.real)) + _suffix(dtype)


def _suffix(dtype: DType) -> str:
    """That of a literal, or of a function of the C library, for floats of this precision."""
    return "f" if np.finfo(dtype).bits == 32 else ""


class Names(printer.Names):
    """C identifiers, each given once, as near their hints as possible."""

    def __init__(self) -> None:
        super().__init__()
        self._taken.update(_RESERVED)

    def fresh(self, hint: str) -> str:
        stem = identifier(hint)
        if _LIKE_RESERVED.search(stem):
            stem += "_"
        numbered = (f"{stem}{number}" for number in count(2))
        name = next(name for name in chain([stem], numbered) if name not in self._taken)
        self._taken[name] += 1
        return name


def function(name: str, kernel: st.Kernel) -> str:
    """It takes an arena, the parameters that are used, and where to put each result. It returns
    zero, or one if memory ran out or the data does not fit."""
    writer = _Writer()
    params = [
        "arena_t *arena",
        *(writer.declare(kernel.params[n]) for n in used_parameters(kernel)),
    ]
    outs = [writer.names.fresh(f"out_{result.name}") for result in kernel.results]
    params += [
        f"{c_type(result.dtype)} **{out}" for result, out in zip(kernel.results, outs, strict=True)
    ]
    lines = [f"static int {name}(", ",\n".join(f"    {param}" for param in params) + ") {"]
    lines += writer.body(kernel.body)
    lines += [f"  *{out} = {writer.names[r]};" for out, r in zip(outs, kernel.results, strict=True)]
    return "\n".join([*lines, "  return 0;", "}"])


def _while_loop(block: st.Block) -> tuple[ex.Expr, st.Body]:
    """The condition and the body of a block that repeats. It may begin with its own exit."""
    match block.body:
        case (st.If(done, _, (st.Leave(label),), ()), *rest) if label is block.label:
            negated = isinstance(done, ex.Apply) and done.op is ops.NOT
            return done.args[0] if negated else ~done, tuple(rest)
    return ex.TRUE, block.body


class _Writer:
    def __init__(self) -> None:
        self.names = Names()
        self.breaks: st.Label | None = None  # The block that `break` would leave.
        self.part: st.Label | None = None  # The end of the part that this thread is running.
        self.jumped: set[st.Label] = set()

    def declare(self, name: ex.Var | ex.Memory) -> str:
        pointer = " *" if isinstance(name, ex.Memory) else " "
        return c_type(name.dtype) + pointer + self.names[name]

    def body(self, body: st.Body) -> Iterator[str]:
        return ("  " + line for statement in body for line in self.statement(statement))

    def loop_body(self, body: st.Body, breaks: st.Label | None) -> list[str]:
        outer, self.breaks = self.breaks, breaks
        lines = list(self.body(body))
        self.breaks = outer
        return lines

    def statement(self, statement: st.Stmt) -> Iterator[str]:
        text, name = self.expression, self.names.__getitem__
        match statement:
            case st.Let(var, value):
                qualifier = "" if var.mutable else "const "
                yield f"{qualifier}{self.declare(var)} = {text(value)};"
            case st.Assign(var, value, mask, op):
                yield self.assignment(name(var), value, mask, op)
            case st.Store(memory, index, value, mask, op):
                yield self.assignment(f"{name(memory)}[{text(index)}]", value, mask, op)
            case st.For():
                yield from self.counted(statement)
            case st.If(condition, _, body, otherwise):
                yield from (f"if ({text(condition)}) {{", *self.body(body))
                if otherwise:
                    yield from ("} else {", *self.body(otherwise))
                yield "}"
            case st.Block():
                yield from self.block(statement)
            case st.Leave(label):
                yield "break;" if label is self.breaks else self.jump(label)
            case st.Parallel():
                yield from self.parallel(statement)
            case st.Allocate(memory, length, zeroed):
                size = f"sizeof({c_type(memory.dtype)})"
                taken = f"take(arena, {text(length)}, {size}, {text(zeroed)})"
                yield f"{self.declare(memory)} = {taken};"
                yield f"if (!{name(memory)}) return 1;"
            case st.Local(memory, length):
                yield f"{c_type(memory.dtype)} {name(memory)}[{length}];"
            case st.View(memory, address):
                yield f"{self.declare(memory)} = ({c_type(memory.dtype)} *)({text(address)});"
            case st.Prefetch(address):
                yield f"__builtin_prefetch((void *){text(address, nested=True)});"
            case st.Fail():
                yield "return 1;" if self.part is None else f"failed = 1; {self.jump(self.part)}"

    def jump(self, label: st.Label) -> str:
        self.jumped.add(label)
        return f"goto {self.names[label]};"

    def landing(self, label: st.Label) -> list[str]:
        return [f"{self.names[label]}:;"] if label in self.jumped else []

    def counted(self, loop: st.For) -> Iterator[str]:
        counter, start = self.names[loop.var], self.expression(loop.start)
        stop = self.expression(loop.stop, nested=True)
        if loop.stop.args or (isinstance(loop.stop, ex.Var) and loop.stop.mutable):
            end = self.names.fresh(f"{counter}_end")  # C would compute the bound at every step.
            start, stop = f"{start}, {end} = {stop}", end
        if loop.unroll > 1:
            yield f"#pragma GCC unroll {loop.unroll}"
        yield f"for (int64_t {counter} = {start}; {counter} < {stop}; {counter}++) {{"
        yield from (*self.loop_body(loop.body, None), "}")

    def block(self, block: st.Block) -> Iterator[str]:
        if not block.repeats:
            yield from ("do {", *self.loop_body(block.body, block.label), "} while (false);")
        else:
            goes_on, body = _while_loop(block)
            yield f"while ({self.expression(goes_on)}) {{"
            yield from (*self.loop_body(body, block.label), "}")
        yield from self.landing(block.label)

    def parallel(self, loop: st.Parallel) -> Iterator[str]:
        """No thread may return from inside the loop, so a failure is reported after it."""
        part, end = self.names[loop.part], st.Label("next_part")
        self.part = end
        body = self.loop_body(loop.body, None)
        self.part, can_fail = None, end in self.jumped
        clauses = f"num_threads({self.expression(loop.workers)})"
        if can_fail:
            yield "{ int failed = 0;"
            clauses += " reduction(|: failed)"
        yield f"#pragma omp parallel for schedule(dynamic) {clauses}"
        parts = self.expression(loop.parts, nested=True)
        yield f"for (int64_t {part} = 0; {part} < {parts}; {part}++) {{"
        if loop.worker in set(st.free_names(loop.body)):
            yield f"  const int64_t {self.names[loop.worker]} = omp_get_thread_num();"
        yield from (*body, *self.landing(end), "}")
        if can_fail:
            yield "if (failed) return 1; }"

    def assignment(self, target: str, value: ex.Expr, mask: ex.Expr, op: Operator | None) -> str:
        guard = "" if ex.is_true(mask) else f"if ({self.expression(mask)}) "
        text = self.expression(value)
        if op is None or op.symbol:
            return f"{guard}{target} {op.symbol if op else ''}= {text};"
        return f"{guard}{target} = {_MACROS[op]}({target}, {text});"

    def expression(self, node: ex.Expr, nested: bool = False) -> str:
        """With `nested`, it has whatever brackets it needs as an operand."""
        text = self.unbracketed(node)
        binds_tightly = (
            re.fullmatch(r"\w+|[\d.]+f?", text)
            or isinstance(node, ex.Cast)
            or (isinstance(node, ex.Load) and ex.is_true(node.args[1]))
            or (isinstance(node, ex.Apply) and not node.op.symbol)
        )
        return f"({text})" if nested and not binds_tightly else text

    def unbracketed(self, node: ex.Expr) -> str:
        args, type = [self.expression(arg, nested=True) for arg in node.args], c_type(node.dtype)
        match node:
            case ex.Const():
                return literal(node.value, node.dtype)
            case ex.Var():
                return self.names[node]
            case ex.Load(args=(index, mask)):
                element = f"{self.array(node.memory)}[{self.expression(index)}]"
                return element if ex.is_true(mask) else f"{args[1]} ? {element} : 0"
            case ex.Address(args=(index,)):
                return f"(intptr_t)&{self.array(node.memory)}[{self.expression(index)}]"
            case ex.Cast():
                return f"({type}){args[0]}"
            case ex.Bitcast(args=(source,)):
                return f"(union {{ {c_type(source.dtype)} from; {type} to; }}){{{args[0]}}}.to"
            case ex.Select():
                return "{} ? {} : {}".format(*args)
        assert isinstance(node, ex.Apply)
        return self.application(node, args)

    def application(self, node: ex.Apply, args: list[str]) -> str:
        op, dtype = node.op, node.args[0].dtype
        if op in _MACROS:
            return f"{_MACROS[op]}({', '.join(map(self.expression, node.args))})"
        if op in _BUILTINS:
            return _BUILTINS[op].format(*args)
        if name := op.library or _FUNCTIONS.get(op):
            return f"{name}{_suffix(dtype)}({', '.join(args)})"
        symbol = "!" if op is ops.NOT and dtype == BOOL else op.symbol
        if op is ops.LEFT_SHIFT and dtype == INDEX:
            return f"(int64_t)((uint64_t){args[0]} << {args[1]})"
        text = f"{symbol}{args[0]}" if len(args) == 1 else f" {symbol} ".join(args)
        # C computes narrow integers as int, where they would not wrap.
        widened = (
            dtype.kind in "biu"
            and dtype.itemsize < 4
            and op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATIVE)
        )
        return f"({c_type(dtype)})({text})" if widened else text

    def array(self, memory: ex.Memory) -> str:
        if memory.constant is None:
            return self.names[memory]
        items = (
            literal(item, memory.dtype)
            for item in np.frombuffer(memory.constant, memory.dtype).tolist()
        )
        return f"(({c_type(memory.dtype)}[]){{{', '.join(items)}}})"
