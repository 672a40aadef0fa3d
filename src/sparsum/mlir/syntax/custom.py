"""Checks the functions that a `custom` level names."""

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, i1, i8, i16, i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from sparsum.mlir.syntax.declare import INDEX, listing, require_types
from sparsum.mlir.syntax.diagnostics import error_at, require
from sparsum.mlir.syntax.encoding import LevelType

# The indices that each function takes after the level's arrays, and the results that it may have.
_SIGNATURES: dict[str, tuple[str, list[list[Attribute]]]] = {
    "slots": ("size, parent", [[INDEX, INDEX]]),
    "entry": ("size, parent, slot", [[INDEX], [INDEX, i1]]),
    "locate": ("size, parent, coordinate", [[INDEX]]),
}
_ARRAYS = [MemRefType(element, [DYNAMIC_INDEX]) for element in (INDEX, i8, i16, i32, i64)]
_INLINED = (
    *("arith.", "math.", "affine.apply", "affine.min", "affine.max", "func.", "memref.load"),
    *("memref.dim", "scf.if", "scf.for", "scf.while", "scf.condition", "scf.yield"),
)


def verify_functions(level: LevelType) -> None:
    for method, name in level.functions:
        function = level.function(method)
        require(function and function.body.blocks, f"@{name} must be a function with a body")
    for array in level.arrays:
        require(array in _ARRAYS, f"a level's array is like memref<?xindex>, not {array}")
    for method, name in level.functions:
        function = level.symbols.functions[name]
        indices, results = _SIGNATURES[method]
        wanted = [*level.arrays, *[INDEX] * len(indices.split())]
        what = f"the arguments of @{name}, the level's arrays and then {indices},"
        require_types(function.function_type.inputs, wanted, what)
        require(
            list(function.function_type.outputs) in results,
            f"@{name} must return {' or '.join(map(listing, results))}",
        )
        _verify_body(function, level, set())


def _verify_body(function: FuncOp, level: LevelType, seen: set[FuncOp]) -> None:
    seen.add(function)
    for op in function.walk():
        is_scalar = not any(hasattr(type, "get_shape") for type in op.result_types)
        if not op.name.startswith(_INLINED) or not is_scalar:
            raise error_at(op, f"a level's function computes on scalars and loads: no {op.name}")
        if op.name == "func.call":
            callee = level.symbols.functions.get(op.callee.root_reference.data)  # type: ignore[attr-defined]
            if callee is None or not callee.body.blocks:
                raise error_at(op, "a level's function can call only functions with bodies")
            if callee not in seen:
                _verify_body(callee, level, seen)
