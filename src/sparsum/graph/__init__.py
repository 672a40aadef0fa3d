"""The tensor graph: what to compute, with nothing said of how."""
