"""The named `linalg` operations, whose maps and bodies follow from a table or from their names."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseIntOrFPElementsAttr
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.irdl import opt_prop_def, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from sparsum.mlir.syntax.declare import choice, instance
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.dialects.linalg import (
    Structured,
    assemble,
    declare_structured,
    element_types,
    rank_of,
    read_ins_outs,
    write_ins_outs,
)
from sparsum.mlir.syntax.dialects.linalg_bodies import ARITIES, Body
from sparsum.mlir.syntax.dialects.pieces import read_arrow, write, write_arrow
from sparsum.mlir.syntax.elements import DenseElements

_Cast = choice("linalg.type_fn", "cast_signed cast_unsigned", brackets=True)
_Function = choice("linalg.elementwise_kind", " ".join(ARITIES), brackets=True)


class _Meaning(NamedTuple):
    """`function` is elementwise if there are no subscripts, and otherwise it reduces.

    Subscripts are as for `einsum`. A capital runs over a window, and is added to its small letter
    in the first operand.
    """

    function: str
    subscripts: str = ""
    is_quantized: bool = False

    @property
    def arity(self) -> int:
        if self.subscripts:
            return 4 if self.is_quantized else 2
        return ARITIES.get(self.function, 1)


_CONTRACTIONS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_reduce_matmul": "bmk,bkn->mn",
    "mmt4d": "mkil,nkjl->mnij",
    "batch_mmt4d": "bmkil,bnkjl->bmnij",
    "contract": "->",
}
_CONVOLUTIONS = """
    1d_nwc_wcf 1d_ncw_fcw 2d_nhwc_hwcf 2d_nhwc_hwcf_q 2d_nhwc_fhwc 2d_nhwc_fhwc_q 2d_nchw_fchw
    2d_nchw_fchw_q 2d_ngchw_fgchw 2d_ngchw_gfchw 2d_ngchw_gfchw_q 2d_nhwgc_gfhwc 2d_nhwgc_gfhwc_q
    3d_ndhwc_dhwcf 3d_ndhwc_dhwcf_q 3d_ncdhw_fcdhw
"""
_DEPTHWISE = """
    1d_nwc_wc 1d_ncw_cw 1d_nwc_wcm 2d_nhwc_hwc 2d_nhwc_hwc_q 2d_nchw_chw 2d_nhwc_hwcm
    2d_nhwc_hwcm_q 3d_ndhwc_dhwc 3d_ncdhw_cdhw 3d_ndhwc_dhwcm
"""
_POOLINGS = """
    nwc_sum nwc_max nwc_min nwc_max_unsigned nwc_min_unsigned ncw_sum ncw_max
    nhwc_sum nhwc_max nhwc_min nhwc_max_unsigned nhwc_min_unsigned nchw_sum nchw_max
    ndhwc_sum ndhwc_max ndhwc_min
