"""The side that a model is compared with: a graph that runs, or values that were recorded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from workbench.comparison.cursor import Cursor, Evaluate
from workbench.comparison.samples import Samples
from workbench.comparison.structure import Structure, names, tensor_name
from workbench.ir import Constant, Graph, Node, Ref, Result, evaluate_node
from workbench.ir.evaluation import Arrays


class Reference(ABC):
    """Tensors, numbered in the order in which they are computed.

    To compare with something new, give these few members. Tensors are then paired by name and by
    value; only a `GraphReference` also has structure to go by.
    """

    inputs: dict[str, int]
    outputs: dict[str, int]
    is_dense = False  # whether it has nearly every tensor, so that layers are short

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    @abstractmethod
    def peek(self, index: int) -> np.ndarray:
        """One tensor's value."""

    def take(self, index: int) -> np.ndarray:
        """As `peek`, when the tensors that it was computed from are unlikely to be needed again."""
        return self.peek(index)

    def restarted(self) -> Reference:
        """The same tensors, for another pass over them."""
        return self

    def searched(self) -> Iterator[int]:
        """The tensors that may be found by value."""
        return iter(range(len(self)))

    def named(self, name: str) -> int | None:
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {self.name(index): index for index in range(len(self))}

    @cached_property
    def samples(self) -> Samples:
        again = self.restarted()
        return Samples((index, again.take(index)) for index in self.searched())


class Recorded(Reference):
    """Arrays by name: the outputs, and any inner tensors."""

    def __init__(self, arrays: Mapping[str, np.ndarray], outputs: Sequence[str]) -> None:
        self._names, self._arrays = list(arrays), list(arrays.values())
        self.inputs, self.outputs = {}, {name: self._names.index(name) for name in outputs}

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return self._names[index]

    def peek(self, index: int) -> np.ndarray:
        return self._arrays[index]


class GraphReference(Reference):
    is_dense = True

    def __init__(self, graph: Graph, inputs: Arrays, evaluate: Evaluate = evaluate_node) -> None:
        self.graph, self.arrays, self._evaluate = graph, inputs, evaluate
        nodes = (node for node in graph.order if not isinstance(node.op, Result))
        self.refs = [ref for node in nodes for ref in node.outputs]
        self.index = {ref: index for index, ref in enumerate(self.refs)}
        self.inputs = {node.name: self.index[Ref(node.id)] for node in graph.parameters}
        self.outputs = {node.name: self.index[node.inputs[0]] for node in graph.results}
        self._cursor = Cursor(graph, inputs, evaluate)

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.graph)

    def __len__(self) -> int:
        return len(self.refs)

    def node(self, index: int) -> Node:
        return self.graph.nodes[self.refs[index].node]

    def name(self, index: int) -> str:
        return tensor_name(self.node(index), self.refs[index].output)

    def peek(self, index: int) -> np.ndarray:
        return self._cursor.peek(self.refs[index])

    def take(self, index: int) -> np.ndarray:
        return self._cursor.take(self.refs[index])

    def restarted(self) -> GraphReference:
        return GraphReference(self.graph, self.arrays, self._evaluate)

    def searched(self) -> Iterator[int]:
        static = self.structure.static
        return (index for index, ref in enumerate(self.refs) if ref.node not in static)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {
            name: index
            for index, ref in enumerate(self.refs)
            if not isinstance((node := self.node(index)).op, Constant)
            for name in names(node, ref.output) or [self.name(index)]
        }
