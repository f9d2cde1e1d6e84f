"""What a run in stages reports: its events, its buffers and its values."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from workbench.ir import Node
from workbench.runtime.executable import Observer
from workbench.runtime.profile import BufferUse, Event


@dataclass
class Recorder:
    """What one run is to report. Its clock stands still while reports are made."""

    events: list[Event] | None = None
    observe: Observer | None = None
    buffers: list[BufferUse] = field(default_factory=list)
    owner: Node | None = None
    """The outermost control-flow node that is running. Ids in its bodies mean nothing outside."""
    _origin: float = field(default_factory=time.perf_counter)

    def now(self) -> float:
        return time.perf_counter() - self._origin

    @contextmanager
    def paused(self) -> Iterator[float]:
        """Gives the time at which the clock stopped."""
        stopped = self.now()
        yield stopped
        self._origin += self.now() - stopped

    def advance(self, seconds: float) -> None:
        """Count time that was measured while the clock stood still."""
        self._origin -= seconds

    def add(self, event: Event) -> None:
        if self.events is not None:
            self.events.append(event._replace(node=self.owner.id) if self.owner else event)

    @property
    def observer(self) -> Observer | None:
        return None if self.owner else self.observe
