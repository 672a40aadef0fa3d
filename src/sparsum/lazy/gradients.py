"""Reverse-mode derivatives. The backward pass is an expression, and is fused like any other."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsum.eager import conversions, importing, subscripts
from sparsum.eager.operands import is_sparse
from sparsum.errors import TracingError
from sparsum.formats.format import as_format
from sparsum.lazy import (
    base,
    elementwise,
    indexing,
    joining,
    moments,
    patterns,
    reductions,
    selecting,
    structure,
    tape,
)
from sparsum.lazy.background import is_small
from sparsum.lazy.base import Constant, Lazy, Shape
from sparsum.lazy.derivable import History, Step
from sparsum.lazy.elementwise import apply, cast, is_pointwise, sampled, sum_of, where
from sparsum.lazy.patterns import Pattern
from sparsum.lazy.reductions import reduce
from sparsum.lazy.slopes import SLOPES, Term
from sparsum.lazy.structure import broadcast_to, with_new_axes
from sparsum.lazy.views import view
from sparsum.scalar.dtypes import Array

_MOST_APART = 4


def gradients(history: History, result: Lazy, seed: Lazy, sources: Sequence[Lazy]) -> list[Lazy]:
    """How `(result * seed).sum()` changes with each source, on that source's pattern."""
    pulls, shifting = {id(result): [seed]}, _with_varying_fills(history, sources)
    for step in reversed(history.steps):
        for pull in _gathered(pulls.pop(id(step.result), []), step.result):
            if step.function not in _RULES:
                raise TracingError("grad has no derivative for one of the function's operations")
            if step.result.is_sparse and id(step.result) not in shifting:
                pull = _masked(pull, step.result)
            for number, arg in enumerate(step.args):
                if history.varies(arg) and (share := _RULES[step.function](pull, number, step)):
                    share = cast(_summed_to(share, step, arg), arg.dtype)
                    share = share if id(arg) in shifting else _within(share, arg)
                    pulls.setdefault(id(arg), []).append(share.shallow())
    return [_like(source, pulls.get(id(source), [])) for source in sources]


def _gathered(shares: list[Lazy], value: Lazy) -> list[Lazy]:
    """Their sum. On a large, unevaluated value each is a product, which a sum would hide."""
    apart = len(shares) <= _MOST_APART and is_pointwise(value) and not is_small(value)
    return shares if apart or not shares else [sum_of(shares)]


def _with_varying_fills(history: History, sources: Sequence[Lazy]) -> set[int]:
    """The values whose absent elements may depend on a source, which is then a scalar."""
    found = {id(source) for source in sources if isinstance(source, Constant)}
    for _, args, result in history.steps:
        if isinstance(result, Constant) or (result.is_sparse and found & {*map(id, args)}):
            found.add(id(result))
    return found


def _masked(pull: Lazy, value: Lazy) -> Lazy:
    """Absent elements depend on nothing, so the pull on them can be dropped before it is used."""
    is_product = value.ndim > 2 and value.args  # Its entries may be far too many to store.
    if isinstance(pull, Constant) or (pull.is_sparse and pull.fill == 0) or is_product:
        return pull
    return sampled(broadcast_to(pull, value.shape), value).evaluated()


def _within(share: Lazy, value: Lazy) -> Lazy:
    """A sparse sum may be far fuller than `value`. As a factor, the pattern reaches into it."""
    has_sum = any(factor.is_sparse_sum for factor in elementwise.factors_of(share))
    masks = has_sum and value.is_sparse and not value.is_sparse_sum
    return apply(np.multiply, share, Pattern(value, value.dtype)) if masks else share


def _like(source: Lazy, shares: list[Lazy]) -> Lazy:
    pull = broadcast_to(sum_of(shares or [Constant(source.dtype.type(0))]), source.shape)
    if source.is_sparse:
        return sampled(pull, source)
    return patterns.Everywhere(pull) if pull.is_sparse else pull


