"""Times kernels from MLIR text beside the same from Python, and beside MLIR 22's sparsifier.

Run it as `python -m benchmarks.mlir_text`. It shows large kernels, the time to compile one, and
with `--programs`, whole runs of the programs in a folder.
"""

import argparse
import csv
import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from scipy.sparse import csr_array, issparse

import sparsum as ss
from benchmarks.check import check
from benchmarks.formats import race
from benchmarks.inputs import GENERATED, uniform
from benchmarks.kernels import KERNELS, Kernel, Operands
from benchmarks.libraries import sparsum as from_python
from benchmarks.mlir_programs import PROGRAMS
from benchmarks.options import usable_cores
from benchmarks.problem import Problem
from benchmarks.timing import time_call

HAS_MLIR = all(map(shutil.which, ("mlir-opt-22", "mlir-translate-22", "mlir-runner-22")))
_RUNNER_LIBRARIES = ",".join(
    f"/usr/lib/llvm-22/lib/libmlir_{name}_utils.so" for name in ("c_runner", "runner")
)
# Every tensor is sorted when it is made, so an unsorted list cannot be passed from Python.
_KERNELS = [kernel for kernel in KERNELS if kernel.name in PROGRAMS.keys() - {"coo_to_csr"}]


def operands_of(kernel: Kernel, quick: bool) -> Operands:
    source = next(s for s in GENERATED if s.name in ("uniform", "tensor") and s.ndim == kernel.ndim)
    return kernel.operands((source.small if quick or kernel.self_product else source.large)())


def arguments(name: str, given: Operands) -> tuple[str, list[Any]]:
    """The text, and the operands in its formats."""
    operands = PROGRAMS[name].operands(given)

    def stored(operand: Any) -> ss.Tensor:
        spec = "csr" if isinstance(operand, csr_array) else "csf"
        format, entries = ss.Format(spec, pos_width=32, crd_width=32), operand.tocoo()
        return ss.from_coords(entries.coords, entries.data, operand.shape, format=format)

    return PROGRAMS[name].text(operands), [stored(o) if issparse(o) else o for o in operands]


def seconds(job: Callable[[], object]) -> float:
    start = perf_counter()
    job()
    return perf_counter() - start


def ours(name: str, given: Operands) -> tuple[float, float]:
    """A call from text, and one from Python."""
    text, operands = arguments(name, given)
    jobs = [partial(ss.mlir.compile(text).kernel, *operands)]
    jobs += getattr(from_python, name)(*given).values()
    for job in jobs:
        check(from_python.export(job()), Problem.solved_by_scipy(name, given).expected)
    from_text, in_python = race(*jobs)
    return from_text, in_python


def our_compile_times(side: int) -> list[float]:
    """From text to the first result, on small operands, with an empty cache."""
    times = []
    with TemporaryDirectory() as os.environ["SPARSUM_CACHE_DIR"]:
        for kernel in _KERNELS:
            text, operands = arguments(
                kernel.name, kernel.operands(uniform((side,) * kernel.ndim, 3 * side))
            )
            times.append(seconds(lambda: ss.mlir.compile(text).kernel(*operands)))  # noqa: B023
    return times


def theirs(name: str, given: Operands) -> tuple[float, float]:
    """A call by the best path, and the time to compile the plainest."""
    peer = importlib.import_module("benchmarks.libraries.mlir")
    peer.set_threads(usable_cores())
    paths, expected = getattr(peer, name)(*given), Problem.solved_by_scipy(name, given).expected
    for call in paths.values():
        check(peer.export(call()), expected)
    text = PROGRAMS[name].text(PROGRAMS[name].operands(given))
    best = min(time_call(call, 0.1).seconds for call in paths.values())
    return best, seconds(partial(peer.compiled, text, False, 0))


def apart(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it in a new process, so that no idle threads spin and nothing is compiled yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def large_kernels(quick: bool) -> None:
    print(f"{'kernel':12}{'text (ms)':>11}{'Python (ms)':>13}{'MLIR 22 (ms)':>14}")
    compile_times = []
    for kernel in _KERNELS:
        given = operands_of(kernel, quick)
        from_text, in_python = apart(ours, kernel.name, given)
        row = f"{kernel.name:12}{1e3 * from_text:11.3f}{1e3 * in_python:13.3f}"
        if HAS_MLIR:
            call, compiling = apart(theirs, kernel.name, given)
            compile_times.append(compiling)
            row += f"{1e3 * call:14.3f}"
        print(row, flush=True)
    peer = f", MLIR 22 {1e3 * median(compile_times):.0f} ms" if HAS_MLIR else ""
    tiny, optimized = (1e3 * median(apart(our_compile_times, side)) for side in (10, 3000))
    print(f"\nMedian time to compile one: {optimized:.0f} ms ({tiny:.0f} for tiny operands){peer}")


def _environments(folder: Path) -> dict[str, dict[str, str]]:
    """What an `INDEX.tsv` sets for each program, as `NAME=value` words in its second column."""
    if not (index := folder / "INDEX.tsv").exists():
        return {}
    rows = csv.reader(index.read_text().splitlines(), delimiter="\t")
    return {row[0]: dict(w.split("=", 1) for w in row[1].split() if "=" in w) for row in rows}


def _whole_run(path: Path, commands: list[list[str]], environment: dict[str, str]) -> float | None:
    """The time of a pipeline of commands, or None if one fails."""
    start, data = perf_counter(), path.read_bytes()
    for command in commands:
        done = subprocess.run(
            command, input=data, capture_output=True, cwd=path.parent, env=os.environ | environment
        )
        if done.returncode:
            return None
        data = done.stdout
    return perf_counter() - start


def whole_programs(folder: Path) -> None:
    environments, rows = _environments(folder), []
    reference = [
        ["mlir-opt-22", "--sparsifier=enable-runtime-library=false"],
        ["mlir-runner-22", "--entry-point-result=void", f"--shared-libs={_RUNNER_LIBRARIES}"],
    ]
    columns = ["empty cache", "cached", *["MLIR 22"] * HAS_MLIR]
    print(f"\n{'program (s)':40}" + "".join(f"{column:>13}" for column in columns))
    for path in sorted(folder.resolve().glob("*.mlir")):
        run = [[sys.executable, "-m", "sparsum", "run", path.name]]
        with TemporaryDirectory() as cache:
            environment = environments.get(path.stem, {}) | {"SPARSUM_CACHE_DIR": cache}
            pipelines = [run, run, reference][: len(columns)]
            rows.append([_whole_run(path, commands, environment) for commands in pipelines])
        cells = ("fails" if time is None else f"{time:.2f}" for time in rows[-1])
        print(f"{path.stem:40}" + "".join(f"{cell:>13}" for cell in cells), flush=True)
    complete = [row for row in rows if None not in row]
    medians = "".join(f"{median(column):13.2f}" for column in zip(*complete, strict=True))
    print(f"{f'median of the {len(complete)} that all ran':40}{medians}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mlir_text", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="a folder of .mlir files")
    parser.add_argument("--no-kernels", action="store_true", help="time only the programs")
    options = parser.parse_args()
    if options.programs and not options.programs.is_dir():
        parser.error(f"{options.programs} is not a folder")
    if not HAS_MLIR:
        print("MLIR 22 is not installed, and is left out.")
    if not options.no_kernels:
        large_kernels(options.quick)
    if options.programs:
        whole_programs(options.programs)


if __name__ == "__main__":
    main()
