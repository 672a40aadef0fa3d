"""Random tensors, and a reading of storage that shares no code with the compiler."""

from contextlib import contextmanager

import numpy as np

import sparsum as ss
from sparsum.runtime import threads

DTYPES = [np.dtype(code) for code in "?bhilBHILfdFD"]


@contextmanager
def forced_threads(count):
    """Splits even the smallest input among `count` threads."""
    before = ss.get_num_threads()
    ss.set_num_threads(count)
    threads.set_grain(1)
    try:
        yield
    finally:
        ss.set_num_threads(before)
        threads.set_grain(threads.GRAIN)


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_format(rng, rank):
    """Any mix of levels that can hold any pattern, in any order."""
    levels = []
    while len(levels) < rank:
        kind = pick(rng, ["dense", "compressed", "compressed", "compressed(nonunique)"])
        levels.append(kind)
        if kind == "compressed(nonunique)" and (count := rng.integers(rank - len(levels) + 1)):
            levels += ["singleton(nonunique)"] * (count - 1)
            levels.append(pick(rng, ["singleton", "singleton", "singleton(nonunique)"]))
    widths = [None] * 6 + [32, 64]
    return ss.Format(
        levels,
        order=rng.permutation(rank).tolist(),
        pos_width=pick(rng, widths),
        crd_width=pick(rng, [*widths, 8, 16]),
    )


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


def read_storage(tensor):
    """Checks that the buffers are valid and canonical. Gives the dense form and the pattern."""
    format, buffers = tensor.format, tensor.buffers
    assert not any(buffer.flags.writeable for buffer in buffers.values())
    paths = np.zeros((1, 0), np.int64)  # The coordinates that lead to each position of a level.
    for number, (level, dimension) in enumerate(zip(format.levels, format.order)):
        size, kind = tensor.shape[dimension], repr(level)
        if kind == "dense":
            children, coordinates = size, np.tile(np.arange(size), len(paths))
        else:
            children, coordinates = 1, buffers[f"coordinates{number}"]
            assert format.crd_width is None or coordinates.dtype == f"uint{format.crd_width}"
        if kind.startswith("compressed"):
            positions = buffers[f"positions{number}"]
            assert format.pos_width is None or positions.dtype == f"uint{format.pos_width}"
            assert len(positions) == len(paths) + 1 and positions[0] == 0
            children = np.diff(positions.astype(np.int64))
        assert ((coordinates >= 0) & (coordinates < size)).all()
        paths = np.column_stack([np.repeat(paths, children, axis=0), coordinates.astype(np.int64)])
        if any(number == group[-1] for group in format.groups):
            listed = list(map(tuple, paths))
            assert listed == sorted(set(listed))

    assert len(buffers["values"]) == len(paths) == tensor.nnz
    dense, pattern = np.zeros(tensor.shape, tensor.dtype), np.zeros(tensor.shape, bool)
    where = tuple(paths[:, format.order.index(d)] for d in range(tensor.ndim))
    dense[where], pattern[where] = buffers["values"] if where else buffers["values"][0], True
    return dense, pattern


def dense_form(result):
    return read_storage(result)[0] if isinstance(result, ss.Tensor) else np.asarray(result)


def assert_same(result, expected):
    np.testing.assert_array_equal(dense_form(result), expected, strict=True)
