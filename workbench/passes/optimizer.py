"""Running the passes that a user asks for, and checking them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.analysis import check_trace
from workbench.ir import Graph
from workbench.passes.library import select_passes
from workbench.rewrite import Trace, run_passes
from workbench.rewrite.manager import Progress


def optimize(
    graph: Graph | Trace,
    passes: Any = None,
    check: bool = False,
    inputs: Any = None,
    skip: str | Iterable[str] = (),
    progress: Progress | None = None,
) -> Trace:
    """See `workbench.optimize`."""
    chosen = select_passes(passes, skip)
    trace = run_passes(graph, chosen, progress, enter_bodies=True)
    return check_trace(trace, inputs, progress) if check else trace
