"""Takes MLIR's tensors apart into the buffers that kernels read, and puts results together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import NoneAttr, TensorType
from xdsl.ir import Attribute

from sparsum import loops as ir
from sparsum.backend.mlir import Writer
from sparsum.backend.mlir_values import Place, Register, listed, memref_type, stored_type, types_of
from sparsum.elements.element import ElementType
from sparsum.formats.format import Format
from sparsum.formats.types import Arrangement, DenseType, OperandType, SparseType
from sparsum.mlir import scalars, types
from sparsum.mlir.kernels.body import format_of
from sparsum.scalar.dtypes import DType

# The levels whose buffers MLIR lays out as kernels expect. It converts tensors with any others.
_WRITTEN = {"dense", "compressed"}
_READ = _WRITTEN | {"compressed(nonunique)", "singleton", "singleton(nonunique)"}


class Unsupported(Exception):
    """Why a kernel is left as it is."""


@dataclass
class Buffers:
    """A tensor in pieces. A dense one has no `counts`, and `order` has its axes, outermost first."""

    type: OperandType
    shape: Sequence[ir.Expr]
    values: Register
    order: Sequence[int] = ()
    counts: Sequence[ir.Expr] = ()
    arrays: Sequence[Register] = field(default=())

    def words(self) -> list[ir.Expr | Register]:
        """In the order of a kernel's parameters. No kernel here reads the lengths of arrays."""
        if isinstance(self.type, SparseType):
            none = ir.const(0)
            buffers = (
                word for array in (*self.arrays, self.values) for word in (array, none, none)
            )
            return [*self.shape, *self.counts, *buffers]
        after = (self.order[self.order.index(axis) + 1 :] for axis in range(len(self.shape)))
        size = self.type.itemsize
        return [
            self.values,
            *self.shape,
            *(size * volume([self.shape[a] for a in x]) for x in after),
        ]


def volume(shape: Sequence[ir.Expr]) -> ir.Expr:
    return math.prod(shape, start=ir.const(1))


def is_encoded(type: Attribute) -> bool:
    return isinstance(type, TensorType) and types.format_of(type) is not None


def dense_type(dtype: DType, order: Sequence[int]) -> DenseType:
    return DenseType(dtype, len(order), order[-1] if order else None)


def _has_levels(format: Format, names: set[str]) -> bool:
    return {str(level) for level in format.levels} <= names


def _as_index(format: Format) -> Format:
    """Unless an encoding gives a width, its indices are of type `index`."""
    return Format(format, pos_width=format.pos_width or 64, crd_width=format.crd_width or 64)


def written_format(format: Format) -> Format:
    """The format in which kernels write a result that is to have this one."""
    if format.is_dense:
        return format
    return _as_index(format if _has_levels(format, _WRITTEN) else Format("csf", order=format.order))


def _compressed_type(type: TensorType, order: Sequence[int]) -> str:
    names = listed([f"d{axis}" for axis in range(len(order))])
    levels = listed([f"d{axis} : compressed" for axis in order])
    plain = str(TensorType(type.element_type, type.shape))
    return f"{plain[:-1]}, #sparse_tensor.encoding<{{map = ({names}) -> ({levels})}}>>"


def _index_type(width: int | None) -> str:
    return f"i{width}" if width else "index"


def _element(memref: Register) -> str:
    return memref.type.removeprefix("memref<?x").removesuffix(">").partition(",")[0]


def check_element(type: Attribute) -> None:
    scalar = type.element_type if isinstance(type, TensorType) else type
    if isinstance(types.element_of(scalar), ElementType) and str(scalar) not in ("f16", "bf16"):
        raise Unsupported(f"this kernel is left as it is: MLIR has no arithmetic on {scalar}")


