"""A process for each library, suspended between its turns because idle thread pools spin.

Keeping the processes lets the libraries take turns on each cell, so drift in the machine's speed
reaches all of them alike.
"""

import faulthandler
import importlib
import multiprocessing
import os
import signal
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.check import WrongResult, check
from benchmarks.kernels import KERNELS, function_for
from benchmarks.libraries import OURS, Paths
from benchmarks.problem import Problem
from benchmarks.results import Outcome
from benchmarks.timing import time_call

PATIENCE = 120  # Seconds without an answer before a library counts as hung


class WorkerError(Exception):
    """The library did not load, or its process crashed or hung."""


class Worker:
    """The parent's side. A process that dies is replaced on its next turn."""

    def __init__(self, library: str, threads: int) -> None:
        self.library = library
        self.threads = threads
        self._start()

    def prepare(self, problem_folder: Path) -> Outcome:
        """Has the library make its calls for the problem, and check their results."""
        return self._ask(problem_folder)

    def time(self, budget: float) -> Outcome:
        return self._ask(budget)

    def _ask(self, request: Path | float) -> Outcome:
        try:
            if not self._process.is_alive():
                self._start()
            self._connection.send(request)
            os.kill(self._process.pid, signal.SIGCONT)
            return self._answer()
        except WorkerError as error:
            return Outcome(failure=str(error))

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _start(self) -> None:
        # NumPy's BLAS threads would otherwise spin through the first cell.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=serve, args=(far_end, self.library, self.threads))
        self._process.start()
        far_end.close()
        self.version, self.kernels = self._answer()

    def _answer(self) -> Any:
        """Wait for the process to answer, then suspend it."""
        try:
            answer = self._receive()
        except BaseException:
            self.close()
            raise
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def _receive(self) -> Any:
        if not self._connection.poll(PATIENCE):
            raise WorkerError(f"no answer in {PATIENCE} s")
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WorkerError(f"crashed with exit code {self._process.exitcode}") from None
        if isinstance(answer, WorkerError):
            raise answer
        return answer


def serve(connection: Connection, name: str, threads: int) -> None:
    """The child's side: load one library, then measure each problem that arrives."""
    # The system hangs up on a suspended group that loses its parent, so none is left behind.
    os.setpgid(0, 0)
    faulthandler.enable()
    try:
        library = importlib.import_module(f"benchmarks.libraries.{name}")
        library.set_threads(threads)
    except Exception as error:
        connection.send(WorkerError(describe(error)))
        return
    connection.send((library.VERSION, [k.name for k in KERNELS if function_for(library, k.name)]))
    paths: Paths = {}
    while True:
        request = connection.recv()
        try:
            if isinstance(request, Path):
                paths = {}  # The last problem's memory goes first.
                paths, outcome = checked_paths(library, Problem.load(request)), Outcome()
            else:
                outcome = Outcome({name: time_call(call, request) for name, call in paths.items()})
        except Exception as error:
            if name == OURS and not isinstance(error, WrongResult):
                traceback.print_exc()
            outcome = Outcome(failure=describe(error))
        connection.send(outcome)


def checked_paths(library: ModuleType, problem: Problem) -> Paths:
    """The checked call is also the warm-up that compiles or loads."""
    paths = function_for(library, problem.kernel)(*problem.operands)
    for call in paths.values():
        check(library.export(call()), problem.expected)
    return paths


def describe(error: Exception) -> str:
    first_line, _, _ = str(error).partition("\n")
    return f"{type(error).__name__}: {first_line}"
