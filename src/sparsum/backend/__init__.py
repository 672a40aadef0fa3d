"""Emitters: the loop IR as LLVM IR, and LLVM IR as machine code."""
