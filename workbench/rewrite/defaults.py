"""Settling the inputs that have defaults: as constants, or as inputs that must be fed."""

from __future__ import annotations

from collections.abc import Collection

from workbench.ir import Graph, Module, Node, Parameter
from workbench.ir.table import NodeTable
from workbench.ops.defaults import InputWithDefault


def inputs_with_defaults(graph: NodeTable) -> dict[str, Node]:
    """By name. They are not among the graph's parameters, since a call may leave them out."""
    nodes = (graph.nodes[id] for id in sorted(graph.nodes))
    return {node.op.name: node for node in nodes if isinstance(node.op, InputWithDefault)}


def fold_defaults(module: Module) -> None:
    """Makes each input that has a default a constant, which other passes can then fold."""
    for node in inputs_with_defaults(module).values():
        with module.edit("fold_default", "This input is its default from now on.") as edit:
            call = module.call(node.id)
            edit.replace(call.output, call.inputs[0])
            edit.remove(node.id)


def with_required_inputs(graph: Graph, names: Collection[str]) -> Graph:
    """`graph`, with these of its inputs that have defaults as further parameters."""
    module = Module(graph)
    with module.edit("require_inputs") as edit:
        for name, node in inputs_with_defaults(graph).items():
            if name in names:
                fed = edit.add(Parameter(node.type)(name=name), node.scope)
                edit.replace(module.call(node.id).output, module.call(fed.id).output)
                edit.remove(node.id)
    return module.snapshot()
