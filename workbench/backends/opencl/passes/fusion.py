"""Fusion: a chain of elementwise ops becomes one kernel, or the epilogue of its producer."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from workbench.backends.opencl.codegen.expressions import is_elementwise
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.support import lacks_kernel
from workbench.ir import Constant, Graph, Module, Node, Parameter, Ref, Terminal
from workbench.ir.cutting import cut_values
from workbench.rewrite import NearMiss, Pass

# Past these, a kernel outgrows the registers or the room that devices have for arguments.
_MOST_NODES = 48
_MOST_TENSORS = 12

_INTO_PRODUCER = (
    "fuse_into_producer",
    "Epilogue fusion: a kernel applies a bias, a residual or an activation before it stores.",
)
_ELEMENTWISE = (
    "fuse_elementwise",
    "Elementwise ops become one kernel, which stores only the last.",
)
_OTHER_SHAPE = "{node} is not sure to have the shape of {root}, and could be computed many times"


class Fusion(Pass):
    name = "fuse"
    description = "Groups ops into kernels, so that the values between them never reach memory."
    enters_bodies = False  # it would fuse the bodies of its own kernels, without end

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def run(self, module: Module) -> None:
        for group in reversed(list(_Grouper(module.snapshot(), self._selector).groups())):
            _fuse(module, group)

    def explain(self, graph: Graph, node: Node) -> Iterator[NearMiss]:
        pairs = [(graph.nodes[ref.node], node) for ref in node.inputs]
        pairs += [(node, user) for user in graph.dependents(node)]
        grouper = _Grouper(graph, self._selector)
        for producer, user in dict.fromkeys(pairs):
            if _reads_elementwise(user, producer) and not isinstance(producer.op, Terminal):
                yield NearMiss(self.name, grouper.why_apart(producer, user), producer)


def _reads_elementwise(user: Node, producer: Node) -> bool:
    if not isinstance(user.op, FusedKernel):
        return is_elementwise(user.op)
    return all(user.inputs[position].node != producer.id for position in user.op.anchor_operands)


class _Grouper:
    """Grows each group back from its last node. Only that node's value may be used outside."""

    def __init__(self, graph: Graph, selector: Selector) -> None:
        self._graph, self._selector = graph, selector
        self._position = {node.id: position for position, node in enumerate(graph.order)}
        self._taken = set(find_shape_arithmetic(graph).nodes)

    def groups(self) -> Iterator[list[int]]:
        """The ids of each group in running order; the last group comes first."""
        for root in reversed(self._graph.order):
            if is_elementwise(root.op) and not self._obstacle(root, root):
                group = self._grown(root)
                self._taken.update(group)
                if len(group) > 1:
                    yield sorted(group, key=self._position.__getitem__)

    def _grown(self, root: Node) -> list[int]:
        graph = self._graph
        epilogue: set[int] = set()
        producers: list[Node] = []  # that take an epilogue; the first becomes the anchor
        tensors: set[Ref] = set()
        # The latest node comes first, so that all of a node's users are settled before it is.
        pending = [-self._position[root.id]]
        while pending and len(epilogue) < _MOST_NODES:
            node = graph.order[-heapq.heappop(pending)]
            is_inner = all(user.id in epilogue for user in graph.dependents(node))
            if node.id in epilogue or (
                node is not root and (not is_inner or self._obstacle(node, root))
            ):
                continue
            if not is_elementwise(node.op):
                if node not in producers and self._takes_an_epilogue(node):
                    producers.append(node)
                continue
            read = (tensors - {Ref(node.id)}) | {r for r in node.inputs if not self._is_literal(r)}
            if len(read) <= _MOST_TENSORS:
                epilogue.add(node.id)
                tensors = read
                for ref in node.inputs:
                    heapq.heappush(pending, -self._position[ref.node])
        for other in producers[1:]:
            epilogue.difference_update(self._narrowing_chain(other, root))
        return [*(node.id for node in producers[:1]), *epilogue]

    def _narrowing_chain(self, producer: Node, root: Node) -> list[int]:
        """The ops up to the last that leaves fewer bytes to store than `producer` does alone.

        They are better off as its own epilogue, as when two quantized layers meet in an Add.
        """
        graph, node, chain, length = self._graph, producer, [], 0
        while len(users := graph.dependents(node)) == 1 and users[0] is not root:
            sources = {ref.node for ref in users[0].inputs} - {node.id}
            if not all(isinstance(graph.nodes[id].op, Constant) for id in sources):
                break
            node = users[0]
            chain.append(node.id)
            if node.type.dtype.itemsize < producer.type.dtype.itemsize:
                length = len(chain)
        return chain[:length]

    def why_apart(self, node: Node, user: Node) -> str:
        """Why the elementwise `user` of a grouped graph's `node` runs in another kernel."""
        others = [other for other in self._graph.dependents(node) if other is not user]
        if others:
            return f"{node} is also used by {others[0]}, so its value must be stored"
        if not (isinstance(node.op, FusedKernel) or is_elementwise(node.op)):
            if not self._takes_an_epilogue(node):
                return f"no kernel for {node.op.label} can run elementwise ops as an epilogue"
            if obstacle := self._obstacle(node, user):
                return obstacle
        if node.type.dims != user.type.dims:
            return _OTHER_SHAPE.format(node=node, root=user)
        return f"{user} has a producer of its own already, or as many ops as a kernel takes"

    def _obstacle(self, node: Node, root: Node) -> str | None:
        """What keeps `node` out of the group that ends in `root`."""
        graph = self._graph
        if node.id in self._taken:
            return f"{node} is shape arithmetic, or belongs to another kernel"
        if len(node.types) != 1 or node.op.effectful:
            return f"{node} has several outputs, or an effect"
        if node.type.dims is None or node.type.dims != root.type.dims:
            return _OTHER_SHAPE.format(node=node, root=root)
        if node.after or any(node.id in user.after for user in graph.dependents(node)):
            return f"{node} has a control edge"
        return lacks_kernel(self._selector, node.op, graph.input_types(node), node.types)

    def _takes_an_epilogue(self, node: Node) -> bool:
        inputs = self._graph.input_types(node)
        candidates = self._selector.candidates(node.op)
        return any(c.epilogue and c.objection(node.op, inputs) is None for c in candidates)

    def _is_literal(self, ref: Ref) -> bool:
        node = self._graph.nodes[ref.node]
        return isinstance(node.op, Constant) and node.type.size == 1


def _fuse(module: Module, group: Sequence[int]) -> None:
    nodes = [module.nodes[id] for id in group]
    operands = list(dict.fromkeys(r for node in nodes for r in node.inputs if r.node not in group))
    parameters = {
        ref: Parameter(module.type_of(ref).with_layout(None))(name=f"input_{position}")
        for position, ref in enumerate(operands)
    }
    root = nodes[-1]
    outputs = cut_values(module.nodes, [Ref(root.id)], parameters.get)
    op = FusedKernel(Graph(list(parameters.values()), outputs, root.name))
    rule = _INTO_PRODUCER if op.anchor else _ELEMENTWISE
    named = op.anchor or root
    with module.edit(*rule, f"{__file__}:{_fuse.__code__.co_firstlineno}") as edit:
        fused = edit.add(op(*map(module.value, operands), name=named.name, scope=named.scope))
        edit.update(fused.id, types=root.types)
        edit.replace(module.value(Ref(root.id)), module.value(Ref(fused.id)))
