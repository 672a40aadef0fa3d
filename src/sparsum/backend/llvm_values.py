"""Expressions and memory accesses of the loop IR as LLVM instructions.

A bool is an `i1` in registers and a byte in memory. Complex lanes are pairs in one vector of
real numbers, as they are in memory. Nothing assumes alignment, since NumPy does not promise it.
"""

import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsum.backend.names import identifier
from sparsum.loops import expressions as ex
from sparsum.loops.printer import Names
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import BOOL, INDEX, DType
from sparsum.scalar.operators import Operator

# For each operator: its form on bool, signed, unsigned and floating-point values.
_INSTRUCTIONS = {
    ops.ADD: ("or", "add", "add", "fadd"),
    ops.SUBTRACT: ("", "sub", "sub", "fsub"),
    ops.MULTIPLY: ("and", "mul", "mul", "fmul"),
    ops.QUOTIENT: ("", "sdiv", "udiv", "fdiv"),
    ops.REMAINDER: ("", "srem", "urem", ""),
    ops.SQRT: ("", "", "", "@sqrt"),
    ops.ABSOLUTE: ("", "", "", "@fabs"),
    ops.FLOOR: ("", "", "", "@floor"),
    ops.CEIL: ("", "", "", "@ceil"),
    ops.TRUNC: ("", "", "", "@trunc"),
    ops.RINT: ("", "", "", "@roundeven"),
    ops.MINIMUM: ("and", "@smin", "@umin", "@minimum"),
    ops.MAXIMUM: ("or", "@smax", "@umax", "@maximum"),
    ops.AND: ("and", "and", "and", ""),
    ops.OR: ("or", "or", "or", ""),
    ops.XOR: ("xor", "xor", "xor", ""),
    ops.LEFT_SHIFT: ("", "shl", "shl", ""),
    ops.RIGHT_SHIFT: ("", "ashr", "lshr", ""),
    ops.TRAILING_ZEROS: ("", "@cttz", "@cttz", ""),
    ops.LEADING_ZEROS: ("", "@ctlz", "@ctlz", ""),
    ops.ONES: ("", "@ctpop", "@ctpop", ""),
    ops.EQUAL: ("icmp eq", "icmp eq", "icmp eq", "fcmp oeq"),
    ops.NOT_EQUAL: ("icmp ne", "icmp ne", "icmp ne", "fcmp une"),
    ops.LESS: ("icmp ult", "icmp slt", "icmp ult", "fcmp olt"),
    ops.LESS_EQUAL: ("icmp ule", "icmp sle", "icmp ule", "fcmp ole"),
}

_WIDEST_REGISTER = 64  # In bytes.

# Without this, LLVM turns selects in a merge back into the branches they were written to avoid.
_UNPREDICTABLE = "!unpredictable !{}"


@dataclass(frozen=True)
class Type:
    """`count` machine scalars such as `i32` or `double`."""

    scalar: str
    count: int = 1

    def __str__(self) -> str:
        return self.scalar if self.count == 1 else f"<{self.count} x {self.scalar}>"

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        scalar = {"float": "f32", "double": "f64"}.get(self.scalar, self.scalar)
        return scalar if self.count == 1 else f"v{self.count}{scalar}"


POINTER, WORD = Type("ptr"), Type("i64")


