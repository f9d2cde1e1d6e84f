"""From a graph to an executable: the default passes, and then the backend."""

from __future__ import annotations

from workbench.ir import Graph
from workbench.passes import optimizer
from workbench.rewrite import Trace
from workbench.runtime import Backend, Executable
from workbench.runtime.defaults import with_defaults_assumed


def compile_graph(source: Graph | Trace, backend: Backend, optimize: bool = True) -> Executable:
    """A trace is taken as optimised already."""
    if optimize and isinstance(source, Graph):
        source = optimizer.optimize(with_defaults_assumed(source))
    return backend.compile(source)
