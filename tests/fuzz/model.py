"""What results mean: dense NumPy, with the manual's rules for patterns, fills and absorbing.

A `Model` stands in for a tensor in a NumPy program. It shares no logic with the compiler.
"""

import functools
import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

# Functions that round nothing, and those that change by no more than their arguments do.
_EXACT = {np.negative, np.maximum, np.minimum, np.floor, np.sign, np.where}
_STEADY = {np.add, np.subtract, np.negative, np.absolute, np.maximum, np.minimum, np.where}
_STEADY |= {np.cos, np.tanh, np.hypot, np.logaddexp}
_RING = {np.add, np.subtract, np.negative, np.multiply}


@dataclass(eq=False)
class Model(np.lib.mixins.NDArrayOperatorsMixin):
    """`fill` is None if it is dense. A splat, like a scalar, is all fill.

    Sums and products may be reordered. So each value may be off by its `slack`, and a `loose` one
    may be any infinity or NaN. `history` has "sum" and "product" if those went into it, and
    "vague" if the manual leaves its pattern open.
    """

    values: object
    stored: object = True
    fill: object = None
    is_splat: bool = False
    slack: object = 0.0
    loose: object = False
    history: frozenset = frozenset()

    def __post_init__(self):
        self.shape, self.dtype = np.shape(self.values), np.asarray(self.values).dtype
        self.ndim = len(self.shape)
        self.stored, self.slack, self.loose = (
            np.broadcast_to(array, self.shape) for array in (self.stored, self.slack, self.loose)
        )
        if not self.ndim:
            self.fill, self.is_splat = None, True
            if self.loose or (self.slack and not self.slack < size_of(self.values)):
                self.history |= {"vague"}  # Nothing says whether it is a fill that absorbs.
        if self.is_sparse:
            self.fill = np.asarray(0 if self.fill == 0 else self.fill).astype(self.dtype)[()]
            self.values = np.where(self.stored, self.values, self.fill)

    @property
    def is_sparse(self):
        return self.fill is not None

    def __array_ufunc__(self, ufunc, method, *args):
        return matmul(*args) if ufunc is np.matmul else apply(ufunc, *args)

    def __array_function__(self, function, types, args, options):
        return _FUNCTIONS[function](*args, **options)

    def __getitem__(self, key):
        return self.moved(lambda array: array[key])

    def moved(self, move):
        parts = ("values", "stored", "slack", "loose")
        return replace(self, **{name: np.asarray(move(getattr(self, name))) for name in parts})

    def astype(self, dtype):
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        values, slack = np.asarray(self.values).astype(dtype), self.slack
        if is_inexact(dtype):
            slack = np.where(slack, slack + 2 * epsilon(dtype) * size_of(self.values), 0)
            unsure = self.loose & (self.dtype.kind == "c")
            unsure = unsure | (self.slack != 0) & (np.isfinite(values) != np.isfinite(self.values))
        else:
            unsure = (slack != 0) | self.loose
            if is_inexact(self.dtype) and dtype.kind != "b":  # Out of range, anything may come.
                unsure = unsure | (as_numbers(values) != np.trunc(as_numbers(self.values).real))
        history = {"vague"} if unsure[~self.stored].any() else set()
        slack, history = np.where(unsure, np.inf, slack), self.history | history
        return replace(self, values=values, slack=slack, history=history)

    def with_fill(self, fill):
        return replace(self, fill=fill) if self.is_sparse else self

    def pattern(self):
        return Model(self.stored, self.stored, False)

    def prune(self):
        vague = {"vague"} if self.slack.any() or self.loose.any() else set()
        stored = self.stored & ~same(self.values, self.fill)
        return replace(self, stored=stored, history=self.history | vague)

    def mismatches(self, actual):
        """Where `actual` is not a value that the manual allows."""
        near = abs(as_numbers(actual) - as_numbers(self.values)) < self.slack
        loosely = self.loose & ~np.isfinite(as_numbers(actual))
        return ~(same(actual, self.values) | near | loosely | (self.slack == np.inf))


def as_numbers(values):
    return np.asarray(values).astype(complex if np.iscomplexobj(values) else float)


