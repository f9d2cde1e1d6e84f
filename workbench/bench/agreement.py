"""Whether engines give the same outputs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from workbench.bench.results import PairAgreement
from workbench.comparison.judging import Judge
from workbench.ir import DType
from workbench.ir.evaluation import Arrays
from workbench.numerics import ENGINE, Agreement, Verdict, agreement
from workbench.numerics.tolerance import step_of


def compare_outputs(
    outputs: Mapping[str, Sequence[np.ndarray]],
    names: Sequence[str],
    tolerance: float,
    narrow: Collection[DType] = (),
    precisions: Mapping[str, str] | None = None,
) -> list[PairAgreement]:
    """One verdict for each pair of engines. `tolerance` is for f32, and moves the others.

    `narrow` has the model's types below f32, and `precisions` those that engines multiply in.
    """
    pairs = []
    for engines in itertools.combinations(outputs, 2):
        ours, theirs = (outputs[engine] for engine in engines)
        theirs = [*map(_in_type_of, ours, theirs), *theirs[len(ours) :]]
        used = {DType.of((precisions or {}).get(engine, "f32").split()[0]) for engine in engines}
        found = agreement(ours, theirs, ENGINE.scaled_to(tolerance), quantized=narrow)
        if found.verdict is Verdict.WRONG and tolerance == ENGINE.f32 and len(ours) == len(theirs):
            found = _by_loss(ours, theirs, narrow, used) or found
        name = names[found.output] if names else ""
        pairs.append(PairAgreement(engines, found.error, name, found.verdict, found.summary))
    return pairs


def _by_loss(
    ours: Arrays, theirs: Arrays, narrow: Collection[DType], precisions: set[DType]
) -> Agreement | None:
    """Quantized activations and 16-bit products turn a last bit into a whole step.

    Two right engines then differ by about what the lower precision costs, so they are judged as
    `compare` judges that.
    """
    is_quantized = any(dtype.is_integer for dtype in narrow)
    if precisions == {DType.f32} and not is_quantized:
        return None
    bound = None if is_quantized else ENGINE.allowed(step_of(precisions))
    judge = Judge(is_lossy=True, tolerance=bound)

    def judged(position: int) -> Agreement:
        got, wanted = ours[position], theirs[position]
        if DType.of(got.dtype).is_float:
            return judge.output(got, wanted)._replace(output=position)
        return agreement([got], [wanted], quantized=narrow)._replace(output=position)

    found = map(judged, range(len(ours)))
    return max(found, key=lambda each: (each.verdict is Verdict.WRONG, each.ok, each.error))


def _in_type_of(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """An engine may give a wider element type. Integers are only narrowed if none wraps."""
    narrowed = np.asarray(theirs, ours.dtype)
    return narrowed if DType.of(ours.dtype).is_float or np.array_equal(narrowed, theirs) else theirs
