"""Finds the faults in a level that you have written."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sparsum.array.functions import asarray, einsum, from_buffers, from_coords
from sparsum.array.tensor import Tensor, data_of
from sparsum.compiler import executable
from sparsum.errors import FormatError, SparsumError
from sparsum.formats.format import Format
from sparsum.formats.level import Level
from sparsum.formats.storage import Storage
from sparsum.formats.types import DenseType, OperandType, list_type
from sparsum.graph.nodes import PINNED, access
from sparsum.loops.bounds import check_bounds, limit_loops
from sparsum.runtime import calls, threads
from sparsum.runtime.calls import Result
from sparsum.runtime.checks import checking
from sparsum.scalar.dtypes import INT64, Array
from sparsum.schedule.nest import Loop, Nest, Write
from sparsum.schedule.space import space_of


class BrokenLevelError(SparsumError, AssertionError):
    """A level does not keep to the protocol."""


class _Sample(NamedTuple):
    description: str
    matrix: Array


def check_level(level: Level, *, columns: int = 23, seed: int = 0) -> None:
    """Raises an `AssertionError` that says what is wrong with `level`, if anything is.

    Matrices of several kinds are stored with `level` under a dense one, and read back in every
    way that the compiler may read them. All accesses are checked, so a fault cannot crash. A
    matrix that the level refuses with `tally.require` is left out.
    """
    if not isinstance(level, Level):
        raise BrokenLevelError(f"check_level takes an instance of a Level, not {level!r}")
    held = 0
    rng = np.random.default_rng(seed)
    for sample in chain(_samples(columns, rng), _samples(max(columns - 6, 1), rng)):
        checks = _checks(level, sample.matrix)
        doing = "tracing its methods"
        try:
            with checking(check_bounds, limit_loops):
                for doing in checks:  # noqa: B007 (each names the check that runs next)
                    pass
            held += 1
        except Exception as error:
            if isinstance(error, FormatError) and doing == _WRITING and _can_refuse(level):
                continue
            what = error if isinstance(error, SparsumError) else f"{type(error).__name__}: {error}"
            message = f"{level} is broken. While {doing}, for {sample.description}: {what}"
            raise BrokenLevelError(message) from error
    if not held:
        raise BrokenLevelError(f"{level} refused every sample with {columns} columns")


_WRITING = "writing it with layout(), count() and place()"


def _can_refuse(level: Level) -> bool:
    return "require" in Format(("dense", level)).traits[1].asks


def _samples(columns: int, rng: np.random.Generator) -> Iterator[_Sample]:
    def sample(description: str, pattern: Array) -> _Sample:
        return _Sample(
            description, pattern * np.arange(1.0, pattern.size + 1).reshape(pattern.shape)
        )

    one_each = np.eye(columns, dtype=bool)[rng.integers(columns, size=9)]
    yield sample("a matrix with one entry in each row", one_each)
    yield sample("a banded matrix", abs(np.subtract.outer(range(19), range(columns))) <= 1)
    yield sample("a matrix with empty rows", one_each * (np.arange(9) % 3 == 1)[:, None])
    yield sample("a random matrix", rng.random((37, columns)) < rng.random((37, 1)))
    yield sample("a full matrix", np.ones((5, columns), bool))
    yield sample("a matrix with no entries", np.zeros((4, columns), bool))
    yield sample("a matrix with no rows", np.zeros((0, columns), bool))


def _checks(level: Level, matrix: Array) -> Iterator[str]:
    """Yields what each check does, and then runs it."""
    format, coords = Format(("dense", level)), np.nonzero(matrix)
    traits = format.traits[1]
    yield _WRITING
    tensor = from_coords(np.array(coords), matrix[coords], matrix.shape, format=format)

    yield "reading it with count(), slots() and entry()"
    rebuilt = from_buffers(format, matrix.shape, tensor.buffers)
    listed = _in_storage_order(tensor)
    read = np.zeros(matrix.shape)
    np.add.at(read, tuple(listed[:2].astype(int)), listed[2])
    _expect_equal(read, matrix, "entry() does not give back what place() was given")
    _expect_equal(rebuilt.to_numpy(), matrix, "its buffers do not make the same tensor again")
    places = listed[0] * matrix.shape[1] + listed[1]
    _expect(len({*places}) == len(places), "a row lists one coordinate twice")
    rising = bool((np.diff(places) > 0).all())
    _expect(rising or not level.ordered, "coordinates do not rise: set ordered = False")
    _expect(
        level.pads or len(places) == len(coords[0]),
        "it stores more entries than it was given: set pads = True",
    )

    if traits.locates:
        yield "looking up each coordinate with locate()"
        _expect_equal(_located(tensor), matrix, "locate() disagrees with entry()")

    if not level.branches:
        rows = listed[0].tolist()
        _expect(rows == [*range(len(matrix))], "a parent has not one child: set branches = True")

    yield "storing it above another level, where place() sees each item again"
    stack = from_coords(
        [*coords, 0 * coords[0]],
        matrix[coords],
        (*matrix.shape, 1),
        format=("dense", level, "compressed"),
    )
    _expect_equal(stack.to_numpy()[..., 0], matrix, "a second place() must change nothing")

    yield "computing with it, on several threads"
    other, x = np.roll(matrix, 1, axis=1), np.arange(matrix.shape[1]) + 1.0
    with threads.forced(3):
        threaded = from_coords(np.array(coords), matrix[coords], matrix.shape, format=format)
        _expect_equal(threaded.to_numpy(), matrix, "place() touches another parent's storage")
        _expect_equal(einsum("ij,j->i", tensor, x), matrix @ x, "a product with a vector is wrong")
        _expect_equal(
            (tensor + asarray(other, format="csr")).to_numpy(), matrix + other, "a sum is wrong"
        )


def _in_storage_order(tensor: Tensor) -> Array:
    """The row, column and value of each entry, as the level lists them."""
    listed = _copied(tensor, list_type(tensor.dtype, INT64, (0, 1)), locating=False)
    assert isinstance(listed, Storage)
    return np.array([*listed.arrays[1:], listed.values], float)


def _located(tensor: Tensor) -> Array:
    return np.asarray(_copied(tensor, DenseType(tensor.dtype, 2, 1), locating=True))


def _copied(tensor: Tensor, result: OperandType, locating: bool) -> Result:
    """A copy by a nest of our own, since the planner might avoid the method under test."""
    source, value = data_of(tensor), access(0, "ij", tensor.dtype)
    assert isinstance(source, Storage)
    write = Write.UPDATE if locating else Write.APPEND
    space, lookups = space_of(("i", "j", PINNED)), ((value, 1),) if locating else ()
    nest = Nest(
        (source.type,),
        result,
        ("i", "j"),
        (Loop("i"), Loop("j")),
        value,
        write,
        space,
        lookups=lookups,
    )
    extents = dict(zip("ij", tensor.shape, strict=True))
    return calls.nest(executable(nest), nest, extents, "a check")(source)


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise BrokenLevelError(otherwise)


def _expect_equal(actual: Array, expected: Array, otherwise: str) -> None:
    for at in map(tuple, np.argwhere(actual != expected)[:1].tolist()):
        raise BrokenLevelError(f"{otherwise}: element {at} is {actual[at]:g}, not {expected[at]:g}")
