"""The way from Python into a kernel and back, written in the loop IR and compiled once.

Every kernel is called through one `METH_FASTCALL` function, which costs a tenth of a ctypes call.
Its first argument is the allocator. The others become the kernel's words, after the thread count
and the grain:

    a `bytes` object    the words packed in it
    an `ndarray`        its address, then its shape, then its strides in bytes
    anything else       each item of its `arguments`, a tuple of those two

It returns the kernel's status. A kernel that neither allocates nor fails may be given `(make,)` for
an allocator. Then `make()` is its last argument, and is returned: a small call runs no Python.
"""

import sys

import numpy as np

from sparsum import loops as ir
from sparsum.backend.llvm import ALLOCATE
from sparsum.runtime import interrupts
from sparsum.runtime.state import Context, Field, holding_gil, shared
from sparsum.scalar.dtypes import INDEX, INT32, Array

ENTRY, CALL_BACK = "sparsum_entry", "sparsum_call_back"
MAX_WORDS = 8192

# Offsets in words. NumPy's are those of `PyArrayObject_fields`, which are part of its ABI.
_HEAD = object.__basicsize__ // INDEX.itemsize
_TYPE, _SIZE = _HEAD - 1, _HEAD
_DATA, _NDIM, _SHAPE, _STRIDES = range(_HEAD, _HEAD + 4)
_TUPLE_ITEMS = tuple.__basicsize__ // INDEX.itemsize
_BYTES_CONTENT = (bytes.__basicsize__ - 1) // INDEX.itemsize

# A kernel's `self` is a record of these words, and a function that optimizes the kernel.
_KERNEL, _PLAIN_CALLS, _BYTES_TYPE, _TUPLE_TYPE, _ARRAY_TYPE, _ARGUMENTS = range(6)

_ATTRIBUTE = sys.intern("arguments")


def record() -> Array:
    return np.array([0, 0, *map(id, (bytes, tuple, np.ndarray, _ATTRIBUTE))], INDEX)


def point(record: Array, kernel: int, plain_calls: int) -> None:
    """Unless `plain_calls` is zero, the last of so many calls has the kernel optimized first."""
    record[_KERNEL], record[_PLAIN_CALLS] = kernel, plain_calls


def functions() -> list[ir.Function]:
    return [_entry(), _allocate(), _call_back()]


def _entry() -> ir.Function:
    params = self, arguments, count = tuple(map(ir.word, ("self", "arguments", "count")))
    with ir.trace() as body:
        own = _items(self)
        record = ir.view("record", INDEX, ir.view("array", INDEX, own[0])[_DATA])
        with ir.when(record[_PLAIN_CALLS] > 0):
            record.update(_PLAIN_CALLS, -1)
            with ir.when(record[_PLAIN_CALLS] == 0):
                ir.call("Py_DecRef", _or_return(ir.call("PyObject_CallNoArgs", own[1])))
        args = ir.view("args", INDEX, arguments)
        words, filled = ir.local("words", INDEX, MAX_WORDS), ir.var("filled", 0)

        def append(source: ir.Buffer, length: ir.Value) -> None:
            with ir.loop("k", 0, length) as k:
                words[filled] = source[k]
                ir.update(filled, 1)

        def unpack(arg: ir.Buffer) -> None:
            with ir.when(arg[_TYPE] == record[_BYTES_TYPE]):
                append(arg.after(_BYTES_CONTENT), arg[_SIZE] // INDEX.itemsize)
            with ir.otherwise():
                ndim = ir.view("ndim", INT32, arg.address(_NDIM))[0]
                append(arg.after(_DATA), 1)
                append(ir.view("shape", INDEX, arg[_SHAPE]), ndim)
                append(ir.view("strides", INDEX, arg[_STRIDES]), ndim)

        append(state := shared(), 2)
        with ir.loop("number", 1, count) as number:
            arg = ir.view("arg", INDEX, args[number])
            is_array = ir.cast(ir.call("PyType_IsSubtype", arg[_TYPE], record[_ARRAY_TYPE]), INT32)
            with ir.when((is_array != 0) | (arg[_TYPE] == record[_BYTES_TYPE])):
                unpack(arg)
            with ir.otherwise():
                address = _or_return(ir.call("PyObject_GetAttr", args[number], record[_ARGUMENTS]))
                with ir.loop("item", 0, ir.view("tuple", INDEX, address)[_SIZE]) as item:
                    unpack(ir.view("arg", INDEX, _items(address)[item]))
                ir.call("Py_DecRef", address)
        result = ir.var("result", 0)
        with ir.when(ir.view("first", INDEX, args[0])[_TYPE] == record[_TUPLE_TYPE]):
            ir.assign(result, _or_return(ir.call("PyObject_CallNoArgs", _items(args[0])[0])))
            unpack(ir.view("result", INDEX, result))

        context = ir.local("context", INDEX, len(Context))
        context[Context.ALLOCATOR], context[Context.RAISED] = args[0], 0
        state.update(Field.CALLERS, 1)
        with interrupts.watched():
            context[Context.THREAD_STATE] = ir.call("PyEval_SaveThread")
            guard = interrupts.callers_guard()
            status = interrupts.guarded_call(guard, context, record[_KERNEL], words.address(), 0, 0)
            ir.call("PyEval_RestoreThread", context[Context.THREAD_STATE])
        state.update(Field.CALLERS, -1)
        with ir.when(status >= 0):
            with ir.when(result != 0):
                ir.return_(result)
            ir.return_(ir.call("PyLong_FromLongLong", status))
        ir.call("Py_DecRef", result)
    return ir.Function(ENTRY, params, tuple(body))


def _items(address: ir.Expr) -> ir.Buffer:
    return ir.view("items", INDEX, address).after(_TUPLE_ITEMS)


def _or_return(reference: ir.Expr) -> ir.Expr:
    """CPython gives null when it has set an exception, and so must the entry."""
    with ir.when(reference == 0):
        ir.return_(0)
    return reference


def _allocate() -> ir.Function:
    """Calls `allocator(number, count, zeroed)`, which keeps alive the array that it returns."""
    params = tuple(map(ir.word, ("context", "number", "count", "zeroed")))
    address, _, count, _ = params
    with ir.trace() as body:
        with ir.when(count == 0):
            ir.return_(address)  # Any address will do for no elements.
        context, data = ir.view("context", INDEX, address), ir.var("data", 0)
        with interrupts.unguarded(), holding_gil(context):
            args = ir.local("args", INDEX, 3)
            for n, word in enumerate(params[1:]):
                args[n] = ir.call("PyLong_FromLongLong", word)
            with ir.when((args[0] != 0) & (args[1] != 0) & (args[2] != 0)):
                allocator = context[Context.ALLOCATOR]
                array = ir.call("PyObject_Vectorcall", allocator, args.address(), 3, 0)
                with ir.when(array != 0):
                    ir.assign(data, ir.view("array", INDEX, array)[_DATA])
                ir.call("Py_DecRef", array)
            for n in range(3):
                ir.call("Py_DecRef", args[n])
        ir.return_(data)
    return ir.Function(ALLOCATE, params, tuple(body))


def _call_back() -> ir.Function:
    """Calls a Python function, and gives zero if it raised. ctypes would swallow the exception."""
    function = ir.word("function")
    with ir.trace() as body:
        with interrupts.unguarded():
            gil = ir.call("PyGILState_Ensure")
            ir.call("Py_DecRef", result := ir.call("PyObject_CallNoArgs", function))
            ir.call("PyGILState_Release", gil)
        ir.return_(result)
    return ir.Function(CALL_BACK, (function,), tuple(body))
