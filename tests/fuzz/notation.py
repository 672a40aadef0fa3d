"""Random statements in index notation, with random schedules."""

import operator
import re
from typing import NamedTuple

import numpy as np

import sparsum as ss
from fuzz import model
from fuzz.programs import SCALARS, WINDOW, Program
from sparsum.errors import ScheduleError

_OPERATORS = {"*": operator.mul, "+": operator.add, "-": operator.sub, "/": operator.truediv}
_COMMANDS = ["reorder", "split"] * 2 + ["fuse", "pos", "unroll", "lanes", "threads", "first"]


class Read(NamedTuple):
    name: str
    subscripts: list

    def __str__(self):
        return self.name + f"({','.join(self.subscripts)})" * bool(self.subscripts)


class Combined(NamedTuple):
    left: object
    sign: str
    right: object

    def __str__(self):
        return f"({self.left} {self.sign} {self.right})"


def parts(term):
    inner = (*parts(term.left), *parts(term.right)) if isinstance(term, Combined) else ()
    return (term, *inner)


def indices(term):
    """With repeats."""
    reads = (part for part in parts(term) if isinstance(part, Read))
    return indices_in(" ".join(s for read in reads for s in read.subscripts))


def indices_in(text):
    return re.findall("[a-z]", text)


class Notation(Program):
    def __init__(self, dice):
        super().__init__(dice)
        self.kept = self.result_axes(dice, 0.6)
        pool = [*self.kept, *"lm"[: (dice / "sums").pick([1, 0, 1, 1, 2])]]
        self.value = self.term(dice / "term", pool, self.kept, dice.pick([1, 1, 2, 2, 3]))
        self.loops = list(dict.fromkeys([*self.kept, *indices(self.value)]))
        self.spaces.append(self.loops)
        self.statement = f"{Read('out', self.kept)} = {self.value}"
        tries = range(30 * (dice / "schedule").chance(0.75))
        rng = dice / "schedule" / "commands"
        self.schedules = [*(self.schedule(rng, list(self.loops)) for _ in tries), []]

    @property
    def text(self):
        return f"{self.statement}, schedule {self.schedules[0]}"

    def term(self, dice, pool, needed, depth):
        """It has the `needed` indices, and any of the `pool`."""
        if not depth or dice.is_plain:
            return self.read(dice / "leaf", pool, needed)
        own = dice / "own"
        sign, left = own.pick("****++-/"), [index for index in needed if own.chance(0.8)]
        right = [index for index in needed if index not in left or own.chance(0.5)]
        if own.chance(0.15):
            pair = self.term(dice / "a", pool, needed, depth - 1), own.pick(SCALARS)
        else:
            pair = (
                self.term(dice / "a", pool, left, depth - 1),
                self.term(dice / "b", pool, right, own.pick(range(depth))),
            )
        first, second = own.shuffled(pair)
        return Combined(first, sign, second)

    def read(self, dice, pool, needed):
        extra = [i for i in pool if dice.chance(0.03 if i in needed else 0.55)]
        axes = dice.shuffled([*needed, *extra[: 3 - len(needed)]])
        subscripts, own = list(axes), dice / "affine"
        slides = bool(axes) and own.chance(0.08)
        if slides or (axes and own.chance(0.08)):
            at, step = own.pick(range(len(axes))), own.pick([1, 2])
            subscripts[at] = f"{step}*{axes[at]}{f'+{WINDOW}' * slides}+{own.pick([1, 0])}"
            axes[at] = subscripts[at] + "-1" * slides
        read = Read(self.operand(dice, axes, fills=0.1).name, subscripts)
        if slides:
            return Combined(read, "*", Read(self.operand(own / "filter", WINDOW).name, [WINDOW]))
        return read

    def schedule(self, dice, loops):
        """Commands that are well formed, though they may not be legal."""
        commands = []
        for number in range(dice.pick([1, 2, 3, 4]) if loops else 0):
            loop = loops[at := dice.pick(range(len(loops)))]
            match dice.pick(_COMMANDS):
                case "reorder":
                    loops = dice.shuffled(loops)
                    commands.append(f"reorder({','.join(loops)})")
                case "split":
                    loops[at : at + 1] = halves = f"o{number}", f"n{number}"
                    commands.append(f"split({loop},{','.join(halves)},{dice.pick([2, 3, 4, 8])})")
                case "fuse" if at:
                    commands.append(f"fuse({loops[at - 1]},{loop},f{number})")
                    loops[at - 1 : at + 1] = [f"f{number}"]
                case "pos":
                    loops[at] = f"p{number}"
                    commands.append(f"pos({loop},p{number},{dice.pick(self.operands).name})")
                case "threads":
                    commands.append(f"parallelize({loops[0]},CPUThread,Temporary)")
                case "lanes":
                    commands.append(f"vectorize({loop})")
                case "first" if loop in indices(part := dice.pick(parts(self.value))):
                    commands.append(f"precompute({part},{loop},c{number})")
                case _:
                    commands.append(f"unroll({loop},3)")
        return commands

    def run(self, *operands):
        """With the first schedule that is not refused."""
        formats = {"out": self.format} if self.format else {}
        named = {operand.name: value for operand, value in zip(self.operands, operands)}
        while True:
            try:
                kernel = ss.kernel(self.statement, formats=formats, schedule=self.schedules[0])
                return kernel(**named)
            except ScheduleError:
                if not self.schedules.pop(0) and not self.schedules:
                    raise

    def reference(self, extents, *models):
        extents = {index: extents[index] for index in self.loops}
        named = {operand.name: value for operand, value in zip(self.operands, models)}
        everywhere = indices(self.value)

        def value_of(term, summed):
            """Each sum covers the smallest part that holds its index. Adds those to `summed`.

            Also gives the indices of each sparse tensor in it, where an inner sum counts as one.
            """
            if isinstance(term, Read):
                value = model.along(named[term.name], term.subscripts, extents)
                sparse = [list(map(indices_in, term.subscripts))] * value.is_sparse
            elif isinstance(term, Combined):
                (left, some), (right, more) = (value_of(t, summed) for t in (term.left, term.right))
                value, sparse = _OPERATORS[term.sign](left, right), some + more
            else:
                return term, []
            own = indices(term)
            whole = {i for i in own if own.count(i) == everywhere.count(i)} - {*self.kept}
            if axes := [self.loops.index(index) for index in sorted(whole - summed)]:
                spread = {index for tensor in sparse for axis in tensor for index in axis} - whole
                left, has_vector = {*own} - whole, any(len(tensor) == 1 for tensor in sparse)
                is_dense = not left or model.is_dense_sum(spread, has_vector)
                value = model.reduce(np.add, value, axes, is_dense)
                sparse = [[{index} & spread for index in left]] * value.is_sparse
                summed |= whole
            return value, sparse

        shape = [extents[index] for index in self.kept]
        return value_of(self.value, set())[0].moved(lambda array: np.reshape(array, shape))
