"""Errors and remarks that point at the text."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Data, Operation
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Span

from sparsum.errors import MlirError

_REACH = 100  # So many characters are quoted on each side of the caret.


@dataclass(frozen=True)
class Text(Input[str]):
    """`aliases` has the names that it gives to attributes, by which messages call them too."""

    aliases: dict[str, Attribute] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Source(Data[Span[str]]):
    """An operation's `location`. It keeps the text, so that a message can quote the line."""

    name = "sparsum.source"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Span[str]:
        parser.raise_error("a source location has no syntax")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.get_location()}>")


def _to_stderr(text: str, line: int) -> None:
    print(text, file=sys.stderr)


# Where remarks go, each with its line.
remarks: ContextVar[Callable[[str, int], None]] = ContextVar("remarks", default=_to_stderr)


def require(condition: object, message: str) -> None:
    """For verifiers. Whoever runs them adds the place."""
    if not condition:
        raise VerifyException(message)


def place(op: Operation, span: Span[str]) -> None:
    """Says where an operation is, and with it those inside that the text only implies."""
    op.location = Source(span)  # type: ignore[assignment]
    for region in op.regions:
        for block in region.blocks:
            for inner in block.ops:
                if isinstance(inner.location, UnknownLoc):
                    place(inner, span)


def error_in(span: Span[str] | None, message: str) -> MlirError:
    return MlirError(*describe(span, "error", message))


def error_at(op: Operation, message: str) -> MlirError:
    return error_in(_span_of(op), message)


def remark_at(op: Operation, message: str) -> None:
    text, line, _ = describe(_span_of(op), "remark", message)
    remarks.get()(text, line)


def describe(
    span: Span[str] | None, kind: Literal["error", "remark"], message: str
) -> tuple[str, int, int]:
    """The message with its place, the line and a caret; and the line and column."""
    if span is None:
        return f"{kind}: {message}", 0, 0
    source, at = span.input, min(span.start, span.input.len)
    aliases = source.aliases if isinstance(source, Text) else {}
    for alias, attr in aliases.items():
        if attr.name == "sparse_tensor.encoding":
            message = message.replace(str(attr), alias)
    start, stop = source.get_start_of_line(at), source.get_end_of_line(at)
    line, column = source.content.count("\n", 0, start) + 1, at - start + 1
    before, after = source.content[start:at], source.content[at:stop]
    if len(before) > _REACH:
        before = "..." + before[-_REACH:]
    if len(after) > _REACH:
        after = after[:_REACH] + "..."
    quoted = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
    header = f"{source.name}:{line}:{column}: {kind}: {message}"
    return f"{header}\n{quoted}\n{' ' * len(before)}^", line, column


def _span_of(op: Operation | None) -> Span[str] | None:
    while op is not None:
        location: object = op.location
        if isinstance(location, Source):
            return location.data
        op = op.parent_op()
    return None


def reason(error: Exception) -> str:
    """One line on what xDSL or a verifier raised."""
    if isinstance(error, RecursionError):
        return "this is nested too deeply"
    text = error.msg if isinstance(error, ParseError) else str(error)
    text = " ".join(text.replace(" does not verify:", ":").split()).rstrip("!.")
    if isinstance(error, LookupError | AttributeError) or not text:
        return "this is malformed"
    return text[0].lower() + text[1:] if text[1:2].islower() else text