class TensorWriter(Writer):
    """`owned` has the memrefs that the function has to free or to hand on."""

    def __init__(self) -> None:
        super().__init__()
        self.owned: list[Register] = []

    def new(self, hint: str, dtype: DType, count: ir.Expr) -> Register:
        self.owned.append(self.allocate(hint, dtype, count))
        return self.owned[-1]

    def buffer(self, memref: Register, dtype: DType) -> ir.Buffer:
        self.places[memory := ir.Memory("buffer", dtype)] = Place(memref)
        return ir.Buffer(memory)

    def shape_of(self, tensor: Register, type: TensorType) -> list[ir.Expr]:
        def dynamic(axis: int) -> ir.Expr:
            operation = f"tensor.dim {tensor}, {self.value(ir.const(axis))} : {tensor.type}"
            return self.variable(self.write("index", operation, "size"))

        return [dynamic(a) if n < 0 else ir.const(n) for a, n in enumerate(type.get_shape())]

    def recast(self, value: Register, type: str) -> Register:
        """Between a type of MLIR's and the one that kernels hold it in."""
        if "index" in (value.type, type) or value.type == type:
            return self.retyped(value, type)
        widens = _bits(type) > _bits(value.type)
        if type.startswith("i"):
            name = "trunci" if not widens else "extui" if value.type == "i1" else "extsi"
        else:
            name = "extf" if widens else "truncf"
        return self.cast(f"arith.{name}", value, type)

    def copy(self, source: Register, element: str) -> Register:
        """A new, contiguous memref of another element type."""
        zero, one, type = self.value(ir.const(0)), self.value(ir.const(1)), f"memref<?x{element}>"
        count = self.write("index", f"memref.dim {source}, {zero} : {source.type}")
        copy, n = (
            self.write(type, f"memref.alloc({count}) : {type}", "copy"),
            self.fresh("n", "index"),
        )
        self.line(f"scf.for {n} = {zero} to {count} step {one} {{")
        with self.region():
            item = self.write(_element(source), f"memref.load {source}[{n}] : {source.type}")
            self.line(f"memref.store {self.recast(item, element)}, {copy}[{n}] : {type}")
        self.owned.append(copy)
        return copy

    def readable(self, memref: Register, dtype: DType) -> Register:
        fits = memref.type == memref_type(dtype)
        return memref if fits else self.copy(memref, stored_type(dtype))

    def reshaped(self, memref: Register, shape: Sequence[ir.Expr], type: str) -> Register:
        """A contiguous memref with another shape. It is dynamic exactly where `type` is."""
        sizes = type.removeprefix("memref<").split("x")[: len(shape)]

        def show(number: ir.Expr, axes: Sequence[str]) -> object:
            return self.value(number) if "?" in axes else math.prod(map(int, axes))

        lengths = [show(size, [sizes[axis]]) for axis, size in enumerate(shape)]
        strides = [show(volume(shape[n:]), sizes[n:]) for n in range(1, len(shape) + 1)]
        layout = f"offset: [0], sizes: [{listed(lengths)}], strides: [{listed(strides)}]"
        return self.write(
            type, f"memref.reinterpret_cast {memref} to {layout} : {memref.type} to {type}"
        )

    # Operands

    def numbers(self, values: Sequence[Register], type: DenseType) -> Buffers:
        memref = self.new("numbers", type.dtype, ir.const(len(values)))
        for number, value in enumerate(values):
            stored, at = self.recast(value, stored_type(type.dtype)), self.value(ir.const(number))
            self.line(f"memref.store {stored}, {memref}[{at}] : {memref.type}")
        return Buffers(type, [ir.const(len(values))] * type.ndim, memref, range(type.ndim))

    def take_apart(self, tensor: Register, type: TensorType, shape: Sequence[ir.Expr]) -> Buffers:
        format, dtype = format_of(type).for_rank(len(shape)), scalars.dtype_of(type)
        flat = f"memref<?x{type.element_type}>"
        if isinstance(type.encoding, NoneAttr):
            whole = tensor.type.replace("tensor", "memref", 1)
            operation = f"bufferization.to_buffer {tensor} read_only : {tensor.type} to {whole}"
            values = self.reshaped(self.write(whole, operation), [volume(shape)], flat)
        else:
            if not _has_levels(format, _READ) or "slice<" in tensor.type:
                plain = _compressed_type(type, format.order)
                tensor = self.cast("sparse_tensor.convert", tensor, plain)
                format = Format("csf", order=format.order)
            values = self.write(flat, f"sparse_tensor.values {tensor} : {tensor.type} to {flat}")
        values = self.readable(values, dtype)
        if format.is_dense:
            return Buffers(dense_type(dtype, format.order), shape, values, format.order)
        return self._levels(tensor, format, dtype, shape, values)

    def _levels(
        self,
        tensor: Register,
        format: Format,
        dtype: DType,
        shape: Sequence[ir.Expr],
        values: Register,
    ) -> Buffers:
        type = SparseType.fitting(_as_index(format), dtype, [1] * len(shape), 0)
        if any(level.nonunique for level in format.levels):
            type = replace(type, arrangement=Arrangement.SORTED)
        widths = {"positions": format.pos_width, "coordinates": format.crd_width}
        interleaved = {n for group in format.groups if len(group) > 1 for n in group}
        arrays, counts, above = [], [ir.const(1)], None
        for number, (level, size) in enumerate(
            zip(format.levels, format.sizes(shape), strict=True)
        ):
            own = {}
            for name, holds in level.arrays().items():
                strided = name == "coordinates" and number in interleaved
                layout = ", strided<[?], offset: ?>" * strided
                memref = f"memref<?x{_index_type(widths[name])}{layout}>"
                asked = f"sparse_tensor.{name} {tensor} {{level = {number} : index}}"
                array = self.write(memref, f"{asked} : {tensor.type} to {memref}", name)
                arrays.append(self.readable(array, type.index_type(holds)))
                own[name] = self.buffer(arrays[-1], type.index_type(holds))
            above = level.bind(size, own, above)
            counts.append(self.held(above.count(counts[-1])))
        return Buffers(type, shape, values, (), counts[1:], arrays)

    # Results

    def put_together(self, made: Buffers, type: TensorType) -> Register:
        element, format = str(type.element_type), format_of(type).for_rank(len(made.shape))
        values = self._handed_on(made.values, element)
        if isinstance(type.encoding, NoneAttr):
            whole = str(type).replace("tensor", "memref", 1)
            return self._as_tensor(self.reshaped(values, made.shape, whole))
        direct = _has_levels(format, _WRITTEN)
        widths = {"positions": format.pos_width, "coordinates": format.crd_width} if direct else {}
        names = made.type.format.arrays().values() if isinstance(made.type, SparseType) else ()
        arrays = [
            self._as_tensor(self._handed_on(array, _index_type(widths.get(name))))
            for array, name in zip(made.arrays, names, strict=True)
        ]
        flat, assembled = (
            self._as_tensor(values),
            str(type) if direct else _compressed_type(type, format.order),
        )
        operands = f"({listed(arrays)}), {flat} : ({types_of(arrays)}), {flat.type}"
        result = self.write(assembled, f"sparse_tensor.assemble {operands} to {assembled}")
        return self.cast("sparse_tensor.convert", result, str(type))

    def _handed_on(self, memref: Register, element: str) -> Register:
        """A memref for a result to own, which must not be an operand's."""
        if memref not in self.owned or _element(memref) != element:
            memref = self.copy(memref, element)
        self.owned.remove(memref)
        return memref

    def _as_tensor(self, memref: Register) -> Register:
        type = memref.type.replace("memref", "tensor", 1)
        operation = f"bufferization.to_tensor {memref} restrict writable : {memref.type} to {type}"
        return self.write(type, operation)


def _bits(type: str) -> int:
    return int(type.lstrip("bfi"))
