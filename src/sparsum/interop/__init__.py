"""Tensors in files, and among other libraries."""
