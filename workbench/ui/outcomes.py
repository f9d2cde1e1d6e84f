"""What a session's runs and checks came to, in words for the toolbar and the stepper."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.common.wording import duration, plural, printable
from workbench.ir import Step
from workbench.profiling.breakdown import emulated_gpu
from workbench.rewrite import Trace
from workbench.ui.inputs import extents_text
from workbench.ui.session import Session

_MOST_REASONS = 20
_LONGEST_REASON = 300


def run_outcome(session: Session) -> str:
    """One line on the last Run, with the time before the user's last change."""
    state = session.state
    if (profile := state.subject.profile) is None or state.latest is None:
        return ""
    sizes = f" at {extents_text(profile.extents)}" if profile.extents else ""
    run = "an emulated run" if emulated_gpu(profile) else "a run"
    parts = [f"{duration(profile.latency.median)} {run}{sizes}"]
    if before := state.baseline:
        changed = state.latest.changes_since(before)
        which = (
            f"before you changed {_listed(changed)}" if changed else f"on {before.profile.device}"
        )
        parts.append(f"{duration(before.profile.latency.median)} {which}")
    parts.append(plural(sum(counter.kind == "kernel" for counter in profile.counters), "kernel"))
    if host_nodes := profile.executable.host_nodes:
        parts.append(f"{plural(len(host_nodes), 'node')} on the host")
    if getattr(profile.executable, "runs_own_file", False):
        parts.append("your own file")
    return " · ".join([*parts, profile.device])


def staleness(session: Session) -> str:
    """What the user has changed since the results on show, in a few words."""
    state = session.state
    if state.subject.profile and state.latest and state.latest.settings:
        changed = state.settings.differences(state.latest.settings)
    else:
        changed = ["passes"] if state.optimized and state.has_pending_passes else []
    return f"Out of date: you changed {_listed(changed)}" if changed else ""


def cautions(session: Session) -> list[str]:
    """The user's work that is kept, but that the results on show go without."""
    state, notes = session.state, []
    if state.draft_problem:
        notes.append(f"This is the graph from before your edits. {state.draft_problem}")
    is_settled = state.subject.profile or state.subject.executable is None
    if is_settled and (unused := session.unused_kernel_edits):
        notes.append(f"{plural(unused, 'kernel edit')} kept for Kernels, but not in use here.")
    return notes


def verdicts_of(session: Session, steps: Sequence[Step]) -> dict[str, Any]:
    """The three counts, or nothing if no check has begun. `ok` alone may be shown as green."""
    checks = [step.check for step in steps if step.check]
    if not checks:
        return {}
    verdicts = Trace(session.state.subject.source, steps=steps).verdicts
    reasons = verdicts.reasons.most_common(_MOST_REASONS)
    rest = verdicts.not_checked - sum(count for _, count in reasons)
    reasons += [("other reasons", rest)] * bool(rest)
    inputs = dict.fromkeys(session.checked_on.get(check, "a cell's inputs") for check in checks)
    return {
        "ok": verdicts.ok,
        "right": verdicts.right,
        "wrong": verdicts.wrong,
        "not_checked": verdicts.not_checked,
        "reasons": [[printable(why[:_LONGEST_REASON]), count] for why, count in reasons],
        "inputs": "" if list(inputs) == ["a cell's inputs"] else " and on ".join(inputs),
    }


def _listed(names: list[str]) -> str:
    *first, last = (f"the {name}" for name in names)
    return f"{', '.join(first)} and {last}" if first else last
