"""Whether engines give the same outputs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from workbench.bench.results import PairAgreement
from workbench.ir import DType
from workbench.numerics import ENGINE, agreement


def compare_outputs(
    outputs: Mapping[str, Sequence[np.ndarray]],
    names: Sequence[str],
    tolerance: float,
    quantized: Collection[DType] = (),
) -> list[PairAgreement]:
    """One verdict for each pair of engines. `tolerance` is for f32, and moves the others."""
    pairs = []
    for engines in itertools.combinations(outputs, 2):
        ours, theirs = (outputs[engine] for engine in engines)
        theirs = [*map(_in_type_of, ours, theirs), *theirs[len(ours) :]]
        found = agreement(ours, theirs, ENGINE.scaled_to(tolerance), quantized=quantized)
        name = names[found.output] if names else ""
        pairs.append(PairAgreement(engines, found.error, name, found.verdict, found.summary))
    return pairs


def _in_type_of(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """An engine may give a wider element type. Integers are only narrowed if none wraps."""
    narrowed = np.asarray(theirs, ours.dtype)
    return narrowed if DType.of(ours.dtype).is_float or np.array_equal(narrowed, theirs) else theirs
