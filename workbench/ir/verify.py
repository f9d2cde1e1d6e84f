"""The verifier."""

from workbench.common.errors import GraphError
from workbench.ir.inference import infer_types
from workbench.ir.node import Node
from workbench.ir.table import NodeTable
from workbench.ir.terminals import Result


def verify(table: NodeTable, types: bool = True) -> None:
    """Raise a GraphError for a dangling edge, a cycle, or a type that inference contradicts."""
    for id, node in table.nodes.items():
        if node.id != id:
            raise GraphError(f"{node} has id {node.id} but is stored under {id}.")
        _verify_edges(table, node)
    for node in table.order:  # which raises on a cycle
        if types:
            verify_types(table, node)
            for body in node.op.bodies.values():
                verify(body)


def verify_types(table: NodeTable, node: Node) -> None:
    inferred = infer_types(node.op, table.input_types(node), node.name)
    pairs = zip(node.types, inferred, strict=False)
    if len(inferred) != len(node.types) or not all(a.is_compatible(b) for a, b in pairs):
        raise GraphError(f"{node} is typed {list(node.types)}, but it gives {list(inferred)}.")


def _verify_edges(table: NodeTable, node: Node) -> None:
    for position, ref in enumerate(node.edges):
        producer = table.nodes.get(ref.node)
        if producer is None:
            raise GraphError(f"{node} reads node {ref.node}, which is not in the graph.")
        if isinstance(producer.op, Result):
            raise GraphError(f"{node} reads the graph's output {producer.name!r}.")
        if position < len(node.inputs) and not 0 <= ref.output < len(producer.types):
            raise GraphError(
                f"{node} reads output {ref.output} of {producer}, which has none such."
            )