def _summed_to(share: Lazy, step: Step, arg: Lazy) -> Lazy:
    """Undoes the broadcasting of an elementwise step."""
    if step.function not in (apply, where):
        return share
    shape: Shape = step.result.shape
    added = len(shape) - arg.ndim
    stretched = [axis for axis, size in enumerate(arg.shape) if size != shape[added + axis]]
    axes = [*range(added), *(added + axis for axis in stretched)]
    return with_new_axes(reduce(np.add, broadcast_to(share, shape), axes), stretched)


def _of_apply(pull: Lazy, number: int, step: Step) -> Lazy | None:
    ufunc, *args = step.args
    if ufunc.__name__ not in SLOPES or step.result.dtype.kind == "c":
        raise TracingError(f"grad has no derivative for {ufunc.__name__} of {step.result.dtype}")
    if ufunc is np.power and isinstance(args[1], Constant) and args[1].value == 2:
        ufunc, args = np.square, args[:1]
    typed = (cast(arg, step.result.dtype) for arg in args)
    share = SLOPES[ufunc.__name__][number - 1](*map(Term, (pull, step.result, *typed)))
    return None if share is None else share.value


def _of_where(pull: Lazy, number: int, step: Step) -> Lazy | None:
    if not number:
        return None
    condition, zero = step.args[0], Constant(pull.dtype.type(0))
    return where(condition, pull, zero) if number == 1 else where(condition, zero, pull)


def _of_view(pull: Lazy, _: int, step: Step) -> Lazy:
    arg, shape, axes = step.args
    kept = sorted({axis for axis in axes if axis is not None})
    repeated = [axis for axis in range(len(shape)) if axis not in kept]
    total = reduce(np.add, broadcast_to(pull, shape), repeated)
    # A diagonal is put back along its first dimension, and masked along the others.
    spread = view(total, arg.shape, [list(axes).index(axis) for axis in kept])
    for dimension, axis in enumerate(axes):
        if axis is not None and (first := list(axes).index(axis)) != dimension:
            places = (
                view(structure.numbers(0, arg.shape[d]), arg.shape, [d]) for d in (first, dimension)
            )
            spread = where(apply(np.equal, *places), spread, Constant(pull.dtype.type(0)))
    return spread


def _of_strided(pull: Lazy, _: int, step: Step) -> Lazy:
    arg, axis, start, stride, length, *window = step.args
    sizes = (length, *(size for size in window if size is not None))
    places = np.indices(sizes).reshape(len(sizes), -1)
    sources = start + stride * places[0] + places[1:].sum(0)
    own = [axis, *range(arg.ndim, step.result.ndim)]
    return _sent_back(broadcast_to(pull, step.result.shape), own, arg, [axis], [sources])


def _of_picked(pull: Lazy, _: int, step: Step) -> Lazy:
    arg, key = step.args
    own = range(key.position, key.position + len(key.block))
    return _sent_back(broadcast_to(pull, step.result.shape), own, arg, key.axes, key.points)


def _of_take(pull: Lazy, _: int, step: Step) -> Lazy:
    arg, axis, indices = step.args
    return _sent_back(broadcast_to(pull, step.result.shape), [axis], arg, [axis], [indices])


def _sent_back(
    pull: Lazy, own: Sequence[int], arg: Lazy, axes: Sequence[int], points: Sequence[Array]
) -> Lazy:
    """Adds each slice along the `own` axes, in order, to the one of `arg` that it came from."""
    sizes = tuple(pull.shape[axis] for axis in own)
    coordinates = [*np.indices(sizes).reshape(len(sizes), -1), *points]
    shape = (*sizes, *(arg.shape[axis] for axis in axes))
    values = np.ones(len(points[0]), pull.dtype)
    ones = importing.from_entries(coordinates, values, shape, as_format("csf"), pull.dtype)
    names = subscripts.names(arg.ndim + len(own))
    result, summed = names[: arg.ndim], names[arg.ndim :]
    others = (name for axis, name in enumerate(result) if axis not in axes)
    pulled = [summed[own.index(a)] if a in own else next(others) for a in range(pull.ndim)]
    terms = [tuple(pulled), (*summed, *(result[axis] for axis in axes))]
    labels = subscripts.resolve(terms, result, [pull.shape, shape])
    return reductions.contract(labels, [pull, base.Leaf(tape.constant(ones))])


