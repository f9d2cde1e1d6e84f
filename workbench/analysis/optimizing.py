"""Running passes and checking what they did, in one call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.analysis.checking import check_trace
from workbench.ir import Graph
from workbench.passes import QuantizeInt8, optimize
from workbench.passes.library import select_passes
from workbench.rewrite import Trace
from workbench.rewrite.manager import Progress


def optimize_and_check(
    graph: Graph | Trace,
    passes: Any = None,
    check: bool = False,
    inputs: Any = None,
    skip: str | Iterable[str] = (),
    progress: Progress | None = None,
    max_error: float | None = None,
) -> Trace:
    """See `workbench.optimize`. A lossy pass is checked even without `check`."""
    chosen = select_passes(passes, skip)
    trace = optimize(graph, chosen, inputs, progress=progress)
    if check or any(each.changes_values for each in chosen):
        samples = [x for each in chosen if isinstance(each, QuantizeInt8) for x in each.calibration]
        inputs = samples[0] if samples and inputs is None else inputs
        check_trace(trace, inputs, progress, max_error)
    return trace
