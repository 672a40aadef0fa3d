"""Operands: what is fixed about each for a program, and data of that kind with its model."""

import math

import numpy as np
from storage import padded
from support import DTYPES, random_array, random_format, random_strides

import sparsum as ss
from fuzz.model import Model, as_numbers, is_inexact

NARROW = [ss.float16, ss.bfloat16, ss.float8_e4m3fn, ss.float8_e5m2, ss.float4_e2m1fn]
NARROW += [ss.int4, ss.uint4, ss.packed_bool, ss.Codebook([3.0, 0, -1, 1, 2, -2, -3])]
_ODD = [np.inf, -np.inf, np.nan]
_KINDS = ["sparse"] * 13 + ["array"] * 4 + ["dense", "broadcast", "splat", "range"]


def random_element(dice):
    return dice.pick(dice.pick([[np.dtype(float)], DTYPES, DTYPES, DTYPES[-4:], NARROW]))


def some_format(dice, rank):
    if dice.is_plain:
        return ss.Format("csf").for_rank(rank)
    format = random_format(dice.rng, rank)
    return ss.Format(format, pos_width=dice.pick([8, 16])) if dice.chance(0.04) else format


def _pooled_format(dice, rank):
    """Neighbouring seeds share some formats, or most of the time would go on building operands."""
    if (dice / "usual").chance(0.6):
        return random_format(np.random.default_rng([dice.seed // 200, dice.pick(range(20))]), rank)
    names = ["csf", "coo", *["csr", "csr", "csc"] * (rank == 2)]
    return ss.Format(dice.pick(names)).for_rank(rank)


class Operand:
    """`axes` has an expression in the program's indices for each extent."""

    def __init__(self, dice, name, axes, element, kinds=_KINDS, fills=0.25):
        self.name, self.axes, self.dice = name, axes, dice
        self.element = random_element(own) if (own := dice / "element").chance(0.25) else element
        self.kind = (dice / "kind").pick(kinds) if axes else "array"
        if self.kind == "range" and len(axes) > 1:
            self.kind = "sparse"
        self.element = np.dtype(int) if self.kind == "range" else self.element
        self.format = _pooled_format(dice / "format", len(axes))
        self.repeated = [(dice / "kind" / n).chance(0.5) for n in range(len(axes))]
        self.is_uniform = (dice / "uniform").chance(0.1)
        self._fill = own.pick([1, 2, -1, *_ODD]) if (own := dice / "fill").chance(fills) else 0

    @property
    def dtype(self):
        return np.dtype(getattr(self.element, "dtype", self.element))

    @property
    def holds_odd_values(self):
        is_finite = isinstance(self.element, ss.Codebook) or "fn" in self.dtype.name
        return is_inexact(self.dtype) and not is_finite

    @property
    def is_sparse(self):
        return self.kind in ("sparse", "broadcast") and not self.format.is_dense

    @property
    def fill(self):
        usable = self.is_sparse and (self.holds_odd_values or math.isfinite(self._fill))
        return np.asarray(self._fill if usable else 0).astype(self.dtype)[()]

    def __str__(self):
        stored = f", {self.format}, fill {self.fill}" * (self.kind in ("sparse", "broadcast"))
        return f"{self.name}[{', '.join(self.axes)}]: {self.kind} {self.element}{stored}"

    def draw(self, dice, extents, is_odd):
        """The operand and its model."""
        shape = own = tuple(eval(axis, dict(extents)) for axis in self.axes)
        if self.kind == "splat":
            value = np.asarray(dice.pick([2, 0, 1])).astype(self.dtype)
            model = Model(np.full(shape, value), is_splat=True)
            return ss.full(shape, value, dtype=self.dtype), model
        if self.kind == "range":
            values = np.arange(2, 2 - shape[0], -1)
            return ss.arange(2, 2 - shape[0], -1), Model(values)
        if self.kind == "broadcast" and self.is_sparse:
            own = tuple(1 if repeated else size for repeated, size in zip(self.repeated, shape))
        given = self.entries(dice, own, is_odd)
        array = np.array(given.values)
        if self.kind == "array":
            return random_strides((self.dice / "strides").rng, array), Model(array.copy())
        if not self.is_sparse:
            format = "dense" if self.kind == "dense" else self.format
            return ss.asarray(array, format=format, dtype=self.element), Model(array.copy())

        # Few types, so that few kernels build them.
        exact = self.dtype if self.dtype == np.uint64 else as_numbers(self.fill).dtype
        coords, values = listed(dice, given, exact)
        tensor = ss.from_coords(
            coords, values, own, format=self.format, fill_value=self.fill.item()
        )
        tensor = tensor.astype(self.element)
        model = Model(array, padded(self.format, given.stored), self.fill)
        if own != shape:
            return ss.broadcast_to(tensor, shape), model.moved(lambda a: np.broadcast_to(a, shape))
        return tensor, model

    def entries(self, dice, shape, is_odd):
        """Stored zeros are among them, and with `is_odd`, infinities and NaN."""
        rng = dice.rng
        values = random_array(rng, shape, self.dtype, 1)
        if is_odd and self.holds_odd_values:
            odd = rng.random(shape) < dice.pick([1.5 / max(values.size, 3), 0.1])
            values = np.where(odd, rng.choice(_ODD, shape).astype(self.dtype), values)
        if self.is_uniform:
            values = np.full(shape, np.asarray(dice.pick([1, 2, 0])).astype(self.dtype))
        density = dice.pick([0.3, 0.3, 0.3, 0.6, 0.6, 0.1, 0.1, 0.02, 1.0, 0.0])
        if shape and dice.chance(0.3):  # Some slices are empty, and others full.
            slices = [size if dice.chance(0.5) else 1 for size in shape]
            density = rng.choice([0, density, density, 1], slices)
        return Model(values, rng.random(shape) < density, self.fill)


def listed(dice, model, dtype, counts=(0, 0, 1, 40), splits=True):
    """The entries in any order, some in several parts. Unless it `splits`, extra parts are zero."""
    coords, values = np.argwhere(model.stored).T, model.values[model.stored].astype(dtype)
    if values.size and (count := dice.pick(counts)):
        repeats, parts = dice.rng.integers(len(values), size=count), np.zeros(count, dtype)
        if splits and model.dtype.kind != "b":
            parts = random_array(dice.rng, count, dtype, 1)
            parts = parts * (abs(values[repeats]) < 2**50).astype(dtype)
            np.subtract.at(values, repeats, parts)
        coords, values = np.hstack([coords, coords[:, repeats]]), np.append(values, parts)
    order = dice.rng.permutation(len(values)) if dice.chance(0.7) else slice(None)
    return coords[:, order], values[order]
