"""Resolves NumPy's einsum subscripts and broadcasting into named indices with extents."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sparsum.errors import ArgumentError, ShapeError
from sparsum.graph.nodes import PINNED, Index

Shape = tuple[int, ...]
Indices = tuple[Index, ...]

_MOST_OPERANDS = 64
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class Labels(NamedTuple):
    """The index of each dimension. One that is broadcast is `PINNED`."""

    operands: list[Indices]
    result: Indices
    extents: dict[Index, int]


def names(count: int, first: int = 0) -> Indices:
    """Indices for dimensions that nobody has named."""
    return tuple("ijklmn"[n] if n < 6 else f"i{n}" for n in range(first, first + count))


def parse(subscripts: str, shapes: Sequence[Shape]) -> Labels:
    if len(shapes) > _MOST_OPERANDS:
        raise ArgumentError(f"{subscripts!r} is given more than {_MOST_OPERANDS} operands")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [_term(text, subscripts) for text in inputs.split(",")]
    if len(terms) != len(shapes):
        raise ArgumentError(
            f"{subscripts!r} has {len(terms)} operands, but {len(shapes)} were given"
        )

    spare = [
        len(shape) - len(before + after)
        for (before, _, after), shape in zip(terms, shapes, strict=True)
    ]
    dots = tuple(f"e{n}" for n in range(max(spare)))
    operands = []
    for number, ((before, has_dots, after), count) in enumerate(zip(terms, spare, strict=True)):
        if count < 0 or (count and not has_dots):
            raise ShapeError(
                f"operand {number} of {subscripts!r} has shape {shapes[number]}, "
                f"but {len(before + after)} subscripts"
            )
        operands.append((*before, *dots[len(dots) - count :], *after))

    uses = Counter(index for indices in operands for index in indices)
    if not arrow:
        once = sorted(index for index, count in uses.items() if count == 1 and index not in dots)
        return resolve(operands, (*dots, *once), shapes)
    before, has_dots, after = _term(output, subscripts)
    if dots and not has_dots:
        raise ArgumentError(f"the output of {subscripts!r} needs '...' for the unnamed dimensions")
    for index, count in Counter(before + after).items():
        if count > 1 or index not in uses:
            problem = "appears twice" if count > 1 else "is in no operand"
            raise ArgumentError(f"the output subscript {index!r} of {subscripts!r} {problem}")
    return resolve(operands, (*before, *dots, *after), shapes)


def _term(text: str, subscripts: str) -> tuple[str, bool, str]:
    if not (match := _TERM.fullmatch(text)):
        raise ArgumentError(f"{text!r} in {subscripts!r} must be letters, with at most one '...'")
    return match[1], bool(match[2]), match[3]


def broadcast(shapes: Sequence[Shape]) -> Labels:
    """The labels of an elementwise operation."""
    result = names(max(map(len, shapes)))
    return resolve([result[len(result) - len(shape) :] for shape in shapes], result, shapes)


def matmul(shapes: Sequence[Shape]) -> Labels:
    left, right = shapes
    if not left or not right:
        raise ShapeError("a matrix product needs operands with at least one dimension")
    if left[-1] != (inner := right[-2:][0]):
        raise ShapeError(
            f"shapes {left} and {right} cannot be multiplied: {left[-1]} is not {inner}"
        )
    batch = names(max(len(left), len(right), 2) - 2, first=3)
    rows, columns = ("i",) * (len(left) > 1), ("k",) * (len(right) > 1)
    indices = [(*batch, *rows, "j")[-len(left) :], (*batch, "j", *columns)[-len(right) :]]
    return resolve(indices, (*batch, *rows, *columns), shapes)


def resolve(operands: Sequence[Indices], result: Indices, shapes: Sequence[Shape]) -> Labels:
    """Finds each index's extent. As in NumPy, an extent of one stretches, but not on a diagonal."""
    extents: dict[Index, int] = {}
    for indices, shape in zip(operands, shapes, strict=True):
        own = dict(zip(indices, shape, strict=True))
        if tuple(own[index] for index in indices) != shape:
            raise ShapeError(
                f"a repeated subscript needs equal dimensions, but the shape is {shape}"
            )
        for index, size in own.items():
            if extents.get(index, 1) == 1:
                extents[index] = size
            elif size not in (1, extents[index]):
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"shapes {listed} do not match: {extents[index]} is not {size}")
    pinned = [
        tuple(
            index if size == extents[index] else PINNED
            for index, size in zip(indices, shape, strict=True)
        )
        for indices, shape in zip(operands, shapes, strict=True)
    ]
    return Labels(pinned, result, extents)
