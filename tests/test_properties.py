"""Seeded random programs against NumPy. `SPARSUM_CASES=5000` runs more of them."""

import operator
import os

import numpy as np
import pytest
from storage import read_storage
from support import (
    DTYPES,
    assert_same,
    dense_form,
    forced_threads,
    pick,
    placed,
    random_array,
    random_format,
    random_strides,
    seeds_on_devices,
)

import sparsum as ss
from sparsum.array.tensor import data_of, lazy_of
from sparsum.eager import dispatch
from sparsum.eager.operations import Request
from sparsum.elements.element import compute_type
from sparsum.elements.registry import as_element
from sparsum.gpu import mapping
from sparsum.graph import nodes
from sparsum.lazy.base import Constant
from sparsum.plan import lanes, search
from sparsum.plan.problem import Problem
from sparsum.scalar import operators as ops

CASES = int(os.environ.get("SPARSUM_CASES", "80"))
EXTENTS = [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 9, 11, 13, 17, 18, 37]


ELEMENTS = [
    ss.float16,
    ss.bfloat16,
    ss.float8_e4m3fn,
    ss.float8_e5m2,
    ss.float4_e2m1fn,
    ss.int4,
    ss.uint4,
    ss.packed_bool,
    ss.Codebook([3.0, 0, -1, 1, 2, -2, -3]),
]


def random_dtype(rng):
    return pick(rng, pick(rng, [DTYPES, DTYPES, ELEMENTS, [np.dtype(float)], [np.dtype(float)]]))


def wide(array):
    """The array in the type that kernels compute in."""
    return array.astype(compute_type(as_element(array.dtype)))


def random_operand(rng, shape, element, sparse):
    """An operand, its dense form and its pattern."""
    kind, stored = rng.random(), shape
    if kind < 0.03 and len(shape) == 1 and not sparse:
        return ss.arange(2, 2 - shape[0], -1), np.arange(2, 2 - shape[0], -1), np.ones(shape, bool)
    if kind < 0.1:
        stored = tuple(pick(rng, [1, size]) for size in shape[rng.integers(len(shape) + 1) :])
    dtype = getattr(element, "dtype", element)
    array = random_array(rng, stored, dtype, pick(rng, [0.0, 0.1, 0.3, 0.3, 0.6, 1.0]))
    if kind > 0.9:
        array = np.asarray(array != 0).astype(dtype)  # One value, which is stored once.
    operand, pattern = random_strides(rng, array), np.ones(stored, bool)
    if sparse or (isinstance(element, ss.ElementType) and rng.random() < 0.5):
        format = random_format(rng, len(stored)) if sparse else "dense"
        operand = ss.asarray(operand, format=format, dtype=element)
        dense, pattern = read_storage(operand)
        np.testing.assert_array_equal(dense, array)
    if kind < 0.1:
        operand = ss.broadcast_to(operand, shape)
    return operand, np.broadcast_to(array, shape), np.broadcast_to(pattern, shape)


def random_operands(rng, terms, extents):
    element = random_dtype(rng)
    cases = []
    for term in terms:
        stretched = {index for index in term if rng.random() < 0.07}
        shape = tuple(1 if index in stretched else extents[index] for index in term)
        own = element if rng.random() < 0.7 else random_dtype(rng)
        cases.append(random_operand(rng, shape, own, sparse=rng.random() < 0.7))
    return zip(*cases)


def reference_einsum(subscripts, arrays):
    """NumPy's, but with narrow types rounded only once, at the end."""
    try:
        dtype = np.result_type(*arrays)
    except TypeError:
        dtype = np.result_type(*map(wide, arrays))
    computed = compute_type(as_element(dtype))
    with np.errstate(over="ignore"):
        return np.einsum(subscripts, *(wide(a).astype(computed) for a in arrays)).astype(dtype)


def check(compute, expected, pattern, operands):
    """The same storage comes of one thread and of several, and it holds what NumPy gives."""
    result = compute()
    assert_same(result, expected)
    with forced_threads(3):
        threaded = compute()
    assert_same(threaded, expected)
    if isinstance(result, ss.Tensor):
        assert_same(result.to_numpy(), expected)
        any_sparse = any(isinstance(o, ss.Tensor) and not o.format.is_dense for o in operands)
        if any_sparse and not result.format.pads:
            np.testing.assert_array_equal(read_storage(result)[1], pattern)
            np.testing.assert_array_equal(read_storage(threaded)[1], pattern)


@pytest.fixture(params=["planned", "arbitrary"])
def planner(request, monkeypatch):
    """Every plan must be right, not only the cheapest, so half the cases get random costs."""

    def forget():
        search._best.cache_clear()
        dispatch._runners.clear()

    def scramble(rng):
        if rng.random() < 0.7:  # Vectors even for small operands.
            monkeypatch.setattr(lanes, "SMALL_OPERAND", 0)
        if request.param == "planned":
            return
        monkeypatch.setattr(mapping, "_LONGEST_WALK", -1)  # A GPU cuts even short rows.
        monkeypatch.setattr(mapping, "_STEPS_PER_SHARE", 3)
        monkeypatch.setattr(search.cost, "estimate", lambda *_: (10 ** rng.uniform(0, 12), 1.0))
        if rng.random() < 0.3:
            monkeypatch.setattr(Problem, "affordable", lambda *_: False)

    forget()
    yield scramble
    forget()


