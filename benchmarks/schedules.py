"""Times the planner's plan beside schedules written by hand.

Run it as `python -m benchmarks.schedules`. A ratio is the best schedule's time over the plan's.
"""

from functools import partial

import numpy as np

import sparsum as ss
from benchmarks.formats import banded, race, scattered

_BY_ENTRIES = "fuse(i,j,f),pos(f,p,A),split(p,p0,p1,16384),parallelize(p0,CPUThread,Temporary)"
_ROWS = ["reorder(i,j)", "split(i,i0,i1,64),parallelize(i0,CPUThread,Temporary)", _BY_ENTRIES]
_SUMS = [*_ROWS, "reorder(i,j),vectorize(j)", "reorder(i,j),unroll(j,4)"]
_EXACT = "bound(k,kb,32,MaxExact)"

SCHEDULES = {
    "y(i) = A(i,j) * x(j)": _SUMS,
    "y(j) = A(i,j) * x(i)": ["reorder(i,j)", "reorder(i,j),unroll(j,4)", "reorder(j,i)"],
    "Y(i,k) = A(i,j) * U(j,k)": ["reorder(i,j,k)", "reorder(i,k,j)", f"{_EXACT},reorder(i,kb,j)"],
    "S(i,j) = A(i,j) * U(i,k) * V(j,k)": [*_ROWS, _EXACT, f"{_EXACT},unroll(j,2)"],
    "S(i,k) = A(i,j) * B(j,k)": ["reorder(i,j,k)", "reorder(i,j,k),unroll(k,2)"],
    "s = A(i,j) * B(j,k) * C(i,k)": ["reorder(i,j,k)", "reorder(i,k,j)", "reorder(j,i,k)"],
    "S(i,j) = A(i,j) + B(i,j) + C(i,j)": _ROWS,
    "S(i,j) = A(i,j) * B(i,j)": _ROWS,
    "y(i) = A(i,j)": _SUMS,
    "y(j) = A(i,j)": ["reorder(i,j)", "reorder(i,j),unroll(j,4)"],
    "Y(i,k) = T(i,j,l) * U(j,k) * V(l,k)": [
        "reorder(i,j,l,k)",
        "reorder(i,k,j,l)",
        f"{_EXACT},reorder(i,kb,j,l)",
    ],
}


def main() -> None:
    rng = np.random.default_rng(0)
    for name, matrix in (("banded", banded(40)), ("scattered", scattered(50_000))):
        n = matrix.shape[0]
        operands = {letter: ss.asarray(matrix) for letter in "ABC"} | {"x": rng.random(n)}
        operands |= {letter: rng.random((n, 32), np.float32) for letter in "UV"}
        operands["T"] = ss.from_coords(
            rng.integers(n, size=(3, 4 * n)), rng.random(4 * n), (n,) * 3
        )
        for expression, schedules in SCHEDULES.items():
            kernels = [ss.kernel(expression, schedule=schedule) for schedule in ("", *schedules)]
            jobs = [partial(k, **{n: operands[n] for n in k.names}) for k in kernels]
            for job in jobs:
                job()
            planned, *by_hand = race(*jobs)
            best = schedules[int(np.argmin(by_hand))]
            print(f"{expression:38}{name:11}{min(by_hand) / planned:5.2f}  {best}", flush=True)


if __name__ == "__main__":
    main()
