"""Random `linalg.generic` operations, as MLIR text."""

import functools
import re
from dataclasses import replace

import numpy as np
from mlir_kernels import ELEMENTS, generic

import sparsum as ss
from fuzz import model
from fuzz.programs import WINDOW, Program
from sparsum.formats import spelling
from sparsum.formats.maps import Difference, Digit

_INTEGER = {"addi": np.add, "muli": np.multiply, "subi": np.subtract, "maxsi": np.maximum}
_INTEGER |= {"minsi": np.minimum, "andi": np.bitwise_and, "ori": np.bitwise_or}
_INTEGER |= {"xori": np.bitwise_xor}
_REAL = {"addf": np.add, "mulf": np.multiply, "subf": np.subtract, "maximumf": np.maximum}
_REAL |= {"minimumf": np.minimum}


class Linalg(Program):
    """The body computes terms from its inputs, and folds them into its result `%x` in turn."""

    def __init__(self, dice):
        super().__init__(dice)
        self.element = np.dtype((dice / "element").pick(["i4", "f8", "f4", "i1", "i8"]))
        self.table = _REAL if self.element.kind == "f" else _INTEGER
        self.kept = self.result_axes(dice, 0)
        self.loops = dice.shuffled([*self.kept, *"lm"[: dice.pick([0, 1, 1, 2])]]) or ["l"]
        self.maps = []
        for number in range(count := (dice / "inputs").pick([1, 2, 2, 3])):
            self.input(dice / number, is_last=number == count - 1)
        self.tensor(dice / "out", self.kept, self.kept)
        self.spaces.append(self.loops)

        self.steps, self.is_dynamic = [], (dice / "dynamic").chance(0.7)
        self.folds = self.random_folds(dice / "body", "abc"[:count])
        self.compiled = functools.cache(ss.mlir.compile)

    def tensor(self, dice, axes, subscripts):
        operand = self.operand(dice, axes, kinds=["sparse", "sparse", "array"], fills=0)
        operand.element = self.element
        if not _is_in_mlir(operand.format):
            operand.format = ss.Format("csf").for_rank(len(axes))
        self.maps.append(subscripts)

    def input(self, dice, is_last):
        """The last has each loop that nothing else gives an extent."""
        plain = {*self.kept, *(subscript for map in self.maps for subscript in map)}
        needed = [loop for loop in self.loops if is_last and loop not in plain]
        extra = [i for i in self.loops if dice.chance(0.03 if i in needed else 0.65)]
        subscripts, axes = list(extra := extra[: 3 - len(needed)]), list(extra)
        if extra and (own := dice / "affine").chance(0.25):
            i, j = extra[0], own.pick(self.loops)
            subscripts[0], axes[0] = own.pick(
                [
                    (f"2*{i}+{j}", f"2*{i}+{j}"),
                    (f"{i}+1", f"{i}+2"),
                    (f"{i} floordiv 2", f"{i}//2+1"),
                    (f"({i}+{j}) mod 3", "3"),
                    ("0", WINDOW),
                ]
            )
        pairs = dice.shuffled([*zip(needed, needed), *zip(axes, subscripts)])
        self.tensor(dice, [axis for axis, _ in pairs], [subscript for _, subscript in pairs])

    def term(self, dice, inputs, depth):
        if not depth or dice.is_plain:
            return dice.pick(inputs)
        own = dice / "own"
        left = self.term(dice / "a", inputs, depth - 1)
        right = "two" if own.chance(0.15) else self.term(dice / "b", inputs, own.pick(range(depth)))
        name = own.pick([*self.table, *list(self.table)[:2] * 2])
        self.steps.append((f"v{len(self.steps)}", name, *own.shuffled([left, right])))
        return self.steps[-1][0]

    def random_folds(self, dice, inputs):
        """For each: the operation, the term, and whether that comes before the accumulator."""
        self.value = self.term(dice / "term", inputs, dice.pick([1, 1, 2]))
        own, names = dice / "fold", list(self.table)
        if len(self.loops) == len(self.kept) and not own.chance(0.3):
            return []
        if self.table is _REAL:  # Any other would round, or overflow.
            name = own.pick(["addf", "addf", "maximumf", "minimumf"])
            return [(name, self.value, own.chance(0.5))]
        terms = [own.pick([*inputs, "two"])] * own.chance(0.2) + [self.value]
        return [(own.pick(names[:1] * 4 + names), term, own.chance(0.5)) for term in terms]

    @property
    def body(self):
        steps, last = list(self.steps), "x" if self.folds else self.value
        for number, (name, term, is_first) in enumerate(self.folds):
            steps.append((f"x{number}", name, *((term, last) if is_first else (last, term))))
            last = f"x{number}"
        type = ELEMENTS[self.element.name]
        lines = [f"%two = arith.constant {self.element.type(2)}"]
        lines += ["%{} = arith.{} %{}, %{}".format(*step) for step in steps]
        return "\n".join(f"{line} : {type}" for line in [*lines, f"linalg.yield %{last}"])

    @property
    def text(self):
        return f"loops {self.loops}, maps {self.maps}\n{self.body}"

    def run(self, *operands):
        types = list(map(self.type_of, self.operands, operands))
        maps = ";".join(map(",".join, self.maps))
        return self.compiled(generic(self.loops, maps, types, self.body)).f(*operands)

    def type_of(self, operand, value):
        # MLIR's verifier takes an empty static loop to reach the coordinate -1.
        sizes = "".join("?x" if self.is_dynamic or not size else f"{size}x" for size in value.shape)
        type, format = sizes + ELEMENTS[self.element.name], operand.format
        if operand.kind == "array":
            return f"tensor<{type}>"
        levels = spelling.write_map(spelling.Layout(format.levels, format.map), format.rank)
        levels = re.sub(r"singleton(?:\((.*?)\))?", _as_in_mlir, levels)
        widths = f"posWidth = {format.pos_width or 0}, crdWidth = {format.crd_width or 0}"
        return f"tensor<{type}, #sparse_tensor.encoding<{{map = {levels}, {widths}}}>>"

    def reference(self, extents, *models):
        summed = [loop for loop in self.loops if loop not in self.kept]
        extents = {loop: extents[loop] for loop in (*self.kept, *summed)}
        known, (*inputs, out) = {"two": model.Model(self.element.type(2))}, models
        for name, map, value in zip("abc", self.maps, inputs):
            subscripts = [s.replace("floordiv", "//").replace("mod", "%") for s in map]
            known[name] = replace(model.along(value, subscripts, extents))
        for name, operation, left, right in self.steps:
            value = self.table[operation](known[left], known[right])
            known[name] = replace(value, fill=None) if value.fill else value  # MLIR has only 0.
        known = {
            name: value.moved(lambda array: np.broadcast_to(array, list(extents.values())))
            for name, value in known.items()
        }
        if not self.folds:
            value = known[self.value]
            is_plain = value.is_sparse and value.fill == 0 and self.operands[-1].is_sparse
            if is_plain and not self.operands[-1].format.pads and all(x.ndim for x in inputs):
                return value
        elif self.table is _REAL and all(extents[loop] for loop in summed):
            fold, axes = self.table[self.folds[0][0]], tuple(range(out.ndim, len(extents)))
            total = model.reduce(fold, known[self.value], axes, is_dense=True)
            value = fold(replace(out, fill=None), total.moved(lambda array: array.squeeze(axes)))
        else:
            value = model.Model(self.in_order(known, out.values, [extents[i] for i in summed]))
        return replace(value, fill=None, history=frozenset({"vague"}))

    def in_order(self, known, x, extents):
        for point in np.ndindex(*extents):
            for name, term, is_first in self.folds:
                value = known[term].values[(..., *point)]
                x = self.table[name](*((value, x) if is_first else (x, value)))
        return x


def _is_in_mlir(format):
    """An encoding cuts a dimension just once, and has the block first, and has no diagonals."""
    for dimension in range(format.rank):
        moduli = [v.modulus for v in format.map if isinstance(v, Digit) and v.of == dimension]
        if [modulus is None for modulus in moduli] not in ([], [True, False]) or 1 in moduli:
            return False
    return not any(isinstance(variable, Difference) for variable in format.map)


def _as_in_mlir(singleton):
    """MLIR interleaves coordinates unless it is told not to."""
    properties = set(re.findall(r"\w+", singleton[1] or "")) - {"soa"}
    properties = properties - {"aos"} if "aos" in properties else properties | {"soa"}
    return "singleton" + f"({', '.join(sorted(properties))})" * bool(properties)
