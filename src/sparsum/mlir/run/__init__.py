"""Runs MLIR programs.

Each operation has one handler, written against `Machine`. The `Host` gives it NumPy values and so
computes at once. The `Tracer` gives it expressions of the loop IR, and so compiles a loop.
"""

# Importing a dialect's module registers its handlers.
from sparsum.mlir.run import (  # noqa: F401
    arith,
    control,
    iteration,
    memref,
    printing,
    scratch,
    sparse,
    tensor,
    vector,
)
from sparsum.mlir.run.host import Host

__all__ = ["Host"]
