"""Which of the bounds in `workbench.numerics` applies to a layer or an output."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.comparison.structure import Structure
from workbench.ir import DType, Node
from workbench.numerics import (
    ENGINE,
    KERNEL,
    MAX_ERROR,
    Agreement,
    Tolerance,
    Verdict,
    agreement,
    distance,
    loss,
    quantized_types,
    rounding_step,
    says_nothing,
    worst_element,
)
from workbench.numerics.tolerance import step_of

_MORE_WEIGHTS = 1.01  # A fusion may add or drop a zero point, which is no change of precision.


@dataclass(frozen=True)
class Judge:
    """`narrow` has either side's types below f32. A user's `tolerance` bounds every `error`."""

    is_lossy: bool = False
    narrow: frozenset[DType] = frozenset()
    tolerance: float | None = None

    @staticmethod
    def of(model: Structure, reference: Structure | None, tolerance: float | None) -> Judge:
        if reference is None:
            return Judge(False, model.narrow_types, tolerance)
        fewer, more = sorted(side.narrow_weights for side in (model, reference))
        is_lossy = model.narrow_types != reference.narrow_types or more > _MORE_WEIGHTS * fewer
        return Judge(is_lossy, model.narrow_types | reference.narrow_types, tolerance)

    @property
    def metric(self) -> str:
        return "loss" if self.is_lossy else "distance"

    def error(self, actual: np.ndarray | None, expected: np.ndarray) -> float:
        if actual is None or actual.dtype != expected.dtype:
            return math.inf
        if actual is expected:
            return 0.0
        return loss(actual, expected) if self.is_lossy else distance(actual, expected)

    def lowered_in(self, nodes: Sequence[Node]) -> frozenset[DType]:
        """The narrow types of these nodes, if the two sides differ in precision at all."""
        dtypes = (type.dtype for node in nodes for type in node.types)
        return self.narrow.intersection(dtypes) if self.is_lossy else frozenset()

    def closely(self, actual: np.ndarray, expected: np.ndarray, nodes: Sequence[Node]) -> Agreement:
        """Whether they are the same but for the rounding of these nodes."""
        step, quantized = self._step(nodes), quantized_types(nodes)
        return agreement([actual], [expected], KERNEL, step=step, quantized=quantized)

    def layer(
        self,
        actual: np.ndarray,
        expected: np.ndarray,
        nodes: Sequence[Node],
        second_opinion: Callable[[], Agreement | None],
    ) -> Agreement:
        """`nodes` are those of both sides that computed the values, and the ones that they read."""
        if self.tolerance is not None:
            return self._bounded(actual, expected, self.tolerance, self.is_lossy)
        if narrow := self.lowered_in(nodes):
            return self._bounded(actual, expected, _most_loss(narrow), by_loss=True)
        found = self.closely(actual, expected, nodes)
        if found.verdict is Verdict.WRONG and found.error < math.inf:
            second = second_opinion()
            found = second if second and second.verdict is not Verdict.WRONG else found
        return found._replace(error=loss(actual, expected)) if self.is_lossy else found

    def output(self, actual: np.ndarray, expected: np.ndarray) -> Agreement:
        """For values behind many layers. Quantization turns rounding into whole steps."""
        if self.tolerance is not None:
            return self._bounded(actual, expected, self.tolerance, self.is_lossy)
        if self.is_lossy or (_are_quantized(self.narrow) and DType.of(expected.dtype).is_float):
            return self._bounded(actual, expected, MAX_ERROR, by_loss=True)
        step = step_of(self.narrow)
        return agreement([actual], [expected], ENGINE, step=step, quantized=self.narrow)

    def _step(self, nodes: Sequence[Node]) -> float:
        """A cast to f16 excuses nothing in a model that otherwise has none."""
        step = rounding_step(nodes)
        return min(step, step_of([DType.f32, *self.narrow]))

    def _bounded(
        self, actual: np.ndarray, expected: np.ndarray, bound: float, by_loss: bool
    ) -> Agreement:
        if not by_loss:
            step = step_of([DType.of(expected.dtype)])
            bounds = Tolerance.uniform(bound, step)
            return agreement([actual], [expected], bounds, step=step, quantized=self.narrow)
        error = loss(actual, expected) if actual.dtype == expected.dtype else math.inf
        if error > bound:
            size = f"it loses {error:.2g}, past {bound:.2g}; " if error < math.inf else ""
            return Agreement(Verdict.WRONG, error, size + worst_element(actual, expected))
        if flaw := says_nothing(expected):
            return Agreement(Verdict.NOT_CHECKED, error, f"the values are {flaw}")
        return Agreement(Verdict.RIGHT, error, f"it loses {error:.2g}")


def _are_quantized(dtypes: Collection[DType]) -> bool:
    return any(dtype.is_integer or dtype.bits < 16 for dtype in dtypes)


def _most_loss(narrow: Collection[DType]) -> float:
    return MAX_ERROR if _are_quantized(narrow) else ENGINE.allowed(step_of(narrow))
