"""Searching, ranking, running sums and scatters with many work-items on each row."""

import numpy as np
import pytest

from tests.gpu.machines import device_for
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
