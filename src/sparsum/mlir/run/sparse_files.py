"""`sparse_tensor.new` and `sparse_tensor.out`, which read and write files."""

import numpy as np
from xdsl.ir import Operation

from sparsum import files
from sparsum.eager import conversions
from sparsum.eager.entries import Entries
from sparsum.errors import ArgumentError, FileError
from sparsum.mlir.run.attributes import (
    admits,
    stored_dtype,
)
from sparsum.mlir.run.machine import Machine, handles
from sparsum.mlir.run.sparse import as_type, from_entries
from sparsum.mlir.syntax import remark_at
from sparsum.runtime.calls import Result


def _path(pointer: object) -> str:
    if not isinstance(pointer, str):
        raise ArgumentError("the pointer must be a file's name, as getTensorFilename gives")
    return pointer


@handles("sparse_tensor.new")
def _new(m: Machine, op: Operation, source: object) -> Result:
    (type,), path = op.result_types, _path(source)
    content, symmetry = files.read_as_listed(path)
    if not admits(type, content.shape):
        raise FileError(f"{path} has the shape {content.shape}, which does not fit {type}")
    given = content.values if isinstance(content, files.Entries) else content
    if given.dtype.kind == "c" and stored_dtype(type).kind != "c":
        raise FileError(f"{path} holds complex numbers, which do not fit {type}")
    if not isinstance(content, files.Entries):
        return as_type(content, None, type)
    if symmetry != "general":
        remark_at(op, f"{path} is {symmetry}, and as in MLIR only the half that it lists is read")
    return from_entries(Entries([*content.coords], given, content.shape), type)


@handles("sparse_tensor.out")
def _out(m: Machine, op: Operation, tensor: Result, target: object) -> None:
    coordinates, listed = conversions.entries_of(tensor)
    files.write(_path(target), files.Entries(np.stack(coordinates), listed, tensor.shape))
