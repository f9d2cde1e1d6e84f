"""Making one node of the nodes that an engine runs as one."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import count

from workbench.ir import (
    FusedOp,
    Graph,
    Module,
    Node,
    Origin,
    Parameter,
    Ref,
    Result,
    TensorType,
    Types,
    Value,
    inline,
    postorder,
)
from workbench.ir.dims import Dim

RULE = "group_kernel"


class EngineKernel(FusedOp):
    """Nodes that another engine runs as one op of its own."""

    family = "fused"
    widens = False
    op_type: str
    body: Graph

    @property
    def label(self) -> str:
        return self.op_type

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body}

    @property
    def stated_attributes(self) -> dict[str, Graph]:
        return self.bodies

    def decompose(self, *inputs: Value) -> Sequence[Value]:
        return inline(self.body, inputs)

    def infer(self, *inputs: TensorType) -> Types:
        if list(inputs) == [node.type for node in self.body.parameters]:
            return self.body.output_types
        return [y.type for y in self.decompose(*(Parameter(type)() for type in inputs))]

    def flops(self, inputs: Types, outputs: Types) -> Dim:
        body = self.body
        return sum((n.op.flops(body.input_types(n), n.types) for n in body.order), start=0)


def group_nodes(
    module: Module,
    ids: Sequence[int],
    op_type: str,
    positions: dict[int, int],
    claimed: Container[int],
) -> int:
    """Put one node in the place of these, and give its id.

    `positions` is a topological order, and is kept one. `claimed` are the nodes of any kernel. If
    a value leaves the group and comes back through another kernel, its node stays outside too.
    """
    last = module.nodes[max(ids, key=positions.__getitem__)]
    end = positions[last.id]

    def early_readers(id: int) -> list[int]:
        users = module.dependents(module.nodes[id])
        return [user.id for user in users if positions[user.id] <= end]

    # The nodes on a path between two of the group: mostly arithmetic on shapes.
    between = set(ids)
    for id in postorder(ids, early_readers):
        if not between.isdisjoint(early_readers(id)):
            between.add(id)
    unclaimed = postorder(ids, lambda id: [x for x in early_readers(id) if x not in claimed])
    inside = between.intersection(unclaimed)
    members = [module.nodes[id] for id in sorted(inside, key=positions.__getitem__)]
    staying = between - inside
    for node in reversed(members):
        if not staying.isdisjoint(early_readers(node.id)):
            staying.add(node.id)

    def is_output(ref: Ref) -> bool:
        return ref.node not in staying and any(user.id not in inside for user in module.users(ref))

    outputs = [ref for node in reversed(members) for ref in node.outputs if is_output(ref)]
    if len(members) == 1 or not outputs or any(node.op.effectful or node.after for node in members):
        if len(ids) > 1:
            with module.edit(RULE, f"These nodes run as one {op_type}.") as edit:
                edit.merge_origins(last.id, [module.nodes[id] for id in ids if id != last.id])
        return last.id
    read = dict.fromkeys(ref for node in members for ref in node.inputs if ref.node not in inside)
    kernel = EngineKernel(op_type, _body(module, members, list(read), outputs, op_type))
    main = max(members, key=lambda node: node.op.compute_bound)
    call = kernel.apply(*map(module.value, read), name=main.name, scope=main.scope)
    with module.edit(RULE, f"These nodes run as one {op_type}.") as edit:
        edit.derive_from(*members)
        id = edit.add(call).id
        for ref, value in zip(outputs, module.call(id).outputs, strict=True):
            edit.replace(module.value(ref), value)
    positions[id] = end
    if any(positions[user.id] < end for user in module.dependents(module.nodes[id])):
        positions.update((node.id, position) for position, node in enumerate(module.order))
    return id


def _body(
    module: Module,
    members: Sequence[Node],
    inputs: Sequence[Ref],
    outputs: Sequence[Ref],
    name: str,
) -> Graph:
    """The members keep their types: inferring them again would rename their unknown dims."""
    numbers = count()
    moved: dict[Ref, Ref] = {}
    nodes = []
    for ref in inputs:
        id, type = next(numbers), module.type_of(ref).with_layout(None)
        nodes.append(Node(id, Parameter(type), (), (type,), f"input_{id}", Origin(f"input_{id}")))
        moved[ref] = Ref(id)
    for member in members:
        nodes.append(
            replace(member, id=next(numbers), inputs=tuple(moved[ref] for ref in member.inputs))
        )
        moved |= zip(member.outputs, nodes[-1].outputs, strict=True)
    for index, ref in enumerate(outputs):
        label, types = f"output_{index}", (module.type_of(ref),)
        nodes.append(Node(next(numbers), Result(), (moved[ref],), types, label, Origin(label)))
    return Graph.from_nodes({node.id: node for node in nodes}, name)
