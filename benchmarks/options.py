"""The command line."""

import argparse
import os
from pathlib import Path

from benchmarks.inputs import GENERATED, in_folder
from benchmarks.kernels import KERNELS
from benchmarks.libraries import LIBRARIES

DESCRIPTION = """\
Time Sparsum beside its peers. Each library runs in its own process, and each
result is checked against SciPy's before it is timed. A ratio is a peer's time
over ours. The exit status is 1 if Sparsum fails or is wrong in any cell."""

BUDGET = 0.06
QUICK_BUDGET = 0.015


def parse() -> argparse.Namespace:
    """The options, with `kernels` and `inputs` resolved from names to objects."""
    parser = make_parser()
    options = parser.parse_args()
    if options.matrices and not options.matrices.is_dir():
        parser.error(f"{options.matrices} is not a folder")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")
    if options.budget is None:
        options.budget = QUICK_BUDGET if options.quick else BUDGET
    if options.threads <= 0 or options.budget <= 0:
        parser.error("--threads and --budget must be positive")
    inputs = GENERATED + (in_folder(options.matrices) if options.matrices else [])
    options.inputs = select(parser, "input", inputs, options.inputs)
    options.kernels = select(parser, "kernel", KERNELS, options.kernels)
    return options


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=DESCRIPTION,
        epilog="kernels:\n" + "\n".join(f"  {k.name:<14}{k.formula}" for k in KERNELS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--matrices", type=Path, metavar="DIR", help="more inputs: .mtx[.gz] and .tns[.gz] files")
    add("--kernels", nargs="+", metavar="NAME", help="listed below (default: all)")
    add(
        "--inputs",
        nargs="+",
        metavar="NAME",
        help=f"{', '.join(i.name for i in GENERATED)}, or a file's stem (default: all)",
    )
    add(
        "--libraries",
        nargs="+",
        choices=LIBRARIES,
        default=LIBRARIES,
        metavar="NAME",
        help=f"{', '.join(LIBRARIES)} (default: all)",
    )
    add("--threads", type=int, default=usable_cores(), metavar="N", help="default: %(default)s")
    add("--budget", type=float, metavar="SECONDS", help=f"for timing one path (default: {BUDGET})")
    add("--quick", action="store_true", help="small generated inputs and a smaller budget")
    add("--chart", type=Path, metavar="SVG", help="also draw the ratios")
    add("--json", type=Path, metavar="OUT", help="also write the seconds of every library's paths")
    return parser


def select(parser: argparse.ArgumentParser, what: str, items: list, names: list | None) -> list:
    """The items with these names, or all of them."""
    known = [item.name for item in items]
    for name in names or ():
        if name not in known:
            parser.error(f"no {what} is named {name!r}; choose from {', '.join(known)}")
    return [item for item in items if names is None or item.name in names]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
