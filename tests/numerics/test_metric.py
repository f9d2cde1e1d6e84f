import math

import numpy as np
import pytest

from workbench.ir import DType
from workbench.numerics import ENGINE, KERNEL, Verdict, agreement, distance, loss, says_nothing


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, -3.4e38, -np.inf, 1e12])
@pytest.mark.parametrize("masked", [1, 500, 990])
@pytest.mark.parametrize("size", [1e-3, 1, 20])
def test_huge_elements_hide_nothing(rng, mask, masked, size):
    scores = np.float32(rng.uniform(0.5, 1, 1000) * size)
    expected, actual = scores.copy(), scores * np.float32(1.1)
    expected[:masked] = actual[:masked] = mask
    # Each is off by a tenth of itself, and the mean is about as large as it is.
    assert 0.045 < distance(actual, expected) < 0.07
    assert loss(actual, expected) == pytest.approx(0.1, rel=1e-4)


def test_the_open_places_of_a_mask_count():
    assert distance(np.float32([5, -1e9, -1e9]), np.float32([0, -1e9, -1e9])) == 5


def test_values_over_many_decades_are_each_judged_at_their_own_size():
    expected = np.float32(np.geomspace(1, 1e30, 300))
    actual = np.where(expected < 1e3, 2 * expected, expected)
    assert distance(actual, expected) > 0.1


@pytest.mark.parametrize("size", [1e-20, 1, 1e3, 1e6, 1e20])
def test_rounding_near_zero_is_small_at_any_scale(rng, size):
    expected = np.float32(rng.normal(size=5000) * size)
    actual = np.float32(expected + rng.uniform(-1e-6, 1e-6, 5000) * size)
    assert distance(actual, expected) < 2e-6


def test_a_mask_may_narrow_but_must_still_mask():
    expected = np.float32([1, 2, -3.4e38, -1e9])
    assert loss(np.float32([1, 2, -np.inf, -65504]), expected) == 0
    assert loss(np.float32([1, 2, 0, -1e9]), expected) == pytest.approx(1)
    assert loss(np.float32([1, np.nan, -3.4e38, -1e9]), expected) == math.inf


@pytest.mark.parametrize(
    ("values", "flaw"),
    [
        ([], "empty"),
        ([0, -0.0], "all zero"),
        ([np.nan], "all NaN"),
        ([0, np.nan], "all zero or NaN"),
        ([0, -np.inf], None),
        ([0] * 100 + [1e-30], None),
    ],
)
def test_values_that_say_nothing(values, flaw):
    array = np.float32(values)
    assert says_nothing(array) == flaw
    assert agreement([array], [array]).verdict == ("not checked" if flaw else "right")


@pytest.mark.parametrize("tolerance", [KERNEL, ENGINE, ENGINE.scaled_to(0.5)])
def test_integers_and_booleans_match_exactly(tolerance):
    for got, wanted in [(30_050, 30_000), (2**62 + 1, 2**62), (False, True)]:
        found = agreement([np.array([got])], [np.array([wanted])], tolerance)
        assert found.verdict is Verdict.WRONG
        assert f"it is {got} where it should be {wanted}" in found.summary


@pytest.mark.parametrize(
    ("count", "by", "quantized", "is_right"),
    [
        (20, 1, [DType.u8], True),
        (21, 1, [DType.u8], False),
        (1, 2, [DType.u8], False),
        (1, 1, [], False),
    ],
)
def test_only_quantized_values_may_flip_and_only_a_few_by_one(count, by, quantized, is_right):
    expected = np.full(1000, 100, np.uint8)
    actual = expected + np.uint8(by) * (np.arange(1000) < count)
    assert agreement([actual], [expected], quantized=quantized).ok == is_right


def test_a_missing_output_or_another_type_is_wrong():
    ones = np.ones(2, np.float32)
    assert agreement([ones], [ones, ones]).verdict is Verdict.WRONG
    assert "f64[2] where it should be f32[2]" in agreement([np.ones(2)], [ones]).summary
