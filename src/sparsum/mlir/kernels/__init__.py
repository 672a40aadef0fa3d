"""The structured operations of `linalg`, as definitions in the tensor graph."""

from sparsum.mlir.kernels.execution import run
from sparsum.mlir.kernels.fusion import fuse

__all__ = ["fuse", "run"]
