"""MLIR's types and attributes as Sparsum's."""

from functools import lru_cache

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.complex import ComplexNumberAttr
from xdsl.ir import Attribute

from sparsum.eager.operations import DENSE
from sparsum.eager.values import decode
from sparsum.elements.element import Element, numpy_type
from sparsum.elements.registry import as_element
from sparsum.errors import FormatError, UnsupportedTypeError
from sparsum.formats import spelling
from sparsum.formats.format import Format
from sparsum.formats.level import Level
from sparsum.mlir.syntax.affine import expression_text
from sparsum.mlir.syntax.elements import DenseElements, SparseElements, UserType
from sparsum.mlir.syntax.encoding import Encoding, LevelType, encoding_of
from sparsum.runtime.memory import ensure_room
from sparsum.scalar.dtypes import Array

__all__ = [
    "array_of",
    "element_of",
    "encoding_of",
    "entries_of",
    "format_of",
    "is_encoded",
    "is_zero_splat",
    "stored_format",
]

_DTYPES = {
    "i1": "bool",
    "index": "int64",
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s") for bits in (4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FN": "float8_e4m3fn",
    "f4E2M1FN": "float4_e2m1fn",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}


@lru_cache
def element_of(type: Attribute) -> Element:
    """How a scalar of this type is stored, or the scalars in a tensor, memref or vector."""
    if isinstance(type, UserType):
        return type.data.element
    if isinstance(type, builtin.ContainerType) and not isinstance(type, builtin.ComplexType):
        return element_of(type.get_element_type())
    if (name := _DTYPES.get(str(type))) is None:
        raise UnsupportedTypeError(f"values of type {type} cannot be computed with")
    return as_element(name)


def is_encoded(type: Attribute) -> bool:
    return encoding_of(type) is not None


def format_of(type: Attribute) -> Format | None:
    """The format of a tensor type, or None if it has no sparse encoding."""
    encoding = encoding_of(type)
    return None if encoding is None else _format(encoding)


def stored_format(type: Attribute) -> Format:
    """As `format_of`, but dense for whatever has no encoding."""
    return format_of(type) or DENSE


def _format(encoding: Encoding) -> Format:
    if encoding.map.num_symbols:
        raise FormatError("an encoding whose map has symbols cannot be stored")
    names = [f"d{number}" for number in range(encoding.rank)]
    dense = ", ".join(f"{expression_text(result)} : dense" for result in encoding.map.results)
    variables = spelling.read(f"({', '.join(names)}) -> ({dense})").map
    levels = spelling.read_levels([_level(encoding, n) for n in range(len(encoding.levels))])
    return Format(
        spelling.Layout(levels, variables),
        pos_width=encoding.pos_width or 64,
        crd_width=encoding.crd_width or 64,
    )


def _level(encoding: Encoding, number: int) -> str | Level:
    level: LevelType = encoding.levels[number]
    if level.functions:
        from sparsum.mlir.levels import level_from  # It needs this module, to trace functions.

        return level_from(level)
    if level.name in ("dense", "batch"):
        return level.name
    start = encoding.interleaved_from
    if start is not None and number > start:
        return str(level.having("aos"))
    return str(level)


def array_of(attr: Attribute) -> Array:
    """A constant as a read-only array. A splat is broadcast, and takes no room."""
    match attr:
        case builtin.IntegerAttr() | builtin.FloatAttr():
            return np.array(attr.value.data).astype(numpy_type(element_of(attr.type)))
        case ComplexNumberAttr():
            return np.array(complex(attr.real.data, attr.imag.data), element_of(attr.type))
        case SparseElements():
            coordinates, values = entries_of(attr)
            shape = attr.type.get_shape()
            ensure_room(attr.type.element_count() * values.itemsize, f"a constant {attr.type}")
            dense = np.zeros(shape, values.dtype)
            dense[tuple(coordinates[:, ::-1])] = values[::-1]  # The first of two mentions holds.
            dense.flags.writeable = False
            return dense
        case DenseElements() | builtin.DenseIntOrFPElementsAttr():
            shape, values = attr.type.get_shape(), _values(attr)
            return np.broadcast_to(values.reshape(() if values.size == 1 else shape), shape)
    raise UnsupportedTypeError(f"{attr.name} attributes cannot be computed with")


def is_zero_splat(array: Array) -> bool:
    return not any(array.strides) and not any(array.flat[:1].tobytes())


def entries_of(attr: SparseElements) -> tuple[Array, Array]:
    """What a `sparse<>` constant lists, in its order: coordinates `(rank, n)`, and values."""
    values = array_of(attr.values)
    return array_of(attr.indices).reshape(len(values), attr.type.get_num_dims()).T, values


def _values(attr: DenseElements | builtin.DenseIntOrFPElementsAttr) -> Array:
    element = element_of(attr.type)
    if isinstance(attr, DenseElements) and isinstance(user := attr.type.element_type, UserType):
        words = np.frombuffer(attr.data.data, user.data.element.unit)
        return decode(words, element, attr.stored).astype(numpy_type(element), copy=False)
    if (dtype := numpy_type(element)) == np.bool_:
        return np.frombuffer(attr.data.data, np.uint8).astype(dtype)
    return np.frombuffer(attr.data.data, dtype)
