"""The function that stands for one operation: it calls the kernels of each stage in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ShapedType, TensorType
from xdsl.ir import SSAValue

from sparsum import loops as ir
from sparsum.backend import mlir
from sparsum.backend.arguments import used_parameters
from sparsum.backend.mlir_values import Register, listed, memref_type, types_of
from sparsum.compiler import Program
from sparsum.formats.storage import Data, Storage
from sparsum.formats.types import NARROW_LIMIT, DenseType, SparseType
from sparsum.graph.nodes import PINNED, Index
from sparsum.loops.expressions import Const
from sparsum.mlir import scalars
from sparsum.mlir.kernels.recipe import Recipe
from sparsum.mlir.kernels.stages import Counter, Literal, Source, Stage, Volume
from sparsum.mlir.sparsify import tensors
from sparsum.mlir.sparsify.tensors import Buffers, TensorWriter, Unsupported, volume
from sparsum.plan.search import plan
from sparsum.plan.steps import Step
from sparsum.runtime.threads import GRAIN
from sparsum.scalar.dtypes import INDEX
from sparsum.schedule.commands import Schedule
from sparsum.schedule.nest import Nest, Sort, Write
from sparsum.stages import mlir_loops

# What a dynamic size is planned for. It is prime, so that no block is taken to divide it.
_USUAL_SIZE = 4093
_USUAL_FANOUT = 16


class Driver:
    """`text` has the function and its kernels. It takes `arguments`, and gives the results."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name, self.loops, op = name, recipe.loops, recipe.loops.op
        self.writer, self.kernels = TensorWriter(), list[str]()
        self.arguments: dict[SSAValue, Register] = {}
        self.known: dict[Source, Buffers] = {}
        self.shapes = [self._shape(value) for value in op.operands]
        results = [
            self._result(stage, type)
            for stage, type in zip(recipe.results, op.res.types, strict=True)
        ]
        self.writer.release()
        function = self.writer.function(name, [*self.arguments.values()], results, private=True)
        self.text = "\n".join([function, *self.kernels])

    def _result(self, stage: Stage, type: TensorType) -> Register:
        if stage.blank and not stage.format.is_dense:
            shape = [*map(self._extent, stage.definition.indices)]
            return self.writer.loaded(self.writer.empty(shape, type))
        format = tensors.written_format(type).for_rank(len(type.shape))
        return self.writer.put_together(self._stage(replace(stage, format=format)), type)

    def _argument(self, value: SSAValue) -> Register:
        if isinstance(value.type, ShapedType) and not isinstance(value.type, TensorType):
            raise Unsupported("it has a memref or a vector as an operand")
        tensors.check_element(value.type)
        if value not in self.arguments:
            self.arguments[value] = self.writer.fresh("arg", str(value.type))
        return self.arguments[value]

    def _shape(self, value: SSAValue) -> list[ir.Expr]:
        register, type = self._argument(value), value.type
        return self.writer.shape_of(register, type) if isinstance(type, TensorType) else []

    def _extent(self, index: Index) -> ir.Expr:
        return ir.expr(self.loops.extents[index](self.shapes))

    def _buffers(self, source: Source) -> Buffers:
        if source not in self.known:
            self.known[source] = self._made(source)
        return self.known[source]

    def _made(self, source: Source) -> Buffers:
        writer = self.writer
        if isinstance(source, Stage):
            return self._stage(source)
        if isinstance(source, Counter):
            start_and_step = [writer.constant(number, INDEX) for number in (0, 1)]
            return writer.numbers(start_and_step, DenseType(INDEX, 1, 0, stepped=True))
        if isinstance(source, Literal):
            number, dtype = writer.constant(source.array.item(), source.dtype), source.dtype
        elif isinstance(source, Volume):
            number, dtype = writer.value(volume([*map(self._extent, source.indices)])), INDEX
        elif isinstance(source.type, TensorType):
            return writer.take_apart(self._argument(source), source.type, self._shape(source))
        else:
            number, dtype = self._argument(source), scalars.dtype_of(source.type)
        return writer.numbers([number], DenseType(dtype, 0, None))

    def _stage(self, stage: Stage) -> Buffers:
        slots = [self._buffers(source) for source in stage.sources]
        extents = {index: self._extent(index) for index in stage.indices} | {PINNED: ir.const(1)}
        # With a schedule, even an empty one, dense operands and results keep their layouts.
        program = Program(
            stage.definition,
            {index: _guess(extents[index]) for index in stage.indices},
            [_stand_in(slot) for slot in slots],
            stage.format,
            self.name,
            schedule=Schedule(),
            stages=False,
        )
        described = zip(program.problem.operands, slots, strict=True)
        operands = tuple(operand._replace(type=slot.type) for operand, slot in described)
        steps = plan(replace(program.problem, operands=operands, wide=True))
        if len(steps) > 1:
            for extent in (extent for extent in extents.values() if not isinstance(extent, Const)):
                self.writer.require(extent <= NARROW_LIMIT, "a dynamic size must be below 2^31")
        for step in steps:
            extents |= {new: extents[old] for new, old in step.renames}
            made = self._step(step, [slots[n] for n in step.operands], extents, program, stage)
            slots[step.operands[0]] = made
        return made

    def _step(
        self,
        step: Step,
        operands: Sequence[Buffers],
        extents: Mapping[Index, ir.Expr],
        program: Program,
        stage: Stage,
    ) -> Buffers:
        job, writer = step.job, self.writer
        assert isinstance(job, Nest | Sort)
        kernel = mlir_loops(job, program.target)
        words: list[ir.Expr | Register] = [ir.const(1), ir.const(GRAIN)]
        if isinstance(job, Nest):
            words += [extents[index] for index in job.all_indices]
        words += [word for operand in operands for word in operand.words()]
        if isinstance(job, Sort):
            *coordinates, values = self._call(kernel, words)
            arrays = [operands[0].arrays[0], *coordinates]
            return replace(operands[0], type=job.result, values=values, arrays=arrays)
        shape = [extents[index] for index in job.indices]
        if isinstance(job.result, DenseType):
            dtype, size = job.result.dtype, volume(shape)
            out = Buffers(job.result, shape, writer.new("out", dtype, size), stage.format.order)
            needs_start = ir.expr(job.write is Write.UPDATE)
            writer.fill(writer.buffer(out.values, dtype).memory, size, job.identity, needs_start)
            self._call(kernel, words + out.words())
            return out
        if job.write is Write.SHARE:
            (shared,) = (operands[access.operand] for access in job.sparse)
            (values,) = self._call(kernel, words)
            return replace(shared, type=job.result, shape=shape, values=values)
        *arrays, values, counts = self._call(kernel, words)
        levels = range(len(job.result.format.levels))
        by_level = [writer.held(writer.buffer(counts, INDEX)[number]) for number in levels]
        return Buffers(job.result, shape, values, (), by_level, arrays)

    def _call(self, kernel: ir.Kernel, words: Sequence[ir.Expr | Register]) -> list[Register]:
        name, writer = f"{self.name}_{len(self.kernels)}", self.writer
        self.kernels.append(mlir.function(name, kernel, private=True))
        used = (words[number] for number in used_parameters(kernel))
        args = [word if isinstance(word, Register) else writer.value(word) for word in used]
        results = [
            writer.fresh(result.name, memref_type(result.dtype)) for result in kernel.results
        ]
        signature = f"({types_of(args)}) -> ({types_of(results)})"
        writer.opening(results, f"func.call @{name}({listed(args)}) : {signature}")
        writer.owned += results
        return results


def _guess(size: ir.Expr) -> int:
    return int(size.value) if isinstance(size, Const) else _USUAL_SIZE


def _stand_in(operand: Buffers) -> Data:
    """Something to plan with. Each parent is taken to have a few children."""
    type, shape = operand.type, tuple(map(_guess, operand.shape))
    if not isinstance(type, SparseType):
        return np.empty((), type.dtype)
    counts = [1]
    for level, size in zip(type.format.levels, type.format.sizes(shape), strict=True):
        wide = level.full or len(counts) == 1
        counts.append(counts[-1] * (size if wide else min(size, _USUAL_FANOUT)))
    return Storage(type, shape, (), np.empty(0, type.dtype), counts[1:])
