"""MLIR's text: parsing, verifying and printing, on xDSL.

Tell operations apart by `op.name`. Their operands, properties and regions are those of MLIR's
generic form. `operation(name)` gives the class, which is xDSL's own only where that is right.

Every structured `linalg` operation, named or generic, is an xDSL `LinalgStructuredOperation`: it
has `inputs`, `outputs`, `res`, `get_indexing_maps()`, `get_iterator_types()` and a `body` of
`arith` and `math` operations, with one argument for each operand. So none needs special handling.
"""

from xdsl.dialects.builtin import ModuleOp

from sparsum.mlir.syntax.diagnostics import error_at, remark_at
from sparsum.mlir.syntax.dialects import operation
from sparsum.mlir.syntax.folding import fold_splats
from sparsum.mlir.syntax.parser import read_module
from sparsum.mlir.syntax.printer import show
from sparsum.mlir.syntax.verifier import verify

__all__ = ["error_at", "fold_splats", "operation", "parse", "remark_at", "show", "verify"]


def parse(text: str, name: str = "<text>", allow_unregistered: bool = False) -> ModuleOp:
    """The verified module. `name` is the file's, for messages."""
    module = read_module(text, name, allow_unregistered)
    verify(module)
    return module
