"""Loops that are better left to the host: each turn does little, and must be waited for.

NumPy runs a few small ops sooner than a plan is bound, launched and waited for. A loop whose bounds
the host can work out ahead needs no wait, so it stays on the device.
"""

from __future__ import annotations

import math

from workbench.backends.opencl.plan.plan import MOST_BINDINGS
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic, shape_operands
from workbench.ir import Graph, Node, Ref, StoredCall, TensorType, Terminal
from workbench.ir.dims import symbols_of
from workbench.ops.control import Loop
from workbench.runtime.placement import Transfer

_MOST_ELEMENTS = 1 << 16


def why_left_to_host(call: StoredCall) -> str | None:
    """Why the node is such a loop, if it is."""
    op = call.op
    if not isinstance(op, Loop) or not _is_light(op.body):
        return None
    turns = call.inputs[0].type.integers
    if turns and turns[0] <= MOST_BINDINGS:  # the next call finds every turn bound already
        return None
    if _grows(op) or (_computes_shapes(op) and not _can_be_queued(op)):
        return "each turn has new shapes, and waiting for the device takes longer than its work"
    return None


def is_counted(op: Loop) -> bool:
    """Whether the body can never end the loop early."""
    body = op.body
    condition = body.results[0].inputs[0]
    return condition == Ref(body.parameters[1].id) or body.type_of(condition).integers == (1,)


def _can_be_queued(op: Loop) -> bool:
    """Whether all its shapes follow from the turn's number and from operands that stay the same."""
    index, _, *operands = op.body.parameters
    steady = {Ref(node.id) for node in (index, *operands[op.carried :])}
    has_host_work = any(
        node.op.data_dependent or isinstance(node.op, Transfer) for node in op.body.order
    )
    return is_counted(op) and not has_host_work and find_shape_arithmetic(op.body).needed <= steady


def _is_light(body: Graph) -> bool:
    return not any(_is_heavy(node) for node in body.order if not isinstance(node.op, Terminal))


def _is_heavy(node: Node) -> bool:
    if node.op.compute_bound or not all(map(_is_light, node.op.bodies.values())):
        return True
    fixed_extents = ([n for n in type.dims or () if isinstance(n, int)] for type in node.types)
    return any(math.prod(extents) > _MOST_ELEMENTS for extents in fixed_extents)


def _grows(op: Loop) -> bool:
    """Whether a carried value's next shape is worked out from its last, as when rows are added."""

    def grows(before: TensorType, after: TensorType) -> bool:
        pairs = zip(before.dims or (), after.dims or (), strict=False)
        return any(was != now and symbols_of([was]) & symbols_of([now]) for was, now in pairs)

    carried = zip(op.body.parameters[2:], op.body.results[1 : 1 + op.carried], strict=False)
    return any(grows(parameter.type, result.type) for parameter, result in carried)


def _computes_shapes(op: Loop) -> bool:
    """Whether a shape or a slice's bound follows from the turn's number or a carried value."""
    index, _, *operands = op.body.parameters
    changing = {node.id for node in (index, *operands[: op.carried])}
    for node in op.body.order:
        if any(ref.node in changing for ref in shape_operands(node)):
            return True
        if any(ref.node in changing for ref in node.inputs) and not node.op.reads_shapes_only:
            changing.add(node.id)
    return False
