"""Keeping the steps that passes made, so that the next process need not run those passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.cache.results import StoredResult, full_key, is_worth_caching
from workbench.cache.snapshots import anchors_in
from workbench.ir import Graph
from workbench.rewrite.manager import run_passes
from workbench.rewrite.passes import Pass
from workbench.rewrite.trace import Trace

_KIND = "passes"


def run_passes_cached(
    start: Graph | Trace, passes: Sequence[Pass], cause: Any, *, enter_bodies: bool = False
) -> Trace:
    """As `run_passes`. `cause` is all that decides what `passes` do, besides the graph."""
    earlier = start if isinstance(start, Trace) else Trace(start)
    graph, first_step, first_pass = earlier.graph, len(earlier.steps), len(earlier.passes)
    parts = graph, first_step, [each.name for each in passes], cause, enter_bodies
    key = full_key(_KIND, *parts) if is_worth_caching(graph) else None
    if key is None:
        return run_passes(start, passes, enter_bodies=enter_bodies)
    entry, anchors = StoredResult(_KIND, key), list(anchors_in(graph))
    if stored := entry.read(lambda note: anchors):
        steps, result, records = stored
        pairs = zip(records, passes, strict=True)
        records = [replace(record, definition=each, is_cached=True) for record, each in pairs]
        trace = Trace(earlier.source, result, (*earlier.steps, *steps), (*earlier.passes, *records))
    else:
        trace = run_passes(start, passes, enter_bodies=enter_bodies)
        records = [replace(record, definition=None) for record in trace.passes[first_pass:]]
        entry.write((trace.steps[first_step:], trace.graph, records), anchors)
    if entry.seal and trace.graph is not graph:
        trace.graph.cache_key = entry.seal
    return trace
