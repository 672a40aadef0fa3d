"""Runs MLIR programs.

Each operation has one handler, written against `Machine`. The `Host` gives it NumPy values and so
computes at once. The `Tracer` gives it expressions of the loop IR, and so compiles a loop.
"""

# Importing a dialect's module registers its handlers.
from sparsum.mlir.run import (  # noqa: F401
    arith,
    control,
    iteration,
    linalg,
    memref,
    printing,
    scratch,
    sparse,
    sparse_buffers,
    sparse_files,
    sparse_slices,
    tensor,
    vector,
    vector_memory,
)
from sparsum.mlir.run.host import Host

__all__ = ["Host"]
