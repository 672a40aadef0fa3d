"""Emitters: the loop IR as LLVM text, PTX, C or MLIR, and LLVM text as machine code."""
