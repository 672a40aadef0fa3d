"""Times Sparsum beside SciPy, MKL, GraphBLAS, torch and MLIR. See `python -m benchmarks --help`."""
