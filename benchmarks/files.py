"""Times loading and saving beside SciPy.

Run it as `python -m benchmarks.files [FOLDER]`, where the folder has `.mtx.gz` files to add to the
generated ones. `ss.load` also sorts the entries into CSR, which `mmread` does not.
"""

import argparse
import gzip
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import scipy.io
import scipy.sparse

import sparsum as ss
from benchmarks.inputs import stencil, uniform
from benchmarks.timing import time_call

Call = Callable[[], object]


def texts(folder: Path | None, scratch: Path) -> Iterator[tuple[str, bytes]]:
    for name, matrix in ("stencil", stencil(30)), ("uniform", uniform((10**5, 10**5), 10**6)):
        scipy.io.mmwrite(scratch / "made.mtx", matrix)
        yield name, (scratch / "made.mtx").read_bytes()
    for path in sorted(folder.glob("*.mtx.gz")) if folder else ():
        yield path.name.removesuffix(".mtx.gz"), gzip.decompress(path.read_bytes())


def jobs(text: bytes, scratch: Path) -> dict[str, tuple[Call, Call]]:
    """Each job as Sparsum's call and SciPy's."""
    plain, packed, archive = (scratch / name for name in ("a.mtx", "a.mtx.gz", "a.npz"))
    plain.write_bytes(text)
    packed.write_bytes(gzip.compress(text, 6))
    tensor, matrix = ss.load(plain), scipy.sparse.csr_array(scipy.io.mmread(plain))
    assert (tensor.to_scipy() != matrix).nnz == 0
    scipy.sparse.save_npz(archive, matrix, compressed=False)
    out = scratch / "b.mtx"
    return {
        "load .mtx": (partial(ss.load, plain), partial(scipy.io.mmread, plain)),
        "load .mtx.gz": (partial(ss.load, packed), partial(scipy.io.mmread, packed)),
        "load .npz": (partial(ss.load, archive), partial(scipy.sparse.load_npz, archive)),
        "save .mtx": (partial(ss.save, out, tensor), partial(scipy.io.mmwrite, out, matrix)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each timing")
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print(f"{'':30}{'Sparsum':>10}{'SciPy':>10}  (ms)")
    with TemporaryDirectory() as scratch:
        for name, text in texts(arguments.folder, Path(scratch)):
            for job, calls in jobs(text, Path(scratch)).items():
                ours, theirs = (1e3 * time_call(call, arguments.budget).seconds for call in calls)
                ratios.setdefault(job, []).append(ours / theirs)
                print(
                    f"{name:16}{job:14}{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}", flush=True
                )
    for job, each in ratios.items():
        print(f"{job}: {geometric_mean(each):.2f} of SciPy's time, and {max(each):.2f} at worst")


if __name__ == "__main__":
    main()
