"""The work of a node, as its shapes imply it."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.ir import Cost, Node, NodeTable, WorkbenchError, dims


def modelled_cost(
    graph: NodeTable, node: Node, extents: Mapping[str, int]
) -> tuple[int, int] | None:
    """FLOPs and bytes with symbolic dims set to `extents`, or None if they depend on more."""
    try:
        cost: Cost = node.op.cost(graph.input_types(node), node.types)
        flops, moved = (dims.substitute(amount, extents) for amount in cost)
    except (WorkbenchError, ZeroDivisionError):
        return None
    return (flops, moved) if isinstance(flops, int) and isinstance(moved, int) else None
