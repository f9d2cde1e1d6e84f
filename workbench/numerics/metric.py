"""How far apart two results are."""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import DType

_OUTLIER_GAP = 100  # an outlier is this many times the median of the elements below it, and of 1
_LEAST_MASK = 1e4  # BERT's. Softmax makes the same zero of any mask from here up.
_PLAINLY_MASK = 1e9
_AS_GOOD_AS_INFINITE = 1e30


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest of `errors`; infinite if the shapes or the element types differ."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    return 0.0 if np.array_equal(actual, expected) else float(errors(actual, expected).max())


def errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each difference, over the expected magnitude plus the tensor's typical one.

    The typical magnitude keeps elements near zero from counting for too much. It is the mean
    without the outliers, so a mask of -1e9 hides nothing. NaN equals NaN, and a NaN or an infinity
    on one side alone is infinitely wrong.
    """
    dtype = DType.of(expected.dtype)
    wide = dtype.widened.numpy if dtype.is_float else np.dtype(np.float64)
    a, b = (np.atleast_1d(x).astype(wide, copy=False) for x in (actual, expected))
    with np.errstate(all="ignore"):
        sizes = np.abs(b)
        ordinary = _ordinary(sizes)
        typical = sizes.sum(where=ordinary, dtype=np.float64) / max(np.count_nonzero(ordinary), 1)
        floor = float(dtype.finfo.smallest_normal) if dtype.is_float else 1
        found = np.abs(a - b) / (sizes + (max(typical, floor) if typical else 1.0))
    if not dtype.is_float:  # large integers that differ may be equal as floats
        return np.where(actual != expected, np.maximum(found, 1e-19), 0)
    if (undefined := np.isnan(found)).any():
        found[undefined] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf)[undefined]
    return found


def _ordinary(sizes: np.ndarray) -> np.ndarray:
    """Which of these magnitudes are finite and no outliers.

    The limit climbs from the smallest ones, since a mask may cover nearly all of a tensor.
    """
    finite = np.isfinite(sizes)
    if sizes.max(where=finite, initial=0) <= _OUTLIER_GAP:
        return finite
    nonzero = sizes[finite & (sizes > 0)].astype(np.float64)
    limit = _OUTLIER_GAP * max(1.0, float(sizes.min(where=finite, initial=math.inf)))
    while 0 < (below := nonzero[nonzero <= limit]).size < nonzero.size:
        higher = _OUTLIER_GAP * float(np.median(below))
        if higher < 2 * limit:
            break
        limit = higher
    return finite & (sizes <= np.float64(limit))


def loss(actual: np.ndarray, expected: np.ndarray) -> float:
    """The norm of the change over the norm of `expected`: what lower precision costs.

    The outliers are measured apart from the rest, and the worse figure counts. A mask may change
    its value as long as it still masks. A new NaN or infinity is infinitely wrong.
    """
    return max(change / (norm or 1.0) for change, norm in loss_norms(actual, expected))


def loss_norms(actual: np.ndarray, expected: np.ndarray) -> list[tuple[float, float]]:
    """The two norms that `loss` divides: for the ordinary elements, and for the outliers."""
    if actual.shape != expected.shape:
        return [(math.inf, 1.0)] * 2
    with np.errstate(all="ignore"):
        a, b = (np.atleast_1d(x).astype(np.float64) for x in (actual, expected))
        sizes = np.abs(b)
        ordinary = _ordinary(sizes)
        still_masks = (b <= -_PLAINLY_MASK) & (a <= -_LEAST_MASK)
        still_masks &= np.isfinite(a) | (sizes >= _AS_GOOD_AS_INFINITE)
        same_undefined = ~np.isfinite(b) & ((a == b) | (np.isnan(a) & np.isnan(b)))
        outliers = ~(ordinary | still_masks | same_undefined)
        found = [
            (float(np.linalg.norm(a[part] - b[part])), float(np.linalg.norm(b[part])))
            for part in (ordinary, outliers)
        ]
    return [pair if all(map(math.isfinite, pair)) else (math.inf, 1.0) for pair in found]


def says_nothing(array: np.ndarray) -> str | None:
    """What is wrong with `array` as evidence, if most wrong computations would give it too."""
    if not array.size:
        return "empty"
    # Nearly every tensor shows a telling element at its start, which saves reading the rest.
    for part in (array.flat[:64], array):
        numbers = part.astype(DType.of(array.dtype).widened.numpy, copy=False)
        if np.any(numbers, where=np.isfinite(numbers)):
            return None
    kinds = {"zero": numbers == 0, "NaN": np.isnan(numbers), "infinite": np.isinf(numbers)}
    if kinds["zero"].any() and kinds["infinite"].any():  # a mask, whose pattern is its content
        return None
    return "all " + " or ".join(kind for kind, where in kinds.items() if where.any())


def worst_element(actual: np.ndarray, expected: np.ndarray, among: np.ndarray | bool = True) -> str:
    """A phrase for where two results differ most. `among` marks the elements to choose from."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        got, wanted = (f"{DType.of(x.dtype)}{list(x.shape)}" for x in (actual, expected))
        return f"it is {got} where it should be {wanted}"
    index = np.unravel_index(np.where(among, errors(actual, expected), 0).argmax(), actual.shape)
    return f"at {[*map(int, index)]} it is {actual[index]!s} where it should be {expected[index]!s}"
