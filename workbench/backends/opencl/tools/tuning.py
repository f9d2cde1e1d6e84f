"""The autotuner: for each node, the fastest candidate and options that give the right values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.execute.binding import BoundPlan
from workbench.backends.opencl.plan.candidates import Choice
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.tools.trial import Trial
from workbench.backends.opencl.tools.tuning_cache import problem_of
from workbench.ir import InputError, WorkbenchError
from workbench.numerics import KERNEL, agreement, quantized_types, says_nothing
from workbench.numerics.tolerance import INT8_STEP, may_round_to_int8

_LEAST_GAIN = 0.04  # a smaller one is as likely to be noise
_HOPELESS = 3.0  # times the best: such a choice is not timed again, and its options are not tried
_ROUNDS, _LEAST_ROUNDS = 15, 2


@dataclass(frozen=True)
class TunedProblem:
    """The outcome for all nodes of one op and shape. Times are of the node alone, in seconds."""

    problem: str
    nodes: tuple[str, ...]
    default: Choice
    best: Choice
    default_seconds: float
    best_seconds: float
    rejected: Mapping[str, str] = field(default_factory=dict)
    """Each choice that failed to build or gave wrong values, with the reason."""

    def __repr__(self) -> str:
        times = f"{self.default_seconds * 1e3:.3f} -> {self.best_seconds * 1e3:.3f} ms"
        return f"{self.nodes[0]} (x{len(self.nodes)}): {_spelt(self.best)}, {times}"


class _Entrant(NamedTuple):
    choice: Choice
    bound: BoundPlan

    @property
    def space(self) -> Mapping[str, Sequence[Any]]:
        selection = self.bound.plan.kernels[0].selection
        return selection.space if selection else {}

    @property
    def launches(self) -> list[Any]:
        return [(kernel.source, kernel.work, kernel.group) for kernel in self.bound.plan.kernels]


def tune_kernels(
    kernels: Sequence[Kernel], selector: Selector, device: Device, progress: bool
) -> list[TunedProblem]:
    """Search each distinct problem among `kernels`, but those that the user has decided."""
    problems: dict[str, dict[int, Kernel]] = {}
    # Made-up indices and divisors could be bad ones.
    can_fault = {kernel.node.id for kernel in kernels if kernel.parameters.fault}
    for kernel in kernels:
        selection = None if kernel.node.id in can_fault else kernel.selection
        if not (selection and selection.choice) or selection.chosen_by == "user":
            continue
        last = selector.candidates(selection.site.op)[-1].name
        is_only_one = selection.chosen_by == "priority" and selection.choice.name == last
        if selection.space or not is_only_one:
            problems.setdefault(problem_of(selection.site), {})[kernel.node.id] = kernel
    searches = tqdm(problems.items(), "Tuning", unit="problem", disable=not progress)
    return [
        _Search(list(same.values()), selector, device).run(problem) for problem, same in searches
    ]


class _Search:
    """Tries every candidate, and each of its options in turn with the best of the others."""

    def __init__(self, kernels: Sequence[Kernel], selector: Selector, device: Device) -> None:
        self._nodes = tuple(kernel.node.name for kernel in kernels)
        self._trial = Trial(kernels[0], selector, device)
        self._names = [candidate.name for candidate in selector.candidates(self._trial.site.op)]
        self._rejected: dict[str, str] = {}
        self._quantized = quantized_types([kernels[0].node])
        self._step = INT8_STEP if may_round_to_int8([kernels[0].node]) else 0.0
        self._expected: list[np.ndarray] = []

    def run(self, problem: str) -> TunedProblem:
        entrants = [entrant for name in self._names if (entrant := self._bound(Choice(name)))]
        # The last is the portable reference, where there is one.
        self._expected = self._trial.outputs(entrants[-1].bound)
        if all(map(says_nothing, self._expected)):  # a wrong challenger would go unseen
            kept = entrants[0].choice
            seconds, _ = self._race(entrants[0], entrants[0])
            reasons = {_spelt(each.choice): "it could not be checked" for each in entrants[1:]}
            return TunedProblem(problem, self._nodes, kept, kept, seconds, seconds, reasons)
        entrants = [entrant for entrant in entrants if self._is_right(entrant)]
        default = best = entrants[0]
        for entrant in entrants:
            seconds, best_seconds = self._race(entrant, best)
            if seconds < _HOPELESS * best_seconds:
                best = self._faster(best, self._best_options(entrant))
        before, after = self._race(default, best)
        if best is default or after > (1 - _LEAST_GAIN) * before:  # it must win a second time
            best, after = default, before
        choices = default.choice, best.choice
        return TunedProblem(problem, self._nodes, *choices, before, after, self._rejected)

    def _best_options(self, best: _Entrant) -> _Entrant:
        for option in list(best.space):
            for value in best.space.get(option, ()):
                other = self._bound(
                    Choice(best.choice.name, {**best.choice.options, option: value})
                )
                if other and other.launches != best.launches and self._is_right(other):
                    best = self._faster(best, other)
        return best

    def _bound(self, choice: Choice) -> _Entrant | None:
        try:
            return _Entrant(choice, self._trial.bind(choice))
        except InputError:  # it declines
            return None
        except WorkbenchError as error:
            self._rejected[_spelt(choice)] = str(error)
            return None

    def _is_right(self, entrant: _Entrant) -> bool:
        try:
            outputs = self._trial.outputs(entrant.bound)
            found = agreement(
                outputs, self._expected, KERNEL, step=self._step, quantized=self._quantized
            )
            fault = None if found.ok else f"it gives wrong values: {found.summary}"
        except WorkbenchError as error:
            fault = str(error)
        if fault:
            self._rejected[_spelt(entrant.choice)] = fault
        return fault is None

    def _faster(self, holder: _Entrant, challenger: _Entrant) -> _Entrant:
        if challenger is holder:
            return holder
        held, challenged = self._race(holder, challenger)
        return challenger if challenged < (1 - _LEAST_GAIN) * held else holder

    def _race(self, first: _Entrant, second: _Entrant) -> tuple[float, float]:
        """The best of some runs each, taken in turns. Other work can only make a run slower."""
        one = other = math.inf
        for round in range(_ROUNDS):
            one = min(one, self._trial.seconds(first.bound))
            other = min(other, self._trial.seconds(second.bound))
            if round >= _LEAST_ROUNDS and max(one, other) > _HOPELESS * min(one, other):
                break
        return one, other


def _spelt(choice: Choice) -> str:
    return " ".join([choice.name, *(f"{name}={value}" for name, value in choice.options.items())])
