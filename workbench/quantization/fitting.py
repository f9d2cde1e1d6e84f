"""Choosing ranges, smoothing and rounding, each by the error that it leaves on probed rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.ir import Value
from workbench.passes.precision.layers import WeightedLayer
from workbench.passes.precision.recipe import Grid
from workbench.passes.precision.rounding import RoundedWeights, compensated
from workbench.quantization.block_data import rounding_errors
from workbench.quantization.evidence import Evidence, Moments

# Rounds a matrix for the layers that share it, perhaps knowing the mean square of each input.
Rounder = Callable[[Sequence[WeightedLayer], np.ndarray, np.ndarray | None], RoundedWeights]

_REACHES = (1.5, 1.25, 1.0, 0.85, 0.7, 0.55, 0.42, 0.3, 0.2, 0.12)  # of the calibrated peak
_SOME_REACHES = (1.25, 1.0, 0.6)
_ALPHAS = (0.5, 0.7, 0.85, 1.0)  # SmoothQuant's migration strengths
_ENOUGH_POSITIONS = 100
_CLEAR_GAIN = 0.95  # a method must leave at most this share of the error, or it is not kept
_LEFT_BY_GPTQ = 0.5  # about the share of the weights' squared error that it leaves


class FittedRange(NamedTuple):
    """`reach` is the share of the calibrated range that a static `grid` covers."""

    error: float
    grid: Grid | None = None
    reach: float = 1.0


class Smoothing(NamedTuple):
    """`error` is what is left, and `gain` what it took away."""

    factors: np.ndarray
    alpha: float
    error: float
    gain: float


@dataclass(frozen=True, eq=False)
class FittedWeights:
    """`correction` is for the layer's bias. `methods` are those that beat plain rounding."""

    weights: RoundedWeights
    correction: np.ndarray | None = None
    error: float = 0.0
    methods: tuple[str, ...] = ()

    def over(self, factors: np.ndarray | None) -> FittedWeights:
        """For the layer whose output channels are divided by these."""
        if factors is None:
            return self
        weights = replace(self.weights, scales=self.weights.scales / factors)
        correction = None if self.correction is None else self.correction / factors
        return replace(self, weights=weights, correction=correction)


def fit_range(
    evidence: Evidence,
    x: Value,
    factors: np.ndarray | None,
    is_dynamic: bool,
    reaches: Sequence[float] = _REACHES,
) -> FittedRange:
    """The range of least error for x over `factors`. A wider one wins unless the gain is clear."""
    by = np.ones(1, np.float32) if factors is None else factors
    probed = [
        (rows.data / by, rows.weights * by**2, Grid.over((low / by).min(), (high / by).max()))
        for rows, (low, high) in evidence.tensor_rows[x]
    ]

    def error(grid: Grid | None) -> float:
        return sum(_weighted((grid or own).errors(data), weights) for data, weights, own in probed)

    if is_dynamic:
        return FittedRange(error(None))
    low, high = (evidence.ranges[x].low / by).min(), (evidence.ranges[x].high / by).max()
    if evidence.positions[x] < _ENOUGH_POSITIONS:  # other samples are sure to go beyond so few
        reaches = [reach for reach in reaches if reach > 1]
    fits = []
    for reach in reaches:
        limit = reach * max(-low, high)
        grid = Grid.over(max(low * max(reach, 1), -limit), min(high * max(reach, 1), limit))
        fits.append(FittedRange(error(grid), grid, reach))
    least = min(fit.error for fit in fits)
    good = [fit for fit in fits if fit.error * _CLEAR_GAIN <= least] or fits
    return next((fit for fit in good if fit.reach == 1), good[0])


def fit_smoothing(
    evidence: Evidence,
    tensors: Sequence[Value],
    readers: Sequence[WeightedLayer],
    rounder: Rounder,
    is_dynamic: bool,
) -> Smoothing | None:
    """Factors for the channels of `tensors`, if those and their readers' weights gain by any."""
    matrices = {layer: layer.matrix() for layer in readers}

    def error(factors: np.ndarray | None) -> float:
        total = sum(
            fit_range(evidence, x, factors, is_dynamic, _SOME_REACHES).error for x in tensors
        )
        for layer, matrix in matrices.items():
            scaled = matrix if factors is None else matrix * layer.by_weight(factors)
            rounded = rounder([layer], scaled, None)
            total += _LEFT_BY_GPTQ * _corrected(evidence, layer, scaled, factors, rounded).error
        return total

    data = _evened([evidence.ranges[x].peaks for x in tensors])
    weights = _evened([_input_peaks(layer, matrix) for layer, matrix in matrices.items()])
    plain, best = error(None), None
    for alpha in _ALPHAS:
        factors = data**alpha / weights ** (1 - alpha)
        factors = (factors / np.exp(np.log(factors).mean())).astype(np.float32)
        if not (left := error(factors)) < (best.error if best else plain * _CLEAR_GAIN):
            if best or left > plain:
                break  # the error falls to one least value, and rises after it
            continue
        best = Smoothing(factors, alpha, left, plain - left)
    return best


