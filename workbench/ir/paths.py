"""Nodes at any depth. Each body numbers its nodes afresh, so an id alone does not place one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from workbench.ir.node import Node

if TYPE_CHECKING:
    from workbench.ir.graph import Graph
    from workbench.ir.table import NodeTable

Address = tuple[int, ...]
"""An id, then for each level of nesting a body's position in its op and an id in that body."""


class NodePath(NamedTuple):
    """A node of `graph`. If that is a body, it is the `body`-th one of the node at `owner`."""

    node: Node
    graph: NodeTable
    owner: NodePath | None = None
    body: int = 0

    @staticmethod
    def at(graph: NodeTable, address: Address) -> NodePath:
        path = NodePath(graph.nodes[address[0]], graph)
        for body, id in zip(address[1::2], address[2::2], strict=True):
            inner = list(path.node.op.bodies.values())[body]
            path = NodePath(inner.nodes[id], inner, path, body)
        return path

    @property
    def address(self) -> Address:
        return (*self.owner.address, self.body, self.node.id) if self.owner else (self.node.id,)

    @property
    def outermost(self) -> NodePath:
        return self.owner.outermost if self.owner else self

    @property
    def role(self) -> str:
        """What the owner calls this node's body, such as "then_body"."""
        return list(self.owner.node.op.bodies)[self.body] if self.owner else ""

    def sibling(self, id: int) -> NodePath:
        """Another node of the same graph."""
        return self._replace(node=self.graph.nodes[id])

    def descend(self) -> Iterator[NodePath]:
        """This node, then all that its branches or its loop hold."""
        yield self
        for position, body in enumerate(control_bodies(self.node)):
            for node in body.order:
                yield from NodePath(node, body, self, position).descend()

    def __repr__(self) -> str:
        return f"{self.node} in the {self.role} of {self.owner}" if self.owner else repr(self.node)


def graph_at(graph: Graph, prefix: Address) -> Graph:
    """The body whose nodes' addresses begin with `prefix`."""
    for id, body in zip(prefix[::2], prefix[1::2], strict=True):
        graph = list(graph.nodes[id].op.bodies.values())[body]
    return graph


def control_bodies(node: Node) -> list[Graph]:
    """The bodies of a branch or loop. A fused kernel has one too, but counts as a single node."""
    return [] if node.op.inlines_body else list(node.op.bodies.values())


def with_control_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, followed by all that its branches or its loop hold."""
    for node in nodes:
        yield node
        for body in control_bodies(node):
            yield from with_control_bodies(body.order)


def all_paths(graph: NodeTable) -> Iterator[NodePath]:
    """Every node in order, each followed by those in its bodies."""
    for node in graph.order:
        yield from NodePath(node, graph).descend()
