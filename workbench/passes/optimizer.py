"""Running the passes that a user asks for, and checking them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.analysis import check_trace
from workbench.ir import Graph
from workbench.passes.guard import Guard, Guarded
from workbench.passes.library import is_default, select_passes
from workbench.passes.precision.int8 import QuantizeInt8
from workbench.rewrite import Trace, run_passes
from workbench.rewrite.manager import Progress


def optimize(
    graph: Graph | Trace,
    passes: Any = None,
    check: bool = False,
    inputs: Any = None,
    skip: str | Iterable[str] = (),
    progress: Progress | None = None,
    max_error: float | None = None,
) -> Trace:
    """See `workbench.optimize`."""
    chosen = [each.with_inputs(inputs) for each in select_passes(passes, skip)]
    guard = Guard(graph.source if isinstance(graph, Trace) else graph)
    guarded = [Guarded(each, guard) if is_default(each) else each for each in chosen]
    trace = run_passes(graph, guarded, progress, enter_bodies=True)
    guard.release()
    if check or any(each.changes_values for each in chosen):  # their errors are always measured
        samples = (each.calibration[0] for each in chosen if isinstance(each, QuantizeInt8))
        check_trace(trace, next(samples, None) if inputs is None else inputs, progress, max_error)
    return trace
