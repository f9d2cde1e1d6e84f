"""The trace that `quantize` returns, and what it needs to try other choices."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.analysis.summaries import constant_bytes
from workbench.common.errors import InputError, WorkbenchError
from workbench.common.wording import amount, plural
from workbench.ir import Node
from workbench.passes.precision.lossy import named_nodes
from workbench.quantization.choices import FLOAT, Choices, Ladder, Levels
from workbench.quantization.measuring import Measurement, Metric, measure
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples
from workbench.quantization.search import search
from workbench.rewrite import Trace, run_passes
from workbench.runtime import Backend, create_backend


class LayerReport(NamedTuple):
    """`sensitivity` is the estimated error of the outputs if this layer alone were quantized.

    It is None without samples. `methods` are those that measured better than plain rounding.
    """

    node: Node
    precision: str
    sensitivity: float | None
    nbytes: int
    methods: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def label(self) -> str:
        """Where it is in the model. Many exporters give nodes names that tell nothing."""
        node, name = self.node, next(iter(self.node.origins), self.name)
        return node.module_path or (
            f"{node.scope}/{name}" if node.scope and "/" not in name else name
        )

    def __repr__(self) -> str:
        figure = "" if self.sensitivity is None else f", sensitivity {self.sensitivity:.2g}"
        return f"{self.node}: {self.precision}{figure}"


class Trial(NamedTuple):
    """One model that was run on the samples."""

    nbytes: int
    estimate: float
    measurement: Measurement


@dataclass(eq=False)
class Study:
    """All that was learnt about one model. `start` ends in the float graph that is quantized."""

    start: Trace
    kind: str
    choices: Choices
    ladder: Ladder
    named: Collection[int]
    max_error: float | None
    samples: Samples | None
    metric: Metric | None
    backend: Backend | None
    trials: dict[tuple[Levels, frozenset[int]], Trial] = field(default_factory=dict)

    def result(
        self, levels: Levels, stages: Stages, named: Collection[int] = (), label: str = "Measuring"
    ) -> Quantization:
        """The model with these choices, measured if there are samples."""
        key = levels, frozenset({*self.named, *named})
        trace = run_passes(self.start, [self.choices.pass_for(*key)])
        if self.samples is not None and self.backend and key not in self.trials:
            found = measure(trace, self.samples, self.backend, self.metric, stages, label)
            nbytes = constant_bytes(trace.graph.order)
            self.trials[key] = Trial(nbytes, self.choices.estimate(levels), found)
        return Quantization(trace, self, *key)

    def search(self, max_error: float, stages: Stages) -> Quantization:
        """The cheapest model that was seen to meet the budget."""
        self.max_error, bounds = require_budget(max_error), dict[int, float]()

        def bound_at(rung: int) -> float:
            found = self.result(self.ladder.levels(rung), stages, label=f"Trial {len(bounds) + 1}")
            assert found.measurement is not None
            bounds[rung] = found.measurement.bound
            return bounds[rung]

        rung = search(self.ladder, self.max_error, bound_at, blind=self.metric is not None)
        if rung is None:
            least = min(sorted(bounds), key=bounds.__getitem__)
            raise BudgetError(self.result(self.ladder.levels(least), stages))
        return self.result(self.ladder.levels(rung), stages)


def require_budget(max_error: object) -> float:
    if not (isinstance(max_error, numbers.Real) and 0 <= float(max_error) < math.inf):
        raise InputError(f"`max_error` must be 0 or more, such as 0.05 for 5%; got {max_error!r}.")
    return float(max_error)


def _unjudged_outputs(study: Study) -> list[str]:
    names = [y.name for y in study.start.graph.results if not y.type.dtype.is_float]
    if not names or study.samples is None or study.metric is not None:
        return []
    return [f"The error leaves out {', '.join(map(repr, names))}: only a `metric` judges integers."]


class Quantization(Trace):
    """A trace that ends in the quantized graph, with what was measured and decided on the way."""

    def __init__(self, trace: Trace, study: Study, levels: Levels, named: frozenset[int]) -> None:
        super().__init__(trace.source, trace.graph, trace.steps, trace.passes)
        self.study, self.levels, self.named = study, levels, named
        self.kind, self.max_error = study.kind, study.max_error
        self.notes = (*study.choices.notes, *_unjudged_outputs(study))
        self.nbytes = constant_bytes(self.graph.order)
        self.source_nbytes = constant_bytes(self.source.order)
        trial = study.trials.get((levels, named))
        self.shown: Quantization | None = None  # by a view of this one
        self.measurement = trial.measurement if trial else None

    @property
    def error(self) -> float | None:
        """On the samples that were held out. It is None if there were no samples."""
        return self.measurement.error if self.measurement else None

    @property
    def edited(self) -> Quantization:
        """The model as the clicks in its widget have left it. This one never changes."""
        return self.shown or self

    @property
    def size(self) -> float:
        """The bytes of the weights, over those of the source's."""
        return self.nbytes / self.source_nbytes if self.source_nbytes else 1.0

    @property
    def layers(self) -> list[LayerReport]:
        """In the order in which they run. Layers that share weights are listed as the first."""
        choices = self.study.choices
        rows = zip(choices.units, choices.chosen(self.levels), choices.sensitivities(), strict=True)
        return [
            LayerReport(
                unit.nodes[0],
                option.precision,
                sensitivity if self.measurement else None,
                option.nbytes,
                option.methods,
            )
            for unit, option, sensitivity in rows
        ]

    def keep(self, names: str | Iterable[str]) -> Quantization:
        """The same model with these nodes, tensors or scopes in f32 too, measured again."""
        study, named = self.study, named_nodes(self.study.start.graph, names)
        levels = study.choices.with_kept(self.levels, study.choices.kept_units(named))
        return study.result(levels, Stages(), self.named | named)

    def measure(self, backend: str | Backend) -> Measurement:
        """Run the samples on another backend. A peer such as "onnxruntime" runs the saved file."""
        if self.study.samples is None:
            raise InputError("There is nothing to measure on: give `quantize` a `calibration`.")
        study = self.study
        return measure(self, self.study.samples, create_backend(backend), study.metric, Stages())

    def summary(self) -> str:
        """The size, the error, and how many layers have each precision."""
        precisions = [option.precision for option in self.study.choices.chosen(self.levels)]
        order = sorted(set(precisions), key=lambda name: (name == FLOAT, name != self.kind))
        counts = ", ".join(f"{precisions.count(name):,} {name}" for name in order)
        size = f"{amount(self.nbytes, 'B')}, {self.size:.2f} of the size"
        if not self.measurement or self.study.samples is None:
            return f"{size}; the error is not measured; layers: {counts}"
        held_out = plural(len(self.study.samples.held_out), "held-out sample")
        error = f"{self.measurement.error:.2g}" if self.measurement.error < math.inf else "infinite"
        return f"{size}; error {error} on {held_out}; layers: {counts}"

    def __repr__(self) -> str:
        return f"Quantization to {self.kind}: {self.summary()}"


class BudgetError(WorkbenchError):
    """No quantized model met the budget. `best` is the one with the least error."""

    def __init__(self, best: Quantization) -> None:
        assert best.measurement is not None
        is_unmeasurable = best.measurement.bound == math.inf and best.study.metric is None
        why = (
            " On some sample an output became NaN or infinite, or changed its shape, as a list of "
            "detections may. Only a `metric` can judge outputs of different shapes."
        )
        super().__init__(
            f"No {best.kind} model that is worth having stays within a `max_error` of "
            f"{best.max_error:g}, with a margin for other samples and engines. The best found is "
            f"this error's `best`: {best.summary()}.{why * is_unmeasurable}"
        )
        self.best = best
