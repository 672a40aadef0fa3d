"""Levels whose methods are `func.func`s."""

from sparsum.errors import FormatError
from sparsum.formats.level import Level
from sparsum.mlir.syntax.encoding import LevelType


def level_from(level: LevelType) -> Level:
    raise FormatError(f"{level} cannot be stored")
