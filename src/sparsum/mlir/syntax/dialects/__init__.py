"""Finds operations and attributes by name: ours where xDSL's are missing or differ, else xDSL's."""

from functools import cache, lru_cache
from importlib import import_module

from xdsl.ir import Attribute, Dialect, Operation, TypeAttribute

from sparsum.mlir.syntax.declare import ATTRIBUTES, MAKERS

# Each dialect, and the modules here that add to it.
_ADDITIONS = {
    "builtin": [],
    "arith": ["arithmetic"],
    "math": ["arithmetic"],
    "complex": ["arithmetic"],
    "func": ["control"],
    "scf": ["control"],
    "cf": ["control"],
    "affine": ["control"],
    "tensor": ["tensor"],
    "bufferization": ["tensor"],
    "memref": ["memref"],
    "vector": ["vector"],
    "linalg": ["linalg", "linalg_named"],
    "sparse_tensor": ["sparse_tensor", "semiring", "iteration"],
    "llvm": [],
    "ub": [],
}


def operation(name: str) -> type[Operation]:
    kind = find_operation(name)
    assert kind is not None, name
    return kind


@lru_cache(4096)
def find_operation(name: str) -> type[Operation] | None:
    dialect = _load(name.partition(".")[0])
    if name in MAKERS:
        return MAKERS[name]()
    return next((kind for kind in dialect.operations if kind.name == name), None)


def find_attribute(name: str, is_type: bool) -> type[Attribute] | None:
    dialect = _load(name.partition(".")[0])
    kinds = (kind for kind in (*ATTRIBUTES, *dialect.attributes) if kind.name == name)
    return next((kind for kind in kinds if issubclass(kind, TypeAttribute) == is_type), None)


@cache
def _load(name: str) -> Dialect:
    for module in _ADDITIONS.get(name, ()):
        import_module(f"{__name__}.{module}")
    if name not in _ADDITIONS or name == "sparse_tensor":
        return Dialect(name)
    members = vars(import_module(f"xdsl.dialects.{name}")).values()
    return next(m for m in members if isinstance(m, Dialect) and m.name == name)
