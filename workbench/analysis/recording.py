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
    Result,
    RunError,
    TensorType,
    UnsupportedError,
    dims,
    evaluate_node,
    postorder,
)
from workbench.ir.evaluation import Arrays
from workbench.runtime.inputs import random_array

GUESSED_EXTENT = 3

Nodes = Mapping[int, Node]


class Recording:
    """Values by where they are in a graph. Constants are not held: their nodes have them.

    What an unknown op gives is made up, so that the rewrites behind it can be checked. So is what
    a node fails to give on values that are made up, as all are if `is_made_up`.
    """

    def __init__(self, graph: Graph, inputs: Arrays, is_made_up: bool = False) -> None:
        self.values: dict[Ref, np.ndarray] = {}
        self._generator = np.random.default_rng(0)
        self._extents: dict[str, int] = {}
        self._is_made_up = is_made_up
        self._behind_unknown: set[int] = set()
        self._missing: dict[int, str] = {}  # why a node has no value
        self._guessed: dict[int, str] = {}  # whose shape had to be guessed, at or before a node
        for node, x in zip(graph.parameters, inputs, strict=True):
            self._keep(node, [x])

    def record(self, nodes: Nodes, ids: Iterable[int]) -> None:
        """Run these nodes, and those before them that have not run."""
        for node in self._pending(nodes, ids):
            try:
                self._run(nodes, node)
            except UnsupportedError as error:
                self._make_up(node, str(error))
            except RunError as error:
                if not (self._is_made_up or node.id in self._behind_unknown):
                    raise
                self._make_up(node, str(error))

    def read(self, nodes: Nodes, refs: Iterable[Ref]) -> list[np.ndarray]:
        """These values of the graph that `nodes` is, computing those that are new."""
        refs = list(refs)
        for node in self._pending(nodes, (ref.node for ref in refs if ref not in self.values)):
            if node.op.effectful and not isinstance(node.op, Result):
                raise UnsupportedError(f"{node} cannot be run again to the same result")
            self._run(nodes, node)
        return [self._known(nodes, ref) for ref in refs]

    def guess_behind(self, refs: Iterable[Ref]) -> str | None:
        """The doubt about these values, if they come of a shape that had to be guessed."""
        return next((self._guessed[ref.node] for ref in refs if ref.node in self._guessed), None)

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for ref in node.outputs:
                self.values.pop(ref, None)

    def _pending(self, nodes: Nodes, ids: Iterable[int]) -> list[Node]:
        def waiting(ids: Iterable[int]) -> list[int]:
            return [
                id
                for id in ids
                if not isinstance(nodes[id].op, Constant)
                and id not in self._missing
                and not (nodes[id].types and all(r in self.values for r in nodes[id].outputs))
            ]

        def needs(id: int) -> list[int]:
            return waiting(ref.node for ref in nodes[id].inputs if ref not in self.values)

        return [nodes[id] for id in postorder(waiting(ids), needs)]

    def _run(self, nodes: Nodes, node: Node) -> None:
        if any(ref.node in self._behind_unknown for ref in node.inputs):
            self._behind_unknown.add(node.id)
        if guess := self.guess_behind(node.inputs):
            self._guessed[node.id] = guess
        self._keep(node, evaluate_node(node, [self._known(nodes, ref) for ref in node.inputs]))

    def _keep(self, node: Node, outputs: Arrays) -> None:
        self.values.update(zip(node.outputs, outputs, strict=True))
        for type, array in zip(node.types, outputs, strict=True):
            for name, extent in extents_in(type, array).items():
                self._extents.setdefault(name, extent)

    def _make_up(self, node: Node, cause: str) -> None:
        self._behind_unknown.add(node.id)
        if not node.op.can_evaluate:
            cause = f"it lies behind {node}, which nothing defines"
        for ref, type in zip(node.outputs, node.types, strict=True):
            if type.dims is None or type.dtype is DType.unknown:
                self._missing[node.id] = cause
                continue
            if unbound := type.symbols - self._extents.keys():
                self._extents |= dict.fromkeys(unbound, GUESSED_EXTENT)
                self._guessed.setdefault(node.id, f"only running {node} tells its shape")
            if is_possible(type := type.substitute(self._extents)):
                self.values[ref] = random_array(type, self._generator)
            else:
                self._missing[node.id] = cause

    def _known(self, nodes: Nodes, ref: Ref) -> np.ndarray:
        if ref in self.values:
            return self.values[ref]
        node = nodes[ref.node]
        if isinstance(node.op, Constant):
            return node.op.tensor.array
        raise UnsupportedError(self._missing.get(node.id, f"nothing computes the value of {node}"))


def extents_in(type: TensorType, array: np.ndarray) -> dict[str, int]:
    """The symbols that an array of this type fixes."""
    pairs = zip(map(dims.symbol_name, type.dims or ()), array.shape, strict=False)
    return {name: extent for name, extent in pairs if name}


def is_possible(type: TensorType) -> bool:
    """Whether an array can be made up for it."""
    return type.is_static and all(extent >= 0 for extent in type.static_shape)
