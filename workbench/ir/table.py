"""What graphs and modules share: a table of nodes, and the questions that it answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from workbench.common.errors import GraphError, InputError
from workbench.ir.finding import NodeKey, find_path, find_paths, is_merged
from workbench.ir.node import CONTROL, Node, Ref
from workbench.ir.paths import NodePath
from workbench.ir.terminals import Parameter, Result, Terminal
from workbench.ir.types import TensorType
from workbench.ir.value import StoredCall, Value

Item = TypeVar("Item", bound=Hashable)


def postorder(roots: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Each item once, after all that it needs. Iterative, so depth is no limit."""
    done: dict[Item, bool] = {}
    for root in roots:
        if root in done:
            continue
        done[root] = False
        stack = [(root, iter(needs(root)))]
        while stack:
            item, pending = stack[-1]
            for need in pending:
                if need not in done:
                    done[need] = False
                    stack.append((need, iter(needs(need))))
                    break
                if not done[need]:
                    raise GraphError(f"The graph has a cycle through {need!r}.")
            else:
                done[item] = True
                stack.pop()
                yield item


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, followed by all the nodes in its bodies."""
    for node in nodes:
        yield node
        for body in node.op.bodies.values():
            yield from with_bodies(body.order)


class NodeTable:
    """Parameters and results stand in the order of their ids; no other order is stored."""

    nodes: Mapping[int, Node]
    _uses: dict[Ref, set[int]]

    @property
    def parameters(self) -> tuple[Node, ...]:
        return self._nodes_of(Parameter)

    @property
    def results(self) -> tuple[Node, ...]:
        return self._nodes_of(Result)

    @property
    def order(self) -> tuple[Node, ...]:
        """Every node after those that it waits for, with the parameters first."""
        nodes = self.nodes
        # All ids come last, to reach the nodes that no result needs.
        roots = (*self.parameters, *self.results, *(nodes[id] for id in sorted(nodes)))
        return tuple(postorder(roots, lambda node: [nodes[ref.node] for ref in node.edges]))

    def node(self, key: NodeKey) -> Node:
        """Find a node by id, by name, or from a node or value of this or an earlier graph.

        A name may be a node's or a tensor's, or an op or attribute that only one node has. It may
        find a node in a body, whose id is that body's: `path` tells where it lies.
        """
        return self.path(key).node

    def path(self, key: NodeKey) -> NodePath:
        """As `node`, with the branches and loops around it."""
        return find_path([self], key)

    def find_all(self, key: str) -> list[Node]:
        """Every node that a name, an op or an attribute fits, in order and at any depth."""
        return [path.node for path in find_paths(self, key)]

    def own_node(self, key: NodeKey) -> Node:
        """As `node`, for one that is to be read or changed: it must be in this very graph."""
        path = self.path(key)
        if path.owner:
            raise InputError(f"{path} cannot be reached from outside that body.")
        if isinstance(key, str) and is_merged(path.node, key):
            raise InputError(f"{key!r} is no longer in the graph: it became part of {path.node}.")
        return path.node

    def ref(self, key: NodeKey) -> Ref:
        """The value that a tensor's name stands for, or else the first output of a node."""
        node = self.own_node(key)
        if isinstance(key, Value):
            return Ref(node.id, key.index)
        named = (i for i, names in enumerate(node.tensor_names) if key in names)
        return Ref(node.id, next(named, 0))

    def call(self, id: int) -> StoredCall:
        return StoredCall(self, self.nodes[id])

    def value(self, ref: Ref) -> Value:
        return Value(self.call(ref.node), ref.output)

    def type_of(self, ref: Ref) -> TensorType:
        return self.nodes[ref.node].types[ref.output]

    def input_types(self, node: Node) -> list[TensorType]:
        return [self.type_of(ref) for ref in node.inputs]

    def users(self, ref: Ref) -> list[Node]:
        """The nodes that read `ref`, each once, by id."""
        return [self.nodes[id] for id in sorted(self._uses.get(ref, ()))]

    def user_count(self, ref: Ref) -> int:
        return len(self._uses.get(ref, ()))

    def dependents(self, node: Node) -> list[Node]:
        """The nodes that read any output of `node` or wait for it, by id."""
        refs = (*node.outputs, Ref(node.id, CONTROL))
        return [self.nodes[id] for id in sorted({id for r in refs for id in self._uses.get(r, ())})]

    def is_used(self, node: Node) -> bool:
        return any(self._uses.get(ref) for ref in (*node.outputs, Ref(node.id, CONTROL)))

    def op_counts(self) -> Counter[str]:
        """How many nodes do work, by op; parameters, constants and results are left out."""
        return Counter(node.op.label for node in self.order if not isinstance(node.op, Terminal))

    def _nodes_of(self, op: type[Terminal]) -> tuple[Node, ...]:
        found = (node for node in self.nodes.values() if isinstance(node.op, op))
        return tuple(sorted(found, key=lambda node: node.id))


def index_uses(nodes: Iterable[Node]) -> dict[Ref, set[int]]:
    uses: dict[Ref, set[int]] = {}
    for node in nodes:
        for ref in node.edges:
            uses.setdefault(ref, set()).add(node.id)
    return uses
