"""The error of a whole model, over many samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.ir import DType, InputError
from workbench.ir.evaluation import Arrays
from workbench.numerics.metric import loss_norms
from workbench.quantization.block_data import round_block_data
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples
from workbench.rewrite import Trace, run_passes
from workbench.runtime import Backend

Metric = Callable[[Arrays, Arrays], Any]


class Measurement(NamedTuple):
    """`error` is on the held-out samples, and `calibration_error` on the others.

    `bound` is what the budget is held against: the error plus its standard error, on the held-out
    samples or on all of them, whichever is worse. `worst` is that of the worst single sample.
    """

    error: float
    calibration_error: float
    bound: float
    worst: float


def measure(
    trace: Trace,
    samples: Samples,
    backend: Backend,
    metric: Metric | None,
    stages: Stages,
    label: str = "Measuring",
) -> Measurement:
    scores, executable = [], None
    model = trace.graph if backend.is_peer else run_passes(trace, [round_block_data])
    try:
        for index in stages(label, range(len(samples))):
            executable = executable or backend.compile(model)
            pair = executable(*samples.inputs(index)), samples.expected(index)
            scores.append(_squared_norms(*pair) if metric is None else _score(metric, *pair))
    finally:
        if executable:
            executable.release()
    summary = _pooled if metric is None else _averaged
    each = np.array(scores)
    held, others = each[samples.held_out], np.delete(each, samples.held_out, 0)
    (error, held_bound), (_, bound) = summary(held), summary(each)
    worst = max(summary(score[None])[0] for score in each)
    return Measurement(error, summary(others)[0], max(bound, held_bound), worst)


def is_float(array: np.ndarray) -> bool:
    return DType.of(array.dtype).is_float


def _squared_norms(actual: Arrays, expected: Arrays) -> np.ndarray:
    """Lower precision may well change a class or a count, and a norm says nothing of those."""
    pairs = zip(actual, expected, strict=True)
    return np.square([norms for a, b in pairs if is_float(b) for norms in loss_norms(a, b)])


def _pooled(squares: np.ndarray) -> tuple[float, float]:
    """From [samples, outputs, 2]: the worst output's error as if the samples were one batch."""
    if not np.isfinite(squares).all():
        return math.inf, math.inf
    changes, norms = squares[..., 0], squares[..., 1]
    totals = np.where(norms.any(0), norms.sum(0), len(squares))
    ratios = changes.sum(0) / totals
    spread = _standard_error(changes - ratios * norms) * len(squares) / totals
    return math.sqrt(ratios.max()), math.sqrt((ratios + spread).max())


def _averaged(scores: np.ndarray) -> tuple[float, float]:
    if not np.isfinite(scores).all():
        return math.inf, math.inf
    return float(scores.mean()), float(scores.mean() + _standard_error(scores))


def _standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(0) / math.sqrt(max(len(values) - 1, 1))


def _score(metric: Metric, actual: Arrays, expected: Arrays) -> float:
    score = metric(actual, expected)
    try:
        return float(score)
    except (TypeError, ValueError):
        raise InputError(f"`metric` must return one number; got {score!r:.60}.") from None


def require_metric(metric: Any, output_types: Sequence[Any]) -> None:
    if metric is not None and not callable(metric):
        raise InputError(f"`metric` is a function of two lists of outputs; got {metric!r:.60}.")
    if metric is None and not any(type.dtype.is_float for type in output_types):
        raise InputError("No output is of floats, so a norm cannot judge them: give a `metric`.")
