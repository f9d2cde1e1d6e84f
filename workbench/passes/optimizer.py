"""Running the passes that a user asks for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.ir import Graph
from workbench.passes.guard import Guard, Guarded
from workbench.passes.library import is_default, select_passes
from workbench.rewrite import Trace, run_passes
from workbench.rewrite.manager import Progress


def optimize(
    graph: Graph | Trace,
    passes: Any = None,
    inputs: Any = None,
    skip: str | Iterable[str] = (),
    progress: Progress | None = None,
) -> Trace:
    """As `workbench.optimize`, with no check. `inputs` are what a pass may calibrate on."""
    chosen = [each.with_inputs(inputs) for each in select_passes(passes, skip)]
    guard = Guard(graph.source if isinstance(graph, Trace) else graph)
    guarded = [Guarded(each, guard) if is_default(each) else each for each in chosen]
    trace = run_passes(graph, guarded, progress, enter_bodies=True)
    guard.release()
    return trace
