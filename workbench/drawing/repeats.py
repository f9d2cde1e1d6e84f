"""Finds blocks that repeat in a graph whose names say nothing, such as an unrolled LSTM."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

SHORTEST_BLOCK = 4
SHORTEST_RUN = 16
CANDIDATES = 12


@dataclass(frozen=True)
class Run:
    """`count` blocks of `period` tokens, back to back from `start`."""

    start: int
    period: int
    count: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.count


def find_runs(tokens: Sequence[Hashable], cut_cost: Callable[[int], float]) -> list[Run]:
    """Runs that do not overlap, in order; those that save the most are taken first.

    A run can often slide a little. It settles where `cut_cost(position)` is least.
    """
    codes: dict[Hashable, int] = {}
    sequence = [codes.setdefault(token, len(codes)) for token in tokens]
    array = np.array(sequence)
    stretches = [s for period in _likely_periods(sequence) for s in _stretches(array, period)]
    stretches.sort(key=lambda s: (-(s[1] - s[0] - s[2]), s[2], s[0]))
    taken = np.zeros(len(sequence), dtype=bool)
    notable = max(SHORTEST_RUN, len(sequence) // 40)  # a few short blocks may match by chance
    runs = []
    for start, stop, period in stretches:
        for low, high in _true_spans(~taken[start:stop]):
            count = (high - low) // period
            if count < 2 or count * period < (SHORTEST_RUN if count >= 8 else notable):
                continue
            starts = range(start + low, start + high - count * period + 1)
            run = Run(min(starts, key=lambda first: cut_cost(first + period)), period, count)
            taken[run.start : run.stop] = True
            runs.append(run)
    return sorted(runs, key=lambda run: run.start)


def _likely_periods(sequence: list[int]) -> list[int]:
    """The commonest distances between equal windows, for short and long windows."""
    periods: set[int] = set()
    windows = sequence
    for width in (1, 2, 4, 8, 16, 32, 64):
        codes: dict[tuple[int, int], int] = {}
        pairs = zip(windows, windows[width:], strict=False)
        windows = [codes.setdefault(pair, len(codes)) for pair in pairs]
        last: dict[int, int] = {}
        distances: Counter[int] = Counter()
        for index, window in enumerate(windows):
            distances[index - last.get(window, index)] += 1
            last[window] = index
        periods.update(distance for distance, _ in distances.most_common(CANDIDATES) if distance)
    # Blocks of one or two ops are not worth a box each, so several are taken together.
    return sorted({period * -(-SHORTEST_BLOCK // period) for period in periods})


def _stretches(array: np.ndarray, period: int) -> list[tuple[int, int, int]]:
    """(start, stop, period) of each longest stretch that holds the period at least twice."""
    spans = _true_spans(array[:-period] == array[period:], period)
    return [(start, stop + period, period) for start, stop in spans]


def _true_spans(flags: np.ndarray, shortest: int = 1) -> list[tuple[int, int]]:
    spans = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [(start, stop) for start, stop in spans[spans[:, 1] - spans[:, 0] >= shortest].tolist()]
