"""From a graph to an executable: the default passes, and then a backend."""

from __future__ import annotations

import time

from workbench.ir import Graph, Module
from workbench.passes.guard import Guard, Guarded
from workbench.passes.library import DEFAULT_PIPELINE, is_default
from workbench.rewrite import Trace
from workbench.rewrite.caching import run_passes_cached
from workbench.rewrite.defaults import inputs_with_defaults
from workbench.runtime import Backend, Executable
from workbench.runtime.defaults import ASSUME_DEFAULTS


def compile_graph(source: Graph | Trace, backend: Backend, optimize: bool = True) -> Executable:
    """As `workbench.compile`, with no check. A trace is taken as optimised already."""
    if not optimize or isinstance(source, Trace):
        return backend.compile(source)
    began = time.perf_counter()
    trace = _optimized(source)
    seconds = time.perf_counter() - began
    executable = backend.compile(trace)
    executable.compile_seconds += seconds - trace.seconds
    return executable


def _optimized(graph: Graph) -> Trace:
    """`optimize` is not cached like this: the key takes every weight, which it need not read."""
    guard = Guard(graph)
    passes = [
        *([ASSUME_DEFAULTS] if inputs_with_defaults(graph) else []),
        *(Guarded(each, guard) if is_default(each) else each for each in DEFAULT_PIPELINE),
    ]
    trace = run_passes_cached(graph, passes, DEFAULT_PIPELINE, enter_bodies=True)
    if trace.passes[-1].is_cached:
        guard.survey(Module(trace.graph))  # as the passes would have, for `why_not`
    guard.release()
    return trace
