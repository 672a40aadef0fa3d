"""A module's functions as Python callables, which check their arguments."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from sparsum.array.tensor import data_of, wrap
from sparsum.eager import conversions, importing
from sparsum.eager.buffers import read_only
from sparsum.eager.operands import Content
from sparsum.errors import (
    ArgumentError,
    ScalarOverflowError,
    ShapeError,
    SparsumError,
    UnsupportedTypeError,
)
from sparsum.formats.storage import Storage, readable
from sparsum.lazy import tape
from sparsum.mlir import kernels, scalars, syntax
from sparsum.mlir.run import Host, drafts, replay, sparse
from sparsum.mlir.run.attributes import (
    admits,
    element_of,
    format_of,
    is_memref,
    is_tensor,
    item_of,
    setting,
    stored_dtype,
)
from sparsum.mlir.run.machine import Program, Value, Values
from sparsum.scalar.dtypes import Array


class Module:
    """The functions that have bodies, as `module.name` or `module["name"]`."""

    def __init__(self, text: str, name: str) -> None:
        if not isinstance(text, str):
            raise UnsupportedTypeError(f"MLIR text is a str, not a {type(text).__name__}")
        module = syntax.parse(text, name)
        # A tensor is freed after its last use, and a release would only count as a later one.
        for op in list(module.walk()):
            if op.name == "bufferization.dealloc_tensor":
                Rewriter.erase_op(op)
        kernels.fuse(module)
        self._name, program = name, Program(module)
        defined = (op for op in module.walk() if op.name == "func.func" and op.regions[0].blocks)
        self._functions = {setting(op, "sym_name"): Function(program, op) for op in defined}

    def __getitem__(self, name: str) -> "Function":
        if name not in self._functions:
            known = ", ".join(f"@{name}" for name in self) or "none"
            raise ArgumentError(f"{self._name} defines no function @{name}; it has {known}")
        return self._functions[name]

    def __getattr__(self, name: str) -> "Function":
        if name not in vars(self).get("_functions", ()):
            raise AttributeError(f"the module defines no function @{name}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._functions.values()))


class Function:
    """Gives nothing, its one result, or a tuple of them."""

    def __init__(self, program: Program, op: Operation) -> None:
        self._program, self._op = program, op
        self.name: str = setting(op, "sym_name")
        self._type = setting(op, "function_type")

    def __call__(self, *args: Any) -> Any:
        results = self._call(args)
        if not results:
            return None
        return results[0] if len(results) == 1 else tuple(results)

    @cached_property
    def _call(self) -> Callable[[Values], Values]:
        if replay.can_replay(self._op):
            return replay.replaying(self._op, self._accept, self._run)
        return lambda args: self._run(self._accept(args))

    def _accept(self, args: Values) -> Values:
        tape.spoil()  # A jitted function around this call cannot see all that it does.
        types = self._type.inputs.data
        if len(args) != len(types):
            raise UnsupportedTypeError(
                f"@{self.name} takes {len(types)} arguments, not {len(args)}"
            )
        given = [(self._argument(n, args[n], t), is_memref(t)) for n, t in enumerate(types)]
        # A tensor must not change with a memref that is the same array.
        written = [arg for arg, writes in given if writes]
        return [arg if writes else _apart(arg, written) for arg, writes in given]

    def _run(self, given: Values) -> Values:
        """No tensor that it gives shares memory with a borrowed matrix, or with another result."""
        borrowed = (arg for arg in given if getattr(arg, "lent", False))
        in_use = [array for arg in borrowed for array in (*arg.arrays, arg.values)]
        results, returned = Host(self._program).enter(self._op, given), []
        for result, type in zip(results, self._type.outputs.data, strict=True):
            returned.append(result if is_memref(type) else _result(_apart(result, in_use), type))
            if isinstance(result, np.ndarray):
                in_use.append(result)
        return returned

    def _argument(self, number: int, arg: Any, type: Attribute) -> Value:
        try:
            return _argument(arg, type)
        except SparsumError as error:
            message = f"argument {number + 1} of @{self.name} is a {type}: {error}"
            raise error.__class__(message) from None

    def __repr__(self) -> str:
        return f"@{self.name} : {self._type}"


def _argument(arg: Any, type: Attribute) -> Value:
    if type.name == "llvm.ptr":
        return os.fspath(arg) if isinstance(arg, os.PathLike) else arg
    if is_memref(type):
        if not isinstance(arg, np.ndarray) or readable(arg) is not arg:
            raise UnsupportedTypeError("it takes a NumPy array, which it may write to")
        return _checked(arg, type)
    # NumPy's float64 and complex128 derive from Python's numbers, but have a type of their own.
    untyped = isinstance(arg, int | float | complex | list | tuple) and not hasattr(arg, "dtype")
    data = _checked(_numbers(arg, type) if untyped else data_of(arg), type)
    format = format_of(type)
    if format is not None and not format.is_dense:
        if isinstance(data, Storage) and sparse.is_stored_as(data, format):
            format = data.type.format
        return conversions.convert(data, format, element_of(type))
    array = read_only(readable(conversions.dense(data, stored_dtype(type))))
    if is_tensor(type) or isinstance(type, VectorType):
        return array
    if array.ndim:
        raise ShapeError(f"it takes one number, not shape {array.shape}")
    return array[()]


def _numbers(arg: Any, type: Attribute) -> Array:
    """Python's numbers take the type. An integer without a sign may be written either way."""
    array, dtype = importing.dense_array(arg), stored_dtype(type)
    computed = scalars.dtype_of(item_of(type))
    if array.size and array.dtype.kind in "iu" and computed.kind in "biu":
        width = scalars.width_of(item_of(type))
        for extreme in (int(array.min()), int(array.max())):
            if not -(2 ** (width - 1)) <= extreme < 2**width:
                raise ScalarOverflowError(f"{extreme} does not fit in {width} bits")
    elif array.size and not np.can_cast(array.dtype, computed, "same_kind"):
        raise UnsupportedTypeError(f"it cannot hold numbers of the type {array.dtype}")
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _checked(data: Content, type: Attribute) -> Content:
    if data.dtype.newbyteorder("=") != (dtype := stored_dtype(type)):
        raise UnsupportedTypeError(f"it takes elements of {dtype}, not of {data.dtype}")
    if not admits(type, data.shape):
        raise ShapeError(f"it cannot have the shape {data.shape}")
    return data


def _apart(value: Value, others: list[Array]) -> Value:
    """`value`, or a copy if it may share memory with any of the `others`."""
    arrays = (*value.arrays, value.values) if isinstance(value, Storage) else (value,)
    pairs = ((a, other) for other in others for a in arrays if isinstance(a, np.ndarray))
    if not any(np.may_share_memory(*pair) for pair in pairs):
        return value
    if not isinstance(value, Storage):
        return value.copy()
    *indices, listed = (_apart(array, others) for array in arrays)
    return Storage(value.type, value.shape, indices, listed, value.counts)


def _result(value: Value, type: Attribute) -> Any:
    """An array that is read-only is a constant, a splat or an argument."""
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        value = drafts.copy(value)
    format = format_of(type)
    return value if format is None else tape.call(lambda data: wrap(data, format), value)
