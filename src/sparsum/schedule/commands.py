"""Scheduling commands, in TACO's spelling, and the demands that they make of a loop nest."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from sparsum.errors import ScheduleError, UnsupportedTypeError
from sparsum.formats.maps import Digit, Variable, dimensions_of

_USAGE = {
    "split": "split(i, outer, inner, size)",
    "fuse": "fuse(outer, inner, fused)",
    "collapse": "collapse(outer, inner, fused)",
    "pos": "pos(i, position, tensor)",
    "reorder": "reorder(i, j, ...)",
    "precompute": "precompute(expression, i, workspace_i)",
    "bound": "bound(i, bounded, size, MaxExact)",
    "unroll": "unroll(i, times)",
    "parallelize": "parallelize(i, CPUThread, NoRaces)",
    "vectorize": "vectorize(i)",
}
_MOST_COMMANDS = 64
_MOST_COPIES = 256  # LLVM takes seconds over thousands, and Ctrl-C has to wait for it.
_GPU_UNITS = ("GPUBlock", "GPUWarp", "GPUThread")
_RACES = ("NoRaces", "IgnoreRaces", "Atomics", "Temporary", "ParallelReduction")


class Command(NamedTuple):
    name: str
    args: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({','.join(self.args)})"

    def refuse(self, reason: str) -> NoReturn:
        raise ScheduleError(f"{self}: {reason}")

    def number(self, place: int) -> int:
        if not re.fullmatch(r"0*[1-9][0-9]{0,17}", self.args[place]):
            self.refuse(f"{self.args[place]} is not a positive whole number")
        return int(self.args[place])

    def check_bound(self, extent: int) -> None:
        size = self.number(2)
        if extent > size or (extent < size and self.args[3] == "MaxExact"):
            self.refuse(f"{self.args[0]} goes to {extent}")


class Grid(NamedTuple):
    """What is asked of a GPU, whose groups of threads take the outermost loop's iterations."""

    groups: int = 0  # In each block, if the schedule says.
    lanes: tuple[Variable, Command] | None = None  # The loop along which a warp takes turns.
    share: tuple[int, Command] | None = None  # The entries that a group takes instead.


@dataclass(frozen=True)
class Schedule:
    """What is asked of a nest. Whatever is not asked is the planner's to choose.

    `loops` are all of them, outermost first, and a loop over tiles is the `Digit` that numbers
    them. That order binds only if it is `ordered`. Each demand is kept with its command, to be
    named if it cannot be met.
    """

    loops: tuple[Variable, ...] = ()
    ordered: bool = False
    threads: tuple[Variable, Command] | None = None
    lanes: tuple[tuple[Variable, Command], ...] = ()
    unrolled: tuple[tuple[Variable, int], ...] = ()
    bounds: tuple[tuple[Variable, Command], ...] = ()
    positions: tuple[tuple[Variable, Command], ...] = ()
    share: int | None = None  # The work in each part that a thread takes.
    grid: Grid | None = None


def read(text: Sequence[str] | str) -> list[Command]:
    """Each string holds one command, or several with commas between."""
    items = [text] if isinstance(text, str) else text
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise UnsupportedTypeError(f"a schedule is a str or a list of them, not {text!r}")
    commands: list[Command] = []
    for spelled in (part for item in items for part in _listed(item)):
        match = re.fullmatch(r"(\w+)\((.*)\)", spelled)
        if not match or match[1] not in _USAGE:
            raise ScheduleError(f"unknown command {spelled!r}: use {', '.join(_USAGE)}")
        command, usage = Command(match[1], tuple(_listed(match[2]))), _USAGE[match[1]]
        if len(command.args) != usage.count(",") + 1 and not (
            command.name == "reorder" and command.args
        ):
            command.refuse(f"write it as {usage}")
        if len(commands) == _MOST_COMMANDS:
            command.refuse(f"a schedule has at most {_MOST_COMMANDS} commands")
        commands.append(command)
    return commands


def _listed(text: str) -> list[str]:
    """The parts between the commas that are outside all parentheses."""
    parts, depth = [""], 0
    for character in "".join(text.split()):
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part for part in parts if part]


