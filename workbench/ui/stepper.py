"""Steps through a trace, pass by pass or rewrite by rewrite."""

from __future__ import annotations

import gc
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress
from pathlib import PurePath
from typing import Any

import traitlets
from IPython import get_ipython

from workbench import analysis, passes
from workbench.analysis.summaries import constant_bytes
from workbench.drawing.comparison import Side, close_up, sides_of_rewrite
from workbench.ir import InputError, Step
from workbench.ir.wording import amount, duration, plural
from workbench.rewrite import PassRecord, Trace
from workbench.ui.lineage import counterparts
from workbench.ui.node_view import Subject
from workbench.ui.pipeline import Entry, entries_of, with_outcomes
from workbench.ui.side_by_side import SideBySide
from workbench.ui.view import configure

LARGEST_CLOSE_UP = 120  # marked nodes
MOST_BAD_MARKS = 200  # on the track


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A layout's many small objects would set off full collections, each longer than a step."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Stepper(SideBySide):
    """Shows `trace.steps[step]`, or with `by="pass"` all of the pass that holds it.

    With `follow` off it shows the whole graph and leaves the camera alone.
    """

    script = "stepper.js"

    trace = traitlets.Instance(Trace)
    step = traitlets.Int().tag(sync=True)
    by = traitlets.Enum(("rewrite", "pass"), "rewrite").tag(sync=True)
    follow = traitlets.Bool(True).tag(sync=True)
    inputs = traitlets.Any(help="For checking the rewrites; generated if None.")
    track = traitlets.Dict().tag(sync=True)

    def __init__(self, item: Any, **traits: Any) -> None:
        super().__init__()
        self._loaded: Trace | None = None
        self.show(item)
        configure(self, traits)

    def show(self, item: Any) -> None:
        """Turn to another trace. If it carries the present one on, the step is kept."""
        subject = Subject.of(item)
        if subject.trace is None:
            raise InputError("The stepper needs a trace, such as `optimize` gives, not a graph.")
        if subject.trace is not self._loaded:
            self._load(subject.trace, entries_of(subject.trace, subject.backend_passes))

    @property
    def current(self) -> Step | None:
        return self.trace.steps[self.step] if self.trace.steps else None

    @property
    def current_pass(self) -> PassRecord | None:
        return next((p for p in self.trace.passes if p.start <= self.step < p.stop), None)

    def move(self, count: int = 1, by: str | None = None) -> None:
        """Go forward, or back if `count` is negative. Passes that did nothing are skipped."""
        starts = [p.start for p in self.trace.passes if p.stop > p.start]
        places = starts if (by or self.by) == "pass" and starts else range(len(self.trace.steps))
        if places:
            here = bisect_right(places, self.step) - 1
            self.step = places[min(max(here + count, 0), len(places) - 1)]

    def show_rewrite(self, index: int) -> None:
        with self.hold_trait_notifications():
            self.by, self.step = "rewrite", index

    def run_again(self, chosen: Any, check: bool = False) -> None:
        """Replace the trace with a run of these passes, in this order, on its source graph."""
        self.show(self._optimize(chosen, check))

    def check(self) -> None:
        """Check every rewrite numerically, and go to the first wrong one if there is one."""
        analysis.check_trace(self.trace, self.inputs, progress=self.report)
        self._load(self.trace, self._entries)

    def on_check(self) -> None:
        self.start("Checking the rewrites", self.check)

    def on_move(self, count: int, by: str | None = None) -> None:
        self.move(count, by)

    def on_first_bad(self) -> None:
        if self.trace.first_bad:
            self.show_rewrite(self.trace.first_bad.index)

    def on_run_again(self, order: list[int], switched_on: list[bool], check: bool) -> None:
        entries = [self._entries[index] for index in order]
        chosen = [entry.definition or entry.name for entry in compress(entries, switched_on)]

        def work() -> None:
            trace = self._optimize(chosen, check)
            self._load(trace, with_outcomes(entries, switched_on, trace))

        self.start("Running the passes", work)

    def _optimize(self, chosen: Any, check: bool) -> Trace:
        source = self.trace.source
        return passes.optimize(source, chosen, check, inputs=self.inputs, progress=self.report)

    @traitlets.validate("step")
    def _check_step(self, proposal: Any) -> int:
        step, count = proposal["value"], len(self.trace.steps)
        if not 0 <= step < max(count, 1):
            raise InputError(f"There is no step {step}: the trace has {plural(count, 'step')}.")
        return step

    @traitlets.observe("trace")
    def _on_trace(self, change: Any) -> None:
        self.show(change.new)

    def _load(self, trace: Trace, entries: list[Entry]) -> None:
        place = slice(self.step, self.step + 1)
        carries_on = self._loaded and self._loaded.steps[place] == trace.steps[place]
        self._loaded, self._entries, bad = trace, entries, trace.first_bad
        # One step's "after" is the next one's "before", and its layout is kept with the graph.
        self._graph_at = lru_cache(maxsize=4)(trace.graph_at)
        self._shown: object = None
        with self.hold_sync(), self.hold_trait_notifications():
            self.trace = trace
            self.track = {
                "steps": len(trace.steps),
                "bad": [s.index for s in trace.steps if s.check and not s.check.ok][
                    :MOST_BAD_MARKS
                ],
                "checked": any(step.check is not None for step in trace.steps),
                "skipped": sum(bool(s.check and s.check.skipped) for s in trace.steps),
                "passes": [[p.name, p.start, p.stop] for p in trace.passes if p.stop > p.start],
                "pipeline": [entry.to_json() for entry in entries],
            }
            self.step = bad.index if bad else self.step if carries_on else 0
            self.by = "rewrite" if bad else self.by
        self._refresh()

    @traitlets.observe("step", "by", "follow")
    @_collector_paused()
    def _refresh(self, _: Any = None) -> None:
        step, record = self.current, self.current_pass
        whole_pass = record if self.by == "pass" else None
        start, stop = self.step, self.step + bool(step)
        if whole_pass:
            start, stop = whole_pass.start, whole_pass.stop
        if self._shown == (start, stop, self.by, self.follow):
            return
        self._shown = start, stop, self.by, self.follow
        self.before, self.after = sides_of_rewrite(self._graph_at(start), self._graph_at(stop))
        with self.hold_sync():
            self.caption = (
                self._pass_caption(whole_pass) if whole_pass else self._step_caption(step)
            )
            if not self.follow or step is None:
                self._show_whole()
            elif whole_pass or len(self.before.marks) + len(self.after.marks) > LARGEST_CLOSE_UP:
                self._show_whole((self._first_change(self.before), self._first_change(self.after)))
            else:
                self._pictures = close_up(self.before, self.after)
                self._draw((self._in_sight(0), self._in_sight(1)))

    def _in_sight(self, side: int) -> list[int]:
        marks, picture = (self.before, self.after)[side].marks, self._pictures[side]
        return list(marks) or picture.hierarchy.order

    def _first_change(self, side: Side) -> list[int]:
        """Where, in one of the graphs, the first of the shown steps took place."""
        record = self.current_pass if self.by == "pass" else None
        changes = self.trace.steps[record.start if record else self.step].changes
        touched = [change.id for change in changes if change.id in side.graph.nodes]
        return [id for id in touched if id in side.marks] or touched or list(side.marks)[:1]

    def _step_caption(self, step: Step | None) -> dict[str, Any]:
        if step is None:
            return {"title": "No rewrites", "sentence": "No pass changed this graph."}
        check = step.check and {
            "ok": step.check.ok,
            "text": str(step.check),
            "skipped": bool(step.check.skipped),
        }
        scopes = Counter(node.scope for node in (*step.removed, *step.added) if node.scope)
        where = [scope[-200:] for scope, _ in scopes.most_common(1)]
        return {
            "context": step.pass_name,
            "title": step.rule,
            "sentence": step.description,
            "check": check,
            "aside": " · ".join(filter(None, [*where, _rule_source(step.location)])),
        }

    def _pass_caption(self, record: PassRecord) -> dict[str, Any]:
        checks = [step.check for step in self.trace.steps[record.start : record.stop] if step.check]
        wrong = sum(not check.ok for check in checks)
        text = f"{wrong} wrong" if wrong else f"{plural(len(checks), 'rewrite')} checked"
        rewrites = plural(record.stop - record.start, "rewrite")
        old, new = (
            amount(constant_bytes(side.graph.nodes.values()), "B")
            for side in (self.before, self.after)
        )
        constants = f" · constants {old} → {new}" * (old != new)
        return {
            "title": record.name,
            "sentence": record.description,
            "check": {"ok": not wrong, "text": text} if checks else None,
            "aside": f"{rewrites} in {duration(record.seconds)}{constants}",
        }

    def _selected_nodes(self, side: int) -> tuple[list[int], list[int]]:
        before, after = (
            counterparts(each.graph, self.trace, self.selected)
            for each in (self.before, self.after)
        )
        return before, after

    def __repr__(self) -> str:
        return f"Stepper at step {self.step} of {len(self.trace.steps)}"


def _rule_source(location: str) -> str:
    """The file and line. A notebook's cell has a file too, whose name is only a number."""
    path, _, line = location.rpartition(":")
    shell = get_ipython()
    cell = shell and shell.compile.format_code_name(path)
    return f"{' '.join(cell)}, line {line}" if cell else PurePath(location).name
