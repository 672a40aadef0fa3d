"""Runs a structured operation. It is imported once, and each call only looks its stages up."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from sparsum.eager import arithmetic, conversions, dispatch
from sparsum.eager.operands import Broadcast, Content, base_of
from sparsum.eager.operations import Request
from sparsum.elements.element import numpy_type
from sparsum.formats.format import Format
from sparsum.formats.splat import Steps
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.lazy import tape
from sparsum.mlir.kernels.indexing import Loops, Shapes, Structured
from sparsum.mlir.kernels.recipe import Recipe
from sparsum.mlir.kernels.stages import Literal, Source, Stage, Volume
from sparsum.mlir.syntax import error_at
from sparsum.mlir.types import is_encoded
from sparsum.scalar.dtypes import INDEX

Values = Callable[[SSAValue], Any]

_WORTH_BLAS = 1024  # A call of BLAS pays once each operand has this many elements.
_MAKERS = ("arith.constant", "bufferization.alloc_tensor", "tensor.empty", "tensor.splat")
_COUNTER = Broadcast(Steps(np.array([0, 1], INDEX), 1), (1,), (0,))


def run(op: Operation, values: Values) -> list[Any]:
    """The results of a `linalg` operation. One on memrefs writes to them, and has none."""
    return _kernel(op).run(values)


@lru_cache(4096)
def _kernel(op: Operation) -> _Kernel:
    if not isinstance(op, Structured):
        raise error_at(op, f"{op.name} is not supported")
    return _Kernel(op)


class _Kernel:
    def __init__(self, op: Structured) -> None:
        self.op, self.operands, self.outputs = op, tuple(op.operands), tuple(op.outputs)
        self.encoded = [is_encoded(out.type) for out in op.outputs]
        loops = Loops(op)
        self.runs = lru_cache(256)(loops.check)
        self.recipe = lru_cache(lambda splats, zeros: Recipe(op, splats, zeros))
        # Only a reduction gains from knowing that an array is zero, which takes a pass to see.
        maps = zip(op.outputs, loops.maps[len(op.inputs) :], strict=True)
        self.reductions = {out for out, map in maps if len(map.used_dims()) < map.num_dims}

    def run(self, values: Values) -> list[Any]:
        given = {value: values(value) for value in self.operands}
        shapes = tuple([given[value].shape for value in self.operands])
        if self.runs(shapes):
            splats = tuple([value for value, data in given.items() if _is_splat(data)])
            zeros = tuple([out for out in self.outputs if self._is_zero(out, given[out])])
            recipe = self.recipe(splats, zeros)
            call = _Call(recipe, shapes, values, given, splats)
            results = [
                call.compute(stage) if encoded else call.result(stage)
                for stage, encoded in zip(recipe.results, self.encoded, strict=True)
            ]
        else:
            results = [_copy(given[out]) for out in self.outputs]
        if self.op.results:
            return results
        for out, result in zip(self.outputs, results, strict=True):
            np.copyto(given[out], conversions.dense(result, given[out].dtype))
        return []

    def _is_zero(self, out: SSAValue, data: Content) -> bool:
        if not isinstance(data, Storage) and out not in self.reductions:
            return False
        is_zero = _holds_nothing(data)
        if not _is_fixed(out):
            tape.call(partial(_expect, is_zero), data)
        return is_zero


def _holds_nothing(data: Content) -> bool:
    if isinstance(data, Storage):
        return not data.counts[-1]
    array = base_of(data)
    if not isinstance(array, np.ndarray) or any(array.flat[0].tobytes()):
        return False
    return not np.count_nonzero(array.ravel("K").view(np.uint8))


def _expect(is_zero: bool, data: Content) -> Content:
    """Stops a tape whose kernels were chosen for other `outs`."""
    if _holds_nothing(data) != is_zero:
        raise ValueError
    return data


def _is_fixed(value: SSAValue) -> bool:
    """Whether it follows from shapes and scalars alone, and so is a constant to a tape."""
    if not isinstance(value.type, TensorType):
        return True
    if not isinstance(op := value.owner, Operation):
        return False
    if op.name == "linalg.fill":
        return not is_encoded(value.type)
    return op.name in _MAKERS and not any(isinstance(t, TensorType) for t in op.operand_types)


def _is_splat(data: Any) -> bool:
    return isinstance(data, Broadcast) and not data.base.ndim


def _is_large_array(data: Content) -> bool:
    return isinstance(data, np.ndarray) and data.size >= _WORTH_BLAS


def _copy(data: Content) -> Content:
    return data.copy() if isinstance(data, np.ndarray) else data


class _Call:
    def __init__(
        self,
        recipe: Recipe,
        shapes: Shapes,
        values: Values,
        given: dict[SSAValue, Any],
        splats: tuple[SSAValue, ...],
    ) -> None:
        self.loops, self.shapes, self.values = recipe.loops, shapes, values
        self.given, self.splats = given, splats
        self.computed: dict[Stage, Content] = {}

    def result(self, stage: Stage) -> Content:
        """A dense result takes no room along the axes on which it repeats."""
        if (base := stage.unrepeated) is None:
            return self.compute(stage)
        axes = tuple(map(stage.definition.indices.index, base.definition.indices))
        return Broadcast(base_of(self.compute(base)), _shape(stage, self.loops, self.shapes), axes)

    def compute(self, stage: Stage) -> Content:
        if stage.blank and not stage.format.is_dense:
            nothing = _no_entries(stage, _shape(stage, self.loops, self.shapes))
            return conversions.convert(nothing, stage.format, stage.element)
        operands = [self.operand(source) for source in stage.sources]
        if stage.is_given:
            return np.array(operands[0], numpy_type(stage.element))
        if stage.subscripts and all(_is_large_array(operand) for operand in operands):
            return tape.call(partial(_with_blas, stage.subscripts), *operands)
        return tape.call(dispatch.prepared(_request, stage, self.loops, self.shapes), *operands)

    def operand(self, source: Source) -> Content:
        if isinstance(source, Stage):
            if source not in self.computed:
                self.computed[source] = self.compute(source)
            return self.computed[source]
        if isinstance(source, SSAValue):
            data = self._value(source)
            if not _is_fixed(source):
                return data
            # A writable array may also be a result, which the caller is free to change.
            is_writable = isinstance(data, np.ndarray) and data.flags.writeable
            return tape.constant(_copy(data) if is_writable else data)
        if isinstance(source, Volume):
            volume = math.prod(self.loops.extents[index](self.shapes) for index in source.indices)
            return tape.constant(np.array(min(volume, 2**63 - 1)))
        return tape.constant(source.array if isinstance(source, Literal) else _COUNTER)

    def _value(self, source: SSAValue) -> Content:
        data = self.given[source] if source in self.given else self.values(source)
        if isinstance(data, Broadcast):
            return data.base if source in self.splats else conversions.dense(data, data.dtype)  # type: ignore[return-value]
        return data if isinstance(data, Storage) else np.asarray(data)


@np.errstate(all="ignore")
def _with_blas(subscripts: str, *operands: Content) -> Content:
    return arithmetic.einsum(subscripts, operands, None, None)


def _shape(stage: Stage, loops: Loops, shapes: Shapes) -> tuple[int, ...]:
    return tuple([loops.extents[index](shapes) for index in stage.definition.indices])


def _no_entries(stage: Stage, shape: tuple[int, ...]) -> Storage:
    dtype = stage.definition.value.dtype
    type = SparseType.fitting(Format("coo").for_rank(len(shape)), dtype, shape, 0)
    arrays = [np.zeros(2, type.positions), *(np.zeros(0, type.coordinates) for _ in shape)]
    return Storage(type, shape, arrays, np.zeros(0, dtype), [0] * len(shape))


def _request(_: object, stage: Stage, loops: Loops, shapes: Shapes) -> Request:
    extents = {index: loops.extents[index](shapes) for index in stage.indices}
    return Request(stage.definition, extents, stage.format, loops.op.name, stage.element)
