"""Times Sparsum beside SciPy, MKL, GraphBLAS and torch. See `python -m benchmarks --help`."""
