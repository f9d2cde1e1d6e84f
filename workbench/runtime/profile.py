"""Counters. Times are measured, in seconds; FLOPs and bytes are modelled."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from workbench.common.wording import plural
from workbench.ir.display import Displayable
from workbench.ir.locations import Location
from workbench.ir.provenance import Origin, locations

if TYPE_CHECKING:
    from workbench.runtime.executable import Executable

Kind = Literal["kernel", "transfer", "host", "communication"]


class Event(NamedTuple):
    """One piece of work in one run. `start` counts from the start of the run.

    `node` is an id in `executable.trace.graph`. `shapes` describes the actual operands.
    """

    name: str
    kind: Kind
    node: int | None
    start: float
    duration: float
    flops: int = 0
    bytes: int = 0
    shapes: str = ""
    device: str = ""
    op: str = ""  # another engine's own word for the work; by default, the node's op


class BufferUse(NamedTuple):
    """A value that lives at `offset` of the pool from event `first` to event `last`."""

    node: int
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Timing:
    """Repeated measurements of one duration."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The distance between the first and the third quartile."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return high - low

    def __repr__(self) -> str:
        return f"{self.median * 1e3:.3g} ms (spread {self.spread * 1e3:.2g})"


@dataclass(frozen=True)
class Counter:
    """The totals, for each run, of one kernel or other piece of work."""

    name: str
    kind: Kind
    node: int | None
    op: str
    origins: tuple[str, ...]
    time: Timing
    calls: int
    flops: int
    bytes: int
    shapes: str
    device: str
    _origin: Origin | None = field(default=None, compare=False, repr=False)

    @property
    def locations(self) -> tuple[Location, ...]:
        """The lines of Python whose work it counts."""
        return locations([self._origin]) if self._origin else ()


class Profile(Displayable):
    """`latency` is of runs with no counters on; `profiled_latency` of those that gave `runs`.

    `extents` holds the value that each symbol of the inputs' shapes had.
    """

    def __init__(
        self,
        executable: Executable,
        runs: Sequence[Sequence[Event]],
        profiled_latency: Timing,
        latency: Timing,
        buffers: Sequence[BufferUse] = (),
        extents: Mapping[str, int] | None = None,
    ) -> None:
        self.executable = executable
        self.device = executable.device_name
        self.compile_seconds = executable.compile_seconds
        self.runs = tuple(map(tuple, runs))
        self.profiled_latency, self.latency = profiled_latency, latency
        self.buffers, self.extents = tuple(buffers), dict(extents or {})
        self.counters = self._count()

    def time_of(self, kind: Kind) -> Timing:
        return Timing(tuple(sum(e.duration for e in run if e.kind == kind) for run in self.runs))

    @property
    def unexplained(self) -> Timing:
        """What no event accounts for: launch gaps and Python."""
        pairs = zip(self.profiled_latency.samples, self.runs, strict=True)
        return Timing(tuple(max(total - sum(e.duration for e in run), 0.0) for total, run in pairs))

    def _count(self) -> tuple[Counter, ...]:
        grouped: dict[tuple[str, int | None], list[list[Event]]] = {}
        for index, run in enumerate(self.runs):
            for event in run:
                key = (event.name, event.node)
                grouped.setdefault(key, [[] for _ in self.runs])[index].append(event)
        return tuple(map(self._counter, grouped.values()))

    def _counter(self, by_run: list[list[Event]]) -> Counter:
        events = max(by_run, key=len)
        first = events[0]
        node = None if first.node is None else self.executable.trace.graph.nodes.get(first.node)
        return Counter(
            name=first.name,
            kind=first.kind,
            node=first.node,
            op=first.op or (node.op.label if node else first.kind),
            origins=node.origins if node else (),
            time=Timing(tuple(sum(event.duration for event in run) for run in by_run)),
            calls=len(events),
            flops=sum(event.flops for event in events),
            bytes=sum(event.bytes for event in events),
            shapes=first.shapes,
            device=first.device or self.device,
            _origin=node.origin if node else None,
        )

    def __repr__(self) -> str:
        counters, runs = plural(len(self.counters), "counter"), plural(len(self.runs), "run")
        return f"Profile: {counters} over {runs}"
