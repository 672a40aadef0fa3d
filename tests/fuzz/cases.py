"""Runs the program of one seed on several sets of data, and judges each result."""

import math
import re
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
from storage import padded, read_storage
from support import forced_threads

import sparsum as ss
import sparsum.mlir.kernels  # It has limits too.
from fuzz.conversions import Conversion
from fuzz.linalg import Linalg
from fuzz.model import same
from fuzz.notation import Notation
from fuzz.programs import WINDOW, Eager, Einsum, Jit
from sparsum import compiler
from sparsum.eager import dispatch
from sparsum.errors import DeviceError, FormatError, MlirError
from sparsum.gpu import mapping
from sparsum.loops.bounds import check_bounds
from sparsum.plan import search
from sparsum.plan.problem import Problem
from sparsum.runtime import code
from sparsum.runtime.checks import checking

FRONTS = [Einsum, Eager, Jit, Notation, Linalg, Conversion]

# Either side of each length of vector, and the widths that get kernels of their own.
_EXTENTS = [3, 0, 1, 2, 4, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 18, 23, 32, 33, 37, 64, 67, 131, 260]
_MOST_ELEMENTS, _MOST_POINTS = 3000, 40_000

# Limits that choose between paths. Each has a chance, and a value that small operands are past.
_LIMITS = {
    "NARROW_LIMIT": (0.2, 20),
    "STAGE_LIMIT": (0.15, 32),
    "SMALL_OPERAND": (0.7, 0),
    "_SMALL": (0.6, 0),
    "_HEAVIEST": (0.1, 4),
    **dict.fromkeys(["_SPLIT_ABOVE", "_TERMS_PER_SCAN", "_WORTH_BLAS", "_LONG_FIBER"], (0.4, 0)),
    **dict.fromkeys(["_CACHE_BYTES", "_CACHED_ENTRIES", "_STREAMED_ENTRIES"], (0.4, 0)),
    "_IN_CACHE": (0.5, 0),
    "_OPEN_ROWS": (0.5, 0),
}


def runs_on_gpu(seed):
    """Random schedules and MLIR programs are for the CPU."""
    return FRONTS[seed % len(FRONTS)] not in (Notation, Linalg)


def run(dice, sets, device="cpu"):
    """Counts how the cases end, and those compared under each setting.

    A fault raises, with a note that describes its case.
    """
    program, ends = FRONTS[dice.seed % len(FRONTS)](dice / "program"), Counter()
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        # Optimizing takes ten times as long as the rest of LLVM's work, so few programs get it.
        stack.enter_context(mock.patch.object(compiler, "TINY_WORK", math.inf))
        stack.enter_context(mock.patch.object(code, "_PLAIN_CALLS", 10**9))
        settings, cases = [], []
        try:
            for number in range(sets):
                # Sets share a shape, so that the later ones are replayed.
                extents = _extents(dice / "extents", int(math.log2(number + 2)), program, device)
                own, case = dice / "data" / number, f"set {number}, {extents}"
                threads = (own / "threads").pick([1, 2, 3, 5] if number % 2 else [1, 1, 3])
                with _widths_may_refuse(program, extents, ends):
                    data = program.draw(own, extents, (own / "odd").chance(0.3), device)
                    cases.append((f"{case}, {threads} threads", threads, extents, *data))
            settings += _unsettle(dice / "planner", stack)
            for case, threads, extents, operands, models in cases:  # noqa: B007 (for the note)
                with forced_threads(threads), _widths_may_refuse(program, extents, ends):
                    ends[_case(program, extents, operands, models)] += 1
        except Exception as error:
            error.add_note(f"{program}\n{case}, {settings}")
            raise
    return ends + Counter({f"({setting})": ends["compared"] for setting in settings})


