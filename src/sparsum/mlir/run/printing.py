"""`vector.print` and `sparse_tensor.print`, to the character as MLIR's runner prints them."""

import math
import sys
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation

from sparsum.mlir.run import layout
from sparsum.mlir.run.attributes import item_of, setting
from sparsum.mlir.run.machine import Machine, Value, handles
from sparsum.mlir.run.sparse import encoded_format
from sparsum.runtime.calls import Result

PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}
_LABELS = {"positions": "pos", "coordinates": "crd"}


def write(text: str) -> None:
    sys.stdout.write(text)


def number(value: Any) -> str:
    """A Python number as C prints it with `%g` or `%d`."""
    if isinstance(value, complex):
        return f"( {number(value.real)}, {number(value.imag)} )"
    if not isinstance(value, float):
        return str(int(value))
    return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else f"{value:g}"


def _nested(value: Any, between_rows: str = ", ") -> str:
    if not isinstance(value, list):
        return number(value)
    between = between_rows if value and isinstance(value[0], list) else ", "
    return f"( {between.join(_nested(item, between_rows) for item in value)} )"


@handles("vector.print")
def _print(m: Machine, op: Operation, *operands: Value) -> None:
    if (literal := setting(op, "stringLiteral")) is not None:
        write(literal)
        return
    for value, type in zip(operands, op.operand_types, strict=True):
        lanes = np.atleast_1d(value) if isinstance(value, np.ndarray) else np.asarray(value)
        unsigned = isinstance(item_of(type), IndexType)
        write(_nested((lanes.view(np.uint64) if unsigned else lanes).tolist()))
    write(PUNCTUATION[setting(op, "punctuation", "newline")])


@handles("sparse_tensor.print")
def _print_tensor(m: Machine, op: Operation, tensor: Result) -> None:
    format = encoded_format(op.operand_types[0])
    *indices, (_, _, values) = layout.printed(tensor, format)
    lines = [
        "---- Sparse Tensor ----",
        f"nse = {values.shape[-1]}",
        f"dim = {_nested(list(tensor.shape))}",
        f"lvl = {_nested(format.sizes(tensor.shape))}",
    ]
    for level, name, array in indices:
        lines.append(f"{_LABELS.get(name, name)}[{level}] : {_nested(array.tolist(), '')}")
    write("\n".join([*lines, f"values : {_nested(values.tolist(), '')}", "----", ""]))
