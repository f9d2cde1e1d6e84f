"""What a benchmark found. Times are in seconds and sizes in bytes."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.bench.settings import OWN_ENGINE, PLAIN_CALLS, Settings
from workbench.bench.sizing import Sizing
from workbench.numerics import Verdict
from workbench.profiling.breakdown import Row
from workbench.runtime import Timing


class Start(NamedTuple):
    """A new process's way to its first result, the engine's own imports included."""

    steps: dict[str, float]
    peak_memory: int

    @property
    def seconds(self) -> float:
        return sum(self.steps.values())

    @property
    def from_load(self) -> float:
        """Without a peer's import, as ours is without `import workbench`."""
        return self.seconds - self.steps.get("import", 0.0)


class PairAgreement(NamedTuple):
    """`error` is the `distance` of the worst output."""

    engines: tuple[str, str]
    error: float
    output: str
    verdict: Verdict
    summary: str

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.RIGHT


class CounterTotals(NamedTuple):
    """From runs with the counters on and off in turn. `latency` is of those with them off."""

    latency: Timing
    parts: dict[str, Timing]
    flops: int
    kernels: int
    host_nodes: list[str]
    by_op: list[Row]
    by_shape: list[Row]

    @property
    def kernel_share(self) -> float:
        return self.parts["kernel"].median / self.latency.median


@dataclass
class EngineResult:
    """`idle_memory` is what the idle OpenCL runtime takes; in a peer, what our modules take.

    Of a decoder, `samples` are the prompt's, and `tokens` the greedy ones of each row.
    """

    version: str = ""
    device: str = ""
    precision: str = "f32"
    error: str | None = None
    samples: list[float] = field(default_factory=list)
    token_samples: list[float] = field(default_factory=list)
    tokens: list[list[int]] = field(default_factory=list)
    start: Start | None = None
    empty_cache_start: Start | None = None
    warm_cache_start: Start | None = None
    peak_memory: int = 0
    idle_memory: int = 0

    @property
    def latency(self) -> Timing | None:
        return Timing(tuple(self.samples)) if self.samples and not self.error else None

    @property
    def token_latency(self) -> Timing | None:
        return Timing(tuple(self.token_samples)) if self.token_samples and not self.error else None

    @property
    def memory(self) -> int:
        return self.peak_memory - self.idle_memory


@dataclass
class ModelResult:
    path: str
    name: str
    error: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    engines: dict[str, EngineResult] = field(default_factory=dict)
    agreements: list[PairAgreement] = field(default_factory=list)
    counters: CounterTotals | None = None
    token_counters: CounterTotals | None = None
    sizing: dict[str, Sizing] = field(default_factory=dict)

    @property
    def latencies(self) -> dict[str, float]:
        timings = {name: engine.latency for name, engine in self.engines.items()}
        return {name: timing.median for name, timing in timings.items() if timing}

    @property
    def peers(self) -> dict[str, EngineResult]:
        """Those that ran."""
        ours = (OWN_ENGINE, PLAIN_CALLS)
        return {name: self.engines[name] for name in self.latencies if name not in ours}

    @property
    def like_peers(self) -> dict[str, EngineResult]:
        """Those that multiply in our precision. If none does, all of them."""
        own = self.engines.get(OWN_ENGINE, EngineResult()).precision.split()[0]
        return {
            name: peer for name, peer in self.peers.items() if peer.precision == own
        } or self.peers

    @property
    def ratio(self) -> float | None:
        """Our latency over that of the faster of `like_peers`."""
        return self._over_peers(OWN_ENGINE, lambda engine: engine.latency and engine.latency.median)

    def token_ratio(self, name: str = OWN_ENGINE) -> float | None:
        return self._over_peers(name, lambda e: e.token_latency and e.token_latency.median)

    @property
    def start_ratio(self) -> float | None:
        """From loading to the first result, with our caches warm if that was timed."""
        return self._over_peers(
            OWN_ENGINE, lambda e: (start := e.warm_cache_start or e.start) and start.from_load
        )

    def _over_peers(self, name: str, figure: Callable[[EngineResult], Any]) -> float | None:
        own = figure(self.engines[name]) if name in self.engines else None
        best = min(filter(None, map(figure, self.like_peers.values())), default=None)
        return own / best if own and best else None

    @property
    def memory_ratios(self) -> dict[str, float]:
        """Our peak memory, less the idle runtime, over each peer's own."""
        own = OWN_ENGINE in self.latencies and self.engines[OWN_ENGINE].memory
        return {name: own / peer.memory for name, peer in self.peers.items() if own}

    @property
    def flop_rate(self) -> float | None:
        """Modelled operations for each second of latency."""
        own = self.latencies.get(OWN_ENGINE)
        return self.counters.flops / own if own and self.counters else None

    @property
    def failure(self) -> str | None:
        """Why the run is no all-clear: an engine that failed, or outputs that did not agree."""
        faults = [self.error] if self.error else []
        failed = (name for name, engine in self.engines.items() if engine.error)
        faults += [f"{name} could not run it" for name in failed if name != OWN_ENGINE]
        for pair in self._own_pairs:
            if pair.verdict is Verdict.WRONG:
                faults.append(f"the outputs differ from {pair.engines[1]}'s")
            elif not pair.ok:
                faults.append(f"the outputs were not checked, as {pair.summary}")
        return "; ".join(dict.fromkeys(faults)) or None

    @property
    def is_confirmed(self) -> bool:
        """Whether we ran, and some peer gave our outputs."""
        return not self.error and any(
            pair.ok for pair in self._own_pairs if PLAIN_CALLS not in pair.engines
        )

    @property
    def _own_pairs(self) -> list[PairAgreement]:
        return [pair for pair in self.agreements if OWN_ENGINE in pair.engines]


@dataclass
class Report:
    """`peaks` holds the fields of the device's measured `Peaks`, if it is an OpenCL device."""

    settings: Settings
    models: list[ModelResult] = field(default_factory=list)
    peaks: dict[str, float] | None = None

    @property
    def failures(self) -> list[ModelResult]:
        return [model for model in self.models if model.failure]

    @property
    def ratios(self) -> list[float]:
        """Of the models whose outputs a peer confirms: a wrong answer has no speed."""
        return [model.ratio for model in self.models if model.ratio and model.is_confirmed]

    @property
    def geometric_mean(self) -> float | None:
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    def share_of_peak(self, model: ModelResult) -> float | None:
        rate = model.flop_rate
        return rate / self.peaks["flops"] if self.peaks and rate is not None else None
