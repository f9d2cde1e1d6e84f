"""What the file that a graph was read from has to say when the graph is saved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from workbench.formats.onnx.read.ordering import FunctionKey
from workbench.formats.onnx.read.skeleton import (
    Skeleton,
    all_nodes,
    data_key,
    fingerprint,
    tensors_of,
)
from workbench.formats.onnx.write.storage import Weight
from workbench.ir import Constant, FormatError, Graph


def is_as_read(graph: Graph) -> bool:
    """Whether `graph` is the ONNX model that it was read from, but for the data of its weights."""
    return SourceFile(graph).is_unchanged


class SourceFile:
    """`model` is the source without its large tensors; it is empty if there was no such file."""

    def __init__(self, graph: Graph) -> None:
        self.notes = graph.metadata.get("onnx", {})
        self._graph = graph
        self._skeleton = Skeleton(*self.notes["file"]) if "file" in self.notes else None

    @cached_property
    def model(self) -> ModelProto:
        return self._skeleton.model() if self._skeleton else ModelProto()

    @cached_property
    def is_unchanged(self) -> bool:
        skeleton = self._skeleton
        if skeleton is None:
            return False
        return skeleton.fingerprint == fingerprint(all_nodes(self._graph), skeleton.places)

    @cached_property
    def functions(self) -> dict[FunctionKey, FunctionProto]:
        return {(f.domain, f.name, f.overload): f for f in self.model.functions}

    @cached_property
    def positions(self) -> dict[str, int]:
        """The place of each tensor of the main graph."""
        return {name: place for place, name in enumerate(_defined_names(self.model.graph))}

    @cached_property
    def data_by_name(self) -> dict[str, TensorProto | NodeProto]:
        """The initializers and the Constant nodes, of subgraphs too."""
        graphs = [*subgraphs(self.model.graph.node), self.model.graph]
        found: dict[str, Any] = {t.name: t for graph in graphs for t in graph.initializer}
        nodes = (node for graph in graphs for node in graph.node if node.op_type == "Constant")
        return found | {node.output[0]: node for node in nodes if node.output}

    @cached_property
    def inner_names(self) -> set[str]:
        """The names that the subgraphs define, which no value around them may take."""
        return {name for g in subgraphs(self.model.graph.node) for name in _defined_names(g)}

    def functions_for(self, nodes: Iterable[NodeProto]) -> list[FunctionProto]:
        """The local functions that these nodes need, through bodies and other functions too."""
        used: set[FunctionKey] = set()
        pending = [nodes] if self.functions else []
        while pending:
            for node in with_inner_nodes(pending.pop()):
                key = (node.domain, node.op_type, node.overload)
                if key in self.functions and key not in used:
                    used.add(key)
                    pending.append(self.functions[key].node)
        return [function for key, function in self.functions.items() if key in used]

    def restore_annotations(self, main: GraphProto) -> None:
        """Add the scales and zero points that only annotations name; drop those that lack one."""
        graphs = [main, *subgraphs(main.node)]
        if not any(graph.quantization_annotation for graph in graphs):
            return
        names = {name for graph in graphs for name in _defined_names(graph)}
        others = self._skeleton.others if self._skeleton else {}
        for graph in graphs:
            for annotation in list(graph.quantization_annotation):
                for name in (entry.value for entry in annotation.quant_parameter_tensor_names):
                    tensor = self.data_by_name.get(name)
                    if name in names:
                        continue
                    if not isinstance(tensor, TensorProto) or (
                        tensor.data_location and data_key(tensor) not in others
                    ):
                        graph.quantization_annotation.remove(annotation)
                        break
                    main.initializer.append(tensor)
                    names.add(name)

    def weights_in(self, model: ModelProto) -> list[Weight]:
        """The data for each header in `model` that was copied from the source."""
        data = dict(self._skeleton.others) if self._skeleton else {}
        if self._skeleton and self.is_unchanged:
            ops: list[Any] = [node.op for node in all_nodes(self._graph)]
            assert all(isinstance(ops[place], Constant) for place in self._skeleton.places.values())
            data |= {key: ops[place].tensor for key, place in self._skeleton.places.items()}
        weights = []
        for header in tensors_of(model):
            if header.data_location != TensorProto.EXTERNAL:
                continue
            if (key := data_key(header)) not in data:
                raise FormatError(
                    f"The tensor {header.name!r} cannot be saved: its data was to be in a weights "
                    "file that could not be read when the model was loaded."
                )
            header.ClearField("data_location")
            header.ClearField("external_data")
            weights.append((header, data[key]))
        return weights


def _defined_names(graph: GraphProto) -> list[str]:
    weights = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    outputs = (y for node in graph.node for y in node.output)
    return [*(item.name for item in (*graph.input, *weights)), *outputs]


def subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """The graphs in the attributes of these nodes, at any depth."""
    for node in nodes:
        for attribute in node.attribute:
            for graph in (
                [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs
            ):
                yield graph
                yield from subgraphs(graph.node)


def with_inner_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    outer = list(nodes)
    return outer + [node for graph in subgraphs(outer) for node in graph.node]
