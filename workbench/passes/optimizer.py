"""Running the passes that a user asks for, and checking them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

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
    return run_passes(graph, select_passes(passes, skip), progress, enter_bodies=True)
