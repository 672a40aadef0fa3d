"""Takes MLIR's tensors apart into the buffers that kernels read, and puts results together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr, AffineMap

from sparsum import loops as ir
from sparsum.backend.arguments import inner_sizes, sparse_words
from sparsum.backend.mlir import Writer
from sparsum.backend.mlir_values import Place, Register, listed, memref_type, stored_type, types_of
from sparsum.eager.operations import DENSE
from sparsum.elements.element import ElementType
from sparsum.errors import SparsumError
from sparsum.formats.format import Format
from sparsum.formats.maps import deduce
from sparsum.formats.spelling import Layout, read_levels
from sparsum.formats.types import Arrangement, DenseType, OperandType, SparseType
from sparsum.mlir import scalars, types
from sparsum.mlir.syntax.encoding import Encoding, LevelType
from sparsum.mlir.syntax.encoding_text import EncodingAttr
from sparsum.scalar.dtypes import UINT64, DType

# The levels whose buffers MLIR lays out as kernels expect. It converts tensors with any others.
_WRITTEN = {"dense", "compressed"}
_READ = _WRITTEN | {"compressed(nonunique)", "singleton", "singleton(nonunique)"}

_STRIDED = ", strided<[?], offset: ?>"


class Unsupported(SparsumError):
    """Why a kernel is left as it is."""


@dataclass
class Buffers:
    """A tensor in pieces. A dense one has no `counts`, but the `order` of its axes in memory."""

    type: OperandType
    shape: Sequence[ir.Expr]
    values: Register
    order: Sequence[int] = ()
    counts: Sequence[ir.Expr] = ()
    arrays: Sequence[Register] = ()

    def words(self) -> list[ir.Expr | Register]:
        if isinstance(self.type, SparseType):
            return sparse_words(self.shape, self.counts, (*self.arrays, self.values), ir.const(0))
        strides = map(volume, inner_sizes(self.shape, self.order))
        return [self.values, *self.shape, *(self.type.itemsize * stride for stride in strides)]


def volume(shape: Sequence[ir.Expr]) -> ir.Expr:
    return math.prod(shape, start=ir.const(1))


def dense_type(dtype: DType, order: Sequence[int]) -> DenseType:
    return DenseType(dtype, len(order), order[-1] if order else None)


def _level_names(encoding: Encoding) -> list[str]:
    """Whether coordinates are interleaved does not matter, since they are asked for by level."""
    return [
        str(replace(level, properties=tuple(p for p in level.properties if p != "soa")))
        for level in encoding.levels
    ]


def _is_interleaved(encoding: Encoding, number: int) -> bool:
    """Whether MLIR keeps the level's coordinates in one array with those of other levels."""
    starts = range(min(number + 1, len(encoding.levels) - 1))
    return any(
        encoding.is_coo(n) and "soa" not in encoding.levels[n + 1].properties for n in starts
    )


def _can_assemble(type: TensorType) -> bool:
    levels = {str(level) for level in types.stored_format(type).for_rank(len(type.shape)).levels}
    return type.has_static_shape() and "compressed" in levels and levels <= _WRITTEN


def written_format(type: TensorType) -> Format:
    """The format in which kernels write a result. If `assemble` cannot take the result's own, as
    when its shape is dynamic, that is a list of entries to insert."""
    if (format := types.stored_format(type)).is_dense:
        return DENSE
    listed = Layout(Format("coo").for_rank(len(format.levels)).levels, format.map)
    return format if _can_assemble(type) else Format(listed, pos_width=64, crd_width=64)


def plain_type(type: TensorType, order: Sequence[int], coo: bool = False) -> TensorType:
    """The type with a compressed level for each dimension in this order, or else in COO."""
    map = AffineMap(len(order), 0, tuple(AffineDimExpr(axis) for axis in order))
    levels = [LevelType("compressed")] * len(order)
    if coo:
        *upper, last = [levels[0], *[LevelType("singleton")] * (len(order) - 1)]
        levels = [*(level.having("nonunique") for level in upper), last]
    return TensorType(type.element_type, type.shape, EncodingAttr(Encoding(map, tuple(levels))))


