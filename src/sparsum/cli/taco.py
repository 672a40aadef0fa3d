"""`sparsum taco`: prints a statement's C, or computes it on files and generated tensors."""

import math
import statistics
import timeit
from collections.abc import Mapping, Sequence

import numpy as np

import sparsum as ss
from sparsum import files
from sparsum.cli.taco_flags import USAGE, Flags, parse
from sparsum.eager import dispatch
from sparsum.errors import ArgumentError, ShapeError
from sparsum.files import streams
from sparsum.formats.storage import Storage
from sparsum.formats.types import SparseType
from sparsum.lazy.base import Leaf
from sparsum.notation import syntax, taco_c
from sparsum.notation.kernel import IndexKernel
from sparsum.runtime import memory
from sparsum.scalar.dtypes import FLOAT64, INT32, Array

Shape = tuple[int, ...]

_DEFAULT_SIZE = 42
_DENSITIES = {"s": 0.07, "h": 0.01}
_ENTRY_POINTS = {"compute": "compute", "assembly": "assemble", "evaluate": "evaluate"}


def main(argv: Sequence[str]) -> None:
    if not argv or {"-help", "--help", "-h"} & {*argv}:
        print(USAGE)
        return
    flags = parse(argv)
    command = _Command(flags)
    computes = flags.inputs or flags.generated or flags.outputs or flags.repeats
    prints = flags.prints - {"nocolor"} or (set() if computes or flags.source_file else {"compute"})
    if prints or flags.source_file:
        command.print_code(prints)
    if computes:
        command.compute()


class _Command:
    def __init__(self, flags: Flags) -> None:
        self.flags, self.statement = flags, syntax.statement(flags.expression)
        result = syntax.Element(
            self.statement.name, tuple(map(syntax.Subscript, self.statement.indices))
        )
        self.elements = [result, *syntax.elements(self.statement.value)]
        ranks = {element.name: len(element.subscripts) for element in self.elements}
        self.indices = [*self.statement.indices, *syntax.indices_of(self.statement.value)]
        named = {*flags.formats, *flags.types, *flags.inputs, *flags.outputs, *flags.generated}
        if unknown := (named | (flags.sizes.keys() - self.indices)) - ranks.keys():
            raise ArgumentError(f"the expression has no {', '.join(sorted(unknown))}")
        self.formats = {
            n: flags.formats.get(n, ss.Format("dense")).for_rank(rank) for n, rank in ranks.items()
        }
        self.types = {name: flags.types.get(name, FLOAT64) for name in ranks}
        self.kernel = IndexKernel(flags.expression, self.formats, flags.schedule)

    def print_code(self, prints: set[str]) -> None:
        """The C holds for any sizes, so it is planned on small stand-ins."""
        bounds = (
            {i: c.number(2) for i, c in self.kernel.schedule.bounds if isinstance(i, str)}
            if self.kernel.schedule
            else {}
        )
        extents = dict.fromkeys(self.indices, _DEFAULT_SIZE) | bounds
        shapes = self._shapes(extents)
        contents = {
            name: _stand_in(shapes[name], self.formats[name], self.types[name])
            for name in self.kernel.names
        }
        with dispatch.recording(run=False) as launches:
            leaves = {name: Leaf(content) for name, content in contents.items()}
            self.kernel.in_kernels_only(leaves, extents, self.types[self.statement.name])
        tensors = {
            n: taco_c.Declared(format, self.types[n], contents.get(n))
            for n, format in self.formats.items()
        }

        if "concrete" in prints:
            print(*(launch.program.source("nest") for launch in launches), sep="\n\n")
        wanted = [name for flag, name in _ENTRY_POINTS.items() if {flag, "kernels"} & prints]
        if wanted:
            print(taco_c.source(launches, tensors, wanted, self.flags.prefix), end="")
        if self.flags.source_file:
            text = taco_c.source(launches, tensors, taco_c.ENTRY_POINTS, self.flags.prefix)
            streams.replace(self.flags.source_file, text.encode())

    def compute(self) -> None:
        flags, name = self.flags, self.statement.name
        if missing := [n for n in self.kernel.names if n not in flags.inputs | flags.generated]:
            raise ArgumentError(f"to compute, give {', '.join(missing)} with -i or -g")
        for path in flags.outputs.values():
            files.check_extension(path)
        if flags.threads is not None:
            ss.set_num_threads(flags.threads)
        tensors = {n: self._read(n, path) for n, path in flags.inputs.items()}
        extents = self._extents({**flags.sizes, **{n: t.shape for n, t in tensors.items()}})
        shapes = self._shapes(extents)
        for seed, (n, kind) in enumerate(flags.generated.items()):
            tensors.setdefault(
                n, _generate(kind, shapes[n], seed).astype(self.types[n]).asformat(self.formats[n])
            )
        operands = {n: tensors[n] for n in self.kernel.names}
        read = {i for e in self.elements[1:] for s in e.subscripts for i in s.names}
        given = {i: n for i, n in extents.items() if i not in read or i in flags.sizes}

        def run() -> ss.Tensor:
            return self.kernel.run(operands, given).astype(self.types[name])

        start = timeit.default_timer()
        tensors[name], first = run(), timeit.default_timer() - start
        for n, tensor in tensors.items():
            print(f"{n} size: ({' x '.join(map(str, tensor.shape))}), {tensor.nbytes} bytes")
        if flags.repeats:
            times = timeit.repeat(run, number=1, repeat=flags.repeats)
            print(f"Compile: {1e3 * max(first - min(times), 0):.3f} ms")
            print(f"Compute: {1e3 * statistics.median(times):.3f} ms, the median of {len(times)}")
        for n, path in flags.outputs.items():
            ss.save(path, tensors[n])

    def _read(self, name: str, path: str) -> ss.Tensor:
        tensor = ss.load(path)
        if (
            self.formats[name].rank < tensor.ndim == 2 and 1 in tensor.shape
        ):  # A vector or a scalar.
            tensor = tensor[:, 0] if tensor.shape[1] == 1 else tensor[0]
            tensor = tensor if self.formats[name].rank else tensor.sum()
        return ss.asarray(tensor, dtype=self.types[name], format=self.formats[name])

    def _extents(self, sizes: Mapping[str, Shape]) -> dict[str, int]:
        extents = {index: sizes[index][0] for index in self.indices if index in sizes}
        for element in (e for e in self.elements if e.name in sizes):
            if len(shape := sizes[element.name]) != len(element.subscripts):
                raise ShapeError(
                    f"{element.name} has {len(element.subscripts)} subscripts, not {shape}"
                )
            extents |= {
                s.name: size
                for s, size in zip(element.subscripts, shape, strict=True)
                if s.is_plain
            }
        return dict.fromkeys(self.indices, _DEFAULT_SIZE) | extents

    def _shapes(self, extents: Mapping[str, int]) -> dict[str, Shape]:
        def size(s: syntax.Subscript) -> int:
            return s.step * (extents[s.name] - 1) + extents.get(s.window or "", 1) + s.offset

        shapes: dict[str, Shape] = {}
        for element in self.elements:
            own = tuple(map(size, element.subscripts))
            shapes[element.name] = tuple(map(max, own, shapes.get(element.name, own)))
        return shapes


