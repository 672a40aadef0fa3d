"""The kernel that reads lines of numbers on all threads.

It takes only what it is sure of. It leaves an unusual real number, such as `inf`, to its caller,
and refuses a block with anything else that it does not expect.
"""

import re
from collections.abc import Callable
from functools import cache

import numpy as np

from sparsum import loops as ir
from sparsum.backend.target import host
from sparsum.errors import FileError
from sparsum.files.decimals import Cursor, is_one_of
from sparsum.files.entries import Array, Shape
from sparsum.files.fields import Field
from sparsum.formats.storage import pack
from sparsum.formats.types import NARROW_LIMIT
from sparsum.lower.operands import Parameters
from sparsum.lower.team import exclusive_scan
from sparsum.runtime.launch import Executable, loaded
from sparsum.scalar.dtypes import INDEX, INT32, INT64, UINT64, DType
from sparsum.vectorize import vectorize

_BLANK, _BREAK = " \t", "\n\r"
_WORD = re.compile(rb"[^ \t\n\r]+")
# In place of an unusual number, the kernel leaves a NaN that holds the number's offset.
_UNREAD = 0x7FF8 << 48


def scan(
    block: bytes, comment: str, limits: Shape, field: Field, parse: Callable[[list[str]], Array]
) -> list[tuple[Array, Array]]:
    """Runs of zero-based coordinates and the numbers of their values, or a `ValueError`.

    `block` ends with a line break. `parse` gives the values of unusual words.
    """
    assert block.endswith(b"\n")
    index = INT32 if max(limits, default=0) <= NARROW_LIMIT else INT64
    arguments = pack(ord(comment), field.width), np.frombuffer(block, np.uint8)
    kernel = _kernel(index, field.part is np.float64)
    coords, numbers, starts, stops, unread = kernel((*arguments, np.array(limits, INDEX)), "a file")
    coords = coords.reshape(len(limits), starts[-1])
    numbers = numbers.reshape(starts[-1], field.width)
    runs = []
    for run, has_unread in zip(map(slice, starts, stops), unread, strict=True):
        parts = numbers[run].view(field.part)
        if has_unread:
            holes = np.isnan(parts)
            offsets = (numbers[run][holes] - _UNREAD).tolist()
            words = filter(None, (_WORD.match(block, offset) for offset in offsets))
            parts[holes] = parse([word[0].decode("ascii") for word in words])
        runs.append((coords[:, run], parts))
    return runs


@cache
def _kernel(index: DType, real: bool) -> Executable:
    with ir.trace() as body:
        parameters = Parameters()
        results = tuple(result.memory for result in _scan(parameters, index, real))
    kernel = ir.Kernel(tuple(parameters.words), tuple(body), results)
    return loaded(vectorize(kernel, host().masked_memory))


def _scan(parameters: Parameters, index: DType, real: bool) -> list[ir.Buffer]:
    """The text is cut into even parts, and each takes the lines that start in it."""
    comment, width, team = parameters.word("comment"), parameters.word("width"), parameters.team
    text, limits = parameters.vector("text", np.dtype(np.uint8)), parameters.vector("limits", INDEX)
    size, rank = text.length, limits.length
    parts = team.workers(size // 4)

    starts = ir.allocate("starts", INDEX, parts + 1)
    with team.chunks(size, parts) as (part, start, stop):
        breaks = ir.var("breaks", 0)
        with ir.loop("at", start, stop, lanes=16) as at:
            ir.update(breaks, is_one_of(text.load(at), _BREAK))
        starts[part] = ir.minimum(breaks, (stop - start) // (2 * (rank + width))) + 1
    starts[parts] = rows = exclusive_scan(starts, parts)

    coords = ir.allocate("coordinates", index, rank * rows)
    numbers = ir.allocate("numbers", UINT64, rows * width)
    stops, unread = ir.allocate("stops", INDEX, parts), ir.allocate("unread", INDEX, parts, True)
    with team.chunks(size, parts) as (part, start, stop):
        cursor, row = Cursor(text, start), ir.var("row", starts[part])
        with ir.when(start > 0):
            cursor.skip_while(~is_one_of(text[cursor.at - 1], _BREAK))
        with ir.while_(cursor.at < stop):
            cursor.skip_while(cursor.sees(_BLANK))
            is_over = cursor.sees(_BREAK) | (cursor.byte == comment)
            with ir.when(~is_over):
                with ir.loop("axis", 0, rank) as axis:
                    coords[axis * rows + row] = _coordinate(cursor, limits[axis])
                with ir.loop("column", 0, width) as column:
                    number = _real(cursor, unread.after(part)) if real else _integer(cursor)
                    numbers[row * width + column] = number
                _expect(is_over)
                ir.update(row, 1)
            cursor.skip_while(~cursor.sees(_BREAK))
            ir.update(cursor.at, 1)
        stops[part] = row
    return [coords, numbers, starts, stops, unread]


def _coordinate(cursor: Cursor, limit: ir.Expr) -> ir.Expr:
    cursor.take("+")
    number, fits = cursor.natural()
    _end_word(cursor, fits & (number - 1 < ir.cast(limit, UINT64)))
    return number - 1


def _integer(cursor: Cursor) -> ir.Expr:
    number, fits = cursor.integer()
    _end_word(cursor, fits)
    return number


def _real(cursor: Cursor, unread: ir.Buffer) -> ir.Expr:
    start = ir.let("start", cursor.at)
    bits, certain = cursor.real()
    number, in_word = ir.var("number", bits), cursor.byte > ord(" ")
    with ir.when(~certain | in_word):
        cursor.skip_while(in_word)
        ir.assign(number, _UNREAD + start)
        unread[0] = 1
    _end_word(cursor, cursor.at > start)
    return number


def _end_word(cursor: Cursor, valid: ir.Expr) -> None:
    _expect(valid & cursor.sees(_BLANK + _BREAK))
    cursor.skip_while(cursor.sees(_BLANK))


def _expect(condition: ir.Expr) -> None:
    ir.require(condition, FileError, "a line is not as expected")
