"""The values of one reference run, kept in step with a graph as it is rewritten."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from workbench.ir import (
    Constant,
    DType,
    Graph,
    Node,
    Ref,
    UnsupportedError,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays


class Recording:
    """Values by where they are in a graph. Constants are not held: their nodes have them."""

    def __init__(self, graph: Graph, inputs: Arrays) -> None:
        self.values = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
        generator = np.random.default_rng(0)
        for node in graph.order:
            if isinstance(node.op, Constant) or Ref(node.id) in self.values:
                continue
            try:
                operands = [self._known(graph.nodes, ref) for ref in node.inputs]
                self.values.update(zip(node.outputs, evaluate_node(node, operands), strict=True))
            except UnsupportedError:
                # Any value will do for an unknown op's output, to check the rewrites behind it.
                for ref, type in zip(node.outputs, node.types, strict=True):
                    if type.is_static and type.dtype is not DType.unknown:
                        data = generator.uniform(-0.99, 0.99, type.static_shape)
                        self.values[ref] = data.astype(type.dtype.numpy)

    def read(self, nodes: Mapping[int, Node], refs: Iterable[Ref]) -> list[np.ndarray]:
        """These values of the graph that `nodes` is, computing those that are new."""

        def missing(refs: Iterable[Ref]) -> list[int]:
            absent = (ref.node for ref in refs if ref not in self.values)
            return [id for id in absent if not isinstance(nodes[id].op, Constant)]

        refs = list(refs)
        for id in postorder(missing(refs), lambda id: missing(nodes[id].inputs)):
            node = nodes[id]
            if node.op.effectful and node.op.family != "output":
                raise UnsupportedError(f"{node} cannot be run again to the same result")
            operands = [self._known(nodes, ref) for ref in node.inputs]
            self.values.update(zip(node.outputs, evaluate_node(node, operands), strict=True))
        return [self._known(nodes, ref) for ref in refs]

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for ref in node.outputs:
                self.values.pop(ref, None)

    def _known(self, nodes: Mapping[int, Node], ref: Ref) -> np.ndarray:
        if ref in self.values:
            return self.values[ref]
        node = nodes[ref.node]
        if isinstance(node.op, Constant):
            return node.op.tensor.array
        raise UnsupportedError(f"nothing computes the value of {node}")
