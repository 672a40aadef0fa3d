"""Runs random programs against NumPy, and says how to repeat each that fails."""

import argparse
import os
import sys
from collections import Counter
from tempfile import TemporaryDirectory

from fuzz.worker import Worker


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--programs", type=int, default=1, help="how many seeds to run")
    parser.add_argument("--sets", type=int, default=8, help="sets of data for each program")
    parser.add_argument("--shrink", action="store_true", help="simplify each failure")
    parser.add_argument("--plain", nargs="*", default=[], help="choices that shrinking removed")
    options, worker, totals = parser.parse_args(), Worker(), Counter()
    for seed in range(options.seed, options.seed + options.programs):
        plain = options.plain
        ends, fault, paths = worker.attempt(seed, plain, options.sets)
        totals += ends + Counter(programs=1, faults=bool(fault))
        if fault:
            if options.shrink:
                plain, fault = worker.shrink(seed, plain, options.sets, fault, paths)
            again = ["--seed", seed, "--sets", options.sets, *["--plain"] * bool(plain), *plain]
            print(f"\n{fault}To repeat:", *again, flush=True)
        if totals["programs"] % 20 == 0 or totals["programs"] == options.programs:
            print("; ".join(f"{name}: {n}" for name, n in sorted(totals.items())), flush=True)
    return bool(totals["faults"])


if __name__ == "__main__":
    # The user's cache would lose its kernels to these, and decide which of them start optimized.
    with TemporaryDirectory() as os.environ["SPARSUM_CACHE_DIR"]:
        sys.exit(main())
