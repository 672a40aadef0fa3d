"""Turns a statement and its operands into an array expression."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsum.errors import ShapeError
from sparsum.lazy import elementwise, reductions, structure
from sparsum.lazy.base import Constant, Lazy
from sparsum.lazy.views import view
from sparsum.notation.syntax import (
    Element,
    Operation,
    Statement,
    Subscript,
    Term,
    elements,
    indices_of,
)

Extents = Mapping[str, int]


class _Labelled(NamedTuple):
    value: Lazy
    indices: tuple[str, ...]


def extents_of(
    statement: Statement, shapes: Mapping[str, tuple[int, ...]], given: Extents
) -> dict[str, int]:
    """An index that appears only in subscripts such as `i + j` goes as far as they allow."""
    extents, affine = dict(given), []
    for element in elements(statement.value):
        if len(shape := shapes[element.name]) != len(element.subscripts):
            raise ShapeError(
                f"{element.name} has shape {shape}, but {len(element.subscripts)} subscripts"
            )
        for subscript, size in zip(element.subscripts, shape, strict=True):
            if not subscript.is_plain:
                affine.append((element.name, subscript, size))
            elif extents.setdefault(subscript.name, size) != size:
                raise ShapeError(
                    f"{subscript.name} goes to {size} in {element.name}, "
                    f"but to {extents[subscript.name]} elsewhere"
                )
    extents |= _reaches([(subscript, size) for _, subscript, size in affine], extents)
    for index in (*statement.indices, *indices_of(statement.value)):
        if index not in extents:
            raise ShapeError(f"nothing says how far {index} goes")
    for name, (index, step, window, offset), size in affine:
        width = 1 if window is None else extents[window]
        if extents[index] and step * (extents[index] - 1) + width + offset > size:
            raise ShapeError(f"a subscript with {index} runs past the end of {name}")
    return extents


def _reaches(affine: Sequence[tuple[Subscript, int]], known: Extents) -> dict[str, int]:
    """How far each index can go that is the one unknown in a subscript, of a given size."""
    reaches: dict[str, int] = {}
    for (index, step, window, offset), size in affine:
        width = 1 if window is None else known.get(window)
        if index not in known and width is not None:
            unknown, reach = index, (size - offset - width) // step + 1
        elif index in known and window is not None and width is None:
            unknown, reach = window, size - offset - step * (known[index] - 1)
        else:
            continue
        reaches[unknown] = max(min(reach, reaches.get(unknown, reach)), 0)
    return reaches


def build(
    statement: Statement,
    operands: Mapping[str, Lazy],
    extents: Extents,
    precomputed: Mapping[Term, Callable[[Lazy], Lazy]],
) -> Lazy:
    """Each sum covers the smallest subexpression that holds its index."""

    def aligned(part: _Labelled, indices: tuple[str, ...], whole: bool = False) -> Lazy:
        if isinstance(part.value, Constant) and not part.indices and not whole:
            return part.value  # A Python number stays weakly typed.
        shape = tuple(extents[i] if whole or i in part.indices else 1 for i in indices)
        return view(part.value, shape, [indices.index(index) for index in part.indices])

    def visit(term: Term, outside: frozenset[str]) -> _Labelled:
        if isinstance(term, Element):
            part = _subscripted(term, operands[term.name], extents)
        elif isinstance(term, Operation):
            args = []
            for n, arg in enumerate(term.args):
                others = term.args[:n] + term.args[n + 1 :]
                args.append(visit(arg, outside.union(*map(indices_of, others))))
            indices = tuple(dict.fromkeys(index for arg in args for index in arg.indices))
            value = elementwise.apply(term.ufunc, *(aligned(arg, indices) for arg in args))
            if isinstance(value, Constant) and not any(elements(term)):
                return visit(value.value.item(), outside)  # As in Python, -1.5 is only a number.
            part = _Labelled(value, indices)
        else:
            return _Labelled(Constant(np.asarray(term)[()], weak=type(term)), ())
        distinct = tuple(dict.fromkeys(part.indices))
        kept = tuple(index for index in distinct if index in outside)
        summed = [index for index in distinct if index not in outside]
        value = aligned(part, (*kept, *summed))
        if summed:
            value = reductions.reduce(np.add, value, range(len(kept), len(distinct)), summed)
        value.labels = kept
        if term in precomputed:
            whole, value = value, precomputed[term](value)
            # Whether a later sum is sparse follows from the operands, not from a temporary.
            value.spread, value.has_vector = whole.spread, whole.has_vector
        return _Labelled(value, kept)

    result = visit(statement.value, frozenset(statement.indices))
    return aligned(result, statement.indices, whole=True)


def _subscripted(element: Element, value: Lazy, extents: Extents) -> _Labelled:
    windows: list[str] = []
    for axis, subscript in enumerate(element.subscripts):
        if not subscript.is_plain:
            index, step, window, offset = subscript
            width = None if window is None else extents[window]
            value = structure.strided(value, axis, offset, step, extents[index], width)
            windows += subscript.names[1:]
    return _Labelled(value, (*(subscript.name for subscript in element.subscripts), *windows))
