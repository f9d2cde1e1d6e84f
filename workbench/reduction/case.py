"""A test case, which is a graph with its inputs, and the values that a run of it gives."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from workbench.comparison.structure import Structure
from workbench.ir import Constant, Graph, Node, Ref, Terminal, postorder
from workbench.ir.evaluation import Arrays
from workbench.ir.table import with_bodies
from workbench.ops.defaults import InputWithDefault

Evaluate = Callable[[Node, Arrays], Arrays]
Unit = Hashable


def unit_of(node: Node) -> Unit | None:
    """What is kept or dropped as a whole: one node of the ONNX file, which may be several of ours.

    It is the same in every graph that is cut from this one. Inputs, outputs and weights have none,
    as they come and go with their readers.
    """
    source = node.origin.source
    if isinstance(node.op, Terminal | InputWithDefault) or (source and source.is_data):
        return None
    return source or (node.origin, node.name)


def units_of(nodes: Iterable[Node]) -> list[Unit]:
    """Each at the place of its last node, where its result is ready."""
    backwards = dict.fromkeys(map(unit_of, reversed(list(nodes))))
    return [unit for unit in reversed(backwards) if unit is not None]


def node_count(graph: Graph) -> int:
    """As the ONNX file counts them, with those in bodies and without constants."""
    return len(units_of(with_bodies(graph.order)))


class Case:
    """`evaluate` runs one node, for the values that feed a cut."""

    def __init__(self, graph: Graph, inputs: Arrays, evaluate: Evaluate) -> None:
        self.graph, self.inputs, self.evaluate = graph, list(inputs), evaluate
        self._values = {Ref(x.id): data for x, data in zip(graph.parameters, inputs, strict=True)}

    def derive(self, graph: Graph, inputs: Arrays) -> Case:
        return Case(graph, inputs, self.evaluate)

    @cached_property
    def units(self) -> list[Unit]:
        return units_of(self.graph.order)

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.graph)

    @cached_property
    def fingerprint(self) -> Hashable:
        """Equal for two cases that need not both be tried."""
        nodes = list(with_bodies(self.graph.order))
        layout = tuple((node.name, node.inputs, repr(node.types)) for node in nodes)
        data = tuple((x.shape, zlib.crc32(x.tobytes())) for x in self.inputs)
        weights = (node.op.tensor.sample() for node in nodes if isinstance(node.op, Constant))
        return hash((layout, data, *weights))

    def values(self, refs: Sequence[Ref]) -> list[np.ndarray]:
        """Only what is asked for is remembered, so memory does not grow with the model's depth."""
        nodes, held = self.graph.nodes, dict(self._values)

        def missing(refs: Iterable[Ref]) -> list[int]:
            return [ref.node for ref in refs if ref not in self._values]

        plan = [nodes[id] for id in postorder(missing(refs), lambda id: missing(nodes[id].inputs))]
        readers = Counter([*refs, *(ref for node in plan for ref in node.inputs)])
        for node in plan:
            outputs = self.evaluate(node, [held[ref] for ref in node.inputs])
            held.update(zip(node.outputs, outputs, strict=True))
            readers.subtract(node.inputs)
            for ref in {ref for ref in node.inputs if not readers[ref]}:
                del held[ref]
        self._values.update({ref: held[ref] for ref in refs})
        return [held[ref] for ref in refs]
