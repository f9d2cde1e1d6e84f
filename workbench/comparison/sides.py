"""What a user may give as a side of a comparison, and how the two sides' edges correspond."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from workbench.analysis.inputs import valid_inputs
from workbench.backends.peers import PeerBackend
from workbench.backends.peers.executable import PeerExecutable
from workbench.common.files import as_path
from workbench.comparison.cursor import Evaluate
from workbench.comparison.peers import evaluate_with, run_on
from workbench.comparison.structure import Structure
from workbench.decoding import Decoder
from workbench.formats.detection import detect_format
from workbench.formats.loading import load_graph
from workbench.ir import Graph, InputError, UnsupportedError, evaluate_node, suggest
from workbench.ir.evaluation import Arrays
from workbench.passes.compiling import compile_graph
from workbench.rewrite import Trace
from workbench.rewrite.defaults import inputs_with_defaults, with_required_inputs
from workbench.runtime import Backend, Executable, Interpreter
from workbench.runtime.inputs import given_inputs
from workbench.runtime.interpreter import InterpretedGraph, require_runnable


@dataclass(frozen=True)
class Side:
    """`graph` is what runs: on `executable`, or else on `peer`, or else on the interpreter.

    `path` is the ONNX file that it is. An executable that `is_compiled_here` runs another graph.
    """

    graph: Graph
    label: str
    executable: Executable | None = None
    peer: PeerBackend | None = None
    path: Path | None = None
    is_compiled_here: bool = False

    @property
    def has_engine(self) -> bool:
        return bool(self.executable or self.peer)

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.graph)

    @cached_property
    def evaluate(self) -> Evaluate:
        if self.peer:
            return evaluate_with(self.peer, self.graph)
        try:
            if self.is_compiled_here or not self.executable:
                require_runnable(self.graph)
        except UnsupportedError as error:
            hint = "With an engine that has them as the backend, that engine runs them."
            raise UnsupportedError(f"Cannot compare {self.label}. {error} {hint}") from None
        return evaluate_node

    @property
    def wants_engine_check(self) -> bool:
        """Whether its engine's layers are checked even if the outputs are right."""
        return self.executable is not None and type(self.executable) is not InterpretedGraph

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        """The outputs, from the engine."""
        if self.executable:
            return self.executable(*inputs)
        assert self.peer
        if self.path:
            feed = dict(zip(self.graph.input_names, inputs, strict=True))
            return self.peer.run_file(self.path, feed)
        return run_on(self.peer, self.graph, inputs)

    def on(self, backend: Backend) -> Side:
        """An executable stays on its own."""
        if self.executable or isinstance(backend, Interpreter):
            return self
        if isinstance(backend, PeerBackend):
            return replace(self, peer=backend)
        return replace(self, executable=compile_graph(self.graph, backend), is_compiled_here=True)


def as_side(item: Any, role: str, inputs: Any, shapes: Mapping[str, Any] | None) -> Side:
    if isinstance(item, Decoder):  # Its own executable may give the last position's logits alone.
        if item.executable.graph is not item.graph:
            return Side(item.graph, role).on(item.executable.backend)
        item = item.executable
    if isinstance(item, PeerExecutable) and isinstance(item.backend, PeerBackend):
        return Side(item.given.graph, role, item, item.backend)
    if isinstance(item, Executable):
        return Side(item.trace.graph, role, item)
    path = None
    if isinstance(item, Graph | Trace):
        graph = item.graph if isinstance(item, Trace) else item
    elif isinstance(item, str | os.PathLike):
        graph, role = load_graph(item, shapes), as_path(item).name
        path = as_path(item) if detect_format(as_path(item)) == "onnx" else None
    elif hasattr(item, "model_proto") or type(item).__name__ == "ModelProto":
        graph = load_graph(item, shapes)
    else:
        kinds = "a path, a graph, a trace or an executable"
        raise InputError(f"Expected {kinds} as {role}; got {type(item).__name__}.")
    if isinstance(inputs, Mapping) and (fed := inputs.keys() & inputs_with_defaults(graph).keys()):
        graph = with_required_inputs(graph, fed)
    return Side(graph, role, path=path)


def counterparts(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """Pairs inputs or outputs by name, and the rest in order if each side has as many left."""
    places = {name: place for place, name in enumerate(theirs)}
    found = {place: places[name] for place, name in enumerate(ours) if name in places}
    left = [place for place in range(len(ours)) if place not in found]
    free = [place for place, name in enumerate(theirs) if name not in ours]
    return found | (dict(zip(left, free, strict=True)) if len(left) == len(free) else {})


def inputs_for(model: Graph, reference: Graph, inputs: Any) -> tuple[Arrays, Arrays]:
    """The same data for each side, in that side's order and element types."""
    graphs = model, reference
    links = counterparts(model.input_names, reference.input_names)
    same = {model.input_names[a]: reference.input_names[b] for a, b in links.items()}
    alias = same | {theirs: ours for ours, theirs in same.items()}
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        fitting = (graph for graph in graphs if len(graph.parameters) == len(listed))
        lead = _most_demanding(graphs) if inputs is None else next(fitting, model)
        if inputs is None:
            listed = valid_inputs(lead)
        elif len(listed) != len(lead.parameters):
            given_inputs(lead, inputs)  # which says what is wrong
        inputs = dict(zip(lead.input_names, listed, strict=True))
    known = [*model.input_names, *reference.input_names]
    for name in inputs.keys() - set(known):
        raise InputError(f"Neither model has an input {name!r}. {suggest(name, known)}")

    def arrays(graph: Graph) -> Arrays:
        keys = {name: name if name in inputs else alias.get(name) for name in graph.input_names}
        return given_inputs(graph, {name: inputs[k] for name, k in keys.items() if k in inputs})

    return arrays(model), arrays(reference)


def _most_demanding(graphs: Sequence[Graph]) -> Graph:
    """The one whose inputs will suit the other too. The reference, if either would do."""

    def demands(graph: Graph) -> tuple[int, int]:
        extents = (n for node in graph.parameters for n in node.type.dims or ())
        return len(graph.parameters), sum(isinstance(n, int) for n in extents)

    return max(reversed(graphs), key=demands)
