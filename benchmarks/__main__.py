"""Runs the selected cells and reports on them."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from operator import call
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import bandwidth, report
from benchmarks.libraries import OURS
from benchmarks.options import parse
from benchmarks.problem import Problem
from benchmarks.results import Cell, Outcome
from benchmarks.worker import Worker, WorkerError

# A shared machine changes speed from one second to the next, which can spoil any one turn.
ROUNDS = 3


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        workers = start_workers(options, cleanup)
        print(f"Threads: {options.threads} (SciPy uses one)\n\n{report.HEADER}")
        cells = []
        for name, problem in problems(options):
            outcomes = take_turns(workers, problem, options.budget)
            cells.append(Cell(problem.kernel, name, outcomes, bandwidth.least_bytes(problem)))
            print(report.row(cells[-1]), flush=True)
    print(*report.summary(cells, bandwidth.bytes_per_second(options.threads)), sep="\n")
    if options.chart:
        from benchmarks import chart  # Only this needs Matplotlib.

        chart.draw(options.chart, cells, {k.name: k.formula for k in options.kernels})
    if options.json:
        versions = {worker.library: worker.version for worker in workers}
        setup = {"threads": options.threads, "quick": options.quick, "versions": versions}
        report.write_json(options.json, setup, cells)
    return int(any(OURS in cell.failures for cell in cells))


def start_workers(options: Namespace, cleanup: ExitStack) -> list[Worker]:
    """A worker for each library that loads. Says which libraries and kernels are left out."""
    workers = []
    for library in dict.fromkeys(options.libraries):
        try:
            worker = Worker(library, options.threads)
        except WorkerError as error:
            if library == OURS:
                sys.exit(f"{library} did not load: {error}")
            print(f"{library} is left out: {error}")
            continue
        cleanup.callback(worker.close)
        workers.append(worker)
        lacking = ", ".join(k.name for k in options.kernels if k.name not in worker.kernels)
        print(f"{library} {worker.version}" + (f", which lacks {lacking}" if lacking else ""))
    return workers


def problems(options: Namespace) -> Iterator[tuple[str, Problem]]:
    """Each cell's input name and problem, with one input in memory at a time."""
    for source in options.inputs:
        make_once = cache(call)
        for kernel in options.kernels:
            if kernel.ndim != source.ndim:
                continue
            data = make_once(source.small if options.quick or kernel.self_product else source.large)
            if kernel.accepts(data.shape):
                yield source.name, Problem.solved_by_scipy(kernel.name, kernel.operands(data))


def take_turns(workers: list[Worker], problem: Problem, budget: float) -> dict[str, Outcome]:
    with TemporaryDirectory(prefix="sparsum-benchmark-") as name:
        folder = Path(name)
        problem.save(folder)
        turns = {w: [w.prepare(folder)] for w in workers if problem.kernel in w.kernels}
    for _ in range(ROUNDS):
        for worker, outcomes in turns.items():
            if not outcomes[-1].failure:
                outcomes.append(worker.time(budget / ROUNDS))
    return {worker.library: Outcome.median(outcomes) for worker, outcomes in turns.items()}


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit("interrupted")
