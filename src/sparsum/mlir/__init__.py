"""MLIR text: `compile` makes a module's functions callable from Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparsum.mlir.run.module import Module

__all__ = ["compile"]


def compile(text: str, name: str = "<text>") -> Module:
    """Parses and verifies a module, whose functions are its attributes. Messages call it `name`.

    Kernels are planned and compiled when they are first reached, for the operands that they get.
    """
    # Parsing alone, as in `sparsum opt`, should not have to import all that runs a program.
    from sparsum.mlir.run.module import Module

    return Module(text, name)
