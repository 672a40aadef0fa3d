"""Reads and writes `#sparse_tensor.encoding`."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.complex import ComplexNumberAttr
from xdsl.ir import Attribute, Data
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from sparsum.errors import FormatError
from sparsum.formats import spelling
from sparsum.mlir.syntax.affine import ExpressionParser, expression_text, symbols_text
from sparsum.mlir.syntax.diagnostics import require
from sparsum.mlir.syntax.encoding import PROPERTIES, STANDARD, Encoding, LevelType, Slice

# The suffixes of the early spelling, as in "compressed-nu".
_EARLY_PROPERTIES = {"nu": "nonunique", "no": "nonordered"}
_EARLY_KEYS = {
    "lvlTypes": "dimLevelType",
    "dimToLvl": "dimOrdering",
    "pointerBitWidth": "posWidth",
    "indexBitWidth": "crdWidth",
}


@irdl_attr_definition
class EncodingAttr(Data[Encoding]):
    name = "sparse_tensor.encoding"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Encoding:
        if parser._current_token.text.startswith("#"):  # Where a syntax asks for this attribute.
            at, attr = parser.pos, parser.parse_attribute()
            if not isinstance(attr, cls):
                parser.raise_error("expected a sparse tensor encoding", at)
            return attr.data
        with parser.in_angle_brackets():
            return _Reader(parser).encoding()

    def print_parameter(self, printer: Printer) -> None:
        encoding = self.data
        printer.print_string(f"<{{ map = {_map_text(encoding)}")
        for key, width in (("posWidth", encoding.pos_width), ("crdWidth", encoding.crd_width)):
            if width:
                printer.print_string(f", {key} = {width}")
        for key, value in (("explicitVal", encoding.explicit), ("implicitVal", encoding.implicit)):
            if value is not None:
                printer.print_string(f", {key} = ")
                printer.print_attribute(value)
        printer.print_string(" }>")


def _map_text(encoding: Encoding) -> str:
    symbols = symbols_text(encoding.map)
    dimensions = [f"d{number}" for number in range(encoding.rank)]
    for number, slice in enumerate(encoding.slices):
        numbers = ", ".join("?" if n is None else str(n) for n in slice)
        dimensions[number] += f" : #sparse_tensor<slice({numbers})>"
    levels = zip(map(expression_text, encoding.map.results), encoding.levels, strict=True)
    return f"{symbols}({', '.join(dimensions)}) -> ({', '.join(f'{e} : {t}' for e, t in levels)})"


class _Reader:
    def __init__(self, parser: AttrParser) -> None:
        self.parser = parser
        self.expressions = ExpressionParser(parser._parser_state)
        self.symbols: list[str] = []
        self.level_names: list[str] = []
        self.dimensions: list[str] = []
        self.inverse: list[AffineExpr] = []
        self.slices: list[Slice | None] = []
        self.levels: list[LevelType] = []

    def encoding(self) -> Encoding:
        fields = self._fields()
        is_early = "dimLevelType" in fields
        require(is_early or "dimOrdering" not in fields, "dimOrdering goes with dimLevelType")
        require(not is_early or "map" not in fields, "give either map or dimLevelType")
        map = fields.get("map") or fields.get("dimOrdering") or AffineMap.identity(len(self.levels))
        require(len(map.results) == len(self.levels), "dimOrdering needs a result for each level")
        require(len(self.inverse) in (0, map.num_dims), "give all dimensions from levels, or none")
        whole = Slice(0, None, 1)
        encoding = Encoding(
            map,
            tuple(self.levels),
            fields.get("posWidth", 0),
            fields.get("crdWidth", 0),
            tuple(slice or whole for slice in self.slices) if any(self.slices) else (),
            fields.get("explicitVal"),
            fields.get("implicitVal"),
        )
        encoding.verify(self.inverse)
        return encoding

    def _fields(self) -> dict[str, Any]:
        parser = self.parser
        readers: dict[str, Callable[[], object]] = {
            "map": self._map,
            "posWidth": self._width,
            "crdWidth": self._width,
            "explicitVal": self._number,
            "implicitVal": self._number,
            "dimLevelType": lambda: self._list("[]", self._early_level),
            "dimOrdering": lambda: self._attribute(builtin.AffineMapAttr, "an affine map").data,
        }
        fields: dict[str, Any] = {}
        parser.parse_punctuation("{")
        while not parser.parse_optional_punctuation("}"):
            at, key = parser.pos, parser.parse_identifier()
            if (key := _EARLY_KEYS.get(key, key)) not in readers:
                parser.raise_error(f"an encoding has no '{key}', only {', '.join(readers)}", at)
            if key in fields:
                parser.raise_error(f"'{key}' is given twice", at)
            parser.parse_punctuation("=")
            fields[key] = readers[key]()
            if parser._current_token.text != "}":
                parser.parse_punctuation(",", " or '}'")
        return fields

    def _list(self, brackets: str, read: Callable[[], Any], optional: bool = False) -> list[Any]:
        if optional and self.parser._current_token.text != brackets[0]:
            return []
        return self.parser.parse_comma_separated_list(self.parser.Delimiter(tuple(brackets)), read)

    def _attribute(self, kind: Any, description: str) -> Any:
        at, attr = self.parser.pos, self.parser.parse_optional_attribute()
        if not isinstance(attr, kind):
            self.parser.raise_error(f"expected {description}", at)
        return attr

    def _number(self) -> Attribute:
        number = self.parser.parse_attribute()
        kinds = builtin.IntegerAttr | builtin.FloatAttr | ComplexNumberAttr
        require(isinstance(number, kinds), "explicitVal and implicitVal are numbers")
        return number

    def _width(self) -> int:
        at = self.parser.pos
        bits: int = self._attribute(builtin.IntegerAttr, "a number of bits").value.data
        if bits not in (0, 8, 16, 32, 64):
            self.parser.raise_error(f"a width is 8, 16, 32 or 64, or 0 for index, not {bits}", at)
        return bits

    def _map(self) -> AffineMap:
        self._list("[]", lambda: self._declare(self.symbols), optional=True)
        self._list("{}", lambda: self._declare(self.level_names), optional=True)
        self._list("()", self._dimension)
        self.parser.parse_punctuation("->")
        at, results = self.parser.pos, self._list("()", self._level)
        if len(self.level_names) not in (0, len(results)):
            declared = len(self.level_names)
            self.parser.raise_error(f"{declared} levels are declared, but {len(results)} given", at)
        return AffineMap(len(self.dimensions), len(self.symbols), tuple(results))

    def _declare(self, names: list[str]) -> None:
        at, name = self.parser.pos, self.parser.parse_identifier()
        if name in self.symbols + self.level_names + self.dimensions:
            self.parser.raise_error(f"'{name}' is declared twice", at)
        names.append(name)

    def _dimension(self) -> None:
        self._declare(self.dimensions)
        if self.parser.parse_optional_punctuation("="):
            self.inverse.append(self.expressions.expression(self.level_names, self.symbols))
        self.slices.append(self._slice() if self.parser.parse_optional_punctuation(":") else None)

    def _slice(self) -> Slice:
        parser, at = self.parser, self.parser.pos
        parser.parse_characters("#sparse_tensor", ", as in #sparse_tensor<slice(0, 4, 1)>")
        with parser.in_angle_brackets():
            parser.parse_keyword("slice")
            given = self._list("()", parser._parse_int_or_question)
        numbers = [None if number == "?" else number for number in given]
        pairs = zip(numbers, (0, 1, 1), strict=False)
        if len(numbers) != 3 or any(n is not None and n < least for n, least in pairs):
            parser.raise_error("a slice has an offset from 0, and a size and stride from 1", at)
        return Slice(*numbers)

    def _level(self) -> AffineExpr:
        parser: Any = self.parser
        if self.level_names:
            due = self.level_names[len(self.levels) :]
            if not due or not parser.parse_optional_keyword(due[0]):
                parser.raise_error(f"the levels are declared as {', '.join(self.level_names)}")
            parser.parse_punctuation("=")
        expression = self.expressions.expression(self.dimensions, self.symbols)
        parser.parse_punctuation(":", " and the level's type")
        at = parser.pos
        name = parser.expect(parser.parse_optional_identifier, "expected a level such as dense")
        if name == "custom":
            functions = tuple(self._list("()", self._function))
            self._add(LevelType(name, functions=functions, symbols=parser.symbols), at)
            parser.custom_levels.append((self.levels[-1], at))
        else:
            numbers = self._list("[]", parser.parse_integer, optional=True)
            properties = self._list("()", parser.parse_identifier, optional=True)
            self._add(LevelType(name, tuple(numbers), _in_order(properties)), at)
        return expression

    def _function(self) -> tuple[str, str]:
        method = self.parser.parse_identifier()
        self.parser.parse_punctuation("=")
        at, name = self.parser.pos, self.parser.parse_symbol_name().data
        if not self.parser.lexer.bare_identifier_regex.fullmatch(name):  # type: ignore[attr-defined]
            self.parser.raise_error("the name of a level's function cannot need quotes", at)
        return method, name

    def _early_level(self) -> None:
        at, text = self.parser.pos, self.parser.parse_str_literal()
        text = text.replace("_", "-").replace("compressed-hi", "loose-compressed")
        name, *suffixes = text.replace("loose-", "loose_").split("-")
        properties = [_EARLY_PROPERTIES.get(suffix, suffix) for suffix in suffixes]
        self._add(LevelType(name, (), _in_order(properties)), at)

    def _add(self, level: LevelType, at: int) -> None:
        if problem := _problem(level):
            self.parser.raise_error(problem, at)
        self.levels.append(level)


def _in_order(properties: list[str]) -> tuple[str, ...]:
    known = [name for name in PROPERTIES if name in properties]
    return tuple(dict.fromkeys(known + properties))


def _problem(level: LevelType) -> str | None:
    if level.name == "custom":
        methods = sorted(method for method, _ in level.functions)
        if methods not in (["entry", "slots"], ["entry", "locate", "slots"]):
            return "a custom level names functions for slots and entry, and perhaps for locate"
    elif level.name not in STANDARD:
        try:
            spelling.read_levels([str(level)])
        except FormatError as error:
            return str(error).replace("a Level object", "a level from a plugin")
    elif unknown := [name for name in level.properties if name not in PROPERTIES]:
        return f"a level cannot be '{unknown[0]}', only {', '.join(PROPERTIES)}"
    elif level.name != "structured":
        return f"{level.name} takes no numbers" if level.numbers else None
    elif len(level.numbers) != 2 or not 0 <= level.numbers[0] <= level.numbers[1] < 256:
        return "structured[n, m] needs 0 <= n <= m < 256"
    return None
