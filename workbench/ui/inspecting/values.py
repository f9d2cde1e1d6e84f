"""Summaries of tensors. Only these go to the browser, never the elements of a large one."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from workbench.ir import DType

BINS = 40
LONGEST_LITERAL = 32  # elements of a tensor that is kept, to be written out
SAMPLE = 1 << 19  # elements; the histogram of a larger tensor is of a random sample
_FINE_BINS = 16 * BINS  # which lose little when a later array widens the range
_CHUNK = 1 << 16  # elements at a time, so that a large weight is never copied whole


@dataclass(frozen=True)
class Summary:
    """Of one array, or of all that a node in a loop gave. The statistics are of finite elements.

    `elements` is the array itself, if there was one and it is small.
    """

    size: int
    nans: int
    infinities: int
    zeros: int
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    histogram: tuple[int, ...] = ()
    elements: np.ndarray | None = None


def summarise(array: np.ndarray) -> Summary:
    tally = Tally()
    tally.add(array)
    return tally.summary()


def count_nonfinite(array: np.ndarray) -> tuple[int, int]:
    """How many elements are NaN, and how many infinite."""
    nans = infinities = 0
    for chunk in _chunks(array, array.dtype) if DType.of(array.dtype).is_float else ():
        if not np.isfinite(chunk).all():
            nans += int(np.isnan(chunk).sum())
            infinities += int(np.isinf(chunk).sum())
    return nans, infinities


class Tally:
    """Gathers a summary over any number of arrays, and keeps none but a small first one."""

    def __init__(self) -> None:
        self.arrays = self._size = self._finite = self._nans = self._zeros = 0
        self._low, self._high = math.inf, -math.inf
        self._mean = self._deviation = 0.0
        self._bins, self._bounds = np.zeros(_FINE_BINS), (0.0, 0.0)
        self._elements: np.ndarray | None = None

    def add(self, array: np.ndarray) -> tuple[int, int]:
        """Returns how many of this array's elements are NaN, and how many infinite."""
        is_kept = not self.arrays and array.size <= LONGEST_LITERAL
        self._elements = array.copy() if is_kept else None
        nans, finite = self._nans, self._finite
        self.arrays += 1
        self._size += array.size
        share, samples = min(1.0, SAMPLE / max(array.size, 1)), []
        # A fixed stride would fall in step with some axis, and see one channel alone.
        generator = np.random.default_rng(0) if share < 1 else None
        for chunk in _chunks(array, np.float64):
            self._zeros += chunk.size - int(np.count_nonzero(chunk))
            if not (is_finite := np.isfinite(chunk)).all():
                self._nans += int(np.isnan(chunk).sum())
                chunk = chunk[is_finite]
            if chunk.size:
                self._add_moments(chunk)
                count = math.ceil(chunk.size * share)
                samples.append(generator.choice(chunk, count) if generator else chunk.copy())
        if samples:
            self._add_sample(np.concatenate(samples), 1 / share)
        nans, finite = self._nans - nans, self._finite - finite
        return nans, array.size - nans - finite

    def summary(self) -> Summary:
        counts = self._size, self._nans, self._size - self._finite - self._nans, self._zeros
        if not self._finite:
            return Summary(*counts, elements=self._elements)
        bins = self._rebinned((self._low, self._high), BINS)
        histogram = tuple(round(count) for count in bins.tolist())
        moments = (self._low, 0.0) if self._low == self._high else (self._mean, self._deviation)
        return Summary(*counts, self._low, self._high, *moments, histogram, self._elements)

    def _add_moments(self, chunk: np.ndarray) -> None:
        low, high = float(chunk.min()), float(chunk.max())
        self._low, self._high = min(self._low, low), max(self._high, high)
        scale = max(-low, high) or 1.0  # sums of huge values must not overflow
        centred = chunk / scale
        mean = float(centred.sum()) / chunk.size
        centred -= mean
        deviation = math.sqrt(float(centred @ centred) / chunk.size)
        mean, deviation = mean * scale, deviation * scale
        self._finite += chunk.size
        new = chunk.size / self._finite
        old = 1 - new
        self._deviation = math.hypot(
            math.sqrt(old) * self._deviation,
            math.sqrt(new) * deviation,
            2 * math.sqrt(old * new) * (mean / 2 - self._mean / 2),
        )
        self._mean = old * self._mean + new * mean

    def _add_sample(self, sample: np.ndarray, weight: float) -> None:
        low, high = self._low, self._high
        if not self._bins.any():
            self._bounds = low, high
        elif low < self._bounds[0] or high > self._bounds[1]:
            # With room to spare, or values that keep growing would be rebinned at each iteration.
            spare, largest = high / 2 - low / 2, sys.float_info.max
            bounds = max(low - spare, -largest), min(high + spare, largest)
            self._bins, self._bounds = self._rebinned(bounds, _FINE_BINS), bounds
        places = _places(sample, self._bounds, _FINE_BINS)
        self._bins += weight * np.bincount(places, minlength=_FINE_BINS)

    def _rebinned(self, bounds: tuple[float, float], count: int) -> np.ndarray:
        along = (np.arange(_FINE_BINS) + 0.5) / _FINE_BINS
        centres = self._bounds[0] * (1 - along) + self._bounds[1] * along
        return np.bincount(_places(centres, bounds, count), self._bins, count)


def _places(values: np.ndarray, bounds: tuple[float, float], count: int) -> np.ndarray:
    """The bin of each value. Halves keep a span of all floats from overflowing."""
    low, high = bounds
    if not (span := high / 2 - low / 2):
        return np.zeros(values.size, int)
    return np.clip((values / 2 - low / 2) / span * count, 0, count - 1).astype(int)


def _chunks(array: np.ndarray, dtype: np.typing.DTypeLike) -> Iterator[np.ndarray]:
    """The elements in the order of memory. Each chunk may overwrite the one before."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    return cast(
        Iterator[np.ndarray],
        np.nditer(array, flags, op_dtypes=[dtype], casting="unsafe", buffersize=_CHUNK),
    )
