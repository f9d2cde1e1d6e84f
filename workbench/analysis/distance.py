"""How far apart two results are."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from workbench.ir import DType, Node
from workbench.ir.table import with_bodies

_MASK = 1e30  # numbers this large are an attention mask, and say nothing about the rest
_MOST_FLIPPED = 0.02  # of a quantized tensor's elements, which rounding may move by one


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest of `errors`; infinite if the shapes or the element types differ."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    return 0.0 if np.array_equal(actual, expected) else float(errors(actual, expected).max())


def errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each difference, over the expected magnitude plus the tensor's typical one.

    The typical magnitude keeps elements near zero from counting for too much. NaN equals NaN, and
    a NaN or an infinity on one side alone is infinitely wrong.
    """
    dtype = DType.of(expected.dtype)
    wide = dtype.widened.numpy if dtype.is_float else np.dtype(np.float64)
    a, b = (np.atleast_1d(x).astype(wide, copy=False) for x in (actual, expected))
    with np.errstate(all="ignore"):
        sizes = np.abs(b)
        ordinary = sizes < (dtype.limits[1] / 2 if dtype is DType.f16 else _MASK)
        typical = sizes.sum(where=ordinary, dtype=np.float64) / max(np.count_nonzero(ordinary), 1)
        floor = float(dtype.finfo.smallest_normal) if dtype.is_float else 1
        found = np.abs(a - b) / (sizes + (max(typical, floor) if typical else 1.0))
    if not dtype.is_float:  # large integers that differ may be equal as floats
        return np.where(actual != expected, np.maximum(found, 1e-19), 0)
    if (undefined := np.isnan(found)).any():
        found[undefined] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf)[undefined]
    return found


def loss(actual: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square of the difference, over that of the ordinary expected elements."""
    if actual.shape != expected.shape:
        return math.inf
    ordinary = np.abs(expected.astype(np.float64)) < _MASK
    a, b = (x[ordinary].astype(np.float64) for x in (actual, expected))
    error = float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0))
    return error if math.isfinite(error) else math.inf


def worst_element(actual: np.ndarray, expected: np.ndarray) -> str:
    """A phrase for where two results differ most."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        got, wanted = (f"{DType.of(x.dtype)}{list(x.shape)}" for x in (actual, expected))
        return f"it is {got} where it should be {wanted}"
    index = np.unravel_index(errors(actual, expected).argmax(), actual.shape)
    return f"at {[*map(int, index)]} it is {actual[index]!s} where it should be {expected[index]!s}"


def rounding_step(nodes: Iterable[Node]) -> float:
    """The relative spacing of the coarsest floats that these nodes, or their bodies, compute."""
    dtypes = {type.dtype for node in with_bodies(nodes) for type in node.types}
    floats = (dtype for dtype in dtypes if dtype.is_float and dtype.bits >= 16)
    return max((float(dtype.finfo.eps) for dtype in floats), default=0.0)


def is_requantized(actual: np.ndarray, expected: np.ndarray, nodes: Iterable[Node]) -> bool:
    """Whether integers differ only as those do that come from rounding nearly equal floats."""
    if actual.shape != expected.shape or not DType.of(expected.dtype).is_integer:
        return False
    if not any(node.op.family == "quantization" for node in with_bodies(nodes)):
        return False
    gaps = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
    return bool(gaps.max(initial=0) <= 1) and are_few(gaps > 0)


def are_few(flipped: np.ndarray) -> bool:
    """Whether no more elements have flipped than lie near a boundary by chance."""
    return bool(flipped.sum() <= max(2, _MOST_FLIPPED * flipped.size))
