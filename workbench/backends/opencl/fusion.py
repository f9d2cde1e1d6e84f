"""Grouping nodes into kernels: elementwise chains, alone or behind the op that feeds them."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from workbench.backends.opencl.expressions import is_elementwise
from workbench.backends.opencl.fused_kernel import FusedKernel
from workbench.backends.opencl.selection import Selector
from workbench.backends.opencl.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.support import lacks_kernel
from workbench.ir import Constant, Graph, Module, Node, Parameter, Ref, Value
from workbench.rewrite import Pass

# Past these, a kernel outgrows the registers or the room that devices have for arguments.
_MOST_NODES = 48
_MOST_TENSORS = 12

_INTO_PRODUCER = "Elementwise ops, such as a bias, a residual or an activation, run as the op that feeds them stores."
_ELEMENTWISE = "Elementwise ops become one kernel, which writes only the last value."


class Fusion(Pass):
    name = "fuse"
    description = "Groups ops into kernels, so that the values between them never reach memory."

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def run(self, module: Module) -> None:
        for group in reversed(list(_Grouper(module.snapshot(), self._selector).groups())):
            _fuse(module, group)


class _Grouper:
    """Grows each group back from its last node. Only that node's value may be used outside."""

    def __init__(self, graph: Graph, selector: Selector) -> None:
        self._graph, self._selector = graph, selector
        self._position = {node.id: position for position, node in enumerate(graph.order)}
        self._taken = set(find_shape_arithmetic(graph).nodes)

    def groups(self) -> Iterator[list[int]]:
        """The ids of each group in running order; the last group comes first."""
        for root in reversed(self._graph.order):
            if is_elementwise(root.op) and self._can_join(root, root):
                group = self._grown(root)
                self._taken.update(group)
                if len(group) > 1:
                    yield sorted(group, key=self._position.__getitem__)

    def _grown(self, root: Node) -> list[int]:
        graph = self._graph
        tail, anchor, tensors = set(), [], set()
        # The latest node comes first, so that all of a node's users are settled before it is.
        pending = [-self._position[root.id]]
        while pending and len(tail) < _MOST_NODES:
            node = graph.order[-heapq.heappop(pending)]
            is_inner = all(user.id in tail for user in graph.dependents(node))
            if node.id in tail or not (node is root or (is_inner and self._can_join(node, root))):
                continue
            if not is_elementwise(node.op):
                anchor = anchor or ([node.id] if self._takes_a_tail(node) else [])
                continue
            read = (tensors - {Ref(node.id)}) | {r for r in node.inputs if not self._is_literal(r)}
            if len(read) <= _MOST_TENSORS:
                tail.add(node.id)
                tensors = read
                for ref in node.inputs:
                    heapq.heappush(pending, -self._position[ref.node])
        return [*anchor, *tail]

    def _can_join(self, node: Node, root: Node) -> bool:
        """A smaller value would be computed again for each element that it is broadcast to."""
        graph = self._graph
        if node.id in self._taken or len(node.types) != 1 or node.op.effectful:
            return False
        if node.type.dims is None or node.type.dims != root.type.dims:
            return False
        if node.after or any(node.id in user.after for user in graph.dependents(node)):
            return False
        return lacks_kernel(self._selector, node.op, graph.input_types(node), node.types) is None

    def _takes_a_tail(self, node: Node) -> bool:
        inputs = self._graph.input_types(node)
        candidates = self._selector.candidates(node.op)
        return any(c.epilogue and c.objection(node.op, inputs) is None for c in candidates)

    def _is_literal(self, ref: Ref) -> bool:
        node = self._graph.nodes[ref.node]
        return isinstance(node.op, Constant) and node.type.size == 1


def _fuse(module: Module, group: Sequence[int]) -> None:
    nodes = [module.nodes[id] for id in group]
    operands = list(dict.fromkeys(r for node in nodes for r in node.inputs if r.node not in group))
    values: dict[Ref, Value] = {
        ref: Parameter(module.type_of(ref).with_layout(None))(name=f"input_{position}")
        for position, ref in enumerate(operands)
    }
    parameters = list(values.values())
    for node in nodes:
        call = node.op.apply(*map(values.get, node.inputs), name=node.name, scope=node.scope)
        call.origin = node.origin
        values[Ref(node.id)] = call.output
    root = nodes[-1]
    op = FusedKernel(Graph(parameters, [values[Ref(root.id)]], root.name))
    rule = (
        ("fuse_into_producer", _INTO_PRODUCER) if op.anchor else ("fuse_elementwise", _ELEMENTWISE)
    )
    named = op.anchor or root
    with module.edit(*rule, f"{__file__}:{_fuse.__code__.co_firstlineno}") as edit:
        fused = edit.add(op(*map(module.value, operands), name=named.name, scope=named.scope))
        edit.update(fused.id, types=root.types)
        edit.replace(module.value(Ref(root.id)), module.value(Ref(fused.id)))
