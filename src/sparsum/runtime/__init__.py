"""What runs a compiled kernel: buffers, threads, the call from Python, and the cache."""
