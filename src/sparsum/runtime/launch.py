"""Loads a kernel's machine code and calls it."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache

from sparsum.backend import llvm, machine
from sparsum.backend.target import host
from sparsum.errors import ArgumentError
from sparsum.formats.storage import Data
from sparsum.loops.statements import Kernel
from sparsum.runtime import cache as disk
from sparsum.runtime import entry, interrupts, memory, pool, state, threads
from sparsum.runtime.checks import checks
from sparsum.scalar.dtypes import Array

_METH_FASTCALL = 0x80

# Kernels that stay loaded with nothing else referring to them. Each takes a few of the process's
# memory maps, of which Linux allows 65,530.
KEPT_KERNELS = 2048
# The code of functions that have been freed. Unloading is LLVM's work, so it waits for the lock.
_unused: list[machine.Library] = []

# LLVM is not re-entrant, and a child forked in the middle of a compilation could never use it.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


class Executable:
    """A loaded kernel, made while `compiling`. It trusts its arguments to have the right types."""

    def __init__(self, kernel: Kernel) -> None:
        if len(kernel.params) > entry.MAX_WORDS:
            raise ArgumentError("the expression has too many operands and dimensions to compile")
        for check in checks.get():
            kernel = check(kernel)
        module = llvm.emit_kernel(kernel)
        self._allocations = [(s.memory.name, s.memory.dtype) for s in module.allocations]
        self._failures = [(fail.error, fail.message) for fail in module.failures]
        allocated = [allocation.memory for allocation in module.allocations]
        self._results = [allocated.index(result) for result in kernel.results]
        self.enter = _load_kernel(module.text)
        # Such a kernel needs no allocator and has no status, so it can be entered directly.
        self.is_simple = not self._allocations and not self._failures

    def __call__(self, arguments: Sequence[bytes | Data], purpose: str) -> list[Array]:
        """Runs the kernel and returns its results. `purpose` names the operation in errors."""
        buffers: dict[int, Array] = {}

        def allocate(number: int, count: int, zeroed: bool) -> Array:
            name, dtype = self._allocations[number]
            buffers[number] = array = memory.buffer(count, dtype, zeroed, purpose, name)
            return array

        if status := self.enter(allocate, *arguments):
            error, message = self._failures[status - 1]
            raise error(message)
        return [buffers[n] if n in buffers else allocate(n, 0, False) for n in self._results]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _load(text: str, imports: Mapping[str, int], *exports: str) -> machine.Library:
    return machine.link(disk.object_code(text, host()), imports, exports)


@cache
def _support() -> tuple[dict[str, int], _MethodDef]:
    """The addresses of the pool and of the entry, and the entry as a method for CPython."""
    threads.get_num_threads()  # Settles the count before any kernel reads it.
    functions = [*entry.functions(), *pool.functions(), *interrupts.functions()]
    text = llvm.emit_functions(functions, host()).text
    library = _load(text, {state.SYMBOL: threads.state.ctypes.data}, *(f.name for f in functions))
    library.detach()  # Workers are still running this code while the interpreter shuts down.
    symbols = {function.name: library[function.name] for function in functions}
    threads.state[state.Field.WORKER_ENTRY] = symbols[pool.WORKER]
    threads.state[state.Field.WATCHER_ENTRY] = symbols[interrupts.WATCHER]
    threads.state[state.Field.HANDLER_ENTRY] = symbols[interrupts.HANDLER]
    method = _MethodDef(b"kernel", symbols[entry.ENTRY], _METH_FASTCALL, None)
    # Functions made from it read it when they are freed, which may be late in shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return symbols, method


@lru_cache(KEPT_KERNELS)
def _load_kernel(text: str) -> Callable[..., int]:
    symbols, method = _support()
    _unused.clear()
    library = _load(text, symbols, llvm.KERNEL)
    record = entry.record(library[llvm.KERNEL])
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., int] = new_function(ctypes.byref(method), record, None)
    weakref.finalize(function, _unused.append, library).atexit = False
    return function
