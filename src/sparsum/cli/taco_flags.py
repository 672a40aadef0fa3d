"""Reads TACO's command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sparsum.errors import ArgumentError
from sparsum.formats.format import Format
from sparsum.scalar.dtypes import DType

USAGE = """\
usage: sparsum taco "A(i,j)=B(i,k)*C(k,j)" [flags]

  -f=B:ds[:1,0]        the format: d dense, s compressed, u compressed with repeats,
                       q singleton, c singleton with repeats; then the level order
  -t=B:float           the type of the values (default double)
  -d=i:100 -d=B:10,20  the size of an index or of a tensor (default 42)
  -s="split(i,a,b,8)"  scheduling commands
  -i=B:file -o=A:file  read an operand, write a tensor
  -g=B:s               generate an operand: d counting, u ones, r random, s sparse,
                       h hypersparse, v sparse columns, l sparse rows, f banded, b blocks
  -time[=repeats]      time the computation
  -nthreads=n          the thread count
  -prefix=p            a prefix for the names of the C functions
  -print-compute (the default), -print-assembly, -print-evaluate, -print-kernels
  -print-concrete      the loop nest
  -print-nocolor       accepted; output is never coloured
  -write-source=file   write all three C functions"""

_LEVELS = {
    "d": "dense",
    "s": "compressed",
    "u": "compressed(nonunique)",
    "q": "singleton",
    "c": "singleton(nonunique)",
}
_C_TYPES = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"}
_TYPES = {
    **{
        name: name
        for name in ("bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
    },
    **{u + name: u + type for u in ("", "u") for name, type in _C_TYPES.items()},
    "float": "float32",
    "double": "float64",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
}
_PRINTS = ("compute", "assembly", "evaluate", "kernels", "concrete", "nocolor")


@dataclass
class Flags:
    expression: str = ""
    formats: dict[str, Format] = field(default_factory=dict)
    types: dict[str, DType] = field(default_factory=dict)
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    generated: dict[str, str] = field(default_factory=dict)
    schedule: list[str] = field(default_factory=list)
    prints: set[str] = field(default_factory=set)
    repeats: int = 0
    threads: int | None = None
    prefix: str = ""
    source_file: str | None = None


def parse(argv: Sequence[str]) -> Flags:
    flags = Flags()
    for argument in argv:
        if argument.startswith("-"):
            _read_flag(flags, argument)
        elif flags.expression:
            raise ArgumentError(f"there are two expressions: quote {flags.expression!r} as one")
        else:
            flags.expression = argument
    if not flags.expression:
        raise ArgumentError("there is no expression; see sparsum taco -help")
    return flags


def _read_flag(flags: Flags, argument: str) -> None:
    flag, _, value = argument.partition("=")
    name, _, detail = value.partition(":")

    def expect(pattern: str, text: str, example: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ArgumentError(f"cannot read {argument}: write it like {flag}={example}")
        return text

    def numbers(text: str, example: str) -> tuple[int, ...]:
        return tuple(map(int, expect(r"\d{1,18}(,\d{1,18})*", text, example).split(",")))

    match flag:
        case "-f":
            letters, _, order = detail.partition(":")
            levels = [_LEVELS[letter] for letter in expect("[dsuqc]*", letters, "B:ds:0,1")]
            flags.formats[name] = Format(
                levels, order=numbers(order, "B:ds:0,1") if order else None
            )
        case "-t":
            flags.types[name] = np.dtype(_TYPES[expect("|".join(_TYPES), detail, "B:float")])
        case "-d":
            flags.sizes[name] = numbers(detail, "i:100")
        case "-i" | "-o":
            (flags.inputs if flag == "-i" else flags.outputs)[name] = expect(
                ".+", detail, "B:B.mtx"
            )
        case "-g":
            flags.generated[name] = expect("[dursvhlfb]", detail, "B:s")
        case "-s":
            flags.schedule.append(value)
        case "-time":
            flags.repeats = int(expect(r"[1-9]\d{0,8}", value or "1", "10"))
        case "-nthreads":
            flags.threads = numbers(value, "4")[0]
        case "-prefix":
            flags.prefix = expect(r"[A-Za-z_]\w*", value, "spmv_")
        case "-write-source":
            flags.source_file = expect(".+", value, "kernel.c")
        case _ if flag.removeprefix("-print-") in _PRINTS:
            flags.prints.add(flag.removeprefix("-print-"))
        case _:
            raise ArgumentError(
                f"{flag} is not a flag that sparsum taco has; see sparsum taco -help"
            )
