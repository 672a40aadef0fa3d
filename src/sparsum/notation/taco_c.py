"""A statement's kernels as one C file, whose entry points take tensors as TACO's do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparsum.backend import c
from sparsum.backend.arguments import inner_sizes, sparse_words, used_parameters
from sparsum.compiler import Program
from sparsum.eager.dispatch import Launch
from sparsum.errors import UnsupportedTypeError
from sparsum.formats.format import Format
from sparsum.formats.types import DenseType
from sparsum.graph.nodes import PINNED
from sparsum.lower.kernel import lower
from sparsum.plan.search import plan
from sparsum.plan.steps import Step
from sparsum.runtime.threads import GRAIN
from sparsum.scalar.dtypes import DType
from sparsum.schedule.nest import Nest, Sort, Write

ENTRY_POINTS = ("compute", "assemble", "evaluate")

_TENSOR = """\
#ifndef TACO_TENSOR_T_DEFINED
#define TACO_TENSOR_T_DEFINED
typedef enum { taco_mode_dense, taco_mode_sparse } taco_mode_t;
typedef struct taco_tensor_t {
  int32_t order;
  int32_t *dimensions;
  int32_t csize;
  int32_t *mode_ordering;
  taco_mode_t *mode_types;
  uint8_t ***indices; /* For each level: its positions, then its coordinates. */
  uint8_t *vals;
  uint8_t *fill_value;
  int32_t vals_size;
} taco_tensor_t;
#endif