def apply(commands: Sequence[Command], indices: Sequence[str]) -> Schedule:
    """Starts, as TACO does, from the result's indices and then the others as they appear."""
    scheduler = _Scheduler(indices)
    workspaces: dict[str, str] = {}  # A workspace's loop is the one that it stands for.
    for command in commands:
        command = command._replace(args=tuple(workspaces.get(arg, arg) for arg in command.args))
        if command.name == "precompute":
            workspaces[command.args[2]] = command.args[1]
        getattr(scheduler, "fuse" if command.name == "collapse" else command.name)(command)
    return scheduler.finish()


class _Name(NamedTuple):
    """What a name in a schedule stands for.

    The two halves of a fused or position loop are `shares`: threads take runs of its iterations
    anyway, so the split only sets their length, and the inner half has the loops.
    """

    loops: tuple[Variable, ...]
    flat: bool = False
    shares: bool = False
    size: int = 1  # For the outer half of a split, the points in one iteration.


class _Scheduler:
    def __init__(self, indices: Sequence[str]) -> None:
        self.names = {index: _Name((index,)) for index in indices}  # Outermost first.
        self.taken = set(indices)
        self.schedule = Schedule()
        self.units: dict[str, Command] = {}  # The commands that name a part of a GPU, by that part.

    def finish(self) -> Schedule:
        if self.units:
            self.map_to_grid()
        loops = tuple(
            loop for name in self.names.values() if not name.shares for loop in name.loops
        )
        if (threads := self.schedule.threads) and threads[0] != loops[0]:
            threads[1].refuse("threads share the outermost loop, so reorder it to the front")
        return replace(self.schedule, loops=loops)

    def map_to_grid(self) -> None:
        """The finest mark on the outermost index gets the groups, and the tiles around that loop
        become the blocks. A mark on any other index gets the lanes of a warp."""
        marks = [self.units[unit] for unit in _GPU_UNITS if unit in self.units]
        names, order = list(map(self.find, marks)), list(self.names)
        places = [order.index(command.args[0]) for command in marks]
        if self.schedule.threads or marks[0].args[1] != "GPUBlock" or places[0]:
            marks[0].refuse("on a GPU, the outermost loop goes to GPUBlock")
        if places != sorted({*places}):
            marks[-1].refuse("GPUBlock, GPUWarp and GPUThread go to loops in that order")
        index, lanes = dimensions_of(names[0].loops[0]), None
        within_fused = len(names[-1].loops) > 1 and not names[-1].shares and len(marks) > 1
        if within_fused or dimensions_of(names[-1].loops[0]) != index:
            lanes = names.pop().loops[-1], marks.pop()
        outer = order[: places[len(marks) - 1] + 1]
        if any(dimensions_of(self.names[name].loops[0]) != index for name in outer):
            marks[-1].refuse("only the last mark can be on another index than GPUBlock's")
        for name in outer[:-1]:
            del self.names[name]
        strictest = next((mark for mark in marks if mark.args[2] == "NoRaces"), marks[-1])
        by_entries = len(names[-1].loops) > 1 and self.schedule.positions
        share = (names[-1].size, strictest) if by_entries else None
        groups = names[0].size // names[-1].size if len(names) > 1 else 0
        self.set(grid=Grid(groups, lanes, share), threads=(names[-1].loops[0], strictest))

    def find(self, command: Command, place: int = 0) -> _Name:
        if (name := command.args[place]) not in self.names:
            command.refuse(f"there is no loop {name}; the loops are {', '.join(self.names)}")
        return self.names[name]

    def substitute(
        self, command: Command, old: Sequence[str], new: Sequence[tuple[str, _Name]]
    ) -> None:
        for name, _ in new:
            if name in self.taken or not name.isidentifier():
                command.refuse(f"{name} is not a new name")
            self.taken.add(name)
        pairs = list(self.names.items())
        at = list(self.names).index(old[0])
        self.names = dict([*pairs[:at], *new, *pairs[at + len(old) :]])

    def set(self, **changes: object) -> None:
        self.schedule = replace(self.schedule, **changes)  # type: ignore[arg-type]

    def split(self, command: Command) -> None:
        old, size = self.find(command), command.number(3)
        name, outer, inner, _ = command.args
        if size * old.size >= 2**63:
            command.refuse("a tile has fewer than 2^63 points")
        if old.flat:
            self.set(share=self.schedule.share or size, ordered=True)
            self.substitute(
                command,
                [name],
                [(outer, old._replace(shares=True, size=size * old.size)), (inner, old)],
            )
            return
        (loop,) = old.loops
        index, unit = (loop.of, loop.divisor) if isinstance(loop, Digit) else (loop, 1)
        tile = Digit(index, unit * size, None)  # type: ignore[arg-type]
        tiles = self.tiles(index)
        if (
            any(t.divisor > unit and (t.divisor % tile.divisor or t == tile) for t in tiles)
            or tile == loop
        ):
            command.refuse(f"{size} must divide the tile around it, and be smaller")
        self.substitute(command, [name], [(outer, _Name((tile,), size=tile.divisor)), (inner, old)])
        self.set(ordered=True)

    def fuse(self, command: Command) -> None:
        outer, inner, order = self.find(command), self.find(command, 1), list(self.names)
        if order.index(command.args[0]) + 1 != order.index(command.args[1]):
            command.refuse("the second loop must lie directly inside the first")
        loops = (() if outer.shares else outer.loops) + inner.loops
        self.substitute(
            command, command.args[:2], [(command.args[2], _Name(loops, True, inner.shares))]
        )
        self.set(ordered=True)

    def pos(self, command: Command) -> None:
        old = self.find(command)
        self.substitute(command, command.args[:1], [(command.args[1], old._replace(flat=True))])
        self.set(positions=(*self.schedule.positions, *((loop, command) for loop in old.loops)))

    def reorder(self, command: Command) -> None:
        if len({*command.args}) < len(command.args):
            command.refuse("it names a loop twice")
        moved = iter([(name, self.find(command, place)) for place, name in enumerate(command.args)])
        self.names = dict(
            next(moved) if name in command.args else (name, n) for name, n in self.names.items()
        )
        seen: dict[object, int] = {}
        for name in self.names.values():
            for loop in name.loops:
                index, unit = (loop.of, loop.divisor) if isinstance(loop, Digit) else (loop, 0)
                if unit > seen.get(index, unit):
                    command.refuse("the inner half of a split loop must stay inside its outer half")
                seen[index] = unit
        self.set(ordered=True)

    def precompute(self, command: Command) -> None:
        """The front end takes the expression out, and no loop of this nest changes."""

    def bound(self, command: Command) -> None:
        old = self.find(command)
        if command.args[3] not in ("MaxExact", "MaxConstraint") or old.flat:
            command.refuse("it takes a loop that is not fused, and MaxExact or MaxConstraint")
        (loop,) = old.loops
        index, unit = (loop.of, loop.divisor) if isinstance(loop, Digit) else (loop, 1)
        if tiles := [tile.divisor // unit for tile in self.tiles(index) if tile.divisor > unit]:
            command.check_bound(min(tiles))
        else:
            self.set(bounds=(*self.schedule.bounds, (loop, command)))
        self.substitute(command, command.args[:1], [(command.args[1], old)])

    def tiles(self, index: Variable) -> list[Digit]:
        loops = (loop for name in self.names.values() for loop in name.loops)
        return [loop for loop in loops if isinstance(loop, Digit) and loop.of == index]

    def unroll(self, command: Command) -> None:
        unrolled = dict(self.schedule.unrolled) | {self.find(command).loops[-1]: command.number(1)}
        if math.prod(unrolled.values()) > _MOST_COPIES:
            command.refuse(
                f"unrolled loops make at most {_MOST_COPIES} copies of their body in all"
            )
        self.set(unrolled=tuple(unrolled.items()))

    def parallelize(self, command: Command) -> None:
        _, unit, races = command.args
        if races not in _RACES:
            command.refuse(f"the race strategy is one of {', '.join(_RACES)}")
        if unit == "CPUVector":
            self.vectorize(command)
        elif unit in _GPU_UNITS:
            self.find(command)
            if self.units.setdefault(unit, command) is not command:
                command.refuse(f"{unit} already has a loop")
            self.set(ordered=True)
        elif unit != "CPUThread":
            command.refuse(f"the hardware is one of CPUThread, CPUVector, {', '.join(_GPU_UNITS)}")
        else:
            self.set(threads=(self.find(command).loops[0], command), ordered=True)

    def vectorize(self, command: Command) -> None:
        self.set(lanes=(*self.schedule.lanes, (self.find(command).loops[-1], command)))