def _of_reshape(pull: Lazy, _: int, step: Step) -> Lazy:
    return joining.reshape(broadcast_to(pull, step.result.shape), step.args[0].shape)


def _of_joined(pull: Lazy, number: int, step: Step) -> Lazy:
    axis, *parts = step.args
    *before, length = (part.shape[axis] for part in parts[:number])
    return structure.strided(broadcast_to(pull, step.result.shape), axis, sum(before), 1, length)


def _of_variance(pull: Lazy, _: int, step: Step) -> Lazy:
    x, axes, correction, skip_nan = step.args

    def along(value: Lazy) -> Term:
        return Term(with_new_axes(broadcast_to(value, step.result.shape), axes))

    freedom = along(moments.count(x, axes, skip_nan)) - correction
    deviation = (Term(x) - along(moments.mean(x, axes, skip_nan))).value
    deviation = moments.replacing_nan(deviation, 0, of=x) if skip_nan else deviation
    share: Term = Term(deviation) * (2 * along(pull) / freedom)
    return share.value


def _of_reduce(pull: Lazy, _: int, step: Step) -> Lazy:
    ufunc, arg, axes = step.args[:3]
    pull = with_new_axes(broadcast_to(pull, step.result.shape), axes)

    def along(function: np.ufunc, term: Term) -> Term:
        return Term(with_new_axes(reduce(function, term.value, axes), axes))

    x, out = Term(arg), Term(with_new_axes(step.result, axes))
    share = Term(broadcast_to(pull, arg.shape))
    if ufunc in (np.minimum, np.maximum):  # Ties share alike.
        chosen = Term(cast((x == out).value, arg.dtype))
        share = Term(pull) / along(np.add, chosen) * chosen
    if ufunc is np.multiply:  # The product of the others, without dividing by a zero.
        zero, safe = Term(cast((x == 0).value, arg.dtype)), x + (x == 0)
        share = Term(pull) * along(np.multiply, safe) / safe * (along(np.add, zero) == zero)
    return share.value


def _of_running_sum(pull: Lazy, _: int, step: Step) -> Lazy:
    arg, axis = step.args

    def flipped(value: Lazy) -> Lazy:
        return structure.along(value, axis, slice(None, None, -1))

    return flipped(structure.running_sum(flipped(broadcast_to(pull, arg.shape)), axis))


def _of_listed(pull: Lazy, _: int, step: Step) -> Lazy:
    return indexing.subscript(broadcast_to(pull, step.result.shape), tuple(step.args[1]))


def _of_reformatted(pull: Lazy, _: int, step: Step) -> Lazy:
    content = step.args[0].evaluated().content
    if step.result.is_sparse and (not is_sparse(content) or conversions.format_of(content).pads):
        raise TracingError(
            "grad cannot follow a conversion that drops zeros, since they may change"
        )
    return pull


def _on_own_pattern(pull: Lazy, number: int, step: Step) -> Lazy | None:
    if number:
        return None
    if not step.result.is_sparse:
        return pull
    return sampled(broadcast_to(pull, step.result.shape), step.result)


def _unchanged(pull: Lazy, number: int, step: Step) -> Lazy:
    return pull


_RULES: dict[Any, Callable[[Lazy, int, Step], Lazy | None]] = {
    apply: _of_apply,
    where: _of_where,
    view: _of_view,
    reduce: _of_reduce,
    structure.strided: _of_strided,
    indexing.picked: _of_picked,
    indexing.take: _of_take,
    joining.reshape: _of_reshape,
    joining.joined: _of_joined,
    moments.variance: _of_variance,
    structure.running_sum: _of_running_sum,
    structure.listed: _of_listed,
    structure.reformatted: _of_reformatted,
    **dict.fromkeys((cast, base.as_constant, base.computed), _unchanged),
    **dict.fromkeys(
        (patterns.with_fill, patterns.filtered, selecting.largest, selecting.pruned),
        _on_own_pattern,
    ),
}