def same(a, b):
    return (a == b) | (np.isnan(as_numbers(a)) & np.isnan(as_numbers(b)))


def size_of(values):
    return np.nan_to_num(abs(as_numbers(values)), posinf=0)


def is_inexact(dtype):
    return "float" in dtype.name or dtype.kind == "c"


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def wide(dtype):
    """The type in which a narrow one is added up."""
    if dtype.name in ("int4", "uint4"):
        return np.dtype(dtype.name.replace("4", "8"))
    return np.dtype("f4") if is_inexact(dtype) and dtype.itemsize < 4 else dtype


def _rounding(dtype, is_whole, size, steps=1):
    """Small whole numbers come out exactly in any order."""
    if not is_inexact(dtype):
        return 0.0
    return np.where(is_whole & (size < 2**22), 0, (8 + steps) * epsilon(dtype) * size)


def _is_whole(values):
    numbers = as_numbers(values)
    return (numbers == numbers.round()) | ~np.isfinite(numbers)


def _absorbed(function, position, fill, args):
    """What `function` gives wherever this argument is absent, or None if that depends."""
    match function.__name__:
        case "multiply" | "bitwise_and" | "logical_and" if fill == 0:
            return 0
        case "divide" | "floor_divide" if fill == 0 and position == 0:
            return 0
        case "add" | "subtract" if fill in (np.inf, -np.inf):
            return -fill if function is np.subtract and position else fill
        case "logical_or" if fill != 0:
            return True
        case "bitwise_or" if ~fill == 0:
            return fill
        case "minimum" | "maximum" if fill == (np.inf if function is np.maximum else -np.inf):
            return fill
        case "where" if position == 0 and (picked := args[1 if fill else 2]).is_splat:
            return _fill_of(picked)
    return None


def _fill_of(arg):
    if arg.is_sparse:
        return arg.fill
    return arg.values if not arg.ndim else np.append(arg.values, arg.dtype.type(0))[0]


def apply(function, *args):
    """An elementwise function."""
    args = [arg if isinstance(arg, Model) else Model(arg) for arg in args]
    values = np.asarray(function(*(arg.values for arg in args)))
    history = frozenset().union(*(arg.history for arg in args))
    slack, loose = _uncertainty(function, args, values, history)
    history |= {"product"} if function in (np.multiply, np.divide, np.square) else set()

    absorbing = {}
    for position, arg in enumerate(args):
        if arg.is_sparse:
            is_truth = function in (np.where, np.logical_and, np.logical_or)
            fill = arg.fill if is_truth else arg.fill.astype(values.dtype)
            if (value := _absorbed(function, position, fill, args)) is not None:
                absorbing[position] = value = np.asarray(value).astype(values.dtype)
                values = np.where(arg.stored, values, value)
                if "vague" not in history and function is not np.where:
                    slack, loose = np.where(arg.stored, slack, 0), loose & arg.stored

    if all(arg.is_sparse or arg.is_splat for arg in args):
        fill = function(*map(_fill_of, args)) if any(arg.is_sparse for arg in args) else None
    else:
        fill = next(iter(absorbing.values()), None)
    if deciding := [args[n].stored for n, value in absorbing.items() if same(value, fill)]:
        stored = functools.reduce(np.logical_and, deciding)
    else:
        stored = functools.reduce(np.logical_or, [a.stored & (not a.is_splat) for a in args])
    is_splat = all(arg.is_splat for arg in args)
    return Model(values, stored | is_splat, fill, is_splat, slack, loose, history)


