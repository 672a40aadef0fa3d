"""Random NumPy programs, which run eagerly or under `jit`, and what all front ends share."""

import numpy as np
from support import DTYPES, placed

import sparsum as ss
from fuzz import model
from fuzz.operands import Operand, random_element, some_format

# The index of windows and of single elements, whose extent is never zero.
WINDOW = "w"
SCALARS = [2, 0, 1, -1, 2.0, -1.5, 0.0]

_UNARY = ["negative", "abs", "square", "sign", "floor", "cos", "tanh", "logical_not", "isnan"]
_BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "less", "not_equal", "hypot"]
_BINARY += ["logical_and", "logical_or", "bitwise_and", "bitwise_or", "bitwise_xor", "logaddexp"]
_BINARY += ["divide", "divide", "floor_divide", "remainder"]
_REDUCTIONS = ["sum", "sum", "sum", "max", "min", "mean", "any", "all", "prod"]
_CASTS = ["f8", "f4", "i4", "i1", "u8", "?", "c8", "f2"]
_METHODS = [".with_fill(1)", ".with_fill(0)", ".pattern()", ".prune()"]
_SLICES = {"::-1": "{}", "1:": "{}+1", ":-2": "{}+2", "1::2": "2*({})+1", "::-3": "3*({})"}


class Program:
    """A front end gives `text`, `run(*operands)` and `reference(extents, *models)`.

    `spaces` has the axes of each array that the reference builds.
    """

    format = None

    def __init__(self, dice):
        self.operands, self.spaces = [], []
        self.element = random_element(dice / "element")

    def operand(self, dice, axes, **options):
        name = f"t{len(self.operands)}"
        self.operands.append(operand := Operand(dice, name, list(axes), self.element, **options))
        self.spaces.append(operand.axes)
        return operand

    def result_axes(self, dice, probability=0.4):
        axes = "ijk"[: (dice / "rank").pick([1, 2, 2, 2, 2, 0, 1, 3])]
        if (dice / "format").chance(probability):
            self.format = some_format(dice / "format" / "levels", len(axes))
        return list(axes)

    def draw(self, dice, extents, is_odd, device):
        """The operands, and their models."""
        drawn = [o.draw(dice / n, extents, is_odd) for n, o in enumerate(self.operands)]
        return placed([operand for operand, _ in drawn], device), [model for _, model in drawn]

    def __str__(self):
        result = [f"result: {self.format}"] if self.format else []
        return "\n".join([f"{type(self).__name__}: {self.text}", *map(str, self.operands), *result])


