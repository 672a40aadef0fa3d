"""The means to declare operations briefly, and the kinds of type that they ask for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, TensorType, VectorType
from xdsl.dialects.utils import EnumAttribute
from xdsl.dialects.utils.dynamic_index_list import DynamicIndexList
from xdsl.ir import (
    Attribute,
    Operation,
    Region,
    SpacedOpaqueSyntaxAttribute,
    SSAValue,
)
from xdsl.irdl import (
    AttrConstraint,
    InferenceContext,
    IRDLOperation,
    VarConstraint,
    VerificationContext,
    irdl_attr_definition,
    irdl_op_definition,
    traits_def,
)
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from sparsum.mlir.syntax.diagnostics import require

Check: TypeAlias = Callable[[Any], None]

# A class takes about a millisecond to define, so each waits until some text uses it.
MAKERS: dict[str, Callable[[], type[Operation]]] = {}
ATTRIBUTES: list[type[Attribute]] = []
CHECKS: dict[str, list[Check]] = defaultdict(list)


def declare(
    name: str,
    syntax: str | None = None,
    *,
    extends: type[IRDLOperation] = IRDLOperation,
    traits: Iterable[OpTrait] = (),
    options: Sequence[Any] = (),
    **fields: Any,
) -> Callable[[Check], Check]:
    """Declares an operation, with its syntax as in ODS. It may decorate the verifier."""

    def make() -> type[Operation]:
        members = {
            "name": name,
            "assembly_format": syntax,
            "custom_directives": (DynamicIndexList,),
            "traits": traits_def(*traits),
            "irdl_options": tuple(options),
        }
        return irdl_op_definition(type(name, (extends,), members | fields))

    MAKERS[name] = make
    return checks(name)


def relax(base: type[IRDLOperation]) -> Callable[[Check], Check]:
    """Decorates the verifier that replaces xDSL's own, where that refuses too much."""
    override(
        type(base.__name__, (base,), {"verify_": lambda op: base.get_irdl_definition().verify(op)})
    )
    return checks(base.name)


def override(cls: Any) -> Any:
    """Decorates a subclass of one of xDSL's operations that is to take its place."""
    MAKERS[cls.name] = lambda: cls
    return cls


def checks(*names: str) -> Callable[[Check], Check]:
    """Decorates a verifier for these operations. It runs after their types have been checked."""

    def add(check: Check) -> Check:
        for name in names:
            CHECKS[name].append(check)
        return check

    return add


def choice(name: str, words: str, brackets: bool = False) -> Any:
    """Declares an attribute that is one of some words: `#a<b word>`, or `#a.b<word>`."""
    enum: Any = StrEnum(name, words.split())  # type: ignore[misc]

    class Bare(EnumAttribute[enum], SpacedOpaqueSyntaxAttribute):  # type: ignore[type-var]
        pass

    class Bracketed(EnumAttribute[enum]):  # type: ignore[type-var]
        @classmethod
        def parse_parameter(cls, parser: Any) -> Any:
            with parser.in_angle_brackets():
                return parser.parse_str_enum(enum)

        def print_parameter(self, printer: Any) -> None:
            printer.print_string(f"<{self.data}>")

    attribute: Any = Bracketed if brackets else Bare
    attribute.name = name
    ATTRIBUTES.append(irdl_attr_definition(attribute))
    return attribute


@dataclass(frozen=True)
class Kind(AttrConstraint):
    """The types or attributes that pass a test."""

    description: str
    test: Callable[[Any], object]

    def verify(self, attr: Attribute, constraint_context: VerificationContext) -> None:
        if not self.test(attr):
            raise VerifyException(f"expected {self.description}, not {attr}")

    def mapping_type_vars(self, type_var_mapping: Mapping[Any, Any]) -> AttrConstraint:
        return self

    def named(self, name: str) -> AttrConstraint:
        """All that have this name in one operation are the same."""
        return VarConstraint(name, self)


