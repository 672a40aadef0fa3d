"""Runs on the CPU the LLVM text that becomes PTX, with a coroutine for each thread of the grid.

Only the special registers, the shuffle and the mathematical library are replaced. Blocks and
threads run in a shuffled order, and every access to the device's memory is checked: for its bounds,
for its alignment, and for a race with another thread of the launch.
"""

import bisect
import ctypes
import random
import re
import weakref

import numpy as np
from greenlet import getcurrent, greenlet

from sparsum.backend import machine
from sparsum.backend.target import host

WARP, ALIGNMENT, MOST_STEPS = 32, 512, 10**7
READ, WRITE, ATOMIC = range(3)
BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
TYPE = r"(?:<(\d+) x )?(i8|i16|i32|i64|float|double)>?"
ACCESSES = {
    READ: re.compile(rf"= load {TYPE}, ptr (\S+), align (\d+)$"),
    WRITE: re.compile(rf"store {TYPE} .*, ptr (\S+), align (\d+)$"),
}
ATOMICS = re.compile(rf"= (?:atomicrmw \w+|cmpxchg) ptr (\S+), {TYPE}")


class Fault(AssertionError):
    """What a GPU would have answered with an error, a hang or a wrong result."""


class Memory:
    """The device's memory. Each allocation lies between margins that nothing may touch."""

    def __init__(self):
        self.starts, self.sizes = [], {}

    def allocate(self, size):
        if size > 2**30:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        room = np.full(size + 3 * ALIGNMENT, 0xA5, np.uint8)
        offset = ALIGNMENT + -room.ctypes.data % ALIGNMENT
        start = room.ctypes.data + offset
        self.starts = [old for old in self.starts if old in self.sizes and old != start]
        bisect.insort(self.starts, start)
        self.sizes[start] = size
        weakref.finalize(room, self.sizes.pop, start)
        return room[offset : offset + max(size, 1)]

    def around(self, address):
        """The start and size of the allocation that `address` is in or near, if there is one."""
        start = self.starts[bisect.bisect(self.starts, address + ALIGNMENT) - 1]
        size = self.sizes.get(start)
        return (
            None
            if size is None or not -ALIGNMENT <= address - start < size + ALIGNMENT
            else (start, size)
        )


memory = Memory()
abandoned = []
launches = []  # The name, blocks and threads of each.


class Launch:
    current = None

    def __init__(self, function, blocks, threads, arguments):
        self.touched, self.parent, self.steps = {}, getcurrent(), 0
        warps = [(block, first) for block in range(blocks) for first in range(0, threads, WARP)]
        order = random.Random(len(launches))
        Launch.current = self
        for block, first in order.sample(warps, len(warps)):
            lanes = range(min(WARP, threads - first))
            self.run_warp(
                lambda: function(*arguments), block, first, order.sample(lanes, len(lanes))
            )

    def fail(self, message):
        """Stops the launch before the access, and leaves its threads suspended for good."""
        abandoned.append(self)
        self.parent.throw(Fault(message))

    def run_warp(self, body, block, first, lanes):
        threads = self.threads = {lane: greenlet(body) for lane in lanes}
        waiting = {}

        def resume(lane, *value):
            self.block, self.thread = block, first + lane
            request = threads[lane].switch(*value)
            if not threads[lane].dead:
                waiting[lane] = request

        for lane in lanes:
            resume(lane)
        while waiting:
            lane = next(iter(waiting))
            members, _, distance = waiting[lane]
            group = [n for n in range(WARP) if members >> n & 1]
            agreed = all(waiting.get(n, ())[::2] == (members, distance) for n in group)
            if not agreed or lane not in group or lane ^ distance not in group:
                self.fail(f"the lanes {members & 0xFFFFFFFF:x} disagree on a shuffle")
            values = {n: waiting.pop(n)[1] for n in group}
            for n in group:
                resume(n, values[n ^ distance])

    def access(self, address, size, alignment, kind):
        self.steps += 1
        if self.steps > MOST_STEPS:
            self.fail("the kernel does not end")
        if (allocation := memory.around(address)) is None:
            return  # On the stack, or a constant.
        me, offset = (self.block, self.thread), address - allocation[0]
        if not 0 <= offset <= allocation[1] - size or address % alignment:
            self.fail(f"{size} bytes at {offset} of {allocation[1]}, aligned {alignment}")
        for at in range(address, address + size, 4):
            seen = self.touched.setdefault(at, {})
            for other, thread in seen.items():
                if thread != me and (other != kind or kind == WRITE):
                    self.fail(f"threads {thread} and {me} race at {offset}")
            seen[kind] = me if seen.get(kind, me) == me else "several"


def _callback(result, count, argument, function):
    return ctypes.PYFUNCTYPE(result, *[argument] * count)(function)


CALLBACKS = {
    "block": _callback(ctypes.c_int32, 0, None, lambda: Launch.current.block),
    "thread": _callback(ctypes.c_int32, 0, None, lambda: Launch.current.thread),
    "shuffle": _callback(
        ctypes.c_int32, 4, ctypes.c_int32, lambda *a: Launch.current.parent.switch(a[:3])
    ),
    "access": _callback(None, 4, ctypes.c_int64, lambda *a: Launch.current.access(*a)),
}
SUBSTITUTES = {
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "grid_block",
    "llvm.nvvm.read.ptx.sreg.tid.x": "grid_thread",
    "llvm.nvvm.shfl.sync.bfly.i32": "grid_shuffle",
    "@__nv_": "@",
    "ptx_kernel ": "",
    " noalias": "",
}


def _checked(line):
    def check(pointer, lanes, scalar, alignment, kind):
        size = int(lanes or 1) * BYTES[scalar]
        words = f"i64 {size}, i64 {alignment or size}, i64 {kind}"
        return f"  call void @grid_access(ptr {pointer}, {words})\n{line}"

    for kind, pattern in ACCESSES.items():
        if match := pattern.search(line):
            return check(match[3], match[1], match[2], match[4], kind)
    match = ATOMICS.search(line)
    return check(match[1], match[2], match[3], None, ATOMIC) if match else line


def load(text):
    """The kernels of a module by name, each a function of the grid, the block and the arguments."""
    declared = re.findall(r'define ptx_kernel void @(\w+)\((.*?)\) .*maxntid"="(\d+)"', text)
    for old, new in SUBSTITUTES.items():
        text = text.replace(old, new)
    text = "\n".join(map(_checked, text.splitlines()))
    code = machine.object_code(text + "\ndeclare void @grid_access(ptr, i64, i64, i64)", host())
    imports = {f"grid_{n}": ctypes.cast(f, ctypes.c_void_p).value for n, f in CALLBACKS.items()}
    addresses = machine.link(code, imports, [name for name, _, _ in declared])
    addresses.detach()  # The functions outlive it.
    return {
        name: _kernel(name, addresses[name], params, int(most)) for name, params, most in declared
    }


def _kernel(name, address, params, most):
    types = [param.split()[0] for param in params.split(",") if param]
    assert {*types} <= {"ptr", "i64"}, "CuPy passes each integer as 64 bits"
    function = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * len(types))(address)

    def launch(grid, block, arguments):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= most <= 1024
        for type, argument in zip(types, arguments, strict=True):
            assert isinstance(argument, int) and (type == "i64" or memory.around(argument))
        launches.append((name, blocks, threads))
        Launch(function, blocks, threads, arguments)

    return launch
