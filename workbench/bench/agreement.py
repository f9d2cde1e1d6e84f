"""Whether engines give the same outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from workbench.bench.results import Agreement

_HALF_PRECISION_SLACK = 20  # about ten units in the last place of f16, at the default tolerance


def compare_outputs(
    outputs: Mapping[str, Sequence[np.ndarray]], names: Sequence[str], tolerance: float
) -> list[Agreement]:
    """One verdict for each pair of engines."""
    agreements = []
    for (first, ours), (second, theirs) in itertools.combinations(outputs.items(), 2):
        if len(ours) != len(theirs):
            agreements.append(Agreement((first, second), math.inf, "the count of outputs", False))
            continue
        errors = [relative_error(a, b) for a, b in zip(ours, theirs, strict=True)]
        slack = [_HALF_PRECISION_SLACK if array.itemsize == 2 else 1 for array in ours]
        ok = all(error <= tolerance * more for error, more in zip(errors, slack, strict=True))
        error, name = max(zip(errors, names, strict=True), default=(0.0, ""))
        agreements.append(Agreement((first, second), error, name, ok))
    return agreements


def relative_error(first: np.ndarray, second: np.ndarray) -> float:
    """The largest difference over the largest magnitude; infinite if shapes or NaNs differ."""
    if np.shape(first) != np.shape(second):
        return math.inf
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    a, b = a[finite], b[finite]
    scale = max(np.abs(a).max(initial=0), np.abs(b).max(initial=0))
    return float(np.abs(a - b).max() / scale) if scale else 0.0