"""
_TO_WINDOW = str.maketrans("dhw", "DHW")


def _convolution(layouts: str) -> _Meaning:
    _, image, filter, *quantized = layouts.split("_")
    result = image.replace("c", "f") if "f" in filter else image
    if "m" in filter:  # A depthwise convolution with a multiplier has several results per channel.
        result += "m"
    return _Meaning("mul", f"{image},{filter.translate(_TO_WINDOW)}->{result}", bool(quantized))


def _pooling(name: str) -> _Meaning:
    image, _, kind = name.partition("_")
    function = {"sum": "add", "max": "max_signed", "min": "min_signed"}.get(kind, kind)
    return _Meaning(function, f"{image},{image.replace('c', '')[1:].upper()}->{image}")


_WINDOWED = {
    **{f"conv_{name}": _convolution(name) for name in _CONVOLUTIONS.split()},
    **{f"depthwise_conv_{name}": _convolution(name) for name in _DEPTHWISE.split()},
    **{f"pooling_{name}": _pooling(name) for name in _POOLINGS.split()},
}
_MEANINGS = {
    **{name: _Meaning("mul", subscripts) for name, subscripts in _CONTRACTIONS.items()},
    **{
        f"quantized_{name}": _Meaning("mul", _CONTRACTIONS[name], is_quantized=True)
        for name in ("matmul", "batch_matmul")
    },
    **{f"conv_{len(axes)}d": _convolution(f"_{axes}_{axes}") for axes in ("w", "hw", "dhw")},
    **_WINDOWED,
    **{
        name.removesuffix("_signed"): _Meaning(name)
        for name in ARITIES
        if name not in ("max_unsigned", "min_unsigned")
    },
    "copy": _Meaning("cast"),
    "fill": _Meaning("cast"),
    "elementwise": _Meaning(""),
}


class _Named(Structured):
    @classmethod
    def meaning(cls, properties: Any) -> _Meaning:
        meaning = _MEANINGS[cls.name.removeprefix("linalg.")]
        return meaning if meaning.function else _Meaning(str(properties["kind"].data))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = {}
        for name in ("kind", "indexing_maps"):
            if parser.parse_optional_keyword(name):
                parser.parse_punctuation("=")
                attributes[name] = parser.parse_attribute()
        attributes |= parser.parse_optional_attr_dict()
        operands = inputs, outputs = read_ins_outs(parser)
        attributes |= parser.parse_optional_attr_dict()
        attributes.pop("linalg.memoized_indexing_maps", None)
        require(cls.name != "linalg.elementwise" or "kind" in attributes, "it needs a kind")
        meaning = cls.meaning(attributes)
        is_right = (len(inputs), len(outputs)) == (meaning.arity, 1)
        require(is_right, f"it takes {meaning.arity} ins and one out")

        block = Block(arg_types=element_types([*inputs, *outputs]))
        is_unsigned = "_unsigned" in f"{cls.name} {attributes.get('cast')}"
        block.add_op(YieldOp(_compute(Body(block, is_unsigned), meaning)))
        return assemble(cls, operands, attributes, Region(block), read_arrow(parser))

    def print(self, printer: Printer) -> None:
        properties = {k: v for k, v in self.properties.items() if k != "operandSegmentSizes"}
        for name in ("kind", "indexing_maps"):
            if name in properties:
                write(printer, f" {name} = ", properties.pop(name))
        printer.print_op_attributes(properties | self.attributes)
        write_ins_outs(printer, self)
        write_arrow(printer, self.result_types)

    def maps(self) -> Sequence[AffineMap]:
        given: Any = self.properties.get("indexing_maps")
        if given is not None:
            return [attr.data for attr in given]
        meaning = self.meaning(self.properties)
        if meaning.subscripts:
            return self._subscripted(meaning)
        rank = rank_of(self.outputs[0])
        identity, scalar = AffineMap.identity(rank), AffineMap(rank, 0, ())
        return [identity if rank_of(operand) else scalar for operand in self.operands]

    def _subscripted(self, meaning: _Meaning) -> Sequence[AffineMap]:
        inputs, result = meaning.subscripts.split("->")
        first, second = inputs.split(",")
        windows = [letter for letter in first if letter.upper() in second]
        strides, dilations = (self._steps(name, windows) for name in ("strides", "dilations"))
        in_order = "".join(letter.upper() if letter in windows else letter for letter in first)
        letters = dict.fromkeys(result + in_order)
        if self.name == "linalg.batch_reduce_matmul":  # As given maps number its loops.
            letters = dict.fromkeys("bmnk")
        loops = {letter: AffineDimExpr(number) for number, letter in enumerate(letters)}

        def sliding(letter: str) -> AffineExpr:
            if letter not in windows:
                return loops[letter]
            return loops[letter] * strides[letter] + loops[letter.upper()] * dilations[letter]

        others = [second, *[""] * (meaning.arity - 2), result]
        plain = (
            AffineMap(len(loops), 0, tuple(loops[letter] for letter in term)) for term in others
        )
        return [AffineMap(len(loops), 0, tuple(map(sliding, first))), *plain]

    def _steps(self, name: str, windows: Sequence[str]) -> dict[str, int]:
        attr: Any = self.properties.get(name)
        if attr is None:
            return dict.fromkeys(windows, 1)
        require(attr.type.get_shape() == (len(windows),), f"{name} has {len(windows)} numbers")
        steps = attr.get_values()
        require(all(isinstance(n, int) and n > 0 for n in steps), f"{name} are positive integers")
        return dict(zip(windows, steps, strict=True))


def _compute(body: Body, meaning: _Meaning) -> SSAValue:
    *inputs, accumulator = body.block.args
    if not meaning.subscripts:
        is_cast = meaning.function == "cast"
        return body.cast(inputs[0]) if is_cast else body.apply(meaning.function, *inputs)
    if meaning.function != "mul":  # Pooling takes only the shape of its window.
        return body.apply(meaning.function, accumulator, body.cast(inputs[0]))
    factors = []
    for number in range(2):
        factor = body.cast(inputs[number])
        if meaning.is_quantized:
            factor = body.apply("sub", factor, body.cast(inputs[2 + number]))
        factors.append(factor)
    return body.apply("add", accumulator, body.apply("mul", *factors))


def _properties(name: str) -> dict[str, Any]:
    maps = ArrayAttr[AffineMapAttr]
    if name in _WINDOWED:
        steps = instance("dense integers", DenseElements | DenseIntOrFPElementsAttr)
        return {"strides": opt_prop_def(steps), "dilations": opt_prop_def(steps)}
    if name in ("matmul", "batch_matmul", "batch_reduce_matmul", "contract"):
        given = prop_def(maps) if name == "contract" else opt_prop_def(maps)
        return {"indexing_maps": given, "cast": opt_prop_def(_Cast)}
    if name == "elementwise":
        return {"kind": prop_def(_Function), "indexing_maps": opt_prop_def(maps)}
    return {"cast": opt_prop_def(_Cast)} if name == "copy" else {}


for _name in _MEANINGS:
    declare_structured(_name, _Named, **_properties(_name))
