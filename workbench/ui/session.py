"""Takes a model from its source graph to a profile, one stage at a time, as the explorer asks."""

from __future__ import annotations

from typing import Any

from workbench import passes
from workbench.ir import Graph
from workbench.ir.wording import duration, plural
from workbench.rewrite import Trace
from workbench.rewrite.manager import Progress
from workbench.runtime import Profile, create_backend
from workbench.ui.inputs import extents_text
from workbench.ui.node_view import Subject


def optimized(subject: Subject, progress: Progress) -> Subject:
    if subject.trace is not None:
        return subject
    return Subject.of(passes.optimize(subject.source, progress=progress))


def compiled(subject: Subject, backend: str, progress: Progress) -> Subject:
    if subject.executable is not None and subject.executable.backend.name == backend:
        return subject
    trace = before_backend(optimized(subject, progress))
    progress(f"Compiling for {backend}")
    return Subject.of(create_backend(backend).compile(trace))


def profile(subject: Subject, inputs: list[Any], progress: Progress) -> Profile:
    assert subject.executable is not None
    progress(f"Building and timing the kernels on {subject.executable.device_name}")
    return subject.executable.profile(*inputs)


def before_backend(subject: Subject) -> Trace:
    """The trace without the passes that a backend added."""
    trace = subject.trace
    assert trace is not None
    own = len(trace.passes) - subject.backend_passes
    if own == len(trace.passes):
        return trace
    stop = trace.passes[own].start
    return Trace(trace.source, trace.graph_at(stop), trace.steps[:stop], trace.passes[:own])


def stages_of(subject: Subject) -> dict[str, Graph]:
    """The graphs on the way that are worth looking at."""
    stages = {"source": subject.source}
    if subject.trace is not None:
        stages["optimized"] = before_backend(subject).graph
    if subject.executable is not None:
        stages["compiled"] = subject.final
    return stages


def keeps_meaning(id: int | None, old: Subject, new: Subject) -> bool:
    """Whether a node id names the same node in both. Two runs of passes number theirs alike."""
    if id is None or old.source is not new.source:
        return False
    if id in new.source.nodes:
        return True
    traces = (old.trace, new.trace)
    makers = [
        next((s for s in t.steps for c in s.changes if c.id == id), None) for t in traces if t
    ]
    return len(makers) == 2 and makers[0] is makers[1]


def outcome_of(profile: Profile) -> str:
    kernels = sum(counter.kind == "kernel" for counter in profile.counters)
    parts = [f"{duration(profile.latency.median)} a run", plural(kernels, "kernel")]
    parts[0] += f" at {extents_text(profile.extents)}" if profile.extents else ""
    if host_nodes := profile.executable.host_nodes:
        parts.append(f"{plural(len(host_nodes), 'node')} on the host")
    return " · ".join([*parts, profile.device])
