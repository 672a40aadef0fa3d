"""Reads index notation, such as `A(i,j) = B(i,k) * C(k,j)`.

The notation is nearly Python, so Python's parser reads it. Nothing is ever evaluated.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from sparsum.errors import NotationError

_LONGEST, _DEEPEST, _MOST_INDICES = 20_000, 128, 64
_TOO_DEEP = f"operations nest at most {_DEEPEST} deep"
_NOT_A_SUBSCRIPT = "a subscript is an index, or like 2*i + j + 1"
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
}


class Subscript(NamedTuple):
    """`step * name + window + offset`."""

    name: str
    step: int = 1
    window: str | None = None
    offset: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,) if self.window is None else (self.name, self.window)

    @property
    def is_plain(self) -> bool:
        return self == Subscript(self.name)


@dataclass(frozen=True)
class Element:
    name: str
    subscripts: tuple[Subscript, ...]


@dataclass(frozen=True)
class Operation:
    ufunc: np.ufunc
    args: tuple[Term, ...]


Term: TypeAlias = Element | Operation | int | float


class Statement(NamedTuple):
    name: str
    indices: tuple[str, ...]
    value: Term


def terms(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Operation):
        for arg in term.args:
            yield from terms(arg)


def grouped(term: Term, part: Term) -> Term:
    """`term` with the factors of `part`, where one product has them all, taken together."""
    if not isinstance(term, Operation):
        return term
    have, wanted = _factors(term), _factors(part)
    if len(wanted) > 1 and Counter(wanted) <= Counter(have):
        rest = (Counter(have) - Counter(wanted)).elements()
        return reduce(lambda a, b: Operation(np.multiply, (a, b)), rest, part)
    return Operation(term.ufunc, tuple(grouped(arg, part) for arg in term.args))


def _factors(term: Term) -> list[Term]:
    if isinstance(term, Operation) and term.ufunc is np.multiply:
        return [factor for arg in term.args for factor in _factors(arg)]
    return [term]


def elements(term: Term) -> list[Element]:
    return [inner for inner in terms(term) if isinstance(inner, Element)]


def indices_of(term: Term) -> list[str]:
    """In order of first appearance."""
    names = (name for e in elements(term) for subscript in e.subscripts for name in subscript.names)
    return list(dict.fromkeys(names))


def statement(text: str) -> Statement:
    left, equals, right = text.partition("=")
    if not equals:
        raise NotationError(f"{text!r} needs the form A(i,j) = ...")
    if left.strip().endswith("+"):
        raise NotationError("write = in place of +=: an index that is not on the left is summed")
    target, value = expression(left), expression(right)
    if not isinstance(target, Element) or not all(s.is_plain for s in target.subscripts):
        raise NotationError(f"the left side of {text!r} must be a tensor with plain indices")
    indices = tuple(subscript.name for subscript in target.subscripts)
    if len({*indices}) < len(indices):
        raise NotationError(f"an index appears twice on the left side of {text!r}")
    if target.name in {element.name for element in elements(value)}:
        raise NotationError(f"{target.name} is the result of {text!r}, so it cannot be an operand")
    if len({*indices, *indices_of(value)}) > _MOST_INDICES:
        raise NotationError(f"{text!r} has more than {_MOST_INDICES} indices")
    return Statement(target.name, indices, value)


def expression(text: str) -> Term:
    text = " ".join(text.split())
    if len(text) > _LONGEST:
        _refuse(text, _LONGEST, f"index notation has at most {_LONGEST} characters")
    if odd := re.search(r"[^ -~]|#", text):
        _refuse(text, odd.start(), f"{odd[0]!r} is not index notation")
    # A tensor may be called `in`. Changing one letter hides that from Python.
    hidden = re.sub(r"\w+", lambda m: m[0][:-1] + "_" if keyword.iskeyword(m[0]) else m[0], text)
    try:
        tree = ast.parse(hidden, mode="eval").body
    except SyntaxError as error:
        _refuse(text, (error.offset or len(text) + 1) - 1, "this is not index notation")
    except (RecursionError, MemoryError):
        _refuse(text, 0, _TOO_DEEP)
    _check_sizes(text, tree)
    return _Reader(text).term(tree)


def _check_sizes(text: str, node: ast.expr, depth: int = 0) -> None:
    if depth > _DEEPEST:
        _refuse(text, node.col_offset, _TOO_DEEP)
    if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value >= 2**63:
        _refuse(text, node.col_offset, "a whole number must be below 2^63")
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            _check_sizes(text, child, depth + 1)


def _refuse(text: str, column: int, problem: str) -> NoReturn:
    raise NotationError(f"column {column + 1}: {problem}\n  {text}\n  {' ' * column}^") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text

    def name(self, node: ast.Name) -> str:
        return self.text[node.col_offset : node.end_col_offset]

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name():
                return Element(self.name(node), ())
            case ast.Call(ast.Name() as name, args, []):
                return Element(self.name(name), tuple(map(self.subscript, args)))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return Operation(_OPERATORS[type(op)], (self.term(left), self.term(right)))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return Operation(_OPERATORS[type(op)], (self.term(operand),))
        _refuse(self.text, node.col_offset, "expected tensors and numbers, joined by + - * /")

    def subscript(self, node: ast.expr) -> Subscript:
        parts = list(self.addends(node))
        offset = sum(number for number, name in parts if not name)
        match [(step, name) for step, name in parts if name]:
            case [(step, name)] if step > 0:
                return Subscript(name, step, None, offset)
            case [(step, name), (1, window)] | [(1, window), (step, name)] if (
                step > 0 and name != window
            ):
                return Subscript(name, step, window, offset)
        _refuse(self.text, node.col_offset, _NOT_A_SUBSCRIPT)

    def addends(self, node: ast.expr) -> Iterator[tuple[int, str]]:
        match node:
            case ast.BinOp(left, ast.Add(), right):
                yield from (*self.addends(left), *self.addends(right))
            case ast.Name():
                yield 1, self.name(node)
            case ast.Constant(int(offset)):
                yield offset, ""
            case ast.BinOp(ast.Constant(int(step)), ast.Mult(), ast.Name() as name) | ast.BinOp(
                ast.Name() as name, ast.Mult(), ast.Constant(int(step))
            ):
                yield step, self.name(name)
            case _:
                _refuse(self.text, node.col_offset, _NOT_A_SUBSCRIPT)
