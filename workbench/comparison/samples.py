"""Looking up a tensor among the reference's by its values, from a small sample of each.

A gap between samples only says where to look. Verdicts are on whole tensors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.comparison.forms import Extents, Layout, layouts
from workbench.ir import DType

_SAMPLE_SIZE = 192
_LARGEST = 1e30  # stands in for infinity, and leaves room to add two


class Candidate(NamedTuple):
    """`gap` is 0 for equal samples, and about 0.5 for unrelated ones."""

    gap: float
    number: int
    layout: Layout | None = None


class Samples:
    def __init__(self, tensors: Iterable[tuple[int, np.ndarray]]) -> None:
        self.shapes: dict[int, Extents] = {}
        rows: dict[tuple[int, bool], dict[int, np.ndarray]] = defaultdict(dict)
        for index, array in tensors:
            self.shapes[index] = array.shape
            rows[_kind(array)][index] = _sample(array)
        self._groups = {
            kind: (list(group), np.stack(list(group.values())), {self.shapes[i] for i in group})
            for kind, group in rows.items()
        }

    def like(self, array: np.ndarray, transposed: bool = False) -> list[Candidate]:
        """The tensors of its size and kind, in order; if `transposed`, each in its best layout."""
        if _kind(array) not in self._groups:
            return []
        indices, samples, shapes = self._groups[_kind(array)]
        tried = [None, *(layouts(array.shape, shapes) if transposed else ())]
        gaps = np.stack([_gaps(_sample(x.applied(array) if x else array), samples) for x in tried])
        gaps[1:] *= 2  # A layout has to be plainly better, or noise would choose it.
        gaps[1:] += 1e-9
        best = zip(gaps.min(axis=0).tolist(), indices, gaps.argmin(axis=0).tolist(), strict=True)
        return [Candidate(gap, index, tried[layout]) for gap, index, layout in best]


def is_uniform(array: np.ndarray) -> bool:
    """Whether it looks like one value throughout, as many unrelated tensors do."""
    sample = _sample(array)
    return not sample.size or (array.size > 1 and bool((sample == sample[0]).all()))


def _kind(array: np.ndarray) -> tuple[int, bool]:
    return array.size, DType.of(array.dtype).is_float


@lru_cache(maxsize=256)
def _places(size: int) -> np.ndarray:
    if size <= _SAMPLE_SIZE:
        return np.arange(size)
    return np.sort(np.random.default_rng(size).integers(0, size, _SAMPLE_SIZE))


def _sample(array: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        picked = array.flat[_places(array.size)].astype(np.float32)
    return np.nan_to_num(picked, nan=_LARGEST / 2).clip(-_LARGEST, _LARGEST)


def _gaps(sample: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The worse of two views: one in which each element counts for at most 1, so that no mask
    hides the rest, and one by sums, for a sample that is all zero but for its outliers.
    """
    if not sample.size:
        return np.zeros(len(others))
    sizes = np.abs(sample)
    ordinary = sizes[(sizes > 0) & (sizes < 1e4)]
    floor = ordinary.mean() / 4 if ordinary.size else np.float32(1e-30)
    apart, together = np.abs(others - sample), np.abs(others) + sizes
    by_sums = apart.sum(axis=1) / together.sum(axis=1).clip(1e-30)
    return np.maximum((apart / (together + floor)).mean(axis=1), by_sums / 2)
