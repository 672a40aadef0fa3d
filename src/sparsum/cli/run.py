"""`sparsum run`: compiles and runs an MLIR program."""

import argparse
import gc
import sys
from typing import Any

import numpy as np

from sparsum.cli.opt import read_text

# Each call in a program takes about ten of Python's.
_RECURSION_LIMIT = 10_000


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an MLIR program",
        description="Runs a function of an MLIR module, and prints what mlir-runner would.",
        epilog="TENSOR0, TENSOR1 and so on name the files that getTensorFilename gives.",
    )
    parser.add_argument("file", help="the program, or - for standard input")
    parser.add_argument("--entry", "-e", default="main", metavar="NAME", help="default: main")
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file that defines levels or element types",
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    # Dialects and the module last until the exit, so looking for garbage among them is waste.
    gc.disable()
    try:
        from sparsum import mlir
        from sparsum.mlir import plugins
        from sparsum.mlir.run.printing import number

        for path in arguments.plugin:
            plugins.load(path)
        module = mlir.compile(*read_text(arguments.file))
    finally:
        gc.freeze()
        gc.enable()
    results = module[arguments.entry]()
    for result in results if isinstance(results, tuple) else [results]:
        if isinstance(result, np.generic):
            print(number(result.item()))
