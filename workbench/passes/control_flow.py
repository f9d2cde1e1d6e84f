"""If, Loop and Scan. The passes themselves run inside their bodies; these rules work on the rim."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from workbench import ops
from workbench.ir import (
    Call,
    Graph,
    GraphError,
    Parameter,
    Ref,
    StoredCall,
    Terminal,
    Value,
    inline,
    postorder,
)
from workbench.ops.foreign import Deferred
from workbench.passes.folding import FREE_GROWTH
from workbench.passes.growth import is_sparse
from workbench.rewrite import AnyOf, Declined, RulePass, rule


def _keeps_calls(body: Graph) -> bool:
    return any(node.op.keep_alive and not isinstance(node.op, Terminal) for node in body.order)


@rule(Deferred.of(..., bind="op"))
def resolve_deferred(root: Value, op: Deferred) -> Sequence[Value] | None:
    """What this op had to wait for is known now, so ordinary ops take its place."""
    return op.resolved(root.inputs)


@rule(ops.If.of("condition", ..., bind="op"))
def inline_taken_branch(
    root: Value, condition: Value, op: ops.If
) -> Sequence[Value] | Declined | None:
    """The condition is known, so the branch that it takes replaces the If."""
    if condition.type.integers is None:
        return Declined("only running tells the condition")
    body = op.then_body if condition.type.integers[0] else op.else_body
    if _keeps_calls(body):
        return None
    outputs = inline(body, root.inputs[1:])
    # A body numbers its own nodes, so out here they derive from the If.
    for call in postorder(_loose(outputs), lambda call: _loose(call.inputs)):
        call.origin = call.origin if is_sparse(call.origin) else None
    return outputs


def _loose(values: Sequence[Value]) -> list[Call]:
    return [x.call for x in values if not isinstance(x.call, StoredCall)]


@rule(AnyOf(*(op.of(..., bind="op") for op in (ops.If, ops.Loop, ops.Scan))))
def move_constants_into_bodies(
    root: Value, op: ops.If | ops.Loop | ops.Scan
) -> Sequence[Value] | None:
    """Constant operands go inside, where the passes can see them, and unread ones go."""
    operands = root.inputs
    shift = isinstance(op, ops.If)  # a branch does not get the condition
    first = 1 if isinstance(op, ops.If) else op.carried + getattr(op, "scanned", 2)
    moved: dict[int, Value] = {}
    for position, x in enumerate(operands[first:], start=first - shift):
        readers = sum(body.is_used(body.parameters[position]) for body in op.bodies.values())
        if not readers or (x.is_constant and _is_stored_once(x, readers)):
            moved[position] = x
    if not moved or any(map(_keeps_calls, op.bodies.values())):
        return None
    try:
        bodies = {role: _without(body, moved) for role, body in op.bodies.items()}
    except GraphError:  # the condition may be what guards a body against these constants
        return None
    kept = [x for position, x in enumerate(operands, start=-shift) if position not in moved]
    return dataclasses.replace(op, **bodies).apply(*kept).outputs  # type: ignore[arg-type]


def _is_stored_once(x: Value, readers: int) -> bool:
    if is_sparse(x.call.origin):  # its copy in the body would be dense
        return False
    return x.user_count == readers == 1 or x.type.nbytes <= FREE_GROWTH  # type: ignore[operator]


def _without(body: Graph, moved: Mapping[int, Value]) -> Graph:
    arguments = [
        moved[position].op(name=node.name)
        if position in moved and body.user_count(Ref(node.id))
        else Parameter(node.type)(name=node.name)
        for position, node in enumerate(body.parameters)
    ]
    parameters = [x for position, x in enumerate(arguments) if position not in moved]
    outputs = inline(body, arguments)
    return Graph(
        parameters, outputs, body.name, output_names=body.output_names, metadata=body.metadata
    )


simplify_control_flow = RulePass(
    "simplify_control_flow",
    [resolve_deferred, inline_taken_branch, move_constants_into_bodies],
    "Takes the branches that are known, and moves constants into bodies.",
)
