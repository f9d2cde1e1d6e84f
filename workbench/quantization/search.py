"""Finding the lowest rung of a ladder that meets the budget, with few runs of the model."""

from __future__ import annotations

import math
from collections.abc import Callable

from workbench.quantization.choices import Ladder

_HEADROOM = 0.97  # of the budget. Engines round differently from ours, and from each other.
_AIM = 0.98  # of that, so that a guess which is a little off still passes
_MOST_TRIALS = 5  # once one has passed
_WORTH_A_TRIAL = 0.03  # the least share of size and time that another trial must stand to save
_LEAST_SAVING = 0.1  # of what quantizing every layer saves. With less, the model is not quantized.


def search(
    ladder: Ladder, budget: float, bound_at: Callable[[int], float], blind: bool
) -> int | None:
    """The best rung that was seen to meet the budget. `bound_at` runs the model of a rung.

    Each trial tells by what factor the ladder's estimates are off. The search is `blind` if they
    are not even in the budget's unit.
    """
    limit, prices, estimates = budget * _HEADROOM, ladder.prices, ladder.estimates
    last = max(r for r, price in enumerate(prices) if price <= prices[-1] * (1 - _LEAST_SAVING))

    def guess(factor: float, low: int, high: int) -> int:
        return next((r for r in range(low, high) if estimates[r] * factor <= limit * _AIM), high)

    failed, passed, trials = -1, None, 0
    rung = 0 if blind else guess(1, 0, last)
    while True:
        bound, trials = bound_at(rung), trials + 1
        if bound <= limit:
            passed = rung
        else:
            failed = rung
        top = last if passed is None else passed
        if failed >= last or (passed is not None and (trials >= _MOST_TRIALS or failed + 1 == top)):
            return passed
        is_telling = 0 < bound < math.inf and estimates[rung] > 0
        rung = (
            guess(bound / estimates[rung], failed + 1, top)
            if is_telling
            else (failed + top + 1) // 2
        )
        if passed is None:  # the stride grows, so that poor estimates cannot drag the search out
            rung = min(max(rung, failed + 2 ** (trials - 1)), last)
        elif failed >= 0 and rung == passed and bound > limit:
            rung = (failed + passed) // 2
        if passed is not None and prices[passed] - prices[rung] < _WORTH_A_TRIAL:
            return passed
