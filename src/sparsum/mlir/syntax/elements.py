"""Constants of tensors and vectors, each held as one packed buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    IntegerType,
    Signedness,
    TensorType,
    VectorType,
    i1,
)
from xdsl.ir import Attribute, BuiltinAttribute, Data, TypeAttribute, TypedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from sparsum.eager import values as recoding
from sparsum.elements.element import ElementType, compute_type
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.packing import pack, size_of, unpack, width_of

Shaped: TypeAlias = TensorType[Attribute] | VectorType[Attribute] | builtin.MemRefType[Attribute]

MOST_LITERALS = 100  # A constant with more elements prints in hex, as in MLIR.


class Spelled(NamedTuple):
    text: str
    element: ElementType


@dataclass(frozen=True)
class UserType(Data[Spelled], BuiltinAttribute, TypeAttribute):
    """An `ElementType`."""

    name = "sparsum.element"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Spelled:
        parser.raise_error("an element type goes by its own name")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data.text)

    print_builtin = print_parameter


def literal_type(element: Attribute) -> Attribute:
    """The built-in type in which values of this one are written."""
    if not isinstance(element, UserType):
        return element
    dtype = compute_type(element.data.element)
    if dtype.kind in "fc":
        real = builtin.f32 if np.finfo(dtype).bits == 32 else builtin.f64
        return real if dtype.kind == "f" else ComplexType(real)
    sign = Signedness.UNSIGNED if dtype.kind == "u" else Signedness.SIGNLESS
    return i1 if dtype.kind == "b" else IntegerType(8 * dtype.itemsize, sign)


@irdl_attr_definition
class DenseElements(TypedAttribute, BuiltinAttribute):
    """`dense<...>`. `data` has every element, or only one if they are all the same.

    For a user's type it has the codes, packed as in a tensor.
    """

    name = "dense"

    type: Shaped
    data: BytesAttr
    is_splat: builtin.IntAttr

    @staticmethod
    def from_bytes(type: Shaped, data: bytes) -> DenseElements:
        """From all the elements or from one, as `pack` gives them."""
        element = type.element_type
        size = size_of(literal_type(element))
        count = type.element_count()
        require(
            len(data) in (size, size * count),
            f"{type} takes {size * count} bytes, or {size} for a splat, not {len(data)}",
        )
        # Data that equals itself one element further on repeats one element.
        is_splat = count > 0 and data[size:] == data[:-size]
        data = data[: size if is_splat else size * count]
        if isinstance(element, UserType):
            plain = np.frombuffer(data, compute_type(element.data.element))
            data = recoding.encode(plain, element.data.element).tobytes()
        return DenseElements(type, BytesAttr(data), builtin.IntAttr(int(is_splat)))

    @staticmethod
    def from_numbers(type: Shaped, numbers: Sequence[Any]) -> DenseElements:
        return DenseElements.from_bytes(type, pack(literal_type(type.element_type), numbers))

    @property
    def stored(self) -> int:
        """The number of elements in `data`."""
        return 1 if self.is_splat.data else self.type.element_count()

    def iter_values(self) -> Iterator[Any]:
        """Each element as a Python number, or a pair of them."""
        type, chunks = self._chunks()
        numbers = (unpack(type, chunk) for chunk in chunks)
        if not self.is_splat.data:
            return numbers
        only = next(numbers)
        return (only for _ in range(self.type.element_count()))

    def get_values(self) -> tuple[Any, ...]:
        return tuple(self.iter_values())

    def _chunks(self) -> tuple[Attribute, Iterator[bytes]]:
        """A built-in type, and the bytes of each stored element as one of that."""
        type, data = self.type.element_type, self.data.data
        if isinstance(type, UserType):
            element = type.data.element
            plain = recoding.decode(np.frombuffer(data, element.unit), element, self.stored)
            type, data = literal_type(type), plain.tobytes()
        size = size_of(type)
        return type, (data[start : start + size] for start in range(0, len(data), size))

    def print_builtin(self, printer: Printer) -> None:
        if not isinstance(self.type.element_type, UserType):
            _print_typed(self, printer)
            return
        printer.print_string("dense<")
        printer.print_attribute(self.type)
        printer.print_string(" : ")
        self._print_nested(printer, _print_attribute)
        printer.print_string(">")

    def print_without_type(self, printer: Printer) -> None:
        printer.print_string("dense<")
        if self.stored:
            self.print_literal(printer)
        printer.print_string(">")

    def print_literal(self, printer: Printer) -> None:
        if self.is_splat.data or self.stored <= getattr(printer, "most_literals", MOST_LITERALS):
            self._print_nested(printer, _print_number)
            return
        data = self.data.data
        if self.type.element_type == i1:
            data = np.packbits(np.frombuffer(data, np.uint8), bitorder="little").tobytes()
        printer.print_string(f'"0x{data.hex().upper()}"')

    def _print_nested(
        self, printer: Printer, print_one: Callable[[Printer, Attribute, bytes], None]
    ) -> None:
        type, chunks = self._chunks()

        def nested(shape: Sequence[int]) -> None:
            if not shape:
                print_one(printer, type, next(chunks))
                return
            with printer.in_square_brackets():
                printer.print_list(range(shape[0]), lambda _: nested(shape[1:]))

        nested(() if self.is_splat.data else self.type.get_shape())


def _print_number(printer: Printer, type: Attribute, data: bytes) -> None:
    number = unpack(type, data)
    if isinstance(type, ComplexType):
        with printer.in_parens():
            halves = data[: len(data) // 2], data[len(data) // 2 :]
            printer.print_list(halves, lambda h: _print_number(printer, type.element_type, h), ",")
    elif not isinstance(type, AnyFloat):
        printer.print_int(number, i1 if width_of(type) == 1 else None)
    elif np.isfinite(number):
        printer.print_float(number, type)
    else:  # From the bytes, since a NaN's payload may not survive as a Python float.
        printer.print_string(f"0x{data[::-1].hex().upper()}")


def _print_attribute(printer: Printer, type: Attribute, data: bytes) -> None:
    if isinstance(type, ComplexType):
        parts = (builtin.FloatAttr(part, type.element_type) for part in unpack(type, data))
        printer.print_attribute(builtin.ArrayAttr(parts))
        return
    _print_number(printer, type, data)
    if type != i1:
        printer.print_string(f" : {type}")


def _print_typed(attr: TypedAttribute, printer: Printer) -> None:
    attr.print_without_type(printer)
    printer.print_string(" : ")
    printer.print_attribute(attr.get_type())


@irdl_attr_definition
class SparseElements(TypedAttribute, BuiltinAttribute):
    """`sparse<indices, values>`: a row of coordinates for each value, and zero elsewhere."""

    name = "sparse"

    type: Shaped
    indices: DenseElements
    values: DenseElements

    def print_builtin(self, printer: Printer) -> None:
        _print_typed(self, printer)

    def print_without_type(self, printer: Printer) -> None:
        printer.print_string("sparse<")
        if self.values.stored:
            # One number alone would be read as one entry.
            rows = np.reshape(self.indices.get_values(), self.indices.type.get_shape())
            printer.print_string(f"{rows.tolist()}, ")
            self.values.print_literal(printer)
        printer.print_string(">")