@seeds_on_devices(CASES)
def test_einsum(seed, device, planner):
    rng = np.random.default_rng([1, seed])
    letters = "itjsk"[: pick(rng, [1, 2, 2, 3, 3, 3, 3, 4, 4, 5])]
    extents = {index: pick(rng, EXTENTS[: 20 if len(letters) < 4 else 12]) for index in letters}
    terms = []
    for _ in range(pick(rng, [1, 2, 2, 2, 3, 3, 4])):
        rank, repeats = pick(rng, [0, 1, 1, 2, 2, 2, 2, 3, 3, 4]), rng.random() < 0.15
        terms.append("".join(rng.choice(list(letters), min(rank, len(letters) + repeats), repeats)))
    used = rng.permutation(sorted(set("".join(terms))))
    result = "".join(index for index in used if rng.random() < 0.65)
    subscripts = ",".join(terms) + "->" + result
    operands, arrays, patterns = random_operands(rng, terms, extents)
    format = random_format(rng, len(result)) if rng.random() < 0.6 else None
    operands = placed(operands, device)
    planner(rng)

    expected, pattern = reference_einsum(subscripts, arrays), np.einsum(subscripts, *patterns)
    check(lambda: ss.einsum(subscripts, *operands, format=format), expected, pattern, operands)


@seeds_on_devices(CASES // 2)
def test_operators(seed, device, planner):
    rng = np.random.default_rng([2, seed])
    letters = "ijk"[: pick(rng, [1, 2, 2, 2, 3])]
    extents = {index: pick(rng, EXTENTS) for index in letters}
    terms = [letters, letters[rng.integers(len(letters) + 1) * (rng.random() < 0.3) :]]
    operands, arrays, patterns = random_operands(rng, terms[:: pick(rng, [1, -1])], extents)
    op = pick(rng, [operator.add, operator.sub, operator.mul])
    operands = placed(operands, device)
    planner(rng)

    if op is operator.sub and all(array.dtype == bool for array in arrays):
        with pytest.raises(TypeError):
            op(*operands)
        return
    if op is not operator.mul:  # A scalar or a splat is all fill, and adds nothing to a pattern.
        patterns = [p & (not isinstance(lazy_of(o), Constant)) for o, p in zip(operands, patterns)]
    pattern = (operator.and_ if op is operator.mul else operator.or_)(*patterns)
    check(lambda: op(*operands), op(*arrays), pattern, operands)


@seeds_on_devices(CASES // 2)
def test_fused_unions_and_intersections(seed, device, planner):
    """Trees that mix sums and products, under a sum, built as graphs."""
    rng = np.random.default_rng([3, seed])
    letters = "ijk"[: pick(rng, [1, 2, 2, 3])]
    extents = {index: pick(rng, EXTENTS) for index in letters}
    dtype, operands = np.dtype(float), []

    def leaf(term):
        shape = tuple(extents[index] for index in term)
        array = random_array(rng, shape, dtype, pick(rng, [0.0, 0.1, 0.3, 0.6, 1.0]))
        operand, forms = array, (array, np.ones(shape, bool))
        if not operands or rng.random() < 0.85:
            operand = ss.asarray(array, format=random_format(rng, len(shape)))
            forms = read_storage(operand)
        operands.append(operand)
        aligned = [np.einsum(f"{term}->{''.join(sorted(term))}", form) for form in forms]
        spread = [extents[index] if index in term else 1 for index in letters]
        return nodes.access(len(operands) - 1, term, dtype), *(a.reshape(spread) for a in aligned)

    def tree(depth):
        if not depth or (operands and rng.random() < 0.25):
            rank = len(letters) - (bool(operands) and rng.random() < 0.3)
            return leaf("".join(rng.permutation(list(letters))[:rank]))
        (a, b), values, patterns = zip(tree(depth - 1), tree(depth - 1))
        op = pick(rng, [ops.ADD, ops.SUBTRACT, ops.MULTIPLY])
        pattern = (operator.and_ if op is ops.MULTIPLY else operator.or_)(*patterns)
        return nodes.combine(op, [a, b]), getattr(np, op.name)(*values), pattern

    value, expected, pattern = tree(pick(rng, [2, 2, 3]))
    axes = tuple(axis for axis in range(len(letters)) if rng.random() < 0.3)
    kept = tuple(index for axis, index in enumerate(letters) if axis not in axes)
    definition = nodes.Definition(kept, nodes.total(value, [letters[axis] for axis in axes]))
    request = Request(definition, extents, random_format(rng, len(kept)), "a test")
    data = list(map(data_of, placed(operands, device)))
    planner(rng)

    run = dispatch.program(request, data).compile()
    check(lambda: ss.Tensor(run(*data)), expected.sum(axes), pattern.any(axes), operands)


@seeds_on_devices(CASES // 2)
def test_construction_and_conversion(seed, device):
    rng = np.random.default_rng([4, seed])
    shape = tuple(pick(rng, EXTENTS[1:]) for _ in range(pick(rng, [1, 2, 2, 3, 4])))
    count = pick(rng, [0, 1, 5, 40, 300, 9000])
    coords = np.array([rng.integers(size, size=count) for size in shape])
    values = random_array(rng, count, pick(rng, DTYPES), 0.9)
    expected, pattern = np.zeros(shape, values.dtype), np.zeros(shape, bool)
    np.add.at(expected, tuple(coords), values)
    pattern[tuple(coords)] = True
    first, second = random_format(rng, len(shape)), random_format(rng, len(shape))
    coords = coords.astype(pick(rng, ["i4", "i8", "u1"]))

    tensor = ss.from_coords(coords, values, shape, format=first)
    check(lambda: ss.from_coords(coords, values, shape, format=first), expected, pattern, [tensor])
    if first.pads:
        pattern = expected != 0
    check(lambda: tensor.to_device(device).asformat(second), expected, pattern, [tensor])
    rebuilt = ss.from_buffers(tensor.format, shape, tensor.buffers)
    assert rebuilt.format == first
    np.testing.assert_array_equal(dense_form(rebuilt), expected)
