"""Bringing out the weights that bodies hold, since a gradient flows only to a node's operands."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from workbench import ops
from workbench.ir import Constant, Graph, Module, Node, Parameter, Ref


def with_weights_outside(graph: Graph) -> Graph:
    """The same function and ids, with each body's float constants as operands of its node.

    A weight that is used in several places becomes one constant, which gets the whole gradient.
    """
    holders = [n for n in graph.order if isinstance(n.op, ops.If | ops.Loop | ops.Scan)]
    if not holders:
        return graph
    module, outside = Module(graph), _weights(graph)
    with module.edit("lift_weights") as edit:
        for holder in holders:
            bodies = {role: with_weights_outside(body) for role, body in holder.op.bodies.items()}
            lifted: dict[Node, None] = {}
            for weight in (node for body in bodies.values() for node in _weights(body)):
                twin = _twin(weight, outside)
                if twin is None:
                    twin = edit.add(weight.op(name=given_name(weight), scope=weight.scope))
                    outside.append(twin)
                lifted[twin] = None
            bodies = {role: _taking(body, list(lifted)) for role, body in bodies.items()}
            edit.update(
                holder.id,
                op=dataclasses.replace(holder.op, **bodies),
                inputs=(*holder.inputs, *(Ref(node.id) for node in lifted)),
                types=holder.types,
            )
    return module.snapshot()


def _weights(graph: Graph) -> list[Node]:
    return [n for n in graph.order if isinstance(n.op, Constant) and n.type.dtype.is_float]


def given_name(node: Node) -> str:
    """A made-up name means nothing outside its own graph."""
    return "" if node.name == f"{node.op.label}_{node.id}" else node.name


def _twin(weight: Node, candidates: Sequence[Node]) -> Node | None:
    """The constant that is this one: by its op or, as after loading, by its name and data."""
    for other in candidates:
        is_namesake = (other.name, other.scope) == (given_name(weight), weight.scope)
        if other.op is weight.op or (is_namesake and other.op == weight.op):
            return other
    return None


def _taking(body: Graph, lifted: Sequence[Node]) -> Graph:
    """`body` with a further parameter for each of `lifted`, in place of its own copy."""
    module = Module(body)
    with module.edit("lift_weights") as edit:
        added = {n: edit.add(Parameter(n.type)(name=f"weight_{n.id}")) for n in lifted}
        for weight in _weights(body):
            twin = _twin(weight, lifted)
            assert twin
            edit.replace(module.value(Ref(weight.id)), module.value(Ref(added[twin].id)))
    return module.snapshot()
