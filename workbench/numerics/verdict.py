"""The three answers of a check: right, wrong and not checked."""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from workbench.common.wording import plural
from workbench.ir import DType
from workbench.numerics.metric import distance, says_nothing, worst_element
from workbench.numerics.tolerance import ENGINE, Tolerance, is_requantized, step_of

_REASONS_SHOWN = 3


class Verdict(enum.StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    NOT_CHECKED = "not checked"


class Verdicts(NamedTuple):
    """A count of verdicts. `reasons` counts those that were not checked, by cause."""

    right: int
    wrong: int
    reasons: Counter[str]

    @staticmethod
    def of(findings: Iterable[tuple[Verdict, str]]) -> Verdicts:
        """From verdicts, each with the reason that applies if it is `NOT_CHECKED`."""
        found = list(findings)
        counts = Counter(verdict for verdict, _ in found)
        reasons = Counter(reason for verdict, reason in found if verdict is Verdict.NOT_CHECKED)
        return Verdicts(counts[Verdict.RIGHT], counts[Verdict.WRONG], reasons)

    @property
    def not_checked(self) -> int:
        return self.reasons.total()

    @property
    def ok(self) -> bool:
        """Whether all was checked and is right."""
        return not (self.wrong or self.reasons)

    def __repr__(self) -> str:
        text = f"{self.right:,} right, {self.wrong:,} wrong"
        if not self.reasons:
            return text
        commonest = self.reasons.most_common(_REASONS_SHOWN)
        causes = [why if n == self.not_checked else f"{n:,} as {why}" for why, n in commonest]
        if others := len(self.reasons) - len(commonest):
            causes.append(plural(others, "other reason"))
        return f"{text}, {self.not_checked:,} not checked ({'; '.join(causes)})"


class Agreement(NamedTuple):
    """`error` is the `distance` of the output at position `output`, which is the worst."""

    verdict: Verdict
    error: float
    summary: str
    output: int = 0

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.RIGHT


def agreement(
    actual: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: Tolerance = ENGINE,
    *,
    step: float = 0.0,
    quantized: Collection[DType] = (),
) -> Agreement:
    """The verdict on the outputs of one computation, against those of a reference.

    `step` is the `rounding_step` of the nodes behind them, if that may be coarser than the outputs'
    own. `quantized` is their `quantized_types`.
    Outputs that match are not checked if none of them tells anything.
    """
    if len(actual) != len(expected):
        counts = f"{plural(len(actual), 'output')} where there should be {len(expected)}"
        return Agreement(Verdict.WRONG, math.inf, f"it has {counts}")
    gaps = list(map(distance, actual, expected))
    worst_first = sorted(range(len(gaps)), key=lambda index: -gaps[index])
    for index in worst_first:
        got, wanted = actual[index], expected[index]
        dtype = DType.of(wanted.dtype)
        if dtype.is_float:
            is_right = gaps[index] <= tolerance.allowed(max(step, step_of([dtype])))
        else:
            is_right = not gaps[index] or (dtype in quantized and is_requantized(got, wanted))
        if not is_right:
            return Agreement(Verdict.WRONG, gaps[index], worst_element(got, wanted), index)
    error, flaws = max(gaps, default=0.0), [says_nothing(wanted) for wanted in expected]
    if all(flaws):
        what = " or ".join(dict.fromkeys(filter(None, flaws))) or "missing"
        return Agreement(Verdict.NOT_CHECKED, error, f"the values are {what}")
    summary = f"error {error:.2g}" if error else "the values are identical"
    return Agreement(Verdict.RIGHT, error, summary, worst_first[0])
