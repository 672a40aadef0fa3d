"""Reads `dense<...>` and `sparse<...>`."""

import json
import re
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ComplexType, TensorType, i1, i64
from xdsl.dialects.complex import ComplexNumberAttr
from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.elements import (
    DenseElements,
    Shaped,
    SparseElements,
    UserType,
    literal_type,
)
from sparsum.mlir.syntax.packing import Bits, pack, size_of, unpack, width_of

# Lists of decimal numbers, which are nearly always JSON too.
_PLAIN = re.compile(r"\[[-+\d.eE,\s\[\]]*", re.ASCII)


class Literal(NamedTuple):
    """Nested lists, flattened. A lone number has no shape."""

    shape: tuple[int, ...]
    items: list[Any]


def read_dense(parser: AttrParser, type: Attribute | None = None) -> DenseElements:
    """What follows the word `dense`. `type` is given where the syntax leaves it out."""
    parser.parse_punctuation("<")
    if not parser._current_token.text.startswith("(") and (own := parser.parse_optional_type()):
        return _read_type_first(parser, _static(own))
    is_empty = parser._current_token.text == ">"
    content = b"" if is_empty else _read_content(parser)
    parser.parse_punctuation(">")
    return _elements(_read_type(parser) if type is None else _static(type), content)


def read_sparse(parser: AttrParser) -> SparseElements:
    indices = Literal((0,), [])
    content: Literal | bytes = b""
    parser.parse_punctuation("<")
    if not parser.parse_optional_punctuation(">"):
        indices = _read_literal(parser)
        parser.parse_punctuation(",")
        content = _read_content(parser)
        parser.parse_punctuation(">")
    type = _read_type(parser)
    shape, count = type.get_shape(), indices.shape[0] if indices.shape else 1
    is_flat = len(indices.shape) == 1 and (len(shape) == 1 or not count)
    rows = indices.shape if is_flat else (count, len(shape))
    require(indices.shape in ((), rows), f"each index of {type} has {len(shape)} coordinates")
    listed = _elements(TensorType(i64, rows), indices)
    coordinates = np.broadcast_to(np.frombuffer(listed.data.data, np.int64), count * len(shape))
    coordinates = coordinates.reshape(count, len(shape))
    outside = coordinates[((coordinates < 0) | (coordinates >= shape)).any(axis=1)]
    require(not len(outside), f"the index {outside[:1].ravel().tolist()} lies outside {type}")
    return SparseElements(type, listed, _elements(TensorType(type.element_type, [count]), content))


def read_complex(parser: AttrParser) -> ComplexNumberAttr:
    """`<:f32 1.0, 2.0>`, whose type need not be repeated after it."""
    with parser.in_angle_brackets():
        parser.parse_punctuation(":")
        part = parser.parse_type()
        require(isinstance(part, builtin.AnyFloat), f"expected a float type, not {part}")
        numbers = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, lambda: unpack(part, pack(part, [_read_number(parser)]))
        )
    require(len(numbers) == 2, "a complex number has two parts")
    type: Any = ComplexType(part)
    if parser.parse_optional_punctuation(":"):
        require(parser.parse_type() == type, f"the type of this number is {type}")
    return ComplexNumberAttr(numbers[0], numbers[1], type)


def _read_type(parser: AttrParser) -> Shaped:
    parser.parse_punctuation(":", " and the constant's type")
    type = _static(parser.parse_type())
    is_builtin = not isinstance(type.element_type, UserType)
    require(is_builtin, f"a constant of {type.element_type} is written dense<{type} : [...]>")
    return type


def _static(type: Any) -> Shaped:
    require(isinstance(type, builtin.ShapedType), f"a constant's type has a shape, unlike {type}")
    require(min(type.get_shape(), default=0) >= 0, f"a constant's shape is static, unlike {type}")
    return cast(Shaped, type)


