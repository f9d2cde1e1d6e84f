"""A few nodes of a graph as a model of their own."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

import numpy as np

from workbench.ir import (
    Constant,
    DType,
    Graph,
    Parameter,
    Ref,
    Tensor,
    TensorType,
    Value,
)
from workbench.ir.cutting import cut_values


def rebuilt(graph: Graph, ends: Sequence[Ref], given: Callable[[Ref], Value | None]) -> list[Value]:
    """The values `ends`, built anew down from the cuts, for which `given` has values."""

    def stand_in(ref: Ref) -> Value | None:
        node, value = graph.nodes[ref.node], given(ref)
        if value is None and isinstance(node.op, Constant):
            return node.op(name=node.name)  # as an initializer, whatever it was in the file
        return value

    return cut_values(graph.nodes, ends, stand_in)


def input_for(array: np.ndarray, name: str) -> Value:
    return Parameter(TensorType(DType.of(array.dtype), array.shape))(name=name)


def constant_for(array: np.ndarray) -> Value:
    return Constant(Tensor(array))()


def as_model(
    source: Graph, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str]
) -> Graph:
    """It keeps what `source` knows of its file, such as the opsets and the local functions."""
    return Graph(inputs, outputs, source.name, output_names=names, metadata=source.metadata)


def unused(name: str, taken: Container[str]) -> str:
    while not name or name in taken:
        name += "_"
    return name
