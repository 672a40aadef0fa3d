"""`sparse_tensor`: the operations that say what to do with present and absent values."""

from typing import Any

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import operand_def, opt_prop_def, region_def, result_def, var_operand_def
from xdsl.traits import IsTerminator, Pure

from sparsum.mlir.syntax.declare import ANY, constant_of, declare, require_region
from sparsum.mlir.syntax.diagnostics import require

YIELD = "sparse_tensor.yield"
_PARENTS = ("binary", "unary", "reduce", "select", "foreach", "iterate", "coiterate")
_SAME = ANY.named("T")


@declare(
    YIELD,
    "($values^ `:` type($values))? attr-dict",
    traits=[IsTerminator(), Pure()],
    values=var_operand_def(),
)
def _yield(op: Any) -> None:
    parent = op.parent_op().name.removeprefix("sparse_tensor.")
    require(parent in _PARENTS, f"it cannot end a region of {parent}")


def _require_unless_empty(op: Any, name: str, *arguments: Attribute) -> None:
    region: Region = getattr(op, f"{name}Region")
    if region.blocks:
        require_region(region, f"the {name} region", arguments, YIELD, op.result_types)


@declare(
    "sparse_tensor.binary",
    "$x `,` $y `:` attr-dict type($x) `,` type($y) `to` type($output) "
    "`\\n` `overlap` `=` $overlapRegion "
    "`\\n` `left` `=` (`identity` $left_identity^):($leftRegion)? "
    "`\\n` `right` `=` (`identity` $right_identity^):($rightRegion)?",
    traits=[Pure()],
    x=operand_def(),
    y=operand_def(),
    output=result_def(),
    overlapRegion=region_def(),
    leftRegion=region_def(),
    rightRegion=region_def(),
    left_identity=opt_prop_def(UnitAttr),
    right_identity=opt_prop_def(UnitAttr),
)
def _binary(op: Any) -> None:
    _require_unless_empty(op, "overlap", *op.operand_types)
    for side, type in zip(("left", "right"), op.operand_types, strict=True):
        _require_unless_empty(op, side, type)
        if f"{side}_identity" in op.properties:
            require(type == op.output.type, f"{side}=identity gives {type}, not {op.output.type}")


@declare(
    "sparse_tensor.unary",
    "$x attr-dict `:` type($x) `to` type($output) "
    "`\\n` `present` `=` $presentRegion `\\n` `absent` `=` $absentRegion",
    traits=[Pure()],
    x=operand_def(),
    output=result_def(),
    presentRegion=region_def(),
    absentRegion=region_def(),
)
def _unary(op: Any) -> None:
    _require_unless_empty(op, "present", op.x.type)
    _require_unless_empty(op, "absent")
    if op.absentRegion.blocks:
        (value,) = op.absentRegion.block.last_op.operands
        owner: Block | Operation = value.owner
        home = owner if isinstance(owner, Block) else owner.parent
        is_local = home is op.parent or home is op.absentRegion.block
        require(
            not is_local or constant_of(value) is not None,
            "the absent region can yield only a constant, or a value from outside the kernel",
        )


@declare(
    "sparse_tensor.reduce",
    "$x `,` $y `,` $identity attr-dict `:` type($output) $region",
    traits=[Pure()],
    x=operand_def(_SAME),
    y=operand_def(_SAME),
    identity=operand_def(_SAME),
    output=result_def(_SAME),
    region=region_def(),
)
def _reduce(op: Any) -> None:
    require_region(op.region, "the region", [op.x.type] * 2, YIELD, [op.x.type])


@declare(
    "sparse_tensor.select",
    "$x attr-dict `:` type($x) $region",
    traits=[Pure()],
    x=operand_def(_SAME),
    output=result_def(_SAME),
    region=region_def(),
)
def _select(op: Any) -> None:
    require_region(op.region, "the region", [op.x.type], YIELD, [i1])