def _elements(type: Shaped, content: Literal | bytes) -> DenseElements:
    if isinstance(content, Literal):
        shape = type.get_shape()
        # An empty list hides the sizes below it.
        fits = content.shape in ((), shape[: shape.index(0) + 1] if 0 in shape else shape)
        require(fits, f"a literal of shape {list(content.shape)} is not a {type}")
        return DenseElements.from_numbers(type, content.items)
    element, codes = type.element_type, np.frombuffer(content, np.uint8)
    if element == i1 and content:  # These are bits, and a splat is a byte of them.
        count = 1 if content in (b"\x00", b"\xff") else type.element_count()
        require(len(content) == (count + 7) // 8, f"{len(content)} bytes are not {count} bits")
        content = np.unpackbits(codes, count=count, bitorder="little").tobytes()
    elif size_of(element) == 1:
        content = (codes & ((1 << width_of(element)) - 1)).tobytes()
    return DenseElements.from_bytes(type, content)


def _read_content(parser: AttrParser) -> Literal | bytes:
    at, text = parser.pos, parser._current_token.text
    if not text.startswith('"'):
        return _read_literal(parser)
    parser._consume_token()
    try:
        data = bytes.fromhex(text[3:-1])
    except ValueError:
        data = None
    if data is None or not text.startswith('"0x') or len(text) != 2 * len(data) + 4:
        parser.raise_error("data in a string is '0x' and then pairs of hexadecimal digits", at)
    return data


def _read_literal(parser: AttrParser) -> Literal:
    # The lexer takes microseconds for each number, so plain lists go round it.
    if plain := _PLAIN.match(parser.lexer.input.content, parser.pos):
        try:
            nested, length = json.JSONDecoder().raw_decode(plain[0])
        except ValueError:
            pass
        else:
            parser._resume_from(plain.start() + length)
            return _flatten(nested)
    return _flatten(_read_nested(parser, lambda: _read_element(parser)))


def _read_nested(parser: AttrParser, read_one: Callable[[], Any]) -> Any:
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: _read_nested(parser, read_one)
    )
    return read_one() if items is None else items


def _flatten(nested: Any) -> Literal:
    shape, items = [], [nested]
    while list in (kinds := set(map(type, items))):
        is_even = kinds == {list} and len(set(map(len, items))) == 1
        require(is_even, "the rows of a literal must all have one shape")
        shape.append(len(items[0]))
        items = list(chain.from_iterable(items))
    return Literal(tuple(shape), items)


def _read_element(parser: AttrParser) -> Any:
    if not parser.parse_optional_punctuation("("):
        return _read_number(parser)
    real = _read_number(parser)
    parser.parse_punctuation(",")
    imaginary = _read_number(parser)
    parser.parse_punctuation(")")
    return real, imaginary


def _read_number(parser: AttrParser) -> Any:
    if (truth := parser.parse_optional_boolean()) is not None:
        return truth
    is_hex = parser._current_token.text.startswith("0x")
    number = parser.expect(parser.parse_optional_number, "expected a number or a list")
    return Bits(number) if is_hex else number


def _read_type_first(parser: AttrParser, type: Shaped) -> DenseElements:
    element = type.element_type
    literal = literal_type(element)
    is_known = not isinstance(element, builtin.UnregisteredAttr)
    require(is_known, f"no plugin has registered {element}, so its elements cannot be stored")
    parser.parse_punctuation(":", " and the elements")
    nested = _read_nested(parser, lambda: _read_attribute(parser, literal))
    parser.parse_punctuation(">")
    if isinstance(literal, ComplexType):
        nested = _paired(nested)
    return _elements(type, _flatten(nested))


def _read_attribute(parser: AttrParser, type: Attribute) -> Any:
    at, attr = parser.pos, parser.parse_attribute()
    part = type.element_type if isinstance(type, ComplexType) else type
    if isinstance(attr, ComplexNumberAttr) and attr.type == type:
        return attr.real.data, attr.imag.data
    if not isinstance(attr, builtin.IntegerAttr | builtin.FloatAttr) or attr.type != part:
        parser.raise_error(f"the elements here are numbers of type {part}", at)
    return attr.value.data


def _paired(nested: Any) -> Any:
    """Takes each innermost list of two as one complex number."""
    if not isinstance(nested, list):
        return nested
    if len(nested) == 2 and not any(isinstance(item, list | tuple) for item in nested):
        return tuple(nested)
    return [_paired(item) for item in nested]
