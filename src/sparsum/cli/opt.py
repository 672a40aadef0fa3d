"""`sparsum opt`: MLIR text in, MLIR text out."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sparsum.errors import MlirError
from sparsum.files import streams

_MARKER = "// -----"
_SPLIT = re.compile(r"// -----(?!-)")
_EXPECTED = re.compile(
    r"//.*?\bexpected-(error|remark)(?:-re)?\s*(?:@([+-]\d+|above|below))?\s*\{\{"
)
_FLAGS = {
    "sparsification": "rewrite kernels on sparse tensors into loops",
    "canonicalize": "fold splats of constants",
    "split-input-file": f"treat the parts between lines of '{_MARKER}' apart",
    "verify-diagnostics": "succeed if errors and remarks are on the lines that expect them",
    "allow-unregistered-dialect": "accept unknown operations in the generic form",
}


class _Message(NamedTuple):
    kind: str
    line: int
    text: str


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "opt",
        help="verify, transform and print MLIR text",
        description="Parses, verifies and prints MLIR text. Flags take one dash or two.",
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", help="default: -, the standard input")
    parser.add_argument("-o", "--o", dest="output", metavar="FILE", default="-")
    for flag, help in _FLAGS.items():
        parser.add_argument(f"--{flag}", f"-{flag}", action="store_true", help=help)
    parser.add_argument(
        "--plugin",
        "-plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file that defines levels or element types",
    )
    flag = "mlir-print-elementsattrs-with-hex-if-larger"
    parser.add_argument(
        f"--{flag}",
        f"-{flag}",
        dest="literals",
        type=int,
        default=100,
        metavar="N",
        help="-1 for never",
    )
    parser.set_defaults(run=_run)


def read_text(path: str) -> tuple[str, str]:
    """A file or the standard input, and the name by which messages call it."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    name = "<stdin>" if path == "-" else path
    try:
        return data.decode("utf-8-sig"), name
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MlirError(f"{name}:{line}: error: this is not text in UTF-8", line) from None


def _run(arguments: argparse.Namespace) -> None:
    from sparsum.mlir import plugins

    for plugin in arguments.plugin:
        plugins.load(plugin)
    text, name = read_text(arguments.file)
    outputs, failed = [], False
    for part in _parts(text) if arguments.split_input_file else [text]:
        output, messages = _process(part, name, arguments)
        if arguments.verify_diagnostics:
            messages = _surprises(part, name, messages)
        for message in messages:
            print(message.text, file=sys.stderr)
            failed |= message.kind == "error"
        outputs.append(output)
    if arguments.output == "-":
        sys.stdout.write(f"{_MARKER}\n".join(outputs))
    elif not failed:
        streams.replace(arguments.output, f"{_MARKER}\n".join(outputs).encode())
    if failed:
        raise SystemExit(1)


def _parts(text: str) -> Iterator[str]:
    """Each part, after enough empty lines to keep its line numbers."""
    lines = 0
    for part in re.split(f"(?={_SPLIT.pattern})", text):
        yield "\n" * lines + part
        lines += part.count("\n")


def _process(text: str, name: str, arguments: argparse.Namespace) -> tuple[str, list[_Message]]:
    from sparsum.mlir import syntax
    from sparsum.mlir.syntax.diagnostics import remarks

    messages: list[_Message] = []
    token = remarks.set(lambda text, line: messages.append(_Message("remark", line, text)))
    try:
        module = syntax.parse(text, name, arguments.allow_unregistered_dialect)
        if arguments.canonicalize:
            syntax.fold_splats(module)
        if arguments.sparsification:
            from sparsum.mlir.sparsify import sparsify

            sparsify(module)
        most = arguments.literals if arguments.literals >= 0 else sys.maxsize
        return syntax.show(module, most), messages
    except MlirError as error:
        return "", [*messages, _Message("error", error.line, str(error))]
    finally:
        remarks.reset(token)


def _surprises(text: str, name: str, messages: list[_Message]) -> list[_Message]:
    """Errors for the messages that no line expects, and the expectations that none meets.

    The words are not compared, since those in a test are usually MLIR's.
    """
    expected = set(_expectations(text))
    unmet = sorted(expected - {(message.kind, message.line) for message in messages})
    return [
        *(m._replace(kind="error") for m in messages if (m.kind, m.line) not in expected),
        *(
            _Message("error", line, f"{name}:{line}: error: the {kind} expected here did not come")
            for kind, line in unmet
        ),
    ]


def _expectations(text: str) -> Iterator[tuple[str, int]]:
    lines = enumerate(text.split("\n"), 1)
    marks = {
        n: mark for n, line in lines if "expected-" in line and (mark := _EXPECTED.search(line))
    }
    for number, mark in marks.items():
        kind, offset = mark.groups("0")
        step = {"above": -1, "below": 1}.get(offset, 0)
        line = number + (step or int(offset))
        while step and line in marks:
            line += step
        yield kind, line
