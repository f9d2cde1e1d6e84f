"""A graph as an engine sees it: one layer for each node of its ONNX file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.formats.onnx.write.source_file import SourceFile
from workbench.ir import Graph, Node, Terminal
from workbench.ops.defaults import InputWithDefault

# What engines append to a name that they take over: "/MatMulAddFusion", "_token_7", "_nchwc".
_DECORATION = re.compile(r"(.*)(/[^/]*|_token_\d+|_[A-Za-z]+)", re.DOTALL)
_OUTPUT_NUMBERS = re.compile(r"(\.\d+)+$")  # OpenVINO adds one when it converts an output
_NAMED_AFTER_TENSOR = "_nchwc"


@dataclass(eq=False)
class Layer:
    """`nodes` are ours for it, in order. Reading only a tensor's shape makes no edge.

    A layer that is not `dynamic` needs no input's elements, so an engine may have folded it.
    """

    position: int
    op_type: str
    nodes: list[Node]
    dynamic: bool = False
    producers: list[Layer] = field(default_factory=list)
    consumers: list[Layer] = field(default_factory=list)

    @property
    def last(self) -> Node:
        return self.nodes[-1]


class Layers(list[Layer]):
    """In topological order."""

    def __init__(self, graph: Graph) -> None:
        groups: dict[object, list[Node]] = {}
        for node in graph.order:
            if not isinstance(node.op, Terminal | InputWithDefault):
                key = node.origin.source or node.id
                groups[key] = [*groups.pop(key, ()), node]  # a layer's place is its last node's
        super().__init__(
            Layer(position, _op_type(nodes[-1]), nodes)
            for position, nodes in enumerate(groups.values())
        )
        self._connect(graph)
        self._by_tensor: dict[str, Layer] = {}
        self._by_name: dict[str, set[Layer]] = defaultdict(set)
        self._index_names(graph)

    def making(self, tensor: str) -> Layer | None:
        return self._by_tensor.get(tensor)

    def named(self, name: str) -> Layer | None:
        """By a node's name, or else a tensor's. A name that several nodes share finds none."""
        if namesakes := self._by_name.get(name):
            return next(iter(namesakes)) if len(namesakes) == 1 else None
        return self.making(name) or self.making(_OUTPUT_NUMBERS.sub("", name))

    def alluded_to(self, name: str) -> Layer | None:
        """The layer whose name an engine has decorated to make `name`."""
        find = self.making if name.endswith(_NAMED_AFTER_TENSOR) else self.named
        return next(filter(None, map(find, _undecorated(name))), None)

    def _connect(self, graph: Graph) -> None:
        home = {node.id: layer for layer in self for node in layer.nodes}
        inputs = {node.id for node in graph.parameters}
        for layer in self:
            readers = (node for node in layer.nodes if not node.op.reads_shapes_only)
            read = dict.fromkeys(ref.node for node in readers for ref in node.inputs)
            producers = dict.fromkeys(home[id] for id in read if id in home)
            layer.producers = [each for each in producers if each.position < layer.position]
            for producer in layer.producers:
                producer.consumers.append(layer)
            layer.dynamic = bool(inputs & read.keys()) or any(p.dynamic for p in layer.producers)

    def _index_names(self, graph: Graph) -> None:
        home = {node.id: layer for layer in self for node in layer.nodes}
        for layer in self:
            for node in layer.nodes:
                source = node.origin.source
                for name in (node.name, source.name if source else node.name):
                    self._by_name[name].add(layer)
                for index, names in enumerate(node.tensor_names):
                    made_up = [] if names else [f"{node.name}_output_{index}"]  # as in saving
                    self._by_tensor |= dict.fromkeys([*names, *made_up], layer)
        self._by_name.pop("", None)
        for result in graph.results:
            if layer_of_output := home.get(result.inputs[0].node):
                self._by_tensor[result.name] = layer_of_output
        # ONNX Runtime calls a nameless node by its op and its place among the non-constants.
        working = (n for n in SourceFile(graph).model.graph.node if n.op_type != "Constant")
        for index, proto in enumerate(working):
            if not proto.name and proto.output and (maker := self.making(proto.output[0])):
                self._by_name.setdefault(f"{proto.op_type}_{index}", {maker})


def _op_type(node: Node) -> str:
    return node.origin.source.op_type if node.origin.source else node.op.label


def _undecorated(name: str) -> Iterator[str]:
    """Ever shorter forms of a name."""
    name = name.removeprefix("fused ")
    while name:
        yield name
        name = found[1] if (found := _DECORATION.fullmatch(name)) else ""
