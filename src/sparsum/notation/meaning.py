"""Turns a statement and its operands into an array expression."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from sparsum.errors import ShapeError
from sparsum.lazy import elementwise, reductions, structure
from sparsum.lazy.base import Constant, Lazy, view
from sparsum.notation.syntax import Element, Operation, Statement, Term, elements, indices_of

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
    free: dict[str, int] = {}
    for _, (index, step, window, offset), size in affine:
        if index not in extents and (window is None or window in extents):
            reach = max((size - offset - extents.get(window or "", 1)) // step + 1, 0)
            free[index] = min(reach, free.get(index, reach))
        elif index in extents and window is not None and window not in extents:
            reach = max(size - offset - step * (extents[index] - 1), 0)
            free[window] = min(reach, free.get(window, reach))
    extents |= free
    for index in (*statement.indices, *indices_of(statement.value)):
        if index not in extents:
            raise ShapeError(f"nothing says how far {index} goes")
    for name, (index, step, window, offset), size in affine:
        if (
            extents[index]
            and step * (extents[index] - 1) + extents.get(window or "", 1) + offset > size
        ):
            raise ShapeError(f"a subscript with {index} runs past the end of {name}")
    return extents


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
            others = [
                [i for other in term.args[:n] + term.args[n + 1 :] for i in indices_of(other)]
                for n in range(len(term.args))
            ]
            args = [
                visit(arg, outside.union(used)) for arg, used in zip(term.args, others, strict=True)
            ]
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
        return _Labelled(precomputed[term](value) if term in precomputed else value, kept)

    return aligned(
        visit(statement.value, frozenset(statement.indices)), statement.indices, whole=True
    )


def _subscripted(element: Element, value: Lazy, extents: Extents) -> _Labelled:
    windows = []
    for axis, subscript in enumerate(element.subscripts):
        if not subscript.is_plain:
            index, step, window, offset = subscript
            value = structure.strided(
                value,
                axis,
                offset,
                step,
                extents[index],
                None if window is None else extents[window],
            )
            windows += [window] if window else []
    return _Labelled(value, (*(subscript.name for subscript in element.subscripts), *windows))
