"""Folds splats of constants into splat attributes."""

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, ModuleOp, NoneAttr, TensorType, VectorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from sparsum.mlir.syntax.declare import constant_of
from sparsum.mlir.syntax.dialects import operation
from sparsum.mlir.syntax.elements import DenseElements, UserType
from sparsum.mlir.syntax.packing import pack

_SPLATS = ("tensor.splat", "vector.broadcast", "linalg.broadcast", "linalg.fill")


def fold_splats(module: ModuleOp) -> None:
    """Also drops the constants that only those splats used."""
    for op in list(module.walk()):
        if op.name in _SPLATS and (value := _folded(op)):
            source = op.operands[0]
            constant = operation("arith.constant").create(
                result_types=op.result_types, properties={"value": value}, location=op.location
            )
            Rewriter.replace_op(op, constant)
            if source.first_use is None and isinstance(source.owner, Operation):
                Rewriter.erase_op(source.owner)


def _folded(op: Operation) -> DenseElements | None:
    match op.result_types:
        case [TensorType() | VectorType() as type] if min(type.get_shape(), default=0) >= 0:
            if isinstance(type, TensorType) and not isinstance(type.encoding, NoneAttr):
                return None
            data = _only_element(op.operands[0], type.element_type)
            return None if data is None else DenseElements.from_bytes(type, data)
    return None


def _only_element(value: SSAValue, type: Attribute) -> bytes | None:
    if isinstance(type, UserType):  # Its constants hold codes.
        return None
    match constant_of(value):
        case IntegerAttr() | FloatAttr() as number if number.type == type:
            return pack(type, [number.value.data])
        case DenseElements() as dense if dense.is_splat.data and dense.type.element_type == type:
            return dense.data.data
    if isinstance(op := value.owner, Operation) and op.name == "complex.constant":
        parts = tuple(part.value.data for part in op.properties["value"])  # type: ignore[attr-defined]
        return pack(type, [parts]) if value.type == type else None
    return None
