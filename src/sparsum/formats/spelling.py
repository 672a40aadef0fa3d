"""Reads and writes the text of levels, of MLIR's maps, and of named formats."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from sparsum.errors import FormatError
from sparsum.formats.level import Level
from sparsum.formats.levels.bitmap import Bitmap
from sparsum.formats.levels.compressed import Compressed
from sparsum.formats.levels.delta import Delta
from sparsum.formats.levels.dense import Batch, Dense
from sparsum.formats.levels.hashed import Hashed
from sparsum.formats.levels.interleaved import (
    InterleavedHead,
    InterleavedTail,
    LooseInterleavedHead,
)
from sparsum.formats.levels.loose import LooseCompressed
from sparsum.formats.levels.padded import Padded
from sparsum.formats.levels.singleton import Singleton
from sparsum.formats.levels.sliced import Sliced, Sorted
from sparsum.formats.levels.structured import Structured
from sparsum.formats.maps import Difference, Digit, Variable, dimensions_of, renamed


class Layout(NamedTuple):
    levels: tuple[Level, ...]
    map: tuple[Variable, ...]


_LEVELS: dict[str, Callable[..., Level]] = {
    "dense": Dense,
    "batch": Batch,
    "compressed": Compressed,
    "loose_compressed": LooseCompressed,
    "singleton": Singleton,
    "hashed": Hashed,
    "bitmap": Bitmap,
    "delta": Delta,
    "structured": Structured,
    "padded": Padded,
    "sorted": Sorted,
    "sliced": Sliced,
}

MATRIX_FORMATS = {
    "csr": "(i, j) -> (i : dense, j : compressed)",
    "csc": "(i, j) -> (j : dense, i : compressed)",
    "dcsr": "(i, j) -> (i : compressed, j : compressed)",
    "dcsc": "(i, j) -> (j : compressed, i : compressed)",
    "dia": "(i, j) -> (j - i : compressed, j : bitmap)",
    "ell": "(i, j) -> (i : dense, j : padded)",
    "sell": "(i, j) -> (i : sorted, j : sliced)",
}

# Names with two numbers, and the maps that they stand for.
_TEMPLATES = {
    "bsr({0},{1})": "(i, j) -> (i floordiv {0} : dense, j floordiv {1} : compressed, "
    "i mod {0} : dense, j mod {1} : dense)",
    "sell({0},{1})": "(i, j) -> (i : sorted[{1}], j : sliced[{0}])",
    "{0}:{1}": "(i, j) -> (i : dense, j floordiv {1} : dense, j mod {1} : structured[{0}, {1}])",
}


def _coo(rank: int, storage: str = "soa") -> list[str]:
    if rank < 2:
        return ["compressed"] * rank
    middle = [f"singleton(nonunique, {storage})"] * (rank - 2)
    return ["compressed(nonunique)", *middle, f"singleton({storage})"]


# Formats of any rank. A later one gives the name where two coincide.
FAMILIES: dict[str, Callable[[int], list[str]]] = {
    "csl": lambda rank: ["compressed"] * min(rank, 1) + _coo(max(rank - 1, 0)),
    "coo(aos)": lambda rank: _coo(rank, "aos"),
    "coo": _coo,
    "csf": lambda rank: ["compressed"] * rank,
    "dense": lambda rank: ["dense"] * rank,
}

_LONGEST = 10_000
_LEVEL = re.compile(r"(\w+)(?:\[(\d{1,9}(?:,\d{1,9})*)\])?(?:\(([\w,]*)\))?")
_COMMA = r",(?![^(\[]*[)\]])"  # One inside brackets belongs to a level.
_MAP = re.compile(r"\s*(?:map\s*=\s*)?\(([\w\s,]*)\)\s*->\s*\((.*)\)\s*", re.DOTALL)
_DIGIT = re.compile(r"([A-Za-z_]\w*)((?:\s+(?:floordiv|mod)\s+\d{1,18})*)")
_DIFFERENCE = re.compile(r"([A-Za-z_]\w*)\s*-\s*([A-Za-z_]\w*)")


def compact(text: str) -> str:
    return re.sub(r"\s", "", text)


def read(text: str) -> Layout:
    """The layout of a map, of a named matrix format, or of levels with commas between."""
    if len(text) > _LONGEST:
        raise FormatError(f"the text of a format has at most {_LONGEST} characters")
    if "->" in text:
        return _read_map(text)
    name = compact(text).lower()
    if name in MATRIX_FORMATS:
        return _read_map(MATRIX_FORMATS[name])
    numbers = re.findall(r"\d+", name)
    for spelling, template in _TEMPLATES.items():
        if len(numbers) == 2 and name == spelling.format(*numbers):
            return _read_map(template.format(*numbers))
    if len(parts := re.split(_COMMA, name)) > 1:
        return Layout(read_levels(parts), tuple(range(len(parts))))
    known = ", ".join([*MATRIX_FORMATS, *FAMILIES, "bsr(2,2)", "2:4"])
    raise FormatError(
        f"unknown format {text!r}: use a name ({known}), one level for each dimension, or a map"
    )


def name_of(layout: Layout, rank: int) -> str | None:
    names = [*MATRIX_FORMATS] if rank == 2 else []
    moduli = [v.modulus for v in layout.map if isinstance(v, Digit) and v.modulus]
    match layout.levels:
        case (_, _, _, _) if len(moduli) == 2:
            names.append("bsr({},{})".format(*moduli))
        case (_, _, Structured() as last):
            names.append(f"{last.n}:{last.m}")
        case (Sorted() as first, Sliced() as last):
            names.append(f"sell({last.lanes},{first.window})")
    known = {name: read(name) for name in names}
    for name in reversed(FAMILIES):
        known[name] = Layout(read_levels(FAMILIES[name](rank)), tuple(range(rank)))
    return next((name for name in known if known[name] == layout), None) if rank else "dense"


def read_levels(specs: Sequence[str | Level]) -> tuple[Level, ...]:
    levels = [spec if isinstance(spec, Level) else _read_level(spec) for spec in specs]
    for number, level in enumerate(levels):
        before = levels[number - 1] if number else None
        if isinstance(level, Batch) and not isinstance(before, Batch | None):
            raise FormatError("batch levels come before all others")
        if isinstance(level, InterleavedTail) and not isinstance(before, InterleavedTail):
            if not (isinstance(before, Compressed | LooseCompressed) and before.nonunique):
                raise FormatError("singleton(aos) must follow compressed(nonunique)")
            tails = len(
                [*takewhile(lambda tail: isinstance(tail, InterleavedTail), levels[number:])]
            )
            head = InterleavedHead if isinstance(before, Compressed) else LooseInterleavedHead
            levels[number - 1] = head(1 + tails, before.nonordered)
    return tuple(levels)


def _read_level(spec: object) -> Level:
    if isinstance(spec, type):
        raise FormatError(f"a format takes an instance of a level: write {spec.__name__}()")
    match = _LEVEL.fullmatch(compact(spec)) if isinstance(spec, str) else None
    make = match and (_LEVELS.get(match[1]) or Level.named.get(match[1]))
    if not match or not make:
        raise FormatError(f"unknown level {spec!r}: use {', '.join(_LEVELS)}, or a Level object")
    properties = set(filter(None, (match[3] or "").split(",")))
    if make is Singleton:
        make = InterleavedTail if "aos" in properties else Singleton
        properties -= {"aos", "soa"}
    numbers = [int(number) for number in match[2].split(",")] if match[2] else []
    try:
        return make(*numbers, **dict.fromkeys(properties, True))
    except TypeError:
        raise FormatError(
            f"{match[1]} does not take the numbers or properties in {spec!r}"
        ) from None


def _read_map(text: str) -> Layout:
    if not (match := _MAP.fullmatch(text)):
        raise FormatError(f"a map looks like {MATRIX_FORMATS['csr']!r}, not like {text!r}")
    names = re.findall(r"\w+", match[1])
    if len(set(names)) != len(names):
        raise FormatError(f"a dimension is named twice in {text!r}")
    parts = re.split(_COMMA, match[2]) if match[2].strip() else []
    pairs = [part.partition(":") for part in parts]
    if not all(colon for _, colon, _ in pairs):
        raise FormatError(f"each level of {text!r} must be written 'expression : level'")
    variables = tuple(_read_variable(expression, names) for expression, _, _ in pairs)
    if {d for variable in variables for d in dimensions_of(variable)} != set(range(len(names))):
        raise FormatError(f"{text!r} does not store every dimension")
    return Layout(read_levels([level for _, _, level in pairs]), variables)


def _read_variable(text: str, names: list[str]) -> Variable:
    def dimension(name: str) -> int:
        if name not in names:
            raise FormatError(f"{name!r} in {text.strip()!r} is not a dimension of the map")
        return names.index(name)

    # These operators associate to the left, so parentheses can only say so again.
    bare = re.sub(r"[()]", " ", text).strip()
    if match := _DIFFERENCE.fullmatch(bare):
        return Difference(dimension(match[1]), dimension(match[2]))
    if not (match := _DIGIT.fullmatch(bare)):
        raise FormatError(f"cannot store {text.strip()!r}: use i, i floordiv n, i mod n, or j - i")
    divisor, modulus = 1, None
    for operator, digits in re.findall(r"(\w+)\s+(\d+)", match[2]):
        if not (number := int(digits)) or (modulus or 0) % number:
            raise FormatError(f"{number} does not divide the block in {text.strip()!r}")
        if operator == "mod":
            modulus = number
        else:
            divisor, modulus = divisor * number, modulus and modulus // number
    return Digit(dimension(match[1]), divisor, modulus) if match[2] else dimension(match[1])


def write_map(layout: Layout, rank: int) -> str:
    names = ["ijklmn"[d] if rank <= 6 else f"d{d}" for d in range(rank)]
    levels = (
        f"{_write_variable(renamed(v, names))} : {level}" for level, v in zip(*layout, strict=True)
    )
    return f"({', '.join(names)}) -> ({', '.join(levels)})"


def _write_variable(variable: Variable) -> str:
    if isinstance(variable, Difference):
        return f"{variable.plus} - {variable.minus}"
    if not isinstance(variable, Digit):
        return str(variable)
    divides = variable.divisor > 1 or not variable.modulus
    return (
        f"{variable.of}"
        + f" floordiv {variable.divisor}" * divides
        + f" mod {variable.modulus}" * bool(variable.modulus)
    )
