"""The same inputs for a module and for its file, and which of their tensors are the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from workbench.analysis.inputs import valid_inputs
from workbench.comparison.sides import counterparts
from workbench.formats.pytorch.calling import Arguments, Leaves, as_array, as_tensor, keyword_names
from workbench.ir import Graph, InputError, Node
from workbench.ir.evaluation import Arrays
from workbench.runtime.inputs import given_inputs


@dataclass(frozen=True)
class Feed:
    """`names` has, for each of the graph's inputs, the name of that tensor in `arguments`."""

    module: torch.nn.Module
    graph: Graph
    arguments: Arguments
    names: list[str]

    @staticmethod
    def of(module: Any, graph: Graph, inputs: Any) -> Feed:
        module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
        if inputs is None:
            inputs = dict(zip(graph.input_names, valid_inputs(graph), strict=True))
        is_by_file = isinstance(inputs, Mapping) and inputs.keys() == set(graph.input_names)
        if is_by_file and not inputs.keys() <= set(keyword_names(module)):
            inputs = [inputs[name] for name in graph.input_names]
        arguments = Arguments.of(module, inputs)
        links = matched(graph.parameters, arguments.leaves)
        if len(links) < len(graph.parameters):
            links = matched(graph.parameters, arguments.leaves | arguments.numbers(module))
        for place, node in enumerate(graph.parameters):
            if place not in links:
                given = ", ".join(arguments.leaves) or "none"
                raise InputError(f"No tensor given ({given}) is the model's input {node.name!r}.")
        feed = Feed(module, graph, arguments, [links[place] for place in sorted(links)])
        return feed._without_stray_f64()

    @property
    def arrays(self) -> Arrays:
        leaves = self.arguments.numbers(self.module) | self.arguments.leaves
        return given_inputs(self.graph, [as_array(leaves[name]) for name in self.names])

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> Feed:
        new = dict(zip(self.names, map(as_tensor, arrays), strict=True))
        changed = self.arguments.changed(lambda name, old: new.get(name, old).to(old))
        return replace(self, arguments=changed)

    def _without_stray_f64(self) -> Feed:
        """NumPy makes f64 unless it is told otherwise. The file has the type that is meant."""
        wanted = dict(zip(self.names, map(as_tensor, self.arrays), strict=True))

        def narrowed(name: str, tensor: torch.Tensor) -> torch.Tensor:
            is_stray = tensor.dtype is torch.float64 and name in wanted
            return tensor.to(wanted[name].dtype) if is_stray else tensor

        return replace(self, arguments=self.arguments.changed(narrowed))


def matched(nodes: Sequence[Node], leaves: Leaves) -> dict[int, str]:
    """The leaf for each of a graph's inputs or outputs: by name, or else in order.

    An exporter drops unused inputs, and a wrapper picks outputs. Then the shapes decide.
    """
    names = list(leaves)
    links = {a: names[b] for a, b in counterparts([x.name for x in nodes], names).items()}
    for place, node in enumerate(nodes):
        free = (name for name in names if name not in links.values())
        if place not in links and (name := next((x for x in free if _fits(node, leaves[x])), "")):
            links[place] = name
    return links


def _fits(node: Node, tensor: torch.Tensor) -> bool:
    dims = node.type.dims
    if node.type.dtype.is_float != tensor.is_floating_point():
        return False
    return dims is None or (
        len(dims) == tensor.ndim
        and all(x == n for x, n in zip(dims, tensor.shape, strict=True) if isinstance(x, int))
    )
