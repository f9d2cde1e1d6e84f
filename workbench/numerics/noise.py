"""Telling rounding from damage, for a few nodes whose results are not plainly equal."""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import Call, Constant, DType, Graph, Node, Parameter, TensorType
from workbench.ir.evaluation import Arrays
from workbench.numerics.metric import distance, errors, loss, worst_element
from workbench.numerics.reference import run_precisely
from workbench.numerics.tolerance import (
    KERNEL,
    Tolerance,
    are_few,
    is_requantized,
    may_round_to_int8,
    most_noise,
    quantized_types,
    rounding_step,
)
from workbench.numerics.verdict import Agreement, Verdict, agreement

_DRAWS = 16  # of jitter, to see how far rounding can move each element
_JITTER_UNITS = 2
_SPREAD_MARGIN = 2  # the draws may all have fallen short of the worst
_MEANINGLESS = 0.5  # an element that rounding can move this far shows nothing
_MOST_EXCUSED = 0.25  # in a whole tensor; the margin times bf16's noise would excuse any value
_INT8_MARGINS = ((loss, 2), (distance, 4))


def kernel_agreement(
    node: Node, operands: Arrays, index: int, actual: np.ndarray, expected: np.ndarray
) -> Agreement:
    """The verdict on what a kernel gave for output `index` of `node`, against the interpreter."""
    step, quantized = rounding_step([node]), quantized_types([node])
    found = agreement([actual], [expected], KERNEL, step=step, quantized=quantized)
    if found.verdict is not Verdict.WRONG:
        return found
    parameters = tuple(Parameter(TensorType.of_array(x).plain())() for x in operands)
    alone = Graph(parameters, [Call(node.op, parameters, node.types).outputs[index]])
    return kernel_opinion(actual, expected, alone, operands, 0)


def kernel_opinion(
    actual: np.ndarray, expected: np.ndarray, reference: Graph, inputs: Arrays, index: int
) -> Agreement:
    """The `second_opinion` on a kernel, which unlike a rewrite may round activations to int8.

    What that does depends on their outliers, so it is measured on these inputs.
    """
    is_comparable = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if is_comparable and may_round_to_int8(reference.order):
        rounded = run_precisely(reference, inputs, in_int8=True)[index]
        # The norm shows a small fault in all elements, and the distance a large one in a few.
        if all(
            measure(actual, expected) <= margin * measure(rounded, expected) < math.inf
            for measure, margin in _INT8_MARGINS
        ):
            error = distance(actual, expected)
            summary = (
                f"error {error:.2g}, which is the int8 rounding that its accuracy level allows"
            )
            return Agreement(Verdict.RIGHT, error, summary, index)
    return second_opinion(actual, expected, reference, inputs, index, KERNEL)


def second_opinion(
    actual: np.ndarray,
    expected: np.ndarray,
    reference: Graph,
    inputs: Arrays,
    index: int,
    tolerance: Tolerance,
    subject: Graph | None = None,
) -> Agreement:
    """Whether rounding explains the gap to `expected`, which is output `index` of `reference`.

    `subject` is the graph that gave `actual`, if a graph did. The allowances are tried from the
    cheapest up: the reference's own error against f64; how far rounding moves the subject; and,
    for each element alone, how far rounding moves the reference.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Agreement(Verdict.WRONG, math.inf, worst_element(actual, expected), index)
    dtype = DType.of(expected.dtype)
    if dtype in quantized_types(reference.order) and is_requantized(actual, expected):
        return _rounding(distance(actual, expected), index)
    step = rounding_step(node for node in reference.order if not isinstance(node.op, Constant))
    exact = run_precisely(reference, inputs)[index]
    if exact.shape != expected.shape:  # rounding decides the shape, as it may for NonZero
        exact = expected
    # An element is right if it agrees with the reference, or with the exact result.
    gaps = np.minimum(errors(actual, expected), errors(actual, exact))
    error, allowed = float(gaps.max(initial=0)), 0.0
    if dtype.is_float:
        noise = errors(expected, exact)
        usual = min(float(noise.max(where=np.isfinite(noise), initial=0)), most_noise(step))
        allowed = min(tolerance.noise_margin * max(step, usual), _MOST_EXCUSED)
        allowed = max(tolerance.allowed(step), allowed)
        if subject and allowed < error <= most_noise(step):
            shaken = _sensitivity(subject, inputs, index, step)
            allowed = max(allowed, tolerance.noise_margin * shaken)
    if error <= allowed:
        return _rounding(error, index)
    departs = gaps > allowed
    # Integers come of rounding only where floats were computed on the way to them.
    if error < math.inf and (dtype.is_float or (are_few(departs) and _rounds_inside(reference))):
        spread = _spread(reference, inputs, index, step, expected)
        departs &= gaps > _SPREAD_MARGIN * spread
        if not departs.any():
            if dtype.is_float and np.median(spread) > _MEANINGLESS:
                reason = "rounding alone could give any value on these operands"
                return Agreement(Verdict.NOT_CHECKED, error, reason, index)
            return _rounding(error, index)
    error = float(gaps.max(where=departs, initial=0))
    place = worst_element(actual, expected, departs)
    if error == math.inf:
        return Agreement(Verdict.WRONG, error, place, index)
    bound = f", where rounding explains {allowed:.2g}" if allowed else ""
    return Agreement(Verdict.WRONG, error, f"error {error:.2g}{bound}: {place}", index)


def _rounding(error: float, index: int) -> Agreement:
    return Agreement(Verdict.RIGHT, error, f"error {error:.2g}, which is rounding", index)


def _rounds_inside(graph: Graph) -> bool:
    return rounding_step(n for n in graph.order if not isinstance(n.op, Parameter | Constant)) > 0


def _sensitivity(graph: Graph, inputs: Arrays, index: int, step: float) -> float:
    steady = run_precisely(graph, inputs)[index]
    draws = range(1 if steady.size > 1000 else 4)  # a small tensor needs several to show its worst
    return max(distance(run_precisely(graph, inputs, step, seed)[index], steady) for seed in draws)


def _spread(
    graph: Graph, inputs: Arrays, index: int, step: float, expected: np.ndarray
) -> np.ndarray:
    """How far rounding can move each element, as it may at a cast or a cancellation."""
    spread = np.zeros(np.atleast_1d(expected).shape)
    for seed in range(_DRAWS):
        shaken = run_precisely(graph, inputs, _JITTER_UNITS * step, seed)[index]
        if shaken.shape == expected.shape:
            moved = errors(shaken, expected)
            np.maximum(spread, moved, out=spread, where=np.isfinite(moved))
    return spread