def _index_type(encoding: Encoding, array: str) -> str:
    width = encoding.pos_width if array == "positions" else encoding.crd_width
    return f"i{width}" if width else "index"


def _element(memref: Register) -> str:
    return memref.type.removeprefix("memref<?x").removesuffix(">").removesuffix(_STRIDED)


def check_element(type: Attribute) -> None:
    scalar = type.element_type if isinstance(type, TensorType) else type
    if isinstance(types.element_of(scalar), ElementType) and str(scalar) not in ("f16", "bf16"):
        raise Unsupported(f"values of type {scalar} cannot be converted in MLIR")


class TensorWriter(Writer):
    """`owned` has the memrefs that the function has to free or to hand on."""

    def __init__(self) -> None:
        super().__init__()
        self.owned: list[Register] = []
        self.converted: list[Register] = []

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
        if _bits(type) <= _bits(value.type):
            name = "trunci" if type.startswith("i") else "truncf"
        elif type.startswith("i"):
            name = "extui" if value.type == "i1" else "extsi"
        else:
            name = "extf"
        return self.cast(f"arith.{name}", value, type)

    def temporary(self, tensor: Register, type: TensorType) -> Register:
        """`tensor` in another encoding, until the function ends."""
        if tensor.type == str(type):
            return tensor
        self.converted.append(self.cast("sparse_tensor.convert", tensor, str(type)))
        return self.converted[-1]

    def converted_to(self, made: Register, type: TensorType) -> Register:
        """A result, from a tensor that the function has made."""
        if made.type == str(type):
            return made
        self.converted.append(made)
        return self.cast("sparse_tensor.convert", made, str(type))

    def _item(self, memref: Register, at: Register) -> Register:
        return self.write(_element(memref), f"memref.load {memref}[{at}] : {memref.type}")

    def copy(self, source: Register, element: str) -> Register:
        """A new, contiguous memref of another element type."""
        zero, one, type = self.value(ir.const(0)), self.value(ir.const(1)), f"memref<?x{element}>"
        count = self.write("index", f"memref.dim {source}, {zero} : {source.type}")
        copy = self.write(type, f"memref.alloc({count}) : {type}", "copy")
        n = self.fresh("n", "index")
        self.line(f"scf.for {n} = {zero} to {count} step {one} {{")
        with self.region():
            item = self.recast(self._item(source, n), element)
            self.line(f"memref.store {item}, {copy}[{n}] : {type}")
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
        format, dtype = types.stored_format(type).for_rank(len(shape)), scalars.dtype_of(type)
        flat, encoding = f"memref<?x{type.element_type}>", types.encoding_of(type)
        if encoding is None:
            whole = tensor.type.replace("tensor", "memref", 1)
            operation = f"bufferization.to_buffer {tensor} read_only : {tensor.type} to {whole}"
            values = self.reshaped(self.write(whole, operation), [volume(shape)], flat)
        elif encoding.slices or not {*_level_names(encoding)} <= _READ:
            plain = plain_type(type, format.order)
            return self.take_apart(self.temporary(tensor, plain), plain, shape)
        else:
            values = self.write(flat, f"sparse_tensor.values {tensor} : {tensor.type} to {flat}")
        values = self.readable(values, dtype)
        if encoding is None or format.is_dense:
            return Buffers(dense_type(dtype, format.order), shape, values, format.order)
        layout = Layout(read_levels(_level_names(encoding)), format.map)
        format = Format(layout, pos_width=format.pos_width, crd_width=format.crd_width)
        held = SparseType.fitting(format, dtype, [1] * len(shape), 0)
        if any(level.nonunique for level in format.levels):
            held = replace(held, arrangement=Arrangement.SORTED)
        return self._with_levels(Buffers(held, shape, values), tensor, encoding)

    def _with_levels(self, parts: Buffers, tensor: Register, encoding: Encoding) -> Buffers:
        type = parts.type
        assert isinstance(type, SparseType)
        arrays, counts, above = [], [ir.const(1)], None
        for number, size in enumerate(type.format.sizes(parts.shape)):
            level, own = type.format.levels[number], {}
            for name, holds in level.arrays().items():
                strided = name == "coordinates" and _is_interleaved(encoding, number)
                memref = f"memref<?x{_index_type(encoding, name)}{_STRIDED if strided else ''}>"
                asked = f"sparse_tensor.{name} {tensor} {{level = {number} : index}}"
                array = self.write(memref, f"{asked} : {tensor.type} to {memref}", name)
                arrays.append(self.readable(array, type.index_type(holds)))
                own[name] = self.buffer(arrays[-1], type.index_type(holds))
            above = level.bind(size, own, above)
            counts.append(self.held(above.count(counts[-1])))
        return replace(parts, counts=counts[1:], arrays=arrays)

    # Results

    def put_together(self, made: Buffers, type: TensorType) -> Register:
        encoding = types.encoding_of(type)
        if encoding is not None and not _can_assemble(type):
            if isinstance(made.type, SparseType):
                return self.inserted(made, type)
            plain = self.put_together(made, TensorType(type.element_type, type.shape))
            return self.converted_to(plain, type)
        values = self._handed_on(made.values, str(type.element_type))
        if encoding is None:
            whole = str(type).replace("tensor", "memref", 1)
            return self._as_tensor(self.reshaped(values, made.shape, whole))
        arrays = [
            self._as_tensor(self._handed_on(array, _index_type(encoding, name)))
            for array, (name, _) in zip(made.arrays, encoding.fields, strict=True)
        ]
        flat = self._as_tensor(values)
        operands = f"({listed(arrays)}), {flat} : ({types_of(arrays)}), {flat.type}"
        return self.write(str(type), f"sparse_tensor.assemble {operands} to {type}")

    def empty(self, shape: Sequence[ir.Expr], type: TensorType) -> Register:
        pairs = zip(shape, type.get_shape(), strict=True)
        sizes = [self.value(size) for size, static in pairs if static < 0]
        return self.write(str(type), f"tensor.empty({listed(sizes)}) : {type}")

    def loaded(self, tensor: Register) -> Register:
        return self.write(tensor.type, f"sparse_tensor.load {tensor} hasInserts : {tensor.type}")

    def inserted(self, made: Buffers, type: TensorType, corner: Sequence[Any] = ()) -> Register:
        """A tensor with the entries of a list, moved to a `corner`."""
        assert isinstance(made.type, SparseType)
        format, empty = made.type.format, self.empty(made.shape, type)
        zero, one, count = map(self.value, (ir.const(0), ir.const(1), made.counts[-1]))
        n, so_far = self.fresh("n", "index"), self.fresh("so_far", str(type))
        head = f"scf.for {n} = {zero} to {count} step {one} iter_args({so_far} = {empty})"
        full = self.write(str(type), f"{head} -> ({type}) {{")
        with self.region():
            by_level = (self.buffer(array, UINT64)[self.variable(n)] for array in made.arrays[1:])
            known = dict(zip(format.map, map(self.held, by_level), strict=True))
            for deduction in deduce(format.map, range(format.rank)):
                known[deduction.variable] = deduction.value(known, dict(enumerate(made.shape)))
            for axis, offset in enumerate(corner):
                known[axis] += offset
            at = listed([self.value(known[axis]) for axis in range(format.rank)])
            value = self.recast(self._item(made.values, n), str(type.element_type))
            more = self.write(str(type), f"tensor.insert {value} into {so_far}[{at}] : {type}")
            self.end("scf.yield", [more])
        return self.loaded(full)

    def release(self) -> None:
        for memref in self.owned:
            self.free(memref)
        for tensor in self.converted:
            self.line(f"bufferization.dealloc_tensor {tensor} : {tensor.type}")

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