class Register(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")


def type_of(dtype: DType, lanes: int = 1, in_memory: bool = False) -> Type:
    if dtype.kind == "c":
        return type_of(np.finfo(dtype).dtype, 2 * lanes)
    if dtype.kind == "f":
        return Type("float" if dtype.itemsize == 4 else "double", lanes)
    return Type("i1" if dtype == BOOL and not in_memory else f"i{8 * dtype.itemsize}", lanes)


def zero(type: Type) -> Register:
    return Register(type, "zeroinitializer")


class ValueWriter:
    """Appends instructions to one function. `bound` maps variables and memories to registers."""

    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations
        self.lines: list[str] = []
        self.names = Names()
        self.bound: dict[ex.Var | ex.Memory, Register] = {}
        self.apart: dict[ex.Expr, list[Register]] = {}

    def fresh(self, hint: str) -> str:
        return "%" + self.names.fresh(identifier(hint))

    def declare(self, line: str) -> None:
        """Adds a line to the module, unless it is there."""
        self.declarations[line] = None

    def write(self, type: Type, instruction: str) -> Register:
        register = Register(type, f"%.{len(self.lines)}")
        self.lines.append(f"  {register.name} = {instruction}")
        return register

    def call(
        self, type: Type | None, function: str, *args: Register, attributes: str = ""
    ) -> Register:
        signature = ", ".join(str(arg.type) for arg in args)
        self.declare(f"declare {type or 'void'} @{function}({signature})")
        instruction = f"call {type or 'void'} @{function}({', '.join(map(str, args))}){attributes}"
        if type is not None:
            return self.write(type, instruction)
        self.lines.append(f"  {instruction}")
        return zero(WORD)

    def value(self, node: ex.Expr) -> Register:
        type = type_of(node.dtype, node.lanes)
        match node:
            case ex.Const():
                return _constant(node.value, node.dtype)
            case ex.Var():
                bound = self.bound[node]
                return self.write(type, f"load {type}, {bound}") if node.mutable else bound
            case ex.Apply():
                return self.apply(node.op, node.args[0].dtype, *map(self.value, node.args))
            case ex.Cast(args=(source,)):
                return self.convert(self.value(source), source.dtype, node.dtype)
            case ex.Bitcast(args=(source,)):
                return self.write(type, f"bitcast {self.value(source)} to {type}")
            case ex.Select():
                return self.select(*map(self.value, node.args))
            case ex.Splat(args=(scalar,)):
                return self.splat(self.value(scalar), node.lanes)
            case ex.Ramp(args=(first,)):
                steps = _vector(type.scalar, range(node.lanes))
                return self.binary("add", self.splat(self.value(first), node.lanes), steps)
            case ex.Across(args=(vector,)):
                return self.across(node.op, node.dtype, self.value(vector))
            case ex.AcrossEach():
                return self.across_each(node.op, node.dtype, list(map(self.value, node.args)))
            case ex.Bits(args=(mask,)):
                bits = Type(f"i{mask.lanes}")
                packed = self.write(bits, f"bitcast {self.value(mask)} to {bits}")
                return packed if bits == type else self.write(type, f"zext {packed} to {type}")
            case ex.Load(args=(index, mask)):
                return self.load(node.memory, index, mask)
            case ex.Address(args=(index,)):
                pointer = self.pointer(node.memory, self.value(index))
                return self.write(WORD, f"ptrtoint {pointer} to i64")
        raise NotImplementedError(node)

    # Arithmetic

    def binary(self, instruction: str, left: Register, right: Register) -> Register:
        type = Type("i1", left.type.count) if "cmp" in instruction else left.type
        return self.write(type, f"{instruction} {left}, {right.name}")

    def apply(self, op: Operator, dtype: DType, *args: Register) -> Register:
        first = args[0]
        if op.library:
            return self.library_call(f"{op.library}f" if dtype.itemsize == 4 else op.library, *args)
        if op is ops.NEGATIVE and dtype.kind in "fc":
            return self.write(first.type, f"fneg {first}")
        if op is ops.NEGATIVE:
            return self.binary("sub", zero(first.type), first)
        if op is ops.NOT:
            return self.binary("xor", first, self.splat(_constant(-1, dtype), first.type.count))
        if op is ops.MULTIPLY and dtype.kind == "c":
            return self.complex_product(*args)
        if op is ops.IMAGINARY:
            return self.every_other(first, 1)
        if op is ops.COMPLEX:
            real, imaginary = map(self.as_vector, args)
            lanes = range(first.type.count)
            picks = _in_turn(lanes, (real.type.count + lane for lane in lanes))
            return self.shuffle(real, picks, imaginary)
        instruction = _INSTRUCTIONS[op][min("biufc".index(dtype.kind), 3)]
        if instruction.startswith("@"):
            zero_is_defined = [zero(Type("i1"))] if instruction in ("@cttz", "@ctlz") else []
            intrinsic = f"llvm.{instruction[1:]}.{first.type.suffix}"
            return self.call(first.type, intrinsic, *args, *zero_is_defined)
        if op in (ops.QUOTIENT, ops.REMAINDER) and dtype.kind != "f" and not args[1].is_constant:
            # Users' methods also run on idle lanes and absent entries, where a trap must not occur.
            is_zero = self.binary("icmp eq", args[1], zero(first.type))
            one = self.splat(_constant(1, dtype), first.type.count)
            args = first, self.select(is_zero, one, args[1])
        result = self.binary(instruction, *args)
        if op.compares and dtype.kind == "c":
            both = "and" if op is ops.EQUAL else "or"
            return self.binary(both, self.every_other(result, 0), self.every_other(result, 1))
        return result

    def library_call(self, function: str, *args: Register) -> Register:
        """The C library has no vector forms, so it is called for each lane."""
        type = args[0].type
        if type.count == 1:
            # LLVM would turn `pow(8, x)` into `exp2(3 * x)`, which rounds quite differently.
            return self.call(type, function, *args, attributes=" nobuiltin memory(none)")
        vector = zero(type)
        for lane in range(type.count):
            value = self.library_call(function, *(self.shuffle(arg, [lane]) for arg in args))
            vector = self.write(type, f"insertelement {vector}, {value}, i32 {lane}")
        return vector

    def accumulate(self, op: Operator, total: Register, term: ex.Expr) -> Register:
        """`op(total, term)`. Only here is a product fused into a sum, so `A * B + C` is exact."""
        product = isinstance(term, ex.Apply) and term.op is ops.MULTIPLY
        if op is ops.ADD and product and term.dtype.kind == "f":
            factors = map(self.value, term.args)
            return self.call(total.type, f"llvm.fmuladd.{total.type.suffix}", *factors, total)
        return self.apply(op, term.dtype, total, self.value(term))

    def complex_product(self, left: Register, right: Register) -> Register:
        """`(a + bi)(c + di)` is the even scalars of `a(c, d) - b(d, c)`, and the odd of the sum."""
        count = left.type.count
        evens, odds = range(0, count, 2), range(1, count, 2)
        a, b = (self.shuffle(left, _in_turn(parts, parts)) for parts in (evens, odds))
        straight = self.binary("fmul", a, right)
        crossed = self.binary("fmul", b, self.shuffle(right, _in_turn(odds, evens)))
        difference, total = (self.binary(sign, straight, crossed) for sign in ("fsub", "fadd"))
        return self.shuffle(difference, _in_turn(evens, (count + n for n in odds)), total)

    def convert(self, value: Register, source: DType, target: DType) -> Register:
        if source == target:
            return value
        if target == BOOL:
            return self.apply(ops.NOT_EQUAL, source, value, zero(value.type))
        if source.kind == "c" and target.kind != "c":
            return self.convert(self.every_other(value, 0), np.finfo(source).dtype, target)
        if target.kind == "c" and source.kind != "c":
            real = self.as_vector(self.convert(value, source, np.finfo(target).dtype))
            count = value.type.count
            return self.shuffle(real, _in_turn(range(count), [count] * count))
        type = Type(type_of(target).scalar, value.type.count)
        if type == value.type:
            return value
        instruction = _conversion(source, target)
        if instruction.startswith("fpto"):
            # The plain instruction's result is undefined out of range, which may spread.
            saturating = f"llvm.{instruction}.sat.{type.suffix}.{value.type.suffix}"
            return self.call(type, saturating, value)
        return self.write(type, f"{instruction} {value} to {type}")

    def select(self, condition: Register, yes: Register, no: Register) -> Register:
        if condition.type.count > 1:
            condition = self.stretch(condition, yes.type.count)
        return self.write(yes.type, f"select {condition}, {yes}, {no}, {_UNPREDICTABLE}")

    # Lanes

    def as_vector(self, value: Register) -> Register:
        if value.type.count > 1:
            return value
        pair = Type(value.type.scalar, 2)
        return self.write(pair, f"insertelement {zero(pair)}, {value}, i32 0")

    def shuffle(
        self, first: Register, picks: Iterable[int], second: Register | None = None
    ) -> Register:
        """The picked lanes of `first` followed by `second`, which is zero unless given."""
        picks = list(picks)
        type = Type(first.type.scalar, len(picks))
        if len(picks) == 1:
            return self.write(type, f"extractelement {first}, i32 {picks[0]}")
        second = second or zero(first.type)
        return self.write(type, f"shufflevector {first}, {second}, {_vector('i32', picks)}")

    def splat(self, value: Register, lanes: int) -> Register:
        if lanes == 1:
            return value
        return self.shuffle(self.as_vector(value), [*range(value.type.count)] * lanes)

    def every_other(self, value: Register, start: int) -> Register:
        return self.shuffle(value, range(start, value.type.count, 2))

    def stretch(self, mask: Register, count: int) -> Register:
        """`mask` with a bit for each machine scalar, which is two for each complex lane."""
        if mask.type.count == count:
            return mask
        return self.shuffle(mask, [n // 2 for n in range(count)])

    def across(self, op: Operator, dtype: DType, value: Register) -> Register:
        if dtype == BOOL:
            intrinsic = f"llvm.vector.reduce.{_INSTRUCTIONS[op][0]}.{value.type.suffix}"
            return self.call(Type("i1"), intrinsic, value)
        while (count := value.type.count) > type_of(dtype).count:
            halves = (self.shuffle(value, range(at, at + count // 2)) for at in (0, count // 2))
            value = self.apply(op, dtype, *halves)
        return value

    def across_each(self, op: Operator, dtype: DType, vectors: list[Register]) -> Register:
        """Each step adds the two halves of every run of lanes, and packs two vectors into one."""
        run = vectors[0].type.count
        while run > 1:
            run, width = run // 2, vectors[0].type.count
            if len(vectors) > 1 and width * dtype.itemsize <= _WIDEST_REGISTER:
                firsts, seconds, width = vectors[::2], vectors[1::2], 2 * width
            else:
                firsts = seconds = vectors
            low = [lane for lane in range(width) if not lane & run]
            high = [lane + run for lane in low]
            vectors = [
                self.apply(op, dtype, self.shuffle(a, low, b), self.shuffle(a, high, b))
                for a, b in zip(firsts, seconds, strict=True)
            ]
        return vectors[0]

    # Memory

    def base(self, memory: ex.Memory) -> Register:
        if memory.constant is None:
            return self.bound[memory]
        name = "@table." + hashlib.sha256(memory.constant).hexdigest()[:16]
        contents = "".join(f"\\{byte:02x}" for byte in memory.constant)
        size = len(memory.constant)
        self.declare(f'{name} = internal constant [{size} x i8] c"{contents}", align 16')
        return Register(POINTER, name)

    def pointer(self, memory: ex.Memory, index: Register, base: Register | None = None) -> Register:
        element = f"[{memory.dtype.itemsize} x i8]"
        return self.write(POINTER, f"getelementptr {element}, {base or self.base(memory)}, {index}")

    def place(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr, instead: str) -> Register:
        """The first address accessed. A masked scalar is sent `instead` where its mask fails."""
        first = index.args[0] if isinstance(index, ex.Ramp) else index
        pointer = self.pointer(memory, self.value(first))
        if index.lanes > 1 or ex.is_true(mask):
            return pointer
        return self.select(self.value(mask), pointer, Register(POINTER, instead))

    def load(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr) -> Register:
        type = type_of(memory.dtype, index.lanes, in_memory=True)
        if index.lanes > 1 and not isinstance(index, ex.Ramp):
            loaded = self.gather(memory, index, mask)
        elif index.lanes == 1 or ex.is_true(mask):
            pointer = self.place(memory, index, mask, "@zeros")
            loaded = self.write(type, f"load {type}, {pointer}, align 1")
        else:
            pointer = self.place(memory, index, mask, "@zeros")
            bits = self.stretch(self.value(mask), type.count)
            intrinsic = f"llvm.masked.load.{type.suffix}.p0"
            loaded = self.call(type, intrinsic, pointer, bits, zero(type))
        return self.from_memory(loaded, memory.dtype)

    def from_memory(self, loaded: Register, dtype: DType) -> Register:
        return self.binary("icmp ne", loaded, zero(loaded.type)) if dtype == BOOL else loaded

    def to_memory(self, value: Register, dtype: DType) -> Register:
        bytes = Type("i8", value.type.count)
        return self.write(bytes, f"zext {value} to {bytes}") if dtype == BOOL else value

    def load_apart(self, var: ex.Var, value: ex.Expr) -> None:
        """Also loads a vector of indices one by one, which is quicker than taking it apart.

        LLVM drops these loads unless a gather uses them.
        """
        load = value.args[0] if isinstance(value, ex.Cast) else value
        if var.dtype != INDEX or not isinstance(load, ex.Load):
            return
        index, mask = load.args
        if isinstance(index, ex.Ramp) and ex.is_true(mask):
            lanes = (load.with_args(index.args[0] + n, ex.TRUE) for n in range(var.lanes))
            self.apart[var] = [self.value(ex.cast(lane, INDEX)) for lane in lanes]

    def gather(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr) -> Register:
        """One scalar load for each lane: gather instructions are slower on many processors.

        Idle lanes read element 0, which exists unless all are idle.
        """
        indices, apart = self.value(index), self.apart.get(index)
        bits = None if ex.is_true(mask) else self.value(mask)
        base = self.base(memory)
        if bits is not None:
            indices, apart = self.select(bits, indices, zero(indices.type)), None
            some = self.across(ops.OR, BOOL, bits)
            base = self.select(some, base, Register(POINTER, "@zeros"))
        element = type_of(memory.dtype, in_memory=True)
        vector = zero(Type(element.scalar, element.count * index.lanes))
        for lane in range(index.lanes):
            offset = apart[lane] if apart else self.shuffle(indices, [lane])
            pointer = self.pointer(memory, offset, base)
            loaded = self.write(element, f"load {element}, {pointer}, align 1")
            for part in range(element.count):
                scalar = self.shuffle(loaded, [part]) if element.count > 1 else loaded
                at = lane * element.count + part
                vector = self.write(vector.type, f"insertelement {vector}, {scalar}, i32 {at}")
        return vector if bits is None else self.select(bits, vector, zero(vector.type))

    def store(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr, value: Register) -> None:
        value = self.to_memory(value, memory.dtype)
        if index.lanes > 1 and not isinstance(index, ex.Ramp):
            self.scatter(memory, self.value(index), self.value(mask), value)
            return
        pointer = self.place(memory, index, mask, "%sink")
        if index.lanes == 1 or ex.is_true(mask):
            self.lines.append(f"  store {value}, {pointer}, align 1")
        else:
            bits = self.stretch(self.value(mask), value.type.count)
            self.call(None, f"llvm.masked.store.{value.type.suffix}.p0", value, pointer, bits)

    def scatter(
        self, memory: ex.Memory, indices: Register, bits: Register, value: Register
    ) -> None:
        width = value.type.count // indices.type.count
        for lane in range(indices.type.count):
            pointer = self.pointer(memory, self.shuffle(indices, [lane]))
            pointer = self.select(self.shuffle(bits, [lane]), pointer, Register(POINTER, "%sink"))
            element = self.shuffle(value, range(lane * width, (lane + 1) * width))
            self.lines.append(f"  store {element}, {pointer}, align 1")


def _in_turn(evens: Iterable[int], odds: Iterable[int]) -> list[int]:
    return [pick for pair in zip(evens, odds, strict=True) for pick in pair]


def _constant(value: complex, dtype: DType) -> Register:
    type = type_of(dtype)
    if dtype.kind == "c":
        return _vector(type.scalar, map(_float_bits, (value.real, value.imag)))
    if dtype.kind == "f":
        return Register(type, _float_bits(value.real))
    return Register(type, str(bool(value)).lower() if dtype == BOOL else str(value))


def _float_bits(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex()


def _vector(scalar: str, values: Iterable[object]) -> Register:
    elements = [f"{scalar} {value}" for value in values]
    return Register(Type(scalar, len(elements)), f"<{', '.join(elements)}>")


def _conversion(source: DType, target: DType) -> str:
    widens = source == BOOL or target.itemsize > source.itemsize
    if source.kind in "fc" and target.kind in "fc":
        return "fpext" if widens else "fptrunc"
    if source.kind == "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if not widens:
        return "trunc"
    return "sext" if source.kind == "i" else "zext"