def _unsettle(dice, stack):
    """Every plan must be right, not only the cheapest. Yields the name of each change."""

    def patch(owner, name, value):
        stack.enter_context(mock.patch.object(owner, name, value))

    def forget(*caches):
        for clear in (search._best.cache_clear, dispatch._runners.clear, *caches):
            clear()
            stack.callback(clear)

    forget()
    if is_checked := dice.seed // len(FRONTS) % 2:
        stack.enter_context(checking(check_bounds))
        yield "checked"
    if (dice / "optimized").chance(0.05 if is_checked else 0.5):
        patch(compiler, "TINY_WORK", 0)
        yield "optimized"
    elif (dice / "promoted").chance(0.05):
        patch(code, "_PLAIN_CALLS", 2)
        yield "optimized when called again"
    for name, (probability, value) in _LIMITS.items():
        if (dice / name).chance(probability):
            modules = [m for path, m in list(sys.modules.items()) if path.startswith("sparsum.")]
            owners = [module for module in modules if name in vars(module)]
            assert owners, f"nothing has {name}"
            for module in owners:
                patch(module, name, value)
            if name.endswith("_LIMIT"):  # It is compiled into kernels.
                forget(compiler._executable.cache_clear)
            yield name
    if (costs := dice / "costs").chance(0.5):
        patch(mapping, "_LONGEST_WALK", -1)  # A GPU cuts even short rows.
        patch(mapping, "_STEPS_PER_SHARE", 3)
        patch(search.cost, "estimate", lambda *_: (10 ** costs.rng.uniform(0, 12), 1.0))
        yield "random costs"
    if (dice / "workspaces").chance(0.15):
        patch(Problem, "affordable", lambda *_: False)
        yield "no dense workspaces"


def _extents(dice, number, program, device):
    choices = _EXTENTS if device == "cpu" else _EXTENTS[:12]
    extents = {index: (dice / index / number).pick(choices) for index in "ijklm"}
    extents[WINDOW] = (dice / WINDOW).pick([1, 2, 3, 9])
    stored = [program.spaces[0], *(operand.axes for operand in program.operands), "ij"]
    for spaces, most in ((stored, _MOST_ELEMENTS), (program.spaces, _MOST_POINTS)):
        for axes in spaces:
            while math.prod(max(eval(axis, dict(extents)), 1) for axis in axes) > most:
                index = max((i for i in extents if i in "".join(axes)), key=extents.get)
                extents[index] = extents[index] * 2 // 3
    return extents


def _case(program, extents, operands, models):
    before = list(map(_contents, operands))
    try:
        expected = program.reference(extents, *models)
    except (TypeError, ValueError, OverflowError) as refusal:
        return _refuses(program, operands, refusal)
    try:
        result = program.run(*operands)
    except DeviceError as error:
        assert "cannot be done on the GPU" in str(error)
        return "not for the GPU"
    _judge(result, expected, program)
    assert before == list(map(_contents, operands)), "an operand has changed"
    return "compared"


def _contents(operand):
    if not isinstance(operand, ss.Tensor):
        return operand.tobytes()
    return [buffer.tobytes() for buffer in operand.to_device("cpu").buffers.values()]


def _refuses(program, operands, refusal):
    kind = next(k for k in (TypeError, OverflowError, ValueError) if isinstance(refusal, k))
    try:
        program.run(*operands)
    except kind:
        return "refused, as in NumPy"
    raise AssertionError("NumPy refuses this") from refusal


@contextmanager
def _widths_may_refuse(program, extents, ends):
    """Only one that some index may outgrow. Failing to refuse shows as a wrong result."""
    try:
        yield
    except (FormatError, MlirError) as error:
        sizes = (math.prod(eval(a, dict(extents)) + 4 for a in axes) for axes in program.spaces)
        if not (bits := re.search(r"(\d+)-bit", str(error))) or 8 * max(sizes) < 2 ** int(bits[1]):
            raise
        ends["too wide for their format"] += 1


def _judge(result, expected, program):
    is_tensor = isinstance(result, ss.Tensor)
    actual, pattern = read_storage(result) if is_tensor else (np.asarray(result), None)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"the result is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    )
    for at in map(tuple, np.argwhere(expected.mismatches(actual))[:1].tolist()):
        raise AssertionError(f"element {at} is {actual[at]}, not {expected.values[at]}")
    if isinstance(program, Conversion):
        assert same(result.to_numpy(), actual).all(), "to_numpy() disagrees"
    if program.format is not None and is_tensor and result.ndim:
        assert result.format == program.format, f"the result is {result.format}"
    if "vague" not in expected.history:
        _judge_pattern(result, actual, pattern, expected, program)


def _judge_pattern(result, actual, pattern, expected, program):
    is_sparse = pattern is not None and not result.format.is_dense
    if program.format is None:
        assert is_sparse == expected.is_sparse, f"the result is {result!r}"
    if is_sparse and expected.is_sparse:
        assert result.fill_value != 0 or not np.signbit(result.fill_value.real), "the fill is -0"
        most = least = padded(result.format, expected.stored)
        if program.format and any(operand.format.pads for operand in program.operands):
            least = ~same(actual, result.fill_value)  # It may have been converted from blocks.
        for at in map(tuple, np.argwhere(pattern & ~most | least & ~pattern)[:1].tolist()):
            raise AssertionError(f"element {at} is {'stored' if pattern[at] else 'absent'}")