@dataclass(frozen=True)
class Derived(AttrConstraint):
    """The type that follows from a named one, and so may be left out of the syntax."""

    source: str
    derive: Callable[[Any], Attribute]

    def verify(self, attr: Attribute, constraint_context: VerificationContext) -> None:
        is_known = constraint_context.get_variable(self.source) is not None
        if is_known and attr != (expected := self.infer(constraint_context)):
            raise VerifyException(f"expected {expected}, not {attr}")

    def can_infer(self, var_constraint_names: AbstractSet[str]) -> bool:
        return self.source in var_constraint_names

    def infer(self, context: InferenceContext) -> Attribute:
        return self.derive(context.get_variable(self.source))

    mapping_type_vars = Kind.mapping_type_vars


def scalar_of(type: Any) -> Any:
    """The element type of a tensor, vector or memref, and any other type itself."""
    is_container = isinstance(type, builtin.ContainerType)
    return type.element_type if is_container and not isinstance(type, builtin.ComplexType) else type


def like(type: Attribute, element: Attribute) -> Attribute:
    """A scalar, vector or tensor type, with other elements."""
    if isinstance(type, VectorType):
        return VectorType(element, type.shape, type.scalable_dims)
    if isinstance(type, TensorType):
        return TensorType(element, type.shape, type.encoding)
    is_unranked = isinstance(type, builtin.UnrankedTensorType)
    return builtin.UnrankedTensorType(element) if is_unranked else element


def instance(description: str, kinds: Any) -> Kind:
    return Kind(description, lambda attr: isinstance(attr, kinds))


def is_integer(type: Attribute) -> bool:
    return isinstance(type, IntegerType | IndexType)


ANY = Kind("anything", lambda _: True)
INDEX = IndexType()
TENSOR = instance("a ranked tensor", TensorType)
ANY_TENSOR = instance("a tensor", TensorType | builtin.UnrankedTensorType)
MEMREF = instance("a ranked memref", MemRefType)
ANY_MEMREF = instance("a memref", MemRefType | builtin.UnrankedMemRefType)
VECTOR = instance("a vector", VectorType)
NUMBERS = builtin.DenseArrayBase.constr(builtin.i64)
CAST = "$source attr-dict `:` type($source) `to` type($result)"


def constant_of(value: SSAValue) -> Attribute | None:
    op = value.owner
    is_constant = isinstance(op, Operation) and op.name == "arith.constant"
    return op.properties["value"] if is_constant else None  # type: ignore[union-attr]


def integer_of(value: SSAValue | None) -> int | None:
    attr = None if value is None else constant_of(value)
    return attr.value.data if isinstance(attr, builtin.IntegerAttr) else None


def listing(types: Iterable[Attribute]) -> str:
    return f"({', '.join(map(str, types))})"


def require_types(given: Iterable[Attribute], wanted: Iterable[Attribute], what: str) -> None:
    if (given := list(given)) != (wanted := list(wanted)):
        raise VerifyException(f"{what} must be {listing(wanted)}, not {listing(given)}")


def require_region(
    region: Region,
    title: str,
    arguments: Iterable[Attribute],
    terminator: str,
    results: Iterable[Attribute],
) -> None:
    """One block, which takes `arguments` and hands `results` to its terminator."""
    require(len(region.blocks) == 1, f"{title} must be one block")
    require_types(region.block.arg_types, arguments, f"the arguments of {title}")
    last = region.block.last_op
    require(last and last.name == terminator, f"{title} must end with {terminator}")
    assert last is not None
    require_types(last.operand_types, results, f"what {title} yields")


def compatible(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes can be the same one."""
    return len(a) == len(b) and all(x == y or min(x, y) < 0 for x, y in zip(a, b, strict=True))


def require_extents(type: Any, extents: Sequence[SSAValue]) -> None:
    count = sum(size < 0 for size in type.get_shape())
    require(len(extents) == count, f"{type} needs {count} sizes, not {len(extents)}")


def require_indices(type: Any, indices: Sequence[SSAValue]) -> None:
    rank = type.get_num_dims()
    require(len(indices) == rank, f"{type} needs {rank} indices, not {len(indices)}")