/* A buffer for the result to own: the arena's, or else a copy of an operand's. */
static inline uint8_t *keep(arena_t *arena, void *buffer, int64_t bytes) {
  for (int n = 0; n < arena->count; n++)
    if (arena->buffers[n] == buffer) return arena->buffers[n] = NULL, buffer;
  uint8_t *copy = malloc(bytes + 1);
  return copy ? memcpy(copy, buffer, bytes) : NULL;
}
"""


@dataclass
class Declared:
    """A tensor of the statement. `content` stood in for it when the kernels were planned."""

    format: Format
    dtype: DType
    content: object = None


@dataclass
class _Value:
    """The C expressions for one tensor. A dense one has no `counts`."""

    dtype: DType
    shape: list[str]
    values: str
    order: Sequence[int] = ()
    counts: list[str] = field(default_factory=list)
    arrays: list[str] = field(default_factory=list)

    @property
    def size(self) -> str:
        return self.counts[-1] if self.counts else _product(self.shape)

    def words(self) -> list[str]:
        if self.counts:
            return sparse_words(self.shape, self.counts, (*self.arrays, self.values), "0")
        itemsize = str(self.dtype.itemsize)
        strides = (_product([itemsize, *sizes]) for sizes in inner_sizes(self.shape, self.order))
        return [self.values, *self.shape, *strides]


def _index_array(tensor: str, level: int, array: str) -> str:
    return f"{tensor}->indices[{level}][{0 if array == 'positions' else 1}]"


def _product(factors: Sequence[str]) -> str:
    return " * ".join(factors) or "1"


def source(
    launches: Sequence[Launch],
    tensors: Mapping[str, Declared],
    entry_points: Sequence[str],
    prefix: str,
) -> str:
    """`tensors` begins with the result. `assemble` and `evaluate` allocate its arrays with malloc,
    and `compute` writes its values into those that it has."""
    driver = _Driver(tensors, prefix)
    for launch in launches:
        driver.launch(launch, is_last=launch is launches[-1])
    params = ", ".join(f"taco_tensor_t *{name}" for name in driver.tensors)
    body = "\n".join("  " + line for line in [*driver.lines, "return 0;"])
    parts = [c.PRELUDE + "\n" + _TENSOR.rstrip(), *driver.kernels]
    parts.append(f"static int {prefix}run(arena_t *arena, bool fresh, {params}) {{\n{body}\n}}")
    for name in entry_points:
        arguments = ", ".join(["&arena", str(name != "compute").lower(), *driver.tensors])
        parts.append(
            f"int {prefix}{name}({params}) {{\n"
            "  arena_t arena = {.count = 0};\n"
            f"  const int failed = {prefix}run({arguments});\n"
            "  while (arena.count) free(arena.buffers[--arena.count]);\n"
            "  return failed;\n}"
        )
    return "\n\n".join(parts) + "\n"


class _Driver:
    """Writes the function that unpacks the tensors and calls the kernels in turn."""

    def __init__(self, tensors: Mapping[str, Declared], prefix: str) -> None:
        self.names, self.prefix = c.Names(), prefix
        self.lines: list[str] = []
        self.kernels: list[str] = []
        self.tensors = {self.names.fresh(name): declared for name, declared in tensors.items()}
        (self.out, self.result), *operands = self.tensors.items()
        self.out_shape = self._shape(self.out, self.result.format)
        self.known = {
            id(declared.content): self._unpack(name, declared) for name, declared in operands
        }

    def let(self, type: str, hint: str, value: str) -> str:
        name = self.names.fresh(hint)
        self.lines.append(f"{type}{name} = {value};")
        return name

    def _shape(self, name: str, format: Format) -> list[str]:
        return [f"(int64_t){name}->dimensions[{axis}]" for axis in range(format.rank)]

    def _unpack(self, name: str, declared: Declared) -> _Value:
        format, values = declared.format, f"({c.c_type(declared.dtype)} *){name}->vals"
        value = _Value(declared.dtype, self._shape(name, format), values, format.order)
        if format.is_dense:
            return value
        count = "1"
        for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
            for array in level.arrays():
                value.arrays.append(f"(int32_t *){_index_array(name, number, array)}")
                if array == "positions":
                    count = f"({value.arrays[-1]})[{count}]"
            if level.full:
                count = f"{count} * {value.shape[axis]}"
            count = self.let("const int64_t ", f"{name}_count{number}", count)
            value.counts.append(count)
        return value

    def launch(self, launch: Launch, is_last: bool) -> None:
        program, slots = launch.program, list(map(self._value_of, launch.operands))
        extents = self._extents(program, slots, is_last)
        steps = plan(program.problem)
        for step in steps:
            for new, old in step.renames:
                extents[new] = extents[old]
            is_result = is_last and step is steps[-1]
            made = self._step(step, [slots[n] for n in step.operands], extents, is_result)
            slots[step.operands[0]] = made
        self.known[id(launch.result)] = made
        if is_last and made.counts:
            self._hand_over(made)

    def _value_of(self, content: object) -> _Value:
        if id(content) in self.known:
            return self.known[id(content)]
        if not isinstance(content, np.ndarray) or content.ndim:
            raise UnsupportedTypeError("this expression needs NumPy, so it cannot be written as C")
        number = c.literal(content.item(), content.dtype)
        return _Value(content.dtype, [], f"&({c.c_type(content.dtype)}){{{number}}}")

    def _extents(self, program: Program, slots: Sequence[_Value], is_last: bool) -> dict[str, str]:
        """Each index goes as far as some tensor that has it. Only offsets remain as numbers."""
        definition = program.problem.definition
        extents = {index: str(extent) for index, extent in program.extents.items()}
        for access in definition.value.accesses:
            extents.update(zip(access.indices, slots[access.operand].shape, strict=False))
        if is_last:
            extents.update(zip(definition.indices, self.out_shape, strict=True))
        return extents | {PINNED: "1"}

    def _step(
        self, step: Step, operands: list[_Value], extents: Mapping[str, str], is_result: bool
    ) -> _Value:
        job = step.job
        assert isinstance(job, Nest | Sort)
        words = ["omp_get_max_threads()", str(GRAIN)]
        if isinstance(job, Nest):
            words += [extents[index] for index in job.all_indices]
        words += [word for operand in operands for word in operand.words()]
        if isinstance(job, Sort):
            *coordinates, values = self._call(job, words)
            return replace(operands[0], values=values, arrays=[operands[0].arrays[0], *coordinates])
        shape = [extents[index] for index in job.indices]
        if isinstance(job.result, DenseType):
            out = self._dense(job, shape, is_result)
            self._call(job, words + out.words())
            return out
        if job.write is Write.SHARE:
            (shared,) = (operands[access.operand] for access in job.sparse)
            (values,) = self._call(job, words)
            return replace(shared, dtype=job.result.dtype, shape=shape, values=values)
        *arrays, values, counts = self._call(job, words)
        by_level = [f"{counts}[{n}]" for n in range(len(job.result.format.levels))]
        return _Value(job.result.dtype, shape, values, (), by_level, arrays)

    def _dense(self, job: Nest, shape: list[str], is_result: bool) -> _Value:
        dtype, size, out = job.result.dtype, _product(shape), self.out
        memory, order = f"take(arena, {size}, {dtype.itemsize}, true)", tuple(range(len(shape)))
        if is_result:
            self.lines.append(f"if (fresh) {out}->vals = malloc({size} * {dtype.itemsize} + 1);")
            self.lines.append(f"{out}->vals_size = {size};")
            memory, order = f"(void *){out}->vals", self.result.format.order
        values = self.let(c.c_type(dtype) + " *", "values", memory)
        self.lines.append(f"if (!{values}) return 1;")
        if is_result and job.write is Write.UPDATE:
            self.lines.append(f"memset({values}, 0, {size} * {dtype.itemsize});")
        return _Value(dtype, shape, values, order)

    def _call(self, job: Nest | Sort, words: Sequence[str]) -> list[str]:
        kernel, name = lower(job), f"{self.prefix}kernel{len(self.kernels) + 1}"
        comment = "\n".join(f"// {line}" for line in str(job).splitlines())
        self.kernels.append(f"{comment}\n{c.function(name, kernel)}")
        results = [self.let(c.c_type(r.dtype) + " *", r.name, "NULL") for r in kernel.results]
        used = (words[number] for number in used_parameters(kernel))
        arguments = ["arena", *used, *(f"&{result}" for result in results)]
        self.lines.append(f"if ({name}(" + ",\n      ".join(arguments) + "))\n    return 1;")
        return results

    def _hand_over(self, made: _Value) -> None:
        out, size, arrays = self.out, f"{made.size} * {made.dtype.itemsize}", iter(made.arrays)
        self.lines.append(f"if (!fresh) return memcpy({out}->vals, {made.values}, {size}), 0;")
        targets = {f"{out}->vals": (made.values, size)}
        for number, level in enumerate(self.result.format.levels):
            for array in level.arrays():
                parents = made.counts[number - 1] if number else "1"
                length = f"({parents} + 1)" if array == "positions" else made.counts[number]
                targets[_index_array(out, number, array)] = next(arrays), f"{length} * 4"
        self.lines += [
            f"if (!({to} = keep(arena, {buffer}, {bytes}))) return 1;"
            for to, (buffer, bytes) in targets.items()
        ]
        self.lines.append(f"{out}->vals_size = {made.size};")
