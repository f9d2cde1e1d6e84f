"""All that the user has set for one model, and all that has been computed from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from workbench.ir import Graph
from workbench.rewrite import Trace
from workbench.runtime import Profile
from workbench.ui.inputs import extents_of
from workbench.ui.node_view import Subject
from workbench.ui.pipeline import PassList


class Settings(NamedTuple):
    """What a measured time depends on."""

    source: Graph
    passes: object
    inputs: Any
    extents: dict[str, int]
    backend: str
    kernel_revision: int

    def differences(self, other: Settings) -> list[str]:
        """In the user's words."""
        same = {
            "graph": self.source is other.source,
            "passes": self.passes == other.passes,
            "inputs": self.inputs is other.inputs or self.source is not other.source,
            "sizes": self.extents == other.extents,
            "backend": self.backend == other.backend,
            "kernels": self.kernel_revision == other.kernel_revision,
        }
        return [name for name, is_same in same.items() if not is_same]


class Measurement(NamedTuple):
    """A profile that the user gave as the baseline has no `settings`."""

    profile: Profile
    settings: Settings | None

    def changes_since(self, other: Measurement) -> list[str]:
        return self.settings.differences(other.settings) if self.settings and other.settings else []


@dataclass(frozen=True, eq=False)
class State:
    """It never changes, so work that began on one can tell whether it is still wanted."""

    subject: Subject
    passes: PassList
    """As the user has ticked and ordered it."""
    ran: PassList | None = None
    """The list that `optimized` is a run of."""
    optimized: Trace | None = None
    """The subject's trace without the backend's passes."""
    compiled_for: str | None = None
    """The choice of `backend` that the subject's executable is for."""
    draft_problem: str = ""
    """Why the builder's graph could not be taken over."""
    checks_passes: bool = False
    """Whether the Run and Run again buttons go on to check the new steps."""
    inputs: Any = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The extents that the user has set. They are kept for symbols that an edit took away."""
    backend: str = "opencl"
    kernel_revision: int = 0
    latest: Measurement | None = None
    """The last Run. It outlives the subject's profile, to become the next `baseline`."""
    baseline: Measurement | None = None
    """The last Run before that with other settings."""

    @cached_property
    def extents(self) -> dict[str, int]:
        """The value of each symbol in the inputs' shapes."""
        extents = extents_of(self.subject.source, self.inputs)
        return extents if self.inputs is not None else extents | self.own_sizes

    @cached_property
    def own_sizes(self) -> dict[str, int]:
        symbols = extents_of(self.subject.source)
        return {name: size for name, size in self.sizes.items() if name in symbols}

    @property
    def settings(self) -> Settings:
        source, passes = self.subject.source, self.passes.effect
        return Settings(
            source, passes, self.inputs, self.extents, self.backend, self.kernel_revision
        )

    @property
    def has_pending_passes(self) -> bool:
        """Whether the trace is not a run of the list as it now is."""
        return self.ran is None or self.ran.effect != self.passes.effect

    @property
    def stages(self) -> dict[str, Graph]:
        """The graphs on the way that are worth looking at."""
        stages = {"source": self.subject.source}
        if self.optimized is not None:
            stages["optimized"] = self.optimized.graph
        if self.subject.executable or self.subject.trace is not self.optimized:
            stages["compiled"] = self.subject.final
        return stages

    def has_same_inputs(self, other: State) -> bool:
        same_sizes = self.inputs is not None or self.own_sizes == other.own_sizes
        same_source = self.subject.source is other.subject.source
        return same_source and self.inputs is other.inputs and same_sizes