class Eager(Program):
    """Each method writes an expression that has the given axes."""

    depths = (1, 1, 2, 2, 3)

    def __init__(self, dice):
        super().__init__(dice)
        self.text = self.term(dice / "term", self.result_axes(dice), dice.pick(self.depths))
        names = ", ".join(operand.name for operand in self.operands)
        self.function = eval(f"lambda {names}: {self.text}", globals())

    def run(self, *operands):
        result = self.function(*operands)
        return result if self.format is None else ss.asarray(result, format=self.format)

    def reference(self, extents, *models):
        return self.function(*models)

    def term(self, dice, axes, depth):
        self.spaces.append(axes)
        if not depth or dice.is_plain:
            return self.leaf(dice / "leaf", axes)

        def inner(axes, name="a"):
            left = depth - 1 if name == "a" else own.pick(range(depth))
            return self.term(dice / name, axes, left)

        own = dice / "own"
        kinds = [self.arithmetic] * 4 + [self.binary, self.reduction, self.product] * 3
        kinds += [self.unary, self.where, self.cast, self.contraction, self.moved, self.moved]
        kinds += [self.rearranged] * 2
        return own.pick([lambda dice, axes, inner: inner(axes), *kinds])(own, axes, inner)

    def leaf(self, dice, axes):
        alike = [operand for operand in self.operands if operand.axes == axes]
        operand = dice.pick(alike) if alike and dice.chance(0.3) else self.operand(dice, axes)
        if operand.kind == "array" and operand.dtype not in DTYPES:
            operand.kind = "dense"  # Between arrays, it would be NumPy that computes.
        if operand.is_sparse and (own := dice / "method").chance(0.1):
            return operand.name + own.pick(_METHODS)
        return operand.name

    def beside(self, dice, axes, inner, name="b"):
        """A scalar, or something that broadcasts to `axes`."""
        if dice.chance(0.2):
            return f"({dice.pick(SCALARS)})"
        if dice.chance(0.3):
            axes = ["1" if dice.chance(0.3) else a for a in axes[dice.pick(range(len(axes) + 1)) :]]
        return inner(axes, name)

    def arithmetic(self, dice, axes, inner):
        left, right = dice.shuffled([inner(axes), self.beside(dice, axes, inner)])
        return f"({left} {dice.pick('+-**')} {right})"

    def binary(self, dice, axes, inner):
        left, right = dice.shuffled([inner(axes), self.beside(dice, axes, inner)])
        return f"np.{dice.pick(_BINARY)}({left}, {right})"

    def unary(self, dice, axes, inner):
        return f"np.{dice.pick(_UNARY)}({inner(axes)})"

    def where(self, dice, axes, inner):
        args = [inner(axes), *(self.beside(dice, axes, inner, name) for name in "bc")]
        return f"np.where({', '.join(dice.shuffled(args))})"

    def cast(self, dice, axes, inner):
        return f"{inner(axes)}.astype('{dice.pick(_CASTS)}')"

    def reduction(self, dice, axes, inner):
        function = dice.pick(_REDUCTIONS)
        if "1" in axes:
            at = axes.index("1")
            source = inner([*axes[:at], dice.pick("ijk"), *axes[at + 1 :]])
            return f"np.{function}({source}, axis={at}, keepdims=True)"
        added = [[dice.pick("kjil")] for _ in range(dice.pick([1, 1, 2]) if len(axes) < 3 else 1)]
        mixed = list(axes)
        for axis in added:
            mixed.insert(dice.pick(range(len(mixed) + 1)), axis)
        source = inner([axis[0] if isinstance(axis, list) else axis for axis in mixed])
        places = tuple(n for n, axis in enumerate(mixed) if isinstance(axis, list))
        return f"np.{function}({source}, axis={places if axes else None})"

    def product(self, dice, axes, inner):
        if len(axes) > 3:
            return inner(axes)
        k = dice.pick("kjil")
        self.spaces.append([*axes, k])
        if len(axes) < 2:
            left, right = dice.pick([([*axes, k], [k]), ([k], [k, *axes])])
        else:
            left, right = [*axes[:-1], k], [*axes[:-2] * dice.chance(0.5), k, axes[-1]]
        return f"({inner(left)} @ {inner(right, 'b')})"

    def contraction(self, dice, axes, inner, function="np.einsum"):
        summed = [dice.pick("kjl") for _ in range(dice.pick([1, 0, 1, 2]))]
        sizes = dict(zip("itjskuvxyz", [*axes, *summed]))
        self.spaces.append(list(sizes.values()))
        terms = [[] for _ in range(dice.pick([2, 1, 2, 2, 3, 3, 4]))]
        for index in sizes:
            owner = dice.pick(terms)
            for term in terms:
                also = len(term) < 3 and dice.chance(0.05 if term is owner else 0.45)
                term += [index] * ((term is owner) + also)
        terms, seen, args = ["".join(dice.shuffled(term)) for term in terms], set(), []
        for name, term in zip("abcd", terms):
            stretched = {index for index in sorted(seen) if dice.chance(0.07)}
            args.append(inner(["1" if i in stretched else sizes[i] for i in term], name))
            seen |= {*term}
        return f"{function}('{','.join(terms)}->{''.join(sizes)[: len(axes)]}', {', '.join(args)})"

    def moved(self, dice, axes, inner):
        kind = dice.pick(["transpose", "slice", "slice", "element", "triangle", "windows"])
        if kind == "element" or not axes:
            at = dice.pick(range(len(axes) + 1))
            return f"{inner([*axes[:at], WINDOW, *axes[at:]])}[{':, ' * at}{dice.pick([0, -1])}]"
        if kind == "triangle" and len(axes) > 1:
            return f"np.{dice.pick(['tril', 'triu'])}({inner(axes)}, {dice.pick([0, -1, 2])})"
        if kind == "transpose":
            order = dice.shuffled(range(len(axes)))
            source = inner([axes[order.index(axis)] for axis in range(len(axes))])
            return f"np.transpose({source}, {order})"
        at, key = dice.pick(range(len(axes))), dice.pick(list(_SLICES))
        if kind == "windows":
            self.spaces.append([*axes, "3"])
            source = inner([*axes[:at], f"{axes[at]}+3", *axes[at + 1 :]])
            windows = f"np.lib.stride_tricks.sliding_window_view({source}, 3, {at})"
            return f"({windows}[{':, ' * at}1:] @ {inner(['3'], 'b')})"
        source = inner([*axes[:at], _SLICES[key].format(axes[at]), *axes[at + 1 :]])
        return f"{source}[{':, ' * at}{key}]"

    def rearranged(self, dice, axes, inner):
        if not axes:
            return inner(axes)
        at, kind = dice.pick(range(len(axes))), dice.pick(["roll", "take", "join", "reshape"])
        if kind == "roll":
            return f"np.roll({inner(axes)}, {dice.pick([1, -3])}, {at})"
        if kind == "take":
            return f"shuffled({inner(axes)}, {at})"
        if kind == "reshape":
            return f"reversed_shape({inner(axes[::-1])})"
        tail = inner([*axes[:at], "2", *axes[at + 1 :]], "b")
        return f"np.concatenate([{inner(axes)}, {tail}], {at})[{':, ' * at}2:]"


def shuffled(x, axis):
    """Its slices in any order, with repeats."""
    size = x.shape[axis]
    return x[(slice(None),) * axis + (np.random.default_rng(0).integers(size or 1, size=size),)]


def reversed_shape(x):
    return np.reshape(x, x.shape[::-1])


class Jit(Eager):
    depths = (2, 2, 3, 3, 4)

    def __init__(self, dice):
        super().__init__(dice)
        self.run = ss.jit(self.function, format=self.format)


class Einsum(Eager):
    """One call, which writes its format directly."""

    def __init__(self, dice):
        Program.__init__(self, dice)

        def inner(axes, name):
            return self.operand(dice / name, axes, fills=0.05).name

        call = self.contraction(dice / "own", self.result_axes(dice, 0.6), inner, "")
        self.text, self.subscripts = f"ss.einsum{call}", call.split("'")[1]

    def run(self, *operands):
        return ss.einsum(self.subscripts, *operands, format=self.format)

    def reference(self, extents, *models):
        return model.einsum(self.subscripts, *models)
