"""The record of a run of passes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.common.wording import plural
from workbench.ir import Graph, Module, Step
from workbench.ir.display import Displayable
from workbench.numerics import Verdict, Verdicts
from workbench.rewrite.history import History
from workbench.rewrite.passes import Pass


@dataclass(frozen=True)
class PassRecord:
    """One pass made `trace.steps[start:stop]`. `skipped` is the reason if it did not run.

    Once checked, `drift` is how far the graph's outputs lie from the source's after this pass.
    `definition` is the pass itself, to run again; a saved trace does not keep it.
    `backend` names the backend that ran it while compiling; it is None for the user's own passes.
    If it `is_cached`, the steps came from the disk cache, and `seconds` is what they once took.
    """

    name: str
    description: str
    start: int
    stop: int
    seconds: float
    skipped: str | None = None
    drift: float | None = None
    changes_values: bool = False
    backend: str | None = None
    definition: Pass | None = field(default=None, compare=False, repr=False)
    is_cached: bool = field(default=False, compare=False)


class Trace(Displayable):
    """How `source` became `graph`. A node keeps its id through all of it."""

    def __init__(
        self,
        source: Graph,
        graph: Graph | None = None,
        steps: Sequence[Step] = (),
        passes: Sequence[PassRecord] = (),
    ) -> None:
        self.source = source
        self.graph = source if graph is None else graph
        self.steps = tuple(steps)
        self.passes = tuple(passes)
        self._cursor_lock = threading.Lock()

    @property
    def seconds(self) -> float:
        """What the passes took, but for those whose steps came from the disk cache."""
        return sum(record.seconds for record in self.passes if not record.is_cached)

    @property
    def first_bad(self) -> Step | None:
        """The first step whose numerical check failed."""
        return next((step for step in self.steps if step.is_wrong), None)

    @property
    def verdicts(self) -> Verdicts:
        """How many steps are right, wrong and not checked. Its `ok` is the all-clear."""
        unchecked = Verdict.NOT_CHECKED, "no check has been run"
        checks = (step.check for step in self.steps)
        return Verdicts.of(
            (each.verdict, each.skipped or "") if each else unchecked for each in checks
        )

    def graph_at(self, position: int) -> Graph:
        """The graph after this many steps: step k turns `graph_at(k)` into `graph_at(k + 1)`."""
        with self._cursor_lock:
            self._cursor.seek(position)
            return self._cursor.snapshot()

    @cached_property
    def history(self) -> History:
        """The journal's index, for `workbench.rewrite.lineage`."""
        return History(self.source, self.steps)

    @cached_property
    def _cursor(self) -> Module:
        return Module(self.source, self.steps)

    def __repr__(self) -> str:
        before, after = (graph.op_counts().total() for graph in (self.source, self.graph))
        work = f"{plural(len(self.steps), 'rewrite')} in {plural(len(self.passes), 'pass')}"
        verdict = f"; {self.verdicts}" if any(step.check for step in self.steps) else ""
        verdict += f"; the first bad one is {self.first_bad}" if self.first_bad else ""
        return f"Trace: {before} -> {after} ops, {work}{verdict}"
