"""Loads machine code, as functions that Python can call."""

import ctypes
import os
import re
import threading
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from sparsum.backend import llvm, machine
from sparsum.backend.target import host
from sparsum.runtime import cache as disk
from sparsum.runtime import entry, interrupts, pool, state, threads
from sparsum.runtime.fingerprint import fingerprint

_METH_FASTCALL = 0x80
_PLAIN_CALLS = 8

# Kernels that stay loaded with nothing else referring to them. Each takes a few of the process's
# memory maps, of which Linux allows 65,530.
KEPT_KERNELS = 2048
# The code of functions that have been freed. Unloading is LLVM's work, so it waits for the lock.
_unused: list[list[machine.Library]] = []

# LLVM is not re-entrant, and a child forked in the middle of a compilation could never use it.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


class Code:
    """Optimizing takes ten times as long as the rest of LLVM's work, so code for tiny inputs
    starts without. If it is called over and over, the entry asks for it to be optimized."""

    def __init__(self, text: str) -> None:
        self._text, self.record = text, entry.record()
        self._libraries: list[machine.Library] = []  # A thread may still be running the first.
        self._loaded = self._optimized = False
        weakref.finalize(self, _unused.append, self._libraries).atexit = False

    def load(self, optimized: bool = True) -> None:
        if self._optimized or (self._loaded and not optimized):
            return
        with compiling:
            _unused.clear()
            stored = None if optimized else disk.stored_optimized(self._text, host())
            code = stored or disk.object_code(self._text, host(), optimized)
            optimized = optimized or stored is not None
            library = machine.link(code, _support()[0], [llvm.KERNEL])
            self._libraries.append(library)  # First, since Ctrl-C may come between any two lines.
            entry.point(self.record, library[llvm.KERNEL], 0 if optimized else _PLAIN_CALLS)
            self._loaded, self._optimized = True, optimized


@lru_cache(KEPT_KERNELS)
def function_for(text: str) -> tuple[Callable[..., Any], Code]:
    """The function cannot be called before its code is loaded."""
    code, method = Code(text), _support()[1]
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return new_function(ctypes.byref(method), (code.record, code.load), None), code


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _support() -> tuple[dict[str, int], _MethodDef]:
    """The addresses of the pool and of the entry, and the entry as a method for CPython."""
    threads.get_num_threads()  # Settles the count before any kernel reads it.

    def emitted() -> bytes:
        functions = [*entry.functions(), *pool.functions(), *interrupts.functions()]
        return llvm.emit_functions(functions, host()).text.encode()

    text = (
        disk.remembered(key, emitted) if (key := fingerprint("support")) else emitted()
    ).decode()
    names = re.findall(r"^define i64 @(\w+)", text, re.MULTILINE)
    imports = {state.SYMBOL: threads.state.ctypes.data}
    library = machine.link(disk.object_code(text, host()), imports, names)
    library.detach()  # Workers are still running this code while the interpreter shuts down.
    symbols = {name: library[name] for name in names}
    threads.state[state.Field.WORKER_ENTRY] = symbols[pool.WORKER]
    threads.state[state.Field.WATCHER_ENTRY] = symbols[interrupts.WATCHER]
    threads.state[state.Field.HANDLER_ENTRY] = symbols[interrupts.HANDLER]
    method = _MethodDef(b"kernel", symbols[entry.ENTRY], _METH_FASTCALL, None)
    # Functions made from it read it when they are freed, which may be late in shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return symbols, method
