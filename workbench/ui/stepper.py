"""Steps through a trace, pass by pass or rewrite by rewrite."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from typing import Any

import traitlets
from IPython import get_ipython

from workbench.analysis.summaries import constant_bytes
from workbench.common.collector import collector_paused
from workbench.common.wording import amount, duration, plural
from workbench.drawing.comparison import Side, close_up, sides_of_rewrite
from workbench.ir import InputError, Step
from workbench.numerics import Verdict
from workbench.passes.library import BACKEND_ONLY, select_passes
from workbench.rewrite import PassRecord, Trace
from workbench.rewrite.lineage import counterparts
from workbench.ui.node_view import Subject
from workbench.ui.outcomes import verdicts_of
from workbench.ui.pipeline import PassList
from workbench.ui.session import Session
from workbench.ui.side_by_side import SideBySide
from workbench.ui.state import State
from workbench.ui.view import configure

LARGEST_CLOSE_UP = 120  # marked nodes
MOST_BAD_MARKS = 200  # on the track


class Stepper(SideBySide):
    """Shows `trace.steps[step]`, or with `by="pass"` all of the pass that holds it.

    With `follow` off it shows the whole graph and leaves the camera alone.
    """

    script = "stepper.js"
    styles = (*SideBySide.styles, "verdicts.css", "pipeline.css")
    versioned = frozenset({"pick", "toggle"})

    trace = traitlets.Instance(Trace)
    step = traitlets.Int().tag(sync=True)
    by = traitlets.Enum(("rewrite", "pass"), "rewrite").tag(sync=True)
    follow = traitlets.Bool(True).tag(sync=True)
    inputs = traitlets.Any(help="For checking the rewrites; generated if None.")
    track = traitlets.Dict().tag(sync=True)
    verdicts = traitlets.Dict().tag(sync=True)
    pipeline = traitlets.Dict().tag(sync=True)

    def __init__(self, item: Any, **traits: Any) -> None:
        super().__init__()
        self._loaded: Trace | None = None
        self._run = 0  # rises when the steps' numbers come to mean other steps
        self._session = item if isinstance(item, Session) else Session(_with_trace(item))
        self._session.observe(self._derive, "state")
        self._on_close.callback(self._session.unobserve, self._derive, "state")
        self._derive()
        configure(self, traits)

    def show(self, item: Any) -> None:
        """Turn to another trace. If it carries the present one on, the step is kept."""
        if (subject := _with_trace(item)).trace is not self._loaded:
            self._session.adopt(subject)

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
        listed = self._session.state.passes.choosing(select_passes(chosen))
        self._session.change(passes=listed, checks_passes=check)
        self._run_passes()

    def check(self) -> None:
        """Check every rewrite numerically, and go to the first wrong one if there is one."""
        self._session.check(self.report)
        self._session.change(checks_passes=True)
        self.on_first_bad()

    def after_cell(self) -> None:
        self._session.refresh()

    def on_check(self) -> None:
        self.start("Checking the rewrites", self.check)

    def on_go(self, step: int, run: int) -> None:
        if run == self._run:
            self.step = step

    def on_move(self, count: int, by: str | None = None) -> None:
        self.move(count, by)

    def on_first_bad(self) -> None:
        with self.lock:
            if bad := self.trace.first_bad:
                self.show_rewrite(bad.index)

    def on_switch(self, row: int | str, is_on: bool) -> None:
        self._session.change(passes=self._session.state.passes.switched(row, is_on))

    def on_shift(self, row: int, by: int) -> None:
        self._session.change(passes=self._session.state.passes.shifted(row, by))

    def on_check_every(self, is_on: bool) -> None:
        self._session.change(checks_passes=is_on)

    def on_run_again(self) -> None:
        self.start("Running the passes", self._run_passes)

    def _run_passes(self) -> None:
        self._session.run_passes(self.report)
        self._session.check_new_steps(self.report)
        self.on_first_bad()

    @traitlets.validate("step")
    def _check_step(self, proposal: Any) -> int:
        step, count = proposal["value"], len(self.trace.steps)
        if not 0 <= step < max(count, 1):
            raise InputError(f"There is no step {step}: the trace has {plural(count, 'step')}.")
        return step

    @traitlets.observe("trace")
    def _on_trace(self, change: Any) -> None:
        self.show(change.new)

    @traitlets.observe("inputs")
    def _on_inputs(self, change: Any) -> None:
        if change.new is not self._session.state.inputs:
            self._session.set_inputs(change.new)

    def _derive(self, _: Any = None) -> None:
        state = self._session.state
        if (trace := state.subject.trace) is None:
            return  # the explorer hides this view until the passes have run
        wrong = (s.index for s in trace.steps if s.check and s.check.verdict is Verdict.WRONG)
        with self.hold_sync():
            if trace is not self._loaded:
                self._load(trace)
            self._refresh()
            self.inputs = state.inputs
            self.track = {
                "run": self._run,
                "steps": len(trace.steps),
                "bad": list(islice(wrong, MOST_BAD_MARKS)),
                "passes": [[p.name, p.start, p.stop] for p in trace.passes if p.stop > p.start],
            }
            self.verdicts = verdicts_of(self._session, trace.steps)
            self.pipeline = _pipeline_of(state, trace)

    def _load(self, trace: Trace) -> None:
        place, old = slice(self.step, self.step + 1), self._loaded
        carries_on = old is not None and old.steps[place] == trace.steps[place]
        self._loaded, bad = trace, None if carries_on else trace.first_bad
        # One step's "after" is the next one's "before", and its layout is kept with the graph.
        self._graph_at = lru_cache(maxsize=4)(trace.graph_at)
        self._shown: object = None
        with self.hold_trait_notifications():
            self.trace = trace
            self._run += old is None or old.steps != trace.steps[: len(old.steps)]
            self.step = bad.index if bad else self.step if carries_on else 0
            self.by = "rewrite" if bad else self.by

    @traitlets.observe("step", "by", "follow")
    @collector_paused()
    def _refresh(self, _: Any = None) -> None:
        step, record = self.current, self.current_pass
        whole_pass = record if self.by == "pass" else None
        start, stop = self.step, self.step + bool(step)
        if whole_pass:
            start, stop = whole_pass.start, whole_pass.stop
        is_new = self._shown != (start, stop, self.by, self.follow)
        if is_new:
            self._shown = start, stop, self.by, self.follow
            self.before, self.after = sides_of_rewrite(self._graph_at(start), self._graph_at(stop))
        with self.hold_sync():
            self.caption = (
                self._pass_caption(whole_pass) if whole_pass else self._step_caption(step)
            )
            if not is_new:
                return
            self.version += 1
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
        check = step.check and {"verdict": str(step.check.verdict), "text": str(step.check)}
        scopes = Counter(node.scope for node in (*step.removed, *step.added) if node.scope)
        where = [scope[-200:] for scope, _ in scopes.most_common(1)]
        return {
            "context": step.pass_name,
            "title": step.rule,
            "sentence": step.description,
            "check": check,
            "aside": " · ".join(
                filter(None, [f"#{step.index}", *where, _rule_source(step.location)])
            ),
        }

    def _pass_caption(self, record: PassRecord) -> dict[str, Any]:
        steps = self.trace.steps[record.start : record.stop]
        rewrites = plural(record.stop - record.start, "rewrite")
        old, new = (
            amount(constant_bytes(side.graph.nodes.values()), "B")
            for side in (self.before, self.after)
        )
        constants = f" · constants {old} → {new}" * (old != new)
        return {
            "title": record.name,
            "sentence": record.description,
            "check": _pass_verdict(Trace(self.trace.source, steps=steps)),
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


def _with_trace(item: Any) -> Subject:
    subject = Subject.of(item)
    if subject.trace is None:
        raise InputError("The stepper needs a trace, such as `optimize` gives, not a graph.")
    return subject


def _pass_verdict(part: Trace) -> dict[str, str] | None:
    if not any(step.check for step in part.steps):
        return None
    verdicts = part.verdicts
    worst = Verdict.WRONG if verdicts.wrong else Verdict.NOT_CHECKED
    return {"verdict": str(Verdict.RIGHT if verdicts.ok else worst), "text": str(verdicts)}


def _pipeline_of(state: State, trace: Trace) -> dict[str, Any]:
    """The user's rows, with what each did when it last ran, and then the backend's."""

    def outcome(record: PassRecord | None) -> dict[str, Any]:
        rewrites = record and record.stop - record.start
        return {"rewrites": rewrites, "skipped": record and record.skipped}

    ran = state.ran or PassList()
    records, versions = ran.records_in(trace), {row.key: row.definition for row in ran.rows}
    rows = [
        {"key": row.key, "name": row.name, "about": row.about, "on": row.is_on}
        | {"is_redefined": row.key in records and versions[row.key] is not row.definition}
        | outcome(records.get(row.key))
        for row in state.passes.rows
    ]
    fixed = [
        {"name": record.name, "about": record.description} | outcome(record)
        for record in trace.passes
        if record.backend
    ]
    optional = [
        {"name": each.name, "about": each.description, "on": each.name not in state.passes.withheld}
        for each in BACKEND_ONLY
    ]
    flags = {"is_pending": state.has_pending_passes, "checks": state.checks_passes}
    return {"rows": rows, "optional": optional, "fixed": fixed} | flags


def _rule_source(location: str) -> str:
    """The file and line. A notebook's cell has a file too, whose name is only a number."""
    path, _, line = location.rpartition(":")
    shell = get_ipython()
    cell = shell and shell.compile.format_code_name(path)
    return f"{' '.join(cell)}, line {line}" if cell else PurePath(location).name