def _evened(peaks: Sequence[np.ndarray]) -> np.ndarray:
    """A channel that the samples left idle may not stay so, and must not be blown up."""
    joint = np.max([each / (each.max() or 1) for each in peaks], 0)
    return np.maximum(joint, np.median(joint[joint > 0]) / 3) if joint.any() else joint + 1


def _input_peaks(layer: WeightedLayer, matrix: np.ndarray) -> np.ndarray:
    """For each input channel, its largest weight as a share of that output channel's largest."""
    sizes = np.abs(matrix)
    sizes /= np.maximum(sizes.max(0), 1e-30)
    by_group = sizes.reshape(-1, layer.taps, layer.groups, layer.channels // layer.groups)
    return by_group.max((1, 3)).T.ravel()


def fit_weights(
    evidence: Evidence,
    layers: Sequence[WeightedLayer],
    factors: np.ndarray | None,
    rounder: Rounder,
) -> FittedWeights:
    """Round the weights of `layers`, whose data is divided by `factors`, in the best way found."""
    layer, matrix = layers[0], layers[0].matrix()
    matrix = matrix if factors is None else matrix * layer.by_weight(factors)
    product = next((each for each in layers if not each.is_embedding), layer)
    moments = evidence.moments.get(product)

    def judged(weights: RoundedWeights) -> FittedWeights:
        if len(layers) == 1 and moments:
            return _corrected(evidence, layer, matrix, factors, weights)
        changes = (_changes(evidence, each, matrix, factors, weights) for each in layers)
        error = sum(map(_weighted, changes, (evidence.layer_rows[each].weights for each in layers)))
        return FittedWeights(weights, None, error)

    if not moments or not moments.count:
        return judged(rounder(layers, matrix, None))
    by = np.ones(layer.depth * product.groups) if factors is None else factors.repeat(layer.taps)
    nearest = judged(rounder(layers, matrix, moments.mean_squares / by**2))
    if product.groups > 1:
        return nearest
    covariances = moments.covariances(by, centred=len(layers) == 1 and layer.bias is not None)
    try:
        other = judged(compensated(matrix, nearest.weights, covariances))
    except np.linalg.LinAlgError:  # the inputs are so large that their products overflowed
        return nearest
    is_better = other.error < nearest.error * _CLEAR_GAIN
    return replace(other, methods=("GPTQ", *other.methods)) if is_better else nearest


def guess_weights(
    layers: Sequence[WeightedLayer], moments: Moments | None, rounder: Rounder
) -> FittedWeights:
    """With no samples to judge by. `moments` are of made-up inputs."""
    matrix = layers[0].matrix()
    weights = rounder(layers, matrix, moments.mean_squares if moments else None)
    if moments and len(layers) == 1:
        with suppress(np.linalg.LinAlgError):
            covariances = moments.covariances(np.ones(len(matrix)), centred=False)
            weights = compensated(matrix, weights, covariances)
    return FittedWeights(weights)


def block_data_error(evidence: Evidence, layer: WeightedLayer, block_size: int) -> float:
    """What it costs that engines round the data of a block-quantized product."""
    data, importance = evidence.layer_rows[layer]
    return _weighted(rounding_errors(data, block_size) @ layer.matrix(), importance)


def _corrected(
    evidence: Evidence,
    layer: WeightedLayer,
    matrix: np.ndarray,
    factors: np.ndarray | None,
    weights: RoundedWeights,
) -> FittedWeights:
    """With the mean of its error taken off the layer's bias, if it has one and that helps."""
    importance, moments = evidence.layer_rows[layer].weights, evidence.moments[layer]
    if layer.bias is None or not moments.count:
        error = _weighted(_changes(evidence, layer, matrix, factors, weights), importance)
        return FittedWeights(weights, None, error)
    changes = _changes(evidence, layer, matrix, factors, weights, moments.mean)
    changes, shift = changes[:-1], changes[-1]
    error, corrected = _weighted(changes, importance), _weighted(changes - shift, importance)
    if corrected < error * _CLEAR_GAIN:
        return FittedWeights(weights, -shift, corrected, ("bias correction",))
    return FittedWeights(weights, None, error)


def _changes(
    evidence: Evidence,
    layer: WeightedLayer,
    matrix: np.ndarray,
    factors: np.ndarray | None,
    weights: RoundedWeights,
    *more_rows: np.ndarray,
) -> np.ndarray:
    """What the rounding does to the layer's results for the probed rows."""
    data = evidence.layer_rows[layer].data
    if layer.is_embedding:
        entries = replace(weights, levels=weights.levels[:, data], scales=weights.scales[:, data])
        return (entries.real() - matrix[:, data]).T
    rows = np.vstack([data, *more_rows])
    rows = rows if factors is None else rows / factors.repeat(layer.taps)
    errors = weights.real()
    errors -= matrix
    if layer.groups == 1:
        return rows @ errors
    by_group = rows.reshape(len(rows), layer.groups, layer.depth).transpose(1, 0, 2)
    products = by_group @ errors.reshape(layer.depth, layer.groups, -1).transpose(1, 0, 2)
    return products.transpose(1, 0, 2).reshape(len(rows), layer.channels)


def _weighted(errors: np.ndarray, weights: np.ndarray) -> float:
    return float((np.square(errors) * weights).sum(dtype=np.float64))
