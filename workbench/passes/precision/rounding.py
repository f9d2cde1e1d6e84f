"""Rounding a matrix of weights, [depth, channels], to integers. This is NumPy alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

_LARGEST_PAIR = 128  # 255 times this fits into i16
_TINY = 1e-30
_CHUNK = 2**17  # weights that are searched at a time, so that they stay in the cache
_PEAK_LEVELS = (7.0, 7.5, 8.0, 8.5, 9.0)  # of 8: where a block's largest weight may be put
_LEAST_IMPORTANCE = 0.05  # of the mean, since an input that was idle may not stay so
_PANEL = 64  # rows whose errors are handed on by one matrix product


@dataclass(frozen=True, eq=False)
class RoundedWeights:
    """`levels` is i8 [depth, channels], and `scales` [blocks, channels]. There is no zero point.

    Without a `block_size`, a channel is one block. `limit` bounds the levels' size. With a
    `pair_stride`, rows that far apart are paired as in `round_by_channel`.
    """

    levels: np.ndarray
    scales: np.ndarray
    bits: int = 8
    block_size: int = 0
    limit: int = 127
    pair_stride: int = 0

    def steps(self) -> np.ndarray:
        """The scales, spread to broadcast against the levels."""
        if not self.block_size:
            return self.scales
        return self.scales.repeat(self.block_size, 0)[: len(self.levels)]

    def real(self) -> np.ndarray:
        return self.levels * self.steps()

    @property
    def nbytes(self) -> int:
        depth = len(self.scales) * self.block_size or len(self.levels)
        return depth * self.levels.shape[1] * self.bits // 8 + self.scales.nbytes


def round_by_channel(matrix: np.ndarray, limit: int = 127, pair_stride: int = 0) -> RoundedWeights:
    """To the nearest of the levels from -`limit` to `limit`, with one scale for each channel.

    x86 without VNNI adds the products of two neighbouring input channels in a saturating i16. With
    a `pair_stride`, the rows for one input channel, no such pair of levels adds up to over 128.
    """
    peaks = _peaks(matrix) / limit
    if pair_stride:
        first, second = _pairs(matrix, pair_stride)
        sums = (first + second).reshape(-1, matrix.shape[1])
        peaks = np.maximum(peaks, _peaks(sums) / (_LARGEST_PAIR - 1))  # each may be rounded up
    scales = np.where(peaks > _TINY, peaks, 1).astype(np.float32)[None]
    ratios = matrix / scales
    return RoundedWeights(
        np.rint(ratios, out=ratios).astype(np.int8), scales, 8, 0, limit, pair_stride
    )


def round_by_block(
    matrix: np.ndarray, bits: int, block_size: int, importance: np.ndarray | None = None
) -> RoundedWeights:
    """With a scale for each block of rows, which fits the block's largest weight.

    `importance` weighs the error of each row, as the mean square of its input does. With it,
    several scales are tried. Without it that does harm: it clips the weights that matter most.
    """
    depth, channels = matrix.shape
    blocks, top = -(-depth // block_size), 2 ** (bits - 1)
    levels, scales = np.empty((depth, channels), np.int8), np.empty((blocks, channels), np.float32)
    weights = None
    if importance is not None and importance.any() and bits < 8:
        weights = np.pad(
            importance / importance.mean() + _LEAST_IMPORTANCE, (0, -depth % block_size)
        )
        weights = weights.astype(np.float32).reshape(blocks, 1, block_size)
    width = max(_CHUNK // depth, 16)
    for start in range(0, channels, width):
        part = np.pad(matrix[:, start : start + width], [(0, -depth % block_size), (0, 0)])
        part = np.ascontiguousarray(part).reshape(blocks, block_size, -1)
        steps = _block_scales(part, top, weights)
        rounded = np.clip(np.rint(part / steps), -top, top - 1)
        levels[:, start : start + width] = rounded.reshape(blocks * block_size, -1)[:depth]
        scales[:, start : start + width] = steps[:, 0]
    return RoundedWeights(levels, scales, bits, block_size, top)


def _block_scales(blocks: np.ndarray, top: int, weights: np.ndarray | None) -> np.ndarray:
    """A scale takes the sign that puts the largest weight at -`top`, which has no mirror image."""
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    peaks = np.where(-low > high, -low, -high)
    peaks = np.where(np.abs(peaks) > _TINY, peaks, np.float32(top))
    if weights is None:
        return peaks / top
    unit, best, most = blocks / peaks, np.full_like(peaks, 1 / top), np.zeros_like(peaks)
    for level in _PEAK_LEVELS:
        rounded = np.clip(np.rint(unit * np.float32(level * top / 8)), -top, top - 1)
        overlap, norm = weights @ (rounded * unit), weights @ (rounded * rounded)
        fitted = overlap / np.maximum(norm, _TINY)  # the least-squares scale for these levels
        explained = fitted * overlap
        best, most = np.where(explained > most, fitted, best), np.maximum(explained, most)
    return best * peaks


def compensated(
    matrix: np.ndarray, nearest: RoundedWeights, covariances: Sequence[np.ndarray]
) -> RoundedWeights:
    """Round row by row on the scales of `nearest`, and let later rows make up for the errors.

    This is GPTQ. `covariances` are the blocks on the diagonal of the inputs' covariance matrix, and
    must be positive definite.
    """
    levels, steps = np.empty(matrix.shape, np.int8), np.broadcast_to(nearest.steps(), matrix.shape)
    bounds = -nearest.limit, min(nearest.limit, 2 ** (nearest.bits - 1) - 1)
    start = 0
    for covariance in covariances:
        order = np.argsort(-covariance.diagonal(), kind="stable")  # the largest inputs first
        rows, start = start + order, start + len(order)
        feedback = _feedback(covariance[np.ix_(order, order)])
        levels[rows] = _rounded_in_turn(matrix[rows] / steps[rows], steps[rows], feedback, bounds)
    if nearest.pair_stride:
        first, second = _pairs(levels, nearest.pair_stride)
        total = first.astype(np.int16) + second
        second -= (total - total.clip(-_LARGEST_PAIR, _LARGEST_PAIR)).astype(np.int8)
    return replace(nearest, levels=levels)


def _feedback(covariance: np.ndarray) -> np.ndarray:
    """The unit lower triangle L of covariance = L.T @ D @ L. Row k weighs the errors before k."""
    factor = np.linalg.cholesky(covariance[::-1, ::-1])
    return np.ascontiguousarray((factor / factor.diagonal())[::-1, ::-1].T, np.float32)


def _rounded_in_turn(
    ratios: np.ndarray, steps: np.ndarray, feedback: np.ndarray, bounds: tuple[int, int]
) -> np.ndarray:
    levels, errors = np.empty(ratios.shape, np.int8), np.empty(ratios.shape, np.float32)
    low, high = map(np.float32, bounds)
    for start in range(0, len(ratios), _PANEL):
        earlier = feedback[start : start + _PANEL, :start] @ errors[:start]
        for row, owed in enumerate(earlier, start):
            owed += feedback[row, start:row] @ errors[start:row]
            level = np.minimum(np.maximum(np.rint(ratios[row] + owed / steps[row]), low), high)
            levels[row], errors[row] = level, (ratios[row] - level) * steps[row]
    return levels


def _peaks(matrix: np.ndarray) -> np.ndarray:
    return np.maximum(matrix.max(0), -matrix.min(0))


def _pairs(matrix: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    paired = matrix.reshape(-1, 2, stride, matrix.shape[1])
    return paired[:, 0], paired[:, 1]
