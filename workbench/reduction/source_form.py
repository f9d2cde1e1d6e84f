"""Keeping the ONNX file's own nodes in a graph whose extents have changed.

The writer gives a node back as the source has it only while its operands have the extents that the
reader saw. Otherwise it spells the node afresh, perhaps as other ops, and the fault may go with it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.ir import Graph, Node, TensorType
from workbench.ir.provenance import SourceNode
from workbench.reduction.case import unit_of

if TYPE_CHECKING:
    from onnx import ModelProto


def in_source_form(cropped: Graph, whole: Graph) -> Graph | None:
    """`cropped`, as read from a file with the source's nodes. None if those do not fit its shapes.

    A graph that was built or rewritten here has no such form, and is given back as it is.
    """
    if any(unit_of(node) is not None and not node.origin.source for node in whole.order):
        return cropped
    from workbench.formats.onnx import read_onnx, to_model

    sources: dict[SourceNode, SourceNode] = {}
    nodes = {id: _for_any_extents(node, sources) for id, node in cropped.nodes.items()}
    model = to_model(Graph.from_nodes(nodes, cropped.name, cropped.metadata))
    if _windows(cropped) != _windows(whole) or (
        not _is_valid(model) and _is_valid(to_model(whole))
    ):
        return None
    again = read_onnx(model)
    return again if again.input_names == cropped.input_names else None


def _for_any_extents(node: Node, known: dict[SourceNode, SourceNode]) -> Node:
    def loosened(source: SourceNode) -> SourceNode:
        if source not in known:
            expansion = source.expansion
            if expansion:
                *rest, operands = expansion
                free = (
                    TensorType(x.dtype, None) if isinstance(x, TensorType) else x for x in operands
                )
                expansion = (*rest, tuple(free))
            caller = source.caller and loosened(source.caller)
            known[source] = replace(source, expansion=expansion, caller=caller)
        return known[source]

    source = node.origin.source
    return replace(node, origin=replace(node.origin, source=loosened(source))) if source else node


def _windows(graph: Graph) -> list[object]:
    """The filters' extents that an attribute repeats. ONNX's checker does not compare the two."""
    return [
        (type.dims or ())[2:]
        for node in graph.order
        if node.origin.source and "kernel_shape" in node.origin.source.attributes
        for type in graph.input_types(node)[1:]
    ]


def _is_valid(model: ModelProto) -> bool:
    from onnx import checker, shape_inference

    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError):
        return False
    return True
