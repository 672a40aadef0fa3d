"""`tune`: times a few promising formats on the user's function, and keeps the quickest."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from sparsum.array import functions
from sparsum.array.tensor import Tensor
from sparsum.eager import dispatch, operations, shortlist, values
from sparsum.eager.shortlist import Candidate
from sparsum.errors import FormatError, OutOfMemoryError, UnsupportedTypeError
from sparsum.formats.storage import Storage
from sparsum.runtime import memory

_RUNS = 3
# A rival must win by this much, so that noise does not pick a format.
_MARGIN = 0.97
# No array of a candidate may be larger than so many times the whole tensor.
_LARGEST = 3


class _Trial(NamedTuple):
    candidate: Candidate
    nbytes: int
    seconds: float


def tune(t: Any, fn: Callable[..., Any] | None = None, *args: Any) -> Tensor:
    """The same tensor, in the format that runs `fn(t, *args)` fastest on this machine.

    `fn` is called several times, and defaults to a product with a vector. No value changes, nor
    which entries are stored. The result's `tuning_report` says what was tried.
    """
    if fn is not None and not callable(fn):
        raise UnsupportedTypeError(
            f"tune takes a function after the tensor, not {type(fn).__name__}"
        )
    given = functions.asarray(t)
    # Asking an unevaluated tensor for its storage would make it dense.
    if not isinstance(data := given._data, Storage) or given.format.is_dense:
        best, report = given, "Only a stored sparse tensor has formats to choose from."
    else:
        if fn is None and not args:
            memory.ensure_room(given.shape[-1] * given.dtype.itemsize, "a vector to tune with")
            args = (np.ones(given.shape[-1], given.dtype),)
        facts, candidates = shortlist.survey(data, given.fill_value)
        if fn is None:  # Columns are for products with the transpose.
            candidates = [c for c in candidates if c.format.order[0] == 0 or given.ndim != 2]
        best, trials = _race(given, data, candidates, lambda t: (fn or operator.matmul)(t, *args))
        report = "\n".join([*facts, "", *_table(trials, best)])
    tuned = Tensor(best._data, best._dense_format, best._fill)
    tuned._report = report
    return tuned


def _race(
    given: Tensor, data: Storage, candidates: list[Candidate], job: Callable[[Tensor], Any]
) -> tuple[Tensor, list[_Trial]]:
    """Only the best so far is kept, so memory stays within three copies of the tensor."""
    own = Candidate(given.format, given.element_type, "as given")
    best, trials = given, [_Trial(own, given.nbytes, least := _time(job, given))]

    def attempt(candidate: Candidate) -> None:
        nonlocal best, least
        with memory.limited(_LARGEST * given.nbytes):
            stored = dispatch.run(operations.copy, [data], candidate.format, False)
        rival = Tensor(values.recode(stored, candidate.element), fill=given._fill)
        if rival.nnz == given.nnz:  # Or else blocks that the sample showed to be full were not.
            trials.append(_Trial(candidate, rival.nbytes, seconds := _time(job, rival)))
            if seconds < _MARGIN * least:
                best, least = rival, seconds

    for candidate in candidates:
        with suppress(FormatError, OutOfMemoryError):
            attempt(candidate)
    return best, trials


def _time(job: Callable[[Tensor], Any], tensor: Tensor) -> float:
    job(tensor)  # This one compiles.
    times = []
    for _ in range(_RUNS):
        start = perf_counter()
        job(tensor)
        times.append(perf_counter() - start)
    return min(times)


def _table(trials: list[_Trial], best: Tensor) -> Iterator[str]:
    yield f"  {'time (us)':>10} {'speed-up':>8} {'bytes':>14}  format"
    for (format, element, reason), nbytes, seconds in trials:
        kept = format == best.format and values.same_element(element, best.element_type)
        yield (
            f"{'*' if kept else ' '} {seconds * 1e6:10.1f} {trials[0].seconds / seconds:8.2f} "
            f"{nbytes:14,}  {format}, {element}: {reason}"
        )