def _uncertainty(function, args, values, history):
    sizes, slacks = [size_of(a.values) for a in args], [a.slack for a in args]
    unsure = functools.reduce(np.logical_or, [slack == np.inf for slack in slacks])
    was_loose = functools.reduce(np.logical_or, [arg.loose for arg in args])
    was_inexact, is_odd = sum(slacks) != 0, ~np.isfinite(as_numbers(values))
    if function in (np.multiply, np.square):
        slack = sizes[0] * slacks[-1] + sizes[-1] * slacks[0] + slacks[0] * slacks[-1]
    elif function is np.divide:
        slack, unsure = slacks[0] / np.where(sizes[1], sizes[1], 1), unsure | (slacks[1] != 0)
    elif function in _STEADY:
        slack, unsure = sum(slacks), unsure | (function is np.where) & (slacks[0] != 0)
    else:
        slack, unsure = 0.0, was_inexact
    if function not in _EXACT:
        is_whole = functools.reduce(np.logical_and, [_is_whole(a.values) for a in args])
        is_whole = is_whole & _is_whole(values) & ~was_inexact
        slack = slack + _rounding(values.dtype, is_whole, size_of(values) + sum(sizes))

    is_complex = any(arg.dtype.kind == "c" for arg in args)
    reordered = function is np.multiply and "sum" in history
    # The sign of a zero divisor is not always defined.
    loose = is_odd & (was_loose | was_inexact | is_complex | reordered | (function is np.divide))
    unsure = unsure | was_loose & (function not in _RING)
    for arg in args:
        is_open = "vague" in history or (is_complex and function not in _RING)
        unsure = unsure | is_open & (is_odd | ~np.isfinite(as_numbers(arg.values)))
        unsure = unsure | was_inexact & is_odd & np.isfinite(as_numbers(arg.values))
    return np.where(unsure, np.inf, slack), loose


def reduce(ufunc, x, axes, is_dense):
    """In the type of `x`, over `axes`, which stay with one element each."""

    def fold(ufunc, array, **options):
        return ufunc.reduce(array, tuple(axes), keepdims=True, **options)

    dtype, count = wide(x.dtype), math.prod(x.shape[axis] for axis in axes)
    values = fold(ufunc, np.asarray(x.values).astype(dtype), dtype=dtype)
    sizes, slack = size_of(x.values), fold(np.add, x.slack)
    is_whole = fold(np.logical_and, _is_whole(x.values) & (x.slack == 0))
    has_odd = fold(np.logical_or, ~np.isfinite(as_numbers(x.values)))
    was_loose = fold(np.logical_or, x.loose)
    unsure = has_odd & ("vague" in x.history) | was_loose & (ufunc is not np.add)
    if ufunc is np.add:
        slack = slack + _rounding(dtype, is_whole, fold(np.add, sizes), count)
    elif ufunc is np.multiply and is_inexact(dtype):
        may_overflow = fold(np.add, abs(np.log2(np.where(sizes, sizes, 1)))) > 100
        unsure = unsure | (slack != 0) | may_overflow | has_odd & (dtype.kind == "c")
        slack = _rounding(dtype, is_whole, size_of(values), 2 * count)
    slack = np.where(unsure, np.inf, slack)
    loose = was_loose | has_odd & ("product" in x.history or dtype.kind == "c")

    fill = None
    if x.is_sparse:
        if (value := _absorbed(ufunc, 0, x.fill, ())) is not None:
            full = fold(np.logical_and, x.stored)
            values, loose = np.where(full, values, dtype.type(value)), loose & full
            slack = np.where(full | ("vague" in x.history), slack, 0)
        fill = None if is_dense else ufunc.reduce(np.full(count, x.fill).astype(dtype), dtype=dtype)
    stored, history = fold(np.logical_or, x.stored), x.history | {"sum"}
    loose = loose & ~np.isfinite(as_numbers(values))
    return Model(values, stored, fill, x.is_splat, slack, loose, history).astype(x.dtype)


def is_dense_sum(spread, has_vector):
    """`spread` has the dimensions of the result that sparse operands index."""
    return len(spread) <= 1 and not has_vector


def _reduction(ufunc, numpys, x, axis=None, keepdims=False):
    dtype = numpys(x.values, axis=axis).dtype
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    inner = wide(dtype) if numpys is np.mean else dtype
    result = reduce(ufunc, x.astype(inner), axes, x.ndim - len(axes) <= 1)
    if numpys is np.mean:
        result = (result / math.prod(x.shape[axis] for axis in axes)).astype(dtype)
    return result if keepdims else result.moved(lambda array: array.squeeze(axes))


