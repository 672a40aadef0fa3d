"""A slice of the fuzzer, and the smallest case of each fault that it has found."""

import ml_dtypes
import numpy as np
import pytest
from fuzz import cases
from fuzz.dice import Dice
from support import assert_same

import sparsum as ss
from sparsum.loops.bounds import check_bounds
from sparsum.runtime.checks import checking


@pytest.mark.parametrize("seed", range(108))
def test_random_programs(seed):
    assert cases.run(Dice(seed), sets=3)


@pytest.mark.parametrize("seed", [seed for seed in range(48) if cases.runs_on_gpu(seed)])
def test_random_programs_on_the_gpu(seed, cuda):
    assert cases.run(Dice(seed), sets=1, device=cuda)


def test_a_split_product_is_copied_from_where_it_was_left():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(3, size=(60, columns)) for columns in (60, 60, 2))
    tensors = [ss.asarray(array, format="csr") for array in (a, b, c)]
    assert_same(ss.einsum("ij,jk,kl->il", *tensors, format="dia"), a @ b @ c)


def test_an_infinite_scalar_or_splat_is_all_fill_in_a_contraction():
    x = ss.from_coords([[0]], [2.0], (2,))
    assert_same(ss.einsum(",i->i", np.inf, x), [np.inf, np.nan])
    assert_same(x @ ss.full(2, np.inf), np.nan)


@pytest.mark.parametrize("number", ["-1.5", "(1 + 2)", "1 / 2"])
def test_arithmetic_on_numbers_in_a_statement_stays_weakly_typed(number):
    x = np.ones(2, np.float32)
    assert_same(ss.kernel(f"y(i) = {number} * x(i)")(x=x), eval(number) * x)


def test_an_absent_numerator_absorbs_in_a_function_that_numpy_computes():
    x, y = ss.from_coords([[0]], [4.0], (3,)), ss.from_coords([[0, 1]], [2.0, np.nan], (3,))
    assert_same((x // y)[:2], [2.0, 0.0])


def test_nan_becomes_zero_in_a_type_that_has_none():
    x = ss.asarray([0.0, 2.0], format="csf", dtype=ss.float4_e2m1fn)
    zeros = np.zeros(2, x.dtype)
    assert_same(zeros / x, zeros)


def test_a_sum_over_backgrounds_ends_when_nothing_is_stored():
    a = ss.full((300, 300), 2.0, format="csr")
    assert_same(ss.einsum("ij,ij,j->i", a, a.T, np.ones(300)), np.full(300, 1200.0))


def test_a_fused_contraction_rounds_a_narrow_type_once():
    x = ss.asarray([300, 300, 1], format="csf", dtype=ss.float16)
    y = np.float16([300, -300, 5])
    assert_same(ss.jit(np.matmul)(x, y), np.float16(5))


def test_a_slice_of_an_array_of_a_narrow_type():
    x = np.arange(4).astype(ss.float8_e5m2.dtype)
    assert_same(ss.jit(lambda x: x[::-2])(x), x[::-2])


@pytest.mark.parametrize("first", ["hashed", "sorted[8]"])
def test_entries_are_not_staged_under_parents_that_change_places(first):
    a = np.tril(np.arange(1, 37).reshape(6, 6))
    x, y = (ss.asarray(array, format="csr") for array in (a, 2 * a))
    assert_same(ss.einsum("ij,ij->ij", x, y, format=(first, "compressed")), 2 * a * a)


@pytest.mark.parametrize("element", [ss.float8_e4m3fn, ss.int4])
@pytest.mark.parametrize("reduction", [np.max, np.min])
def test_a_reduction_whose_identity_a_narrow_type_lacks(element, reduction):
    array = np.array([[[0, 2], [0, -1]], [[0, 0], [-3, -2]]]).astype(element.dtype)
    assert_same(reduction(ss.asarray(array, format="csf"), 0), reduction(array, 0))


def test_where_does_not_round_a_python_scalar_to_a_narrow_type():
    x = np.array([1, 0, 2], ml_dtypes.float4_e2m1fn)
    assert_same(np.where(ss.asarray(x, format="csf"), 1000.0, x), np.where(x, 1000.0, x))


def test_a_temporary_does_not_change_whether_a_result_is_sparse():
    b, C = ss.asarray([1, 0, 2], format="csf"), ss.asarray(np.eye(3), format="csr")
    text, given = "y(i) = a(i) * b(j) + C(j,i)", {"a": np.ones(3), "b": b, "C": C}
    scheduled = ss.kernel(text, schedule="precompute(a(i) * b(j), j, w)")
    assert scheduled(**given).format == ss.kernel(text)(**given).format


def test_a_large_scatter_does_not_look_ahead_in_an_empty_operand():
    full, shape = np.arange(1.0, 10**6 + 1).reshape(1000, 1000), (1000, 1000)
    a, empty = ss.asarray(full, format="csr"), ss.from_coords([[], []], [], shape)
    add = ss.jit(lambda a, b: a + b, format="csc")
    with checking(check_bounds):
        assert_same(add(a, empty), full)
    assert "prefetch out" in add.explain(a, empty)


def test_a_sum_counts_the_fractional_fill_of_a_narrow_float():
    x = ss.from_coords([[0]], np.ones(1, ml_dtypes.bfloat16), (5,), fill_value=0.5)
    assert (float(x.sum()), float(x.prod())) == (3, 0.0625)


def test_a_schedule_keeps_the_zeros_that_a_dense_sum_gives():
    A, B = ss.asarray(np.ones((2, 2)), format="csr"), ss.from_coords([[0], [0]], [2.0], (2, 2))
    for schedule in (None, "reorder(i,j,k)"):
        assert ss.kernel("C(i,j) = A(i,j) * B(k,j)", schedule=schedule)(A=A, B=B).nnz == 4
