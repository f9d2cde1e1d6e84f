"""The target-independent passes."""

from typing import Any

from workbench.ir import Graph
from workbench.rewrite import Trace, run_passes


def optimize(graph: Graph, passes: Any = None, check: bool = False, inputs: Any = None) -> Trace:
    return run_passes(graph, passes or [])
