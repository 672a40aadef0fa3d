"""Random tensors, and comparisons that also check a result's storage."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from storage import read_storage

import sparsum as ss
from sparsum.runtime import threads

DTYPES = [np.dtype(code) for code in "?bhilBHILfdFD"]


forced_threads = threads.forced


def placed(operands, device):
    return [o if device == "cpu" else ss.asarray(o).to_device(device) for o in operands]


def pick(rng, options):
    return options[rng.integers(len(options))]


LISTED = ["compressed", "compressed", "compressed(nonunique)"]
UNUSUAL = [
    "hashed",
    "bitmap",
    "delta",
    "delta[8]",
    "loose_compressed",
    "compressed(nonordered)",
    "padded",
    "sliced[4]",
    "sorted[8]",
]


def random_levels(rng, count, unusual):
    levels = ["batch"] * (unusual and count > 1 and rng.random() < 0.1)
    while len(levels) < count:
        kind = pick(rng, UNUSUAL if unusual and rng.random() < 0.5 else ["dense", *LISTED])
        if kind == "sorted[8]":
            levels += [kind, "sliced[4]"] if len(levels) + 2 <= count else []
            continue
        levels.append(kind)
        if kind == "compressed(nonunique)" and (tail := rng.integers(count - len(levels) + 1)):
            storage = pick(rng, ["soa", "aos"]) if unusual else "soa"
            levels += [f"singleton(nonunique, {storage})"] * (tail - 1)
            levels.append(f"singleton({pick(rng, ['', '', 'nonunique, '])}{storage})")
    return levels


def random_map(rng, rank):
    """Blocks of any dimensions, or a diagonal, in any order."""
    parts = [f"d{dimension}" for dimension in range(rank)]
    if rank > 1 and rng.random() < 0.3:
        plus, minus = rng.permutation(parts)[:2]
        parts[parts.index(pick(rng, [plus, minus]))] = f"{plus} - {minus}"
    else:
        for name in rng.permutation(parts)[: pick(rng, [1, 1, 2])]:
            size = pick(rng, [1, 2, 2, 3, 4])
            digits = [f"{name} floordiv {size}", f"{name} mod {size}"]
            if size == 4 and rng.random() < 0.3:
                digits[1:] = [f"({name} mod 4) floordiv 2", f"{name} mod 2"]
            parts.remove(name)
            parts += digits
    return rng.permutation(parts).tolist()


def random_format(rng, rank):
    """Any mix of levels that can hold any pattern, under any map."""
    widths = [None] * 6 + [32, 64]
    widths = {"pos_width": pick(rng, widths), "crd_width": pick(rng, [*widths, 8, 16])}
    order, kind = rng.permutation(rank).tolist(), rng.random()
    if rank == 2 and kind < 0.2:
        names = ["bsr(2,2)", "bsr(3,1)", "dia", "ell", "sell", "sell(4,8)", "4:4"]
        return ss.Format(pick(rng, names), order=order, **widths)
    if not rank or kind < 0.8:
        return ss.Format(random_levels(rng, rank, unusual=kind < 0.5), order=order, **widths)
    parts = random_map(rng, rank)
    levels = random_levels(rng, len(parts), unusual=kind < 0.87)
    names = ", ".join(f"d{dimension}" for dimension in range(rank))
    stored = ", ".join(f"{part} : {level}" for part, level in zip(parts, levels))
    return ss.Format(f"({names}) -> ({stored})", **widths)


def random_array(rng, shape, dtype, density):
    """Small whole numbers, so that results are exact in any order of summation."""
    values = rng.integers(-3, 4, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-2, 3, shape)
    return np.asarray(values * (rng.random(shape) < density)).astype(dtype)


def random_strides(rng, array):
    """An equal array with its axes stored in another order, with gaps, or backwards."""
    if rng.random() < 0.5 or not array.ndim:
        return array
    order = rng.permutation(array.ndim)
    steps = [pick(rng, [1, 1, 1, 2, -1]) for _ in order]
    room = np.ones([array.shape[a] * abs(s) for a, s in zip(order, steps)], array.dtype)
    view = room[tuple(slice(None, None, s) for s in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


class Listing(ss.Level):
    """`compressed`, as a user would write it."""

    positions = ss.IndexArray("positions")
    coordinates = ss.IndexArray("coordinates")

    def count(self, parents):
        return self.positions[parents]

    def slots(self, parent):
        return self.positions[parent], self.positions[parent + 1]

    def entry(self, parent, slot, previous):
        return ss.Entry(self.coordinates[slot], slot)

    def layout(self, tally):
        coordinates = tally.allocate("coordinates", tally.total)
        return {"positions": tally.offsets(), "coordinates": coordinates}

    def place(self, parent, item):
        self.coordinates[item.number] = item.coordinate
        return item.number


def broken(**methods):
    return type("Broken", (Listing,), methods)()


def dense_form(result):
    return read_storage(result)[0] if isinstance(result, ss.Tensor) else np.asarray(result)


def assert_same(result, expected):
    actual, expected = dense_form(result), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    exact = actual.dtype if actual.dtype in DTYPES else float  # NumPy's tests miss others' NaNs.
    np.testing.assert_array_equal(actual.astype(exact), expected.astype(exact))


def python(code, **environment):
    """The words that a new interpreter prints."""
    script = f"import numpy as np, sparsum as ss\n{code}"
    command, environment = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@contextmanager
def full_disk(room):
    """No file can grow past `room` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
