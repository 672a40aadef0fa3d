"""An operation's properties, operands and types as Python values."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import islice
from typing import Any, TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.type import get_element_type_or_self

from sparsum.elements.element import Element, numpy_type
from sparsum.formats.format import Format
from sparsum.mlir import types
from sparsum.scalar.dtypes import DType

T = TypeVar("T")
DYNAMIC = builtin.DYNAMIC_INDEX
_REMEMBERED = 4096


def _by_identity(function: Callable[[Attribute], T]) -> Callable[[Attribute], T]:
    """Remembers results without hashing a type, which takes longer than a small kernel."""
    known: dict[int, tuple[Attribute, T]] = {}

    @wraps(function)
    def remembered(type: Attribute) -> T:
        if (found := known.get(id(type))) is None:
            if len(known) > _REMEMBERED:
                known.clear()
            found = known[id(type)] = type, function(type)
        return found[1]

    return remembered


def attribute(op: Operation, name: str, default: Any = None) -> Any:
    found = op.get_attr_or_prop(name)
    return default if found is None else found


def setting(op: Operation, name: str, default: Any = None) -> Any:
    """A property as a number, a string, an affine map, or a list of those."""
    found = op.get_attr_or_prop(name)
    return default if found is None else _plain(found)


def _plain(attribute: Attribute) -> Any:
    match attribute:
        case builtin.IntegerAttr():
            return attribute.value.data
        case builtin.ArrayAttr():
            return [_plain(item) for item in attribute.data]
        case builtin.DenseArrayBase() | builtin.DenseIntOrFPElementsAttr():
            return list(attribute.get_values())
        case builtin.SymbolRefAttr():
            return attribute.root_reference.data
    return getattr(attribute, "data", attribute)


def split(items: Iterable[T], *counts: int) -> list[list[T]]:
    """Runs of so many items, and then the rest."""
    rest = iter(items)
    return [*(list(islice(rest, count)) for count in counts), list(rest)]


def mixed(op: Operation, dynamic: Sequence[Any], *names: str) -> list[list[Any]]:
    """Lists of constants, whose gaps take the `dynamic` operands in turn."""
    rest = iter(dynamic)
    return [[next(rest) if n == DYNAMIC else n for n in setting(op, name)] for name in names]


def shape_of(type: Attribute, dynamic: Sequence[Any] = ()) -> tuple[Any, ...]:
    """The sizes, with the `dynamic` ones filled in while they last. A scalar has none."""
    rest = iter(dynamic)
    sizes = type.get_shape() if isinstance(type, builtin.ShapedType) else ()
    return tuple(next(rest, DYNAMIC) if size == DYNAMIC else size for size in sizes)


def rank_of(type: Attribute) -> int:
    return len(shape_of(type))


@_by_identity
def item_of(type: Attribute) -> Attribute:
    """What a tensor or a memref holds, which may be a vector."""
    return type if isinstance(type, builtin.ComplexType) else get_element_type_or_self(type)


@_by_identity
def lanes_of(type: Attribute) -> tuple[int, ...]:
    """The shape of the vectors that a tensor holds. They are the last axes of its array."""
    return () if isinstance(type, builtin.VectorType) else shape_of(item_of(type))


@_by_identity
def element_of(type: Attribute) -> Element:
    return types.element_of(type)


@_by_identity
def stored_dtype(type: Attribute) -> DType:
    return numpy_type(element_of(type))


@_by_identity
def format_of(type: Attribute) -> Format | None:
    return types.format_of(type) if isinstance(type, builtin.TensorType) else None


def is_tensor(type: Attribute) -> bool:
    return isinstance(type, builtin.TensorType | builtin.UnrankedTensorType)


def is_memref(type: Attribute) -> bool:
    return isinstance(type, builtin.MemRefType | builtin.UnrankedMemRefType)


@_by_identity
def _whole_shape(type: Attribute) -> tuple[int, ...]:
    return (*shape_of(type), *lanes_of(type))


def admits(type: Attribute, shape: Sequence[int]) -> bool:
    """Whether a value of this shape can have the type."""
    if not isinstance(type, builtin.ShapedType):
        return True
    sizes = _whole_shape(type)
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(size in (DYNAMIC, given) for size, given in pairs)