def _stand_in(shape: Shape, format: ss.Format, dtype: np.dtype[np.generic]) -> Storage | Array:
    """Something to plan with, which has a type and sizes but no elements."""
    if format.is_dense:
        return memory.allocate(tuple(format.sizes(shape)), dtype, False, "a stand-in").transpose(
            np.argsort(format.order).tolist()
        )
    counts = [1]
    for level, size in zip(format.levels, format.sizes(shape), strict=True):
        counts.append(
            counts[-1] * (size if level.full else max(size // 8, 1) if level.branches else 1)
        )
    type = SparseType(format, dtype, INT32, INT32)
    return Storage(type, shape, (), np.empty(0, dtype), counts[1:])


def _generate(kind: str, shape: Shape, seed: int) -> ss.Tensor:
    rng, size = np.random.default_rng(seed), math.prod(shape)
    if kind in _DENSITIES and shape:
        memory.ensure_room(
            8 * (count := math.ceil(size * _DENSITIES[kind])) * (1 + len(shape)), "-g"
        )
        coords = [rng.integers(side, size=count) for side in shape]
        return ss.from_coords(coords, rng.uniform(1, 2.5, count), shape)
    memory.ensure_room(8 * size * (1 + len(shape)), "-g")
    if kind in "du":
        return ss.asarray(
            np.arange(size, dtype=float).reshape(shape) if kind == "d" else np.ones(shape),
            format="dense",
        )
    values = np.asarray(rng.uniform(1, 2.5, shape))
    if kind in "vlfb" and shape:
        first, last = (np.indices(shape, sparse=True)[axis] for axis in (0, -1))
        kept = {
            "v": last % 8 == 0,
            "l": first % 8 == 0,
            "f": abs(first - last) <= 2,
            "b": (first // 4 + last // 4) % 4 == 0,
        }
        values *= kept[kind]
    return ss.asarray(values, format="dense")