def along(x, subscripts, extents):
    """`x[subscripts]`, with an axis for each index of `extents`."""
    grids = dict(zip(extents, np.ix_(*map(range, extents.values()))))
    zero = np.zeros([1] * len(extents), int)  # One element of a tensor is not a scalar.
    return x[tuple(zero + eval(subscript, grids) for subscript in subscripts)] if subscripts else x


def einsum(subscripts, *args):
    terms, kept = subscripts.split("->")
    terms, extents = terms.split(","), dict.fromkeys(kept, 1)
    for term, arg in zip(terms, args):
        for index, size in zip(term, arg.shape):
            extents[index] = size if extents.get(index, 1) == 1 else extents[index]
    try:
        dtype = np.result_type(*(arg.dtype for arg in args))
    except TypeError:
        dtype = np.result_type(*(wide(arg.dtype) for arg in args))
    factors, spread = [], set()
    for term, arg in zip(terms, args):
        own = [index if size == extents[index] else "0" for index, size in zip(term, arg.shape)]
        factor = along(arg.astype(wide(dtype)), own, extents)
        factors.append(factor.moved(lambda a: np.reshape(a, np.shape(a) or [1] * len(extents))))
        spread |= {*own} & {*kept} if arg.is_sparse else set()
    product = functools.reduce(np.multiply, factors)
    if any(arg.is_splat for arg in args) or any(arg.is_sparse and arg.fill != 0 for arg in args):
        product.history |= {"vague"}
    if summed := tuple(range(len(kept), len(extents))):
        has_vector = any(arg.is_sparse and arg.ndim == 1 for arg in args)
        product = reduce(np.add, product, summed, is_dense_sum(spread, has_vector))
    return product.moved(lambda array: array.squeeze(summed)).astype(dtype)


def matmul(a, b):
    left, right = "abcdij"[-a.ndim :], "j" if b.ndim == 1 else "abcdjk"[-b.ndim :]
    kept = "".join(index for index in "abcdik" if index in left + right)
    return einsum(f"{left},{right}->{kept}", a, b)


def _triangle(numpys, x, k):
    inside = numpys(np.ones(x.shape, bool), k)
    history = x.history | ({"vague"} if x.is_splat or (x.is_sparse and x.fill != 0) else set())
    fill = 0 if x.is_sparse and x.fill == 0 else None
    return Model(numpys(x.values, k), x.stored & inside, fill, False, x.slack, x.loose, history)


def _concatenate(parts, axis):
    parts = [p if isinstance(p, Model) else Model(p) for p in parts]
    dtype = np.concatenate([part.values for part in parts], axis).dtype
    parts, sparse = [part.astype(dtype) for part in parts], [p for p in parts if p.is_sparse]
    history, fill = frozenset().union(*(part.history for part in parts)), None
    if sparse:  # The largest gives the fill, and what differs from that is stored.
        fill = max(sparse, key=lambda part: math.prod(part.shape)).astype(dtype).fill
        parts = [
            part if part.is_sparse and same(part.fill, fill) else _over(part, fill)
            for part in parts
        ]
        history = history.union(*(part.history for part in parts))
    names = ("values", "stored", "slack", "loose")
    joined = {name: np.concatenate([getattr(p, name) for p in parts], axis) for name in names}
    return Model(**joined, fill=fill, history=history)


def _over(x, fill):
    return replace(x, stored=True, fill=fill).prune()


def _moving(numpys, x, *args):
    return x.moved(lambda array: numpys(array, *args))


_REDUCTIONS = {np.sum: np.add, np.mean: np.add, np.prod: np.multiply, np.max: np.maximum}
_REDUCTIONS |= {np.min: np.minimum, np.any: np.logical_or, np.all: np.logical_and}
_MOVES = np.transpose, np.roll, np.reshape, np.lib.stride_tricks.sliding_window_view
_FUNCTIONS = {
    np.einsum: einsum,
    np.concatenate: _concatenate,
    np.where: functools.partial(apply, np.where),
    **{f: functools.partial(_reduction, ufunc, f) for f, ufunc in _REDUCTIONS.items()},
    **{f: functools.partial(_triangle, f) for f in (np.tril, np.triu)},
    **{f: functools.partial(_moving, f) for f in _MOVES},
}
