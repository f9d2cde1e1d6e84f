"""Searching, ranking, running sums and scatters with many work-items on each row."""

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import compiled, device_for
from tests.opencl.checking import Inputs
from workbench import ops
from workbench.backends.opencl.tools.tuning import tune_kernels
from workbench.ir import RunError

SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1])


def check(inputs, outputs, candidate, tolerance=0):
    executable = inputs.check(outputs, tolerance=tolerance, target="gpu", device=device_for("gpu"))
    assert {kernel.candidate for kernel in executable.kernels} == {candidate}


def with_ties(rng, length):
    rows = [
        rng.integers(-9, 9, length),
        rng.choice(SPECIAL, length),
        rng.choice(SPECIAL[2:], length),
    ]
    return np.float32([*rows, np.arange(length), -np.arange(length), np.full(length, -np.inf)])


def test_a_search_breaks_ties_and_finds_nan_as_the_interpreter_does(rng):
    inputs = Inputs()
    x = inputs.given(with_ties(rng, 2100))
    outputs = [ops.ArgMax(1)(x), ops.ArgMin(1, last=True)(x), ops.ArgMax(0, last=True)(x)]
    check(inputs, outputs, "arg_reduce_team")


@pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_top_k_is_in_order_for_few_results_and_for_a_whole_row(rng, symbolic):
    inputs = Inputs(symbolic)
    rows = with_ties(rng, 2100)
    x, columns = inputs.given(rows), inputs.given(np.float16(rows.T))
    outputs = [*ops.top_k(x, 2100, axis=1), *ops.top_k(columns, 5, axis=0, largest=False)]
    check(inputs, outputs, "top_k_pooled")


def test_running_sums_of_whole_numbers_are_exact(rng):
    inputs = Inputs()
    x = inputs.given(with_ties(rng, 2100))
    outputs = [ops.CumSum(1)(x), ops.CumSum(1, True, True)(x), ops.CumSum(0, exclusive=True)(x)]
    check(inputs, outputs, "running_sum_team")


def test_the_last_of_several_updates_for_one_place_stays(rng):
    inputs = Inputs()
    x, places = inputs.random("i64", 6, 7, 3), inputs.given(rng.integers(-6, 6, (2, 40, 2)))
    outputs = [
        ops.scatter_nd(x, places, inputs.random("i64", 2, 40, 3)),
        ops.scatter_elements(x, places, inputs.random("i64", 2, 40, 2), 1),
    ]
    executable = inputs.check(outputs, target="gpu", device=device_for("gpu"))
    assert {kernel.candidate for kernel in executable.kernels} == {"scatter_by_claims"}
    # The tuner leaves them alone, as its made-up indices could be bad ones.
    assert (
        tune_kernels(
            executable.kernels, executable.backend.selector, executable.device, progress=False
        )
        == []
    )
    inputs.arrays[1][1, 39, 1] = 7
    with pytest.raises(RunError, match="out of range"):
        executable(*inputs.arrays)


REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [
        ("add", "f32"),
        ("max", "f16"),
        ("mul", "i64"),
        pytest.param("min", "u8", marks=pytest.mark.long),
        pytest.param("add", "f64", marks=pytest.mark.long),
        pytest.param("add", "bool", marks=pytest.mark.long),
    ],
)
def test_a_long_scatter_combines_in_parallel(rng, reduction, dtype):
    """One place gets most updates, so that whole chunks are combined, and one gets none."""
    x, updates = wb.parameter("x", dtype, (40, 3)), wb.parameter("updates", dtype, ("n", 3))
    indices = wb.parameter("indices", "i64", ("n", 1))
    graph = wb.Graph([x, indices, updates], [ops.scatter_nd(x, indices, updates, reduction)])
    executable = compiled(graph, "gpu")
    for count in (5001, 8192, 8193):
        places = np.where(rng.random(count) < 0.6, 7, rng.integers(-39, 0, count))
        data, values = (
            rng.choice([-3, -1, 1, 5], shape).astype(x.type.dtype.numpy)
            for shape in ((40, 3), (count, 3))
        )
        if reduction == "max":
            values[count // 2, 1] = np.nan
        expected = data.copy()
        with np.errstate(invalid="ignore"):
            REDUCTIONS[reduction].at(expected, places, values)
        np.testing.assert_array_equal(executable(data, places[:, None], values)[0], expected)
        assert {kernel.candidate for kernel in executable.kernels} == {"scatter_by_sorting"}
    places[count // 3] = 40
    with pytest.raises(RunError, match="out of range"):
        executable(data, places[:, None], values)


def test_a_long_scatter_adds_the_updates_of_a_place_in_order(rng):
    inputs = Inputs()
    x, places = inputs.random("f32", 2, 100), inputs.given(rng.integers(0, 100, (2, 9000)))
    updates = inputs.given(np.float32(rng.standard_normal((2, 9000)) * 1e4))
    check(inputs, [ops.scatter_elements(x, places, updates, 1, "add")], "scatter_by_sorting")


@pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_best_of_long_rows_are_found_by_merging(rng, symbolic):
    inputs = Inputs(symbolic)
    rows = with_ties(rng, 9001)
    floats, doubles = inputs.given(rows), inputs.given(np.float64(rows.T))
    integers = inputs.given(rng.integers(-100, 100, 5000, np.int8))
    outputs = [
        *ops.top_k(floats, 9001, axis=1),
        *ops.top_k(doubles, 37, axis=0, largest=False),
        ops.ArgMin(0, last=True)(doubles),
        ops.ArgMax(0)(integers),
    ]
    check(inputs, outputs, "best_by_merging")


def test_long_running_totals_are_cut_into_stretches(rng):
    inputs = Inputs()
    floats, integers = inputs.given(with_ties(rng, 70_001)[:3]), inputs.random("i64", 5000, 2)
    # The product of one stretch would overflow, but the running product stays in range.
    powers = np.zeros(6400)
    powers[:80], powers[80:160] = -1, 2
    factors = inputs.given(np.float32(2**powers * rng.choice([-1, 1], 6400)))
    outputs = [
        ops.CumSum(1, exclusive=True)(floats),
        ops.CumSum(0, reverse=True)(integers),
        ops.CumProduct(0)(factors),
    ]
    check(inputs, outputs, "running_totals_in_stretches")
