"""What a comparison reads off a graph without running it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from workbench import ops
from workbench.ir import (
    Constant,
    DType,
    FusedOp,
    Graph,
    Node,
    Op,
    Parameter,
    Ref,
    Terminal,
    WorkbenchError,
    postorder,
)
from workbench.ir.table import with_bodies
from workbench.ops.defaults import InputWithDefault
from workbench.ops.shapes import Reshaping

_INDEX_TYPES = (DType.i64, DType.i32, DType.bool)
_QUANTIZED_OP = re.compile(r"^Q[A-Z]|[Qq]uantize|Integer|NBits|Bnb4")  # ours, ONNX's and contrib


class Structure:
    """`static` has the nodes that read no element of any input: weights, shapes and what follows
    from those. `from_shapes` has those among them that do read a shape.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.position = {node.id: place for place, node in enumerate(graph.order)}
        self.static: set[int] = set()
        self.from_shapes: set[int] = set()
        for node in graph.order:
            operands = {ref.node for ref in node.inputs}
            if isinstance(node.op, Parameter) or is_random(node):
                continue
            if node.op.reads_shapes_only or operands <= self.static:
                self.static.add(node.id)
                if node.op.reads_shapes_only or not operands.isdisjoint(self.from_shapes):
                    self.from_shapes.add(node.id)

    def cone(self, ends: Iterable[Ref], is_cut: Callable[[Ref], bool]) -> list[Node]:
        """The nodes that compute `ends` from the cuts, the inputs and the constants, in order."""
        nodes = self.graph.nodes

        def needs(id: int) -> list[int]:
            return [ref.node for ref in nodes[id].inputs if not is_cut(ref)]

        found = (nodes[id] for id in postorder((ref.node for ref in ends), needs))
        return [node for node in found if not isinstance(node.op, Terminal)]

    def layer(self, end: Ref, is_cut: Callable[[Ref], bool]) -> list[Node]:
        """As `cone`, without the arithmetic on shapes, which reaches far back."""
        return self.cone([end], lambda ref: self.is_shape(ref) or is_cut(ref))

    def is_shape(self, ref: Ref) -> bool:
        """Extents or indices. Rows of weights that these pick, as for positions, are not."""
        return ref.node in self.from_shapes and self.graph.type_of(ref).dtype in _INDEX_TYPES

    def is_by_product(self, ref: Ref, is_paired: Callable[[Ref], bool]) -> bool:
        """Integers that a node gives beside a paired output, as a fused embedding does its mask."""
        outputs = self.graph.nodes[ref.node].outputs
        return self.graph.type_of(ref).dtype in _INDEX_TYPES and any(map(is_paired, outputs))

    def through_conversions(self, ref: Ref, is_cut: Callable[[Ref], bool]) -> Ref:
        """The value that `ref` holds in another element type."""
        while not is_cut(ref) and self.is_conversion(node := self.graph.nodes[ref.node]):
            ref = node.inputs[0]
        return ref

    def is_conversion(self, node: Node) -> bool:
        """A cast or a (de)quantization, unless it is only the last step of an ONNX node."""
        if not isinstance(node.op, ops.Convert | ops.Quantize | ops.Dequantize):
            return False
        source = node.origin.source
        return source is None or source is not self.graph.nodes[node.inputs[0].node].origin.source

    def is_quantized_unit(self, node: Node) -> bool:
        """Whether it stands between DequantizeLinear and QuantizeLinear, for an engine to fuse."""
        graph = self.graph
        floats = [graph.nodes[r.node] for r in node.inputs if graph.type_of(r).dtype.is_float]
        operands = [x for x in floats if not isinstance(x.op, Constant)]
        users = graph.dependents(node)
        return (
            bool(operands and users)
            and all(isinstance(x.op, ops.Dequantize) for x in operands)
            and all(isinstance(user.op, ops.Quantize) for user in users)
        )

    def primitive_counts(self, nodes: Iterable[Node]) -> Counter[str]:
        """The ops of these nodes, with the fused ones taken apart."""
        return Counter(
            label
            for node in nodes
            if node.id not in self.static
            for label in _primitives(self.graph, node)
        )

    @cached_property
    def narrow_types(self) -> frozenset[DType]:
        """The types below f32 that stand for real numbers. A cast alone does not bring one in."""
        return frozenset(_narrow_types(self.graph))

    @cached_property
    def narrow_weights(self) -> int:
        """How many elements its constants hold in those types."""
        types = (node.type for node in self.graph.order if isinstance(node.op, Constant))
        return sum(math.prod(t.static_shape) for t in types if t.dtype in self.narrow_types)


def _narrow_types(graph: Graph) -> Iterator[DType]:
    """Small integers also serve as pixels and masks, so they count only at a quantized op."""
    for node in graph.order:
        dtypes = [type.dtype for type in node.types]
        if not isinstance(node.op, ops.Convert):
            yield from (dtype for dtype in dtypes if dtype.is_float and dtype.bits <= 16)
        if _QUANTIZED_OP.search(op_type(node)):
            dtypes += [type.dtype for type in graph.input_types(node)]
            yield from (dtype for dtype in dtypes if dtype.is_integer and dtype.bits <= 16)
        for body in node.op.bodies.values():
            yield from _narrow_types(body)


def is_random(node: Node) -> bool:
    """Whether running it again, or on another engine, may give other values."""
    return any(
        each.op.effectful and not each.op.bodies
        for each in with_bodies([node])
        if not isinstance(each.op, Terminal | InputWithDefault | ops.Opaque)
    )


def is_layer_output(node: Node, index: int) -> bool:
    """False for a value that the reader made inside an ONNX node, which no user has a name for."""
    if isinstance(node.op, Terminal | InputWithDefault):
        return False
    origin = node.origin
    return origin.source is None or origin.source.caller is not None or bool(names(node, index))


def names(node: Node, index: int) -> tuple[str, ...]:
    return node.origin.tensor_names(index)


def tensor_name(node: Node, index: int) -> str:
    """The file's name for an output of `node`, or else the node's own."""
    return next(iter(names(node, index)), node.name + (f":{index}" if index else ""))


def _primitives(graph: Graph, node: Node) -> Iterator[str]:
    if isinstance(node.op, FusedOp):
        try:
            inner = node.op.expansion(graph.input_types(node))
        except WorkbenchError:
            yield node.op.label
            return
        for each in inner.order:
            yield from _primitives(inner, each)
    elif not isinstance(node.op, Terminal):
        yield node.op.label


def op_type(node: Node) -> str:
    """The op as the user's file calls it."""
    source = node.origin.source
    return source.op_type if source and not source.is_data else node.op.label


def only_moves(node: Node) -> bool:
    """Whether its elements are its first operand's, so that it matches whatever that matches."""
    return isinstance(node.op, Reshaping | ops.Transpose)


def downstream_of_random(graph: Graph) -> set[int]:
    found: set[int] = set()
    for node in graph.order:
        if is_random(node) or any(ref.node in found for ref in node.inputs):
            found.add(node.id)
    return found


def op_behind_default(graph: Graph, ref: Ref) -> Op:
    """The op that gives `ref`. An input that is left at its default counts as that constant."""
    node = graph.nodes[ref.node]
    return graph.nodes[node.inputs[0].node].op if isinstance(node.op, InputWithDefault) else node.op
