"""Grid functions as LLVM text for NVPTX, and that as PTX."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from sparsum.backend import machine
from sparsum.backend.llvm import FunctionWriter, Module, unaliased
from sparsum.backend.llvm_values import POINTER, WORD, Register, Type, type_of, zero
from sparsum.backend.target import Target
from sparsum.loops import expressions as ex
from sparsum.loops import statements as st
from sparsum.loops.grid import WARP, AtomicStore, GridFunction, Shuffle
from sparsum.scalar import operators as ops
from sparsum.scalar.dtypes import INDEX, INT32, DType
from sparsum.scalar.operators import Operator

# Drivers compile PTX for the GPU that they have, so this serves Turing and all that came after.
TARGET = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
_I32 = Type("i32")
_ORDER = 'syncscope("device") monotonic'

# The instructions for each operator, by the kind of the dtype. The rest compare and swap.
_ATOMICS = {
    ops.ADD: {"i": "add", "u": "add", "f": "fadd"},
    ops.MINIMUM: {"i": "min", "u": "umin"},
    ops.MAXIMUM: {"i": "max", "u": "umax"},
    ops.AND: {"i": "and", "u": "and"},
    ops.OR: {"i": "or", "u": "or"},
    ops.XOR: {"i": "xor", "u": "xor"},
}


def emit(functions: Iterable[GridFunction]) -> str:
    module = Module()
    for function in functions:
        _GridWriter(module).kernel(function)
    return module.text


def assembly(text: str) -> str:
    """Without libdevice, functions such as `exp` are only declared, and the PTX cannot load."""
    return machine.assembly(text, TARGET, _libdevice() if "@__nv_" in text else None)


def missing_functions(ptx: str) -> list[str]:
    return re.findall(r"\.extern \.func .*?__nv_(\w+)", ptx)


@cache
def _libdevice() -> bytes | None:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        return None


class _GridWriter(FunctionWriter):
    """Unlike a CPU's, a GPU's accesses must be aligned, and are masked by branching."""

    def kernel(self, function: GridFunction) -> None:
        params = unaliased(map(self.parameter, function.params))
        header = f"define ptx_kernel void @{function.name}({params}) nounwind"
        self.stack.append("  %sink = alloca [16 x i8], align 16")
        for var, register in ((function.block, "ctaid"), (function.thread, "tid")):
            number = self.call(_I32, f"llvm.nvvm.read.ptx.sreg.{register}.x")
            self.bound[var] = self.convert(number, INT32, INDEX)
        bounded = f'{header} "nvvm.maxntid"="{function.threads}"'
        self.define(bounded, function.body, Register(Type("void"), ""))

    def emit_return(self, statement: st.Return) -> None:
        self.end_with("ret void")

    def emit_view(self, view: st.View) -> None:
        self.bound[view.memory] = self.as_pointer(view.address)

    def library_call(self, function: str, *args: Register) -> Register:
        prefix = "__nv_" if args[0].type.count == 1 else ""  # A vector comes back for each lane.
        return super().library_call(prefix + function, *args)

    # Memory

    @contextmanager
    def only_if(self, condition: Register) -> Iterator[None]:
        onward = self.fresh("onward")
        self.branch(condition, onward)
        yield
        self.fall_into(onward)

    def whole(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr) -> str | None:
        """The operand and the alignment of one instruction that makes the access, if one can."""
        if index.lanes > 1 and not (isinstance(index, ex.Ramp) and ex.is_true(mask)):
            return None
        pointer = self.place(memory, index, ex.TRUE, "")
        return f"{pointer}, align {memory.dtype.alignment * index.lanes}"

    def load(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr) -> Register:
        if (place := self.whole(memory, index, mask)) is None:
            return super().load(memory, index, mask)
        type = type_of(memory.dtype, index.lanes, in_memory=True)
        if ex.is_true(mask):
            loaded = self.write(type, f"load {type}, {place}")
        else:
            slot = self.reserve("loaded", type)
            self.lines.append(f"  store {zero(type)}, {slot}")
            with self.only_if(self.value(mask)):
                loaded = self.write(type, f"load {type}, {place}")
                self.lines.append(f"  store {loaded}, {slot}")
            loaded = self.write(type, f"load {type}, {slot}")
        return self.from_memory(loaded, memory.dtype)

    def store(self, memory: ex.Memory, index: ex.Expr, mask: ex.Expr, value: Register) -> None:
        if (place := self.whole(memory, index, mask)) is None:
            super().store(memory, index, mask, value)
            return
        with self.only_if(self.value(mask if mask.lanes == 1 else ex.TRUE)):
            self.lines.append(f"  store {self.to_memory(value, memory.dtype)}, {place}")

    # Between threads

    def emit_atomicstore(self, store: AtomicStore) -> None:
        assert store.op is not None
        operands, lanes = list(map(self.value, store.expressions())), store.index.lanes
        for lane in range(lanes):
            index, value, mask = (self.shuffle(o, [lane]) if lanes > 1 else o for o in operands)
            with self.only_if(mask):
                self.atomic(store.op, store.memory.dtype, self.pointer(store.memory, index), value)

    def atomic(self, op: Operator, dtype: DType, pointer: Register, value: Register) -> None:
        if dtype.kind == "c" and op is ops.ADD:
            scalar = value.type.scalar
            for part in (0, 1):
                at = self.write(POINTER, f"getelementptr {scalar}, {pointer}, i64 {part}")
                self.atomic(op, np.finfo(dtype).dtype, at, self.shuffle(value, [part]))
        elif kind := _ATOMICS.get(op, {}).get(dtype.kind):
            self.write(value.type, f"atomicrmw {kind} {pointer}, {value} {_ORDER}")
        else:
            self.swap_until_done(op, dtype, pointer, value)

    def swap_until_done(
        self, op: Operator, dtype: DType, pointer: Register, term: Register
    ) -> None:
        bits, again = Type(f"i{8 * dtype.itemsize}"), self.fresh("again")
        guess = self.reserve("guess", bits)
        first = self.write(bits, f"load atomic {bits}, {pointer} {_ORDER}, align {dtype.itemsize}")
        self.lines.append(f"  store {first}, {guess}")
        self.fall_into(again)
        old = self.write(bits, f"load {bits}, {guess}")
        new = self.as_bits(self.apply(op, dtype, self.from_bits(old, term.type), term), bits)
        pair = self.write(WORD, f"cmpxchg {pointer}, {old}, {new} {_ORDER} monotonic").name
        found = self.write(bits, f"extractvalue {{{bits}, i1}} {pair}, 0")
        self.lines.append(f"  store {found}, {guess}")
        self.branch(self.binary("icmp eq", found, old), again)

    def emit_shuffle(self, shuffle: Shuffle) -> None:
        """The instruction moves 32 bits at a time."""
        members, distance = (
            self.value(ex.cast(word, INT32)) for word in (shuffle.members, shuffle.distance)
        )
        value, words = self.value(shuffle.value), Type("i32", -(-shuffle.value.dtype.itemsize // 4))
        bits, last = self.as_bits(value, words), Register(_I32, str(WARP - 1))
        for n in range(words.count):
            word = self.shuffle(bits, [n]) if words.count > 1 else bits
            word = self.call(_I32, "llvm.nvvm.shfl.sync.bfly.i32", members, word, distance, last)
            inserted = f"insertelement {bits}, {word}, i32 {n}"
            bits = self.write(words, inserted) if words.count > 1 else word
        self.bound[shuffle.result] = self.from_bits(bits, value.type)

    def as_bits(self, value: Register, bits: Type) -> Register:
        cast = "zext" if _is_narrower(value.type, bits) else "bitcast"
        return self.write(bits, f"{cast} {value} to {bits}")

    def from_bits(self, bits: Register, type: Type) -> Register:
        cast = "trunc" if _is_narrower(type, bits.type) else "bitcast"
        return self.write(type, f"{cast} {bits} to {type}")


def _is_narrower(type: Type, bits: Type) -> bool:
    return type.scalar in ("i1", "i8", "i16") and type != bits
