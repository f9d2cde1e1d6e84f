"""A few nodes of a graph as a model of their own."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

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
    postorder,
)


def rebuilt(graph: Graph, ends: Sequence[Ref], given: Callable[[Ref], Value | None]) -> list[Value]:
    """The values `ends`, built anew down from the cuts, for which `given` has values."""
    values: dict[Ref, Value] = {}

    def needs(refs: Iterable[Ref]) -> list[int]:
        found = []
        for ref in (ref for ref in refs if ref not in values):
            if (value := given(ref)) is None:
                found.append(ref.node)
            else:
                values[ref] = value
        return found

    for id in postorder(needs(ends), lambda id: needs(graph.nodes[id].inputs)):
        node = graph.nodes[id]
        if isinstance(node.op, Constant):  # as an initializer, whatever it was in the file
            call = node.op.apply(name=node.name)
        else:
            call = node.op.apply(*map(values.__getitem__, node.inputs), name=node.name)
            call.origin, call.scope = node.origin, node.scope
        for ref, value in zip(node.outputs, call.outputs, strict=True):
            values.setdefault(ref, value)
    return [values[ref] for ref in ends]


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
