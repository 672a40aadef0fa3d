"""Expressions and memory accesses of the loop IR in MLIR's arith, math, memref and vector.

Every 64-bit integer is an `index` in registers. In memory only an unsigned one is, and a bool is
a byte, since MLIR packs vectors of `i1`.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sparsum.backend.names import identifier
from sparsum.loops import expressions as ex
from sparsum.loops.printer import Names
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX, INT64, DType
from sparsum.scalar.operators import Operator

# For each operator: its form on bool, signed, unsigned, floating-point and complex values. A name
# without a dialect is of arith, and that of a comparison is its predicate.
_OPERATIONS = {
    ops.ADD: "ori addi addi addf complex.add",
    ops.SUBTRACT: "- subi subi subf complex.sub",
    ops.MULTIPLY: "andi muli muli mulf complex.mul",
    ops.NEGATIVE: "- - - negf complex.neg",
    ops.QUOTIENT: "- divsi divui divf",
    ops.REMAINDER: "- remsi remui",
    ops.MINIMUM: "andi minsi minui minimumf",
    ops.MAXIMUM: "ori maxsi maxui maximumf",
    ops.AND: "andi andi andi",
    ops.OR: "ori ori ori",
    ops.XOR: "xori xori xori",
    ops.LEFT_SHIFT: "- shli shli",
    ops.RIGHT_SHIFT: "- shrsi shrui",
    ops.TRAILING_ZEROS: "- math.cttz math.cttz",
    ops.LEADING_ZEROS: "- math.ctlz math.ctlz",
    ops.ONES: "- math.ctpop math.ctpop",
    ops.ABSOLUTE: "- - - math.absf",
    ops.RINT: "- - - math.roundeven",
    **{op: f"- - - math.{op}" for op in (ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC)},
    ops.IMAGINARY: "- - - - complex.im",
    ops.COMPLEX: "- - - complex.create",
    ops.EQUAL: "eq eq eq oeq complex.eq",
    ops.NOT_EQUAL: "ne ne ne une complex.neq",
    ops.LESS: "ult slt ult olt",
    ops.LESS_EQUAL: "ule sle ule ole",
}
_LIBRARY = {"pow": "math.powf", "fmod": "remf", "fmin": "minnumf", "fmax": "maxnumf"}
_ACROSS = {"addi": "add", "addf": "add", "muli": "mul", "mulf": "mul"} | {
    f"{name}i": name for name in ("and", "or", "xor")
}


class Register(NamedTuple):
    name: str
    type: str

    def __str__(self) -> str:
        return self.name


class Place(NamedTuple):
    """A memref from some offset on."""

    memref: Register
    offset: ex.Expr = ex.const(0)


def scalar_type(dtype: DType) -> str:
    if dtype.kind == "c":
        return f"complex<{scalar_type(np.finfo(dtype).dtype)}>"
    if dtype.kind == "f":
        return f"f{8 * dtype.itemsize}"
    if dtype == BOOL:
        return "i1"
    return "index" if dtype.itemsize == 8 else f"i{8 * dtype.itemsize}"


def stored_type(dtype: DType) -> str:
    return {BOOL: "i8", INT64: "i64"}.get(dtype) or scalar_type(dtype)


def memref_type(dtype: DType) -> str:
    return f"memref<?x{stored_type(dtype)}>"


def _lanes(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"vector<{lanes}x{scalar}>"


def listed(items: Iterable[Any]) -> str:
    return ", ".join(map(str, items))


def types_of(registers: Iterable[Register]) -> str:
    return listed(register.type for register in registers)


def _literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "c":
        real = np.finfo(dtype).dtype
        parts = (
            f"{_literal(part, real)} : {scalar_type(real)}" for part in (value.real, value.imag)
        )
        return f"[{', '.join(parts)}]"
    if dtype == BOOL:
        return str(bool(value)).lower()
    if dtype.kind != "f":
        return str(dtype.type(value).view(f"i{dtype.itemsize}"))
    if np.isfinite(value):
        return np.format_float_scientific(float(value), min_digits=1)
    return f"0x{dtype.type(value).view(f'u{dtype.itemsize}'):X}"


def _hypot(a: ex.Expr, b: ex.Expr) -> ex.Expr:
    """MLIR has no operation for it. Scaling keeps the squares from overflowing."""
    a, b = ex.apply(ops.ABSOLUTE, a), ex.apply(ops.ABSOLUTE, b)
    large, small = ex.maximum(a, b), ex.minimum(a, b)
    ratio = ex.select(small == large, ex.const(1, a.dtype), small / large)
    return large * ex.apply(ops.SQRT, 1 + ratio * ratio)


class ValueWriter:
    """Appends operations to one function, whose constants all come first."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Register] = {}
        self.names, self.depth = Names(), 1
        self.bound: dict[ex.Var, Register] = {}
        self.places: dict[ex.Memory, Place] = {}

    def fresh(self, hint: str, type: str) -> Register:
        return Register("%" + self.names.fresh(identifier(hint)), type)

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def write(self, type: str, operation: str, hint: str = "") -> Register:
        register = self.fresh(hint, type) if hint else Register(f"%{len(self.lines)}", type)
        self.line(f"{register} = {operation}")
        return register

    def opening(self, results: Collection[Register], operation: str) -> None:
        self.line(f"{listed(results)} = {operation}" if results else operation)

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        self.depth += 1
        yield
        self.depth -= 1
        self.line(closing)

    def variable(self, register: Register, dtype: DType = INDEX, lanes: int = 1) -> ex.Var:
        """An expression that stands for a register."""
        self.bound[var := ex.Var(dtype, lanes, (), "x")] = register
        return var

    def hoisted(self, type: str, operation: str) -> Register:
        if operation not in self.constants:
            number = re.fullmatch(r"arith.constant (\d+) : index", operation)
            self.constants[operation] = self.fresh(f"c{number[1]}" if number else "constant", type)
        return self.constants[operation]

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Register:
        """`value` is a number for all lanes, or a list with one for each."""
        type = _lanes(scalar_type(dtype), lanes)
        if isinstance(value, list):
            text = f"[{listed([_literal(item, dtype) for item in value])}]"
        else:
            text = _literal(value, dtype)
        if type.startswith("vector"):
            return self.hoisted(type, f"arith.constant dense<{text}> : {type}")
        dialect = "complex" if dtype.kind == "c" else "arith"
        typed = text if dtype == BOOL else f"{text} : {type}"
        return self.hoisted(type, f"{dialect}.constant {typed}")

    def value(self, node: ex.Expr) -> Register:
        type = _lanes(scalar_type(node.dtype), node.lanes)
        match node:
            case ex.Const() | ex.Splat(args=(ex.Const(),)):
                number = next(part.value for part in node.walk() if isinstance(part, ex.Const))
                return self.constant(number, node.dtype, node.lanes)
            case ex.Var():
                return self.bound[node]
            case ex.Apply():
                return self.apply(node, type)
            case ex.Cast(args=(source,)):
                return self.convert(source, node.dtype)
            case ex.Bitcast(args=(source,)):
                bits = self.as_stored(self.value(source), "i64")
                target = type.replace("index", "i64")
                return self.retyped(self.cast("arith.bitcast", bits, target), type)
            case ex.Select():
                condition, yes, no = map(self.value, node.args)
                types = type if condition.type == "i1" else f"{condition.type}, {type}"
                return self.write(type, f"arith.select {condition}, {yes}, {no} : {types}")
            case ex.Splat(args=(scalar,)):
                return self.cast("vector.broadcast", self.value(scalar), type)
            case ex.Ramp(args=(first,)):
                steps = self.constant([*range(node.lanes)], node.dtype, node.lanes)
                start = self.value(ex.splat(first, node.lanes))
                return self.write(type, f"arith.addi {start}, {steps} : {type}")
            case ex.Across(args=(vector,)):
                name, lanes = self.operation(node.op, node.dtype), self.value(vector)
                reduction = f"vector.reduction <{_ACROSS.get(name, name)}>, {lanes}"
                return self.write(type, f"{reduction} : {lanes.type} into {type}")
            case ex.AcrossEach():
                totals = self.constant(0, node.dtype, node.lanes)
                for lane, vector in enumerate(node.args):
                    total = self.value(ex.Across(node.dtype, 1, (vector,), node.op))
                    insertion = f"{total}, {totals}[{lane}] : {total.type} into {type}"
                    totals = self.write(type, f"vector.insert {insertion}")
                return totals
            case ex.Bits(args=(mask,)):
                places = ex.Ramp(node.dtype, mask.lanes, (ex.const(0, node.dtype),))
                shifted = ex.cast(mask, node.dtype) << places
                return self.value(ex.Across(node.dtype, 1, (shifted,), ops.OR))
            case ex.Load(args=(index, mask)):
                return self.load(node.memory, index, mask)
        raise NotImplementedError(node)

    # Arithmetic

    def operation(self, op: Operator, dtype: DType) -> str:
        if op.library:
            return _LIBRARY.get(op.library, f"math.{op.library}")
        return _OPERATIONS[op].split()["biufc".index(dtype.kind)]

    def held(self, node: ex.Expr) -> ex.Expr:
        """`node`, computed now, so that using it twice writes it once."""
        return self.variable(self.value(node), node.dtype, node.lanes)

    def apply(self, node: ex.Apply, type: str) -> Register:
        op, first, dtype = node.op, node.args[0], node.args[0].dtype

        def filled(number: int) -> ex.Expr:
            return self.variable(self.constant(number, dtype, node.lanes), dtype, node.lanes)

        def widened(part: ex.Expr) -> ex.Expr | None:
            return ex.splat(part, node.lanes) if isinstance(part, ex.Const) else None

        if op is ops.NOT:
            return self.value(first ^ filled(np.invert(dtype.type(0)).item()))
        if op is ops.NEGATIVE and dtype.kind in "iu":
            return self.value(filled(0) - first)
        if op.library == "hypot":
            formula = _hypot(*map(self.held, node.args))
            return self.value(ex.rewrite(formula, widened))
        args = list(node.args)
        if op in (ops.QUOTIENT, ops.REMAINDER) and dtype.kind != "f" and not _is_constant(args[1]):
            divisor = self.held(args[1])  # Idle lanes and absent entries must not trap.
            args[1] = ex.select(divisor == filled(0), filled(1), divisor)
        name, values = self.operation(op, dtype), [self.value(arg) for arg in args]
        if op.compares and dtype.kind != "c":
            name = f"cmp{'f' if dtype.kind == 'f' else 'i'} {name},"
        if "." not in name:
            name = f"arith.{name}"
        shown = type if op is ops.COMPLEX else values[0].type
        return self.write(type, f"{name} {listed(values)} : {shown}")

    def cast(self, operation: str, value: Register, type: str) -> Register:
        if value.type == type:
            return value
        return self.write(type, f"{operation} {value} : {value.type} to {type}")

    def retyped(self, value: Register, type: str) -> Register:
        """The same 64 bits, as an `index` or as an `i64`."""
        return self.cast("arith.index_cast", value, type)

    def as_stored(self, value: Register, scalar: str) -> Register:
        return self.retyped(value, value.type.replace("index", scalar))

    def convert(self, node: ex.Expr, target: DType) -> Register:
        source, type = node.dtype, _lanes(scalar_type(target), node.lanes)
        if target == BOOL:
            return self.value(node != ex.splat(ex.const(0, source), node.lanes))
        if "c" in (source.kind, target.kind):
            return self.convert_complex(node, target)
        value, sign = self.value(node), "s" if source.kind == "i" else "u"
        widens = source == BOOL or target.itemsize > source.itemsize
        if source.kind == "f" and target.kind != "f":
            name = "arith.fptosi" if target.kind == "i" else "arith.fptoui"
            return self.retyped(self.cast(name, value, type.replace("index", "i64")), type)
        if source.kind == "f":
            return self.cast("arith.extf" if widens else "arith.truncf", value, type)
        if target.kind == "f":
            return self.cast(f"arith.{sign}itofp", self.as_stored(value, "i64"), type)
        if 8 in (source.itemsize, target.itemsize):
            return self.cast(
                "arith.index_castui" if sign == "u" else "arith.index_cast", value, type
            )
        return self.cast(f"arith.ext{sign}i" if widens else "arith.trunci", value, type)

    def convert_complex(self, node: ex.Expr, target: DType) -> Register:
        parts = [node, ex.const(0, node.dtype)]
        if node.dtype.kind == "c":
            z, real = self.value(node), np.finfo(node.dtype).dtype
            read = (
                self.write(scalar_type(real), f"complex.{p} {z} : {z.type}") for p in ("re", "im")
            )
            parts = [self.variable(part, real) for part in read]
        if target.kind != "c":
            return self.value(ex.cast(parts[0], target))
        args = tuple(ex.cast(part, np.finfo(target).dtype) for part in parts)
        return self.value(ex.Apply(target, 1, args, ops.COMPLEX))

    # Memory

    def subscript(self, memory: ex.Memory, index: ex.Expr) -> tuple[str, str, Register | None]:
        """The first element, the memref's type, and the offsets of lanes that are not adjacent."""
        memref, offset = self.places[memory]
        if index.lanes > 1 and not isinstance(index, ex.Ramp):
            return f"{memref}[{self.value(offset)}]", memref.type, self.value(index)
        first = index.args[0] if isinstance(index, ex.Ramp) else index
        return f"{memref}[{self.value(offset + first)}]", memref.type, None

    def load(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr) -> Register:
        type = _lanes(scalar_type(memory.dtype), index.lanes)
        if index.lanes == 1 and not ex.is_true(mask):
            result = self.write(type, f"scf.if {self.value(mask)} -> ({type}) {{")
            with self.region("} else {"):
                self.line(f"scf.yield {self.load(memory, index, ex.TRUE)} : {type}")
            with self.region():
                self.line(f"scf.yield {self.constant(0, memory.dtype)} : {type}")
            return result
        if memory.constant is not None:
            return self.look_up(memory, index)
        stored = _lanes(stored_type(memory.dtype), index.lanes)
        at, memref, apart = self.subscript(memory, index)
        if index.lanes == 1:
            operation = f"memref.load {at} : {memref}"
        elif apart is None and ex.is_true(mask):
            operation = f"vector.load {at} : {memref}, {stored}"
        else:
            bits = self.value(ex.splat(mask, index.lanes))
            zero = "0.0" if memory.dtype.kind == "f" else "0"
            rest = [bits, self.hoisted(stored, f"arith.constant dense<{zero}> : {stored}")]
            name = f"maskedload {at}" if apart is None else f"gather {at} [{apart}]"
            types = types_of(rest if apart is None else [apart, *rest])
            operation = f"vector.{name}, {listed(rest)} : {memref}, {types} into {stored}"
        narrow = "arith.trunci" if memory.dtype == BOOL else "arith.index_cast"
        return self.cast(narrow, self.write(stored, operation), type)

    def look_up(self, table: ex.Memory, index: ex.Expr) -> Register:
        """A table that is part of the code is a constant vector, with a spare lane."""
        assert table.constant is not None and index.lanes == 1
        items = [*np.frombuffer(table.constant, table.dtype).tolist(), 0]
        vector, type = self.constant(items, table.dtype, len(items)), scalar_type(table.dtype)
        at = self.value(index)
        return self.write(type, f"vector.extract {vector}[{at}] : {type} from {vector.type}")

    def store(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr, value: ex.Expr) -> None:
        if index.lanes == 1 and not ex.is_true(mask):
            self.line(f"scf.if {self.value(mask)} {{")
            with self.region():
                self.store(memory, index, ex.TRUE, value)
            return
        stored = _lanes(stored_type(memory.dtype), index.lanes)
        widen = "arith.extui" if memory.dtype == BOOL else "arith.index_cast"
        data = self.cast(widen, self.value(value), stored)
        at, memref, apart = self.subscript(memory, index)
        if index.lanes == 1:
            self.line(f"memref.store {data}, {at} : {memref}")
        elif apart is None and ex.is_true(mask):
            self.line(f"vector.store {data}, {at} : {memref}, {stored}")
        else:
            rest = [self.value(ex.splat(mask, index.lanes)), data]
            name = f"maskedstore {at}" if apart is None else f"scatter {at} [{apart}]"
            types = types_of(rest if apart is None else [apart, *rest])
            self.line(f"vector.{name}, {listed(rest)} : {memref}, {types}")


def _is_constant(node: ex.Expr) -> bool:
    return isinstance(node.args[0] if isinstance(node, ex.Splat) else node, ex.Const)
