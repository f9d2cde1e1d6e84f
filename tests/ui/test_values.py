import ml_dtypes
import numpy as np
import pytest

from workbench.ui.inspecting.values import BINS, SAMPLE, Tally, summarise


def test_a_summary_agrees_with_numpy(rng):
    array = rng.normal(3, 2, (50, 40))
    summary = summarise(array.T)
    assert summary.histogram == tuple(np.histogram(array, BINS)[0])
    found = summary.low, summary.high, summary.mean, summary.deviation
    assert found == pytest.approx((array.min(), array.max(), array.mean(), array.std()))


def test_one_bad_value_in_millions_is_counted():
    array = np.zeros(3_000_000, np.float16)
    array[[1, 1_234_567, -1]] = np.nan, -np.inf, 7
    summary = summarise(array)
    assert (summary.nans, summary.infinities, summary.zeros, summary.high) == (1, 1, 2_999_997, 7)


@pytest.mark.parametrize(
    ("array", "low", "high", "counted"),
    [
        (np.array([]), 0, 0, 0),
        (np.array(np.nan), 0, 0, 0),
        (np.array([True, False]), 0, 1, 2),
        (np.array([-1.7e308, 1.7e308]), -1.7e308, 1.7e308, 2),
        (np.full(3, 1.5, ml_dtypes.bfloat16), 1.5, 1.5, 3),
        (np.broadcast_to(np.int64(5), (4, 4)), 5, 5, 16),
    ],
)
def test_odd_arrays(array, low, high, counted):
    summary = summarise(array)
    assert (summary.low, summary.high, sum(summary.histogram)) == (low, high, counted)


@pytest.mark.parametrize("channels", [2, 3, 5, 9, 16])
def test_no_channel_of_a_large_tensor_is_left_out(channels):
    levels = np.arange(channels, dtype="f4") ** 2
    array = np.tile(levels, (SAMPLE // 2 + 1000, 3, 1))
    summary = summarise(array)
    assert (summary.mean, summary.deviation) == pytest.approx((levels.mean(), levels.std()))
    np.testing.assert_allclose(summary.histogram, np.histogram(array, BINS)[0], rtol=0.03)


def test_a_tally_over_growing_arrays_agrees_with_numpy(rng):
    arrays = [rng.normal(step / 10, 1, 50) for step in range(300)]
    tally, whole = Tally(), np.concatenate(arrays)
    for array in arrays:
        tally.add(array)
    summary = tally.summary()
    found = summary.low, summary.high, summary.mean, summary.deviation
    assert found == pytest.approx((whole.min(), whole.max(), whole.mean(), whole.std()))
    expected = np.histogram(whole, BINS)[0]
    np.testing.assert_allclose(np.cumsum(summary.histogram), np.cumsum(expected), atol=50)
