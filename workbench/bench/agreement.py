"""Whether engines give the same outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from workbench.analysis.distance import distance
from workbench.bench.results import Agreement

_HALF_PRECISION_SLACK = 20  # about ten units in the last place of f16, at the default tolerance


def compare_outputs(
    outputs: Mapping[str, Sequence[np.ndarray]], names: Sequence[str], tolerance: float
) -> list[Agreement]:
    """One verdict for each pair of engines. An engine may give a wider element type."""
    agreements = []
    for (first, ours), (second, theirs) in itertools.combinations(outputs.items(), 2):
        if len(ours) != len(theirs):
            agreements.append(Agreement((first, second), math.inf, "the count of outputs", False))
            continue
        errors = [distance(a, np.asarray(b, a.dtype)) for a, b in zip(ours, theirs, strict=True)]
        slack = [_HALF_PRECISION_SLACK if array.itemsize == 2 else 1 for array in ours]
        ok = all(error <= tolerance * more for error, more in zip(errors, slack, strict=True))
        error, name = max(zip(errors, names, strict=True), default=(0.0, ""))
        agreements.append(Agreement((first, second), error, name, ok))
    return agreements
