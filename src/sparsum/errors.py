"""The exceptions. Each also derives from the built-in type that NumPy would raise."""

import re

import numpy as np

_LONG_LINE = re.compile(r"^(.{500}).{20,}(.{300})$", re.MULTILINE)


class SparsumError(Exception):
    """The base of every error that Sparsum raises on purpose."""

    def __str__(self) -> str:
        """Messages quote their input, which may be of any length."""
        return _LONG_LINE.sub(r"\1 ... \2", super().__str__())


class ArgumentError(SparsumError, ValueError):
    """An argument has the right type but a value that makes no sense."""


class ShapeError(SparsumError, ValueError):
    """Shapes do not agree with each other or with the subscripts."""


class AxisError(SparsumError, np.exceptions.AxisError):
    """An axis is out of range."""


class FormatError(SparsumError, ValueError):
    """A format is malformed, or the data does not fit it."""


class FileError(SparsumError, ValueError):
    """A file's content is malformed, or its kind cannot hold the tensor."""


class UnsupportedTypeError(SparsumError, TypeError):
    """An object or a dtype cannot be used for this operation."""


class OutOfMemoryError(SparsumError, MemoryError):
    """A buffer would not fit in the available memory, and was not allocated."""


class ScalarOverflowError(SparsumError, OverflowError):
    """A Python integer does not fit the type that it is combined with."""


class BoundsError(SparsumError, IndexError):
    """Generated code that checks its accesses was about to leave a buffer."""


class DeviceError(SparsumError, ValueError):
    """A device is not there, cannot do what is asked, or does not hold all the operands."""


class TracingError(SparsumError, TypeError):
    """A function under `jit` needs something that is not known until it has run."""


class IndexingError(SparsumError, IndexError):
    """A tensor cannot be subscripted in this way."""


class NotationError(SparsumError, ValueError):
    """Index notation is malformed."""


class ScheduleError(SparsumError, ValueError):
    """A schedule is malformed, or asks for loops that cannot compute the expression."""


class MlirError(SparsumError, ValueError):
    """MLIR text is malformed, or cannot be run. `line` and `column` count from 1, or are 0."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


class AttributeMissingError(SparsumError, AttributeError):
    """A tensor's format has no such buffer."""


class ExportError(SparsumError, BufferError):
    """A tensor cannot be handed over as one buffer."""
