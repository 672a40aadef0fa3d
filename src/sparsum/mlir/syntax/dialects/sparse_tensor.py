"""`sparse_tensor`: making, converting and taking apart tensors, and their buffers."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, UnitAttr, i1
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    ParsePropInAttrDict,
    SameVariadicResultSize,
    irdl_attr_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from sparsum.mlir.syntax.affine import is_permutation
from sparsum.mlir.syntax.declare import (
    ATTRIBUTES,
    CAST,
    INDEX,
    MEMREF,
    TENSOR,
    Check,
    Derived,
    Kind,
    checks,
    choice,
    declare,
    instance,
    integer_of,
    is_integer,
    require_types,
    scalar_of,
)
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.reshapes import require_same_elements
from sparsum.mlir.syntax.encoding import Encoding, encoding_of
from sparsum.mlir.syntax.encoding_text import EncodingAttr


@irdl_attr_definition
class StorageSpecifierType(ParametrizedAttribute, TypeAttribute):
    name = "sparse_tensor.storage_specifier"
    encoding: EncodingAttr


ATTRIBUTES += [EncodingAttr, StorageSpecifierType]
_Algorithm = choice(
    "sparse_tensor.SparseTensorSortAlgorithm",
    "hybrid_quick_sort insertion_sort_stable quick_sort heap_sort",
)
_Direction = choice("sparse_tensor.CrdTransDirection", "dim_to_lvl lvl_to_dim")
_Field = choice(
    "sparse_tensor.kind", "lvl_sz pos_mem_sz crd_mem_sz val_mem_sz dim_offset dim_stride"
)


def _line(description: str, test: Any = lambda _: True) -> Kind:
    return Kind(
        f"a memref of rank 1{description}",
        lambda t: isinstance(t, MemRefType) and t.get_num_dims() == 1 and test(t.element_type),
    )


SPARSE = Kind("a sparse tensor", lambda type: TENSOR.test(type) and encoding_of(type))
NUMBER = IntegerAttr[IndexType]
_SLICE = Kind("a sparse slice", lambda type: SPARSE.test(type) and encoding(type).slices)
_INDICES = Kind("a tensor of integers", lambda t: TENSOR.test(t) and is_integer(t.element_type))
_LENGTH = Kind("an integer, or a tensor of just one", lambda t: is_integer(scalar_of(t)))
_SPECIFIER = instance("a storage specifier", StorageSpecifierType)
_LINE, _FLAGS = _line(""), _line(" of i1", lambda type: type == i1)
_ADDED = _line(" of indices", lambda type: type == INDEX)
_PURE, _IN_DICTIONARY = [Pure()], [ParsePropInAttrDict()]
_QUERY = "$tensor attr-dict `:` type($tensor)"


def encoding(type: Any) -> Encoding:
    """That of a sparse tensor, a specifier, an iterator or its space."""
    found: Encoding = type.encoding.data
    return found


def _op(name: str, syntax: str, **parts: Any) -> Callable[[Check], Check]:
    return declare(f"sparse_tensor.{name}", syntax, **parts)


def _require_level(type: Any, level: int | None) -> None:
    count = len(encoding(type).levels)
    require(level is None or 0 <= level < count, f"there is no level {level} among {count}")


# Whole tensors

_op("new", CAST, source=operand_def(), result=result_def(SPARSE))
_op("print", _QUERY, tensor=operand_def(SPARSE))
_op("has_runtime_library", "attr-dict", result=result_def(i1))
_op(
    "out",
    "$tensor `,` $dest attr-dict `:` type($tensor) `,` type($dest)",
    tensor=operand_def(SPARSE),
    dest=operand_def(),
)
_op(
    "load",
    "$tensor (`hasInserts` $hasInserts^)? attr-dict `:` type($tensor)",
    tensor=operand_def(SPARSE.named("T")),
    result=result_def(SPARSE.named("T")),
    hasInserts=opt_prop_def(UnitAttr),
)


@_op("convert", CAST, traits=_PURE, source=operand_def(TENSOR), result=result_def(TENSOR))
def _convert(op: Any) -> None:
    before, after = op.source.type.get_shape(), op.result.type.get_shape()
    require(len(before) == len(after), "the rank cannot change")
    require(not _SLICE.test(op.result.type), "the result cannot be a slice")
    for dimension, (old, new) in enumerate(zip(before, after, strict=True)):
        require(new == old or new < 0, f"dimension {dimension} must keep its size, or forget it")


@_op("reinterpret_map", CAST, traits=_PURE, source=operand_def(SPARSE), result=result_def(SPARSE))
def _reinterpret(op: Any) -> None:
    require(_storage(op.source.type) == _storage(op.result.type), "levels and widths must stay")
    require_same_elements(op)
    sizes = [encoding(t).level_shape(t.get_shape()) for t in (op.source.type, op.result.type)]
    require(sizes[0] == sizes[1], "the levels must keep their sizes")


def _storage(type: Any) -> tuple[object, ...]:
    return encoding(type).pos_width, encoding(type).crd_width, encoding(type).levels


@_op(
    "reorder_coo",
    f"$algorithm {CAST}",
    traits=_PURE,
    source=operand_def(SPARSE),
    result=result_def(SPARSE),
    algorithm=prop_def(_Algorithm),
)
def _reorder(op: Any) -> None:
    before, after = encoding(op.source.type), encoding(op.result.type)
    require(before.is_coo() and after.is_coo(), "both tensors must be COO")
    require(before.map == after.map, "the map cannot change")
    require(_storage(op.source.type)[:2] == _storage(op.result.type)[:2], "widths cannot change")
    require_same_elements(op)


@_op(
    "concatenate",
    "$inputs attr-dict `:` type($inputs) `to` type($result)",
    traits=_PURE,
    options=_IN_DICTIONARY,
    inputs=var_operand_def(TENSOR),
    result=result_def(TENSOR),
    dimension=prop_def(NUMBER),
)
def _concatenate(op: Any) -> None:
    shape, axis = op.result.type.get_shape(), op.dimension.value.data
    shapes = [type.get_shape() for type in op.operand_types]
    require(len(shapes) > 1, "it needs two tensors or more")
    require(0 <= axis < len(shape), f"there is no dimension {axis} among {len(shape)}")
    for number, own in enumerate(shapes):
        require(len(own) == len(shape), f"operand {number} does not have the result's rank")
        require(min(own) >= 0, f"operand {number} needs a static shape")
    for dimension, (size, *sizes) in enumerate(zip(shape, *shapes, strict=True)):
        if dimension == axis:
            require(size < 0 or size == sum(sizes), f"dimension {axis} adds up to {sum(sizes)}")
        else:
            is_even = len({*sizes, size if size >= 0 else sizes[0]}) == 1
            require(is_even, f"the sizes of dimension {dimension} differ")


def _require_buffers(type: Any, levels: Sequence[Any], values: Any) -> None:
    own = encoding(type)
    require(values.element_type == type.element_type, f"the values must be {type.element_type}")
    if not own.is_standard:  # A plugin's level is asked for its arrays when the program runs.
        if any(level.functions for level in own.levels):
            arrays = [scalar_of(array) for level in own.levels for array in level.arrays]
            require_types(map(scalar_of, levels), arrays, "the elements of the levels' buffers")
        return
    kinds = {"positions": own.position_type, "coordinates": own.coordinate_type}
    wanted = [kinds[name] for name, _ in own.fields]
    require_types(map(scalar_of, levels), wanted, "the elements of the levels' buffers")
    if own.interleaved_from is not None:
        columns = len(own.levels) - own.interleaved_from
        require(levels[-1].get_shape()[-1:] == (columns,), f"COO needs {columns} columns here")


@_op(
    "assemble",
    "` ` `(` $levels `)` `,` $values attr-dict `:` "
    "`(` type($levels) `)` `,` type($values) `to` type($result)",
    traits=_PURE,
    levels=var_operand_def(_INDICES),
    values=operand_def(TENSOR),
    result=result_def(SPARSE),
)
def _assemble(op: Any) -> None:
    require(min(op.result.type.get_shape()) >= 0, "the result needs a static shape")
    _require_buffers(op.result.type, op.levels.types, op.values.type)


@_op(
    "disassemble",
    "$tensor attr-dict `:` type($tensor) `out_lvls` `(` $out_levels `:` type($out_levels) `)` "
    "`out_vals` `(` $out_values `:` type($out_values) `)` `->` "
    "`(` type($ret_levels) `)` `,` type($ret_values) `,` "
    "`(` type($lvl_lens) `)` `,` type($val_len)",
    traits=_PURE,
    options=[SameVariadicResultSize()],
    tensor=operand_def(SPARSE),
    out_levels=var_operand_def(_INDICES),
    out_values=operand_def(TENSOR),
    ret_levels=var_result_def(_INDICES),
    ret_values=result_def(TENSOR),
    lvl_lens=var_result_def(_LENGTH),
    val_len=result_def(_LENGTH),
)
def _disassemble(op: Any) -> None:
    returned = [*op.ret_levels.types, op.ret_values.type]
    require_types(returned, op.operand_types[1:], "the returned buffers")
    _require_buffers(op.tensor.type, op.out_levels.types, op.out_values.type)


# Queries

for _name in ("positions", "coordinates", "coordinates_buffer", "values"):
    _op(
        _name,
        f"{_QUERY} `to` type($result)",
        traits=_PURE,
        options=_IN_DICTIONARY,
        tensor=operand_def(SPARSE),
        result=result_def(MEMREF),
        **({"level": prop_def(NUMBER)} if _name in ("positions", "coordinates") else {}),
    )


@checks(*(f"sparse_tensor.{name}" for name in ("positions", "coordinates", "values")))
@checks("sparse_tensor.coordinates_buffer")
def _buffer(op: Any) -> None:
    own, name = encoding(op.tensor.type), op.name.partition(".")[2]
    if "level" in op.properties:
        _require_level(op.tensor.type, op.level.value.data)
    if name == "coordinates_buffer":
        require(
            own.interleaved_from is not None, "the tensor has no COO levels that share a buffer"
        )
    kinds = {"positions": own.position_type, "values": op.tensor.type.element_type}
    wanted = kinds.get(name, own.coordinate_type)
    require(op.result.type.element_type == wanted, f"the {name} are of type {wanted}")
    require(op.result.type.get_shape(), "the result cannot have rank 0")


_op("number_of_entries", _QUERY, traits=_PURE, tensor=operand_def(SPARSE), result=result_def(INDEX))


@_op(
    "lvl",
    "attr-dict $source `,` $index `:` type($source)",
    traits=_PURE,
    source=operand_def(SPARSE),
    index=operand_def(INDEX),
    result=result_def(INDEX),
)
def _lvl(op: Any) -> None:
    _require_level(op.source.type, integer_of(op.index))


def _slice_query(op: Any) -> None:
    rank, dimension = op.slice.type.get_num_dims(), op.dim.value.data
    require(0 <= dimension < rank, f"there is no dimension {dimension} among {rank}")


for _name in ("offset", "stride"):
    _op(
        f"slice.{_name}",
        "$slice `at` $dim attr-dict `:` type($slice)",
        traits=_PURE,
        slice=operand_def(_SLICE),
        result=result_def(INDEX),
        dim=prop_def(NUMBER),
    )(_slice_query)


@_op(
    "crd_translate",
    "$direction `[` $in_crds `]` `as` $encoder attr-dict `:` type($out_crds)",
    traits=_PURE,
    in_crds=var_operand_def(INDEX),
    out_crds=var_result_def(INDEX),
    direction=prop_def(_Direction),
    encoder=prop_def(EncodingAttr),
)
def _translate(op: Any) -> None:
    counts = [op.encoder.data.rank, len(op.encoder.data.levels)]
    given, made = counts if op.direction.data == "dim_to_lvl" else counts[::-1]
    is_right = (len(op.operands), len(op.results)) == (given, made)
    require(is_right, f"this encoding turns {given} coordinates into {made}")


# Specifiers

_op(
    "storage_specifier.init",
    "attr-dict (`with` $source^)? `:` (`from` type($source)^ `to`)? type($result)",
    traits=_PURE,
    source=opt_operand_def(_SPECIFIER),
    result=result_def(_SPECIFIER),
)
for _name, _middle, _rest in (
    ("get", "", {"result": result_def(INDEX)}),
    (
        "set",
        "`with` $value",
        {"value": operand_def(INDEX), "result": result_def(_SPECIFIER.named("T"))},
    ),
):
    _op(
        f"storage_specifier.{_name}",
        f"$specifier $specifierKind (`at` $level^)? {_middle} attr-dict `:` type($specifier)",
        traits=_PURE,
        specifier=operand_def(_SPECIFIER.named("T")),
        specifierKind=prop_def(_Field),
        level=opt_prop_def(NUMBER),
        **_rest,
    )


@checks("sparse_tensor.storage_specifier.get", "sparse_tensor.storage_specifier.set")
def _specifier_field(op: Any) -> None:
    own, field = encoding(op.specifier.type), op.specifierKind.data
    if field == "val_mem_sz":
        require(op.level is None, "the values belong to no level")
        return
    require(op.level is not None, f"{field} needs a level")
    require(own.slices or not field.startswith("dim_"), f"only a slice has a {field}")
    _require_level(op.specifier.type, level := op.level.value.data)
    is_singleton = own.levels[level].name == "singleton"
    require(field != "pos_mem_sz" or not is_singleton, "a singleton level has no positions")


# Buffers


@_op(
    "push_back",
    "(`inbounds` $inbounds^)? $curSize `,` $inBuffer `,` $value (`,` $n^)? attr-dict `:` "
    "type($curSize) `,` type($inBuffer) `,` type($value) (`,` type($n)^)?",
    curSize=operand_def(INDEX),
    inBuffer=operand_def(_LINE.named("T")),
    value=operand_def(Derived("T", scalar_of)),
    n=opt_operand_def(INDEX),
    outBuffer=result_def(_LINE.named("T")),
    newSize=result_def(INDEX),
    inbounds=opt_prop_def(UnitAttr),
)
def _push_back(op: Any) -> None:
    count = integer_of(op.n)
    require(count is None or count > 0, "it must push at least one value")


_op(
    "expand",
    f"{_QUERY} `to` type($values) `,` type($filled) `,` type($added)",
    tensor=operand_def(SPARSE),
    values=result_def(_LINE),
    filled=result_def(_FLAGS),
    added=result_def(_ADDED),
    count=result_def(INDEX),
)


@_op(
    "compress",
    "$values `,` $filled `,` $added `,` $count `into` $tensor `[` $lvlCoords `]` attr-dict `:` "
    "type($values) `,` type($filled) `,` type($added) `,` type($tensor)",
    values=operand_def(_LINE),
    filled=operand_def(_FLAGS),
    added=operand_def(_ADDED),
    count=operand_def(INDEX),
    tensor=operand_def(SPARSE.named("T")),
    lvlCoords=var_operand_def(INDEX),
    result=result_def(SPARSE.named("T")),
)
def _compress(op: Any) -> None:
    count = len(encoding(op.tensor.type).levels) - 1
    require(
        len(op.lvlCoords) == count, f"it needs {count} coordinates, for all levels but the last"
    )


@_op(
    "sort",
    "$algorithm $n `,` $xy (`jointly` $ys^)? attr-dict `:` type($xy) (`jointly` type($ys)^)?",
    options=_IN_DICTIONARY,
    n=operand_def(INDEX),
    xy=operand_def(_line(" of integers", is_integer)),
    ys=var_operand_def(_LINE),
    perm_map=prop_def(builtin.AffineMapAttr),
    ny=opt_prop_def(NUMBER),
    algorithm=prop_def(_Algorithm),
)
def _sort(op: Any) -> None:
    map, count = op.perm_map.data, integer_of(op.n) or 0
    require(map.num_dims and is_permutation(map), "perm_map must be a permutation")
    extra = 0 if op.ny is None else op.ny.value.data
    require(extra >= 0, "ny cannot be negative")
    _require_room(op.xy.type, count * (map.num_dims + extra))
    for type in op.ys.types:
        _require_room(type, count)


def _require_room(type: Attribute, count: int) -> None:
    (size,) = type.get_shape()  # type: ignore[attr-defined]
    require(size < 0 or size >= count, f"{type} is too short for {count} elements")
